"""Transactions on learned state, and the background jobs that update and purge it."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

import sqlalchemy as sa

from steproute_services.discovery.model_pool import ModelPool
from steproute_services.discovery.persistence.decision_stream import DecisionStream
from steproute_services.discovery.persistence.tables import (
    AGENTS,
    CALLS,
    CREDIT_RESERVATIONS,
    OUTCOMES,
    RUN_OUTCOMES,
    RUNS,
    STEPS,
    WORKSPACES,
)
from steproute_services.discovery.persistence.unit_of_work import UnitOfWork
from steproute_services.events.log import EventLog
from steproute_services.mesh.node import Node
from steproute_services.storage.database import Database

MAX_STORED_CALLS = 1_000_000
MAX_STORED_OUTCOMES = 2 * MAX_STORED_CALLS


class DiscoveryStore:
    def __init__(self, node: Node, database: Database, event_log: EventLog, decision_stream: DecisionStream) -> None:
        self.decision_stream = decision_stream
        self.event_log = event_log
        self._snapshots = node.snapshots
        self._database = database

    @classmethod
    async def open(cls, node: Node) -> Self:
        database = await Database.open(node, "discovery", Path(__file__).parents[1] / "migrations")
        decision_stream = DecisionStream(database)
        await decision_stream.refresh_decisions()
        store = cls(node, database, await node.get_shared(EventLog.open), decision_stream)
        node.start_background_job("decision stream", decision_stream.poll_decisions)
        node.start_background_job("discovery configuration", store._watch_configuration)
        return store

    async def run_transaction[T](self, workspace: str, operation: Callable[[UnitOfWork], T]) -> T:
        """Run `operation` in one transaction off the event loop, then publish its decisions and events."""
        pool = self._snapshots.current.get_workspace(workspace).get_derived(ModelPool)

        def run_and_save(connection: sa.Connection) -> tuple[T, UnitOfWork]:
            unit_of_work = UnitOfWork(self._database, connection, pool, time.time())
            result = operation(unit_of_work)
            unit_of_work.save_changes()
            return result, unit_of_work

        result, unit_of_work = await self._database.run_transaction(run_and_save)
        if unit_of_work.has_changed_decisions:
            self.decision_stream.notify_change()
        for event in unit_of_work.events:
            self.event_log.append_nowait(event)
        return result

    async def purge_expired(self) -> None:
        """Delete idle steps, expired reservations, and the oldest calls and outcomes beyond their limits."""
        for workspace in await self._read_config_digests():
            await self.run_transaction(workspace, _purge_workspace)

    async def _read_config_digests(self) -> dict[str, str]:
        """Return the stored configuration digest of each workspace that is still configured."""
        query = sa.select(WORKSPACES.c.workspace, WORKSPACES.c.config_digest)
        rows = await self._database.run_transaction(lambda connection: connection.execute(query).all())
        return {workspace: digest for workspace, digest in rows if workspace in self._snapshots.current.workspaces}

    async def _watch_configuration(self) -> None:
        version = 0
        while True:
            version = (await self._snapshots.wait_for_newer(version)).version
            for workspace, digest in (await self._read_config_digests()).items():
                if digest != self._snapshots.current.get_workspace(workspace).get_derived(ModelPool).digest:
                    await self.run_transaction(workspace, lambda _: None)  # a unit of work applies it on opening


def _purge_workspace(unit_of_work: UnitOfWork) -> None:
    connection, workspace = unit_of_work.connection, unit_of_work.workspace
    for table, order_column, max_rows in (
        (CALLS, CALLS.c.call_id, MAX_STORED_CALLS),
        (OUTCOMES, OUTCOMES.c.version, MAX_STORED_OUTCOMES),
        (RUNS, RUNS.c.version, MAX_STORED_CALLS),
        (RUN_OUTCOMES, RUN_OUTCOMES.c.version, MAX_STORED_OUTCOMES),
    ):
        in_workspace = table.c.workspace == workspace
        if cutoff := connection.scalar(
            sa.select(order_column).where(in_workspace).order_by(order_column.desc()).offset(max_rows).limit(1)
        ):
            connection.execute(table.delete().where(in_workspace, order_column <= cutoff))
    expired = CREDIT_RESERVATIONS.c.expires < int(unit_of_work.now)
    connection.execute(CREDIT_RESERVATIONS.delete().filter_by(workspace=workspace).where(expired))
    delete_idle = STEPS.delete().where(STEPS.c.workspace == workspace, STEPS.c.keep_until < int(unit_of_work.now))
    if connection.execute(delete_idle).rowcount:
        unit_of_work.workspace_row["purges"] += 1
        unit_of_work.has_changed_decisions = True
        has_steps = sa.exists().where(STEPS.c.workspace == workspace, STEPS.c.agent == AGENTS.c.agent)
        connection.execute(AGENTS.delete().where(AGENTS.c.workspace == workspace, AGENTS.c.funded == 0, ~has_steps))
