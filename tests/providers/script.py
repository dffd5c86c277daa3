"""The responses that a test can script for a fake provider."""

from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass
class TokenUsage:
    """`input` includes the cache's reads and writes, and `output` the reasoning."""

    input: int = 100
    output: int = 20
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0


@dataclass
class FunctionCall:
    name: str
    arguments: dict = field(default_factory=dict)
    id: str = ""


@dataclass
class ErrorResponse:
    """An error in the provider's own format. `code` goes in the provider's field for a detailed reason."""

    status: int = 500
    message: str = "Something went wrong."
    code: str | None = None
    headers: dict = field(default_factory=dict)
    details: list = field(default_factory=list)


@dataclass
class Completion:
    text: str = "Hello from the model."
    calls: Iterable[FunctionCall] = ()
    thinking: str = ""
    """Comes with the provider's own signed state, before the text and again before each later call."""
    finish: str = ""
    """`length`, `filtered` or the provider's own finish reason; by default a normal stop."""
    tokens: TokenUsage | None = field(default_factory=TokenUsage)
    delay: float = 0
    """Seconds before the response starts."""
    pause: float = 0
    """Seconds between a stream's events."""
    then: ErrorResponse | Hang | str | None = None
    """Replaces the events after the text with an error event, a hang, or a closed connection (`"cut"`)."""

    @property
    def text_fragments(self):
        return split_text(self.text)


@dataclass
class RawResponse:
    """Arbitrary bytes, or a possibly infinite iterable of chunks. `cut` closes the connection mid-response."""

    body: bytes | Iterable[bytes] = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    cut: bool = False


class Hang:
    """Send nothing until the caller disconnects."""


def split_text(text, size=8):
    return [text[start : start + size] for start in range(0, len(text), size)]
