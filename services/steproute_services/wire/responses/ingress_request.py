"""`POST /v1/responses`: request decoding."""

from collections import Counter
from typing import Any, ClassVar

import orjson

from steproute.common.v1 import conversation_pb2 as pb
from steproute.common.v1.routing_pb2 import Routing
from steproute_services.wire.client_tools import ADDITIONAL_TOOLS
from steproute_services.wire.documents import parse_openai_file
from steproute_services.wire.field_table import Outcome, load_rows, select_reasons
from steproute_services.wire.ingress.base import read_remaining_fields
from steproute_services.wire.ingress.fields import (
    ValidationError,
    check_type,
    lookup_choice,
    pop_optional,
    pop_required,
    read_at_path,
    read_objects,
    serialize_bounded_json,
    serialize_unknown_fields,
)
from steproute_services.wire.ingress.openai import ROLES, OpenAIIngress, read_image
from steproute_services.wire.json_values import Json, dump_json
from steproute_services.wire.responses.ingress_response import CUSTOM_CALL, ResponseBuilder, ResponsesStreamEncoder
from steproute_services.wire.responses.mappings import parse_reasoning

# Fields of response items that clients send back. A provider that stores nothing rejects the ids.
RESPONSE_ONLY_FIELDS = ("id", "status", "annotations", "logprobs", "parsed", "parsed_arguments")
MAX_NAMESPACE_LENGTH = 256
ECHOED_FIELDS = (
    "instructions",
    "max_output_tokens",
    "metadata",
    "parallel_tool_calls",
    "previous_response_id",
    "temperature",
    "tool_choice",
    "top_p",
)
FIELD_ROWS = load_rows("responses", "request")


class ResponsesIngress(OpenAIIngress):
    name = "responses"
    format = pb.WIRE_FORMAT_RESPONSES
    path = "/v1/responses"
    default_values: ClassVar[Json] = {
        "background": False,
        "include": ["reasoning.encrypted_content"],
        "reasoning.mode": "standard",
        "top_logprobs": 0,
        "truncation": "disabled",
    }
    hint_fields = frozenset(select_reasons(FIELD_ROWS, Outcome.DROPPED)) | {"client_metadata", "seed"}
    hosted_tool_prefixes = ("web_search", "file_search", "code_interpreter", "image_generation", "mcp", "tool_search")
    unsupported_fields = select_reasons(FIELD_ROWS, Outcome.REJECTED)

    def encode_response(self, answer: pb.Answer, routing: Routing) -> Json:
        return self._create_response_builder(routing).build_unary_response(answer, routing.usage)

    def create_stream_encoder(self, routing: Routing) -> ResponsesStreamEncoder:
        return ResponsesStreamEncoder(self._create_response_builder(routing))

    def _create_response_builder(self, routing: Routing) -> ResponseBuilder:
        return ResponseBuilder(routing, self._echoed_fields | {"store": self.should_store}, self._tool_fields)

    def _read_request(self, fields: Json) -> None:
        self._tool_fields: dict[str, Json] = {}
        self.item_references: list[tuple[str, pb.Part]] = []
        self._echoed_fields = {name: fields[name] for name in ECHOED_FIELDS if fields.get(name) is not None}
        self._tool_name_counts: Counter[str] = Counter()
        if tools := pop_optional(fields, "tools", list):
            self._echoed_fields["tools"] = orjson.Fragment(serialize_bounded_json(tools, "tools"))
            self._tool_name_counts = _count_tool_names(tools)
            self._read_objects(tools, "tools", self._read_tool)
        if type(choice := fields.get("tool_choice")) is dict:
            self._echoed_fields["tool_choice"] = orjson.Fragment(serialize_bounded_json(choice, "tool_choice"))
        self.previous_response_id = pop_optional(fields, "previous_response_id", str) or ""
        self.should_store = pop_optional(fields, "store", bool) is not False
        if instructions := pop_optional(fields, "instructions", str):
            self.prompt.messages.add(role=pb.ROLE_SYSTEM, text=instructions)
            self.input_start_index = 1
        items = fields.pop("input", None)
        if type(items) is str:
            self.prompt.messages.add(role=pb.ROLE_USER, text=items)
        elif items is not None or not self.previous_response_id:
            self._read_messages(items, "input", ROLES, self._read_item)
        if not fields:
            return
        fields.pop("stream_options", None)  # its only option pads events and does not affect the output
        if "message.output_text.logprobs" in check_type(fields.get("include") or [], list, "include"):
            self.require_format("logprobs")
        self._read_sampling(fields, "max_output_tokens")
        self._read_options(fields)
        if reasoning := pop_optional(fields, "reasoning", dict):
            read_at_path("reasoning", self._read_effort, reasoning, "effort")
            self._pass_through_nested("reasoning", reasoning)
        if text := pop_optional(fields, "text", dict):
            if output := read_at_path("text", pop_optional, text, "format", dict):
                read_at_path("text.format", self._read_json_output, output.get("type"), output)
            self._pass_through_nested("text", text)

    def _read_item(self, item: Json) -> None:
        kind = item.pop("type", None)
        if kind == "item_reference" or (kind is None and item.keys() == {"id"}):
            item_id = pop_required(item, "id", str)
            self.item_references.append((item_id, self._get_or_add_message(pb.ROLE_ASSISTANT).parts.add()))
            return
        if kind is None or kind == "message":
            self._read_message(lookup_choice(item.pop("role", None), ROLES, "role"), item.pop("content", None), item)
            return
        match check_type(kind, str, "type"):
            case "function_call" | "custom_tool_call":
                part = self._get_or_add_message(pb.ROLE_ASSISTANT).parts.add()
                call = part.tool_call
                call.id, call.name = pop_required(item, "call_id", str), pop_required(item, "name", str)
                if kind == "function_call":
                    call.arguments_json = pop_optional(item, "arguments", str) or "{}"
                else:
                    call.arguments_json = dump_json({"input": pop_required(item, "input", str)})
                    if call.name not in self._tool_fields:
                        item["type"] = kind  # declared in an item of the input, or no longer at all
            case "function_call_output" | "custom_tool_call_output":
                part = self._get_or_add_message(pb.ROLE_TOOL).parts.add()
                part.tool_result.call_id = pop_required(item, "call_id", str)
                if type(output := item.pop("output", None)) is str:
                    part.tool_result.text = output
                else:
                    self._read_content(output, part.tool_result, "output")
            case "reasoning":
                self._get_or_add_message(pb.ROLE_ASSISTANT).parts.add(reasoning=_read_reasoning(item))
                return
            # A stored turn's tools would be missing from the `tools` of the turn that continues it.
            case "additional_tools" if not self.should_store:
                self._read_additional_tools(item)
                return
            case _:
                role = pb.ROLE_TOOL if kind.endswith(("_output", "_response")) else pb.ROLE_ASSISTANT
                role = ROLES.get(str(item.get("role")), role)
                self._set_native_block(
                    self._get_or_add_message(role).parts.add(), {"type": kind, **item}, f"input of type {kind}"
                )
                return
        read_remaining_fields(_strip_response_fields(item), part)

    def _read_additional_tools(self, item: Json) -> None:
        """Keep `item` for a Responses provider, and add its tools to the prompt's for the other formats."""
        block = self.prompt.messages.add(role=pb.ROLE_SYSTEM).parts.add().native_block
        block.format, block.json = self.format, serialize_bounded_json({"type": ADDITIONAL_TOOLS, **item})
        tools, start_index = pop_required(item, "tools", list), len(self.prompt.tools)
        self._tool_name_counts.update(_count_tool_names(tools))
        self._read_objects(tools, "tools", self._read_tool)
        for tool in self.prompt.tools[start_index:]:
            tool.native_json = dump_json(orjson.loads(tool.native_json or "{}") | {ADDITIONAL_TOOLS: True})
            if self._tool_name_counts[tool.name] > 1:
                self.require_format("a tool that additional_tools declares again")

    def _get_or_add_message(self, role: pb.Role.ValueType) -> pb.Message:
        """Return the message to append parts to. Consecutive assistant items, or tool items, share one message."""
        messages = self.prompt.messages
        if role not in (pb.ROLE_ASSISTANT, pb.ROLE_TOOL) or not messages or messages[-1].role != role:
            return messages.add(role=role)
        message = messages[-1]
        if message.text:
            message.parts.add(text=message.text)
            message.ClearField("text")
        return message

    def _read_message(self, role: pb.Role.ValueType, content: object, unknown_fields: Json) -> None:
        message = self._get_or_add_message(role)
        if type(content) is not str:
            self._read_content(content, message, "content")
        elif content:
            message.parts.add(text=content)
        if unknown_fields and (native := serialize_unknown_fields(_strip_response_fields(unknown_fields))):
            message.native_json = native

    def _read_content(self, content: object, owner: pb.Message | pb.ToolResult, field_path: str) -> None:
        if type(content) is not list:
            raise ValidationError("must be a string or a list of parts", field_path)
        self._read_objects(content, field_path, self._read_part, owner)

    def _read_part(self, fields: Json, owner: pb.Message | pb.ToolResult) -> None:
        part = owner.parts.add()
        match kind := pop_required(fields, "type", str):
            case "input_text" | "output_text":
                part.text = pop_required(fields, "text", str)
            case "refusal":
                part.refusal = pop_required(fields, "refusal", str)
            case "input_image" if not fields.get("file_id"):
                url, detail = pop_required(fields, "image_url", str), pop_optional(fields, "detail", str)
                read_at_path("image_url", read_image, url, detail, part.image)
            case "input_file" if (document := parse_openai_file(fields)) is not None:
                part.document.CopyFrom(document)
                fields = {name: value for name, value in fields.items() if not name.startswith("file")}
            case _:
                self._set_native_block(part, {"type": kind, **fields}, f"content of type {kind}")
                return
        if fields:
            read_remaining_fields(_strip_response_fields(fields), part)

    def _read_tool(self, tool: Json) -> None:
        match kind := pop_required(tool, "type", str):
            case "function":
                self._read_function(tool)
            case "custom":
                custom_tool = self._add_custom_tool(tool, check_type(tool.get("format") or {}, dict, "format"))
                custom_tool.native_json = serialize_unknown_fields({"type": kind, **tool})
                self._tool_fields.setdefault(custom_tool.name, {})["type"] = CUSTOM_CALL
            case "namespace" if self._can_flatten(tool):
                self._read_objects(tool.pop("tools"), "tools", self._read_namespace_member, tool)
            case _:
                self._add_native_tool({"type": kind, **tool}, kind)

    def _can_flatten(self, namespace: Json) -> bool:
        """Return whether every member of `namespace` has a unique name, as providers without namespaces require."""
        name, members = namespace.get("name"), namespace.get("tools")
        return (
            type(name) is str
            and len(name) <= MAX_NAMESPACE_LENGTH
            and type(members) is list
            and all(
                type(member) is dict
                and member.get("type") in ("function", "custom")
                and self._tool_name_counts[_get_tool_name(member)] == 1
                for member in members
            )
        )

    def _read_namespace_member(self, tool: Json, namespace: Json) -> None:
        """Add `tool`, then reduce `namespace` to its name, so that only the first member carries all its fields."""
        self._tool_fields[_get_tool_name(tool)] = {"namespace": (name := namespace["name"])}
        self._read_tool(tool | {"namespace": namespace})
        namespace.clear()
        namespace["name"] = name

    def _read_forced_tool_name(self, choice: Json) -> str:
        return pop_required(choice, "name", str) if choice.get("type") in ("function", "custom") else ""


def _read_reasoning(item: Json) -> pb.Reasoning:
    for name in ("summary", "content"):
        read_objects(item.get(name) or [], name, lambda fragment: check_type(fragment.get("text"), str, "text"))
    serialize_bounded_json(item)
    return parse_reasoning({"type": "reasoning"} | {name: value for name, value in item.items() if value is not None})


def _strip_response_fields(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if name not in RESPONSE_ONLY_FIELDS}


def _get_tool_name(tool: object) -> str:
    return str(tool.get("name")) if type(tool) is dict else ""


def _count_tool_names(tools: list[Any]) -> Counter[str]:
    members = [
        member for tool in tools if type(tool) is dict and type(tool.get("tools")) is list for member in tool["tools"]
    ]
    return Counter(map(_get_tool_name, tools + members))
