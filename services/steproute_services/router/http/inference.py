"""Handlers for a model call on any ingress: decode the request, run the pipeline and encode the response."""

from contextlib import aclosing, suppress

import orjson

from steproute.router.v1.router_pb2 import RouteRequest
from steproute_services.classification.sample import estimate_tokens
from steproute_services.common.errors import SteprouteError
from steproute_services.common.ids import generate_id
from steproute_services.mesh.access import Authenticator, Caller
from steproute_services.mesh.status import to_steproute_error
from steproute_services.router.http.annotations import apply_annotations, parse_timeout_seconds
from steproute_services.router.http.client_sessions import find_session_id
from steproute_services.router.http.errors import build_call_id_headers
from steproute_services.router.http.history import ConversationStore
from steproute_services.router.http.requests import authenticate_request, parse_json_body
from steproute_services.router.http.routing_block import encode_routing
from steproute_services.router.http.transport.context import JSON_CONTENT_TYPE, HttpContext
from steproute_services.router.pipeline import Pipeline
from steproute_services.wire.ingress.base import Ingress
from steproute_services.wire.ingress.fields import ValidationError


class InferenceHandler:
    def __init__(self, authenticator: Authenticator, pipeline: Pipeline, conversations: ConversationStore) -> None:
        self._authenticator = authenticator
        self._pipeline = pipeline
        self._conversations = conversations

    async def handle_call(self, ingress_type: type[Ingress], context: HttpContext) -> None:
        call_id = context.call_id = generate_id("call")
        caller = authenticate_request(self._authenticator, context, ingress_type.key_headers)
        body = b""
        try:
            ingress = decode_request(ingress_type, context, body := await context.read_body())
            caller.remaining_seconds = parse_timeout_seconds(context.headers)
            caller.traceparent = context.headers.get("traceparent", "")
            if ingress.item_references:
                await self._conversations.resolve_item_references(caller, ingress)
            if ingress.previous_response_id:
                await self._conversations.restore_turns(caller, ingress)
        except SteprouteError as error:
            request = _decode_attribution(context, body)
            await self._pipeline.record_rejection(caller, request, call_id, ingress_type.name, error)
            raise
        if ingress.streaming:
            await self._stream_response(ingress, context, caller)
            return
        answer, routing = await self._pipeline.route(caller, ingress.request, call_id, ingress.name)
        if ingress.should_store:
            await self._conversations.store_turn(caller, ingress, call_id, answer.parts)
        response = ingress.encode_response(answer, routing)
        response["routing"] = encode_routing(routing)
        context.send_response(200, [JSON_CONTENT_TYPE, *build_call_id_headers(call_id)], orjson.dumps(response))

    async def _stream_response(self, ingress: Ingress, context: HttpContext, caller: Caller) -> None:
        """Send the call as server-sent events. Headers wait for the first message, so an early error has a status."""
        call_id, encoder = context.call_id, None
        try:
            async with aclosing(self._pipeline.stream(caller, ingress.request, call_id, ingress.name)) as messages:
                async for message in messages:
                    frames = b""
                    if encoder is None:
                        if ingress.streams_input_tokens_first and not message.routing.usage.input_tokens:
                            message.routing.usage.input_tokens = estimate_tokens(ingress.prompt)
                        encoder = ingress.create_stream_encoder(message.routing)
                        frames = encoder.encode_start()
                        context.open_stream(build_call_id_headers(call_id))
                    frames += encoder.encode_deltas(message.deltas, is_last=bool(message.finish_reason))
                    if message.finish_reason:
                        if ingress.should_store:
                            await self._conversations.store_turn(caller, ingress, call_id, encoder.parts)
                        await context.send_chunk(frames + encoder.encode_end(message, encode_routing(message.routing)))
                    elif frames:
                        await context.send_chunk(frames)
        except Exception as exception:
            if encoder is None:
                raise
            await context.send_chunk(encoder.encode_error(to_steproute_error(exception)))

    async def count_tokens(self, ingress_type: type[Ingress], context: HttpContext) -> None:
        """Respond with an estimate of the input tokens. No model is selected or called, and no record is written."""
        authenticate_request(self._authenticator, context, ingress_type.key_headers)
        ingress = decode_request(ingress_type, context, await context.read_body())
        context.send_json({"input_tokens": max(estimate_tokens(ingress.request.prompt), 1)})


def decode_request(ingress_type: type[Ingress], context: HttpContext, body: bytes) -> Ingress:
    """Decode `body` and the annotations as `ingress_type`. Raise `SteprouteError` if either is invalid."""
    fields = parse_json_body(context, body)
    try:
        if type(fields) is not dict:
            raise ValidationError("must be a JSON object")
        annotations = fields.pop("steproute", None)
        session_id = find_session_id(context.headers, fields.get("metadata"))
        ingress = ingress_type(fields, context.headers)
        if session_id:
            ingress.request.annotations.run.id = session_id
        apply_annotations(ingress.request, annotations, context)
    except ValidationError as error:
        raise error.to_steproute_error() from None
    return ingress


def _decode_attribution(context: HttpContext, body: bytes) -> RouteRequest:
    """Return the model and the valid annotations of a rejected request, so that its record names the right agent."""
    request, fields = RouteRequest(), None
    with suppress(SteprouteError):
        fields = parse_json_body(context, body)
    if type(fields) is not dict:
        fields = {}
    if type(model := fields.get("model")) is str:
        request.model = model
    for body_annotations in (None, fields.get("steproute")):
        with suppress(ValidationError):
            apply_annotations(request, body_annotations, context)
    return request
