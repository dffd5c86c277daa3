"""Converts configuration files to `Configuration` messages and back. The message descriptor is the file schema."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any, cast

import orjson
from google.protobuf import json_format
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message
from google.protobuf.struct_pb2 import Struct

from steproute.admin.v1 import document_pb2 as doc
from steproute.common.v1.errors_pb2 import ERROR_REASON_INVALID_CONFIG
from steproute_services.common.enum_codec import format_suggestion
from steproute_services.common.errors import SteprouteError
from steproute_services.config import yaml_tree
from steproute_services.config.validation import NUMBER_PATTERN, create_config_error, format_entry_path
from steproute_services.config.yaml_tree import YamlMapping, YamlNode

MAX_FILE_BYTES = 8 * 1024 * 1024
MAX_UINT32 = 2**32 - 1
ROOT_PATH = "configuration"
NO_CAPABILITIES = "none"
BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
# An empty value would parse as unset, which removes the restriction instead of matching nothing.
NON_EMPTY_FIELDS = frozenset(
    {"allow_providers", "max_cost_usd", "task_type", "capability", "step_class"}
    | {f"when.{name}" for name in ("agent", "team", "key")}
)


@dataclass
class ConfigFile:
    path: Path
    content: bytes = field(repr=False)
    config: doc.Configuration = field(default_factory=doc.Configuration)
    line_numbers: dict[str, int] = field(default_factory=dict)
    """The line number of each field path."""

    @property
    def absolute_path(self) -> str:
        """Symbolic links stay unresolved, because the target of a mounted ConfigMap changes."""
        return os.path.abspath(self.path)  # noqa: PTH100

    @contextmanager
    def locate_errors(self) -> Iterator[None]:
        """Prefix any INVALID_CONFIG error in the block with the file path and the line of the error's field."""
        try:
            yield
        except SteprouteError as error:
            if error.reason != ERROR_REASON_INVALID_CONFIG:
                raise
            message, line = str(error), self._find_line(error.field_path)
            if hint := yaml_tree.describe_invisible_character(self.content, line):
                message = message.rstrip(".?") + hint
            raise _create_file_error(self.path, message, line) from None

    def _find_line(self, field_path: str) -> int:
        """Return the line of `field_path`, or of its nearest ancestor that the file sets; 0 if there is none."""
        ancestors = (field_path[:end] for end in range(len(field_path) - 1, 0, -1) if field_path[end] in ".[")
        return next((self.line_numbers[path] for path in (field_path, *ancestors) if path in self.line_numbers), 0)


def _create_file_error(path: Path, message: str, line: int = 0) -> SteprouteError:
    return SteprouteError(ERROR_REASON_INVALID_CONFIG, f"{path}:{line}: {message}" if line else f"{path}: {message}")


def read_yaml_file(path: Path, *, allow_duplicate_keys: bool = False) -> tuple[bytes, YamlNode]:
    """Return the content and the root node of the file at `path`, or raise INVALID_CONFIG."""
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise _create_file_error(path, f"cannot be read: {error.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise _create_file_error(path, f"is larger than the limit of {MAX_FILE_BYTES // 2**20} MB")
    try:
        return content, yaml_tree.parse_yaml(content, allow_duplicate_keys=allow_duplicate_keys)
    except yaml_tree.YamlError as error:
        raise _create_file_error(path, str(error), error.line) from None


def read_config_file(path: Path) -> ConfigFile:
    """Parse the YAML file at `path`, checking field names and types. `compile_state` checks the values."""
    content, tree = read_yaml_file(path)
    file = ConfigFile(path, content)
    with file.locate_errors():
        _fill_message(file.config, tree, "", file.line_numbers)
    return file


def from_document(document: Mapping[str, object]) -> doc.Configuration:
    """Convert `document`, a configuration file parsed into dicts and lists, to a message."""
    config = doc.Configuration()
    _fill_message(config, yaml_tree.build_tree(document), "", {})
    return config


def to_document(message: Message) -> dict[str, Any]:
    """Convert the configuration, or any message in it, to the file's structure. Inverse of `from_document`."""
    if isinstance(message, Struct):
        return cast(dict[str, Any], _restore_integers(json_format.MessageToDict(message)))
    document: dict[str, Any] = {}
    for descriptor, value in message.ListFields():
        if descriptor.name == "model_map":
            value = {item.pattern: item.model for item in value}
        elif descriptor.name == "aliases":
            value = {(alias := to_document(item)).pop("name"): alias for item in value}
        elif is_map_field(descriptor):
            value = dict(sorted(value.items()))
        elif descriptor.is_repeated:
            value = [to_document(item) if descriptor.message_type else item for item in value]
        elif descriptor.message_type:
            value = to_document(value)
        document[descriptor.name] = value
    return document


def is_map_field(descriptor: FieldDescriptor) -> bool:
    return descriptor.message_type is not None and descriptor.message_type.GetOptions().map_entry


def _fill_message(message: Message, tree: YamlNode, field_path: str, line_numbers: dict[str, int]) -> None:
    """Set the fields of `message` from the mapping `tree`, and record each field's line in `line_numbers`."""
    fields = message.DESCRIPTOR.fields_by_name
    for key, child in _require_mapping(field_path or ROOT_PATH, tree).items():
        name = key.lower().replace("-", "_")
        if name not in fields:
            if not field_path and name.startswith("x_"):
                continue
            child_path = f"{field_path}.{ascii(key[:40])[1:-1]}".removeprefix(".")
            line_numbers[child_path] = child.line
            hint = format_suggestion(name, fields) or f"; the settings here are {', '.join(fields)}"
            raise create_config_error(child_path, f"there is no such setting{hint}")
        child_path = f"{field_path}.{name}" if field_path else name
        line_numbers[child_path] = child.line
        if (
            name != key
            and sum(name == other_key.lower().replace("-", "_") for other_key in _require_mapping(field_path, tree)) > 1
        ):
            raise create_config_error(child_path, "is set twice, in different spellings")
        if not child.value and (name in NON_EMPTY_FIELDS or f"{field_path[-4:]}.{name}" in NON_EMPTY_FIELDS):
            raise create_config_error(child_path, "is empty; give it a value, or remove it")
        if child.value is not None:
            _set_field(message, cast(FieldDescriptor, fields[name]), child, child_path, line_numbers)


def _set_field(
    message: Message, descriptor: FieldDescriptor, tree: YamlNode, field_path: str, line_numbers: dict[str, int]
) -> None:
    target = getattr(message, descriptor.name)
    if isinstance(target, Struct):
        target.update({key: _to_json_value(child) for key, child in _require_mapping(field_path, tree).items()})
    elif is_map_field(descriptor):
        value_descriptor = cast(Descriptor, descriptor.message_type).fields_by_name["value"]
        for key, child in _require_mapping(field_path, tree).items():
            target[key] = _parse_scalar(value_descriptor, child, field_path)
    elif descriptor.is_repeated and descriptor.message_type:
        for entry_name, entry in _iterate_entries(descriptor.name, tree, field_path):
            entry_path = format_entry_path(field_path, entry_name)
            line_numbers[entry_path] = entry.line
            _fill_message(target.add(), entry, entry_path, line_numbers)
    elif descriptor.is_repeated:
        items = tree.value if isinstance(tree.value, list) else [tree]
        target.extend(_parse_scalar(descriptor, item, field_path) for item in items)
        if not items and descriptor.name == "capabilities":
            target.append(NO_CAPABILITIES)
    elif descriptor.message_type:
        target.SetInParent()
        _fill_message(target, tree, field_path, line_numbers)
    else:
        setattr(message, descriptor.name, _parse_scalar(descriptor, tree, field_path))


def _iterate_entries(list_name: str, tree: YamlNode, field_path: str) -> Iterator[tuple[str, YamlNode]]:
    """Yield the name (or index) and node of each list entry. Files write `model_map` and `aliases` as mappings."""
    if list_name == "model_map":
        for pattern, model in _require_mapping(field_path, tree).items():
            yield pattern, YamlNode({"pattern": YamlNode(pattern, model.line), "model": model}, model.line)
    elif list_name == "aliases":
        for alias, variants in _require_mapping(field_path, tree).items():
            mapping = _require_mapping(format_entry_path(field_path, alias), variants)
            yield alias, YamlNode(mapping | {"name": YamlNode(alias, variants.line)}, variants.line)
    elif isinstance(tree.value, list):
        for index, entry in enumerate(tree.value):
            name_node = entry.value.get("name") if isinstance(entry.value, dict) else None
            yield (
                (name_node.value if name_node and name_node.value and isinstance(name_node.value, str) else str(index)),
                entry,
            )
    else:
        raise create_config_error(field_path, "must be a list, with `- ` before each entry")


def _require_mapping(field_path: str, tree: YamlNode) -> YamlMapping:
    if not isinstance(tree.value, dict):
        raise create_config_error(
            field_path, "is empty" if tree.value is None else "must be a mapping of `name: value` pairs"
        )
    return tree.value


def _parse_scalar(descriptor: FieldDescriptor, tree: YamlNode, field_path: str) -> str | bool | int | float:
    if not isinstance(tree.value, str):
        raise create_config_error(
            field_path, "has an empty entry" if tree.value is None else "must be one value, not a list or mapping"
        )
    text = tree.value.strip()
    if descriptor.type == FieldDescriptor.TYPE_STRING:
        return text
    if descriptor.type == FieldDescriptor.TYPE_BOOL:
        if text.lower() not in BOOLEANS:
            raise create_config_error(field_path, f"must be true or false, not {text[:40]!r}")
        return BOOLEANS[text.lower()]
    if not NUMBER_PATTERN.fullmatch(digits := text.replace("_", "")):
        raise create_config_error(field_path, f"must be a plain number, not {text[:40]!r}")
    if descriptor.type == FieldDescriptor.TYPE_DOUBLE:
        return float(digits)
    # `32.000` is ambiguous: 32 or 32,000, depending on the locale.
    if (number := Decimal(digits)) != int(number) or digits[-4:-3] == "." or not 0 <= number <= MAX_UINT32:
        raise create_config_error(field_path, f"must be an integer from 0 to {MAX_UINT32:,}, not {text[:40]!r}")
    return int(number)


def _to_json_value(tree: YamlNode) -> Any:
    if isinstance(tree.value, dict):
        return {key: _to_json_value(child) for key, child in tree.value.items()}
    if isinstance(tree.value, list):
        return [_to_json_value(child) for child in tree.value]
    if tree.value is None or tree.quoted:
        return tree.value
    try:
        return orjson.loads(tree.value.lower())
    except orjson.JSONDecodeError:
        return tree.value


def _restore_integers(value: object) -> object:
    """Convert integral floats to `int` recursively, since a `Struct` stores every number as a float."""
    if isinstance(value, dict):
        return {key: _restore_integers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_restore_integers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value
