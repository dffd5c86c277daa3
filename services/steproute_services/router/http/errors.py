"""HTTP error responses in the format that the caller's SDK expects."""

import math

import orjson

from steproute_services.common.errors import SteprouteError
from steproute_services.router.http.ingresses import select_error_encoder
from steproute_services.router.http.transport.context import JSON_CONTENT_TYPE, Headers, HttpContext


def build_call_id_headers(call_id: str) -> Headers:
    """Return Steproute's call id header, and the two that OpenAI's and Anthropic's SDKs expose as the request id."""
    return [("x-steproute-call-id", call_id), ("x-request-id", call_id), ("request-id", call_id)]


def send_error(context: HttpContext, error: SteprouteError) -> None:
    status = error.status_mapping
    headers = [JSON_CONTENT_TYPE, ("x-should-retry", "true" if status.retryable else "false")]
    if context.call_id:
        headers += build_call_id_headers(context.call_id)
    if retry_after_ms := error.failure.retry_after_ms:
        headers += [("retry-after-ms", str(retry_after_ms)), ("retry-after", str(math.ceil(retry_after_ms / 1000)))]
    if status.http_status == 401:
        headers.append(("www-authenticate", "Bearer"))
    body = select_error_encoder(context.path, context.headers)(error, context.call_id)
    context.send_response(status.http_status, headers, orjson.dumps(body))
