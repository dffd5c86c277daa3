"""The lifecycle of a call: plan, reserve, execute, finalize. Every ingress delegates to it."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from typing import NoReturn, Self

from steproute.adapter.v1.adapter_pb2 import DispatchRequest
from steproute.common.v1.conversation_pb2 import Answer
from steproute.common.v1.errors_pb2 import (
    ERROR_REASON_BUDGET_EXCEEDED,
    ERROR_REASON_CANCELLED,
    ERROR_REASON_DEADLINE_EXCEEDED,
)
from steproute.common.v1.outcome_pb2 import Outcome
from steproute.common.v1.routing_pb2 import Dispatched, Routing, Target
from steproute.outcomes.v1.outcomes_pb2 import IngestRequest
from steproute.policy.v1.policy_pb2 import SettleRequest
from steproute.router.v1.router_pb2 import DecideResponse, RouteRequest, RouteStreamResponse
from steproute_services.common.completion_checks import list_failed_checks
from steproute_services.common.errors import SteprouteError, build_overloaded_error
from steproute_services.common.ids import generate_id
from steproute_services.common.timeout import Timeout
from steproute_services.events.log import EventLog
from steproute_services.mesh.access import Caller
from steproute_services.mesh.node import Node
from steproute_services.mesh.status import to_steproute_error
from steproute_services.router import call_record
from steproute_services.router.call import GRPC_INGRESS, Call, Request, require_workspace
from steproute_services.router.cascade import CascadeExecution
from steproute_services.router.classification import enforce_rate_limit
from steproute_services.router.discovery_client import DiscoveryClient
from steproute_services.router.execution import (
    DEADLINE_GRACE_SECONDS,
    CachedExecution,
    ChainExecution,
    Execution,
    predict_unseen_output,
)
from steproute_services.router.metrics import Metrics
from steproute_services.router.planner import Plan, Planner, fill_dispatch_request
from steproute_services.router.prompt_optimizer import optimize_prompt_async
from steproute_services.router.receipt import write_receipt
from steproute_services.router.reservation import build_classification_settlement, reserve_budgets
from steproute_services.router.response_cache import ResponseCache
from steproute_services.router.runs import RunTracker
from steproute_services.router.validation import validate_call

MAX_OPEN_CALLS = 10_000
SETTLE_TIMEOUT_SECONDS = 1.0


class Pipeline:
    def __init__(self, node: Node, log: EventLog, run_tracker: RunTracker, response_cache: ResponseCache) -> None:
        self._peers = node.peers
        self._log = log
        self._run_tracker = run_tracker
        self._response_cache = response_cache
        self._discovery = DiscoveryClient(node)
        self._planner = Planner(node, log, run_tracker, self._discovery)
        self._spans = None
        if node.tracing:
            from steproute_services.router.spans import CallSpans

            self._spans = CallSpans(node.tracing)
        self.metrics = Metrics()
        self.open_call_count = 0

    @classmethod
    async def open(cls, node: Node) -> Self:
        return cls(
            node, await node.get_shared(EventLog.open), await RunTracker.open(node), await ResponseCache.open(node)
        )

    def is_ready(self) -> bool:
        """Return whether the event log has capacity for another call's records."""
        try:
            self._log.check_capacity()
        except SteprouteError:
            return False
        return True

    async def route(self, caller: Caller, request: Request, call_id: str, ingress: str) -> tuple[Answer, Routing]:
        """Serve a unary call, and return its completion and routing details."""
        call = Call(caller, request, call_id, ingress, streamed=False)
        async with _CallLifecycle(self, call) as execution:
            await execution.complete()
        return execution.answer, call.routing

    async def stream(
        self, caller: Caller, request: Request, call_id: str, ingress: str
    ) -> AsyncGenerator[RouteStreamResponse]:
        """Serve a streamed call. Nothing is yielded before the first content, so an earlier failure just raises."""
        call = Call(caller, request, call_id, ingress, streamed=True)
        async with _CallLifecycle(self, call) as execution, aclosing(execution.stream()) as chunks:
            async for chunk in chunks:
                yield chunk
        yield RouteStreamResponse(
            deltas=execution.final_deltas,
            routing=call.routing,
            finish_reason=execution.answer.finish_reason,
            stop_sequence=execution.answer.stop_sequence,
        )

    async def decide(self, caller: Caller, request: Request) -> DecideResponse:
        """Return the routing decision for `request` without calling a model or recording the call."""
        call = Call(caller, request, generate_id("call"), GRPC_INGRESS, streamed=False)
        validate_call(call)
        plan = await self._planner.create_plan(call, is_dry_run=True)
        fill_dispatch_request(call, plan, dispatch := DispatchRequest())
        call_record.record_target(call, dispatch.chain[0])
        call.routing.ClearField("call_id")
        return DecideResponse(routing=call.routing, chain=dispatch.chain, candidates=plan.decision.candidates)

    async def record_rejection(
        self, caller: Caller, request: RouteRequest, call_id: str, ingress: str, error: SteprouteError
    ) -> None:
        """Record a failed call for a request that an ingress could not parse."""
        with suppress(SteprouteError):
            self.admit_call(call := Call(caller, request, call_id, ingress, streamed=False))
            try:
                await self.record_failure(call, error)
            finally:
                self.release_call(call)

    async def report_outcomes(self, caller: Caller, outcomes: Sequence[Outcome]) -> None:
        """Send `outcomes` to the outcomes service, and evict the cached responses that they report as bad."""
        workspace = require_workspace(caller).name
        await self._peers.outcomes.Ingest(IngestRequest(workspace=workspace, outcomes=outcomes))
        await self._response_cache.evict(workspace, caller.key.name if caller.key else "", outcomes)

    def admit_call(self, call: Call) -> None:
        """Count `call` as open; raise `overloaded` if the event log is full or `MAX_OPEN_CALLS` are open."""
        try:
            self._log.check_capacity()
            if self.open_call_count >= MAX_OPEN_CALLS:
                raise build_overloaded_error(f"This router already has {MAX_OPEN_CALLS:,} open calls.")
        except SteprouteError:
            self.metrics.rejection_count += 1
            raise
        call.is_concurrent = self.open_call_count > 0
        self.open_call_count += 1
        if self._spans:
            self._spans.start_span(call)

    def release_call(self, call: Call) -> None:
        """Count `call` as ended, and record its metrics and span."""
        self.open_call_count -= 1
        self.metrics.record_call(call)
        if self._spans:
            self._spans.finish_span(call)

    async def plan_call(self, call: Call) -> Plan:
        """Validate `call`, optimize its prompt if requested, and return its plan."""
        validate_call(call)
        if call.annotations.optimize:
            call.set_prompt(await optimize_prompt_async(call.prompt))
            call.record.optimized = True
        return await self._planner.create_plan(call)

    async def reserve_plan(self, call: Call, plan: Plan) -> Execution:
        """Reserve `plan`, or a cheaper plan if a budget rejects it, and return the `Execution` to run."""
        while True:
            try:
                return await self._prepare_execution(call, plan)
            except SteprouteError as error:
                if error.reason != ERROR_REASON_BUDGET_EXCEEDED or plan.replan is None:
                    raise
                if (cheaper_plan := await plan.replan()) is None:
                    raise
            plan = cheaper_plan

    async def _prepare_execution(self, call: Call, plan: Plan) -> Execution:
        """Apply the rate limit and, unless the response cache hits, reserve the budgets and commit the start record."""
        execution = ChainExecution(self._peers, self._log, call, plan)
        request, has_cascade = execution.request, bool(plan.decision.cascade_members)
        if ttl_seconds := plan.ruling.cache_ttl_seconds:
            execution.cache_key = self._response_cache.compute_key(call, request)
            if has_cascade:
                # A member's completion must not be served to a call of the third model alone.
                execution.cache_key += "\0".join(("", plan.decision.candidate_id, *call.step.compare)).encode()
            if (response := await self._response_cache.get(call, execution.cache_key, ttl_seconds)) is not None:
                call.routing.cached = True
                await enforce_rate_limit(self._peers, call, plan.caller_policy)
                return CachedExecution(plan, request, response)
        if plan.caller_policy.has_budget:
            await reserve_budgets(self._peers, call, plan, request)
        elif call.rate_limit_pending:
            await enforce_rate_limit(self._peers, call, plan.caller_policy)
        request.expected_output_tokens = predict_unseen_output(call, plan)
        if has_cascade and (cascade := CascadeExecution.create_if_affordable(self._peers, self._log, call, execution)):
            cascade.record_start()
            await self._log.append(call.event)
            return cascade
        call_record.record_start(call, request)
        await self._log.append(call.event)
        return execution

    async def finalize_call(self, call: Call, execution: Execution) -> None:
        """Commit the final record, which must be durable before the response's last byte. Raise if dispatch failed."""
        plan, dispatch, answer, result = execution.plan, execution.request, execution.answer, execution.result
        call_record.record_result(call, result)
        if result.HasField("failure"):
            raise SteprouteError.from_failure(result.failure)
        # Evidence on a candidate must not include a fallback's completion.
        if call.routing.candidate_id and not (
            call.routing.cached or _is_first_choice(call, plan.decision.chain[0], result)
        ):
            call.routing.ClearField("candidate_id")
        call_record.record_completion(call, answer)
        write_receipt(call, plan, searching=self._discovery.is_searching(call.view.name, call.record))
        if failed_check_names := list_failed_checks(dispatch.prompt, answer):
            call.record.failed_checks.extend(failed_check_names)
        self._run_tracker.store_call(call, plan.run_context, answer, result)
        if not call.routing.cached:
            # The cache key covers the first model, so a fallback's completion must not be stored under it.
            if execution.cache_key and _is_first_choice(call, dispatch.chain[0], result):
                self._response_cache.put(call, execution.cache_key, plan.ruling.cache_ttl_seconds, answer, result)
            self._discovery.enqueue_probe(
                call.view, call.record, dispatch.prompt, answer, result, plan.decision, call.step.compare
            )
        await self._commit_and_settle(call)

    async def record_failure(self, call: Call, exception: BaseException) -> BaseException:
        """Write the final record for `exception`, unless already written, and return the exception to raise."""
        if isinstance(exception, TimeoutError):
            error = SteprouteError(ERROR_REASON_DEADLINE_EXCEEDED, "The call exceeded its deadline.")
        elif isinstance(exception, Exception):
            error = to_steproute_error(exception, call_id=call.id)
        else:
            if not call.is_record_committed:
                call_record.record_failure(
                    call, SteprouteError(ERROR_REASON_CANCELLED, "The caller cancelled the call or disconnected.")
                )
                self._log.append_nowait(call.event)
            return exception
        error.failure.call_id = call.id
        if not call.is_record_committed:
            call_record.record_failure(call, error)
            with suppress(SteprouteError):
                await self._commit_and_settle(call)
        return error

    async def _commit_and_settle(self, call: Call) -> None:
        """Append the final record to the event log, then settle the call's budget reservations."""
        call.is_record_committed = True
        await self._log.append(call.event)
        if call.record.classification_reserved and not call.classification_settled:
            with suppress(SteprouteError):
                await self._peers.policy.Settle(build_classification_settlement(call), timeout=SETTLE_TIMEOUT_SECONDS)
        if call.record.reserved:
            # Policy also settles from the record; settling now frees the budget for the caller's next call.
            settlement = SettleRequest(call_id=call.id, cost_nano_usd=call.routing.cost_nano_usd)
            with suppress(SteprouteError):
                await self._peers.policy.Settle(settlement, timeout=SETTLE_TIMEOUT_SECONDS)


class _CallLifecycle:
    """Runs a call's stages: plan and reserve on entry, execute in the `async with` block, finalize on exit.

    It is a class because `asynccontextmanager` adds about 10% to the pipeline's CPU time.
    """

    __slots__ = ("_call", "_execution", "_pipeline")

    def __init__(self, pipeline: Pipeline, call: Call) -> None:
        self._pipeline, self._call = pipeline, call

    async def __aenter__(self) -> Execution:
        pipeline, call = self._pipeline, self._call
        pipeline.admit_call(call)
        try:
            with Timeout(call.remaining_seconds + (0 if call.record.streamed else DEADLINE_GRACE_SECONDS)):
                plan = await pipeline.plan_call(call)
                self._execution = await pipeline.reserve_plan(call, plan)
        except BaseException as exception:
            await self._abort_call(exception)
        return self._execution

    async def __aexit__(self, _type: object, exception: BaseException | None, _traceback: object) -> None:
        if exception is not None:
            try:
                await self._abort_call(exception)
            finally:
                del exception  # See `_abort_call`.
        try:
            await self._pipeline.finalize_call(self._call, self._execution)
        except BaseException as finalize_exception:
            await self._abort_call(finalize_exception)
        self._pipeline.release_call(self._call)

    async def _abort_call(self, exception: BaseException) -> NoReturn:
        """Record `exception` as the call's failure, release the call, and raise the error that the caller gets."""
        try:
            raise await self._pipeline.record_failure(self._call, exception) from None
        finally:
            self._pipeline.release_call(self._call)
            # The traceback references this frame, and that cycle would keep the prompt until a garbage collection.
            del exception


def _is_first_choice(call: Call, first_target: Target, result: Dispatched) -> bool:
    """Return whether `result` comes from `first_target` or from agreeing cascade members, and not from a fallback."""
    target = result.target
    return (
        target.model == first_target.model and target.platform == first_target.platform
    ) or call.routing.cascade.agreed
