"""Identifies a call site by its system prompt's template, tools and response schema, or else its first message."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, islice
from typing import NamedTuple

from cachetools import FIFOCache
from xxhash import xxh3_64_hexdigest, xxh3_128_intdigest

from steproute.common.v1.conversation_pb2 import ROLE_SYSTEM, ROLE_USER, Message, Prompt
from steproute_services.classification.injected_context import strip_injected_context
from steproute_services.classification.templates.extraction import iter_instruction_lines
from steproute_services.classification.templates.masking import PLACEHOLDER, mask_variables
from steproute_services.classification.templates.vocabulary import LABEL_WORDS
from steproute_services.common.conversation import get_text
from steproute_services.common.step_ids import MESSAGE_FINGERPRINT_VERSION, SYSTEM_FINGERPRINT_VERSION

_HASH_CHARS = 12
_MAX_LABEL_WORD_COUNT = 3
_MAX_OPENING_CHARS = 200
_MAX_SCHEMA_CHARS = 16_000
_MAX_MESSAGE_CHARS = 600
_MAX_SYSTEM_CHARS = 32_000
_MAX_GENERIC_CHARS = 60
_MAX_INSTRUCTION_COUNT = 64
_OPENING_END = re.compile(r"[:\uff1a]|\n\n")
_SCHEMA_KEY = re.compile(r'"([^"\\]{1,80})"\s*:')
# Libraries send these by default, so they identify no call site.
_GENERIC_TEMPLATE = re.compile(r"you are an? (?:(?:helpful|friendly|\*) )*assistant")


class CallSite(NamedTuple):
    id: str
    """A readable label and a versioned hash."""
    template_fingerprint: str
    """The hash, unless it is of the first message, which may differ on every call."""


class _Template(NamedTuple):
    digest: str
    """Empty if the text identifies no call site."""
    label: str


_EMPTY_TEMPLATE = _Template("", "")
_system_templates = FIFOCache[int, _Template](10_000)
_mask_sentence = lru_cache(maxsize=4096)(mask_variables)


def compute_template_fingerprint(prompt: Prompt, messages: Sequence[Message]) -> str:
    """Return a hash of the system template, tool names and response schema; empty if `prompt` has none of them."""
    return _identify_system_call_site(prompt, messages).template_fingerprint


def identify_call_site(prompt: Prompt, messages: Sequence[Message]) -> CallSite:
    """Return the call site of `prompt`, whose messages are `messages`. It depends on nothing but the request."""
    call_site = _identify_system_call_site(prompt, messages)
    if call_site.id:
        return call_site
    first_text = ""
    for message in messages:
        if message.role == ROLE_USER and (first_text := strip_injected_context(get_text(message))):
            break
    return _identify_message_call_site(_truncate_middle(first_text, _MAX_MESSAGE_CHARS))


def _identify_system_call_site(prompt: Prompt, messages: Sequence[Message]) -> CallSite:
    system_texts = []
    for message in messages:
        if message.role != ROLE_SYSTEM:
            break
        system_texts.append(get_text(message))
    template = _EMPTY_TEMPLATE
    if system_texts:
        template = _get_system_template("\n\n".join(system_texts))
    tool_names = " ".join(sorted([tool.name for tool in prompt.tools[:]])) if prompt.tools else ""
    schema = prompt.json_output.schema_json[:_MAX_SCHEMA_CHARS] if prompt.HasField("json_output") else ""
    if tool_names or schema:
        schema_keys = " ".join(sorted(set(_SCHEMA_KEY.findall(schema))))
        label = template.label or ("tools" if tool_names else "schema")
        template = _Template(_hash_text(f"{template.digest}\0{tool_names}\0{schema_keys}"), label)
    return _build_system_call_site(template)


@lru_cache(maxsize=1024)
def _build_system_call_site(template: _Template) -> CallSite:
    if not template.digest:
        return CallSite("", "")
    return CallSite(f"{template.label or 'prompt'}.{SYSTEM_FINGERPRINT_VERSION}-{template.digest}", template.digest)


def _get_system_template(text: str) -> _Template:
    """Return the template of the system prompt `text`, cached under a hash of `text`, which may be large."""
    key = xxh3_128_intdigest(text.encode())
    if (template := _system_templates.get(key)) is None:
        template = _system_templates[key] = _build_system_template(text)
    return template


def _build_system_template(text: str) -> _Template:
    text = _truncate_middle(strip_injected_context(text).strip(), _MAX_SYSTEM_CHARS)
    instructions = islice(chain.from_iterable(iter_instruction_lines(text)), _MAX_INSTRUCTION_COUNT)
    template_text = "\n".join(dict.fromkeys(map(_mask_sentence, instructions))) or _mask_opening(text)
    if not text or (len(text) <= _MAX_GENERIC_CHARS and _GENERIC_TEMPLATE.fullmatch(template_text)):
        return _EMPTY_TEMPLATE
    return _Template(_hash_text(template_text), _build_label(template_text))


@lru_cache(maxsize=1024)
def _identify_message_call_site(text: str) -> CallSite:
    """Return the call site of a user message: its first line of instructions, with any role statement before it."""
    instructions: list[str] = []
    for line_instructions in iter_instruction_lines(text):
        instructions += line_instructions
        if not line_instructions[-1].startswith("You are "):
            break
    template_text = "\n".join(map(_mask_sentence, instructions[:_MAX_INSTRUCTION_COUNT])) or _mask_opening(text)
    return _build_message_call_site(template_text)


@lru_cache(maxsize=1024)
def _build_message_call_site(template_text: str) -> CallSite:
    label = _build_label(template_text) or "prompt"
    return CallSite(f"{label}.{MESSAGE_FINGERPRINT_VERSION}-{_hash_text(template_text)}", "")


def _mask_opening(text: str) -> str:
    """Return the template of a text with no recognized instruction: its opening, up to a colon or a blank line."""
    opening = text[:_MAX_OPENING_CHARS]
    masked = mask_variables(_OPENING_END.split(opening, 1)[0])
    return masked if masked.strip(PLACEHOLDER) else opening


def _truncate_middle(text: str, max_chars: int) -> str:
    return text if len(text) <= max_chars else f"{text[: max_chars * 3 // 4]}\n_{text[-max_chars // 4 :]}"


def _build_label(template_text: str) -> str:
    words = dict.fromkeys(filter(LABEL_WORDS.__contains__, template_text.split()))
    return "-".join([*words][:_MAX_LABEL_WORD_COUNT])


def _hash_text(text: str) -> str:
    return xxh3_64_hexdigest(text.encode())[:_HASH_CHARS]
