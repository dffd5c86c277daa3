"""The request encoder of Gemini's generateContent format."""

from mimetypes import guess_type

from steproute.common.v1 import conversation_pb2 as pb
from steproute_services.common.conversation import get_text
from steproute_services.common.errors import build_invalid_request_error
from steproute_services.wire.documents import PDF_MEDIA_TYPE, format_text_document, is_pdf
from steproute_services.wire.egress.quirks import ThinkingSetting
from steproute_services.wire.egress.schemas import adapt_for_gemini
from steproute_services.wire.egress.state import PLACEHOLDER_USER_TEXT, TranslationState
from steproute_services.wire.egress.tools import encode_tool_arguments
from steproute_services.wire.json_values import Json, parse_json_object

TOOL_MODE_NAMES = {pb.TOOL_MODE_NONE: "NONE", pb.TOOL_MODE_REQUIRED: "ANY"}
# Google's placeholder for the signature of a call that another model made.
PLACEHOLDER_SIGNATURE = "skip_thought_signature_validator"
MIN_THINKING_TOKENS = 512


def build_resource_name(upstream_id: str) -> str:
    return upstream_id if "/" in upstream_id else f"models/{upstream_id}"


def encode_request(state: TranslationState) -> Json:
    prompt = state.request.prompt
    history = _GeminiHistory(state)
    body: Json = {"contents": history.contents}
    config: Json = {}
    if prompt.tools:
        _add_tools(state, body)
    if prompt.HasField("json_output") and (instruction := _add_json_output(state, config)):
        history.system.append({"text": instruction})
    if history.system:
        body["systemInstruction"] = {"parts": history.system}
    if state.request.output_limit:
        config["maxOutputTokens"] = state.request.output_limit
    if (thinking := state.resolve_thinking_setting()) is not None:
        if isinstance(thinking, int) and state.request.output_limit:
            thinking = _clamp_thinking_budget(state, thinking)
        config["thinkingConfig"] = {"thinkingBudget" if isinstance(thinking, int) else "thinkingLevel": thinking}
    if prompt.stop and (stop := state.select_stop_sequences()):
        config["stopSequences"] = stop
    state.apply_sampling_fields(config, top_p_field="topP")
    if config:
        body["generationConfig"] = config
    return state.finalize_body(body)


def _clamp_thinking_budget(state: TranslationState, tokens: int) -> ThinkingSetting:
    """Return a thinking budget below the output limit. Gemini accepts a larger one, and may then return no text."""
    if state.request.output_limit <= MIN_THINKING_TOKENS and "none" in state.request.quirks.thinking:
        state.disable_thinking(f"its minimum budget does not fit in {state.request.output_limit:,} output tokens")
        return state.request.quirks.thinking["none"]
    return state.clamp_thinking_tokens(tokens, state.request.output_limit, MIN_THINKING_TOKENS)


def _add_tools(state: TranslationState, body: Json) -> None:
    tools, choice = state.request.prompt.tools, state.request.prompt.tool_choice
    body["tools"] = [{"functionDeclarations": [_encode_function_declaration(state, tool) for tool in tools]}]
    calling_config: Json = {}
    if choice.name:
        calling_config = {"mode": "ANY", "allowedFunctionNames": [state.tool_ids.map_tool_name(choice.name)]}
    elif choice.mode in TOOL_MODE_NAMES:
        calling_config = {"mode": TOOL_MODE_NAMES[choice.mode]}
    elif any(tool.strict for tool in tools):
        calling_config = {"mode": "VALIDATED"}
    if calling_config:
        body["toolConfig"] = {"functionCallingConfig": calling_config}


def _encode_function_declaration(state: TranslationState, tool: pb.Tool) -> Json:
    declaration = {
        "name": state.tool_ids.map_tool_name(tool.name),
        "parametersJsonSchema": state.encode_tool_schema(tool),
    }
    if description := tool.description:
        declaration["description"] = description
    return state.merge_tool_fields(declaration, tool)


def _add_json_output(state: TranslationState, config: Json) -> str:
    """Set the JSON output fields in `config`, and return a system instruction, or "" if the schema is enforced."""
    if not state.can_enforce_schema():
        return state.fall_back_to_json_instruction()
    config["responseMimeType"] = "application/json"
    schema = state.parse_output_schema()
    if schema is None:
        return state.build_json_instruction()
    if adapted := adapt_for_gemini(schema):
        config["responseJsonSchema"] = adapted
        return ""
    return state.fall_back_to_json_instruction()


def _encode_document(document: pb.Document) -> Json:
    if document.url:
        return {"fileData": {"fileUri": document.url, "mimeType": PDF_MEDIA_TYPE}}
    if document.base64:
        return {"inlineData": {"mimeType": PDF_MEDIA_TYPE, "data": document.base64}}
    return {"text": format_text_document(document)}


class _GeminiHistory:
    """Builds `system` and `contents`. Roles alternate, and a turn's tool results share one content of their own."""

    def __init__(self, state: TranslationState) -> None:
        self._state = state
        self.system: list[Json] = []
        self.contents: list[Json] = []
        self._call_order: dict[str, int] = {}
        self._results: list[Json] = []
        self._user_parts: list[Json] = []
        """The user's content since the model's last turn."""
        for message in state.request.messages:
            self._add_message(message)
        self._end_user_turn()
        if not self.contents:
            self.system, self.contents = (
                [],
                [{"role": "user", "parts": self.system or [{"text": PLACEHOLDER_USER_TEXT}]}],
            )
        if self.contents[0]["role"] != "user":
            self.contents.insert(0, {"role": "user", "parts": [{"text": PLACEHOLDER_USER_TEXT}]})
        if self.contents[-1]["role"] != "user" and not state.is_allowed(state.request.quirks.prefill):
            self.contents.append({"role": "user", "parts": [{"text": PLACEHOLDER_USER_TEXT}]})
            state.add_placeholder_turn_note()

    def _add_message(self, message: pb.Message) -> None:
        role, text = message.role, message.text
        if native_json := message.native_json:
            self._state.drop_native_fields(native_json)
        if role != pb.ROLE_ASSISTANT:
            is_system_prompt = role == pb.ROLE_SYSTEM and not (self.contents or self._user_parts)
            destination = self.system if is_system_prompt else self._user_parts
            destination += [{"text": text}] if text else self._encode_parts(message)
        elif parts := [{"text": text}] if text else self._encode_parts(message):
            self._end_user_turn()
            contents = self.contents
            if contents and contents[-1]["role"] == "model":
                contents[-1]["parts"] += parts
            else:
                contents.append({"role": "model", "parts": parts})

    def _end_user_turn(self) -> None:
        if len(self._results) > 1:
            self._results.sort(key=lambda part: self._call_order[part["functionResponse"]["id"]])
        if self._results:
            self.contents.append({"role": "user", "parts": self._results})
            self._results = []
        if self._user_parts:
            self.contents.append({"role": "user", "parts": self._user_parts})
            self._user_parts = []

    def _encode_parts(self, message: pb.Message) -> list[Json]:
        """Return the parts of `message`, except tool results, which are buffered until the user turn ends."""
        parts: list[Json] = []
        reasoning_state: Json = {}
        is_first_call = True
        for part in message.parts[:]:
            match part.WhichOneof("content"):
                case "tool_call":
                    self._state.drop_native_fields(part.native_json)
                    if is_first_call and not reasoning_state and self._state.request.quirks.needs_state:
                        reasoning_state = {"thoughtSignature": PLACEHOLDER_SIGNATURE}
                    parts.append(reasoning_state | {"functionCall": self._encode_function_call(part.tool_call)})
                    reasoning_state, is_first_call = {}, False
                case "tool_result":
                    self._state.drop_native_fields(part.native_json)
                    result = part.tool_result
                    self._results.append({"functionResponse": self._encode_function_response(result)})
                    if result.parts:
                        parts += [
                            media
                            for result_part in result.parts
                            if not result_part.text and (media := self._encode_content_part(result_part))
                        ]
                case "reasoning":
                    if part.reasoning.format == pb.WIRE_FORMAT_GEMINI and part.reasoning.state_json:
                        reasoning_state = parse_json_object(part.reasoning.state_json, "reasoning.state_json")
                case _:
                    if content := self._encode_content_part(part):
                        parts.append(reasoning_state | content)
                        reasoning_state = {}
        return parts

    def _encode_function_call(self, call: pb.ToolCall) -> Json:
        call_id, name = self._state.tool_ids.map_call(call)
        self._call_order[call_id] = len(self._call_order)
        return {"id": call_id, "name": name, "args": encode_tool_arguments(call)}

    def _encode_function_response(self, result: pb.ToolResult) -> Json:
        call_id, name = self._state.tool_ids.map_result(result.call_id)
        if not name:
            raise build_invalid_request_error(f"The tool result {result.call_id[:80]!r} matches no earlier tool call.")
        # Always as text: a `$ref` key anywhere in an object would be rejected.
        return {"id": call_id, "name": name, "response": {"error" if result.is_error else "output": get_text(result)}}

    def _encode_content_part(self, part: pb.Part) -> Json | None:
        if text := part.text or part.refusal:
            return self._state.merge_native_fields({"text": text}, part.native_json)
        if part.HasField("native_block"):
            return self._state.parse_native_block(part.native_block)
        if part.HasField("document"):
            if part.document.name and is_pdf(part.document):
                self._state.drop_field("the PDF's name")
            return self._state.merge_native_fields(_encode_document(part.document), part.native_json)
        if not part.HasField("image"):
            return None
        image = part.image
        self._state.drop_image_detail(image)
        self._state.drop_native_fields(part.native_json)
        if image.url:
            media_type = image.media_type or guess_type(image.url.partition("?")[0])[0] or "image/jpeg"
            return {"fileData": {"fileUri": image.url, "mimeType": media_type}}
        return {"inlineData": {"mimeType": image.media_type, "data": image.base64}}
