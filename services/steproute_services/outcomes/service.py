"""The outcomes service."""

import time

from steproute.outcomes.v1.outcomes_pb2 import IngestRequest, IngestResponse
from steproute_services.events.log import EventLog
from steproute_services.mesh.access import Caller
from steproute_services.mesh.node import Node
from steproute_services.outcomes.events import build_outcome_events


class OutcomesService:
    def __init__(self, log: EventLog) -> None:
        self._log = log

    async def Ingest(self, request: IngestRequest, caller: Caller) -> IngestResponse:
        events = build_outcome_events(
            caller.resolve_workspace(request.workspace), request.outcomes, time.time_ns() // 1000
        )
        self._log.check_capacity()
        await self._log.append_all(events)
        return IngestResponse()


async def start(node: Node) -> OutcomesService:
    return OutcomesService(await node.get_shared(EventLog.open))
