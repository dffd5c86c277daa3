"""Hashes a prompt's prefix by its content, ignoring what clients change: cache markers, reasoning and text layout."""

from collections.abc import Sequence

from xxhash import xxh3_128

from steproute.common.v1 import conversation_pb2 as pb


class PrefixHasher:
    """Request prefixes in ascending order of length, as they are hashed incrementally."""

    def __init__(self, prompt: pb.Prompt) -> None:
        self._prompt = prompt
        self._messages = prompt.messages[:]
        self._prefix_hash: xxh3_128 | None = None
        self._hashed_count = 0

    def hash_prefix(self, message_count: int) -> str:
        """Return the hash of the tools and the first `message_count` messages."""
        fields: list[str] = []
        if self._prefix_hash is None:
            self._prefix_hash = xxh3_128()
            for tool in self._prompt.tools[:]:
                fields += (tool.name, tool.description, tool.parameters_json)
        for message in self._messages[self._hashed_count : message_count]:
            fields.append(chr(message.role))
            _append_content(fields, message.text, message.parts[:])
        self._hashed_count = message_count
        fields.append("")
        self._prefix_hash.update("\0".join(fields).encode())
        return self._prefix_hash.hexdigest()


def _append_content(fields: list[str], text: str, parts: Sequence[pb.Part]) -> None:
    if text:
        fields.append(text)
    for part in parts:
        match part.WhichOneof("content"):
            case "text":
                fields.append(part.text)
            case "tool_call":
                call = part.tool_call
                fields += (call.id, call.name, call.arguments_json)
            case "tool_result":
                result = part.tool_result
                fields.append(result.call_id)
                _append_content(fields, result.text, result.parts[:])
            case "image":
                fields.append(part.image.url or part.image.base64)
            case "native_block":
                fields.append(part.native_block.json)
            case "reasoning" | None:
                pass
            case kind:
                fields.append(str(getattr(part, kind)))
