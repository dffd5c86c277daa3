"""At-least-once consumption of the event log."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial

from google.protobuf.message import DecodeError

from steproute.events.v1.events_pb2 import Event, EventBatch
from steproute_services.common.errors import SteprouteError
from steproute_services.events.serialization import group_by_size, recover_events
from steproute_services.events.source import (
    MAX_FETCH_BYTES,
    BatchSource,
    LocalOffsetReader,
    OffsetReader,
    open_local_source,
)
from steproute_services.events.sqlite_log import RELAY_GROUP, Lag, LogFile
from steproute_services.mesh.node import Node

FETCH_INTERVAL_SECONDS = 0.25
# Each fetch has a high fixed cost, so a busy log is fetched less often.
BUSY_BYTES_PER_SECOND, BUSY_INTERVAL_MULTIPLIER = 200_000, 3
POLL_INTERVAL_SECONDS = 0.01
# After `wait_until_caught_up` times out, it returns immediately for this long.
CATCH_UP_COOLDOWN_SECONDS = 5.0
# After a failure, fetches are empty while the consumer rejoins its group, so they do not clear the error.
REJOIN_SECONDS = 10.0


def start_consumer(
    node: Node,
    group: str,
    handle: Callable[[list[Event]], Awaitable[None]],
    *,
    durable: bool = True,
    filter_batches: Callable[[list[bytes]], Iterable[bytes]] = iter,
) -> None:
    """Pass every event to `handle` in the background, redelivering if it raises or the process dies first.

    Replicas with the same durable `group` share its events, in no guaranteed order. Without `durable`, a replica
    gets only new events, may miss some, and does not delay compaction. `filter_batches` runs before parsing.
    """

    async def parse_and_handle(batches: list[bytes]) -> None:
        for batch_group in group_by_size(filter_batches(batches)):
            if events := [event for batch in batch_group for event in _parse_batch(batch)]:
                await handle(events)
            await asyncio.sleep(0)

    Consumer(node, group, parse_and_handle, durable=durable)


def _parse_batch(batch: bytes) -> Sequence[Event]:
    """Return the events of `batch`, skipping corrupt ones. Analytics stores those as dead letters."""
    try:
        return EventBatch.FromString(batch).events[:]
    except DecodeError:
        return recover_events(batch)[0]


class Consumer:
    """A background loop that passes serialized batches to `handle`, then commits them."""

    def __init__(
        self,
        node: Node,
        group: str,
        handle: Callable[[list[bytes]], Awaitable[None]],
        *,
        durable: bool = True,
        interval_seconds: float = FETCH_INTERVAL_SECONDS,
    ) -> None:
        self.error_message = ""
        """The last error of the handler or the log; empty after recovery."""
        self._handle = handle
        self._interval_seconds = interval_seconds
        self._fetch_requested = asyncio.Event()
        self._caught_up_at = time.monotonic()
        self._failed_at = self._cooldown_until = 0.0
        self._file = file = LogFile(node.settings.data_dir)
        node.resources.callback(file.close)
        self._open_source: Callable[[], AbstractAsyncContextManager[BatchSource]]
        self._kafka_offsets: OffsetReader | None = None
        if node.settings.kafka and group != RELAY_GROUP:
            from steproute_services.events import kafka

            self._local_group = RELAY_GROUP
            self._open_source = partial(kafka.open_kafka_source, node.settings, group if durable else None)
            self._kafka_offsets = offset_reader = kafka.KafkaOffsetReader(node.settings, group)
            node.resources.push_async_callback(offset_reader.close)
        else:
            self._local_group = group
            start = file.register_group(group) if durable else file.get_last_position()
            self._open_source = partial(open_local_source, file, group if durable else None, start)
        node.start_background_job(f"{group} consumer", self._run)

    async def wait_until_caught_up(self, timeout_seconds: float) -> None:
        """Wait up to `timeout_seconds` for a durable group to handle the current log, unless it recently failed to."""
        if self.error_message or time.monotonic() < self._cooldown_until:
            self._fetch_requested.set()
            return
        try:
            async with asyncio.timeout(timeout_seconds):
                await self._wait_for_end_offsets(LocalOffsetReader(self._file, self._local_group))
                if self._kafka_offsets:
                    await self._wait_for_end_offsets(self._kafka_offsets)
        except TimeoutError, SteprouteError:
            self._cooldown_until = time.monotonic() + CATCH_UP_COOLDOWN_SECONDS

    async def get_lag(self) -> Lag:
        """Return a durable group's lag, in the local log and Kafka. Raise UNAVAILABLE if Kafka does not respond."""
        local_lag = await self.get_local_lag()
        if not (reader := self._kafka_offsets):
            return local_lag
        end_offsets = await reader.get_end_offsets()
        if pending_count := _count_pending_batches(end_offsets, await reader.get_committed_offsets()):
            return Lag(local_lag.batches + pending_count, max(local_lag.seconds, time.monotonic() - self._caught_up_at))
        return local_lag

    async def get_local_lag(self) -> Lag:
        return await self._file.run_in_thread(self._file.get_lag, self._local_group)

    async def _wait_for_end_offsets(self, offset_reader: OffsetReader) -> None:
        end_offsets = await offset_reader.get_end_offsets()
        while _count_pending_batches(end_offsets, await offset_reader.get_committed_offsets()):
            self._fetch_requested.set()
            await asyncio.sleep(POLL_INTERVAL_SECONDS)

    async def _run(self) -> None:
        try:
            async with self._open_source() as source:
                while True:
                    if (size := await self._process_batches(source)) < MAX_FETCH_BYTES:
                        await self._wait_for_next_fetch(busy=size > BUSY_BYTES_PER_SECOND * self._interval_seconds)
        except Exception as error:
            self.error_message, self._failed_at = str(error), time.monotonic()
            raise

    async def _wait_for_next_fetch(self, *, busy: bool) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(self._interval_seconds * (BUSY_INTERVAL_MULTIPLIER if busy else 1)):
                await self._fetch_requested.wait()

    async def _process_batches(self, source: BatchSource) -> int:
        """Fetch, handle and commit once. Return the number of bytes fetched."""
        start_time = time.monotonic()
        if batches := await source.fetch():
            await self._handle(batches)
            await source.commit()
        self._fetch_requested.clear()
        size = sum(map(len, batches))
        if batches or start_time > self._failed_at + REJOIN_SECONDS:
            self.error_message = ""
        if size < MAX_FETCH_BYTES:
            self._caught_up_at = start_time
        return size


def _count_pending_batches(end_offsets: Sequence[int], committed_offsets: Sequence[int]) -> int:
    return sum(
        max(end_offset - committed_offset, 0)
        for end_offset, committed_offset in zip(end_offsets, committed_offsets, strict=False)
    )
