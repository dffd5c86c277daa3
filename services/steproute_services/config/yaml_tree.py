"""Parses YAML into a size-limited tree with line numbers.

Scalars stay strings until the schema gives them a type, so a team named `no` or a price of `0.10` is not converted.
"""

import json
import re
import unicodedata
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import yaml

MAX_DEPTH = 20
MAX_VALUES = 1_000_000
MAX_CHARACTERS = 32 * 1024 * 1024
NULL_SCALARS = frozenset({"", "~", "null", "Null", "NULL"})
# Pasted from a web page, these look like spaces or like nothing, and YAML reads them as text.
INVISIBLE_CHARACTER = re.compile(r"[\xa0\u2000-\u200d\u202f\u205f\u2060\u3000]")

type YamlMapping = dict[str, YamlNode]


class YamlNode(NamedTuple):
    value: str | list[YamlNode] | YamlMapping | None
    line: int = 0
    quoted: bool = False


class YamlError(ValueError):
    def __init__(self, line: int, error_message: str) -> None:
        super().__init__(error_message)
        self.line = line


def parse_yaml(content: bytes, *, allow_duplicate_keys: bool = False) -> YamlNode:
    """Return the root node of the one document in `content`. Raise `YamlError` if it is invalid or too large."""
    try:
        return _TreeBuilder(yaml.parse(content, yaml.CSafeLoader), allow_duplicate_keys).build_document()
    except yaml.MarkedYAMLError as error:
        context = f" {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        message = f"this is not valid YAML: {error.problem}{context}"
        text = _get_lines(content).get(line, "")
        if text.startswith("```"):
            message += ". This line is a Markdown code fence: delete it"
        elif error.problem_mark and "\t" in text[: error.problem_mark.column + 1]:
            message += ". This line has a tab, and YAML indents only with spaces: replace the tab with spaces"
        raise YamlError(line, message + describe_invisible_character(content, line)) from None
    except yaml.reader.ReaderError as error:
        raise YamlError(
            content.count(b"\n", 0, error.position) + 1, f"this is not UTF-8 text: {error.reason}"
        ) from None


def describe_invisible_character(content: bytes, line: int) -> str:
    """Return a suffix for an error message if `line` or an adjacent line has an invisible character; else empty."""
    lines = _get_lines(content)
    for number in (line, line - 1, line + 1):
        if match := INVISIBLE_CHARACTER.search(lines.get(number, "").partition("#")[0]):
            name = unicodedata.name(match[0]).lower().replace("no-break", "non-breaking")
            return (
                f". Line {number} has a {name} (U+{ord(match[0]):04X}) in column {match.start() + 1}, which YAML "
                "reads as text: delete it, or replace it with an ordinary space"
            )
    return ""


def _get_lines(content: bytes) -> dict[int, str]:
    return dict(enumerate(content.decode(json.detect_encoding(content), "replace").splitlines(), start=1))


def build_tree(value: object) -> YamlNode:
    """Convert nested mappings, lists and scalars to nodes without line numbers."""
    if isinstance(value, Mapping):
        return YamlNode({str(key): build_tree(item) for key, item in value.items()})
    if isinstance(value, list | tuple):
        return YamlNode([build_tree(item) for item in value])
    if isinstance(value, str):
        return YamlNode(value, quoted=True)
    return YamlNode(None if value is None else str(value).lower())


class _Anchor(NamedTuple):
    tree: YamlNode
    value_count: int
    character_count: int
    depth: int


class _TreeBuilder:
    """Builds nodes from parser events. An alias counts at its expanded size, which bounds alias expansion."""

    def __init__(self, events: Iterator[yaml.Event], allow_duplicate_keys: bool) -> None:
        self._events = events
        self._allow_duplicate_keys = allow_duplicate_keys
        self._anchors: dict[str, _Anchor] = {}
        self._value_count = self._character_count = self._max_depth = 0

    def build_document(self) -> YamlNode:
        root = YamlNode(None, 1)
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and (tree := self._build_node(event, 0)).value is not None:
                if root.value is not None:
                    raise YamlError(tree.line, "a second document starts here; a file holds one")
                root = tree
        return root

    def _build_node(self, event: yaml.NodeEvent, depth: int) -> YamlNode:
        line = _get_line_number(event)
        if isinstance(event, yaml.AliasEvent):
            if not (anchor := self._anchors.get(event.anchor or "")):
                raise YamlError(line, "this alias has no anchor before it; quote text that starts with *")
            self._add_size(line, anchor.value_count, anchor.character_count, depth + anchor.depth)
            return anchor.tree
        value_count, character_count, max_depth = self._value_count, self._character_count, self._max_depth
        self._max_depth = 0
        self._add_size(line, 1, len(event.value) if isinstance(event, yaml.ScalarEvent) else 0, depth)
        if getattr(event, "tag", None) not in (None, "tag:yaml.org,2002:str"):
            raise YamlError(line, "YAML tags are not supported; quote text that starts with !")
        if isinstance(event, yaml.ScalarEvent):
            is_plain = event.implicit[0]
            tree = YamlNode(None if is_plain and event.value in NULL_SCALARS else event.value, line, not is_plain)
        elif isinstance(event, yaml.SequenceStartEvent):
            tree = YamlNode(list(self._iterate_children(depth)), line)
        else:
            tree = YamlNode(self._build_mapping(depth), line)
        if event.anchor:
            size = self._value_count - value_count, self._character_count - character_count, self._max_depth - depth
            self._anchors[event.anchor] = _Anchor(tree, *size)
        self._max_depth = max(self._max_depth, max_depth)
        return tree

    def _iterate_children(self, depth: int) -> Iterator[YamlNode]:
        while isinstance(event := next(self._events), yaml.NodeEvent):
            yield self._build_node(event, depth + 1)

    def _build_mapping(self, depth: int) -> YamlMapping:
        mapping: YamlMapping = {}
        children = self._iterate_children(depth)
        for key in children:
            if not isinstance(key.value, str):
                raise YamlError(key.line, "a key must be text")
            if key.value in mapping and not self._allow_duplicate_keys:
                raise YamlError(key.line, f"{key.value[:80]!r} is already set on line {mapping[key.value].line}")
            child = next(children)
            mapping[key.value] = YamlNode(child.value, key.line, child.quoted)
        if merged := mapping.pop("<<", None):
            for source in merged.value if isinstance(merged.value, list) else [merged]:
                if not isinstance(source.value, dict):
                    raise YamlError(merged.line, "<< merges only mappings")
                for name, child in source.value.items():
                    mapping.setdefault(name, child)
        return mapping

    def _add_size(self, line: int, value_count: int, character_count: int, depth: int) -> None:
        """Add to the document's totals, and raise `YamlError` at `line` if a total or `depth` exceeds its limit."""
        self._value_count += value_count
        self._character_count += character_count
        self._max_depth = max(self._max_depth, depth)
        if depth > MAX_DEPTH:
            raise YamlError(line, f"this is nested more than {MAX_DEPTH} deep")
        if self._value_count > MAX_VALUES or self._character_count > MAX_CHARACTERS:
            raise YamlError(line, f"with its aliases expanded, the file exceeds {MAX_VALUES:,} values or 32 MB")


def _get_line_number(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 0
