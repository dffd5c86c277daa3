"""`SteprouteError`, its conversion from gRPC errors, and the retry policy."""

import random
import time
from collections.abc import Iterable
from typing import cast

import grpc
from google.rpc import error_details_pb2, status_pb2

INITIAL_BACKOFF_SECONDS = 0.2
MAX_BACKOFF_SECONDS = 5.0

# A status without Steproute's details came from gRPC itself, or from a proxy.
_REASON_BY_STATUS_CODE = {
    grpc.StatusCode.UNAVAILABLE: "UNAVAILABLE",
    grpc.StatusCode.CANCELLED: "UNAVAILABLE",  # a stopping server cancels the calls that it has not started
    grpc.StatusCode.RESOURCE_EXHAUSTED: "OVERLOADED",
    grpc.StatusCode.DEADLINE_EXCEEDED: "DEADLINE_EXCEEDED",
}


class SteprouteError(Exception):
    """A failed call. Branch on `reason`, such as `BLOCKED`, and never on the text."""

    def __init__(
        self, reason: str, message: str, retryable: bool = False, call_id: str = "", retry_after: float = 0.0
    ) -> None:
        super().__init__(reason, message)
        self.reason = reason
        self.message = message
        self.retryable = retryable
        self.call_id = call_id
        """Empty if the call failed before it had an id."""
        self.retry_after = retry_after
        """The retry delay in seconds that the server requested, or 0."""

    def __str__(self) -> str:
        return f"{self.reason}: {self.message}"


def convert_rpc_error(failure: grpc.RpcError) -> SteprouteError:
    info, retry = error_details_pb2.ErrorInfo(), error_details_pb2.RetryInfo()
    trailers = dict(cast(Iterable[tuple[str, bytes]], tuple(failure.trailing_metadata() or ())))
    for detail in status_pb2.Status.FromString(trailers.get("grpc-status-details-bin", b"")).details:
        _ = detail.Unpack(info) or detail.Unpack(retry)
    message = failure.details() or failure.code().name
    if info.domain != "steproute":
        reason = _REASON_BY_STATUS_CODE.get(failure.code())
        return SteprouteError(reason or "INTERNAL", message, retryable=reason is not None)
    return SteprouteError(
        info.reason,
        message,
        retryable=info.metadata.get("retryable") == "true",
        call_id=info.metadata.get("call_id", ""),
        retry_after=retry.retry_delay.ToMilliseconds() / 1000,
    )


class RetryState:
    """The deadline and the retries of one call."""

    def __init__(self, timeout: float, max_retries: int) -> None:
        self._deadline = time.monotonic() + timeout
        self._retries_left = max_retries
        self._backoff = INITIAL_BACKOFF_SECONDS

    @property
    def remaining_seconds(self) -> float:
        return self._deadline - time.monotonic()

    def disable_retries(self) -> None:
        self._retries_left = 0

    def schedule_retry(self, failure: grpc.RpcError) -> float:
        """Returns the next retry's delay in seconds, or raises `failure` as a `SteprouteError` if it is final."""
        error = convert_rpc_error(failure)
        delay_seconds = max(error.retry_after, self._backoff) * random.uniform(1, 1.25)
        if not error.retryable or self._retries_left <= 0 or delay_seconds >= self.remaining_seconds:
            raise error from None
        self._retries_left -= 1
        self._backoff = min(self._backoff * 2, MAX_BACKOFF_SECONDS)
        return delay_seconds
