"""The request encoder of the Chat format."""

from steproute.common.v1 import conversation_pb2 as pb
from steproute_services.common.conversation import requires_tool_call
from steproute_services.wire.chat.mappings import REASONING_FIELD_KEY, encode_tool_call
from steproute_services.wire.documents import encode_openai_file, format_text_document, is_pdf
from steproute_services.wire.egress.openai import (
    ROLE_NAMES,
    encode_function,
    encode_json_format,
    encode_tool_result_text,
)
from steproute_services.wire.egress.state import TRANSLATED_CHAT_FIELDS, TranslationState
from steproute_services.wire.json_values import Json, build_image_url, parse_json_object
from steproute_services.wire.messages.mappings import encode_cache_control
from steproute_services.wire.openai_mappings import TOOL_MODE_NAMES


def encode_request(state: TranslationState) -> Json:
    prompt = state.request.prompt
    messages = _encode_messages(state)
    body: Json = {"model": state.request.upstream_id, "messages": messages}
    if prompt.tools:
        _add_tools(state, body)
    flat_format, instruction = encode_json_format(state)
    if flat_format:
        kind = flat_format.pop("type")
        body["response_format"] = {"type": kind, kind: flat_format} if flat_format else {"type": kind}
    if instruction:
        _add_system_instruction(messages, instruction)
    if state.request.output_limit:
        body[state.request.quirks.output_limit_field] = state.request.output_limit
    if (thinking := state.resolve_thinking_setting()) is not None:
        body["reasoning_effort"] = thinking
    if prompt.stop and (stop := state.select_stop_sequences()):
        body["stop"] = stop
    if state.request.is_streamed:
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    body = state.finalize_body(body)
    state.apply_sampling_fields(body)
    _adapt_fields(state, body)
    return body


def _adapt_fields(state: TranslationState, body: Json) -> None:
    """Rename or remove the fields of `body` that the server rejects."""
    quirks = state.request.quirks
    if "seed" in body:
        body[quirks.seed_field] = body.pop("seed")
    if state.thinking_budget == "none" != state.request.thinking_budget:
        # The caller's own switch would turn thinking on again.
        for name in TRANSLATED_CHAT_FIELDS:
            body.pop(name, None)
    removed = [name for name in quirks.rejected_fields if body.pop(name, None) is not None]
    if caller_fields := [name for name in removed if name != "stream_options"]:
        state.add_note(f"left out {', '.join(caller_fields)}, which the provider rejects")


def _add_tools(state: TranslationState, body: Json) -> None:
    condition = state.request.quirks.tools
    if condition == "without_thinking":
        state.disable_thinking("the model takes tools on Chat Completions only without it")
    if condition == "without_setting":
        if state.thinking_budget:
            state.add_note(
                f"thinking budget {state.thinking_budget} was left out, as Chat Completions rejects it with tools"
            )
        state.thinking_budget = None
    elif not state.is_allowed(condition):
        features = ", ".join(state.request.prompt.native.features)
        raise state.build_unsupported_error(
            f"tools together with {features}"
            if features
            else "tools on Chat Completions; connect it as a provider of kind openai"
        )
    body["tools"] = [
        {"type": "function", "function": state.merge_tool_fields(encode_function(state, tool), tool)}
        for tool in state.request.prompt.tools
    ]
    choice = state.request.prompt.tool_choice
    is_forced, forced_tools = requires_tool_call(choice), state.request.quirks.forced_tools
    if is_forced and forced_tools == "without_thinking":
        state.disable_thinking("the model cannot be made to call a tool while it thinks")
    if is_forced and not state.is_allowed(forced_tools):
        _add_system_instruction(body["messages"], state.fall_back_to_tool_instruction())
    elif choice.name:
        body["tool_choice"] = {"type": "function", "function": {"name": state.tool_ids.map_tool_name(choice.name)}}
    elif choice.mode:
        body["tool_choice"] = TOOL_MODE_NAMES[choice.mode]
    if choice.single_call:
        body["parallel_tool_calls"] = False


def _encode_messages(state: TranslationState) -> list[Json]:
    messages: list[Json] = []
    # A tool message holds only text, so its images follow the last result as a user message.
    images: list[Json] = []
    for message in state.request.messages:
        role, text = message.role, message.text
        if not text and (parts := message.parts):
            encoded = (
                _encode_assistant_message(state, message)
                if role == pb.ROLE_ASSISTANT
                else _encode_input_message(state, message, messages, images)
            )
            if encoded is None:
                if message.native_json and len(parts) == 1 and parts[0].HasField("tool_result"):
                    messages[-1] = state.merge_native_fields(messages[-1], message.native_json)
                continue
        else:
            encoded = {"role": ROLE_NAMES[role], "content": text}
        if images:
            messages.append({"role": "user", "content": images})
            images = []
        if native_json := message.native_json:
            encoded = state.merge_native_fields(encoded, native_json)
        if role == pb.ROLE_ASSISTANT and messages and "tool_calls" in messages[-1]:
            _merge_assistant_messages(messages[-1], encoded)
        else:
            messages.append(encoded)
    if images:
        messages.append({"role": "user", "content": images})
    return _merge_system_messages(messages) if state.request.quirks.single_system else messages


def _encode_input_message(
    state: TranslationState, message: pb.Message, messages: list[Json], images: list[Json]
) -> Json | None:
    """Encode a non-assistant message: append its tool results to `messages` and their media to `images`.

    Return the remaining content as a message, or None if there is none.
    """
    content = []
    for part in message.parts[:]:
        if part.HasField("tool_result"):
            result = part.tool_result
            state.drop_native_fields(part.native_json)
            text = encode_tool_result_text(result)
            messages.append(
                {"role": "tool", "tool_call_id": state.tool_ids.map_result(result.call_id)[0], "content": text}
            )
            if result.parts:
                images += [
                    content_part
                    for result_part in result.parts
                    if not result_part.text and (content_part := _encode_content_part(state, result_part))
                ]
        elif content_part := _encode_content_part(state, part):
            content.append(content_part)
    return {"role": ROLE_NAMES[message.role], "content": _simplify_content(content)} if content else None


def _encode_assistant_message(state: TranslationState, message: pb.Message) -> Json | None:
    content, calls, reasoning_texts = [], [], []
    call_state: Json = {}
    quirks = state.request.quirks
    reasoning_field = quirks.reasoning_field
    for part in message.parts[:]:
        kind = part.WhichOneof("content")
        if kind == "tool_call":
            call = part.tool_call
            encoded_call = encode_tool_call(*state.tool_ids.map_call(call), call.arguments_json or "{}")
            calls.append(
                state.merge_native_fields(call_state | encoded_call if call_state else encoded_call, part.native_json)
            )
            call_state = {}
        elif kind == "reasoning" and part.reasoning.format == pb.WIRE_FORMAT_CHAT:
            reasoning_texts.append(part.reasoning.text)
            call_state = parse_json_object(part.reasoning.state_json or "{}", "reasoning.state_json")
            if (arrival_field := call_state.pop(REASONING_FIELD_KEY, None)) in ("reasoning", "reasoning_content"):
                reasoning_field = arrival_field
        elif content_part := _encode_content_part(state, part):
            content.append(content_part)
    if not calls:
        return {"role": "assistant", "content": _simplify_content(content)} if content else None
    encoded = {"role": "assistant", "content": _simplify_content(content) if content else None, "tool_calls": calls}
    if quirks.reasoning_field != "none" and (any(reasoning_texts) or quirks.needs_state):
        encoded[reasoning_field] = "".join(reasoning_texts)
    return encoded


def _encode_content_part(state: TranslationState, part: pb.Part) -> Json | None:
    content_part: Json
    if text := part.text or part.refusal:
        content_part = {"type": "text", "text": text}
    elif part.HasField("image"):
        image = state.validate_image(part.image)
        detail = {"detail": image.detail} if image.detail else {}
        content_part = {"type": "image_url", "image_url": {"url": build_image_url(image), **detail}}
    elif part.HasField("document"):
        document = part.document
        if document.url:
            raise state.build_unsupported_error("a document by URL on Chat Completions")
        content_part = (
            {"type": "file", "file": encode_openai_file(document)}
            if is_pdf(document)
            else {"type": "text", "text": format_text_document(document)}
        )
    elif part.HasField("native_block"):
        return state.parse_native_block(part.native_block)
    else:
        return None
    if part.HasField("cache") and state.request.quirks.cache_markers:
        content_part["cache_control"] = encode_cache_control(part.cache)
    return state.merge_native_fields(content_part, part.native_json)


def _simplify_content(content: list[Json]) -> str | list[Json]:
    """Return `content` as one string if it is only text, which is all that some servers read."""
    if all(content_part.keys() == {"type", "text"} for content_part in content):
        return "\n".join([content_part["text"] for content_part in content])
    return content


def _to_content_parts(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _merge_assistant_messages(earlier: Json, later: Json) -> None:
    """Merge `later` into `earlier`, as no message may come between tool calls and their results."""
    if later["content"]:
        earlier["content"] = content = _to_content_parts(earlier["content"] or [])
        content += _to_content_parts(later["content"])
    earlier["tool_calls"] += later.get("tool_calls", ())


def _add_system_instruction(messages: list[Json], instruction: str) -> None:
    if messages and messages[0]["role"] == "system":
        messages[0]["content"] = _simplify_content(
            [*_to_content_parts(messages[0]["content"]), *_to_content_parts(instruction)]
        )
    else:
        messages.insert(0, {"role": "system", "content": instruction})


def _merge_system_messages(messages: list[Json]) -> list[Json]:
    """Return `messages` with the leading system messages merged into one, and later ones given the user role."""
    system_count = next((index for index, message in enumerate(messages) if message["role"] != "system"), len(messages))
    conversation = [
        message | {"role": "user"} if message["role"] == "system" else message for message in messages[system_count:]
    ]
    content = [
        content_part for message in messages[:system_count] for content_part in _to_content_parts(message["content"])
    ]
    return [{"role": "system", "content": _simplify_content(content)}, *conversation] if system_count else conversation
