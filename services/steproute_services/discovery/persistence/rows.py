"""Bulk reads and writes of one workspace's rows, within one transaction."""

from collections import namedtuple
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from operator import itemgetter
from typing import Any

import sqlalchemy as sa

from steproute_services.storage.database import Database, format_placeholders

_VALUES_PER_QUERY = 5000


class WorkspaceRows:
    def __init__(self, database: Database, connection: sa.Connection, workspace: str) -> None:
        self._database = database
        self._connection = connection
        self._workspace = workspace

    def select_rows(self, table: sa.Table, column: str, values: Collection[str], **filters: str) -> Iterator[Any]:
        """Yield, as named tuples, the rows whose `column` is in `values` and whose other columns equal `filters`."""
        row_type, value_list = _build_row_type(table), list(values)
        filters = {"workspace": self._workspace, **filters}
        condition = " = ? AND ".join([*filters, column])
        query = f"SELECT {', '.join(row_type._fields)} FROM {table.name} WHERE {condition} IN "
        for start in range(0, len(value_list), _VALUES_PER_QUERY):
            chunk = value_list[start : start + _VALUES_PER_QUERY]
            rows = self._database.execute(
                self._connection, query + format_placeholders(len(chunk)), [*filters.values(), *chunk]
            )
            yield from map(row_type._make, rows)

    def count_rows(self, table: sa.Table, **filters: str) -> int:
        query = sa.select(sa.func.count()).select_from(table).filter_by(workspace=self._workspace, **filters)
        return self._connection.execute(query).scalar_one()

    def insert_rows(self, table: sa.Table, rows: Sequence[tuple[Any, ...]]) -> None:
        """Insert new `rows`, whose values are in the order of the columns of `table`."""
        self._database.write_rows(self._connection, table.name, tuple(table.c.keys()), rows, 0)

    def upsert_rows(self, table: sa.Table, rows: Sequence[dict[str, Any]]) -> None:
        """Insert `rows`, replacing any row with the same primary key."""
        if rows:
            columns = tuple(table.c.keys())
            values = list(map(itemgetter(*columns), rows))
            self._database.write_rows(self._connection, table.name, columns, values, len(table.primary_key))


@cache
def _build_row_type(table: sa.Table) -> Any:
    return namedtuple("Row", table.c.keys())
