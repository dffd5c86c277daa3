"""Tool names and call ids that every provider accepts.

Rewriting is deterministic, so that a conversation's prefix, and with it the provider's cache, stays the same.
"""

import re

from xxhash import xxh3_128_hexdigest

from steproute.common.v1.conversation_pb2 import ToolCall
from steproute_services.wire.egress.quirks import Quirks

PORTABLE_NAME = re.compile(r"[A-Za-z_][\w-]{0,63}", re.ASCII)
# The pattern that an id must match, and the prefix and digit count of a generated substitute.
ID_RULES = {
    "portable": (re.compile(r"[A-Za-z0-9_-]{1,40}"), "call_", 24),
    "unchanged": (re.compile(r".+"), "call_", 24),
    "nine_characters": (re.compile(r"[A-Za-z0-9]{9}"), "", 9),
}


class ToolIdMapper:
    """Maps the tool names and call ids of one request, whose messages must be visited in order."""

    def __init__(self, quirks: Quirks) -> None:
        self._id_pattern, self._prefix, self._digit_count = ID_RULES[quirks.call_ids]
        self._use_counts: dict[str, int] = {}
        self._pending_calls: dict[str, list[tuple[str, str]]] = {}
        self._provider_names: dict[str, str] = {}
        self._original_names: dict[str, str] = {}

    def map_tool_name(self, name: str) -> str:
        """Return `name`, or a deterministic substitute if some provider would reject it."""
        provider_name = self._provider_names.get(name)
        if provider_name is None:
            provider_name = self._provider_names[name] = (
                name if PORTABLE_NAME.fullmatch(name) else _build_portable_name(name)
            )
            self._original_names[provider_name] = name
        return provider_name

    def get_original_name(self, name: str) -> str:
        return self._original_names.get(name, name)

    def map_call(self, call: ToolCall) -> tuple[str, str]:
        """Return the id and name to send for `call`. A reused id is replaced, as some providers reject duplicates."""
        original_id = provider_id = call.id
        use_count = self._use_counts[original_id] = self._use_counts.get(original_id, 0) + 1
        if use_count > 1 or not self._id_pattern.fullmatch(original_id):
            provider_id = self._prefix + xxh3_128_hexdigest(f"{use_count} {original_id}".encode())[: self._digit_count]
        id_and_name = provider_id, self.map_tool_name(call.name)
        self._pending_calls.setdefault(original_id, []).append(id_and_name)
        return id_and_name

    def map_result(self, call_id: str) -> tuple[str, str]:
        """Return the sent id and name of the oldest pending call with `call_id`; `(call_id, "")` if there is none."""
        calls = self._pending_calls.get(call_id)
        return calls.pop(0) if calls else (call_id, "")


def _build_portable_name(name: str) -> str:
    return f"_{re.sub(r'[^A-Za-z0-9_-]', '_', name[:54])}_{xxh3_128_hexdigest(name.encode())[:8]}"
