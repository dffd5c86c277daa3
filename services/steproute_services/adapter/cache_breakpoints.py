"""Finds the prefixes of a prompt that another request may share, and writes cache markers after them."""

from collections.abc import Iterable
from copy import copy
from typing import NamedTuple

from xxhash import xxh3_128

from steproute.common.v1 import conversation_pb2 as pb
from steproute_services.common.conversation import get_parts, list_all_parts
from steproute_services.wire.egress.request import ProviderRequest
from steproute_services.wire.json_values import try_parse_json_object

type Position = tuple[int, int]
"""The index of a message, and of a part in it."""

# The message index of a position whose second index is a tool's.
TOOLS_INDEX = -1
# The content after which a format accepts a marker, besides text.
MARKABLE_CONTENT = {pb.WIRE_FORMAT_MESSAGES: ("tool_result", "image", "document")}


class Prefix(NamedTuple):
    digest: bytes
    position: Position | None
    """The last position in the prefix that accepts a marker."""


class PromptPrefixes(NamedTuple):
    shared: list[Prefix]
    """In ascending length: the tools, the system prompt, and all but the last part, such as a question."""
    previous_turn: Prefix | None
    """All that precedes the last assistant turn, which was the whole prompt of a conversation's previous request."""
    whole: Prefix


def has_cache_markers(prompt: pb.Prompt) -> bool:
    return (
        prompt.HasField("cache")
        or any(tool.HasField("cache") for tool in prompt.tools[:])
        or any(
            part.HasField("cache") or '"cache_control"' in part.native_block.json
            for part in list_all_parts(prompt.messages)
        )
    )


def compute_prefixes(
    prompt: pb.Prompt, wire_format: pb.WireFormat.ValueType, thinking: int, scope: bytes
) -> PromptPrefixes:
    """Return the prefixes of `prompt`. A digest covers `scope` and all that invalidates the provider's cache entry."""
    hasher = xxh3_128(scope)
    markable_content = MARKABLE_CONTENT.get(wire_format, ())
    for tool in prompt.tools[:]:
        hasher.update(tool.SerializeToString())
    position = _find_tools_position(prompt) if wire_format == pb.WIRE_FORMAT_MESSAGES else None
    tools = before_last_part = Prefix(hasher.digest(), position)
    hasher.update(prompt.json_output.SerializeToString())
    system = previous_turn = None
    previous_role = pb.ROLE_SYSTEM
    for message_index, message in enumerate(prompt.messages[:]):
        role = message.role
        if system is None and role != pb.ROLE_SYSTEM:
            system = Prefix(hasher.digest(), position)
            hasher.update(b"%d%b" % (thinking, prompt.tool_choice.SerializeToString()))
        if role == pb.ROLE_ASSISTANT != previous_role:
            previous_turn = Prefix(hasher.digest(), position)
        previous_role = role
        parts = get_parts(message)[:]
        # Restored reasoning shifts an assistant turn's parts, and Chat joins a message's text parts only if unmarked.
        is_markable = role != pb.ROLE_ASSISTANT and (wire_format != pb.WIRE_FORMAT_CHAT or len(parts) == 1)
        for part_index, part in enumerate(parts):
            before_last_part = Prefix(hasher.digest(), position)
            hasher.update(b"%d%b" % (role, part.SerializeToString()))
            if is_markable and (part.text.strip() or part.WhichOneof("content") in markable_content):
                position = (message_index, part_index)
    shared = [prefix for prefix in (tools, system, before_last_part) if prefix and prefix.position]
    return PromptPrefixes(shared, previous_turn, Prefix(hasher.digest(), position))


def add_cache_markers(request: ProviderRequest, positions: Iterable[Position]) -> ProviderRequest:
    """Return a copy of `request` with a marker at each of `positions`. The messages of `request` are not changed."""
    prompt, messages = request.prompt, list(request.messages)
    for message_index, index in positions:
        if message_index == TOOLS_INDEX:
            prompt = copy(prompt)
            prompt.tools[index].cache.SetInParent()
        else:
            messages[message_index] = _mark_part(messages[message_index], index)
    return request._replace(prompt=prompt, messages=messages)


def _find_tools_position(prompt: pb.Prompt) -> Position | None:
    """Return the position of the last tool without `defer_loading`, with which Anthropic rejects a marker."""
    for index in reversed(range(len(prompt.tools))):
        if not (try_parse_json_object(prompt.tools[index].native_json or "{}") or {}).get("defer_loading"):
            return TOOLS_INDEX, index
    return None


def _mark_part(message: pb.Message, part_index: int) -> pb.Message:
    marked = pb.Message(role=message.role, parts=get_parts(message), native_json=message.native_json)
    marked.parts[part_index].cache.SetInParent()
    return marked
