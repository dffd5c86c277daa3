"""Runtime setup of a server process: event loop, signals, scheduling and garbage collection."""

import asyncio
import gc
import os
import resource
import signal
import sys
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import uvloop

from steproute_services.mesh.settings import Settings
from steproute_services.supervisor.logs import configure_logging

# Wrappers such as `timeout` pass one signal on twice.
SIGNAL_DEBOUNCE_SECONDS = 1.0
# Reference counting frees nearly all of a call's objects, so the default of 700 mostly scans calls in flight.
GC_THRESHOLDS = (20_000, 10, 10)


def run_until_stopped(name: str, log_level: str, main: Coroutine[Any, Any, None]) -> None:
    """Run `main` on uvloop. SIGINT, SIGTERM or SIGHUP cancels it; a second signal exits the process at once."""
    os.umask(0o077)
    # Each open call holds a socket or two, and the usual soft limit is 1,024.
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    _enable_batch_scheduling()
    configure_logging(name, log_level)
    uvloop.run(_run_with_signal_handlers(main))


def _enable_batch_scheduling() -> None:
    """Select SCHED_BATCH on Linux, so that a woken thread does not preempt the thread that woke it.

    A call switches threads six times. New threads inherit the policy, and the process's CPU share is unchanged.
    """
    with suppress(OSError):
        if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


async def _run_with_signal_handlers(main: Coroutine[Any, Any, None]) -> None:
    loop = asyncio.get_running_loop()
    task = asyncio.create_task(main)
    stopping_since: float | None = None

    def handle_signal(signal_number: int) -> None:
        nonlocal stopping_since
        if stopping_since is None:
            stopping_since = loop.time()
            task.cancel()
        elif loop.time() - stopping_since > SIGNAL_DEBOUNCE_SECONDS:
            os._exit(128 + signal_number)

    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    for signal_number in (signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])):
        loop.add_signal_handler(signal_number, handle_signal, signal_number)
    with suppress(asyncio.CancelledError):
        await task


@asynccontextmanager
async def serve_in_process(settings: Settings, services: Sequence[str]) -> AsyncIterator[None]:
    """Serve `services` in this process, with tuned garbage collection, until the block exits."""
    # The supervisor hosts nothing, and stays small without gRPC.
    from steproute_services.mesh.lifecycle import run_services

    async with run_services(settings, services):
        # Objects allocated at startup live as long as the process, so exclude them from collection.
        gc.collect()
        gc.freeze()
        gc.set_threshold(*GC_THRESHOLDS)
        yield


async def wait_forever() -> None:
    await asyncio.Event().wait()
