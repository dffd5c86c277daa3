"""Blocking access to ClickHouse. `AsyncStore` runs it on threads."""

import re
from base64 import b64encode
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import orjson
import structlog
from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import ClickHouseError, OperationalError

from steproute_services.analytics.engines import open_engine
from steproute_services.analytics.migrate import apply_migrations, set_retention
from steproute_services.analytics.partition import partition_events
from steproute_services.analytics.schema import build_insert_settings, encode_protobuf_list
from steproute_services.common.errors import build_invalid_request_error, build_unavailable_error

type Row = dict[str, Any]

READER_COUNT = 2
MEBIBYTE = 1024 * 1024
WRITER_SETTINGS = {
    "max_partitions_per_insert_block": 0,
    "max_threads": 1,
    # An offset is committed when the insert returns, so the rows must be stored by then.
    "async_insert": 0,
}
READER_SETTINGS = {
    "session_timezone": "UTC",
    "max_execution_time": 120,
    "max_memory_usage": 768 * MEBIBYTE,
    "max_bytes_before_external_group_by": 256 * MEBIBYTE,
    "max_bytes_before_external_sort": 256 * MEBIBYTE,
    "max_result_bytes": 256 * MEBIBYTE,
    # Duplicates of an event are always in the same partition.
    "do_not_merge_across_partitions_select_final": 1,
    "date_time_output_format": "iso",
    "output_format_json_quote_64bit_integers": 0,
    "output_format_json_escape_forward_slashes": 0,
    "output_format_json_validate_utf8": 1,
    "readonly": 1,
}
# Read-only mode does not keep chDB from writing files, or from reading them with the function `file`.
FORBIDDEN_SQL = re.compile(r"\bINTO OUTFILE\b|\bFORMAT \w+(?=$| SETTINGS )|(?i:\bfile\b)")


class Store:
    def __init__(self, data_dir: Path, url: str, retention_days: int | None = None) -> None:
        """Connect and apply migrations. If `retention_days` is None, the current retention is kept."""
        self._readers: SimpleQueue[Client] = SimpleQueue()
        with _translate_errors(), ExitStack() as stack:
            connect = stack.enter_context(open_engine(data_dir, url))
            self._writer = stack.enter_context(closing(connect(settings=WRITER_SETTINGS | build_insert_settings())))
            apply_migrations(self._writer)
            if retention_days is not None:
                set_retention(self._writer, retention_days)
            for _ in range(READER_COUNT):
                self._readers.put(stack.enter_context(closing(connect(settings=READER_SETTINGS))))
            self.close = stack.pop_all().close

    def ingest(self, batches: list[bytes]) -> None:
        """Insert the events of serialized `batches`. Idempotent: the views deduplicate repeated events."""
        partitioned = partition_events(batches)
        events_by_kind = {
            "call": partitioned.calls.values(),
            "outcome": partitioned.outcomes,
            "discovery": partitioned.discoveries,
        }
        with _translate_errors():
            for kind, events in events_by_kind.items():
                if events:
                    self._insert(f"{kind}_inbox", encode_protobuf_list(events))
            if partitioned.dead_letters:
                # The client's own `insert` would import pandas.
                lines = "".join(
                    f"{reason}\t{b64encode(payload).decode()}\n" for reason, payload in partitioned.dead_letters
                )
                self._writer.raw_insert("dead_letter_records", ["problem", "payload_base64"], lines, fmt="TSV")
                structlog.get_logger().warning("events went to dead_letters", count=len(partitioned.dead_letters))

    def _insert(self, staging_table: str, events: bytes) -> None:
        try:
            self._writer.raw_insert(staging_table, insert_block=events, fmt="ProtobufList")
        except ClickHouseError:
            # ClickHouse caches the schema in a file, which a crash or a full disk can truncate.
            with suppress(ClickHouseError):
                self._writer.command("SYSTEM DROP FORMAT SCHEMA CACHE")
            raise

    def query_rows(self, sql: str, parameters: Mapping[str, object] | None = None) -> list[Row]:
        """Return the rows of `sql`, binding its `{name:Type}` placeholders from `parameters`."""
        with _translate_errors(), self._acquire_reader() as reader:
            lines = reader.raw_query(sql, dict(parameters or {}), fmt="JSONEachRow")
        return [orjson.loads(line) for line in lines.splitlines()]

    def run_user_query(self, sql: str) -> bytes:
        """Run one untrusted read-only statement and return JSON lines, with exact decimals."""
        with _translate_errors(), self._acquire_reader() as reader:
            try:
                # ClickHouse's own parser rejects a second statement, and drops comments and a final semicolon.
                parse_sql = "SELECT formatQuery({sql:String}) AS statement, normalizeQuery(statement) AS shape"
                parsed = orjson.loads(reader.raw_query(parse_sql, {"sql": sql}, fmt="JSONEachRow"))
                if match := FORBIDDEN_SQL.search(parsed["shape"]):
                    raise build_invalid_request_error(
                        f"A query cannot use {match[0]}: it may only read records and return rows."
                    )
                return reader.raw_query(parsed["statement"], fmt="JSONEachRow")
            except OperationalError:
                raise
            except ClickHouseError as error:
                raise build_invalid_request_error(
                    f"ClickHouse rejected the query: {_extract_error_message(error)}"
                ) from None

    @contextmanager
    def _acquire_reader(self) -> Iterator[Client]:
        reader = self._readers.get()
        try:
            yield reader
        finally:
            self._readers.put(reader)


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Raise ClickHouse and OS errors as an unavailable `SteprouteError`."""
    try:
        yield
    except (ClickHouseError, OSError) as error:
        raise build_unavailable_error(f"ClickHouse is unavailable: {_extract_error_message(error)}") from error


def _extract_error_message(error: Exception) -> str:
    return str(error).rpartition("DB::Exception: ")[2].partition(": In scope SELECT formatQuery")[0].strip()[:1000]
