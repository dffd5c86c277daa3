"""The request encoder of the Responses format. Nothing is stored at the provider, so each request has all turns."""

from steproute.common.v1 import conversation_pb2 as pb
from steproute_services.wire.client_tools import ADDITIONAL_TOOLS, strip_grammar
from steproute_services.wire.documents import encode_openai_file, format_text_document, is_pdf
from steproute_services.wire.egress.openai import (
    ROLE_NAMES,
    encode_function,
    encode_json_format,
    encode_tool_result_text,
)
from steproute_services.wire.egress.state import TranslationState
from steproute_services.wire.json_values import Json, build_image_url, parse_json_object
from steproute_services.wire.openai_mappings import MIN_OUTPUT_TOKENS, TOOL_MODE_NAMES
from steproute_services.wire.responses.mappings import encode_function_call

MAX_CACHE_MARKERS = 4
ENCRYPTED_REASONING = "reasoning.encrypted_content"
# The content types of a message. Any other native block is an item of its own.
CONTENT_PREFIXES = ("input_", "output_text")


def encode_request(state: TranslationState) -> Json:
    prompt = state.request.prompt
    body: Json = {"model": state.request.upstream_id, "store": False}
    custom_tools = _add_tools(state, body) if prompt.tools else set()
    body["input"] = items = _InputItemEncoder(state, custom_tools).encode_items()
    flat_format, instruction = encode_json_format(state)
    if flat_format:
        body["text"] = {"format": flat_format}
    if instruction:
        # After the system prompt, which stays first so that its cached prefix is shared.
        system_count = next((index for index, item in enumerate(items) if item.get("role") != "system"), len(items))
        items.insert(system_count, {"role": "system", "content": instruction})
    if state.request.output_limit:
        body["max_output_tokens"] = max(state.request.output_limit, MIN_OUTPUT_TOKENS)
        if state.request.output_limit < MIN_OUTPUT_TOKENS:
            state.add_note(f"the output limit was raised to the provider's minimum, {MIN_OUTPUT_TOKENS} tokens")
    if (thinking := state.resolve_thinking_setting()) is not None:
        body["reasoning"] = {"effort": thinking}
    if state.request.quirks.cache_markers:
        if state.request.is_one_off:
            body["prompt_cache_options"] = {"mode": "explicit"}
        elif prompt.cache.long_lived:
            body["prompt_cache_options"] = {"ttl": "12h"}
    if prompt.stop:
        state.set_local_stop_sequences(prompt.stop)
    if state.request.is_streamed:
        body["stream"] = True
    body = state.finalize_body(body)
    if state.is_thinking:
        body["include"] = list(dict.fromkeys([*map(str, body.get("include", ())), ENCRYPTED_REASONING]))
    elif not state.request.quirks.thinking:
        body.pop("reasoning", None)
    state.apply_sampling_fields(body)
    return body


def _add_tools(state: TranslationState, body: Json) -> set[str]:
    """Add the prompt's tools to `body`, and return the names of the custom tools, which take free text."""
    tools = [_encode_tool(state, tool) for tool in state.request.prompt.tools]
    if top_level_tools := [tool for tool in tools if ADDITIONAL_TOOLS not in tool]:
        body["tools"] = _group_by_namespace(top_level_tools)
    custom_tools = {tool["name"] for tool in tools if tool["type"] == "custom"}
    choice = state.request.prompt.tool_choice
    if choice.name:
        name = state.tool_ids.map_tool_name(choice.name)
        body["tool_choice"] = {"type": "custom" if name in custom_tools else "function", "name": name}
    elif choice.mode:
        body["tool_choice"] = TOOL_MODE_NAMES[choice.mode]
    if choice.single_call:
        body["parallel_tool_calls"] = False
    return custom_tools


def _group_by_namespace(tools: list[Json]) -> list[Json]:
    """Restore the namespaces that the ingress flattened for other providers."""
    grouped = []
    members: dict[str, list[Json]] = {}
    for tool in tools:
        if namespace := tool.pop("namespace", None):
            if namespace["name"] not in members:
                grouped.append({"type": "namespace", **namespace, "tools": members.setdefault(namespace["name"], [])})
            members[namespace["name"]].append(tool)
        else:
            grouped.append(tool)
    return grouped


def _encode_tool(state: TranslationState, tool: pb.Tool) -> Json:
    native = state.merge_tool_fields({}, tool)
    kind = native.get("type", "function")
    if kind == "function":
        # `strict` defaults to true here, which makes the model fill in optional arguments.
        return native | {"type": kind, "strict": False} | encode_function(state, tool)
    if kind == "custom":
        description = strip_grammar(tool.description)
        return native | {"name": state.tool_ids.map_tool_name(tool.name), "description": description}
    return native


class _InputItemEncoder:
    def __init__(self, state: TranslationState, custom_tools: set[str]) -> None:
        self._state = state
        self._custom_tools = custom_tools
        self._custom_calls: set[str] = set()
        self._items: list[Json] = []
        self._cache_marked_parts: list[Json] = []

    def encode_items(self) -> list[Json]:
        items = self._items
        for message in self._state.request.messages:
            if message.parts:
                self._add_parts(message)
            else:
                item = {"role": ROLE_NAMES[message.role], "content": message.text}
                items.append(self._state.merge_native_fields(item, native) if (native := message.native_json) else item)
        for content_part in self._cache_marked_parts[:-MAX_CACHE_MARKERS]:
            del content_part["prompt_cache_breakpoint"]
        return items

    def _add_parts(self, message: pb.Message) -> None:
        state, items, role = self._state, self._items, ROLE_NAMES[message.role]
        fields = state.merge_native_fields({"role": role}, message.native_json)
        open_message: Json | None = None
        # The provider rejects a reasoning item unless the item that it produced follows.
        reasoning: list[Json] = []
        for part in message.parts[:]:
            kind = part.WhichOneof("content")
            if kind == "reasoning":
                if part.reasoning.format == pb.WIRE_FORMAT_RESPONSES and part.reasoning.state_json:
                    reasoning_state = parse_json_object(part.reasoning.state_json, "reasoning.state_json")
                    if "phase" in reasoning_state:
                        fields = fields | {"phase": reasoning_state["phase"]}
                    else:
                        reasoning.append(reasoning_state)
                continue
            if kind == "tool_call":
                item = self._encode_tool_call(part)
            elif kind == "tool_result":
                item = self._encode_tool_result(part)
            elif role == "assistant" and (text := part.text or part.refusal):
                item = fields | {"content": text}
            elif (item := self._encode_content_part(part) or {}) and str(item.get("type")).startswith(CONTENT_PREFIXES):
                if items and items[-1] is open_message:
                    open_message["content"].append(item)
                    continue
                item = open_message = fields | {"content": [item]}
            if item:
                items += reasoning
                items.append(item)
                reasoning.clear()

    def _encode_tool_call(self, part: pb.Part) -> Json:
        call = part.tool_call
        call_id, name = self._state.tool_ids.map_call(call)
        native = self._state.merge_native_fields({}, part.native_json)
        if name in self._custom_tools or native.get("type") == "custom_tool_call":
            self._custom_calls.add(call_id)
            text = parse_json_object(call.arguments_json, "A custom tool's input").get("input", "")
            item = {"type": "custom_tool_call", "call_id": call_id, "name": name, "input": str(text)}
        else:
            item = encode_function_call(call_id, name, call.arguments_json or "{}")
        return native | item if native else item

    def _encode_tool_result(self, part: pb.Part) -> Json:
        result = part.tool_result
        call_id = self._state.tool_ids.map_result(result.call_id)[0]
        output: str | list[Json] = encode_tool_result_text(result)
        if (parts := result.parts) and (
            media := [
                content_part
                for result_part in parts
                if not result_part.text and (content_part := self._encode_content_part(result_part))
            ]
        ):
            output = [{"type": "input_text", "text": output}, *media] if output else media
        kind = "custom_tool_call_output" if call_id in self._custom_calls else "function_call_output"
        return self._state.merge_native_fields({"type": kind, "call_id": call_id, "output": output}, part.native_json)

    def _encode_content_part(self, part: pb.Part) -> Json | None:
        state = self._state
        content_part: Json
        if text := part.text or part.refusal:
            content_part = {"type": "input_text", "text": text}
        elif part.HasField("image"):
            image = state.validate_image(part.image)
            content_part = {
                "type": "input_image",
                "image_url": build_image_url(image),
                "detail": image.detail or "auto",
            }
        elif part.HasField("document"):
            content_part = (
                {"type": "input_file", **encode_openai_file(part.document)}
                if is_pdf(part.document)
                else {"type": "input_text", "text": format_text_document(part.document)}
            )
        else:
            return state.parse_native_block(part.native_block) if part.HasField("native_block") else None
        content_part = state.merge_native_fields(content_part, part.native_json)
        if part.HasField("cache") and state.request.quirks.cache_markers:
            content_part["prompt_cache_breakpoint"] = {"mode": "explicit"} | (
                {"ttl": "12h"} if part.cache.long_lived else {}
            )
            self._cache_marked_parts.append(content_part)
        return content_part
