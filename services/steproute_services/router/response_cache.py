"""Caches completions for exact repeats of a call, where a policy enables it. A bad outcome evicts the entry.

A completion is encrypted under its request's digest, which is not stored, so only the same request can decrypt it.
"""

import hashlib
from collections.abc import Iterable
from itertools import filterfalse
from typing import Self

from steproute.adapter.v1.adapter_pb2 import DispatchRequest, DispatchResponse
from steproute.common.v1.conversation_pb2 import FINISH_REASON_STOP, FINISH_REASON_TOOL_CALLS, ROLE_TOOL, Answer
from steproute.common.v1.outcome_pb2 import Outcome
from steproute.common.v1.routing_pb2 import Dispatched
from steproute_services.common.encryption import decrypt_bytes, encrypt_bytes
from steproute_services.common.outcomes import is_run_outcome, is_successful_outcome
from steproute_services.mesh.node import Node
from steproute_services.router.call import Call
from steproute_services.storage.ttl_store import TtlStore

MAX_ROWS = 500_000


class ResponseCache:
    def __init__(self, store: TtlStore) -> None:
        self._store = store

    @classmethod
    async def open(cls, node: Node) -> Self:
        return cls(await TtlStore.open(node, "answers", MAX_ROWS))

    @staticmethod
    def compute_key(call: Call, dispatch: DispatchRequest) -> bytes:
        """Return a key over everything that can change the completion, and the end user, so users share no entry."""
        view, target = call.view, dispatch.chain[0]
        model = view.get_model(target)
        provider = view.get_provider(target)
        target_fields = (
            model.name,
            target.platform,
            provider.kind,
            provider.base_url,
            model.upstream_id,
            dispatch.release,
            model.quirks_json,
            *target.deployments[:],
        )
        # A tool loop reads and writes stored reasoning state, which belongs to one key.
        key_name = call.key.name if call.prompt.tools or ROLE_TOOL in call.roles else ""
        digest = hashlib.sha256(repr((key_name, call.record.user, dispatch.thinking, target_fields)).encode())
        digest.update(dispatch.prompt.SerializeToString(deterministic=True))
        return _join_key(call.view.name, "answer", digest.hexdigest())

    async def get(self, call: Call, key: bytes, ttl_seconds: int) -> DispatchResponse | None:
        ciphertext = await self._store.get(storage_key := _compute_storage_key(key, ttl_seconds))
        plaintext = ciphertext and decrypt_bytes(key.hex(), ciphertext)
        if not plaintext:
            return None
        self._link_entry(call, storage_key, ttl_seconds)
        return DispatchResponse.FromString(plaintext)

    def put(self, call: Call, key: bytes, ttl_seconds: int, answer: Answer, result: Dispatched) -> None:
        """Store `answer` at zero cost, unless it is truncated, filtered or failed a completion check."""
        if answer.finish_reason not in (FINISH_REASON_STOP, FINISH_REASON_TOOL_CALLS) or call.record.failed_checks:
            return
        zero_cost_result = Dispatched(
            target=result.target, upstream_model=result.upstream_model, usage=result.usage, cost_nano_usd=0
        )
        ciphertext = encrypt_bytes(
            key.hex(), DispatchResponse(answer=answer, result=zero_cost_result).SerializeToString()
        )
        self._store.put(storage_key := _compute_storage_key(key, ttl_seconds), ciphertext, ttl_seconds)
        self._link_entry(call, storage_key, ttl_seconds)

    async def evict(self, workspace: str, key_name: str, outcomes: Iterable[Outcome]) -> None:
        """Delete the entry of each bad outcome. Keys may share a run id, so calls of `key_name` take precedence."""
        for outcome in filterfalse(is_successful_outcome, outcomes):
            if is_run_outcome(outcome):
                await self._evict_run(workspace, key_name, outcome.run_id)
                continue
            call_ids = (outcome.call_id,) if outcome.call_id else (outcome.run_id, outcome.step_id)
            own_storage_key = await self._store.get(_join_key(workspace, "key link", key_name, *call_ids))
            if storage_key := own_storage_key or await self._store.get(_join_key(workspace, "link", *call_ids)):
                self._store.delete(storage_key)
                await self._store.flush()

    async def _evict_run(self, workspace: str, key_name: str, run_id: str) -> None:
        """Delete every entry that a failed run used, because a retry of the job would otherwise repeat the failure."""
        links = await self._store.get_by_prefix(_join_key(workspace, "run link", run_id, ""))
        own_prefix = _join_key(workspace, "run link", run_id, key_name, "")
        own_storage_keys = [storage_key for link, storage_key in links.items() if link.startswith(own_prefix)]
        for storage_key in own_storage_keys or links.values():
            self._store.delete(storage_key)
        await self._store.flush()

    def _link_entry(self, call: Call, storage_key: bytes, ttl_seconds: int) -> None:
        """Index `storage_key` by call id, by run and step, and by run, so that an outcome can evict it."""
        workspace, step = call.view.name, (call.routing.run_id, call.routing.step_id)
        links = [("link", call.id), ("link", *step), ("key link", call.key.name, *step)]
        links.append(("run link", call.routing.run_id, call.key.name, call.id))
        self._store.put_many([_join_key(workspace, *link) for link in links], storage_key, ttl_seconds)


def _compute_storage_key(key: bytes, ttl_seconds: int) -> bytes:
    """Hash `key` with `ttl_seconds`, so that a policy with a short TTL cannot read an entry with a longer one."""
    return hashlib.blake2s(b"%b\0%d" % (key, ttl_seconds)).digest()


def _join_key(*names: str) -> bytes:
    return "\0".join(names).encode()
