"""The request encoder of the Messages format."""

from steproute.common.v1 import conversation_pb2 as pb
from steproute_services.common.conversation import requires_tool_call
from steproute_services.wire.egress.schemas import adapt_for_anthropic, count_optional_properties, iter_subschemas
from steproute_services.wire.egress.state import PLACEHOLDER_USER_TEXT, TranslationState
from steproute_services.wire.json_values import Json
from steproute_services.wire.messages.egress_history import MessagesHistory, build_text_block
from steproute_services.wire.messages.mappings import TOOL_MODE_NAMES, encode_cache_control

# `max_tokens` is required. This value is for a model whose own limit is unknown.
DEFAULT_OUTPUT_TOKENS = 8_192
MIN_THINKING_TOKENS = 1_024
MAX_CACHE_MARKERS = 4
MAX_STRICT_TOOLS_OF_ANY_MODEL = 256
# For a model with the quirk `small_schemas`.
MAX_STRICT_TOOLS = 20
MAX_OPTIONAL_PARAMETERS = 24
MAX_UNION_PARAMETERS = 16
THINKING_OFF_TYPES = ("disabled", "between_tools")
BINDING_BETA = "thinking-binding-controls-2026-08-01"


def encode_request(state: TranslationState) -> Json:
    prompt = state.request.prompt
    history = MessagesHistory(state)
    limit = state.request.output_limit or state.request.model_output_limit or DEFAULT_OUTPUT_TOKENS
    body: Json = {"model": state.request.upstream_id, "max_tokens": limit, "messages": history.turns}
    if prompt.tools:
        _add_tools(state, history, body)
    _add_thinking(state, history, body)
    if prompt.HasField("json_output"):
        _add_json_output(state, history, body)
    if strict_tools := [tool for tool in body.get("tools", ()) if tool.get("strict") and "input_schema" in tool]:
        _limit_strict_tools(state, strict_tools, body.get("output_config", {}).get("format", {}).get("schema", {}))
    if history.turns[-1]["role"] == "assistant":
        _handle_final_assistant_turn(state, history, body)
    if history.system:
        body["system"] = history.system
    if prompt.stop and (stop := state.select_stop_sequences()):
        body["stop_sequences"] = stop
    if prompt.HasField("cache"):
        body["cache_control"] = encode_cache_control(prompt.cache)
    if state.request.is_streamed:
        body["stream"] = True
    _limit_cache_markers([*body.get("tools", ()), *history.cache_marked_blocks, body])
    body = state.finalize_body(body)
    _normalize_thinking_fields(state, body)
    _add_sampling(state, body)
    return body


def _add_tools(state: TranslationState, history: MessagesHistory, body: Json) -> None:
    body["tools"] = [_encode_tool(state, tool) for tool in state.request.prompt.tools]
    choice = state.request.prompt.tool_choice
    tool_choice: Json = {"type": TOOL_MODE_NAMES.get(choice.mode, "auto")}
    if choice.name:
        tool_choice = {"type": "tool", "name": state.tool_ids.map_tool_name(choice.name)}
    if requires_tool_call(choice):
        if state.request.quirks.forced_tools == "without_thinking":
            state.disable_thinking("the model cannot be made to call a tool while it thinks")
        if not state.is_allowed(state.request.quirks.forced_tools):
            tool_description = f"the tool {tool_choice['name']}" if choice.name else "one of the tools"
            history.append_user_text(f"Answer by calling {tool_description}, and in no other way.")
            state.add_note("the tool call was requested in the prompt, as the model rejects a forced tool_choice")
            tool_choice = {"type": "auto"}
    if choice.single_call and tool_choice["type"] != "none":
        tool_choice["disable_parallel_tool_use"] = True
    if tool_choice != {"type": "auto"}:
        body["tool_choice"] = tool_choice


def _encode_tool(state: TranslationState, tool: pb.Tool) -> Json:
    encoded = state.merge_tool_fields({}, tool)
    if "type" not in encoded:
        encoded |= {"name": state.tool_ids.map_tool_name(tool.name), "input_schema": state.encode_tool_schema(tool)}
        if description := tool.description:
            encoded["description"] = description
        if tool.strict:
            encoded["strict"] = True
    if tool.HasField("cache"):
        encoded["cache_control"] = encode_cache_control(tool.cache)
    return encoded


class _SchemaQuota:
    """The optional properties and unions that a model enforces per request, shared by the output and strict tools."""

    def __init__(self, state: TranslationState) -> None:
        self._is_limited = state.request.quirks.small_schemas
        self._optional_count = self._union_count = 0

    def try_consume(self, schema: Json) -> bool:
        """Deduct `schema` from the quota and return True, or return False if it does not fit."""
        if not self._is_limited:
            return True
        optional_count, union_count = self._optional_count, self._union_count
        for node in iter_subschemas(schema):
            optional_count += count_optional_properties(node)
            union_count += "anyOf" in node or isinstance(node.get("type"), list)
        if fits := optional_count <= MAX_OPTIONAL_PARAMETERS and union_count <= MAX_UNION_PARAMETERS:
            self._optional_count, self._union_count = optional_count, union_count
        return fits


def _select_enforceable_schema(state: TranslationState, schema: Json | None, quota: _SchemaQuota) -> Json | None:
    """Return `schema` adapted for the provider and deducted from `quota`; None if it cannot be enforced."""
    if not (schema and state.can_enforce_schema()):
        return None
    adapted = schema if state.is_same_format else adapt_for_anthropic(schema)
    return adapted if adapted and quota.try_consume(adapted) else None


def _limit_strict_tools(state: TranslationState, strict_tools: list[Json], output_schema: Json) -> None:
    """Remove `strict` from the tools that exceed the model's limits, and record their names in a note."""
    quota = _SchemaQuota(state)
    quota.try_consume(output_schema)
    remaining_count = MAX_STRICT_TOOLS if state.request.quirks.small_schemas else MAX_STRICT_TOOLS_OF_ANY_MODEL
    non_strict_names = []
    for tool in strict_tools:
        if remaining_count and (schema := _select_enforceable_schema(state, tool["input_schema"], quota)):
            remaining_count -= 1
            tool["input_schema"] = schema
        else:
            del tool["strict"]
            non_strict_names.append(tool["name"])
    if non_strict_names:
        state.add_note(
            f"tools beyond the provider's schema limits were sent as not strict: {', '.join(non_strict_names)[:200]}"
        )


def _add_thinking(state: TranslationState, history: MessagesHistory, body: Json) -> None:
    setting, limit = state.resolve_thinking_setting(), body["max_tokens"]
    if isinstance(setting, int):
        if limit <= MIN_THINKING_TOKENS:
            state.disable_thinking(f"its minimum budget does not fit in {limit:,} output tokens")
        elif history.has_tool_loop_without_thinking():
            state.disable_thinking("the open tool loop began without it")
        else:
            requested_tokens = max(state.request.prompt.native.thinking_tokens or setting, MIN_THINKING_TOKENS)
            tokens = state.clamp_thinking_tokens(requested_tokens, limit, MIN_THINKING_TOKENS)
            body["thinking"] = {"type": "enabled", "budget_tokens": tokens}
    elif setting in THINKING_OFF_TYPES:
        body["thinking"] = {"type": setting}
    elif setting:
        body |= {"thinking": {"type": "adaptive"}, "output_config": {"effort": setting}}
    if history.has_thinking and state.request.quirks.binds_state and state.is_thinking and not isinstance(setting, int):
        # Agents trim their history and change their tools, which would otherwise fail the call.
        body["thinking"] = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
        betas = [beta.strip() for beta in state.headers.get("anthropic-beta", "").split(",")]
        state.headers["anthropic-beta"] = ",".join(dict.fromkeys(filter(None, [*betas, BINDING_BETA])))


def _add_json_output(state: TranslationState, history: MessagesHistory, body: Json) -> None:
    if schema := _select_enforceable_schema(state, state.parse_output_schema(), _SchemaQuota(state)):
        body.setdefault("output_config", {})["format"] = {"type": "json_schema", "schema": schema}
    else:
        history.system.append(build_text_block(state.fall_back_to_json_instruction()))


def _handle_final_assistant_turn(state: TranslationState, history: MessagesHistory, body: Json) -> None:
    """Keep a final assistant turn as a prefill if the model accepts one, and otherwise append a user turn."""
    last = history.turns[-1]["content"][-1]
    if last.get("type") != "text":
        return  # a paused turn of the provider's own tools, which it resumes
    if state.is_allowed(state.request.quirks.prefill) and "format" not in body.get("output_config", ()):
        last["text"] = last["text"].rstrip()
    else:
        history.append_user_text(PLACEHOLDER_USER_TEXT)
        state.add_placeholder_turn_note()


def _limit_cache_markers(owners: list[Json]) -> None:
    """Keep only the last `MAX_CACHE_MARKERS` markers, and lengthen any short TTL that precedes a long one."""
    marked = [owner for owner in owners if "cache_control" in owner]
    for owner in marked[:-MAX_CACHE_MARKERS]:
        del owner["cache_control"]
    precedes_long_ttl = False
    for owner in reversed(marked[-MAX_CACHE_MARKERS:]):
        if precedes_long_ttl:
            owner["cache_control"] = encode_cache_control(pb.CacheMarker(long_lived=True))
        precedes_long_ttl = owner["cache_control"] == encode_cache_control(pb.CacheMarker(long_lived=True))


def _normalize_thinking_fields(state: TranslationState, body: Json) -> None:
    """Default the thinking type or, if the model is not thinking, remove passed-through fields that require it."""
    if state.is_thinking:
        if "thinking" in body:
            body["thinking"].setdefault("type", "adaptive")
        return
    if kind := body.pop("thinking", {}).get("type"):
        body["thinking"] = {"type": kind}
    if edits := body.get("context_management", {}).get("edits"):
        body["context_management"]["edits"] = [edit for edit in edits if "clear_thinking" not in edit["type"]]


def _add_sampling(state: TranslationState, body: Json) -> None:
    state.apply_sampling_fields(body)
    if body.get("temperature", 0) > 1:
        body["temperature"] = 1
        state.add_note("the temperature was lowered to the provider's maximum, 1")
    if "temperature" in body and body.pop("top_p", 1) != 1:
        state.add_note("left out top_p, which the model rejects together with temperature")
