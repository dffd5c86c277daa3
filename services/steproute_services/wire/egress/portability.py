"""Changes that let a provider of another format serve a request."""

from collections.abc import Sequence

from steproute.common.v1 import conversation_pb2 as pb
from steproute_services.common.conversation import list_all_parts
from steproute_services.wire.client_tools import ADDITIONAL_TOOLS
from steproute_services.wire.egress.request import ProviderRequest
from steproute_services.wire.features import EXTENDED_SAMPLING_FIELDS, PENALTY_FIELDS
from steproute_services.wire.json_values import try_parse_json_object

# The token estimate is low for code and for many languages, so the prompt is assumed to be up to this much longer.
ESTIMATE_MARGIN = 4 / 3
FRAMING_TOKENS = 256
MIN_FITTED_OUTPUT_TOKENS = 16


def get_tuning_field_names(request: ProviderRequest) -> dict[str, str]:
    """Return the provider's name for each field of `TUNING_FIELDS` that it accepts from this caller."""
    match request.format:
        case pb.WIRE_FORMAT_CHAT:
            # A server's own fields are sent only if the caller wrote them for a Chat server.
            is_extended = request.quirks.extended_sampling and request.prompt.native.format == pb.WIRE_FORMAT_CHAT
            return {name: name for name in (*PENALTY_FIELDS, *(EXTENDED_SAMPLING_FIELDS if is_extended else ()))}
        case pb.WIRE_FORMAT_MESSAGES:
            return {"top_k": "top_k"}
        case pb.WIRE_FORMAT_GEMINI:
            return {"top_k": "topK"}
    return {}


def remove_hosted_tools(prompt: pb.Prompt) -> pb.Prompt:
    portable = pb.Prompt()
    portable.CopyFrom(prompt)
    del portable.tools[:]
    portable.tools.extend(tool for tool in prompt.tools if not tool.hosted)
    return portable


def replace_tool_references(messages: Sequence[pb.Message]) -> Sequence[pb.Message]:
    """Return `messages` with Anthropic's `tool_reference` blocks as text. Other formats define every tool at once."""
    if not any(part.HasField("native_block") for part in list_all_parts(messages)):
        return messages
    copies = pb.Prompt(messages=messages).messages
    for part in list_all_parts(copies):
        match try_parse_json_object(part.native_block.json):
            case {"type": "tool_reference", "tool_name": name}:
                part.text = f"The tool {name} is available."
    return copies


def remove_additional_tools_items(messages: Sequence[pb.Message]) -> Sequence[pb.Message]:
    """Return `messages` without the Responses items that declare tools, as `Prompt.tools` has those tools too."""
    return [message for message in messages if not _is_additional_tools_item(message)]


def _is_additional_tools_item(message: pb.Message) -> bool:
    if message.role != pb.ROLE_SYSTEM or len(message.parts) != 1 or not message.parts[0].HasField("native_block"):
        return False
    return (try_parse_json_object(message.parts[0].native_block.json) or {}).get("type") == ADDITIONAL_TOOLS


def fit_output_limit(request: ProviderRequest) -> int:
    """Return the output limit, lowered if the prompt leaves fewer tokens in the context window."""
    if request.free_output_tokens:
        return min(request.output_limit, request.free_output_tokens)
    window, input_tokens = request.context_window, request.estimated_input_tokens
    if not (window and input_tokens) or request.format == pb.WIRE_FORMAT_GEMINI:  # Gemini's window excludes the output
        return request.output_limit
    free_tokens = max(window - int(input_tokens * ESTIMATE_MARGIN) - FRAMING_TOKENS, (window - input_tokens) * 3 // 4)
    return min(request.output_limit, free_tokens) if free_tokens >= MIN_FITTED_OUTPUT_TOKENS else request.output_limit
