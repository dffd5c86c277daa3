"""Infers a call's conversation from the request alone."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cachetools import FIFOCache
from xxhash import xxh3_64_hexdigest, xxh3_128_digest, xxh3_128_intdigest

from steproute.common.v1.conversation_pb2 import ROLE_ASSISTANT, ROLE_SYSTEM, Answer, Message, Part, Prompt
from steproute_services.common.conversation import get_text
from steproute_services.common.step_ids import LEGACY_FINGERPRINT_VERSION
from steproute_services.wire.json_values import build_tool_call_key

# Stored conversations and the steps learned under `fp1` are keyed by this fingerprint, so its masking must not change.
FINGERPRINTED_CHARACTERS = 16_000

_MONTHS = "january february march april may june july august september october november december"
_DAYS = "monday tuesday wednesday thursday friday saturday sunday"
_CALENDAR_NAMES = f"{_MONTHS} {_DAYS}".split()
_CALENDAR_WORDS = frozenset([*_CALENDAR_NAMES, *(name[:3] for name in _CALENDAR_NAMES), "sept", "am", "pm"])
_VARIABLE_WORD = re.compile(r"[\d@]|://")
_PUNCTUATION = "\"'`.,:;!?()[]{}<>*"
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}")

_fingerprints = FIFOCache[int, str](10_000)


class ConversationKeys(NamedTuple):
    """Hashes that the turns of one conversation share."""

    prefix_key: bytes
    """Hash of the messages before the first assistant turn."""
    thread_key: bytes | None
    """Hash of the prefix and the first assistant turn; None if there is no assistant turn yet."""


def compute_fingerprint(prompt: Prompt, roles: Sequence[int]) -> str:
    """Return a hash of the system prompt that ignores dates, numbers, ids, addresses, spacing and letter case."""
    system_count = _count_leading_system_messages(roles)
    if not system_count:
        return _EMPTY_FINGERPRINT
    system_text = " ".join([get_text(message) for message in prompt.messages[:system_count]])
    digest = xxh3_128_intdigest(system_text.encode())
    fingerprint = _fingerprints.get(digest)
    if fingerprint is None:
        fingerprint = _fingerprints[digest] = _hash_masked_text(_mask_variable_words(system_text))
    return fingerprint


def _count_leading_system_messages(roles: Sequence[int]) -> int:
    for index, role in enumerate(roles):
        if role != ROLE_SYSTEM:
            return index
    return len(roles)


def _hash_masked_text(masked: str) -> str:
    return f"{LEGACY_FINGERPRINT_VERSION}-{xxh3_64_hexdigest(masked.encode())}"


_EMPTY_FINGERPRINT = _hash_masked_text("")


def _mask_variable_words(system_text: str) -> str:
    # Reads twice the hashed length, so that a longer date cannot move the truncation point.
    words = system_text[: 2 * FINGERPRINTED_CHARACTERS].lower().split()
    stable_words = [
        word
        for word in words
        if (word.isalpha() or not _VARIABLE_WORD.search(word)) and word.strip(_PUNCTUATION) not in _CALENDAR_WORDS
    ]
    return " ".join(stable_words)[:FINGERPRINTED_CHARACTERS]


def parse_trace_id(traceparent: str) -> str:
    """Return the trace id of a W3C `traceparent` header; empty if the header is invalid."""
    match = _TRACEPARENT.match(traceparent.strip().lower())
    return match[1] if match else ""


def compute_conversation_keys(messages: Sequence[Message], roles: Sequence[int], scope_key: str) -> ConversationKeys:
    """Return the hashes that identify a conversation within `scope_key` (key, agent, user, run and fingerprint)."""
    prefix_length = roles.index(ROLE_ASSISTANT) if ROLE_ASSISTANT in roles else len(roles)
    # Hashing only the first and last message of the prefix bounds the work.
    first_index, last_index = _count_leading_system_messages(roles), prefix_length - 1
    content_key = (_get_content_key(messages[first_index]) if first_index < last_index else b"") + (
        _get_content_key(messages[last_index]) if first_index <= last_index else b""
    )
    prefix_key = xxh3_128_digest(scope_key.encode() + content_key)
    if prefix_length == len(roles):
        return ConversationKeys(prefix_key, None)
    return ConversationKeys(prefix_key, xxh3_128_digest(prefix_key + _get_content_key(messages[prefix_length])))


def compute_thread_key(prefix_key: bytes, answer: Answer) -> bytes:
    """Return the `thread_key` that a conversation will have if `answer` becomes its first assistant turn."""
    return xxh3_128_digest(prefix_key + _get_parts_content_key(answer.parts[:]))


def _get_content_key(message: Message) -> bytes:
    """Return the text and tool calls of `message`, omitting what clients alter: cache markers and reasoning."""
    return message.text.encode() or _get_parts_content_key(message.parts[:])


def _get_parts_content_key(parts: Iterable[Part]) -> bytes:
    return "".join(
        [build_tool_call_key(part.tool_call) if part.HasField("tool_call") else part.text for part in parts]
    ).encode()
