"""Reserves and settles the cost of one round's calls, over several transactions."""

from functools import partial

from steproute.discovery.v1.discovery_pb2 import ProbeRequest
from steproute_services.discovery.accounts import INITIAL_TEST_COUNT
from steproute_services.discovery.exploration.calls import ExplorationCall
from steproute_services.discovery.exploration.spending import CostReservation, RoundBudget
from steproute_services.discovery.learner import StepLearner
from steproute_services.discovery.persistence.store import DiscoveryStore
from steproute_services.discovery.persistence.unit_of_work import UnitOfWork

type _ReservedCalls = list[tuple[ExplorationCall, CostReservation]]


class UnaffordableError(Exception):
    """A spending limit does not cover the round's required calls."""


class RoundReservations:
    """The open reservations of the round that `probe_request` started."""

    def __init__(
        self, store: DiscoveryStore, probe_request: ProbeRequest, *, discovering: bool, searching: bool
    ) -> None:
        self._store = store
        self._probe_request = probe_request
        self._discovering = discovering
        self._searching = searching
        self._reserved_calls: _ReservedCalls = []
        self._is_initial = False
        self._settled_cost = 0

    async def reserve_calls(
        self, required: list[ExplorationCall], optional: list[ExplorationCall]
    ) -> list[ExplorationCall]:
        """Settle earlier reservations, then reserve `required` and as many of `optional` as fit; return the latter.

        Raises `UnaffordableError` if `required` does not fit.
        """
        # Removed first: a failed transaction may still have committed, and a second settlement would refund twice.
        finished, self._reserved_calls = self._reserved_calls, []
        reserved = await self._store.run_transaction(
            self._probe_request.subject.workspace, partial(self._apply_reservations, finished, required, optional)
        )
        if reserved is None:
            raise UnaffordableError
        self._reserved_calls = reserved
        return [call for call, _ in reserved[len(required) :]]

    def settle_round(self, unit_of_work: UnitOfWork, *, failed: bool) -> StepLearner | None:
        """Settle the open reservations. Return the step's learner, or None if the step has been deleted."""
        budget = self._settle_calls(self._reserved_calls, unit_of_work)
        if budget is None:
            return None
        spending = budget.learner.spending
        if self._is_initial and failed and not self._settled_cost and spending.initial_test_count:
            spending.initial_test_count -= 1  # An outage or a rejected reservation is not a test.
        return budget.learner

    def _apply_reservations(
        self,
        finished: _ReservedCalls,
        required: list[ExplorationCall],
        optional: list[ExplorationCall],
        unit_of_work: UnitOfWork,
    ) -> _ReservedCalls | None:
        budget = self._settle_calls(finished, unit_of_work)
        if budget is None:
            return None
        spending = budget.learner.spending
        starts_initial_test = not (finished or budget.discovering) and spending.initial_test_count < INITIAL_TEST_COUNT
        budget.is_initial |= starts_initial_test
        reservations = budget.reserve_amounts(
            [(call.worst_case_cost, call.platform) for call in required], required=True
        )
        if reservations is None:
            return None
        self._is_initial = budget.is_initial
        spending.initial_test_count += starts_initial_test
        reserved = list(zip(required, reservations, strict=True))
        for call in optional:
            if reservations := budget.reserve_amounts([(call.worst_case_cost, call.platform)], required=False):
                reserved.append((call, reservations[0]))
        return reserved

    def _settle_calls(self, finished: _ReservedCalls, unit_of_work: UnitOfWork) -> RoundBudget | None:
        """Settle `finished` at actual cost. Return the round's budget, or None if the step has been deleted."""
        agent = self._probe_request.subject.agent
        learner = unit_of_work.find_learner(agent, self._probe_request.routing.step_id)
        if learner is None:
            return None
        account = unit_of_work.get_account(agent)
        budget = RoundBudget(
            unit_of_work,
            learner,
            account,
            self._discovering,
            self._searching,
            self._is_initial,
            self._probe_request.routing.model,
        )
        for call, reservation in finished:
            budget.settle_reservation(reservation, call.cost)
            self._settled_cost += call.cost
        return budget
