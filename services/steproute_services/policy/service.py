"""The policy service."""

import orjson

from steproute.events.v1.events_pb2 import CALL_STATUS_STARTED, Event, RoutingRecord
from steproute.policy.v1 import policy_pb2 as pb
from steproute_services.common.errors import build_invalid_request_error
from steproute_services.common.snapshot import WorkspaceView
from steproute_services.events.consumer import start_consumer
from steproute_services.mesh.access import Caller
from steproute_services.mesh.node import Node
from steproute_services.mesh.snapshots import SnapshotCache
from steproute_services.policy.budgets import (
    build_account_prefix,
    build_budget_limit,
    derive_exploration_limit,
    format_period,
)
from steproute_services.policy.ledger import Ledger
from steproute_services.policy.ledger_state import BudgetAccount, Charge, ReservationRequest
from steproute_services.policy.preview import preview_policies
from steproute_services.routing.budget_scope import get_classification_id, match_budgets
from steproute_services.routing.policy_rules import evaluate_policies

MAX_LISTED_SUBJECTS = 100
RESERVED_FLAG = RoutingRecord(reserved=True).SerializeToString()
CLASSIFICATION_RESERVED_FLAG = RoutingRecord(classification_reserved=True).SerializeToString()


class PolicyService:
    def __init__(self, snapshots: SnapshotCache, ledger: Ledger) -> None:
        self._snapshots = snapshots
        self._ledger = ledger

    async def Evaluate(self, request: pb.EvaluateRequest, caller: Caller) -> pb.EvaluateResponse:
        view = await self._snapshots.get_workspace(request.subject.workspace, request.subject.config_version)
        return pb.EvaluateResponse(ruling=evaluate_policies(view, request.subject, request.labels))

    async def Throttle(self, request: pb.ThrottleRequest, caller: Caller) -> pb.ThrottleResponse:
        _validate_reservation(request.call_id, 0)
        view = await self._snapshots.get_workspace(request.subject.workspace, request.subject.config_version)
        if requests_per_minute := view.get_derived(_index_rate_limits).get(request.subject.key, 0):
            # A separate id, or the call's later Reserve would be treated as a duplicate.
            rate_request = pb.ReserveRequest(subject=request.subject, call_id=f"{request.call_id}/rate")
            await self._ledger.post(ReservationRequest(rate_request, [], requests_per_minute))
        return pb.ThrottleResponse()

    async def Reserve(self, request: pb.ReserveRequest, caller: Caller) -> pb.ReserveResponse:
        _validate_reservation(request.call_id, request.worst_case_nano_usd)
        subject, now = request.subject, self._ledger.clock()
        view = await self._snapshots.get_workspace(subject.workspace, subject.config_version)
        budgets = match_budgets(view.config.budgets[:], subject, request.run_id)
        limits = [build_budget_limit(view.name, budget, subject_name, now) for budget, subject_name in budgets]
        if request.exploration:
            limits += [derive_exploration_limit(limit) for limit in limits]
        requests_per_minute = (
            0
            if request.exploration or request.rate_limit_counted
            else view.get_derived(_index_rate_limits).get(subject.key, 0)
        )
        if not (limits or requests_per_minute or request.HasField("replaces")):
            return pb.ReserveResponse()
        return pb.ReserveResponse(
            held_nano_usd=await self._ledger.post(ReservationRequest(request, limits, requests_per_minute))
        )

    async def Settle(self, request: pb.SettleRequest, caller: Caller) -> pb.SettleResponse:
        _validate_reservation(request.call_id, request.cost_nano_usd)
        await self._ledger.post(Charge(request.call_id, request.cost_nano_usd))
        return pb.SettleResponse()

    async def Preview(self, request: pb.PreviewRequest, caller: Caller) -> pb.PreviewResponse:
        return preview_policies(
            self._snapshots.current.get_workspace(caller.resolve_workspace(request.workspace)), request
        )

    async def ListBudgetUsage(self, request: pb.ListBudgetUsageRequest, caller: Caller) -> pb.ListBudgetUsageResponse:
        view = self._snapshots.current.get_workspace(caller.resolve_workspace(request.workspace))
        response, now = pb.ListBudgetUsageResponse(), self._ledger.clock()
        for budget in view.config.budgets:
            top_accounts = await self._ledger.list_top_accounts(
                build_account_prefix(view.name, budget, now), MAX_LISTED_SUBJECTS
            )
            accounts = {orjson.loads(subject_name): account for subject_name, account in top_accounts.items()}
            if budget.subject or not accounts:
                accounts = {budget.subject: accounts.get(budget.subject, BudgetAccount())}
            for subject_name, account in accounts.items():
                response.budgets.add(
                    budget=budget,
                    subject=subject_name,
                    period=format_period(budget, now),
                    spent_nano_usd=account.spent,
                    held_nano_usd=account.reserved,
                )
        return response

    async def settle_events(self, events: list[Event]) -> None:
        """Charge reservations from logged call records, for calls that their router did not settle."""
        charges: dict[str, Charge] = {}
        for event in events:
            record = event.call
            is_final = record.status != CALL_STATUS_STARTED
            if record.reserved and (is_final or event.id not in charges or not charges[event.id].is_final):
                charges[event.id] = Charge(event.id, record.routing.cost_nano_usd, is_final)
            if record.classification_reserved and is_final:
                reservation_id = get_classification_id(event.id)
                charges[reservation_id] = Charge(reservation_id, record.overhead_nano_usd)
        await self._ledger.post_charges([*charges.values()])


def _validate_reservation(call_id: str, nano_usd: int) -> None:
    if not call_id or nano_usd < 0:
        raise build_invalid_request_error(
            f"Expected a call_id and an amount of at least 0, got {call_id!r} and {nano_usd}."
        )


def _index_rate_limits(view: WorkspaceView) -> dict[str, int]:
    return {key.name: key.requests_per_minute for key in view.config.keys}


def _filter_reserved_batches(batches: list[bytes]) -> list[bytes]:
    """Return the batches that contain a reservation flag's bytes. A false positive only costs a parse."""
    return [batch for batch in batches if RESERVED_FLAG in batch or CLASSIFICATION_RESERVED_FLAG in batch]


async def start(node: Node) -> PolicyService:
    service = PolicyService(node.snapshots, await Ledger.open(node))
    start_consumer(node, "policy", service.settle_events, filter_batches=_filter_reserved_batches)
    return service
