"""Interfaces through which a consumer reads batches and offsets, and their local implementations."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Protocol

from steproute_services.events.sqlite_log import LogFile, lock_file

MAX_FETCH_BYTES = 16 * 1024 * 1024
LOCK_RETRY_SECONDS = 0.5


class BatchSource(Protocol):
    async def fetch(self) -> list[bytes]:
        """Return the next batches, up to about `MAX_FETCH_BYTES`, without waiting for new ones."""

    async def commit(self) -> None:
        """Mark all fetched batches as handled."""


class OffsetReader(Protocol):
    """Reads a consumer group's offsets, across all of its replicas."""

    async def get_end_offsets(self) -> Sequence[int]:
        """Return the end offset of each partition."""

    async def get_committed_offsets(self) -> Sequence[int]:
        """Return the group's committed offset in each partition."""


class LocalOffsetReader:
    def __init__(self, file: LogFile, group: str) -> None:
        self._file = file
        self._group = group

    async def get_end_offsets(self) -> Sequence[int]:
        return [await self._file.run_in_thread(self._file.get_last_position)]

    async def get_committed_offsets(self) -> Sequence[int]:
        return [await self._file.run_in_thread(self._file.get_position, self._group)]


class LocalSource:
    def __init__(self, file: LogFile, group: str | None, position: int) -> None:
        self._file = file
        self._group = group
        self._position = position

    async def fetch(self) -> list[bytes]:
        batches, self._position = await self._file.run_in_thread(self._file.read, self._position, MAX_FETCH_BYTES)
        return batches

    async def commit(self) -> None:
        if self._group:
            await self._file.run_in_thread(self._file.commit, self._group, self._position)


@asynccontextmanager
async def open_local_source(file: LogFile, group: str | None, start_position: int = 0) -> AsyncIterator[BatchSource]:
    """Yield a source for `group` once no other reader holds its lock. With no `group`, tail from `start_position`."""
    if group is None:
        yield LocalSource(file, None, start_position)
        return
    async with acquire_reader_lock(file.get_lock_path(group)):
        yield LocalSource(file, group, await file.run_in_thread(file.get_position, group))


@asynccontextmanager
async def acquire_reader_lock(lock_path: Path) -> AsyncIterator[None]:
    while True:
        with lock_file(lock_path) as is_locked:
            if is_locked:
                yield
                return
        await asyncio.sleep(LOCK_RETRY_SECONDS)
