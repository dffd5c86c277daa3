"""Builds events as the router, outcomes and discovery services write them."""

import itertools

from steproute.common.v1 import labels_pb2 as labels
from steproute.common.v1.outcome_pb2 import Outcome
from steproute.common.v1.routing_pb2 import BASIS_SCORE, PURPOSE_JUDGE
from steproute.events.v1 import events_pb2 as pb
from steproute_services.outcomes.events import build_outcome_events

SECOND = 1_000_000
DAY = 86_400 * SECOND
NOON = 1_790_856_000 * SECOND  # 2026-10-01 12:00 UTC
_serial = itertools.count(1)


def make_call(workspace="acme", *, at=None, cost=1000, model="small", run="", step="draft", tokens=(100, 20), **fields):
    """Return the final record of an answered call, with `fields` merged into its `RoutingRecord`."""
    serial = next(_serial)
    event = pb.Event(
        id=f"call_{serial:032x}",
        time_unix_micros=NOON + serial if at is None else at,
        workspace=workspace,
        call={
            "status": pb.CALL_STATUS_ANSWERED,
            "config_version": 1,
            "key": "app",
            "agent": "support",
            "door": "chat",
            "requested_model": "auto",
            "resolved_as": "auto",
            "duration_ms": 200,
            "estimated_input_tokens": tokens[0],
            "upstream_model": f"{model}-2026",
            "rates": {"input": 10**9, "output": 4 * 10**9, "cache_read": 10**8},
            "candidates": [
                {"model": model, "score": 0.8, "cost_score": 1, "latency_score": 0.5, "quality_score": 0.75},
                {"model": "tiny", "removed": "no vision"},
            ],
            "routing": {
                "call_id": f"call_{serial:032x}",
                "model": model,
                "provider": "local",
                "run_id": run or f"run_{serial:032x}",
                "step_id": step,
                "labels": {
                    "task_type": labels.TASK_TYPE_SUMMARIZATION,
                    "complexity": 1,
                    "source": labels.CLASSIFIER_SOURCE_HEURISTIC,
                    "tier": labels.TIER_SIMPLE,
                },
                "tier": labels.TIER_SIMPLE,
                "thinking_source": labels.THINKING_SOURCE_DEFAULT,
                "basis": BASIS_SCORE,
                "reason": f"{model} has the best score of the cheap models.",
                "weights": {"cost": 0.4, "latency": 0.2, "quality": 0.4},
                "cost_nano_usd": cost,
                "usage": {"input_tokens": tokens[0], "output_tokens": tokens[1]},
                "attempts": [{"model": model, "provider": "local", "http_status": 200, "duration_ms": 190}],
                "receipt": {
                    "baseline": "large",
                    "baseline_cost_nano_usd": 3 * (cost or 0),
                    "saving_nano_usd": 2 * (cost or 0),
                },
            },
        },
    )
    event.call.MergeFrom(pb.RoutingRecord(**fields))
    return event


def make_start_record(final, cost=400):
    event = pb.Event.FromString(final.SerializeToString())
    event.call.status = pb.CALL_STATUS_STARTED
    routing = event.call.routing
    routing.cost_nano_usd, routing.usage.output_tokens, routing.usage.estimated = cost, 0, True
    routing.ClearField("attempts")
    routing.ClearField("receipt")
    return event


def make_outcome(call_event, *, by_step=False, **signals):
    routing = call_event.call.routing
    names = {"run_id": routing.run_id, "step_id": routing.step_id} if by_step else {"call_id": call_event.id}
    return build_outcome_events(
        call_event.workspace, [Outcome(**names, **signals)], call_event.time_unix_micros + SECOND + next(_serial)
    )[0]


def make_exploration(call_event, cost, *, platform=False):
    detail = {
        "call_id": call_event.id,
        "purpose": PURPOSE_JUDGE,
        "model": "large",
        "platform": platform,
        "cost_nano_usd": cost,
    }
    return _make_discovery_event(call_event, exploration=detail)


def make_status_change(call_event, model, standing, mean_cost=0):
    return _make_discovery_event(
        call_event, finding={"model": model, "standing": standing, "mean_cost_nano_usd": mean_cost}
    )


def _make_discovery_event(call_event, **detail):
    serial = next(_serial)
    return pb.Event(
        id=f"event_{serial}",
        time_unix_micros=call_event.time_unix_micros + serial,
        workspace=call_event.workspace,
        discovery={"agent": call_event.call.agent, "step_id": call_event.call.routing.step_id, **detail},
    )
