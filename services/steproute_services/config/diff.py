"""The differences between two configurations, one line for each entry or setting."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, cast

import orjson
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message
from google.protobuf.struct_pb2 import Struct

from steproute.admin.v1 import document_pb2 as doc
from steproute.admin.v1.state_pb2 import State
from steproute_services.config.loader import is_map_field, to_document
from steproute_services.config.validation import format_entry_path

MAX_DIFF_LINES = 1000

type Value = Any
"""A scalar, a message or a list of either; `None` if unset."""


class _Headers(dict[str, str]):
    """A provider's `headers`, whose values may be secrets."""


def get_fields(message: Message | None) -> dict[str, Value]:
    """Return the values of the fields that are set in `message`, by name."""
    fields = message.ListFields() if message is not None else ()
    return {field.name: _copy_container(field, value) if field.is_repeated else value for field, value in fields}


def _copy_container(field: FieldDescriptor, container: Value) -> Value:
    if not is_map_field(field):
        return list(container)
    return (_Headers if field.name == "headers" else dict)(sorted(container.items()))


def index_by_name(entries: Iterable[Value] | None) -> dict[str, Value]:
    return {entry.name: entry for entry in entries or ()}


def is_entry_list(field: FieldDescriptor) -> bool:
    """Return whether `field` is a list of messages that have a `name`."""
    return field.is_repeated and field.message_type is not None and "name" in field.message_type.fields_by_name


def is_composite(value: Value) -> bool:
    """Return whether the fields of `value` change independently. Weights must sum to 1, so they are one value."""
    return isinstance(value, Message) and not isinstance(value, Struct | doc.WeightsConfig)


def iterate_fields(path: str, message: Message) -> Iterator[tuple[str, FieldDescriptor]]:
    """Yield the field path (under `path`) and descriptor of every field of `message`, set or not."""
    for field in message.DESCRIPTOR.fields:
        yield f"{path}.{field.name}".removeprefix("."), cast(FieldDescriptor, field)


def format_value(value: Value) -> str:
    """Return `value` as JSON, without the values of provider headers."""
    return orjson.dumps(_mask_headers(value)).decode()


def _mask_headers(value: Value, key: str = "") -> Value:
    if isinstance(value, Message):
        value = to_document(value)
    if isinstance(value, list):
        return [_mask_headers(item) for item in value]
    if not isinstance(value, dict):
        return value
    is_secret = key == "headers" or isinstance(value, _Headers)
    return {name: "[hidden]" if is_secret else _mask_headers(item, name) for name, item in value.items()}


def diff_states(before: State, after: State) -> list[str]:
    """Return a line per difference, starting with `+`, `-` or `~`. Lines name changed secrets without their values."""
    lines = _diff_states(before, after)
    diff = list(islice(lines, MAX_DIFF_LINES))
    if omitted_count := sum(1 for _ in lines):
        diff.append(f"... and {omitted_count:,} more changes")
    return diff


def count_differences(old: doc.Configuration, new: doc.Configuration) -> int:
    return sum(1 for _ in _diff_fields("", old, new))


def _diff_states(before: State, after: State) -> Iterator[str]:
    for secret_id in sorted(before.secrets):
        if secret_id in after.secrets and before.secrets[secret_id].sha256 != after.secrets[secret_id].sha256:
            yield f"~ the secret of the key {secret_id}"
    for secret_id in sorted(set(before.credentials) ^ set(after.credentials)):
        yield f"{'+' if secret_id in after.credentials else '-'} the stored credential of the provider {secret_id}"
    yield from _diff_fields("", before.config, after.config)


def _diff_values(path: str, old: Value, new: Value) -> Iterator[str]:
    if old == new:
        return
    is_workspace = isinstance(old or new, doc.WorkspaceConfig)
    if is_workspace or (is_composite(old) and is_composite(new)):
        yield from _diff_fields(path, old, new)
    elif old is None:
        yield f"+ {path}: {format_value(new)}"
    elif new is None:
        yield f"- {path}: {format_value(old)}"
    else:
        yield f"~ {path}: {format_value(old)} -> {format_value(new)}"


def _diff_fields(path: str, old: Value, new: Value) -> Iterator[str]:
    old_fields, new_fields = get_fields(old), get_fields(new)
    for field_path, field in iterate_fields(path, old or new):
        old_value, new_value = old_fields.get(field.name), new_fields.get(field.name)
        if not is_entry_list(field):
            yield from _diff_values(field_path, old_value, new_value)
            continue
        old_entries, new_entries = index_by_name(old_value), index_by_name(new_value)
        for name in old_entries | new_entries:
            yield from _diff_values(format_entry_path(field_path, name), old_entries.get(name), new_entries.get(name))
        appended_order = [name for name in old_entries | new_entries if name in new_entries]
        if field.name == "policies" and list(new_entries) != appended_order:
            yield f"~ {field_path} (order): {format_value(list(old_entries))} -> {format_value(list(new_entries))}"
