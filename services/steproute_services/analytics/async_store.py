"""Runs the blocking `Store` on thread pools. A store that failed to open is opened on next use."""

import asyncio
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Concatenate

from steproute_services.analytics.store import READER_COUNT, Store
from steproute_services.common.errors import StartupError, build_overloaded_error, build_unavailable_error
from steproute_services.mesh.settings import Settings

MAX_PENDING_REPORTS = 64
REPORT_NICENESS = 10


def _lower_thread_priority() -> None:
    """On Linux, niceness applies to the calling thread and those it starts, such as chDB's query threads."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.nice(REPORT_NICENESS)


class AsyncStore:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._store: Store | None = None
        self._open_lock = threading.Lock()
        # Separate pools, so ingestion never queues behind a report.
        self._write_executor = ThreadPoolExecutor(1, "ingest")
        self._read_executor = ThreadPoolExecutor(READER_COUNT, "report", _lower_thread_priority)
        self._pending_report_count = 0

    async def open(self) -> None:
        await asyncio.wrap_future(self._write_executor.submit(self._ensure_open))

    async def ingest(self, batches: list[bytes]) -> None:
        await self._run(self._write_executor, lambda store: store.ingest(batches))

    async def read[**P, T](self, report: Callable[Concatenate[Store, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Return `report(store, *args, **kwargs)`, run on a reader thread. Rejects past `MAX_PENDING_REPORTS`."""
        if self._pending_report_count >= MAX_PENDING_REPORTS:
            raise build_overloaded_error(f"{MAX_PENDING_REPORTS} reports are already pending.")
        self._pending_report_count += 1
        try:
            return await self._run(self._read_executor, lambda store: report(store, *args, **kwargs))
        finally:
            self._pending_report_count -= 1

    async def close(self) -> None:
        await asyncio.to_thread(self._shutdown)

    async def _run[T](self, executor: ThreadPoolExecutor, operation: Callable[[Store], T]) -> T:
        """Run `operation` on `executor` with the open store, reporting a `StartupError` as unavailable."""
        try:
            return await asyncio.wrap_future(executor.submit(lambda: operation(self._ensure_open())))
        except StartupError as error:
            raise build_unavailable_error(str(error)) from None

    def _ensure_open(self) -> Store:
        with self._open_lock:
            settings = self._settings
            self._store = self._store or Store(settings.data_dir, settings.clickhouse, settings.retention_days)
            return self._store

    def _shutdown(self) -> None:
        for executor in (self._read_executor, self._write_executor):
            executor.shutdown(cancel_futures=True)
        if self._store:
            self._store.close()
