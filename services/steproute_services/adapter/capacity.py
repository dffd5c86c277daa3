"""A deployment's `requests_per_minute` and `tokens_per_minute`. Each replica keeps its own counts."""

from collections import deque
from dataclasses import dataclass

from steproute.admin.v1.config_pb2 import Deployment

WINDOW_SECONDS = 60.0


@dataclass(slots=True)
class WindowEntry:
    expiry_time: float
    token_count: int


class UsageWindow:
    """The requests sent to one deployment in the last `WINDOW_SECONDS`. Times are seconds on a monotonic clock."""

    def __init__(self) -> None:
        self._entries = deque[WindowEntry]()
        self._token_count = 0

    def compute_delay(self, limits: Deployment, token_count: int, now: float) -> float:
        """Return the seconds until a request of `token_count` tokens fits `limits`; 0 if it fits now.

        A request larger than `tokens_per_minute` fits an empty window, as it could otherwise never be sent.
        """
        self._remove_expired(now)
        excess_requests = limits.requests_per_minute and len(self._entries) + 1 - limits.requests_per_minute
        excess_tokens = limits.tokens_per_minute and self._token_count + token_count - limits.tokens_per_minute
        delay = 0.0
        for entry in self._entries:
            if excess_requests <= 0 and excess_tokens <= 0:
                break
            excess_requests, excess_tokens = excess_requests - 1, excess_tokens - entry.token_count
            delay = entry.expiry_time - now
        return delay

    def add_request(self, token_count: int, now: float) -> WindowEntry:
        self._remove_expired(now)
        self._entries.append(entry := WindowEntry(now + WINDOW_SECONDS, token_count))
        self._token_count += token_count
        return entry

    def update_token_count(self, entry: WindowEntry, token_count: int, now: float) -> None:
        """Replace the estimate in `entry` with `token_count`, unless the entry has expired."""
        if entry.expiry_time > now:
            self._token_count += token_count - entry.token_count
            entry.token_count = token_count

    def _remove_expired(self, now: float) -> None:
        while self._entries and self._entries[0].expiry_time <= now:
            self._token_count -= self._entries.popleft().token_count
