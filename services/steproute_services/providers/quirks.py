"""Lookup of a model in `quirks.toml`, and validation of an operator's overrides."""

import re
import tomllib
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, get_args, get_type_hints

import orjson

from steproute.common.v1.conversation_pb2 import WIRE_FORMAT_CHAT, WireFormat
from steproute_services.common.enum_codec import EnumCodec, format_suggestion
from steproute_services.providers.hosts import HOSTS
from steproute_services.wire.egress.quirks import FINER_EFFORTS, THINKING_BUDGETS, Quirks

WIRE_FORMAT = EnumCodec(WireFormat)
QUIRK_ENTRIES = tomllib.loads(Path(__file__).with_name("quirks.toml").read_text())["models"]
QUIRK_TYPES = get_type_hints(Quirks)
# The override that names another model id to look up in the table.
LIKE_KEY = "like"
# Routing, decoding and cost caps depend on these request fields.
REQUIRED_FIELDS = frozenset({"model", "messages", "stream", "tools", "max_tokens", "max_completion_tokens"})


@lru_cache(4096)
def resolve_quirks(
    wire_format: WireFormat.ValueType, upstream_id: str, overrides_json: str = "", host_name: str = ""
) -> Quirks:
    """Merge the entries that match `wire_format` and `upstream_id`: the table's, the host's, then `overrides_json`."""
    overrides = _parse_overrides(orjson.loads(overrides_json or "{}"))
    name = overrides.pop(LIKE_KEY, upstream_id).lower()
    fields: dict[str, Any] = {}
    entries = [entry for entry in QUIRK_ENTRIES if WIRE_FORMAT.names[wire_format] in entry["formats"]]
    if host_name and wire_format == WIRE_FORMAT_CHAT:
        entries += HOSTS[host_name].quirks
    for entry in entries:
        if re.search(f"(^|[/.])({entry.get('match', '')})", name):
            fields |= {field: value for field, value in entry.items() if field not in ("formats", "match")}
    return Quirks(**fields | overrides)


def validate_overrides(overrides: Mapping[str, Any]) -> None:
    """Raise `ValueError` that names the first quirk in `overrides` that is unknown or has an invalid value."""
    _parse_overrides(overrides)


def _parse_overrides(overrides: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _parse_override(name, value) for name, value in overrides.items()}


def _parse_override(name: str, value: object) -> object:
    expected_type = str if name == LIKE_KEY else QUIRK_TYPES.get(name)
    if expected_type is None:
        raise ValueError(f"{name[:80]!r} is not a quirk{format_suggestion(name, [*QUIRK_TYPES, LIKE_KEY])}")
    if name == "thinking":
        if not isinstance(value, dict) or not set(value) <= set(THINKING_BUDGETS):
            raise ValueError(f"thinking must map some of {', '.join(THINKING_BUDGETS)} to a name or a token count")
        return {
            key: setting if isinstance(setting, str) else _parse_count(f"thinking.{key}", setting)
            for key, setting in value.items()
        }
    if name == "finer_efforts":
        if not isinstance(value, list) or not set(map(str, value)) <= set(FINER_EFFORTS):
            raise ValueError(f"finer_efforts must list some of {', '.join(FINER_EFFORTS)}")
        return value
    if name == "rejected_fields":
        if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
            raise ValueError("rejected_fields must be a list of field names")
        if required := REQUIRED_FIELDS.intersection(value):
            raise ValueError(f"rejected_fields must not list {', '.join(sorted(required))}")
        return value
    if expected_type is int:
        return _parse_count(name, value)
    if choices := get_args(expected_type):
        if value not in choices:
            raise ValueError(f"{name} must be one of {', '.join(choices)}")
    elif not isinstance(value, expected_type):
        raise ValueError(f"{name} must be {'true or false' if expected_type is bool else 'a model id'}")
    return value


def _parse_count(name: str, value: object) -> int:
    # A protobuf Struct holds every number as a float.
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 2**31 or value % 1:
        raise ValueError(f"{name} must be a non-negative integer")
    return int(value)
