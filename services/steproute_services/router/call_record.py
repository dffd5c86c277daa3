"""Writes a call's start, result and failure into its `RoutingRecord`."""

from steproute.adapter.v1.adapter_pb2 import DispatchRequest
from steproute.common.v1 import errors_pb2
from steproute.common.v1.conversation_pb2 import Answer, Prompt
from steproute.common.v1.routing_pb2 import Dispatched, Target
from steproute.events.v1 import events_pb2 as pb
from steproute_services.common.conversation import get_text, join_text
from steproute_services.common.deployments import get_deployment_name
from steproute_services.common.enum_codec import MESSAGE_ROLE
from steproute_services.common.errors import SteprouteError, is_outcome_unknown
from steproute_services.common.pricing import compute_cost
from steproute_services.common.redaction import strip_provider_detail
from steproute_services.router.call import Call
from steproute_services.routing.attempt_costs import estimate_usage

MAX_STORED_CHARACTERS = 32_000

_STATUS_BY_REASON = {
    errors_pb2.ERROR_REASON_BLOCKED: pb.CALL_STATUS_BLOCKED,
    errors_pb2.ERROR_REASON_BUDGET_EXCEEDED: pb.CALL_STATUS_BLOCKED,
    errors_pb2.ERROR_REASON_RATE_LIMITED: pb.CALL_STATUS_BLOCKED,
    errors_pb2.ERROR_REASON_CANCELLED: pb.CALL_STATUS_ABANDONED,
    errors_pb2.ERROR_REASON_DEADLINE_EXCEEDED: pb.CALL_STATUS_ABANDONED,
}


def record_target(call: Call, target: Target) -> None:
    call.routing.model = target.model
    call.routing.provider = call.view.get_model(target).provider
    if call.view.deployments:
        call.routing.deployment = get_deployment_name(target)
        if len(target.deployments) > 1:
            call.routing.provider = ""  # The adapter has not selected one yet.
    call.record.platform = target.platform


def record_start(call: Call, request: DispatchRequest) -> None:
    """Mark the record as started, with the estimated cost that is charged if no final record follows."""
    call.record.status = pb.CALL_STATUS_STARTED
    record_target(call, target := request.chain[0])
    call.routing.ClearField("usage")
    # Reading an unset submessage allocates it, which `HasField` avoids.
    previous_cost = request.previous_result.cost_nano_usd if request.HasField("previous_result") else 0
    record_usage_estimate(call, request, target, previous_cost)


def record_usage_estimate(
    call: Call,
    request: DispatchRequest,
    target: Target,
    previous_cost: int,
    *,
    received_bytes: int = 0,
    has_unseen_output: bool = True,
) -> None:
    """Fill in missing usage with estimates, and set the cost to that of the usage plus `previous_cost`."""
    usage = call.routing.usage
    min_cost = estimate_usage(
        call.view, request, target, usage, received_bytes=received_bytes, has_unseen_output=has_unseen_output
    )
    model = call.view.get_model(target)
    if model.HasField("prices"):
        call.routing.cost_nano_usd = (
            call.unserved_cost + previous_cost + max(compute_cost(model.prices, usage), min_cost)
        )
    else:
        call.routing.ClearField("cost_nano_usd")


def record_result(call: Call, result: Dispatched) -> None:
    """Copy the target, usage, cost, attempts and notes of `result` into the call's record."""
    record, routing = call.record, call.routing
    if result.HasField("target"):
        record_target(call, result.target)
    routing.usage.CopyFrom(result.usage)
    if result.HasField("cost_nano_usd"):
        routing.cost_nano_usd = result.cost_nano_usd
    else:
        routing.ClearField("cost_nano_usd")
    del routing.attempts[:]
    attempts = result.attempts[:]
    if (unserved_result := call.unserved_result) is not None:
        attempts = [*unserved_result.attempts, *attempts]
        routing.usage.estimated |= unserved_result.usage.estimated
        if result.HasField("cost_nano_usd"):
            routing.cost_nano_usd += unserved_result.cost_nano_usd
    routing.attempts.extend(attempts)
    if len(attempts) > 1 or result.HasField("failure"):
        _redact_provider_details(call)
    if result.notes:
        routing.notes.extend([note for note in result.notes if note not in routing.notes])
    record.upstream_model = result.upstream_model
    record.rates.CopyFrom(result.rates)


def record_completion(call: Call, answer: Answer) -> None:
    """Mark the record as answered or cached; include the prompt and completion text only under `store_text`."""
    record = call.record
    record.status = pb.CALL_STATUS_CACHED if call.routing.cached else pb.CALL_STATUS_ANSWERED
    record.finish_reason = answer.finish_reason
    record.duration_ms = call.elapsed_ms
    if call.view.config.store_text:
        record.prompt_text = _format_transcript(call.prompt)
        record.answer_text = join_text(answer.parts)[:MAX_STORED_CHARACTERS]


def record_failure(call: Call, error: SteprouteError) -> None:
    """Set the record's status and failure from `error`; clear the cost if no provider can have run the call."""
    record, routing, failure = call.record, call.routing, error.failure
    dispatched = record.status != pb.CALL_STATUS_UNSPECIFIED
    record.status = _STATUS_BY_REASON.get(failure.reason, pb.CALL_STATUS_FAILED)
    record.failure.CopyFrom(failure)
    record.duration_ms = call.elapsed_ms
    routing.ClearField("receipt")
    if not (dispatched and (routing.attempts or is_outcome_unknown(error))):
        routing.ClearField("usage")
        routing.cost_nano_usd = 0
    if call.view.config.store_text:
        record.prompt_text = _format_transcript(call.prompt)
    _redact_provider_details(call)


def _redact_provider_details(call: Call) -> None:
    """Remove providers' error text, which may quote the prompt, unless the workspace sets `store_text`."""
    for failure in (call.record.failure, *(attempt.failure for attempt in call.routing.attempts)):
        if failure.provider_detail:
            if not call.view.config.store_text:
                strip_provider_detail(failure)
            failure.ClearField("provider_detail")


def _format_transcript(prompt: Prompt) -> str:
    """Return the last `MAX_STORED_CHARACTERS` of the prompt, as `role: text` paragraphs."""
    lines = [f"{MESSAGE_ROLE.names.get(message.role)}: {get_text(message)}" for message in prompt.messages]
    return "\n\n".join(lines)[-MAX_STORED_CHARACTERS:]
