"""Reduces a request to the bounded `Sample` that classification reads. Runs in the router."""

from collections.abc import Iterable, Sequence

from steproute.classifier.v1.classifier_pb2 import Sample
from steproute.common.v1 import conversation_pb2 as pb
from steproute.common.v1 import labels_pb2
from steproute.common.v1.annotations_pb2 import Annotations
from steproute_services.classification.follow_ups import is_follow_up
from steproute_services.classification.injected_context import strip_injected_context
from steproute_services.classification.steps.tools import has_coding_tool
from steproute_services.common.conversation import estimate_token_count, get_text, requires_tool_call

IMAGE_TOKENS = 1000
_SYSTEM, _USER, _TOOL = pb.ROLE_SYSTEM, pb.ROLE_USER, pb.ROLE_TOOL
_USER_HEAD_TAIL_CHARS = (4000, 1500)
_SYSTEM_HEAD_TAIL_CHARS = (4000, 500)
_MAX_TOOLS_CHARS = 4000
_MAX_TOOLS = 32
# A native block is often an encoded file, whose length says little about its tokens.
_MAX_NATIVE_BLOCK_BYTES = 16_000


class _ContentCounter:
    """Measures message parts, and counts the images and PDF pages among them."""

    __slots__ = ("image_count",)

    def __init__(self) -> None:
        self.image_count = 0

    def count_text_bytes(self, parts: Iterable[pb.Part]) -> int:
        """Return the size of the text in `parts`, and add their images to `image_count`."""
        size = 0
        for part in parts:
            match part.WhichOneof("content"):
                case "text":
                    size += _count_utf8_bytes(part.text)
                case "image":
                    self.image_count += 1
                case "document" if part.document.HasField("text"):
                    size += _count_utf8_bytes(part.document.text)
                case "document":
                    self.image_count += part.document.page_count or 1  # a model sees each page as an image
                case "tool_call":
                    call = part.tool_call
                    size += len(call.name) + _count_utf8_bytes(call.arguments_json)
                case "tool_result":
                    size += _count_utf8_bytes(part.tool_result.text) or self.count_text_bytes(part.tool_result.parts)
                case "reasoning":
                    size += _count_utf8_bytes(part.reasoning.text)
                case "refusal":
                    size += _count_utf8_bytes(part.refusal)
                case "native_block":
                    size += min(len(part.native_block.json), _MAX_NATIVE_BLOCK_BYTES)
        return size


def build_sample(prompt: pb.Prompt, annotations: Annotations, *, streaming: bool) -> Sample:
    """Return a sample of at most about 14,000 characters, with token estimates, in one pass over `prompt`."""
    counter = _ContentCounter()
    system_texts: list[str] = []
    boilerplate_bytes = conversation_bytes = trailing_bytes = injected_bytes = turn_count = user_turn_count = 0
    user_text: str | None = None
    first_follow_up = ""
    continuation = has_injected_message = False
    messages = prompt.messages[::-1]
    # In reverse order. `trailing_bytes` counts what follows the labelled message, such as tool results and "go on".
    for message in messages:
        role, text = message.role, message.text
        image_count = counter.image_count
        size = (
            (len(text) if text.isascii() else message.ByteSize())
            if text
            else counter.count_text_bytes(message.parts[:])
        )
        if role in (_USER, _SYSTEM):
            raw_text = text or get_text(message)
            if (text := strip_injected_context(raw_text)) is not raw_text:
                removed_bytes = size if message.text else _count_text_part_bytes(message)
                removed_bytes -= _count_utf8_bytes(text)
                injected_bytes += removed_bytes
                size -= removed_bytes
                if not size and counter.image_count == image_count:
                    has_injected_message = True
                    continue
        if role == _SYSTEM:
            boilerplate_bytes += size
            system_texts.append(text)
            continue
        if user_text is None:
            if role == _USER:
                if is_follow_up(text):
                    first_follow_up, continuation = text, True
                elif text or not _has_tool_results(message):
                    user_text = text
            if user_text is None:
                trailing_bytes += size
                continue
        conversation_bytes += size
        turn_count += role != _TOOL
        user_turn_count += role == _USER

    if user_text is None:
        user_text, conversation_bytes, trailing_bytes = first_follow_up, trailing_bytes, 0
    if has_injected_message and user_turn_count == 1:
        turn_count = 1  # any earlier assistant turn only acknowledges the injected context
    open_tool_loop = _is_tool_loop_open(messages)
    sample = Sample(
        user_text=_truncate_middle(user_text, *_USER_HEAD_TAIL_CHARS),
        conversation_tokens=estimate_token_count(conversation_bytes),
        turns=turn_count,
        declared_class=annotations.step.kind,
    )
    if open_tool_loop or continuation:
        sample.open_tool_loop, sample.continuation = open_tool_loop, True
    if system_texts:
        sample.system_text = _truncate_middle("\n\n".join(reversed(system_texts)), *_SYSTEM_HEAD_TAIL_CHARS)
    capabilities = set(annotations.capabilities[:])
    if prompt.tools:
        capabilities.add(labels_pb2.CAPABILITY_TOOLS)
        boilerplate_bytes += _add_tools(sample, prompt)
    if prompt.HasField("json_output"):
        capabilities.add(labels_pb2.CAPABILITY_JSON_MODE)
        boilerplate_bytes += _count_utf8_bytes(prompt.json_output.schema_json)
    if counter.image_count:
        capabilities.add(labels_pb2.CAPABILITY_VISION)
    if streaming:
        capabilities.add(labels_pb2.CAPABILITY_STREAMING)
    if capabilities:
        sample.capabilities.extend(sorted(capabilities))
    sample.boilerplate_tokens = estimate_token_count(boilerplate_bytes)
    sample.input_tokens = (
        estimate_token_count(boilerplate_bytes + conversation_bytes + trailing_bytes + injected_bytes)
        + counter.image_count * IMAGE_TOKENS
    )
    return sample


def estimate_tokens(prompt: pb.Prompt) -> int:
    """Estimate input tokens as one per four UTF-8 bytes, plus `IMAGE_TOKENS` per image."""
    return build_sample(prompt, Annotations(), streaming=False).input_tokens


def _add_tools(sample: Sample, prompt: pb.Prompt) -> int:
    """Set the tool fields of `sample` from the callable tools, and return the size of all definitions in bytes."""
    definitions = [f"{tool.name} {tool.description} {tool.parameters_json}" for tool in prompt.tools[:]]
    choice = prompt.tool_choice
    if choice.mode != pb.TOOL_MODE_NONE:
        callable_definitions = (
            [definition for definition in definitions if definition.startswith(f"{choice.name} ")]
            if choice.name
            else definitions
        )
        tool_names = [definition[: definition.index(" ")] for definition in callable_definitions]
        sample.has_coding_tools = has_coding_tool(" ".join(tool_names)[:_MAX_TOOLS_CHARS])
        callable_definitions = callable_definitions[:_MAX_TOOLS]
        chars_per_tool = _MAX_TOOLS_CHARS // max(len(callable_definitions), 1)
        sample.tools_text = "\n".join([definition[:chars_per_tool] for definition in callable_definitions])
        sample.tool_required = requires_tool_call(choice)
    return sum(map(_count_utf8_bytes, definitions))


def _is_tool_loop_open(reversed_messages: Sequence[pb.Message]) -> bool:
    """Return whether a tool result follows the last assistant turn, whatever text comes after it."""
    for index, message in enumerate(reversed_messages):
        role = message.role
        if role == _TOOL or (not message.text and _has_tool_results(message)):
            return True
        if role == pb.ROLE_ASSISTANT and index:  # a final assistant message is a prefill
            break
    return False


def _count_text_part_bytes(message: pb.Message) -> int:
    return sum(_count_utf8_bytes(part.text) for part in message.parts[:])


def _has_tool_results(message: pb.Message) -> bool:
    return any(part.HasField("tool_result") for part in message.parts[:])


def _truncate_middle(text: str, head_chars: int, tail_chars: int) -> str:
    """Keep the head and tail of a long `text`. Underscores mark the cut, so a split word matches no keyword."""
    return text if len(text) <= head_chars + tail_chars else f"{text[:head_chars]}_\n_{text[-tail_chars:]}"


def _count_utf8_bytes(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode())
