"""Finds a prompt's instructions, and skips the data that a program inserted around them."""

import re
from collections.abc import Iterator

from steproute_services.classification.templates import vocabulary

_MAX_LINE_COUNT = 400
_MAX_LINE_CHARS = 1500
_MAX_SENTENCE_CHARS = 300
_MAX_HEADING_WORD_COUNT = 5
_MAX_TAG_COUNT = 64

_BLOCK_OPENING = re.compile(r'<([A-Za-z][\w-]{0,40})(?: [^<>\n]{0,200})?>|```|"""')
# Starting with the punctuation lets the scan skip the spaces between words.
_SENTENCE_BOUNDARY = re.compile(r"[:.!?] (?:(?<=: )|(?![a-z])(?<!\b[A-Z]\. )(?<!\b[DM][rs]\. )(?<!Mrs\. ))")
_LIST_MARKER_CHARS = " \t\r-*#>=[0123456789.)•"
_WORD = re.compile(r"[a-z]+(?:'[a-z]+)?")
_ROLE_STATEMENT = re.compile(r"you(?:'re| are) (?:an?|the) |your (?:\w+ )?(?:task|job|goal|role)\b")
_REQUIREMENT = re.compile(r"you(?:'re|'ll| are| must| should| will| work)\b|the (?:\w+ ){1,5}(?:must|should) |as an? ")
_DATA_REFERENCE = re.compile(r"following|below|provided|here(?: is| are|'s)")
# "Customer: Ann" is one line of data, whereas "Context: ..." may continue on the lines after it.
_MULTILINE_NOUNS = vocabulary.DATA_NOUNS - {"customer", "user", "account"}


def iter_instruction_lines(text: str) -> Iterator[list[str]]:
    """Yield the instruction sentences of each line of `text` that has any.

    A data section starts at a heading or a sentence that announces data, and ends at a heading for instructions.
    Documents contain imperatives too, so inside one only an explicit task counts as an instruction.
    """
    is_data_section = False
    for line in _remove_data_blocks(text).split("\n")[:_MAX_LINE_COUNT]:
        if not (line := line[:_MAX_LINE_CHARS].strip()):
            continue
        instructions, is_data_section = _parse_line(line, is_data_section=is_data_section)
        if instructions:
            yield instructions


def _parse_line(line: str, *, is_data_section: bool) -> tuple[list[str], bool]:
    """Return the instruction sentences of `line`, and whether the next line is in a data section."""
    instructions: list[str] = []
    is_data = is_data_section
    next_start = 0
    while (start := next_start) < len(line):
        boundary = _SENTENCE_BOUNDARY.search(line, start)
        next_start = boundary.end() if boundary else len(line) + 1
        sentence = line[start : next_start - 1][:_MAX_SENTENCE_CHARS].lstrip(_LIST_MARKER_CHARS).rstrip("* ")
        lowered = sentence.lower()
        is_heading = sentence.endswith(":") or (not start and line[0] in "#=[")
        if not (words := _WORD.findall(lowered if is_heading or not is_data else lowered[:30])):
            continue
        names_instructions = is_heading and not vocabulary.INSTRUCTION_NOUNS.isdisjoint(words[-2:])
        if names_instructions and len(words) <= _MAX_HEADING_WORD_COUNT:
            is_data = is_data_section = False
        # In "Summarize this. Ticket 12: reply sent twice", the lowercase text after the colon is inserted data.
        is_inserted = is_data and bool(instructions) and sentence[0].islower()
        if not is_inserted and _is_instruction(lowered, words, is_data=is_data):
            instructions.append(sentence)
        elif not (instructions or names_instructions):
            is_data = True  # the rest of a paragraph that opens with no instruction
        if not names_instructions:
            is_inline = is_heading and boundary is not None
            nouns = vocabulary.DATA_NOUNS if is_heading and not is_inline else _MULTILINE_NOUNS
            if not (is_data_section or nouns.isdisjoint(words)) and (is_heading or _DATA_REFERENCE.search(lowered)):
                is_data_section = True
            is_data |= is_inline
    return instructions, is_data_section


def _is_instruction(sentence: str, words: list[str], *, is_data: bool) -> bool:
    has_filler = len(words) > 1 and (words[0] in vocabulary.LEADING_FILLERS or (words[0] == "you" and not is_data))
    first_word = words[has_filler]
    if is_data:
        return (first_word in vocabulary.TASK_VERBS and len(words) > 1) or bool(_ROLE_STATEMENT.match(sentence))
    return first_word in vocabulary.INSTRUCTION_OPENERS or bool(
        _ROLE_STATEMENT.match(sentence) or _REQUIREMENT.match(sentence)
    )


def _remove_data_blocks(text: str) -> str:
    """Remove fenced blocks and the elements whose tag names data, such as `<documents>`; keep other elements' text."""
    if "<" not in text and "```" not in text and '"""' not in text:
        return text
    kept_segments, position = [], 0
    for _ in range(_MAX_TAG_COUNT):
        if not (match := _BLOCK_OPENING.search(text, position)):
            break
        kept_segments.append(text[position : match.start()])
        position = match.end()
        tag_words = _WORD.findall((match[1] or "").lower())
        if not tag_words or (
            not vocabulary.DATA_NOUNS.isdisjoint(tag_words) and vocabulary.INSTRUCTION_NOUNS.isdisjoint(tag_words)
        ):
            closing = f"</{match[1]}>" if match[1] else match[0]
            if (closing_index := text.find(closing, position)) >= 0:
                position = closing_index + len(closing)
    return "\n".join([*kept_segments, text[position:]])
