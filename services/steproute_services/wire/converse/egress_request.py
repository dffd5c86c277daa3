"""The request encoder of the Converse format."""

from steproute.common.v1 import conversation_pb2 as pb
from steproute_services.common.conversation import requires_tool_call
from steproute_services.wire.converse.egress_history import ConverseHistory
from steproute_services.wire.egress.state import TranslationState
from steproute_services.wire.json_values import Json

MAX_TEMPERATURE = 1


def encode_request(state: TranslationState) -> Json:
    prompt = state.request.prompt
    history = ConverseHistory(state)
    body: Json = {"messages": history.turns}
    if tool_config := _encode_tool_config(state, history):
        body["toolConfig"] = tool_config
    if prompt.HasField("json_output"):
        history.system.append({"text": state.fall_back_to_json_instruction()})
    if history.system:
        body["system"] = history.system
    if effort := state.resolve_thinking_setting():
        body["additionalModelRequestFields"] = {"reasoning_effort": effort}
    if inference_config := _encode_inference_config(state):
        body["inferenceConfig"] = inference_config
    return state.finalize_body(body)


def _encode_inference_config(state: TranslationState) -> Json:
    config: Json = {}
    if state.request.output_limit:
        config["maxTokens"] = state.request.output_limit
    if state.request.prompt.stop and (stop := state.select_stop_sequences()):
        config["stopSequences"] = stop
    state.apply_sampling_fields(config, top_p_field="topP")
    if config.get("temperature", 0) > MAX_TEMPERATURE:
        config["temperature"] = MAX_TEMPERATURE
        state.add_note(f"the temperature was lowered to the provider's maximum, {MAX_TEMPERATURE}")
    return config


def _encode_tool_config(state: TranslationState, history: ConverseHistory) -> Json | None:
    """Return the `toolConfig`, and append to `history.system` any tool choice that Converse cannot express."""
    prompt, choice = state.request.prompt, state.request.prompt.tool_choice
    if choice.mode == pb.TOOL_MODE_NONE or not prompt.tools:
        if not history.called_tools:
            return None
        # Converse has no tool choice "none", and rejects a history with tool calls unless tools are declared.
        history.system.append({"text": "Do not call any tool."})
        state.add_note("the prompt says to call no tool, as the provider has no tool_choice none")
    tools = prompt.tools or [pb.Tool(name=name) for name in history.called_tools]
    config: Json = {"tools": [{"toolSpec": _encode_tool(state, tool)} for tool in tools]}
    if choice.single_call:
        state.drop_field("parallel_tool_calls")
    if any(tool.strict for tool in tools):
        state.add_note("strict tools were sent as not strict")
    if prompt.tools and requires_tool_call(choice):
        name = choice.name and state.tool_ids.map_tool_name(choice.name)
        if state.is_allowed(state.request.quirks.forced_tools):
            config["toolChoice"] = {"tool": {"name": name}} if name else {"any": {}}
        else:
            history.system.append({"text": state.fall_back_to_tool_instruction()})
    return config


def _encode_tool(state: TranslationState, tool: pb.Tool) -> Json:
    spec = {"name": state.tool_ids.map_tool_name(tool.name), "inputSchema": {"json": state.encode_tool_schema(tool)}}
    if tool.description:
        spec["description"] = tool.description
    return state.merge_tool_fields(spec, tool)
