"""A service's SQL database: its own SQLite file in the data directory, or its own tables in PostgreSQL."""

import asyncio
import sqlite3
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any, Self, cast

import sqlalchemy as sa

from steproute_services.common.errors import StartupError, SteprouteError, build_unavailable_error
from steproute_services.common.timeout import Timeout
from steproute_services.mesh.node import Node
from steproute_services.storage.migrate import apply_migrations

POSTGRESQL_POOL_SIZE = 4
TIMEOUT_SECONDS = 5
# A hung server, or a proxy in front of a dead one, keeps its connections open without responding.
TRANSACTION_TIMEOUT_SECONDS = 10
LOOKUP_TIMEOUT_SECONDS = 0.5
# `executemany` would contend with the event loop for the GIL after every row.
MAX_ROWS_PER_STATEMENT = 200


class Database:
    def __init__(self, engine: sa.Engine) -> None:
        self.is_embedded = engine.dialect.name == "sqlite"
        """Whether this process is the only one that writes."""
        self._engine = engine
        self._reader: sa.PoolProxiedConnection | None = None
        self._executor = ThreadPoolExecutor(1 if self.is_embedded else POSTGRESQL_POOL_SIZE, "database")

    @classmethod
    async def open(cls, node: Node, name: str, migrations: Path, *, schema_name: str = "") -> Self:
        """Open the database `name` and apply the Alembic revisions in `migrations`, named `0001_<subject>.py`.

        The applied revision is stored in the table `<schema_name>_schema_version`. `schema_name` defaults to `name`.
        """
        url, file = node.settings.database, node.settings.data_dir / f"{name}.db"
        database = cls(_create_postgresql_engine(url) if url else _create_sqlite_engine(file))
        node.resources.callback(database.close)
        try:
            await database._run_in_thread(
                lambda connection: apply_migrations(connection, migrations, schema_name or name)
            )
        except (SteprouteError, sa.exc.DBAPIError) as error:
            # The operator needs the driver's message, which is hidden from API callers.
            raise StartupError(
                f"Cannot open {'PostgreSQL' if url else file}: {_get_driver_message(error.__cause__)}."
            ) from None
        return database

    async def run_transaction[T](self, operation: Callable[[sa.Connection], T]) -> T:
        """Run `operation` atomically in a thread. Raise UNAVAILABLE if the database is unreachable or full.

        SQLite transactions are serial. PostgreSQL's are READ COMMITTED, so lock the rows that a write depends on.
        A transaction that times out or loses its connection may still have been committed.
        """
        if self.is_embedded:
            return await self._run_in_thread(operation)
        try:
            with Timeout(TRANSACTION_TIMEOUT_SECONDS):
                return await self._run_in_thread(operation)
        except TimeoutError as error:
            raise self._convert_error(error) from None

    async def fetch_row(self, sql: str, *parameters: object) -> Sequence[Any] | None:
        """Return the first row of `sql`, a lookup by key with `?` placeholders, or `None`.

        SQLite is queried on the event loop, which costs a tenth of a thread switch and never waits for a writer.
        """
        if self.is_embedded:
            self._reader = self._reader or self._engine.raw_connection()
            try:
                rows = cast(sqlite3.Connection, self._reader.dbapi_connection).execute(sql, parameters).fetchall()
            except sqlite3.OperationalError as error:
                raise self._convert_error(error) from error
        else:
            async with asyncio.timeout(LOOKUP_TIMEOUT_SECONDS):
                rows = await self.run_transaction(lambda connection: self.execute(connection, sql, parameters))
        return rows[0] if rows else None

    def execute(self, connection: sa.Connection, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        """Return the rows of `sql`, with `?` placeholders. It bypasses SQLAlchemy, which costs ten times SQLite."""
        driver: Any = connection.connection.dbapi_connection
        cursor = driver.execute(sql if self.is_embedded else sql.replace("?", "%s"), parameters)
        return cursor.fetchall() if cursor.description else []

    def write_rows(
        self,
        connection: sa.Connection,
        table: str,
        columns: tuple[str, ...],
        rows: Sequence[Sequence[object]],
        key_column_count: int,
    ) -> None:
        """Upsert `rows`, keyed by their first `key_column_count` columns. With a count of 0, insert them."""
        for start in range(0, len(rows), MAX_ROWS_PER_STATEMENT):
            chunk = rows[start : start + MAX_ROWS_PER_STATEMENT]
            sql = _build_insert_sql(table, columns, key_column_count, len(chunk))
            self.execute(connection, sql, [*chain.from_iterable(chunk)])

    def close(self) -> None:
        self._executor.shutdown()
        if self._reader:
            self._reader.close()
        self._engine.dispose()

    def _run_in_thread[T](self, operation: Callable[[sa.Connection], T]) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._executor, self._run, operation)

    def _run[T](self, operation: Callable[[sa.Connection], T]) -> T:
        try:
            with self._engine.begin() as connection:
                if self.is_embedded:
                    # The driver would begin only at the first write, after the reads that the write relies on.
                    self.execute(connection, "BEGIN IMMEDIATE")
                return operation(connection)
        except (sa.exc.OperationalError, self._engine.dialect.loaded_dbapi.OperationalError) as error:
            raise self._convert_error(error) from error

    def _convert_error(self, error: Exception) -> SteprouteError:
        cause = _get_driver_message(error) if self.is_embedded else "PostgreSQL did not respond"
        return build_unavailable_error(f"The database is unavailable: {cause}.")


def _get_driver_message(error: BaseException | None) -> str:
    return str(getattr(error, "orig", error)).partition("\n")[0]


def format_placeholders(count: int) -> str:
    """Return a parenthesized list of `count` SQL placeholders, such as `(?, ?)`."""
    return f"({', '.join('?' * count)})"


@lru_cache(1024)
def _build_insert_sql(table: str, columns: tuple[str, ...], key_column_count: int, row_count: int) -> str:
    values = ", ".join([format_placeholders(len(columns))] * row_count)
    sql = f"INSERT INTO {table} ({', '.join(columns)}) VALUES {values}"
    if not key_column_count:
        return sql
    assignments = ", ".join(f"{column} = excluded.{column}" for column in columns[key_column_count:])
    return f"{sql} ON CONFLICT ({', '.join(columns[:key_column_count])}) DO UPDATE SET {assignments}"


def _create_postgresql_engine(url: str) -> sa.Engine:
    return sa.create_engine(
        sa.make_url(url).set(drivername="postgresql+psycopg"),
        pool_size=POSTGRESQL_POOL_SIZE,
        pool_pre_ping=True,
        hide_parameters=True,
        connect_args={"connect_timeout": TIMEOUT_SECONDS, "tcp_user_timeout": TIMEOUT_SECONDS * 1000},
    )


def _create_sqlite_engine(path: Path) -> sa.Engine:
    url = sa.URL.create("sqlite", database=str(path))
    engine = sa.create_engine(url, hide_parameters=True, connect_args={"timeout": TIMEOUT_SECONDS})

    @sa.event.listens_for(engine, "connect")
    def configure_connection(connection: sqlite3.Connection, _record: object) -> None:
        connection.isolation_level = None
        connection.execute("PRAGMA journal_mode=WAL")
        connection.execute("PRAGMA synchronous=NORMAL")

    return engine
