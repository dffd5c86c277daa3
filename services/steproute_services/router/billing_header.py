"""Removes the billing header that Claude Code writes into its system prompt.

It has a per-request nonce, which would change every hash of the prompt: in providers' prompt caches, stored reasoning,
run inference and the response cache.
"""

import re

from steproute.common.v1.conversation_pb2 import ROLE_SYSTEM, Message, Part, Prompt

HEADER_NAME = "x-anthropic-billing-header:"
# The header is outside the prompt, and so outside the input bound that caps and budgets reserve.
MAX_HEADER_CHARACTERS = 256
_HEADER_PATTERN = re.compile(rf"^[ \t]*({HEADER_NAME}(?:[ \t]*[\w.-]+=[^;\s]*;?)+)\s*", re.MULTILINE)


def pop_billing_header(prompt: Prompt) -> str:
    """Remove each billing header from the leading system messages of `prompt`, and return the first, or ""."""
    headers: list[str] = []
    messages, index = prompt.messages, 0
    while index < len(messages) and (message := messages[index]).role == ROLE_SYSTEM:
        header_count = len(headers)
        _strip_text(message, headers)
        for part_index, part in reversed(list(enumerate(message.parts[:]))):
            if _strip_text(part, headers) and not part.text:
                del message.parts[part_index]
        if len(headers) > header_count and not (message.text or message.parts):
            del messages[index]
        else:
            index += 1
    return headers[0][:MAX_HEADER_CHARACTERS] if headers else ""


def _strip_text(owner: Message | Part, headers: list[str]) -> bool:
    """Move the billing headers in `owner.text` to `headers`, and return whether there was one."""
    text = owner.text
    if HEADER_NAME not in text or not (matches := _HEADER_PATTERN.findall(text)):
        return False
    headers += matches
    owner.text = _HEADER_PATTERN.sub("", text)
    return True
