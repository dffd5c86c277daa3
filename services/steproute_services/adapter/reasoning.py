"""Reasoning state between the turns of a tool loop: restored if a client drops it, and stripped if the model changes.

Two kinds of row are stored, both tagged with the issuer: a complete turn under its conversation, and a bare tag under
each state token that the client received. A row is stored under a hash of its key and encrypted with the key itself,
so only a request that contains the conversation can read it.
"""

import asyncio
import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Self

from cachetools import TTLCache

from steproute.adapter.v1.adapter_pb2 import DispatchRequest
from steproute.common.v1 import conversation_pb2 as pb
from steproute_services.adapter.endpoints import Endpoint
from steproute_services.adapter.turn_keys import TurnKeys
from steproute_services.common.conversation import join_text
from steproute_services.common.encryption import decrypt_bytes, encrypt_bytes
from steproute_services.mesh.node import Node
from steproute_services.storage.ttl_store import TtlStore
from steproute_services.wire.egress.response import ResponseDecoder

MAX_ROWS = 1_000_000
ROW_TTL_SECONDS = 24 * 3600
MAX_LOOKUPS = 500
SAVE_TIMEOUT_SECONDS = 0.5
MAX_CACHED_MISSES = 100_000
MISS_TTL_SECONDS = 600
ROW_VERSION = b"\x01"


class ReasoningStore:
    def __init__(self, rows: TtlStore) -> None:
        self._rows = rows
        # Every turn of a loop looks up all the earlier turns again.
        self._misses: TTLCache[int, None] = TTLCache(MAX_CACHED_MISSES, MISS_TTL_SECONDS)

    @classmethod
    async def open(cls, node: Node) -> Self:
        return cls(await TtlStore.open(node, "reasoning", MAX_ROWS))

    async def save_turn(self, request: DispatchRequest, endpoint: Endpoint, decoder: ResponseDecoder) -> None:
        """Store the response's reasoning state, and wait up to `SAVE_TIMEOUT_SECONDS` until any replica can read it."""
        if not request.owner.key:
            return
        keys = TurnKeys(request.workspace, request.owner, request.prompt)
        parts, tag = decoder.collect_parts(include_hidden_state=True), ROW_VERSION + endpoint.issuer
        rows = {key: tag for part in parts if (key := keys.get_state_key(part.reasoning))}
        for key in keys.get_turn_keys(len(request.prompt.messages), parts):
            rows[key] = tag + encrypt_bytes(key, pb.Answer(parts=parts).SerializeToString())
        for key, row in rows.items():
            self._misses.pop(hash(key), None)
            self._rows.put(_hash_storage_key(key), row, ROW_TTL_SECONDS)
        if rows:
            with suppress(TimeoutError):
                async with asyncio.timeout(SAVE_TIMEOUT_SECONDS):
                    await self._rows.flush()

    async def restore_messages(self, request: DispatchRequest, endpoint: Endpoint) -> list[pb.Message]:
        """Return the prompt's messages with the state that `endpoint` issued, less any known foreign state."""
        messages = request.prompt.messages[:]
        turn_indexes = [
            index for index, message in enumerate(messages) if message.role == pb.ROLE_ASSISTANT and message.parts
        ]
        if not turn_indexes:
            return messages
        if not request.owner.key:
            return strip_reasoning(messages)
        keys = TurnKeys(request.workspace, request.owner, request.prompt)
        lookups = [
            (index, key)
            for index in turn_indexes[-MAX_LOOKUPS:]
            for key in _get_lookup_keys(keys, index, messages[index].parts[:], endpoint)
            if hash(key) not in self._misses
        ]
        rows = await asyncio.gather(*[self._rows.get(_hash_storage_key(key)) for _, key in lookups])
        first_hits: dict[int, tuple[str, bytes]] = {}
        for (index, key), row in zip(lookups, rows, strict=True):
            if row is None:
                self._misses[hash(key)] = None
            else:
                first_hits.setdefault(index, (key, row))
        for index, (key, row) in first_hits.items():
            messages[index] = _apply_row(messages[index], key, row, endpoint)
        return messages


def strip_reasoning(messages: Iterable[pb.Message]) -> list[pb.Message]:
    return [_strip_message_reasoning(message) if message.parts else message for message in messages]


def has_reasoning_state(messages: Iterable[pb.Message]) -> bool:
    return any(part.HasField("reasoning") for message in messages for part in message.parts)


def _get_lookup_keys(keys: TurnKeys, index: int, parts: Sequence[pb.Part], endpoint: Endpoint) -> list[str]:
    for part in parts:
        is_readable = part.HasField("reasoning") and part.reasoning.format == endpoint.format
        if is_readable and (key := keys.get_state_key(part.reasoning)):
            return [key]
    return keys.get_turn_keys(index, parts)


def _apply_row(message: pb.Message, key: str, row: bytes, endpoint: Endpoint) -> pb.Message:
    """Return `message` with the stored reasoning in `row` restored, or stripped if another endpoint issued `row`."""
    tag = ROW_VERSION + endpoint.issuer
    stored_turn = decrypt_bytes(key, row[len(tag) :]) if len(row) > len(tag) else None
    issued = pb.Answer.FromString(stored_turn).parts[:] if stored_turn else []
    if issued and _has_own_reasoning(message.parts[:], issued, endpoint):
        return message
    if not row.startswith(tag):
        return _strip_message_reasoning(message)
    return _merge_issued_parts(message, issued) if issued else message


def _has_own_reasoning(parts: Sequence[pb.Part], issued: Sequence[pb.Part], endpoint: Endpoint) -> bool:
    """Return whether `parts` has reasoning other than `issued`. A copy that only lacks the state does not count."""
    sent = [part.reasoning for part in parts if part.HasField("reasoning")]
    if not sent:
        return False
    stored = [part.reasoning for part in issued if part.HasField("reasoning")]
    sent_states = {reasoning.state_json for reasoning in sent if reasoning.format == endpoint.format}
    if sent_states - {"", *[reasoning.state_json for reasoning in stored]}:
        return True
    return _join_reasoning_text(sent) not in ("", _join_reasoning_text(stored))


def _join_reasoning_text(blocks: Iterable[pb.Reasoning]) -> str:
    """Return the text of `blocks` without whitespace, as clients join blocks with different separators."""
    return "".join("".join([block.text for block in blocks]).split())


def _hash_storage_key(key: str) -> bytes:
    return hashlib.blake2s(key.encode()).digest()


def _strip_message_reasoning(message: pb.Message) -> pb.Message:
    parts = [part for part in message.parts if not part.HasField("reasoning")]
    return pb.Message(role=message.role, parts=parts, native_json=message.native_json)


def _merge_issued_parts(message: pb.Message, issued: Sequence[pb.Part]) -> pb.Message:
    """Return `message` in the part order of `issued`, with its reasoning. The client's calls and edits are kept."""
    calls = (part for part in message.parts if part.HasField("tool_call"))
    other_parts = [part for part in message.parts if part.WhichOneof("content") not in ("tool_call", "reasoning")]
    is_same_text = "".join(join_text(other_parts).split()) == "".join(join_text(issued).split())
    is_unchanged = is_same_text and all(part.HasField("text") and not part.HasField("cache") for part in other_parts)
    parts = []
    for part in issued:
        if part.HasField("reasoning") or (is_unchanged and not part.HasField("tool_call")):
            parts.append(part)
            continue
        if not is_unchanged:
            parts += other_parts
            other_parts = []
        if part.HasField("tool_call"):
            parts.append(next(calls))
    return pb.Message(role=message.role, parts=parts, native_json=message.native_json)


def count_added_bytes(originals: list[pb.Message], messages: list[pb.Message]) -> int:
    """Return by how many bytes restored reasoning made `messages` larger than `originals`."""
    pairs = zip(originals, messages, strict=True)
    return sum(
        max(message.ByteSize() - original.ByteSize(), 0) for original, message in pairs if message is not original
    )
