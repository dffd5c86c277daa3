"""Queries the data directory of a mesh that is not running."""

from contextlib import closing
from pathlib import Path

from steproute_services.analytics.store import Store
from steproute_services.events.source import MAX_FETCH_BYTES
from steproute_services.events.sqlite_log import ANALYTICS_GROUP, LogFile


def query_embedded(data_dir: Path, sql: str) -> bytes:
    """Ingest the local log's pending events into chDB, then return the result of `sql` as JSON lines.

    The log offset is not committed, because the next start may use a ClickHouse server.
    """
    with closing(Store(data_dir, "")) as store, closing(LogFile(data_dir)) as log:
        batches, position = log.read(log.get_position(ANALYTICS_GROUP), MAX_FETCH_BYTES)
        while batches:
            store.ingest(batches)
            batches, position = log.read(position, MAX_FETCH_BYTES)
        return store.run_user_query(sql)
