"""`POST /rpc/<package.Service>/<Method>`: every public RPC as JSON, behind the same key and role as in gRPC."""

from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing

import orjson
from google.protobuf.message import Message

from steproute.common.v1 import errors_pb2 as pb
from steproute_services.common.enum_codec import format_suggestion
from steproute_services.common.errors import SteprouteError, build_invalid_request_error
from steproute_services.mesh.methods import RpcMethod
from steproute_services.mesh.node import Node
from steproute_services.mesh.status import to_steproute_error
from steproute_services.router.console.transcoding import parse_message, serialize_message
from steproute_services.router.http.requests import parse_json_body
from steproute_services.router.http.transport.context import JSON_CONTENT_TYPE, HttpContext
from steproute_services.wire.ingress.errors import encode_openai_error

RPC_PATH_PREFIX = "/rpc"
MAX_BODY_BYTES = 1024 * 1024
# Each field and list entry costs microseconds of Python to read, however few bytes it has.
MAX_COMMAS = 50_000
NO_STORE_HEADERS = [("cache-control", "no-store"), ("x-content-type-options", "nosniff")]


async def call_rpc(node: Node, context: HttpContext) -> None:
    if is_cross_site(context.headers):
        raise SteprouteError(pb.ERROR_REASON_FORBIDDEN, "Cross-site requests are not allowed.")
    caller = node.authenticator.authenticate(context.headers.get("authorization", ""))
    method = _get_public_method(node.methods, context.path.removeprefix(RPC_PATH_PREFIX))
    caller.require_access(method.access)
    request = await parse_message(parse_json_body(context, await _read_body(context)), method.request_type)
    try:
        if method.is_streaming:
            await _stream_responses(context, method.handler(request, caller))
        else:
            context.send_response(
                200,
                [JSON_CONTENT_TYPE, *NO_STORE_HEADERS],
                await serialize_message(await method.handler(request, caller)),
            )
    except SteprouteError as error:
        context.call_id = error.failure.call_id
        raise


def is_cross_site(headers: Mapping[str, str]) -> bool:
    """Return whether a browser sent the request from another origin, by `Sec-Fetch-Site` or else `Origin`.

    Browsers send the first only to secure and loopback URLs. Other clients send neither.
    """
    if site := headers.get("sec-fetch-site"):
        return site != "same-origin"
    return "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")


def _get_public_method(methods: Mapping[str, RpcMethod], path: str) -> RpcMethod:
    public_methods = {method_path: method for method_path, method in methods.items() if method.access}
    if path not in public_methods:
        hint = format_suggestion(path, public_methods) or "."
        raise SteprouteError(pb.ERROR_REASON_NOT_FOUND, f"Steproute has no public RPC {path[:200]}{hint}")
    return public_methods[path]


async def _read_body(context: HttpContext) -> bytes:
    # No HTML form can send this type, and a script on another site would need a CORS preflight.
    if context.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise build_invalid_request_error("Send the request as 'Content-Type: application/json'.")
    if context.content_length is None:
        raise build_invalid_request_error("Send the request with a Content-Length.")
    if context.content_length <= MAX_BODY_BYTES and (body := await context.read_body()).count(b",") <= MAX_COMMAS:
        return body
    limits = f"{MAX_BODY_BYTES >> 20} MB and {MAX_COMMAS:,} commas"
    raise SteprouteError(pb.ERROR_REASON_REQUEST_TOO_LARGE, f"A request here may hold at most {limits}; use gRPC.")


async def _stream_responses(context: HttpContext, responses: AsyncGenerator[Message]) -> None:
    """Send `responses` as server-sent events, then `end` or `error`. A failure before the first one is raised."""
    async with aclosing(responses):
        response = await anext(responses, None)
        context.open_stream(NO_STORE_HEADERS)
        try:
            while response is not None:
                await context.send_chunk(b"data: %b\n\n" % await serialize_message(response))
                response = await anext(responses, None)
        except Exception as exception:
            error = to_steproute_error(exception)
            await context.send_chunk(
                b"event: error\ndata: %b\n\n" % orjson.dumps(encode_openai_error(error, error.failure.call_id))
            )
        else:
            await context.send_chunk(b"event: end\ndata: {}\n\n")
