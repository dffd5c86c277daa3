"""Request encoding shared by the Chat and Responses formats."""

import re

from steproute.common.v1 import conversation_pb2 as pb
from steproute_services.common.conversation import get_text
from steproute_services.wire.egress.schemas import is_openai_strict
from steproute_services.wire.egress.state import TranslationState
from steproute_services.wire.json_values import Json

ROLE_NAMES = {pb.ROLE_SYSTEM: "system", pb.ROLE_USER: "user", pb.ROLE_ASSISTANT: "assistant", pb.ROLE_TOOL: "user"}
SCHEMA_NAME_PATTERN = re.compile(r"[\w-]{1,64}", re.ASCII)


def encode_function(state: TranslationState, tool: pb.Tool) -> Json:
    function: Json = {"name": state.tool_ids.map_tool_name(tool.name), "parameters": state.encode_tool_schema(tool)}
    if description := tool.description:
        function["description"] = description
    if tool.strict and tool.name not in state.flattened_tool_names:
        function["strict"] = _resolve_strict_flag(state, function["parameters"], f"tool {tool.name[:80]}")
    return function


def encode_tool_result_text(result: pb.ToolResult) -> str:
    """Return the text of `result`, prefixed with "Error: " if it failed, as neither format has a field for that."""
    text = result.text or get_text(result)
    return f"Error: {text}" if result.is_error else text


def encode_json_format(state: TranslationState) -> tuple[Json | None, str]:
    """Return the JSON output format in the flat Responses shape (or None), and a system instruction (or "")."""
    if not state.request.prompt.HasField("json_output"):
        return None, ""
    if not state.can_enforce_schema():
        return None, state.fall_back_to_json_instruction()
    output, schema = state.request.prompt.json_output, state.parse_output_schema()
    if schema is None:
        # OpenAI rejects this mode unless a message contains "json".
        mentions_json = any("json" in get_text(message).lower() for message in state.request.messages)
        return {"type": "json_object"}, "" if mentions_json else state.build_json_instruction()
    if state.request.quirks.json_schema == "json_object":
        is_object = schema.get("type") == "object"
        return {"type": "json_object"} if is_object else None, state.fall_back_to_json_instruction()
    return {
        "type": "json_schema",
        "name": output.name if SCHEMA_NAME_PATTERN.fullmatch(output.name) else "answer",
        "schema": schema,
        "strict": output.strict and _resolve_strict_flag(state, schema, "the JSON output"),
    }, state.build_json_instruction() if state.request.quirks.json_schema == "masked" else ""


def _resolve_strict_flag(state: TranslationState, schema: Json, subject: str) -> bool:
    """Return whether `schema` can be sent as strict. If not, record a note that names `subject`."""
    if state.is_same_format or is_openai_strict(schema):
        return True
    state.add_note(f"{subject} was sent as not strict, as its schema is outside what the provider enforces")
    return False
