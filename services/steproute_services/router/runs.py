"""Stores each run's completed calls for its later calls. A lookup miss loses continuity, but fails no call."""

import time
from typing import NamedTuple, Self

import orjson
from xxhash import xxh3_128_digest

from steproute.common.v1.conversation_pb2 import FINISH_REASON_TOOL_CALLS, ROLE_ASSISTANT, Answer, Part
from steproute.common.v1.labels_pb2 import STEP_CLASS_CRITIC
from steproute.common.v1.routing_pb2 import Dispatched
from steproute.resolver.v1.resolver_pb2 import ReviewedCall
from steproute_services.common.conversation import PROMPT_CACHE_TTL_SECONDS
from steproute_services.common.deployments import get_base_model
from steproute_services.common.prefix_hash import PrefixHasher
from steproute_services.mesh.node import Node
from steproute_services.providers import anthropic
from steproute_services.providers.families import get_model_spec
from steproute_services.router.call import Call
from steproute_services.router.identity import (
    compute_conversation_keys,
    compute_fingerprint,
    compute_thread_key,
    parse_trace_id,
)
from steproute_services.storage.ttl_store import TtlStore
from steproute_services.wire.json_values import build_tool_call_key

TTL_SECONDS = 24 * 3600
MAX_ROWS = 2_000_000
BY_CONVERSATION, BY_CALL_ID, BY_RUN, BY_KEY_AND_RUN, BY_TOOL_CALL = b"c", b"i", b"r", b"k", b"t"


class PreviousCall(NamedTuple):
    """A completed call. It is stored as a JSON array, so the field order is fixed."""

    run_id: str
    model: str
    platform: bool
    provider: str
    maker: str
    message_count: int
    stored_cached_tokens: int
    end_time: int
    candidate_id: str = ""
    deployment: str = ""
    prompt_hash: str = ""
    """Set if `stored_cached_tokens` is not 0."""

    @property
    def cached_tokens(self) -> int:
        """The prompt tokens that should still be in the provider's prompt cache."""
        return self.stored_cached_tokens if time.time() - self.end_time < PROMPT_CACHE_TTL_SECONDS else 0


class RunContext(NamedTuple):
    """A call's conversation and its predecessor in the run."""

    conversation_key: bytes
    previous_call: PreviousCall | None
    """The call whose answer this request continues."""
    prefix_hasher: PrefixHasher | None
    """Set if it has already hashed the messages of `previous_call`."""


class RunTracker:
    def __init__(self, store: TtlStore) -> None:
        self._store = store

    @classmethod
    async def open(cls, node: Node) -> Self:
        return cls(await TtlStore.open(node, "runs", MAX_ROWS))

    async def identify_call(self, call: Call) -> RunContext:
        """Write the declared or inferred run id into the record, and return the call's run context."""
        record, step = call.record, call.step
        fingerprint_id = compute_fingerprint(call.prompt, call.roles)
        declared_run_id = call.annotations.run.id
        run_id = declared_run_id or (call.traceparent and parse_trace_id(call.traceparent))
        scope_key = "\0".join((call.key.name, call.agent, record.user, run_id, fingerprint_id))
        prefix_key, thread_key = compute_conversation_keys(call.messages, call.roles, scope_key)
        previous_call = prefix_hasher = None
        if thread_key is not None:
            previous_call = await self._find_previous_turn(call, prefix_key, thread_key)
            previous_call = previous_call or await self._find_tool_call_issuer(call, run_id)
            if previous_call and previous_call.cached_tokens:
                # A prompt cache hit requires that the prompt starts with that of the previous call.
                prefix_hasher = PrefixHasher(call.prompt)
                if prefix_hasher.hash_prefix(previous_call.message_count) != previous_call.prompt_hash:
                    previous_call = previous_call._replace(stored_cached_tokens=0)
            run_id = run_id or (previous_call.run_id if previous_call else f"run_{thread_key.hex()}")
        call.routing.run_id = run_id or "run_" + call.id.removeprefix("call_")
        if call.has_annotations:
            record.run_declared = bool(declared_run_id)
            record.step_declared = bool(step.id)
            record.parent_step_id = step.parent
        return RunContext(thread_key or prefix_key, previous_call, prefix_hasher)

    async def find_reviewed_call(self, call: Call, run_context: RunContext) -> ReviewedCall | None:
        """Return the call that a critic reviews: the one in `step.reviews`, else the run's latest non-critic call."""
        if reviewed_call_id := call.annotations.step.reviews:
            previous_call = await self._load_call(call, BY_CALL_ID, reviewed_call_id.encode())
        else:
            # A run may span keys, but two keys may also use the same run id by accident.
            previous_call = (
                await self._load_call(call, BY_KEY_AND_RUN, _get_run_key(call))
                or await self._load_call(call, BY_RUN, call.routing.run_id.encode())
                or run_context.previous_call
            )
        return ReviewedCall(provider=previous_call.provider, maker=previous_call.maker) if previous_call else None

    def store_call(self, call: Call, run_context: RunContext, answer: Answer, result: Dispatched) -> None:
        """Store a completed call under each key by which a later call may look it up."""
        target, usage, run_id = result.target, result.usage, call.routing.run_id
        model = call.view.get_model(target)
        # Claude caches only up to a marker, whichever API serves it.
        is_claude = model.maker == anthropic.SPEC.maker
        spec = (
            anthropic.SPEC if is_claude else get_model_spec(call.view.get_provider(target).kind, get_base_model(model))
        )
        cached_tokens = spec.count_cached_tokens(usage)
        prompt_hash = ""
        if cached_tokens:
            prompt_hash = (run_context.prefix_hasher or PrefixHasher(call.prompt)).hash_prefix(len(call.roles))
        serialized_call = orjson.dumps(
            (
                run_id,
                model.name,
                target.platform,
                model.provider,
                model.maker,
                len(call.roles),
                cached_tokens,
                int(time.time()),
                call.routing.candidate_id,
                target.deployments[0] if target.deployments else "",
                prompt_hash,
            )
        )
        prefix = _get_workspace_prefix(call)
        keys = [prefix + BY_CONVERSATION + run_context.conversation_key, prefix + BY_CALL_ID + call.id.encode()]
        # An inferred run's first call is found by its conversation, which saves a row for most calls.
        has_known_run = call.record.run_declared or call.traceparent or run_context.previous_call
        if not has_known_run and ROLE_ASSISTANT not in call.roles:
            keys.append(prefix + BY_CONVERSATION + compute_thread_key(run_context.conversation_key, answer))
        if has_known_run and call.routing.labels.step_class != STEP_CLASS_CRITIC:
            keys += (prefix + BY_RUN + run_id.encode(), prefix + BY_KEY_AND_RUN + _get_run_key(call))
        if answer.finish_reason == FINISH_REASON_TOOL_CALLS:
            keys.append(prefix + BY_TOOL_CALL + _compute_tool_calls_key(call, answer.parts[:]))
        self._store.put_many(keys, serialized_call, TTL_SECONDS)

    async def _find_previous_turn(self, call: Call, prefix_key: bytes, thread_key: bytes) -> PreviousCall | None:
        """Return the conversation's previous call. For a second turn, prefer the one that produced its answer."""
        previous_call = await self._load_call(call, BY_CONVERSATION, thread_key)
        if call.roles.count(ROLE_ASSISTANT) > 1 or (
            previous_call and previous_call.message_count == call.roles.index(ROLE_ASSISTANT)
        ):
            return previous_call
        return await self._load_call(call, BY_CONVERSATION, prefix_key) or previous_call

    async def _find_tool_call_issuer(self, call: Call, run_id: str) -> PreviousCall | None:
        """Return the call that issued the last assistant turn's tool calls, even if earlier messages were rewritten."""
        last_turn = call.messages[-1 - call.roles[::-1].index(ROLE_ASSISTANT)]
        key = _compute_tool_calls_key(call, last_turn.parts[:])
        previous_call = await self._load_call(call, BY_TOOL_CALL, key) if key else None
        return previous_call if previous_call and run_id in ("", previous_call.run_id) else None

    async def _load_call(self, call: Call, key_type: bytes, key: bytes) -> PreviousCall | None:
        serialized_call = await self._store.get(_get_workspace_prefix(call) + key_type + key)
        return PreviousCall(*orjson.loads(serialized_call)) if serialized_call else None


def _get_workspace_prefix(call: Call) -> bytes:
    return call.view.name.encode() + b"\0"


def _get_run_key(call: Call) -> bytes:
    return f"{call.key.name}\0{call.routing.run_id}".encode()


def _compute_tool_calls_key(call: Call, parts: list[Part]) -> bytes:
    """Return a hash of the tool calls in `parts`, scoped to the key, agent and user; empty if there are none."""
    tool_calls = [build_tool_call_key(part.tool_call) for part in parts if part.HasField("tool_call")]
    if not tool_calls:
        return b""
    return xxh3_128_digest("\0".join((call.key.name, call.agent, call.record.user, *tool_calls)).encode())
