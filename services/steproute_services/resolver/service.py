"""The resolver service: resolves calls, and maintains each workspace's scoring statistics."""

import asyncio
from collections.abc import AsyncGenerator

from steproute.events.v1.events_pb2 import Event
from steproute.resolver.v1 import resolver_pb2 as pb
from steproute_services.common.enum_codec import TASK_TYPE
from steproute_services.events.consumer import start_consumer
from steproute_services.mesh.access import Caller
from steproute_services.mesh.node import Node
from steproute_services.mesh.snapshots import SnapshotCache
from steproute_services.routing.resolve import resolve_call
from steproute_services.routing.statistics import StatisticsCollector
from steproute_services.storage.ttl_store import TtlStore

MAX_WORKSPACES = 100_000
STATISTICS_TTL_SECONDS = 30 * 86_400
# A busy gateway's means need only a sample. `| 1` makes a stride odd, as start and final records may alternate.
SAMPLED_BYTES, SAMPLED_EVENTS = 100_000, 100
MIN_NOTIFY_INTERVAL_SECONDS = 1.0


class ResolverService:
    def __init__(self, snapshots: SnapshotCache, store: TtlStore) -> None:
        self._snapshots = snapshots
        self._store = store
        self._collectors: dict[str, StatisticsCollector] = {}
        self._version = 0
        self._changed = asyncio.Event()

    async def Resolve(self, request: pb.ResolveRequest, caller: Caller) -> pb.ResolveResponse:
        view = await self._snapshots.get_workspace(request.workspace, request.config_version)
        return resolve_call(view, request, (await self._load_collector(view.name)).statistics)

    async def WatchStatistics(
        self, request: pb.WatchStatisticsRequest, caller: Caller
    ) -> AsyncGenerator[pb.WatchStatisticsResponse]:
        while True:
            changed = self._changed
            yield pb.WatchStatisticsResponse(version=self._version)
            await asyncio.sleep(MIN_NOTIFY_INTERVAL_SECONDS)
            await changed.wait()

    async def GetStatistics(self, request: pb.GetStatisticsRequest, caller: Caller) -> pb.GetStatisticsResponse:
        view = self._snapshots.current.get_workspace(caller.resolve_workspace(request.workspace))
        statistics = (await self._load_collector(view.name)).statistics
        return pb.GetStatisticsResponse(
            latency_ms={model: latency for model, latency in statistics.latency_ms.items() if model in view.models},
            output_budgets=[
                pb.OutputBudget(
                    task_type=task_type,
                    tokens=statistics.predict_output_tokens(task_type),
                    observed=task_name in statistics.output_tokens,
                )
                for task_name, task_type in TASK_TYPE.values.items()
            ],
        )

    async def update_statistics(self, events: list[Event]) -> None:
        """Add a sample of `events` to the statistics; store and announce those that changed significantly."""
        updated_collectors: dict[str, StatisticsCollector] = {}
        for event in events[:: len(events) // SAMPLED_EVENTS | 1]:
            if event.call.routing.attempts:
                updated_collectors[event.workspace] = collector = await self._load_collector(event.workspace)
                collector.observe(event.call)
        for workspace, collector in updated_collectors.items():
            if collector.publish():
                self._store.put(_get_storage_key(workspace), collector.to_bytes(), STATISTICS_TTL_SECONDS)
                self._version += 1
                self._changed.set()
                self._changed = asyncio.Event()

    async def _load_collector(self, workspace: str) -> StatisticsCollector:
        if workspace not in self._collectors:
            serialized_statistics = await self._store.get(_get_storage_key(workspace))
            self._collectors.setdefault(
                workspace,
                StatisticsCollector.from_bytes(serialized_statistics)
                if serialized_statistics
                else StatisticsCollector(),
            )
        return self._collectors[workspace]


def _sample_batches(batches: list[bytes]) -> list[bytes]:
    """Return evenly spaced batches that total about `SAMPLED_BYTES`."""
    return batches[:: sum(map(len, batches)) // SAMPLED_BYTES | 1]


def _get_storage_key(workspace: str) -> bytes:
    return f"v1/{workspace}".encode()


async def start(node: Node) -> ResolverService:
    service = ResolverService(node.snapshots, await TtlStore.open(node, "statistics", MAX_WORKSPACES))
    start_consumer(node, "resolver", service.update_statistics, durable=False, filter_batches=_sample_batches)
    return service
