"""Sorts events into one batch per workspace.

Every call of the mesh passes through here, so the per-call records are structs, which are built and compared in C.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from msgspec import Struct

from steproute.common.v1.outcome_pb2 import Outcome
from steproute.common.v1.routing_pb2 import BASIS_TOOL_LOOP, Routing
from steproute.events.v1.events_pb2 import (
    CALL_STATUS_ANSWERED,
    CALL_STATUS_STARTED,
    COHORT_HOLDOUT,
    Event,
    RoutingRecord,
    RunAssignment,
)
from steproute_services.common.outcomes import is_run_outcome
from steproute_services.discovery.learner import CallObservation
from steproute_services.routing.learning_eligibility import get_anchor_model, is_learnable


class CallGroupKey(Struct, frozen=True, gc=False):
    """The fields that most of a step's calls share. Consecutive calls with equal keys are counted together."""

    observation: CallObservation
    version: str
    failed_checks: bool
    drives_learning: bool
    """False for a call that only adds to a step which is already learned, such as a holdout's."""
    platform: bool
    step_declared: bool


class CompletedCall(Struct, gc=False):
    group_key: CallGroupKey
    call_id: str
    routing: Routing
    run_assignment: RunAssignment | None = None


@dataclass(slots=True)
class EventBatch:
    """One workspace's part of a list of events."""

    calls: defaultdict[tuple[str, str], dict[str, CompletedCall]] = field(default_factory=lambda: defaultdict(dict))
    """By agent and step, then by id."""
    outcomes: list[Outcome] = field(default_factory=list)
    """Of calls and steps. A run also fails for reasons that no model causes, so its outcome is not among them."""
    run_outcomes: list[Outcome] = field(default_factory=list)
    platform_costs: dict[str, int] = field(default_factory=dict)
    """By call id, for every call that may have reserved credit."""


def build_batches(events: Iterable[Event]) -> dict[str, EventBatch]:
    """Group the completed calls, outcomes and platform costs in `events` by workspace."""
    batches = defaultdict[str, EventBatch](EventBatch)
    for event in events:
        record = event.call
        status = record.status
        if status == CALL_STATUS_STARTED:
            continue
        if not status:
            outcome = event.outcome
            # No call id contains NUL, and PostgreSQL would reject the whole batch.
            if event.HasField("outcome") and "\0" not in outcome.call_id + outcome.run_id + outcome.step_id:
                batch = batches[event.workspace]
                (batch.run_outcomes if is_run_outcome(outcome) else batch.outcomes).append(outcome)
            continue
        routing, discover, platform = record.routing, record.discover, record.platform
        if discover or routing.basis == BASIS_TOOL_LOOP:
            batches[event.workspace].platform_costs[event.id] = _get_platform_cost(record)
        is_completed = status == CALL_STATUS_ANSWERED
        drives_learning = is_completed and is_learnable(routing, record.resolved_as, discover)
        if drives_learning or (is_completed and (platform or record.cohort == COHORT_HOLDOUT)):
            anchor = get_anchor_model(routing) if discover else ""
            observation = CallObservation(
                routing.candidate_id or routing.model,
                discover,
                record.min_score,
                record.requested_model,
                anchor,
                record.resolved_as,
                record.agent,
            )
            failed_checks = bool(record.failed_checks)
            group_key = CallGroupKey(
                observation, record.upstream_model, failed_checks, drives_learning, platform, record.step_declared
            )
            call_id = event.id
            batches[event.workspace].calls[record.agent, routing.step_id][call_id] = CompletedCall(
                group_key, call_id, routing, record.run_assignment if record.HasField("run_assignment") else None
            )
    return batches


def _get_platform_cost(record: RoutingRecord) -> int:
    if record.HasField("platform_cost_nano_usd"):
        return record.platform_cost_nano_usd
    return record.routing.cost_nano_usd if record.platform else 0
