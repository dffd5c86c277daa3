"""Limits on the calls of tools that a provider runs and bills itself, for the worst case of a cap or a budget."""

from steproute.common.v1 import conversation_pb2 as pb
from steproute_services.common.usage import CHAT_SEARCH_FIELD
from steproute_services.wire.json_values import Json, parse_json_object

# The limit that a call under a cap or a budget gets if it set none.
DEFAULT_MAX_CALLS = 5
MAX_COUNTED_CALLS = 1_000_000
# Prefixes of the tool types that Messages limits by `max_uses`, and Responses by `max_tool_calls`.
MESSAGES_TOOL_TYPES = ("web_search", "web_fetch", "advisor")
RESPONSES_TOOL_TYPES = ("web_search", "file_search", "code_interpreter", "image_generation")
# Each of these fields can cause one further model invocation: a search, or a compaction.
SINGLE_CALL_FIELDS = (CHAT_SEARCH_FIELD, "context_management")


def count_max_hosted_calls(prompt: pb.Prompt) -> int:
    """Return the maximum number of hosted tool calls that `prompt` can cause after `limit_hosted_calls`."""
    native = prompt.native
    # A gRPC caller may send a hosted tool without listing it in `features`.
    if not (native.features or any(tool.native_json for tool in prompt.tools[:])):
        return 0
    tools = [parse_json_object(tool.native_json, "native_json") for tool in prompt.tools if tool.native_json]
    body = parse_json_object(native.fields_json or "{}", "fields_json") | {"tools": tools}
    count = sum(_get_limit(owner, field) for owner, field in _find_limit_fields(body, native.format))
    return min(count + sum(field in native.features for field in SINGLE_CALL_FIELDS), MAX_COUNTED_CALLS)


def limit_hosted_calls(body: Json, wire_format: pb.WireFormat.ValueType) -> list[str]:
    """Set each missing limit on hosted tool calls in a provider request's `body`, and return a note for each."""
    notes = []
    for owner, field in _find_limit_fields(body, wire_format):
        if owner.get(field) is None:
            owner[field] = DEFAULT_MAX_CALLS
            notes.append(f"{field} was set to {DEFAULT_MAX_CALLS}, as caps and budgets need a limit on hosted tools")
    return notes


def _find_limit_fields(body: Json, wire_format: pb.WireFormat.ValueType) -> list[tuple[Json, str]]:
    """Return each JSON object in `body` that can limit hosted tool calls, with the name of its limit field."""
    tools = body.get("tools") or ()
    if wire_format == pb.WIRE_FORMAT_MESSAGES:
        return [(tool, "max_uses") for tool in tools if str(tool.get("type")).startswith(MESSAGES_TOOL_TYPES)]
    is_hosted = any(str(tool.get("type")).startswith(RESPONSES_TOOL_TYPES) for tool in tools)
    return [(body, "max_tool_calls")] if is_hosted and wire_format == pb.WIRE_FORMAT_RESPONSES else []


def _get_limit(owner: Json, field: str) -> int:
    """Return `owner[field]`, or the default if it is missing or invalid. The provider rejects an invalid limit."""
    limit = owner.get(field)
    return int(limit) if isinstance(limit, int | float) and limit >= 0 else DEFAULT_MAX_CALLS
