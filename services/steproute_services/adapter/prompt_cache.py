"""Automatic prompt caching: adds cache markers after the prefixes that recur, and keys that keep a cache's affinity.

A cache write costs more than plain input, so a prefix is marked only after the same model has received it within the
cache's TTL. The store holds only digests, and is shared by the replicas.
"""

import asyncio
import hmac
from typing import NamedTuple, Self

from cachetools import LRUCache

from steproute.adapter.v1.adapter_pb2 import DispatchRequest
from steproute.common.v1 import conversation_pb2 as pb
from steproute_services.adapter.attempt import ONE_OFF_PURPOSES
from steproute_services.adapter.cache_breakpoints import (
    Position,
    PromptPrefixes,
    add_cache_markers,
    compute_prefixes,
    has_cache_markers,
)
from steproute_services.adapter.endpoints import Endpoint
from steproute_services.common.conversation import PROMPT_CACHE_TTL_SECONDS
from steproute_services.mesh.node import Node
from steproute_services.storage.ttl_store import TtlStore
from steproute_services.wire.egress.request import ProviderRequest

MAX_ROWS = 1_000_000
MAX_TRACKED_CALLERS = 10_000
# Half the lowest minimum of any model, as the count is an estimate. A marker below a model's minimum is free.
MIN_ESTIMATED_TOKENS = 256
# A write costs 0.25 times the input rate more, and a read saves 0.9 times.
BREAK_EVEN_READ_PROBABILITY = 0.25 / 0.9
MAX_TURN_SAMPLES = 100
WHOLE_PROMPT_SUFFIX = b"w"


class CachePlan(NamedTuple):
    """The markers for one prompt on one model, and what to store if the model accepts it."""

    positions: list[Position]
    prefixes: PromptPrefixes
    turn_number: int
    """1, plus the number of consecutive requests that this prompt extends."""


class _TurnCounts:
    """How many of a caller's conversations reached a second and a third turn. Many end after one tool call."""

    def __init__(self) -> None:
        self._second_turns = self._third_turns = 1.0

    def add_turn(self, turn_number: int) -> None:
        self._second_turns += turn_number == 2
        self._third_turns += turn_number == 3
        if self._second_turns > MAX_TURN_SAMPLES:
            self._second_turns /= 2
            self._third_turns /= 2

    def is_next_turn_likely(self, turn_number: int) -> bool:
        if turn_number == 2:
            return self._third_turns > self._second_turns * BREAK_EVEN_READ_PROBABILITY
        return turn_number > 2


class PromptCache:
    def __init__(self, rows: TtlStore, secret: str) -> None:
        self._rows = rows
        self._secret = secret.encode()
        self._turn_counts = LRUCache[str, _TurnCounts](MAX_TRACKED_CALLERS)

    @classmethod
    async def open(cls, node: Node) -> Self:
        return cls(await TtlStore.open(node, "prefixes", MAX_ROWS), node.settings.sealing_key)

    async def create_plan(self, dispatch: DispatchRequest, endpoint: Endpoint) -> CachePlan | None:
        """Return where the prompt needs markers; None if the model needs none, or the caller has set its own."""
        if not (_needs_markers(endpoint) and _is_cacheable(dispatch, endpoint)) or has_cache_markers(dispatch.prompt):
            return None
        scope = endpoint.issuer + f"{dispatch.workspace}\0{dispatch.owner.key}\0".encode()
        prefixes = compute_prefixes(dispatch.prompt, endpoint.format, dispatch.thinking, scope)
        shared, previous_turn, whole = prefixes
        keys = [prefix.digest + WHOLE_PROMPT_SUFFIX for prefix in (whole, previous_turn or whole)]
        repeat_row, previous_row, *shared_rows = await asyncio.gather(
            *map(self._rows.get, keys + [prefix.digest for prefix in shared])
        )
        turn_number = int(previous_row) + 1 if previous_turn and previous_row else 1
        # The tools alone matter only if the system prompt differs, which leaves at most four markers.
        marked = [prefix for prefix, row in zip(shared, shared_rows, strict=True) if row][-2:]
        if repeat_row or self._get_turn_counts(dispatch).is_next_turn_likely(turn_number):
            # A provider searches only 20 blocks before a marker, and one turn may add more.
            marked += (previous_turn, whole) if previous_turn else (whole,)
        return CachePlan(sorted({prefix.position for prefix in marked if prefix.position}), prefixes, turn_number)

    def record_completion(self, dispatch: DispatchRequest, plan: CachePlan) -> None:
        """Store the prefixes of a prompt that its model has completed. A failed attempt is no evidence of reuse."""
        prefixes = plan.prefixes
        keys = [prefixes.whole.digest + WHOLE_PROMPT_SUFFIX, *(prefix.digest for prefix in prefixes.shared)]
        self._rows.put_many(keys, b"%d" % plan.turn_number, PROMPT_CACHE_TTL_SECONDS)
        self._get_turn_counts(dispatch).add_turn(plan.turn_number)

    def prepare_request(
        self, dispatch: DispatchRequest, endpoint: Endpoint, request: ProviderRequest, plan: CachePlan | None
    ) -> ProviderRequest:
        """Return `request` with the markers of `plan`, or with an affinity key if the provider accepts one."""
        if plan:
            return add_cache_markers(request, plan.positions)
        if endpoint.connection.spec.supports_cache_key and _is_cacheable(dispatch, endpoint):
            digest = hmac.digest(self._secret, _get_caller_scope(dispatch).encode(), "sha256")
            return request._replace(cache_affinity_key=digest[:16].hex())
        return request

    def _get_turn_counts(self, dispatch: DispatchRequest) -> _TurnCounts:
        return self._turn_counts.setdefault(_get_caller_scope(dispatch), _TurnCounts())


def _needs_markers(endpoint: Endpoint) -> bool:
    # OpenAI caches without markers, and a compatible server may reject them.
    is_marker_format = endpoint.format in (pb.WIRE_FORMAT_MESSAGES, pb.WIRE_FORMAT_CONVERSE)
    return endpoint.quirks.cache_markers and (is_marker_format or endpoint.connection.host.supports_cache_markers)


def _is_cacheable(dispatch: DispatchRequest, endpoint: Endpoint) -> bool:
    return (
        dispatch.input_tokens >= MIN_ESTIMATED_TOKENS
        and dispatch.purpose not in ONE_OFF_PURPOSES
        and endpoint.format != pb.WIRE_FORMAT_EMBEDDINGS
    )


def _get_caller_scope(dispatch: DispatchRequest) -> str:
    """Return the workspace, key and tool names, which the conversations that share a system prompt have in common."""
    tool_names = [tool.name for tool in dispatch.prompt.tools[:]]
    return "\0".join(("prompt cache", dispatch.workspace, dispatch.owner.key, *tool_names))
