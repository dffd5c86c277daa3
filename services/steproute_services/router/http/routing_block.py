"""The `routing` object of an HTTP response."""

from steproute.common.v1.routing_pb2 import Attempt, CascadeResult, Routing
from steproute_services.common import enum_codec
from steproute_services.common.errors import get_reason_name
from steproute_services.common.pricing import NANO
from steproute_services.wire.json_values import Json


def encode_routing(routing: Routing) -> Json:
    """Return `routing` as JSON. Dollar amounts are exact: a double holds the 15 digits of any sum below a million."""
    labels, weights, receipt = routing.labels, routing.weights, routing.receipt
    baseline = receipt.baseline
    return {
        "call_id": routing.call_id,
        "model": routing.model,
        "provider": routing.provider,
        "deployment": routing.deployment or None,
        "task_type": enum_codec.TASK_TYPE.names[labels.task_type],
        "complexity": labels.complexity,
        "classifier": enum_codec.CLASSIFIER_SOURCE.names[labels.source],
        "step_class": enum_codec.STEP_CLASS.names[labels.step_class],
        "tier": enum_codec.TIER.names[routing.tier],
        "thinking": enum_codec.THINKING.names[routing.thinking],
        "thinking_source": enum_codec.THINKING_SOURCE.names[routing.thinking_source],
        "cost_usd": routing.cost_nano_usd / NANO if routing.HasField("cost_nano_usd") else None,
        "estimated": routing.usage.estimated,
        "run_id": routing.run_id,
        "step_id": routing.step_id,
        "policies": routing.policies[:],
        "weights": {"cost": weights.cost, "latency": weights.latency, "quality": weights.quality},
        "attempts": [_encode_attempt(attempt) for attempt in routing.attempts[:]],
        "receipt": {
            "baseline": baseline,
            "baseline_cost_usd": receipt.baseline_cost_nano_usd / NANO,
            "saving_usd": receipt.saving_nano_usd / NANO,
        }
        if baseline
        else None,
        "reason": routing.reason,
        "basis": enum_codec.BASIS.names[routing.basis],
        "notes": routing.notes[:],
        "cached": routing.cached,
        "cascade": _encode_cascade(routing.cascade) if routing.HasField("cascade") else None,
    }


def _encode_cascade(cascade: CascadeResult) -> Json:
    return {
        "members": cascade.members[:],
        "escalation_model": cascade.escalation_model,
        "agreed": cascade.agreed,
        "escalation_reason": cascade.escalation_reason or None,
        "added_latency_ms": cascade.added_latency_ms,
        "added_cost_usd": cascade.added_cost_nano_usd / NANO,
    }


def _encode_attempt(attempt: Attempt) -> Json:
    error = None
    if attempt.HasField("failure"):
        error = {"reason": get_reason_name(attempt.failure.reason), "message": attempt.failure.message}
    return {
        "model": attempt.model,
        "provider": attempt.provider,
        "deployment": attempt.deployment or None,
        "http_status": attempt.http_status,
        "duration_ms": attempt.duration_ms,
        "first_token_ms": attempt.first_token_ms,
        "skipped": attempt.skipped,
        "error": error,
    }
