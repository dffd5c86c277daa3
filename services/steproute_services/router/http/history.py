"""Storage for `previous_response_id` and `item_reference`, kept here as the next turn may go to another provider."""

import hashlib
import os
import struct
import time
from collections.abc import Sequence
from typing import Self

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from steproute.common.v1.conversation_pb2 import ROLE_ASSISTANT, Part, Prompt
from steproute.common.v1.errors_pb2 import ERROR_REASON_REQUEST_TOO_LARGE
from steproute_services.common.conversation import list_all_parts
from steproute_services.common.encryption import NONCE_BYTES
from steproute_services.common.errors import SteprouteError, build_invalid_request_error, build_unavailable_error
from steproute_services.mesh.access import Caller
from steproute_services.mesh.node import Node
from steproute_services.mesh.settings import MAX_REQUEST_BYTES
from steproute_services.storage.ttl_store import TtlStore
from steproute_services.wire.ingress.base import Ingress
from steproute_services.wire.responses.ingress_response import index_parts_by_item_id, parse_item_call_id

TTL_HOURS = 72
TTL_SECONDS = TTL_HOURS * 3600
# A continued conversation's earlier turns are written again at most this often, which restarts their TTL.
RENEWAL_INTERVAL_SECONDS = 3600
MAX_ROWS_PER_WORKSPACE = 100_000
WORKSPACE_PREFIX_BYTES = 8
# A long turn takes several rows, so that the bound on rows bounds the disk too.
ROW_BYTES = 64 * 1024
FLUSH_BYTES = 8 * 1024 * 1024
MAX_TURNS = 2_000
# A larger turn also stores its completion separately, so that an `item_reference` does not read the input too.
MAX_REFERENCED_TURN_BYTES = 8 * 1024
MAX_ITEM_REFERENCES = 10_000
VERSION = 1
HEADER = struct.Struct(f"!BH{NONCE_BYTES}s")
"""The prefix of every row: the version, the number of rows in the turn, and its nonce."""


class ConversationStore:
    """Stores each turn with the previous turn's id, encrypted under the caller's API key.

    Steproute stores only that key's hash, so the text cannot be read from the database or with another key.
    """

    def __init__(self, store: TtlStore, *, is_shared: bool) -> None:
        self._store = store
        self._is_shared = is_shared
        self._unflushed_bytes = 0

    @classmethod
    async def open(cls, node: Node) -> Self:
        store = await TtlStore.open(
            node, "conversations", MAX_ROWS_PER_WORKSPACE, prefix_length=WORKSPACE_PREFIX_BYTES, retry_writes=True
        )
        return cls(store, is_shared=bool(node.settings.database))

    async def restore_turns(self, caller: Caller, ingress: Ingress) -> None:
        """Insert the stored turns into `ingress.prompt`, between the request's instructions and its input."""
        turns: list[bytes] = []
        size, call_id = 0, ingress.previous_response_id
        while call_id:
            # Only the names of other entries contain a line break.
            if "\n" in call_id or (content := await self._read_entry(caller, call_id)) is None:
                raise _build_not_found_error("Previous response", call_id)
            previous_id, _, turn = content.partition(b"\n")
            turns.append(turn)
            size, call_id = size + len(turn), previous_id.decode()
            if size > MAX_REQUEST_BYTES or len(turns) > MAX_TURNS:
                raise _build_too_large_error(f"{MAX_TURNS:,} turns")
        messages = ingress.prompt.messages
        new_input = Prompt(messages=messages[ingress.input_start_index :])
        del messages[ingress.input_start_index :]
        for turn in reversed(turns):
            ingress.prompt.MergeFromString(turn)
        ingress.input_start_index = len(messages)
        messages.extend(new_input.messages)
        if any(part.HasField("native_block") for part in list_all_parts(messages)):
            ingress.require_format("content in previous_response_id")

    async def resolve_item_references(self, caller: Caller, ingress: Ingress) -> None:
        """Fill the part of each `item_reference` with the stored output item. Call it before `restore_turns`."""
        references = ingress.item_references
        if len(references) > MAX_ITEM_REFERENCES:
            raise _build_too_large_error(f"{MAX_ITEM_REFERENCES:,} item references")
        stored_parts: dict[str, Part] = {}
        read_bytes = copied_bytes = 0
        # Ids that contain a call id go first: a provider's id may repeat, and then belongs to one of those calls.
        for item_id, part in sorted(references, key=lambda reference: not parse_item_call_id(reference[0])):
            if item_id not in stored_parts:
                call_id, completion_parts = await self._read_completion(caller, item_id)
                read_bytes += sum(stored_part.ByteSize() for stored_part in completion_parts)
                stored_parts |= index_parts_by_item_id(call_id, completion_parts)
            if item_id not in stored_parts:
                raise _build_not_found_error("Item", item_id)
            part.CopyFrom(stored_parts[item_id])
            copied_bytes += part.ByteSize()
            if max(read_bytes, copied_bytes) > MAX_REQUEST_BYTES:
                raise _build_too_large_error(f"{MAX_ITEM_REFERENCES:,} item references")
            if part.HasField("native_block"):
                ingress.require_format("content in an item_reference")

    async def _read_completion(self, caller: Caller, item_id: str) -> tuple[str, Sequence[Part]]:
        """Return the id and the completion of the call that produced `item_id`; no parts if none is stored."""
        for call_id in (parse_item_call_id(item_id), None):
            if call_id is None:
                call_id = (await self._read_entry(caller, f"{item_id}\nitem") or b"").decode()
            if call_id and (
                content := await self._read_entry(caller, f"{call_id}\ncompletion")
                or await self._read_entry(caller, call_id)
            ):
                return call_id, Prompt.FromString(content.partition(b"\n")[2]).messages[-1].parts
        return "", ()

    async def store_turn(
        self, caller: Caller, ingress: Ingress, call_id: str, completion_parts: Sequence[Part]
    ) -> None:
        turn = Prompt(messages=ingress.prompt.messages[ingress.input_start_index :])
        turn.messages.add(role=ROLE_ASSISTANT, parts=completion_parts)
        content = b"%b\n%b" % (ingress.previous_response_id.encode(), turn.SerializeToString())
        await self._write_entry(caller, call_id, content)
        if len(content) > MAX_REFERENCED_TURN_BYTES:
            completion = Prompt(messages=turn.messages[-1:]).SerializeToString()
            await self._write_entry(caller, f"{call_id}\ncompletion", b"\n" + completion)
        if any(part.HasField("reasoning") or part.HasField("native_block") for part in completion_parts):
            for item_id in index_parts_by_item_id(call_id, completion_parts):
                if parse_item_call_id(item_id) != call_id:
                    await self._write_entry(caller, f"{item_id}\nitem", call_id.encode())
        if self._is_shared:
            await self._store.flush()  # the next turn may reach another replica at once

    async def _write_entry(self, caller: Caller, name: str, content: bytes) -> None:
        key_prefix, cipher = _derive_key_prefix_and_cipher(caller, name)
        nonce = os.urandom(NONCE_BYTES)
        ciphertext = cipher.encrypt(nonce, content, None)
        offsets = range(0, len(ciphertext), ROW_BYTES)
        header = HEADER.pack(VERSION, len(offsets), nonce)
        for row_index, offset in enumerate(offsets):
            await self._put_row(b"%b%d" % (key_prefix, row_index), header + ciphertext[offset : offset + ROW_BYTES])

    async def _read_entry(self, caller: Caller, name: str) -> bytes | None:
        key_prefix, cipher = _derive_key_prefix_and_cipher(caller, name)
        chunks: list[bytes] = []
        while row := await self._get_row(b"%b%d" % (key_prefix, len(chunks))):
            if row[0] != VERSION:
                raise build_invalid_request_error(
                    "previous_response_id names a response that a newer Steproute stored."
                )
            _, row_count, nonce = HEADER.unpack_from(row)
            chunks.append(row[HEADER.size :])
            if len(chunks) == row_count:
                return cipher.decrypt(nonce, b"".join(chunks), None)
        return None

    async def _put_row(self, key: bytes, value: bytes) -> None:
        self._store.put(key, value, TTL_SECONDS)
        self._unflushed_bytes += len(value)
        if self._unflushed_bytes > FLUSH_BYTES:  # the store drops writes once its write buffer is full
            self._unflushed_bytes = 0
            await self._store.flush()

    async def _get_row(self, key: bytes) -> bytes | None:
        """Return the value at `key`, or `None`. Renew its TTL at most once per `RENEWAL_INTERVAL_SECONDS`."""
        try:
            # Release 0.1.0 stored rows without the workspace prefix.
            row = await self._store.get_row(key) or await self._store.get_row(key[WORKSPACE_PREFIX_BYTES:])
        except TimeoutError:
            raise build_unavailable_error("The database timed out while reading a stored response.") from None
        if row is None:
            return None
        value, expires_at = row
        if expires_at < time.time() + TTL_SECONDS - RENEWAL_INTERVAL_SECONDS:
            await self._put_row(key, value)
        return value


def _build_not_found_error(subject: str, stored_id: str) -> SteprouteError:
    return build_invalid_request_error(
        f"{subject} with id {stored_id[:80]!r} not found. A response is kept for {TTL_HOURS} hours "
        "after its last use, for the key that made it, unless its `store` is false. Send the full input instead."
    )


def _build_too_large_error(count_limit: str) -> SteprouteError:
    message = f"A stored conversation has at most {count_limit} and {MAX_REQUEST_BYTES >> 20} MB."
    return SteprouteError(ERROR_REASON_REQUEST_TOO_LARGE, message)


def _derive_key_prefix_and_cipher(caller: Caller, name: str) -> tuple[bytes, AESGCM]:
    assert caller.workspace is not None
    material = f"{caller.workspace.name}\n{caller.secret}\n{name}".encode()
    digest = hashlib.blake2b(material, person=b"response history").digest()
    prefix = hashlib.blake2b(caller.workspace.name.encode(), digest_size=WORKSPACE_PREFIX_BYTES).digest()
    return prefix + digest[:24], AESGCM(digest[32:])
