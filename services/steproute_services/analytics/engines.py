"""Connecting to ClickHouse: a server, or chDB in this process."""

import importlib
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit
from xml.sax.saxutils import escape

import clickhouse_connect
from clickhouse_connect.driver import Client

from steproute_services.common.errors import build_unavailable_error
from steproute_services.events.sqlite_log import lock_file

ClientFactory = Callable[..., Client]

CONNECT_TIMEOUT_SECONDS = 5
# The default sizes assume a dedicated machine. With no idle threads pooled, each query starts new threads, which
# inherit the calling thread's priority.
EMBEDDED_CONFIG = """<clickhouse>
    <format_schema_path>{directory}/</format_schema_path>
    <mark_cache_size>67108864</mark_cache_size>
    <max_thread_pool_free_size>0</max_thread_pool_free_size>
    <background_pool_size>2</background_pool_size>
    <background_merges_mutations_concurrency_ratio>16</background_merges_mutations_concurrency_ratio>
    <background_schedule_pool_size>4</background_schedule_pool_size>
</clickhouse>
"""


def get_embedded_directory(data_dir: Path) -> Path:
    return data_dir.resolve() / "analytics"


@contextmanager
def open_engine(data_dir: Path, url: str) -> Iterator[ClientFactory]:
    """Yield a client factory for the server at `url`, or, if `url` is empty, for chDB locked in `data_dir`."""
    if url:
        yield partial(
            clickhouse_connect.get_client,
            dsn=url,
            # The client ignores the scheme of a `dsn`, and would infer TLS from the port.
            interface=urlsplit(url).scheme,
            connect_timeout=CONNECT_TIMEOUT_SECONDS,
            # Without a session, each client may be used from any thread.
            autogenerate_session_id=False,
        )
        return
    directory = get_embedded_directory(data_dir)
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with lock_file(directory / "lock") as is_acquired:
        if not is_acquired:
            raise build_unavailable_error(
                f"Another process has {directory} open. Replicas of analytics need --clickhouse."
            )
        _import_chdb()
        config = directory / "config.xml"
        config.write_text(EMBEDDED_CONFIG.format(directory=escape(os.fspath(directory))))
        options = {"config-file": os.fspath(config)}
        yield partial(clickhouse_connect.get_client, interface="chdb", path=os.fspath(directory), chdb_options=options)


def _import_chdb() -> None:
    """Import chDB with pyarrow masked, which saves 40 MB for formats that are never used."""
    modules: dict[str, object] = sys.modules  # type: ignore[assignment]
    is_masked = modules.setdefault("pyarrow", None) is None
    try:
        importlib.import_module("chdb")
    finally:
        if is_masked:
            del modules["pyarrow"]
