"""Circuit breakers for credentials and models. Each replica keeps its own."""

from dataclasses import dataclass

FAILURES_TO_OPEN = 5
INITIAL_COOLDOWN_SECONDS = 5.0
MAX_COOLDOWN_SECONDS = 60.0


@dataclass(slots=True)
class CircuitBreaker:
    """Times are seconds on a monotonic clock."""

    failure_count: int = 0
    cooldown_seconds: float = 0.0
    is_half_open: bool = False
    cooldown_until: float = 0.0
    """The end of the cooldown, which is ignored when no fallback is available."""
    retry_after_until: float = 0.0
    """The end of the provider's `Retry-After`, which is always honoured."""

    def is_open(self, now: float) -> bool:
        return now < self.cooldown_until

    def admit_call(self, now: float) -> None:
        """If a cooldown has expired, become half-open: this call tests the provider while others still avoid it."""
        if self.cooldown_seconds and not self.is_open(now):
            self.is_half_open, self.cooldown_until = True, now + INITIAL_COOLDOWN_SECONDS

    def record_success(self) -> None:
        self.failure_count, self.cooldown_seconds, self.is_half_open, self.cooldown_until = 0, 0.0, False, 0.0

    def record_failure(self, now: float) -> None:
        """Count a failure. Open at `FAILURES_TO_OPEN` or, if half-open, reopen with twice the cooldown."""
        self.failure_count += 1
        if self.is_half_open:
            self.start_cooldown(now, min(self.cooldown_seconds * 2, MAX_COOLDOWN_SECONDS))
        elif self.failure_count >= FAILURES_TO_OPEN:
            self.start_cooldown(now, self.cooldown_seconds or INITIAL_COOLDOWN_SECONDS)

    def start_cooldown(self, now: float, seconds: float = MAX_COOLDOWN_SECONDS) -> None:
        self.cooldown_seconds, self.is_half_open = seconds, False
        self.cooldown_until = max(self.cooldown_until, now + seconds)

    def record_retry_after(self, now: float, seconds: float) -> None:
        self.retry_after_until = max(self.retry_after_until, now + seconds)
