"""Credit for calls served on the platform's keys: reserved before dispatch, settled from the call's record."""

from collections.abc import Mapping

from steproute.discovery.v1.discovery_pb2 import ReserveCreditRequest
from steproute_services.discovery.accounts import OUT_OF_CREDIT, PAUSE_SECONDS, Charge
from steproute_services.discovery.persistence.tables import CREDIT_RESERVATIONS
from steproute_services.discovery.persistence.unit_of_work import DAY_SECONDS, UnitOfWork

# A reservation with no final record by then is deleted, and its amount stays charged.
RESERVATION_TTL_SECONDS = 7 * DAY_SECONDS


def reserve_credit(request: ReserveCreditRequest, unit_of_work: UnitOfWork) -> bool:
    """Deduct the call's worst-case cost from the agent's credit; False if it is not covered.

    A repeated request for one call id deducts only the increase.
    """
    existing = [*unit_of_work.rows.select_rows(CREDIT_RESERVATIONS, "call_id", [request.call_id])]
    existing_amount = sum(row.amount for row in existing)
    if existing and existing_amount >= request.worst_case_nano_usd:
        return True
    account = unit_of_work.find_account(request.agent)
    if account is None:
        return False
    charge = Charge(credit=request.worst_case_nano_usd - existing_amount, daily=0)
    if account.find_rejection(charge, daily_cap=0):
        # Credit that open calls have reserved is mostly refunded in a moment, so it is no reason to pause.
        reserved = sum(
            row.amount for row in unit_of_work.rows.select_rows(CREDIT_RESERVATIONS, "agent", [request.agent])
        )
        learner = unit_of_work.find_learner(request.agent, request.step_id)
        if learner and charge.credit > (account.credit or 0) + reserved:
            learner.metadata.pause_reason, learner.metadata.paused_until = (
                OUT_OF_CREDIT,
                unit_of_work.now + PAUSE_SECONDS,
            )
        return False
    account.apply_charge(charge)
    if existing:
        unit_of_work.connection.execute(
            CREDIT_RESERVATIONS.update()
            .filter_by(workspace=unit_of_work.workspace, call_id=request.call_id)
            .values(amount=request.worst_case_nano_usd)
        )
        return True
    expires = int(unit_of_work.now) + RESERVATION_TTL_SECONDS
    unit_of_work.rows.insert_rows(
        CREDIT_RESERVATIONS, [(unit_of_work.workspace, request.call_id, request.agent, charge.credit, expires)]
    )
    return True


def settle_credit(costs: Mapping[str, int], unit_of_work: UnitOfWork) -> None:
    """Replace reservations with `costs`, which are keyed by call id. A call with no reservation is ignored."""
    for row in list(unit_of_work.rows.select_rows(CREDIT_RESERVATIONS, "call_id", costs)):
        unit_of_work.get_account(row.agent).apply_charge(Charge(credit=costs[row.call_id] - row.amount, daily=0))
        unit_of_work.connection.execute(
            CREDIT_RESERVATIONS.delete().filter_by(workspace=row.workspace, call_id=row.call_id)
        )
