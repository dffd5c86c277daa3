"""`POST /v1/chat/completions`: response encoding, unary and streamed."""

import time
from collections.abc import Container, Iterable

import orjson

from steproute.common.v1 import conversation_pb2 as pb
from steproute.common.v1.routing_pb2 import Routing
from steproute.router.v1.router_pb2 import RouteStreamResponse
from steproute_services.common.errors import SteprouteError
from steproute_services.wire.chat.mappings import (
    FIELD_BY_PART_KIND,
    FINISH_REASON_NAMES,
    encode_choice,
    encode_tool_call,
    encode_usage,
)
from steproute_services.wire.client_tools import extract_custom_input
from steproute_services.wire.ingress.errors import encode_openai_error
from steproute_services.wire.ingress.stream import PartAccumulator, StreamEncoder, merge_native_fields
from steproute_services.wire.json_values import Json


def encode_completion(answer: pb.Answer, routing: Routing, custom_tool_names: Container[str] = ()) -> Json:
    choice, extras = encode_choice(0, answer.parts[:], answer.finish_reason), _merge_extras(answer.parts[:])
    choice["message"] |= extras.pop("message", {})
    choice["logprobs"] = extras.pop("logprobs", None)
    choices = [choice, *extras.pop("choices", ())]
    if custom_tool_names:
        for entry in choices:
            _restore_custom_calls(entry["message"].get("tool_calls", ()), custom_tool_names)
    return (
        extras
        | _build_envelope("chat.completion", routing)
        | {"choices": choices, "usage": encode_usage(routing.usage)}
    )


def _merge_extras(parts: Iterable[pb.Part]) -> Json:
    """Return the response fields in the native blocks of `parts`, as `mappings` describes them."""
    extras: Json = {}
    for part in parts:
        if part.native_block.format == pb.WIRE_FORMAT_CHAT:
            extras |= orjson.loads(part.native_block.json)
    return extras


def _restore_custom_calls(calls: Iterable[Json], custom_tool_names: Container[str]) -> None:
    """Rewrite in place each function call in `calls` that stands for a custom tool."""
    for call in calls:
        if call["function"]["name"] in custom_tool_names:
            function = call.pop("function")
            custom = {"name": function["name"], "input": extract_custom_input(function["arguments"])}
            call.update(type="custom", custom=custom)


def _build_envelope(kind: str, routing: Routing) -> Json:
    return {"id": routing.call_id, "object": kind, "created": int(time.time()), "model": routing.model}


class ChatStreamEncoder(StreamEncoder):
    def __init__(self, routing: Routing, custom_tool_names: Container[str] = (), *, include_usage: bool) -> None:
        super().__init__()
        self._custom_tool_names = custom_tool_names
        self._envelope = _build_envelope("chat.completion.chunk", routing)
        self._chunk_prefix = (
            b'data: %b,"choices":[{"index":0,"finish_reason":null,"delta":' % orjson.dumps(self._envelope)[:-1]
        )
        self._include_usage = include_usage
        self._tool_call_index = 0

    def encode_start(self) -> bytes:
        return self._encode_chunk({"role": "assistant", "content": ""})

    def encode_end(self, last_message: RouteStreamResponse, routing_json: Json) -> bytes:
        """Return the final chunks, the last with `routing_json`. The usage chunk is sent only if it was requested."""
        extras = _merge_extras(self.parts)
        chunks: list[Json] = []
        for choice in extras.pop("choices", ()):
            calls = choice["message"].get("tool_calls", ())
            _restore_custom_calls(calls, self._custom_tool_names)
            for index, call in enumerate(calls):
                call["index"] = index
            choice["delta"] = choice.pop("message")
            chunks.append({"choices": [choice]})
        finish_reason = FINISH_REASON_NAMES[last_message.finish_reason]
        choice = {"index": 0, "delta": extras.pop("message", {}), "finish_reason": finish_reason}
        if "logprobs" in extras:
            choice["logprobs"] = extras.pop("logprobs")
        chunks.append(extras | {"choices": [choice]})
        if self._include_usage:
            chunks.append({"choices": [], "usage": encode_usage(last_message.routing.usage)})
        chunks[-1]["routing"] = routing_json
        return b"".join([_encode_data_event(self._envelope | chunk) for chunk in chunks]) + b"data: [DONE]\n\n"

    def encode_error(self, error: SteprouteError) -> bytes:
        return _encode_data_event(encode_openai_error(error, self._envelope["id"]))

    def _encode_part_start(self, accumulator: PartAccumulator) -> bytes:
        if accumulator.kind != "tool_call" or self._is_custom_call(accumulator.part):
            return b""
        call = accumulator.part.tool_call
        call_json = merge_native_fields(encode_tool_call(call.id, call.name, ""), accumulator.part)
        return self._encode_chunk({"tool_calls": [call_json | {"index": self._tool_call_index}]})

    def _encode_part_delta(self, accumulator: PartAccumulator, text: str) -> bytes:
        if accumulator.kind == "tool_call":
            if self._is_custom_call(accumulator.part):
                return b""  # its input is inside JSON that is still incomplete
            return self._encode_chunk(
                {"tool_calls": [{"index": self._tool_call_index, "function": {"arguments": text}}]}
            )
        return self._encode_chunk({FIELD_BY_PART_KIND[accumulator.kind]: text})

    def _encode_part_end(self, accumulator: PartAccumulator, part: pb.Part) -> bytes:
        frames = b""
        if self._is_custom_call(part):
            call = part.tool_call
            calls = [encode_tool_call(call.id, call.name, call.arguments_json) | {"index": self._tool_call_index}]
            _restore_custom_calls(calls, self._custom_tool_names)
            frames = self._encode_chunk({"tool_calls": calls})
        self._tool_call_index += accumulator.kind == "tool_call"
        return frames

    def _is_custom_call(self, part: pb.Part) -> bool:
        return part.HasField("tool_call") and part.tool_call.name in self._custom_tool_names

    def _encode_chunk(self, delta: Json) -> bytes:
        return b"%b%b}]}\n\n" % (self._chunk_prefix, orjson.dumps(delta))


def _encode_data_event(fields: Json) -> bytes:
    return b"data: %b\n\n" % orjson.dumps(fields)
