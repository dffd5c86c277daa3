"""A key-value store with TTLs, for caches, run state and reasoning state. `get` treats a database error as a miss."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import sqlalchemy as sa

from steproute_services.common.errors import SteprouteError
from steproute_services.common.timeout import Timeout
from steproute_services.mesh.node import Node
from steproute_services.storage.database import Database

type Row = tuple[bytes, int]
"""The value, and when it expires."""

COLUMNS = ("store", "key", "value", "expires")
ROWS = sa.table("expiring_rows", *map(sa.column, COLUMNS))
SELECT = "SELECT value, expires FROM expiring_rows WHERE store = ? AND key = ?"

MAX_VALUE_BYTES = 4 * 1024 * 1024
MAX_BUFFERED_BYTES = 32 * 1024 * 1024
ROW_OVERHEAD_BYTES = 250
# With SQLite the only reader is this process, which sees its buffer, so writes can be delayed.
EMBEDDED_WRITE_DELAY_SECONDS = 0.5
FLUSH_TIMEOUT_SECONDS = 5
EVICTION_INTERVAL_SECONDS = 60
RETRY_DELAY_SECONDS = 1.0


class TtlStore:
    """Keys must include the workspace. Writes reach the database in the background, in batches."""

    def __init__(self, database: Database, name: str, max_rows: int, prefix_length: int, retry_writes: bool) -> None:
        self._database = database
        self._name = name
        self._max_rows = max_rows
        self._prefix_length = prefix_length
        self._retry_writes = retry_writes
        self._is_retrying = False
        self._buffer: dict[bytes, Row] = {}
        self._rows_in_flight: dict[bytes, Row] = {}
        self._buffered_bytes = 0
        self._write_lock = asyncio.Lock()
        self._dirty = asyncio.Event()

    @classmethod
    async def open(
        cls, node: Node, name: str, max_rows: int, *, prefix_length: int = 0, retry_writes: bool = False
    ) -> Self:
        """Open the store `name`, which evicts the rows that expire first when it exceeds `max_rows`.

        The limit applies separately to each key prefix of `prefix_length` bytes. With `retry_writes`, rows stay
        buffered while the database is unavailable.
        """
        database = await Database.open(node, name, Path(__file__).with_name("migrations"), schema_name="storage")
        store = cls(database, name, max_rows, prefix_length, retry_writes)
        node.resources.push_async_callback(store.flush)
        node.start_background_job(f"{name} writer", store._write_behind)
        node.start_background_job(f"{name} eviction", store._evict_periodically)
        return store

    async def get(self, key: bytes) -> bytes | None:
        """Return the value of `key`, or `None` if it is missing or expired, or the database fails."""
        try:
            return await self.get_or_raise(key)
        except SteprouteError, TimeoutError:
            return None

    async def get_or_raise(self, key: bytes) -> bytes | None:
        """Like `get`, but a database failure raises `SteprouteError` or `TimeoutError`."""
        row = await self.get_row(key)
        return row[0] if row else None

    async def get_row(self, key: bytes) -> Row | None:
        """Like `get_or_raise`, but return the value with its expiry time."""
        pending = self._buffer.get(key) or self._rows_in_flight.get(key)
        value, expires = pending or await self._database.fetch_row(SELECT, self._name, key) or (b"", 0)
        return (value, expires) if expires > time.time() else None

    async def get_by_prefix(self, prefix: bytes) -> dict[bytes, bytes]:
        """Return the values by key, for the keys that are `prefix` followed by UTF-8. A database failure is a miss."""
        query = sa.select(ROWS.c.key, ROWS.c.value).where(
            ROWS.c.store == self._name, ROWS.c.key.between(prefix, prefix + b"\xff"), ROWS.c.expires > int(time.time())
        )
        await self.flush()
        try:
            return await self._database.run_transaction(lambda connection: dict(connection.execute(query).all()))
        except SteprouteError:
            return {}

    def put(self, key: bytes, value: bytes, ttl_seconds: int) -> None:
        self.put_many([key], value, ttl_seconds)

    def put_many(self, keys: Sequence[bytes], value: bytes, ttl_seconds: int) -> None:
        """Store `value` under each of `keys`. It is dropped if it is too large or the write buffer is full."""
        if len(value) <= MAX_VALUE_BYTES and self._buffered_bytes <= MAX_BUFFERED_BYTES:
            self._enqueue(keys, (value, int(time.time() + ttl_seconds + 0.5)))

    def delete(self, key: bytes) -> None:
        self._enqueue([key], (b"", 0))

    async def flush(self) -> None:
        """Write the buffered rows to the database, waiting at most `FLUSH_TIMEOUT_SECONDS`."""
        with suppress(TimeoutError), Timeout(FLUSH_TIMEOUT_SECONDS):
            await self._write_buffer()

    async def _write_buffer(self) -> None:
        async with self._write_lock:
            rows, self._buffer, self._buffered_bytes = self._buffer, {}, 0
            self._rows_in_flight = rows
            try:
                if rows:
                    # Cancelling one caller must not lose the rows of the others.
                    await asyncio.shield(self._write(rows))
            finally:
                self._rows_in_flight = {}

    def _enqueue(self, keys: Sequence[bytes], row: Row) -> None:
        if not self._buffer:
            self._dirty.set()
        for key in keys:
            self._buffer[key] = row
        self._buffered_bytes += len(keys) * (len(row[0]) + ROW_OVERHEAD_BYTES)

    async def _write(self, rows: dict[bytes, Row]) -> None:
        def upsert_rows(connection: sa.Connection) -> None:
            # In key order, so that two replicas' batches cannot deadlock.
            sorted_rows = [(self._name, key, *rows[key]) for key in sorted(rows)]
            self._database.write_rows(connection, ROWS.name, COLUMNS, sorted_rows, key_column_count=2)

        try:
            await self._database.run_transaction(upsert_rows)
            self._is_retrying = False
        except SteprouteError:
            if self._retry_writes:
                self._is_retrying = True
                for key in rows.keys() - self._buffer.keys():
                    self._enqueue([key], rows[key])

    async def _write_behind(self) -> None:
        while True:
            await self._dirty.wait()
            if self._database.is_embedded:
                await asyncio.sleep(EMBEDDED_WRITE_DELAY_SECONDS)
            self._dirty.clear()
            await self._write_buffer()
            if self._is_retrying:
                await asyncio.sleep(RETRY_DELAY_SECONDS)

    async def _evict_periodically(self) -> None:
        in_store = ROWS.c.store == self._name
        prefix = sa.literal_column(f"substr(key, 1, {self._prefix_length})", sa.LargeBinary)
        full_prefixes = sa.select(prefix).where(in_store).group_by(prefix).having(sa.func.count() > self._max_rows)
        expiry_times = sa.select(ROWS.c.expires).order_by(ROWS.c.expires.desc())

        def evict_rows(connection: sa.Connection) -> None:
            connection.execute(ROWS.delete().where(in_store, ROWS.c.expires <= int(time.time())))
            partitions = [in_store]
            if self._prefix_length:
                partitions = [in_store & (prefix == value) for value in connection.scalars(full_prefixes)]
            for partition in partitions:
                if cutoff_time := connection.scalar(expiry_times.where(partition).offset(self._max_rows).limit(1)):
                    connection.execute(ROWS.delete().where(partition, ROWS.c.expires <= cutoff_time))

        while True:
            await asyncio.sleep(EVICTION_INTERVAL_SECONDS)
            await self._database.run_transaction(evict_rows)
