"""The discovery service."""

import asyncio
from collections.abc import AsyncGenerator
from functools import partial

from steproute.discovery.v1 import discovery_pb2 as pb
from steproute.events.v1.events_pb2 import Event
from steproute_services.discovery import operations
from steproute_services.discovery.exploration.probe_queue import ProbeQueue
from steproute_services.discovery.exploration.prompt_evaluation import evaluate_prompt
from steproute_services.discovery.ingestion.batch import build_batches
from steproute_services.discovery.ingestion.evidence import apply_batch
from steproute_services.discovery.persistence.credit import reserve_credit
from steproute_services.discovery.persistence.store import DiscoveryStore
from steproute_services.events.consumer import start_consumer
from steproute_services.mesh.access import Caller
from steproute_services.mesh.node import Node

PURGE_INTERVAL_SECONDS = 300
BUSY_RETRY_DELAY_MS = 250


class DiscoveryService:
    def __init__(self, node: Node, store: DiscoveryStore, probe_queue: ProbeQueue) -> None:
        self._node = node
        self._store = store
        self._probe_queue = probe_queue

    def WatchDecisions(
        self, request: pb.WatchDecisionsRequest, caller: Caller
    ) -> AsyncGenerator[pb.WatchDecisionsResponse]:
        return self._store.decision_stream.watch_decisions()

    async def Probe(self, request: pb.ProbeRequest, caller: Caller) -> pb.ProbeResponse:
        if not self._probe_queue.enqueue_request(request):
            return pb.ProbeResponse(retry_delay_ms=BUSY_RETRY_DELAY_MS)
        return pb.ProbeResponse(step_queue_full=self._probe_queue.is_step_queue_full(request))

    async def ReserveCredit(self, request: pb.ReserveCreditRequest, caller: Caller) -> pb.ReserveCreditResponse:
        reserved = await self._store.run_transaction(request.workspace, partial(reserve_credit, request))
        return pb.ReserveCreditResponse(reserved=reserved)

    async def ListAgentReports(
        self, request: pb.ListAgentReportsRequest, caller: Caller
    ) -> pb.ListAgentReportsResponse:
        agents = await self._store.run_transaction(caller.resolve_workspace(request.workspace), operations.list_agents)
        return pb.ListAgentReportsResponse(agents=agents)

    async def GetAgentReport(self, request: pb.GetAgentReportRequest, caller: Caller) -> pb.GetAgentReportResponse:
        agent = await self._store.run_transaction(
            caller.resolve_workspace(request.workspace), partial(operations.get_agent_report, request)
        )
        return pb.GetAgentReportResponse(agent=agent)

    async def PinStep(self, request: pb.PinStepRequest, caller: Caller) -> pb.PinStepResponse:
        step = await self._store.run_transaction(
            caller.resolve_workspace(request.workspace), partial(operations.pin_step, request)
        )
        await self._store.decision_stream.refresh_decisions()
        return pb.PinStepResponse(step=step)

    async def ResetStep(self, request: pb.ResetStepRequest, caller: Caller) -> pb.ResetStepResponse:
        step = await self._store.run_transaction(
            caller.resolve_workspace(request.workspace), partial(operations.reset_step, request)
        )
        await self._store.decision_stream.refresh_decisions()
        return pb.ResetStepResponse(step=step)

    async def EvaluatePrompt(self, request: pb.EvaluatePromptRequest, caller: Caller) -> pb.EvaluatePromptResponse:
        view = self._node.snapshots.current.get_workspace(caller.resolve_workspace(request.workspace))
        return await evaluate_prompt(self._node.peers, self._store, view, request, caller)

    async def TopUpCredit(self, request: pb.TopUpCreditRequest, caller: Caller) -> pb.TopUpCreditResponse:
        credit = await self._store.run_transaction(
            caller.resolve_workspace(request.workspace), partial(operations.top_up_credit, request)
        )
        await self._store.decision_stream.refresh_decisions()
        return pb.TopUpCreditResponse(credit_left_nano_usd=credit)


async def start(node: Node) -> DiscoveryService:
    store = await DiscoveryStore.open(node)

    async def ingest_events(events: list[Event]) -> None:
        for workspace, batch in build_batches(events).items():
            if workspace in node.snapshots.current.workspaces:
                await store.run_transaction(workspace, partial(apply_batch, batch))

    async def purge_after_interval() -> None:
        await asyncio.sleep(PURGE_INTERVAL_SECONDS)
        await store.purge_expired()

    start_consumer(node, "discovery", ingest_events)
    node.start_background_job("discovery sweeper", purge_after_interval)
    return DiscoveryService(node, store, ProbeQueue(node, store))
