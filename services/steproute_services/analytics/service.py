"""The analytics servicer: consumes the event log into ClickHouse and serves the report RPCs."""

from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Concatenate

from steproute.adapter.v1.adapter_pb2 import ListOpenBreakersRequest
from steproute.admin.v1.admin_pb2 import CompileRequest
from steproute.analytics.v1 import analytics_pb2 as pb
from steproute.analytics.v1.reports_pb2 import Filter, Pipeline
from steproute.common.v1.access_pb2 import ACCESS_CALLER
from steproute.resolver.v1.resolver_pb2 import GetStatisticsRequest
from steproute_services.analytics import calls, health, runs, usage
from steproute_services.analytics.async_store import AsyncStore
from steproute_services.analytics.filters import DEFAULT_PAGE_SIZE, CallFilter, clamp_page_size, validate_length
from steproute_services.analytics.holdout import get_holdout
from steproute_services.analytics.replay import Replayer
from steproute_services.analytics.steps import list_steps
from steproute_services.analytics.store import Store
from steproute_services.analytics.unmatched import list_unmatched_outcomes
from steproute_services.analytics.whatif import compute_what_if
from steproute_services.common.enum_codec import TASK_TYPE
from steproute_services.common.errors import SteprouteError, build_invalid_request_error
from steproute_services.common.snapshot import Snapshot
from steproute_services.events.consumer import Consumer
from steproute_services.events.sqlite_log import ANALYTICS_GROUP
from steproute_services.mesh.access import Caller
from steproute_services.mesh.node import Node
from steproute_services.routing.statistics import Statistics

# An insert's fixed cost equals that of 3,000 events, so events are batched. A report triggers an insert at once.
INGEST_INTERVAL_SECONDS = 2.0
CATCH_UP_TIMEOUT_SECONDS = 2.0
PEER_TIMEOUT_SECONDS = 30.0
BREAKERS_TIMEOUT_SECONDS = 1.0
QUERY_CHUNK_BYTES = 1024 * 1024


class AnalyticsService:
    def __init__(self, node: Node, store: AsyncStore, consumer: Consumer) -> None:
        self._node = node
        self._store = store
        self._consumer = consumer

    async def ListCalls(self, request: pb.ListCallsRequest, caller: Caller) -> pb.ListCallsResponse:
        page_size, cursor = clamp_page_size(request.page_size), calls.Cursor.parse(request.page_token)
        return await self._run_report(calls.list_calls, self._parse_filter(request.filter, caller), page_size, cursor)

    async def GetCall(self, request: pb.GetCallRequest, caller: Caller) -> pb.GetCallResponse:
        workspace = caller.resolve_workspace(request.workspace) if caller.key or request.workspace else ""
        call_filter = CallFilter(workspace, _get_caller_restriction(caller))
        return await self._run_report(calls.get_call, call_filter, validate_length("call_id", request.call_id))

    async def ListRuns(self, request: pb.ListRunsRequest, caller: Caller) -> pb.ListRunsResponse:
        page_size, cursor = clamp_page_size(request.page_size), calls.Cursor.parse(request.page_token)
        return await self._run_report(runs.list_runs, self._parse_filter(request.filter, caller), page_size, cursor)

    async def GetRun(self, request: pb.GetRunRequest, caller: Caller) -> pb.GetRunResponse:
        requested_filter = Filter(
            workspace=request.workspace, where={"run_id": request.run_id, **_get_caller_restriction(caller)}
        )
        return await self._run_report(runs.get_run, self._parse_filter(requested_filter, caller))

    async def ListUnmatchedOutcomes(
        self, request: pb.ListUnmatchedOutcomesRequest, caller: Caller
    ) -> pb.ListUnmatchedOutcomesResponse:
        workspace = self._parse_filter(Filter(workspace=request.workspace), caller).workspace
        return await self._run_report(list_unmatched_outcomes, workspace, validate_length("agent", request.agent))

    async def GetUsage(self, request: pb.GetUsageRequest, caller: Caller) -> pb.GetUsageResponse:
        max_groups = min(request.max_groups or DEFAULT_PAGE_SIZE, usage.MAX_GROUPS)
        return await self._run_report(
            usage.get_usage, self._parse_filter(request.filter, caller), request.group_by, max_groups
        )

    async def ExportUsage(self, request: pb.ExportUsageRequest, caller: Caller) -> pb.ExportUsageResponse:
        return await self._run_report(usage.export_usage, self._parse_filter(request.filter, caller), request.group_by)

    async def ListSteps(self, request: pb.ListStepsRequest, caller: Caller) -> pb.ListStepsResponse:
        return await self._run_report(
            list_steps, self._parse_filter(request.filter, caller), clamp_page_size(request.page_size)
        )

    async def GetHealth(self, request: pb.GetHealthRequest, caller: Caller) -> pb.GetHealthResponse:
        call_filter, response = self._parse_filter(request.filter, caller), pb.GetHealthResponse()
        try:
            response = await self._run_report(health.get_health, call_filter)
            if caller.is_operator:
                response.pipeline.dead_letters = await self._store.read(health.count_dead_letters)
        except SteprouteError as error:
            response.pipeline.problem = str(error)
        response.pipeline.MergeFrom(await self._get_pipeline_status())
        with suppress(SteprouteError):
            breakers_request = ListOpenBreakersRequest(workspace=call_filter.workspace)
            breakers = await self._node.peers.adapter.ListOpenBreakers(
                breakers_request, timeout=BREAKERS_TIMEOUT_SECONDS
            )
            health.add_breakers(
                response, self._node.snapshots.current.get_workspace(breakers_request.workspace), breakers.seconds_left
            )
        return response

    async def GetHoldout(self, request: pb.GetHoldoutRequest, caller: Caller) -> pb.GetHoldoutResponse:
        return await self._run_report(get_holdout, self._parse_filter(request.filter, caller))

    async def WhatIf(self, request: pb.WhatIfRequest, caller: Caller) -> pb.WhatIfResponse:
        call_filter, peers = self._parse_filter(request.filter, caller), self._node.peers
        name = call_filter.workspace
        if name not in [caller.resolve_workspace(workspace.name) for workspace in request.config.workspaces]:
            raise build_invalid_request_error(f"The draft has no workspace {name!r}.")
        compiled = await peers.admin.Compile(CompileRequest(config=request.config), timeout=PEER_TIMEOUT_SECONDS)
        observed = await peers.resolver.GetStatistics(
            GetStatisticsRequest(workspace=name), timeout=PEER_TIMEOUT_SECONDS
        )
        budgets = {str(TASK_TYPE.names[budget.task_type]): budget.tokens for budget in observed.output_budgets}
        statistics = Statistics(dict(observed.latency_ms), budgets)
        # Private views, because the replay fills their caches from another thread.
        current_view, draft_view = (
            Snapshot(config).get_workspace(name) for config in (self._node.snapshots.current.config, compiled.snapshot)
        )
        return await self._run_report(
            compute_what_if, call_filter, Replayer(current_view, statistics), Replayer(draft_view, statistics)
        )

    async def Query(self, request: pb.QueryRequest, caller: Caller) -> AsyncIterator[pb.QueryResponse]:
        lines = await self._run_report(Store.run_user_query, request.sql)
        for start in range(0, len(lines), QUERY_CHUNK_BYTES):
            yield pb.QueryResponse(json_lines=lines[start : start + QUERY_CHUNK_BYTES])

    def _parse_filter(self, requested_filter: Filter, caller: Caller) -> CallFilter:
        """Validate `requested_filter` and scope it to a workspace that `caller` may read."""
        workspace = self._node.snapshots.current.get_workspace(caller.resolve_workspace(requested_filter.workspace))
        return CallFilter.from_proto(workspace.name, requested_filter)

    async def _run_report[**P, T](
        self, report: Callable[Concatenate[Store, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Ingest pending events, waiting at most `CATCH_UP_TIMEOUT_SECONDS`, then run `report` on the store."""
        await self._consumer.wait_until_caught_up(CATCH_UP_TIMEOUT_SECONDS)
        return await self._store.read(report, *args, **kwargs)

    async def _get_pipeline_status(self) -> Pipeline:
        error_message = self._consumer.error_message
        try:
            lag = await self._consumer.get_lag()
        except SteprouteError as error:
            lag, error_message = await self._consumer.get_local_lag(), str(error)
        transport = "kafka" if self._node.settings.kafka else "local"
        return Pipeline(
            transport=transport, pending_batches=lag.batches, lag_seconds=lag.seconds, problem=error_message
        )


def _get_caller_restriction(caller: Caller) -> dict[str, str]:
    """Return the conditions that limit a key with the caller role to its own calls; none for other roles."""
    return {"key": caller.key.name} if caller.key and caller.key.role == ACCESS_CALLER else {}


async def start(node: Node) -> AnalyticsService:
    store = AsyncStore(node.settings)
    node.resources.push_async_callback(store.close)
    # An unavailable ClickHouse must not block routing; only a schema from a newer version fails startup.
    with suppress(SteprouteError):
        await store.open()
    consumer = Consumer(node, ANALYTICS_GROUP, store.ingest, interval_seconds=INGEST_INTERVAL_SECONDS)
    node.resources.push_async_callback(consumer.wait_until_caught_up, CATCH_UP_TIMEOUT_SECONDS)
    return AnalyticsService(node, store, consumer)
