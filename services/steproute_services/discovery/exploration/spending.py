"""Spending limits on exploration. A call's worst case is reserved under the workspace's lock before dispatch."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from steproute_services.common.pricing import NANO
from steproute_services.discovery.accounts import (
    INITIAL_TESTS_DAILY_USD,
    PAUSE_SECONDS,
    SAVING_PERCENT,
    AgentAccount,
    Charge,
)
from steproute_services.discovery.algorithm.state import ModelStatus
from steproute_services.discovery.learner import StepLearner
from steproute_services.discovery.persistence.unit_of_work import UnitOfWork

OVER_WORKSPACE_LIMIT = f"The workspace's ${INITIAL_TESTS_DAILY_USD} a day for initial tests does not cover another."
OVER_SAVING_LIMIT = f"{SAVING_PERCENT}% of what the step has saved does not cover another test yet."
# The last tests before a confirmation leave this many times their worst case unspent, so that the saving limit covers
# triggered audits from then on. A worst case is several times a round's cost. Earlier tests are not delayed.
AUDIT_RESERVE_ROUNDS, AUDIT_RESERVE_CONFIDENCE = 2, 0.9


class CostReservation(NamedTuple):
    """One exploration call's worst-case cost, charged on `day`."""

    amount: int
    platform: bool
    day: int


@dataclass(slots=True)
class RoundBudget:
    """Applies every spending limit of one round, within one transaction."""

    unit_of_work: UnitOfWork
    learner: StepLearner
    account: AgentAccount
    discovering: bool
    searching: bool
    is_initial: bool
    """Whether the round is one of the step's first `INITIAL_TEST_COUNT` tests with discovery off."""
    served_model: str = ""

    def reserve_amounts(self, amounts: Iterable[tuple[int, bool]], *, required: bool) -> list[CostReservation] | None:
        """Reserve all (amount, platform) pairs, or none and return None. Rejecting a `required` set pauses the step."""
        workspace_row, today = self.unit_of_work.workspace_row, self.account.day
        if workspace_row["initial_tests_day"] < today:
            workspace_row["initial_tests_day"], workspace_row["initial_tests_spent"] = today, 0
        reservations = [CostReservation(amount, platform, today) for amount, platform in amounts]
        charges = [self._build_charge(reservation, reservation.amount) for reservation in reservations]
        total = Charge(sum(charge.credit for charge in charges), sum(charge.daily for charge in charges))
        if rejection := self._find_rejection(total):
            if required:
                self._pause_step(rejection, total.daily)
            return None
        self.account.apply_charge(total)
        self.learner.spending.reserved += total.daily
        if self.is_initial:
            workspace_row["initial_tests_spent"] += total.daily
        return reservations

    def settle_reservation(self, reservation: CostReservation, cost: int) -> None:
        """Replace `reservation` with `cost`. Daily limits count a call on the day of its reservation."""
        surplus = self._build_charge(reservation, reservation.amount - cost)
        self.account.refund_charge(surplus, reservation.day)
        if self.is_initial and self.unit_of_work.workspace_row["initial_tests_day"] == reservation.day:
            self.unit_of_work.workspace_row["initial_tests_spent"] -= surplus.daily
        if not reservation.platform:
            self.learner.spending.reserved -= reservation.amount
            self.learner.exploration_cost += cost

    def _build_charge(self, reservation: CostReservation, amount: int) -> Charge:
        return Charge.from_amount(amount, platform=reservation.platform, searching=self.searching)

    def _find_rejection(self, charge: Charge) -> str:
        daily_limit = self.unit_of_work.pool.view.config.quality_gate.daily_budget_nano_usd
        if rejection := self.account.find_rejection(charge, daily_limit):
            return rejection
        if self.discovering:
            return ""  # `ModelSelection` plans only the tests that repay their cost.
        if self.is_initial:
            spent = self.unit_of_work.workspace_row["initial_tests_spent"] + charge.daily
            return OVER_WORKSPACE_LIMIT if spent > INITIAL_TESTS_DAILY_USD * NANO else ""
        return OVER_SAVING_LIMIT if self.learner.realised_saving < self._compute_required_saving(charge.daily) else ""

    def _compute_required_saving(self, amount: int) -> int:
        evidence = self.learner.step.candidates.get(self.served_model)
        if (
            evidence
            and evidence.status is ModelStatus.UNDECIDED
            and self.learner.machine.gate.compute_confidence(evidence) >= AUDIT_RESERVE_CONFIDENCE
        ):
            amount += AUDIT_RESERVE_ROUNDS * amount
        total = self.learner.exploration_cost + self.learner.spending.reserved + amount
        return -(-total * 100 // SAVING_PERCENT)

    def _pause_step(self, rejection: str, amount: int) -> None:
        metadata = self.learner.metadata
        metadata.pause_reason, metadata.paused_until = rejection, self.unit_of_work.now + PAUSE_SECONDS
        required_saving = self._compute_required_saving(amount) if rejection == OVER_SAVING_LIMIT else 0
        self.learner.spending.required_saving = required_saving
