"""Authentication and JSON parsing for HTTP handlers."""

import codecs
from typing import Any

import orjson

from steproute.common.v1.errors_pb2 import ERROR_REASON_FORBIDDEN, ERROR_REASON_REQUEST_TOO_LARGE
from steproute_services.common.errors import SteprouteError, build_invalid_request_error
from steproute_services.mesh.access import Authenticator, Caller
from steproute_services.router.http.transport.context import HttpContext
from steproute_services.wire.ingress.base import DEFAULT_KEY_HEADERS

# Parsed, `[],` takes twenty times its size. In text each delimiter costs a token, so no prompt has as many.
MAX_JSON_DELIMITERS = 2_000_000


def get_credential(context: HttpContext, key_headers: tuple[str, ...] = DEFAULT_KEY_HEADERS) -> str:
    """Return the first non-empty value among `key_headers`, or an empty string."""
    for header in key_headers:
        if key := context.headers.get(header):
            return key
    return ""


def authenticate_request(
    authenticator: Authenticator, context: HttpContext, key_headers: tuple[str, ...] = DEFAULT_KEY_HEADERS
) -> Caller:
    """Return the caller of a workspace key. Raise `SteprouteError` for an invalid key or the service token."""
    caller = authenticator.authenticate(get_credential(context, key_headers))
    if caller.workspace is None:
        raise SteprouteError(ERROR_REASON_FORBIDDEN, "Send a workspace's key: the service token has no workspace.")
    return caller


def parse_json_body(context: HttpContext, body: bytes) -> Any:
    if len(body) > MAX_JSON_DELIMITERS and sum(body.count(delimiter) for delimiter in b"[{,") > MAX_JSON_DELIMITERS:
        message = f"A request may hold at most {MAX_JSON_DELIMITERS:,} commas and opening brackets."
        raise SteprouteError(ERROR_REASON_REQUEST_TOO_LARGE, message)
    try:
        return orjson.loads(body.removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError as error:
        raise build_invalid_request_error(f"The body is not valid JSON: {error}.") from None
