"""`POST /v1/messages`: response encoding, unary and streamed."""

from collections.abc import Sequence

import orjson

from steproute.common.v1 import conversation_pb2 as pb
from steproute.common.v1.routing_pb2 import Routing
from steproute.router.v1.router_pb2 import RouteStreamResponse
from steproute_services.common.errors import SteprouteError
from steproute_services.wire.ingress.errors import encode_anthropic_error
from steproute_services.wire.ingress.stream import (
    PartAccumulator,
    StreamEncoder,
    encode_named_event,
    merge_native_fields,
)
from steproute_services.wire.json_values import Json, try_parse_json_object
from steproute_services.wire.messages.mappings import (
    FINISH_REASON_NAMES,
    RESPONSE_FIELDS_TYPE,
    encode_thinking_block,
    encode_usage,
)

TEXT_DELTA = b'"text_delta","text"'
DELTA_BY_PART_KIND: dict[str | None, bytes] = {
    "text": TEXT_DELTA,
    "refusal": TEXT_DELTA,
    "reasoning": b'"thinking_delta","thinking"',
    "tool_call": b'"input_json_delta","partial_json"',
}
DELTA_EVENT = b'event: content_block_delta\ndata: {"type":"content_block_delta","index":%d,"delta":{"type":%b:%b}}\n\n'
# Response fields that `message_delta` has beside its `delta`.
EVENT_LEVEL_FIELDS = ("context_management", "input_transformations")
STOP_EVENT = b'event: content_block_stop\ndata: {"type":"content_block_stop","index":%d}\n\n'


def encode_message(answer: pb.Answer, routing: Routing) -> Json:
    blocks = [block for part in answer.parts if (block := _build_content_block(part))]
    return _build_message(routing, blocks) | _build_stop_fields(
        answer.finish_reason, answer.stop_sequence, answer.parts
    )


def _build_message(routing: Routing, content: list[Json]) -> Json:
    return {
        "id": routing.call_id,
        "type": "message",
        "role": "assistant",
        "model": routing.model,
        "content": content,
        "stop_reason": None,
        "stop_sequence": None,
        "usage": encode_usage(routing.usage),
    }


def _build_stop_fields(reason: pb.FinishReason.ValueType, sequence: str, parts: Sequence[pb.Part]) -> Json:
    """Return the stop reason and sequence, with the provider's response fields if `parts` ends with them."""
    fields: Json = {"stop_reason": "stop_sequence" if sequence else FINISH_REASON_NAMES[reason]}
    fields["stop_sequence"] = sequence or None
    for part in reversed(parts):
        block = _parse_native_block(part)
        if (block_type := block.pop("type", None)) != RESPONSE_FIELDS_TYPE:
            if block_type == "compaction" and reason == pb.FINISH_REASON_PAUSED:
                fields["stop_reason"] = "compaction"
            break
        fields |= block
    return fields


def _parse_native_block(part: pb.Part) -> Json:
    block = part.native_block
    return (try_parse_json_object(block.json) or {}) if block.format == pb.WIRE_FORMAT_MESSAGES else {}


def _build_content_block(part: pb.Part) -> Json | None:
    """Return `part` as a content block, or `None` if it is empty: Anthropic rejects an empty block sent back."""
    if text := part.text or part.refusal:
        return merge_native_fields({"type": "text", "text": text}, part)
    match part.WhichOneof("content"):
        case "tool_call":
            arguments = part.tool_call.arguments_json or "{}"
            is_valid = try_parse_json_object(arguments) is not None
            return _build_tool_use_block(part, orjson.Fragment(arguments) if is_valid else {"INVALID_JSON": arguments})
        case "reasoning" if part.reasoning.text or part.reasoning.format == pb.WIRE_FORMAT_MESSAGES:
            return encode_thinking_block(part.reasoning)
        case "native_block" if (block := _parse_native_block(part)) and block.get("type") != RESPONSE_FIELDS_TYPE:
            return block
    return None


def _build_tool_use_block(part: pb.Part, arguments: object) -> Json:
    call = part.tool_call
    return merge_native_fields({"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}, part)


class MessagesStreamEncoder(StreamEncoder):
    def __init__(self, routing: Routing) -> None:
        super().__init__()
        self._routing = routing
        self._block_index = 0

    def encode_start(self) -> bytes:
        return encode_named_event({"type": "message_start", "message": _build_message(self._routing, [])})

    def encode_end(self, last_message: RouteStreamResponse, routing_json: Json) -> bytes:
        """Return `message_delta` and `message_stop`, both with the routing, as clients differ in which they read."""
        stop, usage = (
            _build_stop_fields(last_message.finish_reason, last_message.stop_sequence, self.parts),
            encode_usage(last_message.routing.usage),
        )
        routing = orjson.Fragment(orjson.dumps(routing_json))
        event = {name: stop.pop(name) for name in EVENT_LEVEL_FIELDS if name in stop}
        event |= {"type": "message_delta", "delta": stop, "usage": usage, "routing": routing}
        return encode_named_event(event) + encode_named_event({"type": "message_stop", "routing": routing})

    def encode_error(self, error: SteprouteError) -> bytes:
        return encode_named_event(encode_anthropic_error(error, self._routing.call_id))

    def _encode_part_start(self, accumulator: PartAccumulator) -> bytes:
        if accumulator.kind == "tool_call":
            return self._encode_block_start(_build_tool_use_block(accumulator.part, {}))
        if accumulator.kind == "reasoning":
            return self._encode_block_start({"type": "thinking", "thinking": "", "signature": ""})
        return self._encode_block_start({"type": "text", "text": ""})

    def _encode_part_delta(self, accumulator: PartAccumulator, text: str) -> bytes:
        return DELTA_EVENT % (self._block_index, DELTA_BY_PART_KIND[accumulator.kind], orjson.dumps(text))

    def _encode_part_end(self, accumulator: PartAccumulator, part: pb.Part) -> bytes:
        block = _build_content_block(part)
        if block is None:
            return b""
        frames = []
        signature = block.get("signature") if block["type"] == "thinking" else None
        if not accumulator.is_started:
            frames.append(self._encode_block_start(block | {"signature": ""} if signature else block))
        elif block["type"] == "text":
            frames += [
                self._encode_block_delta(b'"citations_delta","citation"', citation)
                for citation in block.get("citations") or ()
            ]
        if signature is not None:  # even if empty, as some clients discard a block without this delta
            frames.append(self._encode_block_delta(b'"signature_delta","signature"', signature))
        frames.append(STOP_EVENT % self._block_index)
        self._block_index += 1
        return b"".join(frames)

    def _encode_block_start(self, block: Json) -> bytes:
        return encode_named_event({"type": "content_block_start", "index": self._block_index, "content_block": block})

    def _encode_block_delta(self, type_and_key: bytes, value: object) -> bytes:
        return DELTA_EVENT % (self._block_index, type_and_key, orjson.dumps(value))
