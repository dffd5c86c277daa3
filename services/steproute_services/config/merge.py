"""The three-way merge of a file into the current configuration.

The base is the file as it was last applied. What differs between the base and the file is the file's change; what
differs between the base and the current configuration was changed elsewhere.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from steproute.admin.v1 import document_pb2 as doc
from steproute_services.config.diff import (
    Value,
    format_value,
    get_fields,
    index_by_name,
    is_composite,
    is_entry_list,
    iterate_fields,
)
from steproute_services.config.validation import format_entry_path

MAX_VALUE_CHARACTERS = 120


class MergeResult(NamedTuple):
    config: doc.Configuration
    retained: list[str]
    """Changes made elsewhere that the result has and the file lacks."""
    conflicts: list[str]
    """Changes made elsewhere to something that the file changes differently. If any, `config` is not usable."""


def merge_configs(
    base: doc.Configuration, current: doc.Configuration, file: doc.Configuration, *, overwrite: bool = False
) -> MergeResult:
    """Apply the changes from `base` to `file` onto `current`.

    With `overwrite`, `file` wins for every field that it or `base` sets, and there are no conflicts.
    """
    merger = _Merger(overwrite)
    return MergeResult(merger.merge_fields("", base, current, file), merger.retained, merger.conflicts)


class _Merger:
    def __init__(self, overwrite: bool) -> None:
        self.retained: list[str] = []
        self.conflicts: list[str] = []
        self._overwrite = overwrite

    def merge_fields(self, path: str, base: Value, current: Value, file: Value) -> Value:
        template = current or file
        sides = get_fields(base), get_fields(current), get_fields(file)
        merged = {}
        for field_path, field in iterate_fields(path, template):
            merge = self._merge_entries if is_entry_list(field) else self._merge_values
            merged[field.name] = merge(field_path, *(side.get(field.name) for side in sides))
        return type(template)(**merged)

    def _merge_values(self, path: str, base: Value, current: Value, file: Value) -> Value:
        if current in (base, file):
            return file
        if _is_mergeable_by_field(base, current, file):
            merged = self.merge_fields(path, base, current, file)
            return merged if merged.ListFields() or file is not None else None
        if self._overwrite and (base is not None or file is not None):
            return file
        (self.retained if file == base else self.conflicts).append(_describe_change(path, base, current))
        return current

    def _merge_entries(self, path: str, base: Value, current: Value, file: Value) -> Value:
        if current in (base, file):
            return file
        base, current, file = map(index_by_name, (base, current, file))
        merged = {
            name: self._merge_values(format_entry_path(path, name), base.get(name), current.get(name), file.get(name))
            for name in current | file
        }
        current_order, file_order = ([name for name in side if merged[name] is not None] for side in (current, file))
        shared_order = _filter_names(file_order, current)
        if path.endswith(".policies") and not self._overwrite:
            shared_order = self._merge_order(path, list(base), _filter_names(current_order, file), shared_order)
        return [merged[name] for name in _interleave_orders(shared_order, current_order, file_order)]

    def _merge_order(self, path: str, base: list[str], current: list[str], file: list[str]) -> list[str]:
        """Return the merged order of a list. `current` and `file` are permutations of the same names."""
        base = _filter_names(base, current)
        if current in (base, file):
            return file
        description = f"{path} was reordered elsewhere to {_abbreviate_value(current)}"
        (self.retained if file == base else self.conflicts).append(description)
        return current


def _is_mergeable_by_field(base: Value, current: Value, file: Value) -> bool:
    template = current or file
    if not is_composite(template):
        return False
    if "name" not in template.DESCRIPTOR.fields_by_name and not isinstance(template, doc.CacheConfig):
        return True  # For a group of settings, absent equals empty. An empty `cache` turns the cache on.
    if current is None or file is None:
        return False
    if base is not None or isinstance(template, doc.WorkspaceConfig):
        return True
    # Two entries created under one name are the same entry only if the file's repeats all of the other.
    file_fields = get_fields(file)
    return all(file_fields.get(name) == value for name, value in get_fields(current).items())


def _filter_names(names: Sequence[str], allowed: Collection[str]) -> list[str]:
    allowed = set(allowed)
    return [name for name in names if name in allowed]


def _interleave_orders(shared_order: list[str], current_order: list[str], file_order: list[str]) -> list[str]:
    """Insert each side's own names into `shared_order`, next to their shared neighbours; `current_order` wins ties."""
    successors = _group_by_previous(current_order, set(shared_order))
    predecessors = _group_by_previous(file_order[::-1], set(shared_order))
    order = successors[None]
    for name in shared_order:
        order += [*reversed(predecessors[name]), name, *successors[name]]
    return [*order, *reversed(predecessors[None])]


def _group_by_previous(names: list[str], shared: set[str]) -> dict[str | None, list[str]]:
    """Group the names outside `shared` by the last shared name before them (None if there is none)."""
    groups: dict[str | None, list[str]] = defaultdict(list)
    previous = None
    for name in names:
        if name in shared:
            previous = name
        else:
            groups[previous].append(name)
    return groups


def _describe_change(path: str, base: Value, current: Value) -> str:
    """Describe the change from `base` to `current`. It omits the file's value, which could be a pasted secret."""
    if current is None:
        return f"{path} was {'revoked or removed' if isinstance(base, doc.KeyConfig) else 'removed'} elsewhere"
    if is_composite(current):
        return f"{path} was {'created' if base is None else 'edited'} elsewhere"
    return f"{path} was set to {_abbreviate_value(current)} elsewhere"


def _abbreviate_value(value: Value) -> str:
    text = format_value(value)
    return text if len(text) <= MAX_VALUE_CHARACTERS else f"{text[:MAX_VALUE_CHARACTERS]}..."
