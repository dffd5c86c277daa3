"""Validators of single values. Each raises INVALID_CONFIG at `field_path`, such as `workspaces[acme].focus`."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Protocol

from steproute.common.v1.errors_pb2 import ERROR_REASON_INVALID_CONFIG
from steproute_services.common.enum_codec import EnumCodec, format_suggestion
from steproute_services.common.errors import SteprouteError
from steproute_services.common.pricing import NANO

MAX_ENTRIES = 10_000
MAX_NAME_CHARACTERS = 200
MAX_USD = 10**9

NUMBER_PATTERN = re.compile(r"[+-]?(\d{1,30}\.?\d{0,30}|\.\d{1,30})([eE][+-]?\d{1,2})?", re.ASCII)
# A long value with lowercase letters is more likely a pasted secret than a variable name.
VARIABLE_NAME_PATTERN = re.compile(r"[A-Z_][A-Z0-9_]{0,127}|[A-Za-z_][A-Za-z0-9_]{0,27}")


class Named(Protocol):
    @property
    def name(self) -> str: ...


def create_config_error(field_path: str, error_message: str) -> SteprouteError:
    """Return an INVALID_CONFIG error whose message starts with `field_path`."""
    return SteprouteError(ERROR_REASON_INVALID_CONFIG, f"{field_path}: {error_message}", field_path=field_path)


def format_entry_path(list_path: str, name: str) -> str:
    """Return `list_path[name]`, with `name` cut to 80 characters and escaped if it is not printable."""
    return f"{list_path}[{name[:80] if name.isprintable() else ascii(name[:80])}]"


def iterate_named_entries[Entry: Named](list_path: str, entries: Sequence[Entry]) -> Iterator[tuple[str, Entry]]:
    """Yield each entry's field path and the entry. Reject a missing, invalid or duplicate name."""
    if len(entries) > MAX_ENTRIES:
        raise create_config_error(list_path, f"has {len(entries):,} entries; the limit is {MAX_ENTRIES:,}")
    seen_names: set[str] = set()
    for index, entry in enumerate(entries):
        entry_path = format_entry_path(list_path, entry.name or str(index))
        if validate_label(f"{entry_path}.name", require_text(f"{entry_path}.name", entry.name)) in seen_names:
            raise create_config_error(f"{entry_path}.name", f"{entry.name!r} is used twice")
        seen_names.add(entry.name)
        yield entry_path, entry


def require_text(field_path: str, text: str) -> str:
    """Return `text` if it is not empty."""
    if not text:
        raise create_config_error(field_path, "is required")
    return text


def validate_label(field_path: str, text: str) -> str:
    """Return `text` if it is printable, has at most `MAX_NAME_CHARACTERS` and has no outer whitespace."""
    if len(text) > MAX_NAME_CHARACTERS or not text.isprintable() or text != text.strip():
        raise create_config_error(
            field_path, f"must be at most {MAX_NAME_CHARACTERS} printable characters, with no space at an end"
        )
    return text


def validate_variable_name(field_path: str, name: str) -> str:
    """Return `name` if it is empty or an environment variable name. The error omits it, as it may be a secret."""
    if name and not VARIABLE_NAME_PATTERN.fullmatch(name):
        raise create_config_error(
            field_path, "must be the name of an environment variable, such as ACME_KEY, and not its value"
        )
    return name


def parse_enum[Value: int](field_path: str, codec: EnumCodec[Value], text: str) -> Value:
    try:
        return codec.parse(require_text(field_path, text))
    except ValueError as error:
        raise create_config_error(field_path, str(error)) from None


def parse_enum_list[Value: int](field_path: str, codec: EnumCodec[Value], texts: Iterable[str]) -> list[Value]:
    """Parse each of `texts`, keeping their order and dropping duplicates."""
    return list(dict.fromkeys(parse_enum(field_path, codec, text) for text in texts))


def require_known_name(field_path: str, kind: str, name: str, known_names: Collection[str]) -> str:
    """Return `name` if it is in `known_names`. `kind`, such as "model", names it in the error."""
    if require_text(field_path, name) not in known_names:
        raise create_config_error(field_path, f"there is no {kind} {name[:80]!r}{format_suggestion(name, known_names)}")
    return name


def require_range[Number: (int, float)](field_path: str, value: Number, minimum: Number, maximum: Number) -> Number:
    """Return `value` if it is from `minimum` to `maximum`, inclusive."""
    if not minimum <= value <= maximum:
        raise create_config_error(field_path, f"must be from {minimum:,} to {maximum:,}, not {value:,}")
    return value


def parse_nano_usd(field_path: str, text: str, max_usd: int = MAX_USD) -> int:
    """Parse a dollar amount from 0 to `max_usd`, such as "2.50", into nano-dollars."""
    amount = _convert_to_nano_usd(text) if NUMBER_PATTERN.fullmatch(require_text(field_path, text)) else None
    if amount is None or not 0 <= amount <= max_usd * NANO:
        raise create_config_error(
            field_path, f"must be a number of dollars from 0 to {max_usd:,}, such as 2.50, not {text[:40]!r}"
        )
    if not amount and Decimal(text):
        raise create_config_error(field_path, f"{text} is less than a nano-dollar, the smallest amount")
    return amount


@lru_cache(1024)
def _convert_to_nano_usd(text: str) -> int:
    return round(Decimal(text).scaleb(9))
