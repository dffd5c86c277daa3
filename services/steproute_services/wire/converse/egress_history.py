"""A conversation in the Converse format: a separate system prompt, alternating roles, and tool results first."""

import re

from steproute.common.v1 import conversation_pb2 as pb
from steproute_services.common.conversation import get_text
from steproute_services.wire.documents import format_text_document
from steproute_services.wire.egress.state import PLACEHOLDER_USER_TEXT, TranslationState
from steproute_services.wire.egress.tools import encode_tool_arguments
from steproute_services.wire.json_values import Json, parse_json_object

MAX_CACHE_POINTS = 4
CACHE_POINT = {"cachePoint": {"type": "default"}}
# Converse rejects blank text, and a tool result needs content.
EMPTY_RESULT_TEXT = "(empty)"
PLACEHOLDER_ASSISTANT_TEXT = "Understood."


class ConverseHistory:
    def __init__(self, state: TranslationState) -> None:
        self._state = state
        self.system: list[Json] = []
        self.turns: list[Json] = []
        self.called_tools: dict[str, None] = {}
        """The names of the tools that the history calls, in order."""
        self._document_count = 0
        self._results: list[Json] = []
        self._user_blocks: list[Json] = []
        """The user's content since the model's last turn."""
        for message in state.request.messages:
            self._add_message(message)
        self._end_user_turn()
        if not self.turns:
            self._append_turn("user", self.system or [{"text": PLACEHOLDER_USER_TEXT}])
            self.system = []
        elif self.turns[0]["role"] != "user":
            self.turns.insert(0, {"role": "user", "content": [{"text": PLACEHOLDER_USER_TEXT}]})
        if self.turns[-1]["role"] != "user" and not state.is_allowed(state.request.quirks.prefill):
            self._append_turn("user", [{"text": PLACEHOLDER_USER_TEXT}])
            state.add_placeholder_turn_note()
        if state.request.quirks.cache_markers:
            self._finalize_cache_points()

    def _add_message(self, message: pb.Message) -> None:
        self._state.drop_native_fields(message.native_json)
        blocks = [{"text": text}] if (text := message.text).strip() else self._encode_parts(message)
        if message.role == pb.ROLE_ASSISTANT:
            if blocks:
                self._end_user_turn()
                self._append_turn("assistant", blocks)
        elif message.role == pb.ROLE_SYSTEM and not (self.turns or self._user_blocks):
            for block in blocks:
                (self.system if "text" in block or block is CACHE_POINT else self._user_blocks).append(block)
        else:
            self._user_blocks += blocks

    def _end_user_turn(self) -> None:
        block_types = {key for block in self._user_blocks for key in block} if self._document_count else ()
        if "document" in block_types and "text" not in block_types:  # Converse rejects a document without text.
            self._user_blocks.append({"text": PLACEHOLDER_USER_TEXT})
        self._append_turn("user", self._results)
        if self._results and self._user_blocks and self._state.request.quirks.isolated_results:
            self._append_turn("assistant", [{"text": PLACEHOLDER_ASSISTANT_TEXT}])
        self._append_turn("user", self._user_blocks)
        self._results, self._user_blocks = [], []

    def _append_turn(self, role: str, blocks: list[Json]) -> None:
        if self.turns and self.turns[-1]["role"] == role:
            self.turns[-1]["content"] += blocks
        elif blocks:
            self.turns.append({"role": role, "content": blocks})

    def _encode_parts(self, message: pb.Message) -> list[Json]:
        """Return the blocks of `message`, except tool results, which are buffered until the user turn ends."""
        state = self._state
        blocks: list[Json] = []
        for part in message.parts[:]:
            state.drop_native_fields(part.native_json)
            if part.HasField("tool_result"):
                for result_part in part.tool_result.parts:
                    state.drop_native_fields(result_part.native_json)
                self._results.append({"toolResult": self._encode_tool_result(part.tool_result)})
                # Most models accept only text inside a result.
                media = (inner for inner in part.tool_result.parts if not inner.HasField("text"))
                blocks += filter(None, map(self._encode_block, media))
            elif block := self._encode_block(part):
                blocks.append(block)
                if part.HasField("cache") and state.request.quirks.cache_markers and "text" in block:
                    blocks.append(CACHE_POINT)
        return blocks

    def _encode_block(self, part: pb.Part) -> Json | None:
        state = self._state
        match part.WhichOneof("content"):
            case "text" | "refusal" | None:
                return {"text": text} if (text := part.text or part.refusal).strip() else None
            case "tool_call":
                call_id, name = state.tool_ids.map_call(part.tool_call)
                self.called_tools[name] = None
                return {"toolUse": {"toolUseId": call_id, "name": name, "input": encode_tool_arguments(part.tool_call)}}
            case "image":
                image = state.validate_image(part.image)
                state.drop_image_detail(image)
                if image.url:
                    raise state.build_unsupported_error("an image URL; send the image inline")
                return {"image": {"format": image.media_type.removeprefix("image/"), "source": {"bytes": image.base64}}}
            case "document":
                return self._encode_document(part.document)
            case "reasoning":
                return _encode_reasoning(part.reasoning)
            case "native_block":
                return state.parse_native_block(part.native_block)
            case content_type:
                raise state.build_unsupported_error(f"{content_type} content")

    def _encode_document(self, document: pb.Document) -> Json:
        if document.url:
            raise self._state.build_unsupported_error("a document by URL; send the document inline")
        if not document.base64:
            return {"text": format_text_document(document)}
        # A name must be unique, and may hold only letters, digits, single spaces, hyphens and brackets.
        self._document_count += 1
        name = " ".join([*re.findall(r"[A-Za-z0-9-]+", document.name[:100]), f"({self._document_count})"])
        return {"document": {"format": "pdf", "name": name, "source": {"bytes": document.base64}}}

    def _encode_tool_result(self, result: pb.ToolResult) -> Json:
        text = text if (text := get_text(result)).strip() else EMPTY_RESULT_TEXT
        # Only some models accept the `status` field.
        content = [{"text": f"Error: {text}" if result.is_error else text}]
        return {"toolUseId": self._state.tool_ids.map_result(result.call_id)[0], "content": content}

    def _finalize_cache_points(self) -> None:
        """Add the prompt's own marker after final text, and keep only the last `MAX_CACHE_POINTS`."""
        contents = [self.system, *(turn["content"] for turn in self.turns)]
        if self._state.request.prompt.HasField("cache") and "text" in contents[-1][-1]:
            contents[-1].append(CACHE_POINT)
        owners = [content for content in contents for block in content if block is CACHE_POINT]
        for content in owners[:-MAX_CACHE_POINTS]:
            content.remove(CACHE_POINT)


def _encode_reasoning(reasoning: pb.Reasoning) -> Json | None:
    """Return the block for signed or redacted reasoning. Models that do not sign their reasoning reject it as input."""
    if reasoning.format != pb.WIRE_FORMAT_CONVERSE or not reasoning.state_json:
        return None
    fields = parse_json_object(reasoning.state_json, "reasoning.state_json")
    if "redactedContent" in fields:
        return {"reasoningContent": {"redactedContent": fields["redactedContent"]}}
    return {"reasoningContent": {"reasoningText": {"text": reasoning.text, "signature": fields["signature"]}}}
