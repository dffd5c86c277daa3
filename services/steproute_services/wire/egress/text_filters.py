"""Incremental filters on a completion's text. Each buffers only the text that later input could still affect."""

import re
from collections.abc import Sequence

OPENING_FENCE = re.compile(r"\s*```(?:json)?\s*(?=[{\[])", re.IGNORECASE)
PARTIAL_OPENING_FENCE = re.compile(r"\s{0,16}(`{0,2}|```[a-z]{0,4}\s{0,16})", re.IGNORECASE)
MAX_CLOSING_FENCE_CHARACTERS = 32


class StopFilter:
    """Ends the text at the first stop sequence."""

    def __init__(self, sequences: Sequence[str]) -> None:
        self._pattern = re.compile("|".join(map(re.escape, sorted(sequences, key=len))))
        self._lookbehind_length = max(map(len, sequences)) - 1
        self._buffer = ""
        self.matched_sequence = ""

    def feed(self, text: str) -> str:
        """Consume `text`, and return the text that is known to precede any stop sequence."""
        if self.matched_sequence:
            return ""
        text = self._buffer + text
        if match := self._pattern.search(text):
            self.matched_sequence, self._buffer = match[0], ""
            return text[: match.start()]
        safe_length = max(len(text) - self._lookbehind_length, 0)
        self._buffer = text[safe_length:]
        return text[:safe_length]

    def flush(self) -> str:
        buffered, self._buffer = self._buffer, ""
        return buffered


class CodeFenceFilter:
    """Removes the Markdown code fence around a JSON completion."""

    def __init__(self) -> None:
        self._buffer = ""
        self._is_fenced: bool | None = None

    def feed(self, text: str) -> str:
        """Consume `text`, and return the text that is known not to be part of a fence."""
        text, self._buffer = self._buffer + text, ""
        if self._is_fenced is None:
            if PARTIAL_OPENING_FENCE.fullmatch(text):
                self._buffer = text
                return ""
            opening = OPENING_FENCE.match(text)
            self._is_fenced = opening is not None
            text = text[opening.end() :] if opening else text
        if self._is_fenced:
            safe_length = max(len(text.rstrip("` \t\r\n")), len(text) - MAX_CLOSING_FENCE_CHARACTERS)
            text, self._buffer = text[:safe_length], text[safe_length:]
        return text

    def flush(self) -> str:
        buffered, self._buffer = self._buffer, ""
        return "" if self._is_fenced else buffered
