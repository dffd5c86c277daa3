"""Executes a cascade: two members in parallel, then the plan's fallback chain unless they agree."""

import asyncio
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing, contextmanager
from typing import Self

from steproute.common.v1.conversation_pb2 import Delta
from steproute.common.v1.errors_pb2 import (
    ERROR_REASON_BUDGET_EXCEEDED,
    ERROR_REASON_CANCELLED,
    ERROR_REASON_DEADLINE_EXCEEDED,
)
from steproute.common.v1.routing_pb2 import Dispatched
from steproute.router.v1.router_pb2 import RouteStreamResponse
from steproute_services.common.errors import SteprouteError, is_outcome_unknown
from steproute_services.common.timeout import Timeout
from steproute_services.events.log import EventLog
from steproute_services.mesh.peers import Peers
from steproute_services.router import call_record
from steproute_services.router.call import Call
from steproute_services.router.cascade_member import CANCELLED, MemberDispatch
from steproute_services.router.credit import NO_CREDIT_NOTE, extend_credit
from steproute_services.router.execution import DEADLINE_GRACE_SECONDS, ChainExecution, Execution
from steproute_services.router.reservation import replace_reservation
from steproute_services.routing.attempt_costs import get_size_bounds
from steproute_services.routing.cost_limits import describe_chain_changes, fit_chain_to_cost

# Once one member rules out agreement, the other gets this long to report its usage. After that its cost is estimated.
USAGE_GRACE_SECONDS = 0.5
UNAFFORDABLE_NOTE = "the cascade's members were left out, to fit a cap or a budget"


class CascadeExecution(Execution):
    """Members are never streamed, because no content may be sent before they agree. An escalation is."""

    def __init__(self, peers: Peers, log: EventLog, call: Call, escalation: ChainExecution) -> None:
        self._peers, self._log, self._call, self._escalation = peers, log, call, escalation
        self.plan, self.request, self.cache_key = escalation.plan, escalation.request, escalation.cache_key
        decision = self.plan.decision
        self._members = [
            MemberDispatch(call, member, self.request, decision.predicted_output_tokens)
            for member in decision.cascade_members
        ]
        # Only the first member's completion is ever served. With an owner, the second could overwrite its stored
        # reasoning, because providers reuse tool call ids.
        self._members[1].request.ClearField("owner")
        self._unserved_members = self._members

    @classmethod
    def create_if_affordable(cls, peers: Peers, log: EventLog, call: Call, escalation: ChainExecution) -> Self | None:
        """Return the cascade, or None if the cost limit of `escalation` does not cover it and both members."""
        cascade = cls(peers, log, call, escalation)
        if cascade.request.single_charge and cascade._compute_required_cost() > cascade.request.max_cost_nano_usd:
            call.routing.ClearField("candidate_id")
            call.routing.notes.append(UNAFFORDABLE_NOTE)
            return None
        return cascade

    def record_start(self) -> None:
        """Mark the call's record as started, with the estimated cost of both members."""
        call, (first, second) = self._call, self._members
        call.routing.cascade.members.extend((first.target.model, second.target.model))
        call.routing.cascade.escalation_model = self.request.chain[0].model
        call.unserved_result = Dispatched(cost_nano_usd=second.result.cost_nano_usd)
        call_record.record_start(call, first.request)

    async def complete(self) -> None:
        with self._record_platform_cost():
            if not await self._run_members():
                await self._prepare_escalation()
                await self._escalation.complete()
                self._record_escalation_result()

    async def stream(self) -> AsyncGenerator[RouteStreamResponse]:
        with self._record_platform_cost():
            if await self._run_members():
                self.final_deltas = [Delta(index=index, part=part) for index, part in enumerate(self.answer.parts)]
                return
            await self._prepare_escalation()
            async with aclosing(self._escalation.stream()) as chunks:
                async for chunk in chunks:
                    yield chunk
            self._record_escalation_result()

    async def _run_members(self) -> bool:
        """Dispatch both members, record their attempts and cost, and return whether they agree."""
        call, (first, second) = self._call, self._members
        cascade, start_ms = call.routing.cascade, call.elapsed_ms
        try:
            await self._dispatch_members()
        finally:
            cascade.agreed = first.agreement_key is not None and first.agreement_key == second.agreement_key
            self._unserved_members = [second] if cascade.agreed else self._members
            call.unserved_result = unserved_result = _merge_results(self._unserved_members)
            cascade.added_cost_nano_usd = unserved_result.cost_nano_usd
            if cascade.agreed:
                self.answer, self.result = first.answer, first.result
                call.routing.thinking = first.request.thinking
                call.routing.thinking_source = self.plan.decision.cascade_members[0].thinking_source
                cascade.added_latency_ms = max(second.duration_ms - first.duration_ms, 0)
                call_record.record_result(call, first.result)
            else:
                cascade.escalation_reason = _get_escalation_reason(self._members)
                cascade.added_latency_ms = call.elapsed_ms - start_ms
                call_record.record_result(call, Dispatched(cost_nano_usd=0))
        return cascade.agreed

    async def _dispatch_members(self) -> None:
        """Return once both members have finished, or `USAGE_GRACE_SECONDS` after one that cannot agree."""
        with Timeout(self._call.remaining_seconds + DEADLINE_GRACE_SECONDS):
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(self._dispatch_member(member)) for member in self._members]
                done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                if pending and self._members[tasks.index(done.pop())].agreement_key is None:
                    await asyncio.wait(pending, timeout=USAGE_GRACE_SECONDS)
                    pending.pop().cancel()

    async def _dispatch_member(self, member: MemberDispatch) -> None:
        is_in_flight = False
        try:
            while True:
                member.request.time_left_ms, is_in_flight = self._call.remaining_ms, True
                response = await self._peers.adapter.Dispatch(member.request)
                is_in_flight = False
                if not response.continuation.restored_tokens:
                    break
                await self._reserve_restored_reasoning(member, response.continuation.restored_tokens)
        except SteprouteError as error:
            member.record_failure(error.failure, may_be_billed=is_in_flight and is_outcome_unknown(error))
        except asyncio.CancelledError:
            member.record_failure(CANCELLED, may_be_billed=is_in_flight)
            raise
        else:
            member.record_response(response)

    async def _reserve_restored_reasoning(self, member: MemberDispatch, restored_tokens: int) -> None:
        """Raise the call's cost limit by the cost of `restored_tokens`; raise if a cap, budget or credit forbids it."""
        call, ruling = self._call, self.plan.ruling
        added_cost = member.add_restored_tokens(restored_tokens)
        required_cost, max_cost = self._compute_required_cost(), self.request.max_cost_nano_usd + added_cost
        if ruling.HasField("max_cost_nano_usd"):
            max_cost = min(max_cost, ruling.max_cost_nano_usd)
        if required_cost > max_cost:
            raise SteprouteError(ERROR_REASON_BUDGET_EXCEEDED, "its restored reasoning does not fit the cost cap")
        if member.target.platform and not await extend_credit(self._peers, call, added_cost):
            raise SteprouteError(ERROR_REASON_BUDGET_EXCEEDED, NO_CREDIT_NOTE)
        self.request.max_cost_nano_usd = await replace_reservation(
            self._peers, call, self.plan, required_cost, max_cost
        )

    def _compute_required_cost(self) -> int:
        """Return the worst case of both members, plus that of the escalation at its lowest useful output limit."""
        bounds = self.plan.cost_bounds
        assert bounds is not None
        escalation_cost = bounds.first_model_cost if bounds.short_output_cost is None else bounds.short_output_cost
        return (escalation_cost or 0) + sum(member.request.max_cost_nano_usd for member in self._members)

    async def _prepare_escalation(self) -> None:
        """Fit the chain to what the members left of the cost limit, and commit a start record that includes them."""
        call, request = self._call, self.request
        if request.single_charge and self.plan.cost_bounds and self.plan.cost_bounds.chain_cost is not None:
            request.max_cost_nano_usd -= call.routing.cascade.added_cost_nano_usd
            chain = fit_chain_to_cost(call.view, request.chain, request.max_cost_nano_usd, *get_size_bounds(request))
            if not chain:
                raise SteprouteError(
                    ERROR_REASON_BUDGET_EXCEEDED, "The cascade's members were billed more than the call's cost limit."
                )
            call.routing.notes.extend(describe_chain_changes(request.chain, chain, "the cost limit after the cascade"))
            del request.chain[:]
            request.chain.extend(chain)
        call_record.record_start(call, request)
        await self._log.append(call.event)
        request.time_left_ms = call.remaining_ms

    def _record_escalation_result(self) -> None:
        escalation = self._escalation
        self.answer, self.result, self.final_deltas = escalation.answer, escalation.result, escalation.final_deltas
        call_record.record_result(self._call, self.result)

    @contextmanager
    def _record_platform_cost(self) -> Iterator[None]:
        """On exit, record the part of the cost that the platform's keys paid, which settles the agent's credit."""
        try:
            yield
        finally:
            call, record = self._call, self._call.record
            if call.reserved_credit:
                if record.platform and not record.HasField("platform_cost_nano_usd"):
                    record.platform_cost_nano_usd = call.routing.cost_nano_usd - call.unserved_cost
                record.platform_cost_nano_usd += sum(
                    member.result.cost_nano_usd for member in self._unserved_members if member.target.platform
                )


def _merge_results(members: Sequence[MemberDispatch]) -> Dispatched:
    """Return the attempts and total cost of `members`, and whether that cost is estimated."""
    merged = Dispatched(cost_nano_usd=sum(member.result.cost_nano_usd for member in members))
    merged.usage.estimated = any(member.result.usage.estimated for member in members)
    for member in members:
        merged.attempts.extend(member.result.attempts)
    return merged


def _get_escalation_reason(members: Sequence[MemberDispatch]) -> str:
    failure_reasons = {member.result.failure.reason for member in members if member.result.HasField("failure")}
    if ERROR_REASON_DEADLINE_EXCEEDED in failure_reasons:
        return "member_timeout"
    if failure_reasons - {ERROR_REASON_CANCELLED}:
        return "member_failed"
    if any(member.agreement_key is None and not member.result.HasField("failure") for member in members):
        return "ineligible_completion"
    return "" if failure_reasons else "disagreement"
