"""Appending to the event log."""

import asyncio
import sqlite3
import time
from collections.abc import Iterable
from typing import Self

import structlog

from steproute.events.v1.events_pb2 import Event
from steproute_services.common.errors import build_overloaded_error
from steproute_services.events.serialization import pack_batches, serialize_event
from steproute_services.events.sqlite_log import (
    ANALYTICS_GROUP,
    BUSY_TIMEOUT_SECONDS,
    RELAY_GROUP,
    LogFile,
    connect_sqlite,
)
from steproute_services.mesh.node import Node

MEBIBYTE = 1024 * 1024
# Disk space reserved for the final records of open calls.
RESERVE_BYTES = 64 * MEBIBYTE
MAX_BUFFERED_BYTES = 64 * MEBIBYTE
BUSY_RETRY_SECONDS = 0.001
ERROR_RETRY_SECONDS = 0.25
COMPACTION_INTERVAL_SECONDS = 1.0
INSERT = "INSERT INTO batches (written, events) VALUES (?, ?)"


class EventLog:
    """Appends events, committing those of one event loop iteration in one transaction.

    A commit writes to the page cache, which is cheaper than a thread switch, so it runs on the loop. It never blocks
    on a lock or the disk: checkpoints and compaction run in a thread, and a commit is retried if the file is locked.
    """

    def __init__(self, file: LogFile, limit_bytes: int, *, relayed: bool) -> None:
        self.backlog_bytes = 0
        """The size of the batches in the local log."""
        self.backlog_seconds = 0.0
        """The age of the oldest batch that analytics, or with Kafka the relay, has not consumed."""
        self._file = file
        self._limit_bytes = limit_bytes
        self._relayed = relayed
        self._loop = asyncio.get_running_loop()
        self._connection = connect_sqlite(file.path)
        self._connection.execute("PRAGMA busy_timeout = 0")
        self._buffer: list[bytes] = []
        self._buffered_bytes = 0
        self._waiters: list[asyncio.Future[None]] = []
        self._next_commit: asyncio.Handle | None = None
        self._busy_since = 0.0
        self._write_error = ""
        self._available_bytes = 0
        self._capacity_error = ""

    @classmethod
    async def open(cls, node: Node) -> Self:
        """Open the log and, if Kafka is configured, start the relay. Call it as `node.get_shared(EventLog.open)`."""
        file = LogFile(node.settings.data_dir)
        node.resources.callback(file.close)
        log = cls(file, node.settings.event_log_mb * MEBIBYTE, relayed=bool(node.settings.kafka))
        if node.settings.kafka:
            from steproute_services.events.relay import start_relay

            start_relay(node)
        await log._measure_capacity()
        node.start_background_job("event log compaction", log._compact_periodically)
        node.resources.callback(log._close)
        return log

    def append(self, event: Event) -> asyncio.Future[None]:
        """Queue `event`. Once the future resolves it survives `kill -9`; cancelling the future has no effect."""
        self.append_nowait(event)
        return self._create_commit_waiter()

    def append_all(self, events: Iterable[Event]) -> asyncio.Future[None]:
        """Like `append`, for several events in one transaction."""
        self._enqueue([serialize_event(event) for event in events])
        return self._create_commit_waiter()

    def append_nowait(self, event: Event) -> None:
        self._enqueue([serialize_event(event)])

    def check_capacity(self) -> None:
        """Raise OVERLOADED if the log is full or unwritable. Calls already in progress may still append."""
        if self._available_bytes <= 0 or self._write_error:
            raise build_overloaded_error(self._write_error or self._capacity_error)

    def _enqueue(self, events: list[bytes]) -> None:
        if self._buffered_bytes > MAX_BUFFERED_BYTES:
            raise build_overloaded_error(self._write_error or "The event log's write buffer is full.")
        self._buffer += events
        self._buffered_bytes += sum(map(len, events))
        if self._next_commit is None:
            self._next_commit = self._loop.call_soon(self._commit)

    def _create_commit_waiter(self) -> asyncio.Future[None]:
        waiter = self._loop.create_future()
        self._waiters.append(waiter)
        return waiter

    def _commit(self) -> None:
        try:
            self._write()
        except sqlite3.Error as error:
            self._retry(error)
            return
        self._available_bytes -= self._buffered_bytes
        self._buffer, self._buffered_bytes = [], 0
        self._next_commit, self._busy_since, self._write_error = None, 0.0, ""
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)
        self._waiters.clear()

    def _write(self) -> None:
        now, batches = time.time(), pack_batches(self._buffer)
        if len(batches) == 1:
            self._connection.execute(INSERT, (now, batches[0]))
            return
        with self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            self._connection.executemany(INSERT, [(now, batch) for batch in batches])

    def _retry(self, error: sqlite3.Error) -> None:
        """Schedule another commit. Unless `error` is brief lock contention, also fail the current waiters."""
        now = self._loop.time()
        self._busy_since = self._busy_since or now
        if error.sqlite_errorname.startswith("SQLITE_BUSY") and now - self._busy_since < BUSY_TIMEOUT_SECONDS:
            self._next_commit = self._loop.call_later(BUSY_RETRY_SECONDS, self._commit)
            return
        if not self._write_error:
            structlog.get_logger().error("cannot write the event log", cause=str(error))
        self._write_error = f"The event log cannot be written: {error}."
        # A successful retry does not restore capacity; the next `_measure_capacity` does.
        self._available_bytes, self._capacity_error = 0, self._write_error
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_exception(build_overloaded_error(self._write_error))
        self._waiters.clear()
        self._next_commit = self._loop.call_later(ERROR_RETRY_SECONDS, self._commit)

    async def _compact_periodically(self) -> None:
        while True:
            await asyncio.sleep(COMPACTION_INTERVAL_SECONDS)
            try:
                await self._file.run_in_thread(self._file.compact, self._relayed)
            finally:
                await self._measure_capacity()

    async def _measure_capacity(self) -> None:
        used_bytes, free_bytes = await self._file.run_in_thread(
            lambda: (self._file.get_used_bytes(), self._file.get_free_bytes())
        )
        lag = await self._file.run_in_thread(self._file.get_lag, RELAY_GROUP if self._relayed else ANALYTICS_GROUP)
        self.backlog_bytes, self.backlog_seconds = used_bytes, lag.seconds
        self._available_bytes, self._capacity_error = min(
            (self._limit_bytes - used_bytes, "The event log is at its size limit, because its consumers are lagging."),
            (free_bytes - RESERVE_BYTES, "The disk that holds the event log is nearly full."),
        )

    def _close(self) -> None:
        if self._next_commit is not None:
            self._next_commit.cancel()
            self._connection.execute(f"PRAGMA busy_timeout = {BUSY_TIMEOUT_SECONDS * 1000}")
            self._commit()
        if self._next_commit is not None:
            self._next_commit.cancel()
        self._connection.close()
