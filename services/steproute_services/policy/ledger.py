"""Stores budgets and rate limits in SQL. Each queued batch is one transaction, serialized across replicas."""

import asyncio
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import sqlalchemy as sa

from steproute_services.common.errors import SteprouteError, build_overloaded_error
from steproute_services.mesh.node import Node
from steproute_services.policy.ledger_state import (
    OPEN,
    BudgetAccount,
    Charge,
    LedgerState,
    Reservation,
    ReservationRequest,
    TokenBucket,
)
from steproute_services.storage.database import Database, format_placeholders

MAX_BATCH_SIZE = 500
MAX_QUEUE_SIZE = 20_000
SWEEP_INTERVAL_SECONDS = 5
# The idle timeout closes the connection of a replica that stalls while it holds the lock, which releases the lock.
ACQUIRE_LOCK = sa.text(
    "SELECT set_config('idle_in_transaction_session_timeout', '3s', true), set_config('lock_timeout', '5s', true), "
    "pg_advisory_xact_lock(22506)"
)

# Stored column names by field name. Renaming a column needs a migration.
RESERVATION_COLUMNS = {
    "state": "state",
    "account_lines": "account_lines",
    "reserved": "held",
    "cost": "cost",
    "expires_at": "expires",
}
ACCOUNT_COLUMNS = {"spent": "spent", "reserved": "held", "expires_at": "expires"}
TOKEN_BUCKET_COLUMNS = {"full_at_ns": "full_at_ns", "expires_at": "expires"}


class _Table[Row: (Reservation, BudgetAccount, TokenBucket)]:
    def __init__(self, database: Database, name: str, row_type: type[Row], columns: Mapping[str, str]) -> None:
        self._database = database
        self._row_type: type[Row] = row_type
        self._columns: tuple[str, ...] = ("name", *(columns[field] for field in row_type.__annotations__))
        self._select = f"SELECT {', '.join(self._columns)} FROM {name} WHERE name IN "
        self.sql = sa.table(name, *map(sa.column, self._columns))

    def read(self, connection: sa.Connection, names: Collection[str]) -> dict[str, Row]:
        rows = (
            self._database.execute(connection, self._select + format_placeholders(len(names)), [*names])
            if names
            else ()
        )
        return {row[0]: self._row_type._make(row[1:]) for row in rows}

    def write_changes(self, connection: sa.Connection, before: dict[str, Row], after: dict[str, Row]) -> None:
        self._database.write_rows(
            connection, self.sql.name, self._columns, _list_changed_rows(before, after), key_column_count=1
        )


def _list_changed_rows(before: Mapping[str, object], after: Mapping[str, tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    return [(name, *row) for name, row in after.items() if before.get(name) != row]


class _QueuedEntry(NamedTuple):
    entry: ReservationRequest | Charge
    result: asyncio.Future[int]


class Ledger:
    def __init__(self, database: Database, clock: Callable[[], float] = time.time) -> None:
        self.clock = clock
        self._database = database
        self._reservations = _Table(database, "policy_reservations", Reservation, RESERVATION_COLUMNS)
        self._accounts = _Table(database, "policy_accounts", BudgetAccount, ACCOUNT_COLUMNS)
        self._token_buckets = _Table(database, "policy_paces", TokenBucket, TOKEN_BUCKET_COLUMNS)
        self._queue = asyncio.Queue[_QueuedEntry](MAX_QUEUE_SIZE)

    @classmethod
    async def open(cls, node: Node, clock: Callable[[], float] = time.time) -> Self:
        ledger = cls(await Database.open(node, "policy", Path(__file__).with_name("migrations")), clock)
        node.start_background_job("ledger", ledger._post_queued)
        node.start_background_job("ledger sweeper", ledger._run_sweeper)
        return ledger

    async def post(self, entry: ReservationRequest | Charge) -> int:
        """Apply `entry` and wait until it is committed. Return the nano-dollars reserved, or 0 for a charge."""
        if self._queue.full():
            raise build_overloaded_error("The budget and rate limit queue is full.")
        result = asyncio.get_running_loop().create_future()
        self._queue.put_nowait(_QueuedEntry(entry, result))
        reserved: int = await result
        return reserved

    async def post_charges(self, charges: Sequence[Charge]) -> None:
        """Commit `charges` in batches, bypassing the queue."""
        for start in range(0, len(charges), MAX_BATCH_SIZE):
            await self._database.run_transaction(
                partial(self._apply_entries, entries=charges[start : start + MAX_BATCH_SIZE])
            )

    async def list_top_accounts(self, prefix: str, limit: int) -> dict[str, BudgetAccount]:
        """Return the `limit` accounts under `prefix` with the most spent and reserved, keyed by name suffix."""
        table = self._accounts.sql
        query = table.select().where(sa.func.substr(table.c.name, 1, len(prefix)) == prefix)
        query = query.order_by((table.c.spent + table.c.held).desc(), table.c.name).limit(limit)
        rows = await self._database.run_transaction(lambda connection: connection.execute(query).all())
        return {name.removeprefix(prefix): BudgetAccount._make(values) for name, *values in rows}

    async def remove_expired(self) -> None:
        """Expire overdue reservations, and delete rows whose TTL has passed."""
        while await self._database.run_transaction(self._remove_expired_batch) == MAX_BATCH_SIZE:
            pass

    async def _run_sweeper(self) -> None:
        while True:
            await asyncio.sleep(SWEEP_INTERVAL_SECONDS)
            await self.remove_expired()

    async def _post_queued(self) -> None:
        while True:
            batch = [await self._queue.get()]
            batch += [self._queue.get_nowait() for _ in range(min(self._queue.qsize(), MAX_BATCH_SIZE - 1))]
            results: Sequence[int | Exception]
            try:
                results = await self._database.run_transaction(
                    partial(self._apply_entries, entries=[queued.entry for queued in batch])
                )
            except SteprouteError as error:
                # A copy per entry, because the router writes the call id into the error.
                results = [SteprouteError.from_failure(error.failure) for _ in batch]
            except Exception as error:
                results = [error] * len(batch)
            for (_, future), result in zip(batch, results, strict=True):
                if future.cancelled():
                    continue
                if isinstance(result, Exception):
                    future.set_exception(result)
                else:
                    future.set_result(result)

    def _apply_entries(
        self, connection: sa.Connection, entries: Sequence[ReservationRequest | Charge]
    ) -> list[int | SteprouteError]:
        """Apply `entries` in order, and return the amount reserved or the rejection for each."""
        self._acquire_lock(connection)
        requests = [entry for entry in entries if isinstance(entry, ReservationRequest)]
        call_ids = {
            entry.request.call_id if isinstance(entry, ReservationRequest) else entry.call_id for entry in entries
        }
        call_ids.update(
            pending.request.replaces.call_id for pending in requests if pending.request.HasField("replaces")
        )
        before, state = self._read_state(connection, call_ids, requests)
        results: list[int | SteprouteError] = []
        for entry in entries:
            if isinstance(entry, Charge):
                state.charge(entry)
                results.append(0)
                continue
            try:
                results.append(state.reserve(entry))
            except SteprouteError as rejection:
                results.append(rejection)
        self._write_state(connection, before, state)
        return results

    def _remove_expired_batch(self, connection: sa.Connection) -> int:
        """Expire up to `MAX_BATCH_SIZE` reservations and return their count. Also delete rows past their TTL."""
        self._acquire_lock(connection)
        now, reservations = int(self.clock()), self._reservations.sql
        expired, is_open = reservations.c.expires < now, reservations.c.state == OPEN
        overdue = connection.scalars(sa.select(reservations.c.name).where(expired, is_open).limit(MAX_BATCH_SIZE)).all()
        before, state = self._read_state(connection, overdue, [])
        for call_id in overdue:
            state.expire_reservation(call_id)
        self._write_state(connection, before, state)
        connection.execute(reservations.delete().where(expired, ~is_open))
        for table in (self._accounts.sql, self._token_buckets.sql):
            connection.execute(table.delete().where(table.c.expires < now))
        return len(overdue)

    def _acquire_lock(self, connection: sa.Connection) -> None:
        if not self._database.is_embedded:
            connection.execute(ACQUIRE_LOCK)

    def _read_state(
        self, connection: sa.Connection, call_ids: Collection[str], requests: list[ReservationRequest]
    ) -> tuple[LedgerState, LedgerState]:
        """Return the rows that `call_ids` and `requests` use, twice: as read, and as a copy to modify."""
        reservations = self._reservations.read(connection, call_ids)
        names = {name for reservation in reservations.values() for name in reservation.account_names}
        names.update(limit.account_name for pending in requests for limit in pending.limits)
        accounts = self._accounts.read(connection, names)
        token_buckets = self._token_buckets.read(
            connection, {pending.bucket_name for pending in requests if pending.requests_per_minute}
        )
        now = self.clock()
        before = LedgerState(now, reservations, accounts, token_buckets)
        return before, LedgerState(now, dict(reservations), dict(accounts), dict(token_buckets))

    def _write_state(self, connection: sa.Connection, before: LedgerState, after: LedgerState) -> None:
        self._reservations.write_changes(connection, before.reservations, after.reservations)
        self._accounts.write_changes(connection, before.accounts, after.accounts)
        self._token_buckets.write_changes(connection, before.token_buckets, after.token_buckets)
