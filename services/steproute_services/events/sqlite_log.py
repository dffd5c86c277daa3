"""The log's SQLite file, which all the processes of one data directory write and read."""

import asyncio
import fcntl
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from steproute_services.common.errors import StartupError, build_unavailable_error

FORMAT_VERSION = 1
RELAY_GROUP = "kafka-relay"
ANALYTICS_GROUP = "analytics"
BUSY_TIMEOUT_SECONDS = 5
# Writers wait while a checkpoint waits for readers, so it times out quickly and is retried.
CHECKPOINT_BUSY_MS = 50
CHECKPOINT_BYTES = 16 * 1024 * 1024
TRIM_ROWS = 256
TRIM_SECONDS = 0.5

# Both groups exist from the start, so events are retained even if their consumer has never run.
SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS batches (position INTEGER PRIMARY KEY, written REAL NOT NULL, events BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS groups (name TEXT PRIMARY KEY, position INTEGER NOT NULL) WITHOUT ROWID;
INSERT OR IGNORE INTO groups VALUES ('{ANALYTICS_GROUP}', 0), ('{RELAY_GROUP}', 0);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class Lag(NamedTuple):
    batches: int = 0
    seconds: float = 0.0
    """The age of the oldest unconsumed batch."""


@contextmanager
def lock_file(path: Path, *, wait: bool = False) -> Iterator[bool]:
    """Try to lock `path` exclusively, and yield whether that succeeded. Process exit also releases the lock."""
    with path.open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_locked = True
        except BlockingIOError:
            is_locked = False
        yield is_locked


def connect_sqlite(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False)
    connection.executescript("PRAGMA synchronous=NORMAL; PRAGMA wal_autocheckpoint=0; PRAGMA secure_delete=OFF")
    return connection


class LogFile:
    """All log operations except appending. The methods block, so call them through `run_in_thread`."""

    def __init__(self, data_dir: Path) -> None:
        self.path = data_dir / "events.db"
        try:
            with lock_file(self.get_lock_path("setup"), wait=True):
                self._connection = connect_sqlite(self.path)
                self._initialize_schema()
        except (sqlite3.Error, OSError) as error:
            raise StartupError(f"Cannot open the event log {self.path}: {error}.") from None
        self._executor = ThreadPoolExecutor(1, "event-log")

    def _initialize_schema(self) -> None:
        version = self._query_integer("PRAGMA user_version")
        if version > FORMAT_VERSION:
            self._connection.close()
            raise StartupError(
                f"The event log {self.path} has format {version}, written by a newer Steproute; "
                f"this one reads up to {FORMAT_VERSION}."
            )
        if version < FORMAT_VERSION:
            self._connection.executescript(f"PRAGMA journal_mode=WAL; {SCHEMA}")

    async def run_in_thread[T](self, function: Callable[..., T], *arguments: object) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._executor, function, *arguments)
        except sqlite3.OperationalError as error:
            raise build_unavailable_error(f"The event log is unavailable: {error}.") from error

    def close(self) -> None:
        self._executor.shutdown()
        self._connection.close()

    def get_lock_path(self, name: str) -> Path:
        return self.path.with_name(f"events.{name}.lock")

    def get_last_position(self) -> int:
        return self._query_integer("SELECT max(position) FROM batches")

    def register_group(self, group: str) -> int:
        """Return the position of `group`, creating it at 0. The log then retains batches it has not committed."""
        self._connection.execute("INSERT OR IGNORE INTO groups VALUES (?, 0)", [group])
        return self.get_position(group)

    def get_position(self, group: str) -> int:
        return self._query_integer("SELECT max(position) FROM groups WHERE name = ?", group)

    def commit(self, group: str, position: int) -> None:
        self._connection.execute("UPDATE groups SET position = ? WHERE name = ?", [position, group])

    def read(self, position: int, max_bytes: int) -> tuple[list[bytes], int]:
        """Return the batches after `position`, until they total `max_bytes`, and the position of the last."""
        batches: list[bytes] = []
        query = "SELECT position, events FROM batches WHERE position > ? ORDER BY position"
        with closing(self._connection.execute(query, [position])) as rows:
            while max_bytes > 0 and (row := rows.fetchone()):
                position, batch = row
                batches.append(batch)
                max_bytes -= len(batch)
        return batches, position

    def get_lag(self, group: str) -> Lag:
        query = "SELECT position, written FROM batches WHERE position > ? ORDER BY position LIMIT 1"
        oldest = self._connection.execute(query, [self.get_position(group)]).fetchall()
        if not oldest:
            return Lag()
        position, write_time = oldest[0]
        return Lag(self.get_last_position() - position + 1, max(time.time() - write_time, 0))

    def get_used_bytes(self) -> int:
        pages = self._query_integer("PRAGMA page_count") - self._query_integer("PRAGMA freelist_count")
        return pages * self._query_integer("PRAGMA page_size")

    def get_free_bytes(self) -> int:
        """Return the disk's free space plus the size of the file's reusable pages."""
        reusable_bytes = self._query_integer("PRAGMA freelist_count") * self._query_integer("PRAGMA page_size")
        return shutil.disk_usage(self.path.parent).free + reusable_bytes

    def compact(self, relayed: bool) -> None:
        """Delete batches committed by every group (if `relayed`, by the relay), and checkpoint a large WAL."""
        with lock_file(self.get_lock_path("tidy")) as is_locked:
            if is_locked:
                self._trim(relayed)
                if self.path.with_suffix(".db-wal").stat().st_size > CHECKPOINT_BYTES:
                    self._run_checkpoint()

    def _trim(self, relayed: bool) -> None:
        # The last batch read stays, because SQLite numbers a new row from the highest that is left.
        consumed_position = self._query_integer(
            "SELECT min(position) FROM groups WHERE (name = ?) = ?", RELAY_GROUP, relayed
        )
        deadline = time.monotonic() + TRIM_SECONDS
        while 0 < (oldest := self._query_integer("SELECT min(position) FROM batches")) < consumed_position:
            self._connection.execute(
                "DELETE FROM batches WHERE position < ?", [min(oldest + TRIM_ROWS, consumed_position)]
            )
            if time.monotonic() > deadline:
                return
            time.sleep(0.002)  # lets a waiting writer in

    def _run_checkpoint(self) -> None:
        # The first pass copies nearly everything and blocks no writer; the second blocks them for the rest.
        self._connection.executescript(f"""
            PRAGMA wal_checkpoint(PASSIVE);
            PRAGMA busy_timeout = {CHECKPOINT_BUSY_MS};
            PRAGMA wal_checkpoint(TRUNCATE);
            PRAGMA busy_timeout = {BUSY_TIMEOUT_SECONDS * 1000};
        """)

    def _query_integer(self, query: str, *parameters: object) -> int:
        return int(self._connection.execute(query, parameters).fetchall()[0][0] or 0)
