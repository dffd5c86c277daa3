"""The exception that services raise, and the gRPC and HTTP status of each error reason."""

from typing import NamedTuple, Self

from grpc import StatusCode

from steproute.common.v1 import errors_pb2 as pb


class StatusMapping(NamedTuple):
    code: StatusCode
    http_status: int
    retryable: bool = False


STATUS_MAPPINGS: dict[pb.ErrorReason.ValueType, StatusMapping] = {
    pb.ERROR_REASON_INVALID_KEY: StatusMapping(StatusCode.UNAUTHENTICATED, 401),
    pb.ERROR_REASON_FORBIDDEN: StatusMapping(StatusCode.PERMISSION_DENIED, 403),
    pb.ERROR_REASON_INVALID_REQUEST: StatusMapping(StatusCode.INVALID_ARGUMENT, 400),
    pb.ERROR_REASON_REQUEST_TOO_LARGE: StatusMapping(StatusCode.RESOURCE_EXHAUSTED, 413),
    pb.ERROR_REASON_UNKNOWN_MODEL: StatusMapping(StatusCode.NOT_FOUND, 404),
    pb.ERROR_REASON_NOT_FOUND: StatusMapping(StatusCode.NOT_FOUND, 404),
    pb.ERROR_REASON_BLOCKED: StatusMapping(StatusCode.PERMISSION_DENIED, 403),
    pb.ERROR_REASON_NO_MATCHING_MODEL: StatusMapping(StatusCode.FAILED_PRECONDITION, 400),
    pb.ERROR_REASON_BUDGET_EXCEEDED: StatusMapping(StatusCode.RESOURCE_EXHAUSTED, 402),
    pb.ERROR_REASON_RATE_LIMITED: StatusMapping(StatusCode.RESOURCE_EXHAUSTED, 429, retryable=True),
    pb.ERROR_REASON_PROVIDER_REJECTED: StatusMapping(StatusCode.INVALID_ARGUMENT, 400),
    pb.ERROR_REASON_CONTEXT_TOO_LONG: StatusMapping(StatusCode.INVALID_ARGUMENT, 400),
    pb.ERROR_REASON_PROVIDER_RATE_LIMITED: StatusMapping(StatusCode.RESOURCE_EXHAUSTED, 429, retryable=True),
    pb.ERROR_REASON_PROVIDER_FAILED: StatusMapping(StatusCode.UNAVAILABLE, 502, retryable=True),
    pb.ERROR_REASON_UNSUPPORTED_FEATURE: StatusMapping(StatusCode.INVALID_ARGUMENT, 400),
    pb.ERROR_REASON_DEADLINE_EXCEEDED: StatusMapping(StatusCode.DEADLINE_EXCEEDED, 504, retryable=True),
    pb.ERROR_REASON_CANCELLED: StatusMapping(StatusCode.CANCELLED, 499),
    pb.ERROR_REASON_UNAVAILABLE: StatusMapping(StatusCode.UNAVAILABLE, 503, retryable=True),
    pb.ERROR_REASON_OVERLOADED: StatusMapping(StatusCode.UNAVAILABLE, 503, retryable=True),
    pb.ERROR_REASON_INVALID_CONFIG: StatusMapping(StatusCode.INVALID_ARGUMENT, 400),
    pb.ERROR_REASON_CONFLICT: StatusMapping(StatusCode.ABORTED, 409),
    pb.ERROR_REASON_INTERNAL: StatusMapping(StatusCode.INTERNAL, 500),
}


def get_reason_name(reason: pb.ErrorReason.ValueType) -> str:
    """Return the public name of `reason`, such as `BLOCKED`."""
    return pb.ErrorReason.Name(reason).removeprefix("ERROR_REASON_")


class SteprouteError(Exception):
    """An error returned to callers. RPCs propagate it unchanged, so its message must not contain a credential."""

    def __init__(
        self,
        reason: pb.ErrorReason.ValueType,
        message: str,
        *,
        retry_after_ms: int = 0,
        call_id: str = "",
        field_path: str = "",
    ) -> None:
        super().__init__(message)
        self.failure = pb.Failure(
            reason=reason, message=message, retry_after_ms=retry_after_ms, call_id=call_id, field_path=field_path
        )

    @classmethod
    def from_failure(cls, failure: pb.Failure) -> Self:
        error = cls(
            failure.reason,
            failure.message,
            retry_after_ms=failure.retry_after_ms,
            call_id=failure.call_id,
            field_path=failure.field_path,
        )
        error.failure.provider_detail = failure.provider_detail
        return error

    @property
    def reason(self) -> pb.ErrorReason.ValueType:
        return self.failure.reason

    @property
    def field_path(self) -> str:
        return self.failure.field_path

    @property
    def reason_name(self) -> str:
        return get_reason_name(self.reason)

    @property
    def status_mapping(self) -> StatusMapping:
        return STATUS_MAPPINGS[self.reason]


class ConnectionLostError(SteprouteError):
    """The connection to a service broke during an RPC, so the service may have acted on the request."""


class StartupError(Exception):
    """A process cannot start. The CLI prints the message without a traceback."""


def is_outcome_unknown(error: SteprouteError) -> bool:
    """Return whether the service may have executed an RPC that failed with `error`."""
    unknown_outcomes = (pb.ERROR_REASON_CANCELLED, pb.ERROR_REASON_DEADLINE_EXCEEDED, pb.ERROR_REASON_INTERNAL)
    return isinstance(error, ConnectionLostError) or error.reason in unknown_outcomes


def build_connection_lost_error(service: str) -> ConnectionLostError:
    return ConnectionLostError(
        pb.ERROR_REASON_UNAVAILABLE, f"The connection to the {service} service was lost mid-call."
    )


def build_invalid_request_error(message: str) -> SteprouteError:
    return SteprouteError(pb.ERROR_REASON_INVALID_REQUEST, message)


def build_unavailable_error(message: str) -> SteprouteError:
    return SteprouteError(pb.ERROR_REASON_UNAVAILABLE, message)


def build_overloaded_error(message: str) -> SteprouteError:
    return SteprouteError(pb.ERROR_REASON_OVERLOADED, message, retry_after_ms=1000)
