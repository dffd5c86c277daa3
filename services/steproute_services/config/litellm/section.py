"""Reads a LiteLLM file, and tracks which of its settings were carried over."""

import re
from collections.abc import Iterator, Mapping
from decimal import Decimal

from steproute_services.config.validation import NUMBER_PATTERN, create_config_error
from steproute_services.config.yaml_tree import YamlNode

# LiteLLM's own form, and the one that files use with `envsubst`.
VARIABLE_REFERENCE = re.compile(r"os\.environ/(\w+)|\$\{(\w+)\}", re.ASCII)


class Section:
    """A mapping whose settings are removed as they are read. Messages name settings, and never quote a value."""

    def __init__(self, path: str, node: YamlNode | None, environment: Mapping[str, str]) -> None:
        if node and not isinstance(node.value, dict | None):
            raise create_config_error(path or "The file", "must be a mapping")
        self.path = path
        self.environment = environment
        self.unread = dict(node.value) if node and isinstance(node.value, dict) else {}
        self._children: list[Section] = []

    def format_path(self, name: str) -> str:
        return f"{self.path}.{name[:80]}".removeprefix(".")

    def pop_section(self, name: str) -> Section:
        self._children.append(child := Section(self.format_path(name), self.unread.pop(name, None), self.environment))
        return child

    def pop_list(self, name: str) -> list[YamlNode]:
        value = self.unread.pop(name, YamlNode(None)).value
        if not isinstance(value, list | None):
            raise create_config_error(self.format_path(name), "must be a list")
        return value or []

    def pop_text(self, name: str) -> str:
        """Return the setting as written, or "" if it is unset."""
        value = self.unread.pop(name, YamlNode(None)).value
        if not isinstance(value, str | None):
            raise create_config_error(self.format_path(name), "must be one value")
        return (value or "").strip()

    def pop_resolved(self, name: str, *default_variables: str) -> str:
        """Return a setting that is not a secret, from the variable that it references or else a default variable."""
        text = self.pop_text(name)
        if not (variable := parse_variable_reference(text)):
            return text or next(filter(None, map(self.environment.get, default_variables)), "")
        if not (value := self.environment.get(variable)):
            raise create_config_error(self.format_path(name), f"set the variable {variable[:80]} and import again")
        return value

    def pop_number(self, name: str) -> Decimal | None:
        if not (text := self.pop_resolved(name).replace("_", "")):
            return None
        if not NUMBER_PATTERN.fullmatch(text) or Decimal(text) < 0:
            raise create_config_error(self.format_path(name), "must be a non-negative number")
        return Decimal(text)

    def iterate_unread_paths(self) -> Iterator[str]:
        yield from (self.format_path(name) for name, node in self.unread.items() if node.value)
        for child in self._children:
            yield from child.iterate_unread_paths()


def parse_variable_reference(text: str) -> str:
    """Return the name of the environment variable that `text` references, or "" if it is a literal."""
    match = VARIABLE_REFERENCE.fullmatch(text)
    return match[1] or match[2] if match else ""
