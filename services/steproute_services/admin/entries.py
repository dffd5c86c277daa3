"""Finding and removing the named entries of a configuration's lists."""

from collections.abc import Iterable, MutableSequence

from steproute.common.v1.errors_pb2 import ERROR_REASON_NOT_FOUND
from steproute_services.common.enum_codec import format_suggestion
from steproute_services.common.errors import SteprouteError
from steproute_services.config.validation import Named


def find_entry[Entry: Named](entries: Iterable[Entry], name: str) -> Entry | None:
    return next((entry for entry in entries if entry.name == name), None)


def require_entry[Entry: Named](kind: str, entries: Iterable[Entry], name: str) -> Entry:
    """Return the entry called `name`, or raise NOT_FOUND. `kind`, such as "model", names it in the error."""
    if (entry := find_entry(entries, name)) is None:
        hint = format_suggestion(name, [other.name for other in entries]) or "."
        raise SteprouteError(ERROR_REASON_NOT_FOUND, f"There is no {kind} {name[:80]!r}{hint}")
    return entry


def remove_entry[Entry: Named](kind: str, entries: MutableSequence[Entry], name: str) -> None:
    entries.remove(require_entry(kind, entries, name))
