"""Shortens a prompt without changing its meaning: minifies JSON, strips padding and repeats. Code is unchanged."""

import asyncio
import json
import re
from collections.abc import Iterator

import orjson

from steproute.common.v1.conversation_pb2 import ROLE_ASSISTANT, ROLE_TOOL, Part, Prompt

# A larger prompt is processed in a thread, so that it does not block the event loop.
INLINE_BYTES = 16 * 1024
# A shorter block that repeats consecutively is more likely data, such as a table row, than a mistake.
MIN_REPEATED_CHARACTERS = 40
# The position of a later repeat may matter, so it is replaced with a reference to the first occurrence.
MIN_REFERENCED_CHARACTERS = 160
QUOTED_CHARACTERS = 40

_ParagraphIndex = dict[str, str | None]
"""Earlier paragraphs by prefix; None if two different paragraphs share the prefix."""

_CODE_DELIMITER = re.compile(r"^[ \t>]*(`{3,}|~{3,})", re.MULTILINE)
_JSON_STRING_OR_SPACE = re.compile(r'("(?:[^"\\]++|\\.)*+")|\s++')
# After a line break, a word or a colon. After `=` or `(` it would be part of a program.
_JSON_START = re.compile(r"""(?:^|(?<=[\w:.] ))(?<!return )(?:\{\s*+"|\[\s*+["{\[])""", re.MULTILINE)
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)
_BLOCK_BREAK = re.compile(r"\n(?:[ \t]*+\r?\n)++")
# Indentation, tabs, markup, operators, quotations and columns: spacing there may mean something.
_NOT_PROSE = re.compile(r"""^[ \t]++\S|[\t`{}\[\]<>=|\\"$]|\w\(|;[ \r]*+$|(?<!\w)'""", re.MULTILINE)
_PADDING = re.compile(r" {2,}")


async def optimize_prompt_async(prompt: Prompt) -> Prompt:
    """Run `optimize_prompt`, in a thread if `prompt` is larger than `INLINE_BYTES`."""
    return (
        optimize_prompt(prompt)
        if prompt.ByteSize() <= INLINE_BYTES
        else await asyncio.to_thread(optimize_prompt, prompt)
    )


def optimize_prompt(prompt: Prompt) -> Prompt:
    """Return a shortened copy of `prompt`. No message depends on a later one, so provider prompt caches still hit."""
    optimized = Prompt()
    optimized.CopyFrom(prompt)
    paragraph_index: _ParagraphIndex = {}
    for message in optimized.messages:
        # A model's own turns may be signed, and must go back unchanged.
        if message.role == ROLE_ASSISTANT:
            continue
        if message.text:
            message.text = (
                _minify_json(message.text)
                if message.role == ROLE_TOOL
                else _shorten_text(message.text, paragraph_index)
            )
        for part in message.parts:
            _shorten_part(part, paragraph_index)
    for tool in optimized.tools:
        tool.parameters_json = _minify_json(tool.parameters_json)
    return optimized


def _shorten_text(text: str, paragraph_index: _ParagraphIndex) -> str:
    if (minified := _minify_json(text)) is not text:
        return minified
    segments = [
        segment if is_code else _shorten_prose(segment, paragraph_index)
        for segment, is_code in _split_code_blocks(text)
    ]
    if not segments[-1].lstrip(" \t>").startswith(("```", "~~~")):
        segments[-1] = segments[-1].rstrip("\n")
    return "".join(segments).lstrip("\n") or text


def _shorten_part(part: Part, paragraph_index: _ParagraphIndex) -> None:
    if part.text:
        part.text = _shorten_text(part.text, paragraph_index)
    elif part.HasField("tool_result"):
        # A tool's output may be a file that the model will quote exactly, so only JSON is touched.
        result = part.tool_result
        result.text = _minify_json(result.text)
        for inner in result.parts:
            if inner.text:
                inner.text = _minify_json(inner.text)


def _minify_json(text: str) -> str:
    """Return `text` without JSON whitespace, or the same object if it is not JSON. Numbers and escapes are kept."""
    if not text.lstrip().startswith(("{", "[")):
        return text
    try:
        orjson.loads(text)
    except orjson.JSONDecodeError:
        return text
    return _JSON_STRING_OR_SPACE.sub(r"\1", text)


def _split_code_blocks(text: str) -> Iterator[tuple[str, bool]]:
    """Yield each segment of `text`, and whether it is a Markdown code block. An unclosed block runs to the end."""
    start, open_delimiter = 0, ""
    for delimiter in _CODE_DELIMITER.finditer(text):
        if not open_delimiter:
            yield text[start : delimiter.start()], False
            start, open_delimiter = delimiter.start(), delimiter[1]
        elif delimiter[1].startswith(open_delimiter) and text[delimiter.end() : delimiter.end() + 1] in (
            "",
            "\n",
            "\r",
        ):
            yield text[start : delimiter.end()], True
            start, open_delimiter = delimiter.end(), ""
    yield text[start:], bool(open_delimiter)


def _shorten_prose(text: str, paragraph_index: _ParagraphIndex) -> str:
    segments: list[str] = []
    previous, previous_is_prose, start = "", True, 0
    for separator in (*_BLOCK_BREAK.finditer(text), None):
        block = text[start : separator.start() if separator else None]
        start = separator.end() if separator else start
        is_prose = not _NOT_PROSE.search(block)
        block = _strip_padding(block) if is_prose else _minify_embedded_json(block)
        if segments and is_prose and len(block) >= MIN_REPEATED_CHARACTERS and block.rstrip() == previous.rstrip():
            segments.pop()
            block = block[len(block.rstrip()) :]
        else:
            if segments and (is_prose or previous_is_prose):
                segments[-1] = "\n\n"
            previous, previous_is_prose = block, is_prose
            if is_prose:
                block = _deduplicate_paragraph(block, paragraph_index)
        segments += (block, separator[0] if separator else "")
    return "".join(segments)


def _deduplicate_paragraph(block: str, paragraph_index: _ParagraphIndex) -> str:
    """Return `block`, or a short reference to it if it is long and already in `paragraph_index`."""
    body = block.strip()
    prefix = body[:QUOTED_CHARACTERS]
    if len(body) < QUOTED_CHARACTERS:
        return block
    if paragraph_index.get(prefix) != body:
        paragraph_index[prefix] = None if prefix in paragraph_index else body
    elif len(body) >= MIN_REFERENCED_CHARACTERS:
        return block.replace(body, f'[Repeats the earlier paragraph "{prefix}..."]')
    return block


def _strip_padding(block: str) -> str:
    """Strip trailing spaces, and collapse runs of spaces unless they align the columns of a table."""
    lines = [line.rstrip(" \r") for line in block.split("\n")]
    columns = [{gap.end() for gap in _PADDING.finditer(line)} for line in lines]
    is_table = sum(map(len, columns)) > len(set().union(*columns))
    return "\n".join(lines) if is_table else _PADDING.sub(" ", "\n".join(lines))


def _minify_embedded_json(block: str) -> str:
    """Minify the JSON objects and arrays embedded in `block`, stopping at the first that is invalid."""
    segments: list[str] = []
    offset = 0
    while match := _JSON_START.search(block, offset):
        line = block[max(block.rfind("\n", offset, match.start()) + 1, offset) : match.start()]
        if _NOT_PROSE.search(line):
            break
        try:
            _, end = _DECODER.raw_decode(block, match.start())
        except ValueError, RecursionError:
            break
        segments += (block[offset : match.start()], _JSON_STRING_OR_SPACE.sub(r"\1", block[match.start() : end]))
        offset = end
    return "".join([*segments, block[offset:]])
