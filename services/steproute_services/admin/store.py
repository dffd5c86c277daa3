"""The configuration in SQL. Each change is one transaction and one version, whichever replica makes it."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple, Self

import sqlalchemy as sa
from google.protobuf.timestamp_pb2 import Timestamp

from steproute.admin.v1.admin_pb2 import Change, Version
from steproute.admin.v1.config_pb2 import Snapshot
from steproute.admin.v1.document_pb2 import Configuration
from steproute.admin.v1.state_pb2 import State
from steproute.common.v1.errors_pb2 import ERROR_REASON_NOT_FOUND
from steproute_services.admin.conflicts import record_secret_versions
from steproute_services.common.errors import SteprouteError
from steproute_services.config.compiler import compile_state
from steproute_services.config.diff import diff_states
from steproute_services.mesh.node import Node
from steproute_services.mesh.snapshots import SnapshotCache
from steproute_services.storage.database import Database

MAX_STORED_VERSIONS = 100

CURRENT_TABLE = sa.table("config_current", *map(sa.column, ("version", "state", "snapshot")))
VERSIONS_TABLE = sa.table(
    "config_versions", *map(sa.column, ("version", "create_seconds", "author", "summary", "undo_version", "config"))
)

StateEdit = Callable[[State], Iterable[str] | None]
"""Changes the state in place, and may return notes for the caller."""


class StoredVersion(NamedTuple):
    config: Configuration
    undo_version: int


class ConfigStore:
    def __init__(self, database: Database, snapshots: SnapshotCache) -> None:
        self.is_shared = not database.is_embedded
        """Whether another replica may change the configuration."""
        self._database = database
        self._snapshots = snapshots

    @classmethod
    async def open(cls, node: Node) -> Self:
        store = cls(await Database.open(node, "admin", Path(__file__).with_name("migrations")), node.snapshots)
        await store.refresh_snapshot()
        return store

    async def commit_change(
        self, author: str, summary: str, edit: StateEdit, *, undoable: bool = True, dry_run: bool = False
    ) -> Change:
        """Run `edit` on the stored state in one transaction and, if it changed anything, publish a new version.

        `dry_run` saves nothing. A default rollback skips changes that are not `undoable`.
        """

        def run_transaction(connection: sa.Connection) -> tuple[Change, Snapshot]:
            version, stored_state, stored_snapshot = connection.execute(CURRENT_TABLE.select().with_for_update()).one()
            state, before, now = State.FromString(stored_state), State.FromString(stored_state), datetime.now(UTC)
            state.version = before.version = version
            notes = list(edit(state) or ())
            snapshot, diff = compile_state(state, now, version), diff_states(before, state)
            changed = not version or state.config != before.config or snapshot != Snapshot.FromString(stored_snapshot)
            if dry_run:
                return Change(version=version, changed=changed, notes=notes, diff=diff), Snapshot()
            if changed:
                snapshot.version += 1
                record_secret_versions(before, state, snapshot.version)
                state.undo_version = version if undoable else state.undo_version
                _add_version(connection, snapshot.version, state, author=author, summary=summary, now=now)
            if changed or state != before:
                row = {"state": state.SerializeToString(), "snapshot": snapshot.SerializeToString()}
                connection.execute(CURRENT_TABLE.update().values(version=snapshot.version, **row))
            return Change(version=snapshot.version, changed=changed, notes=notes, diff=diff), snapshot

        change, snapshot = await self._database.run_transaction(run_transaction)
        self._snapshots.publish(snapshot)
        return change

    async def refresh_snapshot(self) -> None:
        """Publish the stored snapshot if it is newer than this process's."""
        query = sa.select(CURRENT_TABLE.c.snapshot).where(CURRENT_TABLE.c.version > self._snapshots.current.version)
        if stored_snapshot := await self._database.run_transaction(lambda connection: connection.scalar(query)):
            self._snapshots.publish(Snapshot.FromString(stored_snapshot))

    async def read_current(self) -> tuple[State, Snapshot]:
        row = await self._database.run_transaction(lambda connection: connection.execute(CURRENT_TABLE.select()).one())
        return State.FromString(row.state), Snapshot.FromString(row.snapshot)

    async def read_version(self, version: int) -> StoredVersion:
        query = VERSIONS_TABLE.select().where(VERSIONS_TABLE.c.version == min(version, 2**63 - 1))
        row = await self._database.run_transaction(lambda connection: connection.execute(query).first())
        if row is None:
            raise SteprouteError(
                ERROR_REASON_NOT_FOUND, f"There is no version {version}; the last {MAX_STORED_VERSIONS} are kept."
            )
        return StoredVersion(Configuration.FromString(row.config), row.undo_version)

    async def list_versions(self) -> list[Version]:
        columns = VERSIONS_TABLE.c
        query = sa.select(columns.version, columns.create_seconds, columns.author, columns.summary)
        rows = await self._database.run_transaction(
            lambda connection: connection.execute(query.order_by(columns.version.desc())).all()
        )
        return [
            Version(version=version, create_time=Timestamp(seconds=seconds), author=author, summary=summary)
            for version, seconds, author, summary in rows
        ]


def _add_version(
    connection: sa.Connection, version: int, state: State, *, author: str, summary: str, now: datetime
) -> None:
    """Insert the row of `version`, and delete those beyond `MAX_STORED_VERSIONS` except the rollback target."""
    connection.execute(
        VERSIONS_TABLE.insert().values(
            version=version,
            create_seconds=int(now.timestamp()),
            author=author,
            summary="".join(filter(str.isprintable, summary[:300])),
            undo_version=state.undo_version,
            config=state.config.SerializeToString(),
        )
    )
    is_expired = VERSIONS_TABLE.c.version <= version - MAX_STORED_VERSIONS
    connection.execute(VERSIONS_TABLE.delete().where(is_expired, VERSIONS_TABLE.c.version != state.undo_version))
