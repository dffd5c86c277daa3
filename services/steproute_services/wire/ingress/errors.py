"""Error bodies in OpenAI's and Anthropic's formats. Both include Steproute's reason and the call id."""

from collections.abc import Callable

from steproute.common.v1.errors_pb2 import (
    ERROR_REASON_CONTEXT_TOO_LONG,
    ERROR_REASON_INVALID_KEY,
    ERROR_REASON_UNKNOWN_MODEL,
    ERROR_REASON_UNSUPPORTED_FEATURE,
)
from steproute_services.common.errors import SteprouteError
from steproute_services.wire.json_values import Json

type ErrorEncoder = Callable[[SteprouteError, str], Json]
"""Builds a response body from an error and a call id."""

ERROR_TYPE_BY_STATUS = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}
# Programs branch on these codes of OpenAI's; any other code is the reason in lower case.
OPENAI_CODES = {
    ERROR_REASON_CONTEXT_TOO_LONG: "context_length_exceeded",
    ERROR_REASON_INVALID_KEY: "invalid_api_key",
    ERROR_REASON_UNKNOWN_MODEL: "model_not_found",
}


def encode_openai_error(error: SteprouteError, call_id: str) -> Json:
    code = OPENAI_CODES.get(error.reason) or error.reason_name.lower()
    return {"error": _build_error_details(error, call_id) | {"code": code, "param": None}}


def encode_anthropic_error(error: SteprouteError, call_id: str) -> Json:
    details = _build_error_details(error, call_id)
    if error.reason == ERROR_REASON_CONTEXT_TOO_LONG and "prompt is too long" not in details["message"]:
        # Anthropic has no code for this, so agents search the message for this phrase to trigger compaction.
        details["message"] = f"prompt is too long: {details['message']}"
    if error.reason == ERROR_REASON_UNSUPPORTED_FEATURE and error.field_path == "thread":
        # The SDK's tool runner opens a thread by default; on this code it continues without one.
        details["details"] = {"error_code": "thread_unsupported_request"}
    return {"type": "error", "error": details, "request_id": call_id or None}


def _build_error_details(error: SteprouteError, call_id: str) -> Json:
    return {
        "type": ERROR_TYPE_BY_STATUS.get(error.status_mapping.http_status, "api_error"),
        "message": error.failure.message,
        "reason": error.reason_name,
        "call_id": call_id or None,
    }
