"""Conversion between `SteprouteError` and gRPC statuses."""

import re
from collections.abc import Iterable
from typing import cast

import grpc
import structlog
from google.protobuf.message import Message
from google.rpc import error_details_pb2, status_pb2
from grpc_status import rpc_status

from steproute.common.v1 import errors_pb2 as pb
from steproute_services.common.errors import ConnectionLostError, SteprouteError, build_unavailable_error
from steproute_services.mesh.settings import MAX_REQUEST_BYTES

DOMAIN = "steproute"
# The message appears twice in the trailers, which clients limit to 8 KB.
MAX_MESSAGE_BYTES = 1500
MAX_FIELD_PATH_BYTES = 500

_REASON_BY_STATUS_CODE = {
    grpc.StatusCode.DEADLINE_EXCEEDED: pb.ERROR_REASON_DEADLINE_EXCEEDED,
    grpc.StatusCode.RESOURCE_EXHAUSTED: pb.ERROR_REASON_OVERLOADED,
}
# gRPC gives the same status code whether or not the request left this process.
_NEVER_CONNECTED = re.compile(r"failed to connect to all|connections to all backends failing|resolving|DNS resolution")
_TLS_FAILURE_BY_GRPC_DETAIL = {
    "CERTIFICATE_VERIFY_FAILED": "its certificate has expired, or no trusted authority signed it (see --tls-ca)",
    "Hostname Verification": "its certificate is for a different name (see --tls-name)",
    "WRONG_VERSION_NUMBER": "it does not use TLS",
}


def to_steproute_error(exception: Exception, **context: str) -> SteprouteError:
    """Return a `SteprouteError` unchanged. Log any other exception and return INTERNAL, without its message."""
    if isinstance(exception, SteprouteError):
        return exception
    structlog.get_logger().error("unexpected error", exc_info=exception, **context)
    return SteprouteError(pb.ERROR_REASON_INTERNAL, "Steproute hit an unexpected error; its log has the details.")


def to_grpc_status(error: SteprouteError) -> grpc.Status:
    metadata = {"retryable": str(error.status_mapping.retryable).lower()}
    if error.failure.call_id:
        metadata["call_id"] = error.failure.call_id
    if error.field_path:
        metadata["field_path"] = _truncate_utf8(error.field_path, MAX_FIELD_PATH_BYTES)
    details: list[Message] = [error_details_pb2.ErrorInfo(reason=error.reason_name, domain=DOMAIN, metadata=metadata)]
    if error.failure.retry_after_ms:
        details.append(retry := error_details_pb2.RetryInfo())
        retry.retry_delay.FromMilliseconds(error.failure.retry_after_ms)
    message = _truncate_utf8(str(error), MAX_MESSAGE_BYTES)
    status = status_pb2.Status(code=error.status_mapping.code.value[0], message=message)
    for detail in details:
        status.details.add().Pack(detail)
    return rpc_status.to_status(status)


def _truncate_utf8(text: str, max_bytes: int) -> str:
    return text.encode()[:max_bytes].decode(errors="ignore")


def build_too_large_error() -> SteprouteError:
    return SteprouteError(pb.ERROR_REASON_REQUEST_TOO_LARGE, f"The request exceeds {MAX_REQUEST_BYTES >> 20} MB.")


def describe_tls_failure(rpc_error: grpc.RpcError) -> str:
    """Return the cause of a failed TLS handshake, or `""` if `rpc_error` is not one."""
    details = rpc_error.details() or ""
    return next(
        (tls_failure for substring, tls_failure in _TLS_FAILURE_BY_GRPC_DETAIL.items() if substring in details), ""
    )


def convert_rpc_error(rpc_error: grpc.RpcError, service: str) -> SteprouteError:
    """Convert a failed RPC to `service` to a `SteprouteError`. A status without `ErrorInfo` is a transport error."""
    info, retry = error_details_pb2.ErrorInfo(), error_details_pb2.RetryInfo()
    trailers = rpc_error.trailing_metadata() or ()
    serialized_status = dict(cast(Iterable[tuple[str, bytes]], tuple(trailers))).get("grpc-status-details-bin", b"")
    for detail in status_pb2.Status.FromString(serialized_status).details:
        _ = detail.Unpack(info) or detail.Unpack(retry)
    if info.domain != DOMAIN:
        if "larger than max" in (rpc_error.details() or ""):
            return build_too_large_error()
        if tls_failure := describe_tls_failure(rpc_error):
            return build_unavailable_error(f"TLS to the {service} service failed: {tls_failure}.")
        reason = _REASON_BY_STATUS_CODE.get(rpc_error.code(), pb.ERROR_REASON_UNAVAILABLE)
        never_connected = _NEVER_CONNECTED.search(rpc_error.details() or "")
        error_type = SteprouteError if never_connected or reason == pb.ERROR_REASON_OVERLOADED else ConnectionLostError
        return error_type(reason, f"The {service} service did not respond ({rpc_error.code().name}).")
    return SteprouteError(
        pb.ErrorReason.Value(f"ERROR_REASON_{info.reason}"),
        rpc_error.details() or "",
        retry_after_ms=retry.retry_delay.ToMilliseconds(),
        call_id=info.metadata.get("call_id", ""),
        field_path=info.metadata.get("field_path", ""),
    )
