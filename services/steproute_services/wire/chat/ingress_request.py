"""`POST /v1/chat/completions`: request decoding."""

from typing import ClassVar

from steproute.common.v1 import conversation_pb2 as pb
from steproute.common.v1 import labels_pb2
from steproute.common.v1.routing_pb2 import Routing
from steproute_services.wire.chat.ingress_response import ChatStreamEncoder, encode_completion
from steproute_services.wire.documents import parse_openai_file
from steproute_services.wire.features import MAX_CHOICES
from steproute_services.wire.field_table import Outcome, load_rows, select_reasons
from steproute_services.wire.ingress.base import read_cache_marker, read_remaining_fields
from steproute_services.wire.ingress.fields import (
    UnsupportedFieldError,
    ValidationError,
    check_type,
    lookup_choice,
    pop_optional,
    pop_positive_integer,
    pop_required,
    read_at_path,
    serialize_bounded_json,
    serialize_unknown_fields,
)
from steproute_services.wire.ingress.openai import ROLES, OpenAIIngress, read_image
from steproute_services.wire.json_values import Json, dump_json

CHAT_ROLES = ROLES | {"tool": pb.ROLE_TOOL}
# Fields that SDKs add to a response's message, and that clients then send back.
RESPONSE_ONLY_FIELDS = ("annotations", "images", "parsed")
NO_PROVIDER_FALLBACKS = "another model would answer outside the workspace's policies; use steproute.fallbacks"
FIELD_ROWS = load_rows("chat", "request")


class ChatIngress(OpenAIIngress):
    name = "chat"
    format = pb.WIRE_FORMAT_CHAT
    path = "/v1/chat/completions"
    default_values: ClassVar[Json] = {
        "frequency_penalty": 0,
        "logit_bias": {},
        "logprobs": False,
        "modalities": ["text"],
        "n": 1,
        "presence_penalty": 0,
        "reasoning.exclude": False,
        "store": False,
        "top_logprobs": 0,
    }
    # The table has the SDK's fields. The others are those of compatible servers and other gateways.
    hint_fields = frozenset(select_reasons(FIELD_ROWS, Outcome.DROPPED)) | {
        *("chat_template_kwargs", "enable_thinking", "include_reasoning", "keep_alive", "thinking"),
        *("reasoning.exclude", "reasoning.summary", "reasoning_format"),
    }
    unsupported_fields = select_reasons(FIELD_ROWS, Outcome.REJECTED) | {"models": NO_PROVIDER_FALLBACKS}
    _include_usage = False
    _custom_tool_names: frozenset[str] = frozenset()

    def encode_response(self, answer: pb.Answer, routing: Routing) -> Json:
        return encode_completion(answer, routing, self._custom_tool_names)

    def create_stream_encoder(self, routing: Routing) -> ChatStreamEncoder:
        return ChatStreamEncoder(routing, self._custom_tool_names, include_usage=self._include_usage)

    def _read_request(self, fields: Json) -> None:
        self._read_messages(fields.pop("messages", None), "messages", ROLES, self._read_message)
        if not fields:
            return
        for name in ("max_output_tokens", "max_tokens"):
            if limit := pop_positive_integer(fields, name):
                self.prompt.max_output_tokens = limit
        if choice_count := pop_positive_integer(fields, "n"):
            if choice_count > MAX_CHOICES:
                raise ValidationError(f"may be at most {MAX_CHOICES}", "n")
            fields["n"] = choice_count
        self._read_sampling(fields, "max_completion_tokens")
        self._read_stop(fields, "stop")
        self._read_stop(fields, "stop_sequences")
        self._read_gateway_fields(fields)
        self._read_effort(fields, "reasoning_effort")
        self._read_options(fields)
        read_cache_marker(fields, self.prompt)
        if (output := pop_optional(fields, "response_format", dict)) is not None:
            read_at_path("response_format", self._read_response_format, output)
        if options := pop_optional(fields, "stream_options", dict):
            self._include_usage |= options.get("include_usage") is True

    def _read_gateway_fields(self, fields: Json) -> None:
        """Read other gateways' and servers' spellings of the thinking budget and of `include_usage`."""
        if usage := pop_optional(fields, "usage", dict):
            self._include_usage = usage.get("include") is True
        # These two also pass through, because the servers that define them may not read `reasoning_effort`.
        if type(is_enabled := fields.get("enable_thinking")) is bool:
            self._set_thinking(is_enabled, {}, "")
        if type(thinking := fields.get("thinking")) is dict:
            read_at_path(
                "thinking", self._set_thinking, thinking.get("type") != "disabled", thinking.copy(), "budget_tokens"
            )
        if (reasoning := pop_optional(fields, "reasoning", dict)) is not None:
            read_at_path("reasoning", self._read_reasoning, reasoning)

    def _read_reasoning(self, fields: Json) -> None:
        is_enabled = pop_optional(fields, "enabled", bool)
        if is_enabled is not None or "max_tokens" in fields:
            self._set_thinking(is_enabled is not False and fields.get("max_tokens") != 0, fields, "max_tokens")
            fields.pop("max_tokens", None)
        self._read_effort(fields, "effort")
        self._pass_through_nested("reasoning", fields)

    def _set_thinking(self, is_enabled: bool, fields: Json, budget_field: str) -> None:
        level = labels_pb2.THINKING_NONE
        if is_enabled:
            level = self._read_thinking_tokens(fields, budget_field) or labels_pb2.THINKING_MEDIUM
        self.request.annotations.thinking = level

    def _read_response_format(self, output: Json) -> None:
        self._read_json_output(output.get("type"), pop_optional(output, "json_schema", dict) or {})

    def _read_message(self, fields: Json) -> None:
        role = lookup_choice(fields.pop("role", None), CHAT_ROLES, "role")
        content = fields.pop("content", None)
        message = self.prompt.messages.add()
        message.role = role
        if role == pb.ROLE_TOOL:
            self._read_tool_result(fields, content, message.parts.add().tool_result)
        elif role == pb.ROLE_ASSISTANT:
            self._read_assistant_message(fields, content, message)
        else:
            self._read_content(content, message)
        if fields:
            if message.parts:
                read_cache_marker(fields, message.parts[-1])
            message.native_json = serialize_unknown_fields(fields)

    def _read_tool_result(self, fields: Json, content: object, result: pb.ToolResult) -> None:
        result.call_id = pop_required(fields, "tool_call_id", str)
        fields.pop("name", None)  # duplicates the tool call's name
        if type(content) is str:
            result.text = content
        elif content is not None:
            self._read_content(content, result)

    def _read_assistant_message(self, fields: Json, content: object, message: pb.Message) -> None:
        calls = fields.pop("tool_calls", None)
        if fields:
            self._read_assistant_extras(fields, message)
        if content is not None:
            self._read_content(content, message)
        if fields and (refusal := pop_optional(fields, "refusal", str)):
            message.parts.add(refusal=refusal)
        if calls is not None:
            self._read_objects(calls, "tool_calls", _read_tool_call, message)

    def _read_assistant_extras(self, fields: Json, message: pb.Message) -> None:
        """Read reasoning text into `message`, drop response-only fields, and reject the legacy `function_call`."""
        if fields.get("function_call"):
            raise UnsupportedFieldError("is not supported: use tool_calls", "function_call")
        for name in RESPONSE_ONLY_FIELDS:
            fields.pop(name, None)
        reasoning = pop_optional(fields, "reasoning_content", str)
        if type(fields.get("reasoning")) is str:
            reasoning = fields.pop("reasoning") or reasoning
        if reasoning:
            message.parts.add(reasoning=pb.Reasoning(text=reasoning, format=self.format))

    def _read_content(self, content: object, owner: pb.Message | pb.ToolResult) -> None:
        if type(content) is list:
            self._read_objects(content, "content", self._read_part, owner)
        elif type(content) is not str:
            raise ValidationError("must be a string or a list of parts", "content")
        elif content:
            owner.parts.add(text=content)

    def _read_part(self, fields: Json, owner: pb.Message | pb.ToolResult) -> None:
        part = owner.parts.add()
        match kind := pop_required(fields, "type", str):
            case "file" if type(file := fields.get("file")) is dict and (document := parse_openai_file(file)):
                part.document.CopyFrom(document)
                del fields["file"]
            case "text":
                part.text = pop_required(fields, "text", str)
            case "refusal":
                part.refusal = pop_required(fields, "refusal", str)
            case "image_url":
                read_at_path("image_url", _read_image, fields.pop("image_url", None), part.image)
            case _:
                self._set_native_block(part, {"type": kind, **fields}, f"content of type {kind}")
                return
        read_remaining_fields(fields, part)

    def _read_tool(self, tool: Json) -> None:
        kind = _pop_tool_type(tool)
        read = self._read_custom_tool if kind == "custom" else self._read_function
        read_at_path(kind, read, pop_required(tool, kind, dict) | tool)

    def _read_custom_tool(self, fields: Json) -> pb.Tool:
        input_format = pop_optional(fields, "format", dict) or {}
        tool = self._add_custom_tool(fields, check_type(input_format.get("grammar") or {}, dict, "format.grammar"))
        self._custom_tool_names |= {tool.name}
        read_remaining_fields(fields, tool)
        return tool

    def _read_forced_tool_name(self, choice: Json) -> str:
        if (kind := choice.get("type", "function")) not in ("function", "custom"):
            return ""
        return check_type(pop_required(choice, kind, dict).get("name"), str, f"{kind}.name")


def _pop_tool_type(fields: Json) -> str:
    if (kind := pop_optional(fields, "type", str) or "function") not in ("function", "custom"):
        raise UnsupportedFieldError(
            f"{kind[:40]!r} is not supported here: use function or custom tools, or /v1/responses", "type"
        )
    return kind


def _read_image(source: object, image: pb.Image) -> None:
    fields = {"url": source} if type(source) is str else check_type(source, dict)
    read_at_path("url", read_image, pop_required(fields, "url", str), pop_optional(fields, "detail", str), image)


def _read_tool_call(fields: Json, message: pb.Message) -> None:
    kind = _pop_tool_type(fields)
    part = message.parts.add()
    call = part.tool_call
    call.id = pop_required(fields, "id", str)
    read = _read_custom_call if kind == "custom" else _read_function_call
    read_at_path(kind, read, pop_required(fields, kind, dict), call)
    if fields:
        fields.pop("index", None)  # left by clients that assemble a stream
        read_remaining_fields(fields, part)


def _read_custom_call(custom: Json, call: pb.ToolCall) -> None:
    call.name = pop_required(custom, "name", str)
    call.arguments_json = dump_json({"input": pop_required(custom, "input", str)})


def _read_function_call(function: Json, call: pb.ToolCall) -> None:
    call.name = pop_required(function, "name", str)
    arguments = function.get("arguments")
    if type(arguments) is dict:
        arguments = serialize_bounded_json(arguments, "arguments")
    elif type(arguments) is not str:
        arguments = pop_optional(function, "arguments", str)
    call.arguments_json = arguments or "{}"
