"""Accessors for messages, and assembly of streamed deltas into parts."""

from collections.abc import Iterable, Sequence

from steproute.common.v1.conversation_pb2 import TOOL_MODE_REQUIRED, Delta, Message, Part, ToolChoice, ToolResult

BYTES_PER_TOKEN = 4
# The shortest TTL of the providers' prompt caches.
PROMPT_CACHE_TTL_SECONDS = 300


def estimate_token_count(byte_count: int) -> int:
    """Estimate the token count of a text of `byte_count` bytes, rounding up."""
    return -(-byte_count // BYTES_PER_TOKEN)


def requires_tool_call(choice: ToolChoice) -> bool:
    return choice.mode == TOOL_MODE_REQUIRED or bool(choice.name)


def list_all_parts(messages: Sequence[Message]) -> list[Part]:
    """Return the parts of `messages`, followed by the parts nested in their tool results."""
    message_parts = [part for message in messages[:] for part in message.parts[:]]
    return message_parts + [
        nested_part
        for part in message_parts
        if part.HasField("tool_result")
        for nested_part in part.tool_result.parts[:]
    ]


def get_parts(content: Message | ToolResult) -> Sequence[Part]:
    """Return the parts of `content`, expanding the `text` shorthand into one part."""
    text = content.text
    return [Part(text=text)] if text else content.parts


def get_text(content: Message | ToolResult) -> str:
    """Return the `text` shorthand of `content`, or else its text parts joined by newlines."""
    return content.text or join_text(content.parts, "\n")


def join_text(parts: Iterable[Part], separator: str = "") -> str:
    return separator.join([text for part in parts if (text := part.text)])


class PartCollector:
    """Merges a stream's deltas into complete parts, in time linear in their size."""

    def __init__(self) -> None:
        self._fragments: dict[int, list[Part]] = {}

    def add(self, deltas: Iterable[Delta]) -> None:
        for delta in deltas:
            self._fragments.setdefault(delta.index, []).append(delta.part)

    def build_parts(self) -> list[Part]:
        return [
            fragments[0] if len(fragments) == 1 else _merge_fragments(fragments)
            for fragments in self._fragments.values()
        ]


def _merge_fragments(fragments: list[Part]) -> Part:
    part = Part()
    for fragment in fragments:
        part.MergeFrom(fragment)
    set_streamed_text(part, "".join([get_streamed_text(fragment) for fragment in fragments]))
    return part


def get_streamed_text(part: Part) -> str:
    """Return the field of `part` that deltas append to: text, tool call arguments, reasoning text or refusal."""
    return part.text or part.tool_call.arguments_json or part.reasoning.text or part.refusal


def set_streamed_text(part: Part, text: str) -> None:
    """Set the field that `get_streamed_text` reads. A part of any other kind is left unchanged."""
    match part.WhichOneof("content"):
        case "text":
            part.text = text
        case "refusal":
            part.refusal = text
        case "reasoning":
            part.reasoning.text = text
        case "tool_call":
            part.tool_call.arguments_json = text
