"""Streams step decisions from the database to the routers, whichever replica wrote them."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress

import sqlalchemy as sa

from steproute.discovery.v1.discovery_pb2 import StepDecision, WatchDecisionsResponse
from steproute_services.discovery.persistence.tables import STEPS, WORKSPACES
from steproute_services.storage.database import Database

POLL_SECONDS = 0.25
DECISIONS_PER_MESSAGE = 500


class _Subscriber:
    """Buffers at most one unsent decision per step, so a slow router uses bounded memory."""

    def __init__(self, unsent: dict[tuple[str, str, str], bytes]) -> None:
        self.unsent = unsent
        self.has_updates = asyncio.Event()


class DecisionStream:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._decisions: dict[tuple[str, str, str], bytes] = {}
        self._versions: dict[str, int] = {}
        self._purge_count = 0
        self._subscribers: set[_Subscriber] = set()
        self._changed = asyncio.Event()
        self._refresh_lock = asyncio.Lock()

    async def watch_decisions(self) -> AsyncGenerator[WatchDecisionsResponse]:
        """Yield every current decision, then each change. Ends after a purge, so that the router reloads them all."""
        self._subscribers.add(subscriber := _Subscriber(self._decisions.copy()))
        try:
            while subscriber in self._subscribers:
                subscriber.has_updates.clear()
                unsent, subscriber.unsent = list(subscriber.unsent.values()), {}
                for start in range(0, len(unsent) or 1, DECISIONS_PER_MESSAGE):
                    end = start + DECISIONS_PER_MESSAGE
                    decisions = map(StepDecision.FromString, unsent[start:end])
                    yield WatchDecisionsResponse(decisions=decisions, caught_up=end >= len(unsent))
                await subscriber.has_updates.wait()
        finally:
            self._subscribers.discard(subscriber)

    def notify_change(self) -> None:
        self._changed.set()

    async def poll_decisions(self) -> None:
        """Refresh forever: on each `notify_change`, and every `POLL_SECONDS` if other replicas can write."""
        while True:
            self._changed.clear()
            await self.refresh_decisions()
            with suppress(TimeoutError):
                async with asyncio.timeout(None if self._database.is_embedded else POLL_SECONDS):
                    await self._changed.wait()

    async def refresh_decisions(self) -> None:
        async with self._refresh_lock:
            purge_count, self._versions, changed = await self._database.run_transaction(self._read_changes)
            for subscriber in self._subscribers if changed or purge_count != self._purge_count else ():
                subscriber.unsent.update(changed)
                subscriber.has_updates.set()
            if purge_count != self._purge_count:
                self._purge_count, self._decisions, self._subscribers = purge_count, {}, set()
            self._decisions.update(changed)

    def _read_changes(self, connection: sa.Connection) -> tuple[int, dict[str, int], dict[tuple[str, str, str], bytes]]:
        """Return the purge count, each workspace's version, and the decisions changed since the last read.

        A workspace's versions are committed in order, so no row can appear below a version that has been read.
        """
        workspaces = connection.execute(WORKSPACES.select()).all()
        purge_count = sum(row.purges for row in workspaces)
        changed = {}
        for row in workspaces:
            last_version = self._versions.get(row.workspace, 0) if purge_count == self._purge_count else 0
            if row.version > last_version:
                query = sa.select(STEPS.c.agent, STEPS.c.step_id, STEPS.c.verdict)
                changes_query = query.where(STEPS.c.workspace == row.workspace, STEPS.c.version > last_version)
                for agent, step_id, decision in connection.execute(changes_query):
                    changed[row.workspace, agent, step_id] = decision
        return purge_count, {row.workspace: row.version for row in workspaces}, changed
