"""`POST /v1/responses`: response encoding, unary and streamed."""

import re
import time
from collections.abc import Iterable

import orjson

from steproute.common.v1 import conversation_pb2 as pb
from steproute.common.v1.routing_pb2 import Routing
from steproute.router.v1.router_pb2 import RouteStreamResponse
from steproute_services.common.errors import SteprouteError
from steproute_services.wire.client_tools import extract_custom_input
from steproute_services.wire.ingress.errors import encode_openai_error
from steproute_services.wire.ingress.stream import (
    PartAccumulator,
    StreamEncoder,
    encode_named_event,
    merge_native_fields,
)
from steproute_services.wire.json_values import Json, try_parse_json_object
from steproute_services.wire.responses.mappings import INCOMPLETE_REASON_NAMES, encode_function_call, encode_usage

CUSTOM_CALL = "custom_tool_call"
ITEM_ID_PATTERN = re.compile(r"(?:msg|rs|fc|ctc)_([0-9a-f]{12}7[0-9a-f]{19})\d{2,6}")
INITIAL_RESPONSE_FIELDS: Json = {
    "object": "response",
    "status": "in_progress",
    "error": None,
    "incomplete_details": None,
    "output": [],
    "parallel_tool_calls": True,
    "tool_choice": "auto",
    "tools": [],
    "usage": None,
}


class ResponseBuilder:
    """Builds one call's response object and its items."""

    def __init__(self, routing: Routing, echoed_fields: Json, tool_fields: dict[str, Json]) -> None:
        self.call_id = routing.call_id
        self._tool_fields = tool_fields
        """By tool name, the call fields that other formats lack: `namespace`, and the `type` of a custom tool."""
        self.initial_response = {
            "id": self.call_id,
            **INITIAL_RESPONSE_FIELDS,
            "created_at": int(time.time()),
            "model": routing.model,
        } | echoed_fields

    def build_unary_response(self, answer: pb.Answer, usage: pb.Usage) -> Json:
        items: list[Json] = []
        for part in answer.parts:
            if item := self.build_item(part, len(items)):
                items.append(item)
        return self.build_final_response(items, answer.finish_reason, usage)

    def build_final_response(self, items: list[Json], reason: pb.FinishReason.ValueType, usage: pb.Usage) -> Json:
        response = self.initial_response | {"status": "completed", "output": items, "usage": encode_usage(usage)}
        if cause := INCOMPLETE_REASON_NAMES.get(reason):
            response |= {"status": "incomplete", "incomplete_details": {"reason": cause}}
        return response

    def build_item_id(self, prefix: str, index: int) -> str:
        return f"{prefix}_{self.call_id.removeprefix('call_')}{index:02}"

    def build_item(self, part: pb.Part, index: int) -> Json | None:
        """Return `part` as the output item at `index`, or `None` if it is empty or native to another format."""
        match part.WhichOneof("content"):
            case "text" if part.text:
                item = self.build_message_item([_build_text_part(part.text)], index)
                native = merge_native_fields({}, part)
                if "phase" in native:
                    item["phase"] = native.pop("phase")
                item["content"][0] |= native
                return item
            case "refusal" if part.refusal:
                return self.build_message_item([{"type": "refusal", "refusal": part.refusal}], index)
            case "tool_call":
                return self.build_tool_call_item(part, part.tool_call.arguments_json or "{}", index)
            case "reasoning" if part.reasoning.state_json and part.reasoning.format == pb.WIRE_FORMAT_RESPONSES:
                return try_parse_json_object(part.reasoning.state_json)
            case "reasoning" if part.reasoning.text:
                return self.build_reasoning_item([_build_summary_part(part.reasoning.text)], index)
            case "native_block" if part.native_block.format == pb.WIRE_FORMAT_RESPONSES:
                return try_parse_json_object(part.native_block.json)
        return None

    def build_message_item(self, content: list[Json], index: int) -> Json:
        item_id = self.build_item_id("msg", index)
        return {"type": "message", "id": item_id, "status": "completed", "role": "assistant", "content": content}

    def build_reasoning_item(self, summary: list[Json], index: int) -> Json:
        return {"type": "reasoning", "id": self.build_item_id("rs", index), "summary": summary}

    def build_tool_call_item(self, part: pb.Part, arguments: str, index: int) -> Json:
        call = part.tool_call
        fields = merge_native_fields(self._tool_fields.get(call.name, {}), part)
        if fields.get("type") == CUSTOM_CALL:
            item = {"id": self.build_item_id("ctc", index), "call_id": call.id, "name": call.name}
            item["input"] = extract_custom_input(arguments)
        else:
            item = encode_function_call(call.id, call.name, arguments) | {"id": self.build_item_id("fc", index)}
        return item | {"status": "completed"} | fields


def parse_item_call_id(item_id: str) -> str:
    """Return the call id that `item_id` contains; "" if a provider chose the id, as for encrypted reasoning."""
    return f"call_{match[1]}" if (match := ITEM_ID_PATTERN.fullmatch(item_id)) else ""


def index_parts_by_item_id(call_id: str, parts: Iterable[pb.Part]) -> dict[str, pb.Part]:
    """Return the completion `parts` of `call_id` by the ids that they have as output items, unary or streamed."""
    builder = ResponseBuilder(Routing(call_id=call_id), {}, {})
    parts_by_id: dict[str, pb.Part] = {}
    index = 0
    for part in parts:
        if item := builder.build_item(part, index):
            item_ids = [item.get("id")]
            if part.HasField("tool_call"):
                item_ids += [builder.build_item_id(prefix, index) for prefix in ("fc", "ctc")]
            elif part.HasField("reasoning"):
                item_ids += [builder.build_item_id("rs", index), merge_native_fields({}, part).get("id")]
            parts_by_id |= {item_id: part for item_id in item_ids if type(item_id) is str}
            index += 1
    return parts_by_id


def _build_text_part(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


def _build_summary_part(text: str) -> Json:
    return {"type": "summary_text", "text": text}


class ResponsesStreamEncoder(StreamEncoder):
    def __init__(self, builder: ResponseBuilder) -> None:
        super().__init__()
        self._builder = builder
        self._items: list[Json] = []
        self._sequence_number = -1
        self._item_locator: Json = {}
        """The fields that identify the current item and content part in an event."""
        self._delta_event_prefix = b""

    def encode_start(self) -> bytes:
        response_fields = {"response": orjson.Fragment(orjson.dumps(self._builder.initial_response))}
        return self._encode_event("response.created", response_fields) + self._encode_event(
            "response.in_progress", response_fields
        )

    def encode_end(self, last_message: RouteStreamResponse, routing_json: Json) -> bytes:
        response = self._builder.build_final_response(
            self._items, last_message.finish_reason, last_message.routing.usage
        )
        response["routing"] = routing = orjson.Fragment(orjson.dumps(routing_json))
        return self._encode_event(f"response.{response['status']}", {"response": response, "routing": routing})

    def encode_error(self, error: SteprouteError) -> bytes:
        """Return an `error` event, on which the SDKs raise, and `response.failed`, which coding agents wait for."""
        details = encode_openai_error(error, self._builder.call_id)["error"]
        top_level_fields = {name: details[name] for name in ("code", "message", "param")}
        response = self._builder.initial_response | {"status": "failed", "output": self._items, "error": details}
        return self._encode_event("error", top_level_fields | {"error": details}) + self._encode_event(
            "response.failed", {"response": response}
        )

    def _encode_part_start(self, accumulator: PartAccumulator) -> bytes:
        index = len(self._items)
        match accumulator.kind:
            case "text" | "refusal":
                frames = self._encode_item_added(
                    self._builder.build_message_item([], index) | {"status": "in_progress"}
                )
                self._item_locator["content_index"] = 0
                if accumulator.kind == "text":
                    self._prepare_delta_prefix("output_text", logprobs=[])
                else:
                    self._prepare_delta_prefix("refusal")
                part = _build_text_part("") if accumulator.kind == "text" else {"type": "refusal", "refusal": ""}
                return frames + self._encode_item_event("content_part.added", part=part)
            case "reasoning":
                frames = self._encode_item_added(
                    merge_native_fields(self._builder.build_reasoning_item([], index), accumulator.part)
                )
                self._item_locator["summary_index"] = 0
                self._prepare_delta_prefix("reasoning_summary_text")
                return frames + self._encode_item_event("reasoning_summary_part.added", part=_build_summary_part(""))
        item = self._builder.build_tool_call_item(accumulator.part, "", index)
        frames = self._encode_item_added(item | {"status": "in_progress"})
        if item["type"] != CUSTOM_CALL:
            self._prepare_delta_prefix("function_call_arguments")
        return frames

    def _encode_part_delta(self, accumulator: PartAccumulator, text: str) -> bytes:
        if not self._delta_event_prefix:
            return b""  # a custom tool's input is inside JSON that is still incomplete
        self._sequence_number += 1
        return b'%b,"sequence_number":%d,"delta":%b}\n\n' % (
            self._delta_event_prefix,
            self._sequence_number,
            orjson.dumps(text),
        )

    def _encode_part_end(self, accumulator: PartAccumulator, complete_part: pb.Part) -> bytes:
        item = self._builder.build_item(complete_part, index := len(self._items))
        if item is None:
            return b""
        if accumulator.is_started and item["type"] == "reasoning" and item.get("id") != self._item_locator["item_id"]:
            # An item's id may not change, and state is valid under its own id alone. Steproute has a copy of it.
            item = self._builder.build_reasoning_item([_build_summary_part(complete_part.reasoning.text)], index)
            item["id"] = self._item_locator["item_id"]
        frames = (
            self._encode_content_done(complete_part, item) if accumulator.is_started else self._encode_item_added(item)
        )
        self._items.append(item)
        return frames + self._encode_event("response.output_item.done", {"output_index": index, "item": item})

    def _encode_content_done(self, complete_part: pb.Part, item: Json) -> bytes:
        if item["type"] == "message":
            part = item["content"][0]
            if text := complete_part.text:
                frames = self._encode_item_event("output_text.done", text=text, logprobs=part["logprobs"])
            else:
                frames = self._encode_item_event("refusal.done", refusal=complete_part.refusal)
            return frames + self._encode_item_event("content_part.done", part=part)
        if item["type"] == "reasoning":
            frames = self._encode_item_event("reasoning_summary_text.done", text=complete_part.reasoning.text)
            return frames + self._encode_item_event(
                "reasoning_summary_part.done", part=_build_summary_part(complete_part.reasoning.text)
            )
        if item["type"] == CUSTOM_CALL:
            frames = self._encode_item_event("custom_tool_call_input.delta", delta=item["input"])
            return frames + self._encode_item_event("custom_tool_call_input.done", input=item["input"])
        return self._encode_item_event("function_call_arguments.done", name=item["name"], arguments=item["arguments"])

    def _encode_item_added(self, item: Json) -> bytes:
        self._delta_event_prefix = b""
        self._item_locator = {"item_id": item.get("id"), "output_index": len(self._items)}
        return self._encode_event("response.output_item.added", {"output_index": len(self._items), "item": item})

    def _prepare_delta_prefix(self, content: str, **fields: object) -> None:
        """Serialize once the fields that every delta event of the current part repeats."""
        event = encode_named_event({"type": f"response.{content}.delta", **self._item_locator, **fields})
        self._delta_event_prefix = event.removesuffix(b"}\n\n")

    def _encode_item_event(self, name: str, /, **fields: object) -> bytes:
        return self._encode_event(f"response.{name}", self._item_locator | fields)

    def _encode_event(self, name: str, fields: Json) -> bytes:
        self._sequence_number += 1
        return encode_named_event({"type": name, "sequence_number": self._sequence_number, **fields})
