"""One suite for SQLite and PostgreSQL."""

import asyncio
import shutil
from contextlib import asynccontextmanager
from pathlib import Path

import psycopg
import pytest
import sqlalchemy as sa

from steproute_services import storage
from steproute_services.common.errors import StartupError, SteprouteError
from steproute_services.mesh.node import Node
from steproute_services.mesh.settings import Settings
from steproute_services.storage import ttl_store
from steproute_services.storage.database import Database
from steproute_services.storage.ttl_store import ROWS, TtlStore
from tests.harness import wait_until

MIGRATIONS = Path(storage.__file__).with_name("migrations")
COUNT = sa.select(sa.func.count()).select_from(ROWS)


@pytest.fixture(params=["sqlite", "postgres"])
def open_node(request, tmp_path):
    url = request.getfixturevalue("postgres") if request.param == "postgres" else ""

    @asynccontextmanager
    async def open_test_node():
        node = Node(Settings(tmp_path, "token", database=url))
        async with node.resources:
            yield node

    return open_test_node


def build_insert(key):
    return ROWS.insert().values(store="test", key=key, value=b"", expires=0)


async def test_failed_transaction_is_rolled_back(open_node):
    def insert_then_fail(connection):
        connection.execute(build_insert(b"a"))
        raise ValueError("stop")

    async with open_node() as node:
        database = await Database.open(node, "test", MIGRATIONS, schema_name="storage")
        with pytest.raises(ValueError, match="stop"):
            await database.run_transaction(insert_then_fail)

        assert await database.run_transaction(lambda connection: connection.scalar(COUNT)) == 0


async def test_replicas_that_lock_a_row_lose_no_update(open_node):
    def increment_counter(connection):
        count = connection.scalar(sa.select(ROWS.c.expires).with_for_update())
        connection.execute(ROWS.update().values(expires=count + 1))
        return count

    async with open_node() as first_node, open_node() as second_node:
        databases = [
            await Database.open(node, "test", MIGRATIONS, schema_name="storage") for node in (first_node, second_node)
        ]
        await databases[0].run_transaction(lambda connection: connection.execute(build_insert(b"a")))
        counts = await asyncio.gather(*(database.run_transaction(increment_counter) for database in databases * 25))

    assert sorted(counts) == list(range(50))


async def test_newer_release_migrates_rows_and_older_release_rejects_the_schema(open_node, tmp_path):
    newer_migrations = shutil.copytree(MIGRATIONS, tmp_path / "storage/migrations")
    last_revision = max(path.name[:4] for path in MIGRATIONS.glob("[0-9]*.py"))
    (newer_migrations / "9999_note.py").write_text(
        f"from alembic import op\nrevision, down_revision = '9999', '{last_revision}'\n"
        "def upgrade(): op.execute('ALTER TABLE expiring_rows ADD COLUMN note TEXT')\n"
    )
    async with open_node() as node:
        database = await Database.open(node, "test", MIGRATIONS, schema_name="storage")
        await database.run_transaction(lambda connection: connection.execute(build_insert(b"a")))
        database = await Database.open(node, "test", newer_migrations, schema_name="storage")
        rows = await database.run_transaction(
            lambda connection: connection.execute(sa.text("SELECT note FROM expiring_rows")).all()
        )
        assert rows == [(None,)]

        with pytest.raises(StartupError, match="format 9999, written by a newer Steproute"):
            await Database.open(node, "test", MIGRATIONS, schema_name="storage")


async def test_rows_survive_a_restart_until_their_ttl_expires(open_node):
    async with open_node() as node:
        store = await TtlStore.open(node, "test", max_rows=100)
        store.put(b"kept", b"value", 60)
        store.put(b"expired", b"value", -5)
        store.put(b"deleted", b"value", 60)
        await store.flush()
        store.delete(b"deleted")
        assert [await store.get(key) for key in (b"kept", b"expired", b"deleted")] == [b"value", None, None]

    async with open_node() as node:
        store, other_store = [await TtlStore.open(node, name, max_rows=100) for name in ("test", "neighbour")]
        assert [await store.get(key) for key in (b"kept", b"expired", b"deleted")] == [b"value", None, None]
        assert await other_store.get(b"kept") is None


async def test_the_row_limit_applies_to_each_key_prefix(open_node, monkeypatch):
    monkeypatch.setattr(ttl_store, "EVICTION_INTERVAL_SECONDS", 0.05)
    async with open_node() as node:
        store = await TtlStore.open(node, "test", max_rows=2, prefix_length=2)
        keys = [b"\xff\0quiet", b"\xff\1first", b"\xff\1second", b"\xff\1third"]
        for index, key in enumerate(keys):
            store.put(key, b"value", 60 + 10 * index)
        await store.flush()

        async def is_swept():
            return [await store.get(key) for key in keys] == [b"value", None, b"value", b"value"]

        await wait_until(is_swept)


@pytest.mark.parametrize(
    ("url_overrides", "expected_message"),
    [
        ({"password": "mistyped-secret"}, "password authentication failed"),
        ({"database": "absent"}, 'database "absent" does not exist'),
        ({"query": {"sslmod": "require"}}, 'invalid connection option "sslmod"'),
    ],
)
async def test_invalid_postgresql_url_error_names_the_cause(postgres, tmp_path, url_overrides, expected_message):
    url = sa.make_url(postgres).set(**url_overrides)
    node = Node(Settings(tmp_path, "token", database=url.render_as_string(hide_password=False)))

    async with node.resources:
        with pytest.raises(StartupError, match=expected_message) as raised:
            await Database.open(node, "test", MIGRATIONS, schema_name="storage")
    assert url.password not in str(raised.value)


async def test_corrupt_sqlite_file_error_names_the_file(tmp_path):
    (tmp_path / "test.db").write_text("Something else" * 100)
    node = Node(Settings(tmp_path, "token"))

    async with node.resources:
        with pytest.raises(StartupError, match=r"test\.db: file is not a database"):
            await Database.open(node, "test", MIGRATIONS, schema_name="storage")


async def test_flush_and_transaction_time_out_when_postgresql_hangs(postgres, tmp_path, monkeypatch):
    node = Node(Settings(tmp_path, "token", database=postgres))
    async with node.resources:
        database = await Database.open(node, "test", MIGRATIONS, schema_name="storage")
        store = await TtlStore.open(node, "test", max_rows=100)
        with psycopg.connect(postgres) as blocker, monkeypatch.context() as patch:
            blocker.execute("LOCK TABLE expiring_rows")
            patch.setattr(ttl_store, "FLUSH_TIMEOUT_SECONDS", 0.2)
            store.put(b"key", b"value", 60)
            await asyncio.wait_for(store.flush(), 5)

            patch.setattr("steproute_services.storage.database.TRANSACTION_TIMEOUT_SECONDS", 0.2)
            with pytest.raises(SteprouteError, match="PostgreSQL did not respond"):
                await database.run_transaction(lambda connection: connection.scalar(COUNT))

        assert await wait_until(lambda: store.get(b"key")) == b"value"
