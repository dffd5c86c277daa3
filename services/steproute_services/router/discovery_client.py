"""The router's client of discovery: watches step decisions, and submits the calls that they request as probes."""

import asyncio
import random
import time
from collections.abc import Sequence
from contextlib import suppress
from copy import copy

from cachetools import TTLCache

from steproute.common.v1.conversation_pb2 import Answer, Prompt
from steproute.common.v1.routing_pb2 import Dispatched, Routing
from steproute.discovery.v1.discovery_pb2 import ProbeRequest, StepDecision, WatchDecisionsRequest
from steproute.events.v1.events_pb2 import RoutingRecord
from steproute.policy.v1.policy_pb2 import Subject
from steproute.resolver.v1.resolver_pb2 import Decision
from steproute_services.common.deployments import list_providers
from steproute_services.common.errors import SteprouteError
from steproute_services.common.snapshot import WorkspaceView
from steproute_services.common.step_ids import StepSource, get_step_source
from steproute_services.mesh.channels import close_on_exit
from steproute_services.mesh.node import Node
from steproute_services.routing.learning_eligibility import (
    compute_template_digest,
    get_step_key,
    is_kind_downgrade,
    is_learnable,
)
from steproute_services.routing.provider_scope import get_provider_id

MAX_QUEUED_PROBES = 64
MAX_PROBE_INPUT_TOKENS = 500_000
PROBE_TIMEOUT_SECONDS = 2.0
UNAVAILABLE_RETRY_SECONDS = 1.0
# If a step has no decision after this many probes, discovery lacks the capacity or the prices for it.
MAX_UNKNOWN_STEP_PROBES, UNKNOWN_STEP_TTL_SECONDS = 16, 10
# A probe copies the prompt, and a step runs one round at a time, so further probes would be dropped.
MAX_BURST_PROBES, BURST_SECONDS = 8, 0.1
# For this long after discovery reports a step's queue as full, a burst has one probe.
FULL_QUEUE_TTL_SECONDS = 1


class CachedStepDecision:
    """A `StepDecision`, with the fields that every call reads converted once, as protobuf access is slow."""

    def __init__(self, decision: StepDecision) -> None:
        self.decision = decision
        self.has_run_plan = decision.HasField("run_plan")
        self.audited_models = frozenset(decision.audited_models)
        self.probed_models = frozenset(decision.probed_models)
        self.known_templates = frozenset(decision.known_templates)
        self.probe_kind_downgrade = decision.probe_kind_downgrade
        self._threshold = decision.threshold
        guidance = copy(decision.guidance)
        self._guidance = guidance.SerializeToString(deterministic=True)
        guidance.ClearField("settled")
        self._unsettled_guidance = guidance.SerializeToString(deterministic=True)

    def get_guidance(self, min_score: float) -> bytes:
        """Return the step's serialized `Guidance`, without its settled model if `min_score` exceeds the threshold."""
        return self._unsettled_guidance if min_score > self._threshold else self._guidance

    def has_new_template(self, routing: Routing, prompt: Prompt) -> bool:
        return bool(self.known_templates) and compute_template_digest(routing, prompt) not in self.known_templates


_UNKNOWN_STEP_DECISION = CachedStepDecision(
    StepDecision(probe_discovery_calls=True, probe_kind_downgrade=True, searching=True)
)


class DiscoveryClient:
    def __init__(self, node: Node) -> None:
        self._discovery = node.peers.discovery
        self._step_decisions: dict[tuple[str, str, str], CachedStepDecision] = {}
        self._agents_with_legacy_steps: set[tuple[str, str]] = set()
        self._probe_queue = asyncio.Queue[ProbeRequest](MAX_QUEUED_PROBES)
        self._retry_time_by_workspace: dict[str, float] = {}
        self._unknown_step_probe_counts: TTLCache[tuple[str, str, str], int] = TTLCache(1000, UNKNOWN_STEP_TTL_SECONDS)
        self._steps_with_full_queue: TTLCache[tuple[str, str, str], None] = TTLCache(1000, FULL_QUEUE_TTL_SECONDS)
        self._burst_counts: dict[tuple[str, str, str], int] = {}
        self._burst_end_time = 0.0
        node.start_background_job("step decisions", self._watch_step_decisions)
        node.start_background_job("probes", self._send_probes)

    def find_step_decision(self, workspace: str, agent: str, step_id: str) -> CachedStepDecision | None:
        return self._step_decisions.get((workspace, agent, step_id))

    def has_legacy_steps(self, workspace: str, agent: str) -> bool:
        """Return whether discovery has reported a step of `agent` under an `fp1` id."""
        return (workspace, agent) in self._agents_with_legacy_steps

    def is_searching(self, workspace: str, record: RoutingRecord) -> bool:
        """Return whether the call uses discovery, and discovery is still searching for its step's model."""
        if not record.discover:
            return False
        step_key = (workspace, record.agent, record.routing.step_id)
        return self._step_decisions.get(step_key, _UNKNOWN_STEP_DECISION).decision.searching

    def enqueue_probe(
        self,
        view: WorkspaceView,
        record: RoutingRecord,
        prompt: Prompt,
        answer: Answer,
        result: Dispatched,
        decision: Decision,
        compare_fields: Sequence[str],
    ) -> None:
        """Queue the call as a probe if discovery requests it, and add a routing note. Drop it if the queue is full."""
        routing = record.routing
        step_key = (view.name, record.agent, routing.step_id)
        if (now := time.monotonic()) > self._burst_end_time:
            self._burst_counts, self._burst_end_time = {}, now + BURST_SECONDS
        if (burst_count := self._burst_counts.get(step_key, 0)) >= MAX_BURST_PROBES:
            return
        step_decision = self._step_decisions.get(step_key, _UNKNOWN_STEP_DECISION)
        gate, discover = view.config.quality_gate, record.discover
        if not (discover or gate.enabled):
            return
        candidate_id = routing.candidate_id or routing.model
        is_audited = candidate_id in step_decision.audited_models
        is_audit = is_audited and random.random() < gate.audit_rate
        is_requested = (
            is_audit
            or (is_audited and step_decision.has_new_template(routing, prompt))
            or (discover and step_decision.decision.probe_discovery_calls)
            or candidate_id in step_decision.probed_models
            or (step_decision.probe_kind_downgrade and is_kind_downgrade(routing, record.resolved_as))
        )
        if not (is_requested and is_learnable(routing, record.resolved_as, discover)):
            return
        is_backing_off = now < self._retry_time_by_workspace.get(view.name, 0)
        if is_backing_off or self._probe_queue.full() or record.estimated_input_tokens > MAX_PROBE_INPUT_TOKENS:
            return
        if not (providers := _list_test_providers(view, decision, discover=discover)):
            return
        if step_decision is _UNKNOWN_STEP_DECISION:
            if (probe_count := self._unknown_step_probe_counts.get(step_key, 0)) >= MAX_UNKNOWN_STEP_PROBES:
                return
            self._unknown_step_probe_counts[step_key] = probe_count + 1
        self._burst_counts[step_key] = MAX_BURST_PROBES if step_key in self._steps_with_full_queue else burst_count + 1
        subject = Subject(
            workspace=view.name, config_version=view.version, key=record.key, team=record.team, agent=record.agent
        )
        self._probe_queue.put_nowait(
            ProbeRequest(
                subject=subject,
                routing=routing,
                prompt=prompt,
                answer=answer,
                upstream_model=result.upstream_model,
                requested_model=record.requested_model,
                resolved_as=record.resolved_as,
                discover=discover,
                min_score=record.min_score,
                audit=is_audit,
                input_tokens=record.estimated_input_tokens,
                allowed_providers=providers,
                compare_fields=compare_fields,
                cascade_eligible=decision.cascade_eligible,
            )
        )
        routing.notes.append(f"prompt may be copied for a quality test to: {', '.join(providers)}")

    async def _send_probes(self) -> None:
        while True:
            probe_request, retry_delay_seconds = await self._probe_queue.get(), UNAVAILABLE_RETRY_SECONDS
            with suppress(SteprouteError):
                response = await self._discovery.Probe(probe_request, timeout=PROBE_TIMEOUT_SECONDS)
                retry_delay_seconds = response.retry_delay_ms / 1000
                if response.step_queue_full:
                    self._steps_with_full_queue[get_step_key(probe_request)] = None
                else:
                    self._steps_with_full_queue.pop(get_step_key(probe_request), None)
            if retry_delay_seconds:
                self._retry_time_by_workspace[probe_request.subject.workspace] = time.monotonic() + retry_delay_seconds

    async def _watch_step_decisions(self) -> None:
        """Mirror discovery's step decisions. After a reconnect, keep the old ones until the stream has caught up."""
        step_decisions: dict[tuple[str, str, str], CachedStepDecision] = {}
        async with close_on_exit(self._discovery.WatchDecisions(WatchDecisionsRequest())) as updates:
            async for update in updates:
                for step_decision in update.decisions:
                    step_key = (step_decision.workspace, step_decision.agent, step_decision.step_id)
                    # Copied, because a submessage keeps its parent in memory.
                    step_decisions[step_key] = CachedStepDecision(copy(step_decision))
                    if get_step_source(step_decision.step_id) is StepSource.LEGACY_FINGERPRINT:
                        self._agents_with_legacy_steps.add(step_key[:2])
                if update.caught_up:
                    self._step_decisions = step_decisions


def _list_test_providers(view: WorkspaceView, decision: Decision, *, discover: bool) -> list[str]:
    """Return the allowed providers with a model to probe or judge with; platform providers only if `discover`."""
    testable = view.get_derived(_find_own_test_providers)
    if discover:
        testable = testable | view.get_derived(_find_platform_test_providers)
    return [provider for provider in decision.allowed_providers if provider in testable]


def _find_own_test_providers(view: WorkspaceView) -> frozenset[str]:
    models = [model for model in view.known_models.values() if model.enabled and not model.embedding]
    return frozenset(provider for model in models for provider in list_providers(model))


def _find_platform_test_providers(view: WorkspaceView) -> frozenset[str]:
    models = [model for model in view.platform.models if model.enabled]
    return frozenset(get_provider_id(name, platform=True) for model in models for name in list_providers(model))
