"""Decisions after a failed attempt: retries, timeouts, breaker updates and the failure to report."""

import random
from collections.abc import Hashable, Mapping, Sequence

from steproute.adapter.v1.adapter_pb2 import DispatchRequest
from steproute.common.v1 import errors_pb2 as pb
from steproute.common.v1.routing_pb2 import Attempt
from steproute_services.adapter.endpoints import Endpoint
from steproute_services.adapter.provider_call import MalformedResponseError
from steproute_services.common.conversation import requires_tool_call
from steproute_services.common.deployments import format_model_label
from steproute_services.wire.egress.errors import ErrorCause, ProviderError
from steproute_services.wire.egress.quirks import FINER_EFFORTS
from steproute_services.wire.egress.state import TranslationState

MAX_RETRIES = 2
INITIAL_RETRY_DELAY_SECONDS = 0.2
MAX_RETRY_DELAY_SECONDS = 2.0
THINKING_TIMEOUT_FACTOR = 6
MIN_TOKENS_PER_SECOND = 10
MEMBER_TIMEOUT_SECONDS = 20.0

REASON_BY_CAUSE = {
    ErrorCause.REJECTED: pb.ERROR_REASON_PROVIDER_REJECTED,
    ErrorCause.STALE_STATE: pb.ERROR_REASON_PROVIDER_REJECTED,
    ErrorCause.THINKING_REJECTED: pb.ERROR_REASON_PROVIDER_REJECTED,
    ErrorCause.UNSUPPORTED: pb.ERROR_REASON_UNSUPPORTED_FEATURE,
    ErrorCause.CONTEXT_TOO_LONG: pb.ERROR_REASON_CONTEXT_TOO_LONG,
    ErrorCause.RATE_LIMITED: pb.ERROR_REASON_PROVIDER_RATE_LIMITED,
    ErrorCause.DAILY_QUOTA: pb.ERROR_REASON_PROVIDER_RATE_LIMITED,
    ErrorCause.DEADLINE: pb.ERROR_REASON_DEADLINE_EXCEEDED,
}
FINAL_CAUSES = frozenset({ErrorCause.REJECTED, ErrorCause.DEADLINE})


def build_attempt_failure(endpoint: Endpoint, error: ProviderError) -> pb.Failure:
    """Convert `error` to a `Failure`, with the endpoint's credential redacted."""
    # This error can have any status, and the provider's text may be stripped from the record.
    diagnosis = "the account is out of credit; " if error.cause is ErrorCause.NO_CREDIT else ""
    message, summary = endpoint.connection.redact_message(str(error)), endpoint.connection.redact_message(error.summary)
    return pb.Failure(
        reason=REASON_BY_CAUSE.get(error.cause, pb.ERROR_REASON_PROVIDER_FAILED),
        message=diagnosis + message,
        provider_detail=message[len(summary) :],
        retry_after_ms=round(error.retry_after_seconds * 1000),
    )


def build_chain_failure(attempts: Sequence[Attempt], last_cause: ErrorCause) -> pb.Failure:
    """Combine each endpoint's latest failure. The reason is retryable if any is, unless `last_cause` is final."""
    latest = {format_model_label(attempt.model, attempt.deployment): attempt.failure for attempt in attempts}
    reasons = {failure.reason for failure in latest.values()}
    reason = attempts[-1].failure.reason
    if pb.ERROR_REASON_CONTEXT_TOO_LONG in reasons and last_cause is not ErrorCause.DEADLINE:
        # Clients compact their history on this reason, and a fallback may report the overflow in unknown words.
        reason = pb.ERROR_REASON_CONTEXT_TOO_LONG
    if last_cause not in FINAL_CAUSES:
        transient_reasons = (pb.ERROR_REASON_PROVIDER_FAILED, pb.ERROR_REASON_PROVIDER_RATE_LIMITED)
        reason = next((candidate for candidate in transient_reasons if candidate in reasons), reason)
    message, provider_detail = _join_messages(latest)
    return pb.Failure(
        reason=reason,
        message=message,
        provider_detail=provider_detail,
        retry_after_ms=min(failure.retry_after_ms for failure in latest.values() if failure.reason == reason),
    )


def _join_messages(failures: Mapping[str, pb.Failure]) -> tuple[str, str]:
    """Return one message for all models, and its suffix from the first `provider_detail` on."""
    clauses = [f"{model}: {failure.message.rstrip('.')}" for model, failure in failures.items()]
    message = "; ".join(clauses) + "."
    for index, (model, failure) in enumerate(failures.items()):
        if failure.provider_detail:
            summary = "; ".join([*clauses[:index], f"{model}: {failure.message.removesuffix(failure.provider_detail)}"])
            return message, message[len(summary) :]
    return message, ""


def is_interruption(error: ProviderError) -> bool:
    """Return whether the response was cut off, as opposed to ending with a failure that the provider reported."""
    if error.cause is ErrorCause.BAD_RESPONSE:
        return isinstance(error, MalformedResponseError)
    return not error.is_in_band


def update_breakers(endpoint: Endpoint, error: ProviderError, now: float) -> None:
    match error.cause:
        case ErrorCause.BAD_CREDENTIAL | ErrorCause.NO_CREDIT:
            endpoint.credential_breaker.start_cooldown(now)
        case ErrorCause.DAILY_QUOTA:
            endpoint.model_breaker.start_cooldown(now)
        case ErrorCause.RATE_LIMITED | ErrorCause.UNAVAILABLE if error.retry_after_seconds:
            endpoint.model_breaker.record_retry_after(now, error.retry_after_seconds)
        case (
            ErrorCause.RATE_LIMITED
            | ErrorCause.UNAVAILABLE
            | ErrorCause.MODEL_INACCESSIBLE
            | ErrorCause.BAD_RESPONSE
            | ErrorCause.ATTEMPT_TIMEOUT
        ):
            endpoint.model_breaker.record_failure(now)


def compute_retry_delay(error: ProviderError, retry_count: int, remaining_seconds: float) -> float | None:
    """Return the seconds to wait before retrying the same model, or None if it should not be retried."""
    if (
        error.cause not in (ErrorCause.RATE_LIMITED, ErrorCause.UNAVAILABLE)
        or not error.is_retryable
        or retry_count >= MAX_RETRIES
    ):
        return None
    delay = error.retry_after_seconds or INITIAL_RETRY_DELAY_SECONDS * 2**retry_count * random.uniform(0.5, 1.0)
    return delay if delay <= min(MAX_RETRY_DELAY_SECONDS, remaining_seconds / 2) else None


def get_skip_error(
    endpoint: Endpoint, has_fallback: bool, now: float, remaining_seconds: float
) -> ProviderError | None:
    """Return why `endpoint` must be skipped, or None to call it once any `Retry-After` has expired."""
    if endpoint.connection.credential_error:
        return ProviderError(ErrorCause.BAD_CREDENTIAL, endpoint.connection.credential_error)
    if (delay := endpoint.model_breaker.retry_after_until - now) > 0:
        error = ProviderError(ErrorCause.RATE_LIMITED, f"rate limited: Retry-After expires in {delay:.1f} s", delay)
        return error if has_fallback or not compute_retry_delay(error, 0, remaining_seconds) else None
    if has_fallback and endpoint.is_cooling_down(now):
        return ProviderError(ErrorCause.UNAVAILABLE, "the circuit breaker is open after recent failures")
    return None


def build_thinking_key(request: DispatchRequest, budget: str) -> Hashable:
    """Return what a provider's rejection of `budget` may depend on. It includes the API key, to isolate callers."""
    prompt = request.prompt
    is_finer_effort = prompt.native.effort in FINER_EFFORTS
    return request.owner.key, budget, is_finer_effort, bool(prompt.tools), requires_tool_call(prompt.tool_choice)


def compute_member_timeout(state: TranslationState, remaining_seconds: float) -> float:
    """Return the timeout in seconds for a cascade member's whole response, leaving time to escalate."""
    return min(MEMBER_TIMEOUT_SECONDS * (THINKING_TIMEOUT_FACTOR if state.is_thinking else 1), remaining_seconds / 3)


def compute_attempt_timeout(state: TranslationState, remaining_seconds: float) -> float:
    """Return the timeout in seconds for the first content, leaving `remaining_seconds / 2` for a fallback."""
    request = state.request
    seconds: float = request.quirks.first_token_seconds * (THINKING_TIMEOUT_FACTOR if state.is_thinking else 1)
    if not request.is_streamed:
        # A unary response sends nothing until it is complete.
        seconds += request.output_limit / MIN_TOKENS_PER_SECOND if request.output_limit else remaining_seconds
    return min(seconds, remaining_seconds / 2)
