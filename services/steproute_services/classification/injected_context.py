"""Removes the context that coding agents inject into messages: reminders, instruction files and environment blocks."""

import re

_MAX_BLOCK_COUNT = 256
_MAX_UNCLOSED_TAG_COUNT = 8
_MAX_HEADING_CHARS = 500

# Tag names, ignoring case and the separator between their words.
_INJECTED_TAGS = r"""
    (?:system|todo).?(?:reminder|notification)s? | reminder.?instructions | env
    | (?:environment|workspace|editor|session|ide|project|repo|repository|runtime|user|system)
      .?(?:context|details|info|information|layout|state|rules)
    | (?:user|custom|project|permissions|skills|(?:catalog.)?apps|plugins|environments).?instructions
    | (?:collaboration|multi.agent|persistent).mode | (?:codex.internal|startup).context | model.switch
    | subagent.notification | user.shell.command
    | ide.(?:opened.file|selection|diagnostics) | local.command.(?:caveat|stdout|stderr) | [\w-]{1,30}-hook
    | (?:available|agent).(?:skills|deferred.tools) | additional.(?:data|metadata) | git.status | turn.aborted
    | open.and.recently.viewed.files | current.datetime | info-msg | loaded.context | (?:agents|claude).?md
"""
_OPENING_TAG = re.compile(rf"<((?ix:{_INJECTED_TAGS})|INSTRUCTIONS)(?: [^<>\n]{{0,200}})?>")
_INSTRUCTION_FILE_HEADING = re.compile(r"# \S+\.md instructions[^\n]*\s*\Z")
# Users write these tags too, so they count as injected only in a message that has another injected block.
_AMBIGUOUS_OPENING_TAG = re.compile(
    r"<(rules|context|attachments|attached_files|memories|reminder)(?: [^<>\n]{0,200})?>"
)
_REQUEST_WRAPPER = re.compile(r"</?(?:user_query|user_message|userRequest|USER_REQUEST|task)>")
_UNTAGGED_MESSAGE_PREFIXES = (
    "This is the Gemini CLI. We are setting up the context",
    "This is the Qwen Code. We are setting up the context",
    "Here are summaries of some files present in my git repository",
    "Here is the user's editor context",
)


def strip_injected_context(text: str) -> str:
    """Return `text` without injected context, in linear time; the same object if it has none."""
    if text.startswith(_UNTAGGED_MESSAGE_PREFIXES):
        return ""
    if "<" not in text or (stripped := _remove_blocks(text, _OPENING_TAG)) is text:
        return text
    return _REQUEST_WRAPPER.sub("", _remove_blocks(stripped, _AMBIGUOUS_OPENING_TAG)).strip()


def _remove_blocks(text: str, opening_tag: re.Pattern[str]) -> str:
    """Remove each span from a match of `opening_tag` to its closing tag. An unclosed tag is ordinary text."""
    kept_segments: list[str] = []
    unclosed_tags: set[str] = set()
    segment_start = search_start = 0
    for _ in range(_MAX_BLOCK_COUNT):
        if len(unclosed_tags) > _MAX_UNCLOSED_TAG_COUNT or not (match := opening_tag.search(text, search_start)):
            break
        block_start, search_start = match.span()
        if match[1] == "INSTRUCTIONS":
            window_start = max(segment_start, block_start - _MAX_HEADING_CHARS)
            if not (heading := _INSTRUCTION_FILE_HEADING.search(text, window_start, block_start)):
                continue
            block_start = heading.start()
        closing_tag = f"</{match[1]}>"
        if closing_tag in unclosed_tags or (closing_index := text.find(closing_tag, search_start)) < 0:
            unclosed_tags.add(closing_tag)
            continue
        kept_segments.append(text[segment_start:block_start])
        segment_start = search_start = closing_index + len(closing_tag)
    return "".join([*kept_segments, text[segment_start:]]) if kept_segments else text
