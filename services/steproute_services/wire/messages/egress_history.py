"""A conversation in the Messages format: a separate system prompt, alternating roles, and tool results first."""

from steproute.common.v1 import conversation_pb2 as pb
from steproute_services.wire.documents import encode_anthropic_document
from steproute_services.wire.egress.state import PLACEHOLDER_USER_TEXT, TranslationState
from steproute_services.wire.egress.tools import encode_tool_arguments
from steproute_services.wire.json_values import Json
from steproute_services.wire.messages.mappings import encode_cache_control, encode_thinking_block

THINKING_TYPES = ("thinking", "redacted_thinking")


class MessagesHistory:
    def __init__(self, state: TranslationState) -> None:
        self._state = state
        self.system: list[Json] = []
        self.turns: list[Json] = []
        self.cache_marked_blocks: list[Json] = []
        """The blocks with a cache marker, in order."""
        self.has_thinking = False
        for message in state.request.messages:
            self._add_message(message)
        for turn in self.turns:
            if len(turn["content"]) > 1 and turn["role"] == "user":
                turn["content"].sort(key=lambda block: block.get("type") != "tool_result")
        if not self.turns:
            self.system, self.turns = (
                [],
                [{"role": "user", "content": self.system or [build_text_block(PLACEHOLDER_USER_TEXT)]}],
            )
        elif self.turns[0]["role"] != "user":
            self.turns.insert(0, {"role": "user", "content": [build_text_block(PLACEHOLDER_USER_TEXT)]})

    def append_user_text(self, text: str) -> None:
        self._append_blocks("user", [build_text_block(text)])

    def has_tool_loop_without_thinking(self) -> bool:
        """Return whether a tool loop is open whose first assistant turn has no thinking block."""
        first_turn = None
        for turn in reversed(self.turns):
            if turn["role"] == "assistant":
                first_turn = turn
            elif turn["content"] and turn["content"][0].get("type") != "tool_result":
                break
        return first_turn is not None and first_turn["content"][0].get("type") not in THINKING_TYPES

    def _add_message(self, message: pb.Message) -> None:
        role = message.role
        if text := message.text:
            blocks = [] if text.isspace() else [{"type": "text", "text": text}]
        else:
            blocks = [block for part in message.parts[:] if (block := self._encode_block(part))]
        state = self._state
        if role == pb.ROLE_SYSTEM and not self.turns:
            self.system += blocks
            state.drop_native_fields(message.native_json)
            return
        # A system message may have only settings, such as `output_config`.
        if not (blocks or (role == pb.ROLE_SYSTEM and message.native_json)):
            state.drop_native_fields(message.native_json)
            return
        if role != pb.ROLE_SYSTEM:
            self._append_blocks("assistant" if role == pb.ROLE_ASSISTANT else "user", blocks)
        elif state.is_same_format and not state.request.quirks.single_system:
            self.turns.append({"role": "system", "content": blocks})
        else:
            # Sent with the user role: some models reject a later system message, and others restrict its position.
            self._append_blocks("user", blocks)
            state.drop_native_fields(message.native_json)
            return
        if native_json := message.native_json:
            self.turns[-1] = state.merge_native_fields(self.turns[-1], native_json)

    def _append_blocks(self, role: str, blocks: list[Json]) -> None:
        turns = self.turns
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        elif blocks:
            turns.append({"role": role, "content": blocks})

    def _encode_block(self, part: pb.Part) -> Json | None:
        state = self._state
        block: Json
        match part.WhichOneof("content"):
            case "text" | "refusal" if (text := part.text or part.refusal) and not text.isspace():
                block = build_text_block(text)
            case "tool_call":
                call = part.tool_call
                call_id, name = state.tool_ids.map_call(call)
                block = {"type": "tool_use", "id": call_id, "name": name, "input": encode_tool_arguments(call)}
            case "tool_result":
                block = self._encode_tool_result(part.tool_result)
            case "image":
                state.drop_image_detail(part.image)
                block = {"type": "image", "source": _encode_image_source(state.validate_image(part.image))}
            case "document":
                block = encode_anthropic_document(part.document)
            case "reasoning" if part.reasoning.format == pb.WIRE_FORMAT_MESSAGES and part.reasoning.state_json:
                self.has_thinking = True
                return encode_thinking_block(part.reasoning)
            case "native_block":
                block = state.parse_native_block(part.native_block)
                if "cache_control" in block:
                    self.cache_marked_blocks.append(block)
                return block
            case _:
                return None
        if native_json := part.native_json:
            block = state.merge_native_fields(block, native_json)
        if part.HasField("cache"):
            block["cache_control"] = encode_cache_control(part.cache)
            self.cache_marked_blocks.append(block)
        return block

    def _encode_tool_result(self, result: pb.ToolResult) -> Json:
        block: Json = {"type": "tool_result", "tool_use_id": self._state.tool_ids.map_result(result.call_id)[0]}
        content = result.text or [inner for part in result.parts if (inner := self._encode_block(part))]
        if result.is_error:
            block["is_error"] = True
            content = content or "Error"
        if content and not (isinstance(content, str) and content.isspace()):
            block["content"] = content
        return block


def build_text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def _encode_image_source(image: pb.Image) -> Json:
    if image.url:
        return {"type": "url", "url": image.url}
    return {"type": "base64", "media_type": image.media_type, "data": image.base64}
