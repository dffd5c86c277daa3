"""A faster `asyncio.timeout` for the hot path: timeouts rarely expire, so all of a loop's share one timer."""

import asyncio
import math
from time import monotonic
from types import TracebackType

# Minimum interval between checks, each of which scans every active timeout.
RESOLUTION_SECONDS = 0.01


class Timeout:
    """`with Timeout(seconds):` cancels the block after `seconds` and raises `TimeoutError`."""

    __slots__ = ("_prior_cancel_count", "_scheduler", "_task", "deadline")

    def __init__(self, seconds: float) -> None:
        self.deadline = monotonic() + seconds
        self._prior_cancel_count: int | None = None

    def __enter__(self) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._task, loop = task, task.get_loop()
        scheduler = self._scheduler = _schedulers.get(loop) or _schedulers.setdefault(loop, _TimeoutScheduler(loop))
        scheduler.active_timeouts.add(self)
        if self.deadline < scheduler.next_check_time:
            scheduler.schedule_check(self.deadline)

    def __exit__(
        self, error_type: type[BaseException] | None, _error: object, _traceback: TracebackType | None
    ) -> None:
        self._scheduler.active_timeouts.discard(self)
        prior_cancel_count = self._prior_cancel_count
        # If the task was also cancelled externally, that cancellation propagates.
        if (
            prior_cancel_count is not None
            and self._task.uncancel() <= prior_cancel_count
            and error_type is asyncio.CancelledError
        ):
            raise TimeoutError

    def expire(self) -> None:
        self._prior_cancel_count = self._task.cancelling()
        self._task.cancel()


class _TimeoutScheduler:
    """Expires one event loop's active timeouts with a single timer."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.active_timeouts: set[Timeout] = set()
        self.next_check_time = math.inf
        self._loop = loop
        self._timer: asyncio.TimerHandle | None = None

    def schedule_check(self, check_time: float) -> None:
        if self._timer:
            self._timer.cancel()
        self.next_check_time = check_time
        self._timer = self._loop.call_later(max(check_time - monotonic(), 0), self._expire_due_timeouts)

    def _expire_due_timeouts(self) -> None:
        now = monotonic()
        for timeout in [timeout for timeout in self.active_timeouts if timeout.deadline <= now]:
            self.active_timeouts.remove(timeout)
            timeout.expire()
        if self.active_timeouts:
            self.schedule_check(
                max(min(timeout.deadline for timeout in self.active_timeouts), now + RESOLUTION_SECONDS)
            )
        else:
            del _schedulers[self._loop]


_schedulers: dict[asyncio.AbstractEventLoop, _TimeoutScheduler] = {}
