"""`POST /v1/messages`: request decoding."""

from typing import ClassVar

from steproute.common.v1 import conversation_pb2 as pb
from steproute.common.v1 import labels_pb2
from steproute.common.v1.routing_pb2 import Routing
from steproute_services.wire.client_tools import ANTHROPIC_CLIENT_TOOLS
from steproute_services.wire.documents import parse_anthropic_document
from steproute_services.wire.field_table import Outcome, load_rows, select_reasons
from steproute_services.wire.ingress.base import (
    Ingress,
    read_cache_marker,
    read_remaining_fields,
)
from steproute_services.wire.ingress.errors import encode_anthropic_error
from steproute_services.wire.ingress.fields import (
    ValidationError,
    check_type,
    lookup_choice,
    pop_optional,
    pop_required,
    read_at_path,
    serialize_bounded_json,
    serialize_unknown_fields,
)
from steproute_services.wire.json_values import Json, is_http_url
from steproute_services.wire.messages.ingress_response import MessagesStreamEncoder, encode_message
from steproute_services.wire.messages.mappings import TOOL_MODE_BY_NAME, parse_reasoning

ROLES = {"user": pb.ROLE_USER, "assistant": pb.ROLE_ASSISTANT, "system": pb.ROLE_SYSTEM}
THINKING_BY_TYPE = {
    "disabled": labels_pb2.THINKING_NONE,
    "between_tools": labels_pb2.THINKING_NONE,
    "enabled": labels_pb2.THINKING_MEDIUM,
    "adaptive": labels_pb2.THINKING_HIGH,  # Anthropic's effort when none is given
}
FIELD_ROWS = load_rows("messages", "request")


class MessagesIngress(Ingress):
    name = "messages"
    format = pb.WIRE_FORMAT_MESSAGES
    path = "/v1/messages"
    token_count_path = "/v1/messages/count_tokens"
    sdk_header = "anthropic-version"
    encode_error = staticmethod(encode_anthropic_error)
    streams_input_tokens_first = True
    forwarded_headers = ("anthropic-beta", "anthropic-version")
    default_values: ClassVar[Json] = {
        "context_management": {},
        "resumption": {"type": "disabled"},
        "service_tier": "auto",
        "speed": "standard",
    }
    hint_fields = frozenset(select_reasons(FIELD_ROWS, Outcome.DROPPED))
    hosted_tool_prefixes = ("web_search", "web_fetch", "code_execution", "tool_search_tool", "advisor")
    unsupported_fields = select_reasons(FIELD_ROWS, Outcome.REJECTED)

    def encode_response(self, answer: pb.Answer, routing: Routing) -> Json:
        return encode_message(answer, routing)

    def create_stream_encoder(self, routing: Routing) -> MessagesStreamEncoder:
        return MessagesStreamEncoder(routing)

    def _is_hint(self, name: str, value: object) -> bool:
        match name, value:
            case "context_management", dict(options) if type(edits := options.get("edits")) is list:
                # Clearing old thinking or results only saves tokens, whereas compaction adds to the response.
                return all(type(edit) is dict and str(edit.get("type"))[:6] == "clear_" for edit in edits)
            case "billing_policy", dict(policy):
                return policy.get("bill_to") in (None, "self")
            case "inference_geo", "global":
                return True
        return super()._is_hint(name, value)

    def _read_request(self, fields: Json) -> None:
        if system := fields.pop("system", None):
            self._read_content(system, self.prompt.messages.add(role=pb.ROLE_SYSTEM), "system")
        self._read_messages(fields.pop("messages", None), "messages", ROLES, self._read_message)
        self._read_sampling(fields, "max_tokens")
        if not fields:
            return
        self._read_stop(fields, "stop_sequences")
        read_cache_marker(fields, self.prompt)
        if (tools := fields.pop("tools", None)) is not None:
            self._read_objects(tools, "tools", self._read_tool)
        for name, read in (
            ("tool_choice", self._read_tool_choice),
            ("output_format", self._read_output_format),
            ("output_config", self._read_output_config),
            ("thinking", self._read_thinking),
        ):
            if (value := pop_optional(fields, name, dict)) is not None:
                read_at_path(name, read, value)

    def _read_message(self, fields: Json) -> None:
        role = lookup_choice(fields.pop("role", None), ROLES, "role")
        content = fields.pop("content", None)
        if role == pb.ROLE_USER and type(content) is list and content:
            message = self._read_objects(content, "content", self._read_user_block, [])[-1]
        elif role == pb.ROLE_SYSTEM and content is None and fields.get("output_config"):
            message = self.prompt.messages.add(role=role)  # it only changes settings for the later turns
        else:
            self._read_content(content, message := self.prompt.messages.add(role=role), "content")
        if fields:
            message.native_json = serialize_unknown_fields(fields)

    def _read_user_block(self, block: Json, turn_messages: list[pb.Message]) -> pb.Message:
        """Read `block` into the last of `turn_messages`, or into a new message if its role (user or tool) differs."""
        role = pb.ROLE_TOOL if block.get("type") == "tool_result" else pb.ROLE_USER
        if not turn_messages or turn_messages[-1].role != role:
            turn_messages.append(self.prompt.messages.add(role=role))
        self._read_block(block, turn_messages[-1])
        return turn_messages[-1]

    def _read_content(self, content: object, owner: pb.Message | pb.ToolResult, field_path: str) -> None:
        if type(content) is str:
            owner.text = content
        elif type(content) is list:
            self._read_objects(content, field_path, self._read_block, owner)
        else:
            raise ValidationError("must be a string or a list of blocks", field_path)

    def _read_block(self, block: Json, owner: pb.Message | pb.ToolResult) -> None:
        part = owner.parts.add()
        match kind := pop_required(block, "type", str):
            case "text":
                part.text = pop_required(block, "text", str)
                block.pop("parsed_output", None)  # added to responses by the SDK
            case "tool_use" if _get_role(owner) == pb.ROLE_ASSISTANT:
                call = part.tool_call
                call.id, call.name = pop_required(block, "id", str), pop_required(block, "name", str)
                call.arguments_json = serialize_bounded_json(pop_required(block, "input", dict), "input")
            case "tool_result" if _get_role(owner) == pb.ROLE_TOOL:
                result = part.tool_result
                result.call_id, result.is_error = (
                    pop_required(block, "tool_use_id", str),
                    bool(pop_optional(block, "is_error", bool)),
                )
                if (content := block.pop("content", None)) is not None:
                    self._read_content(content, result, "content")
            case "thinking" | "redacted_thinking" if _get_role(owner) == pb.ROLE_ASSISTANT:
                state = {
                    name: value
                    for name in ("thinking", "signature", "data")
                    if (value := pop_optional(block, name, str))
                }
                part.reasoning.CopyFrom(parse_reasoning({"type": kind, **state}))
            case "tool_use" | "tool_result" | "thinking" | "redacted_thinking":
                expected_role = "a user" if kind == "tool_result" else "an assistant"
                raise ValidationError(f"is a {kind} block, which belongs in {expected_role} message")
            case "image" if type(source := block.get("source")) is dict and source.get("type") in ("base64", "url"):
                read_at_path("source", _read_image, block.pop("source"), part.image)
            case "document" if (document := parse_anthropic_document(block)) is not None:
                part.document.CopyFrom(document)
                block = {name: value for name, value in block.items() if name not in ("source", "title")}
            case "tool_reference" if type(block.get("tool_name")) is str:
                # Other formats get every tool's definition at once, so they need only its name.
                part.native_block.format = self.format
                part.native_block.json = serialize_bounded_json({"type": kind, **block})
                return
            case _:
                self._set_native_block(part, {"type": kind, **block}, f"content of type {kind}")
                return
        read_remaining_fields(block, part)

    def _read_tool(self, fields: Json) -> None:
        if (kind := pop_optional(fields, "type", str) or "custom") != "custom":
            if definition := ANTHROPIC_CLIENT_TOOLS.get(kind.rpartition("_")[0]):
                self.prompt.tools.add(
                    name=check_type(fields.get("name"), str, "name"),
                    native_json=serialize_bounded_json({"type": kind, **fields}),
                    **definition._asdict(),
                )
            else:
                self._add_native_tool({"type": kind, **fields}, kind)
            return
        tool = self.prompt.tools.add(
            name=pop_required(fields, "name", str),
            description=pop_optional(fields, "description", str),
            parameters_json=serialize_bounded_json(pop_required(fields, "input_schema", dict), "input_schema"),
            strict=pop_optional(fields, "strict", bool),
        )
        read_remaining_fields(fields, tool)

    def _read_tool_choice(self, fields: Json) -> None:
        choice, kind = self.prompt.tool_choice, fields.get("type")
        choice.mode = lookup_choice(kind, TOOL_MODE_BY_NAME | {"tool": pb.TOOL_MODE_REQUIRED}, "type")
        choice.single_call = bool(pop_optional(fields, "disable_parallel_tool_use", bool))
        if kind == "tool":
            choice.name = pop_required(fields, "name", str)

    def _read_output_config(self, fields: Json) -> None:
        self._read_effort(fields, "effort")
        if (output := pop_optional(fields, "format", dict)) is not None:
            read_at_path("format", self._read_output_format, output)
        self._pass_through_nested("output_config", fields)

    def _read_output_format(self, fields: Json) -> None:
        self.prompt.json_output.schema_json = serialize_bounded_json(pop_required(fields, "schema", dict), "schema")

    def _read_thinking(self, fields: Json) -> None:
        """Set the thinking level. Call after `_read_effort`: the effort applies only if the type is `adaptive`."""
        annotations, kind = self.request.annotations, fields.pop("type", None)
        level = lookup_choice(kind, THINKING_BY_TYPE, "type")
        level = self._read_thinking_tokens(fields, "budget_tokens") or level
        if not (kind == "adaptive" and annotations.thinking):
            annotations.thinking = level
        self._pass_through_nested("thinking", fields)


def _get_role(owner: pb.Message | pb.ToolResult) -> int:
    return owner.role if isinstance(owner, pb.Message) else pb.ROLE_UNSPECIFIED


def _read_image(source: Json, image: pb.Image) -> None:
    if source["type"] == "base64":
        image.media_type, image.base64 = pop_required(source, "media_type", str), pop_required(source, "data", str)
    elif is_http_url(url := pop_required(source, "url", str)):
        image.url = url
    else:
        raise ValidationError("must be an http or https URL", "url")
