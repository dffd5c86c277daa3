"""Budget and rate limit arithmetic on the rows that one transaction has read. Amounts are nano-dollars."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from steproute.admin.v1.config_pb2 import BudgetScope
from steproute.common.v1.errors_pb2 import ERROR_REASON_BUDGET_EXCEEDED, ERROR_REASON_RATE_LIMITED
from steproute.policy.v1.policy_pb2 import ReserveRequest
from steproute_services.common.enum_codec import EnumCodec
from steproute_services.common.errors import SteprouteError
from steproute_services.common.pricing import format_exact_dollars
from steproute_services.policy.budgets import ACCOUNT_TTL_SECONDS, BudgetLimit

SCOPE = EnumCodec(BudgetScope)

# Stored values of `Reservation.state`.
OPEN, EXPIRED, SETTLED = "open", "lapsed", "settled"
# How long after a call's deadline its reservation stays open for the final record.
GRACE_SECONDS = 30
# How long a settled row is kept, so that a duplicate or late Reserve has no effect.
SETTLED_TTL_SECONDS = 600
# A call with no output limit reserves the surplus divided by this, which leaves capacity for concurrent calls.
OPEN_ENDED_DIVISOR = 4
SECOND_NANOSECONDS = 10**9
MINUTE_NANOSECONDS = 60 * SECOND_NANOSECONDS


class BudgetAccount(NamedTuple):
    spent: int = 0
    reserved: int = 0
    expires_at: int = 0


class Reservation(NamedTuple):
    state: str
    account_lines: str
    """The account names, one per line. They are JSON, so they contain no newline."""
    reserved: int
    cost: int
    """While open, the amount to charge on expiry. Afterwards, the amount charged."""
    expires_at: int

    @property
    def account_names(self) -> list[str]:
        return self.account_lines.split("\n") if self.account_lines else []


class TokenBucket(NamedTuple):
    """A key's token bucket, stored as the time at which it is full again."""

    full_at_ns: int = 0
    expires_at: int = 0


class ReservationRequest(NamedTuple):
    """A `ReserveRequest` with the budget limits and rate limit that apply to it."""

    request: ReserveRequest
    limits: list[BudgetLimit]
    requests_per_minute: int

    @property
    def bucket_name(self) -> str:
        return f"{self.request.subject.workspace}/{self.request.subject.key}"


class Charge(NamedTuple):
    call_id: str
    cost: int
    is_final: bool = True
    """False for a start record's estimate."""


@dataclass
class LedgerState:
    now: float
    reservations: dict[str, Reservation] = field(default_factory=dict)
    accounts: dict[str, BudgetAccount] = field(default_factory=dict)
    token_buckets: dict[str, TokenBucket] = field(default_factory=dict)

    def reserve(self, pending: ReservationRequest) -> int:
        """Reserve in every budget, take a rate limit token, and return the amount reserved.

        Idempotent by call id. Raises RATE_LIMITED or BUDGET_EXCEEDED without changing the state.
        """
        request = pending.request
        existing = self.reservations.get(request.call_id)
        if existing and not (existing.state == OPEN and request.replaces.call_id == request.call_id):
            return existing.reserved
        bucket = self._compute_next_bucket(pending) if pending.requests_per_minute else None
        if request.HasField("replaces"):
            reserved = self._replace_reservation(pending)
        else:
            reserved = self._compute_reserved_amount(pending) if pending.limits else 0
        if bucket:
            self.token_buckets[pending.bucket_name] = bucket
        for limit in pending.limits:
            account = self.accounts.get(limit.account_name, BudgetAccount())
            self.accounts[limit.account_name] = BudgetAccount(
                account.spent, account.reserved + reserved, limit.expires_at
            )
        self.reservations[request.call_id] = Reservation(
            OPEN if pending.limits else SETTLED,
            "\n".join([limit.account_name for limit in pending.limits]),
            reserved,
            # An exploration call has no start record to estimate from.
            cost=reserved if request.exploration else min(request.expiry_cost_nano_usd, reserved),
            expires_at=math.ceil(self.now + request.time_left_ms / 1000) + GRACE_SECONDS,
        )
        return reserved

    def charge(self, charge: Charge) -> None:
        """Settle a reservation, or update its estimate if the charge is not final.

        Charges may be duplicated or reordered, and may arrive before their reservation.
        """
        reservation = self.reservations.get(charge.call_id)
        if reservation is None:
            if charge.is_final:
                self._close_reservation(charge.call_id, Reservation(OPEN, "", 0, 0, 0), SETTLED, 0)
        elif reservation.state == OPEN and not charge.is_final:
            # Each fallback has a start record with a higher estimate.
            cost = min(max(charge.cost, reservation.cost), reservation.reserved)
            self.reservations[charge.call_id] = reservation._replace(cost=cost)
        elif reservation.state != SETTLED:
            cost = charge.cost if charge.is_final else min(charge.cost, reservation.reserved)
            self._close_reservation(charge.call_id, reservation, SETTLED if charge.is_final else EXPIRED, cost)

    def expire_reservation(self, call_id: str) -> None:
        """Release an overdue reservation and charge its estimate, which a later final charge corrects."""
        reservation = self.reservations.get(call_id)
        if reservation and reservation.state == OPEN and reservation.expires_at <= self.now:
            self._close_reservation(call_id, reservation, EXPIRED, reservation.cost)

    def _replace_reservation(self, pending: ReservationRequest) -> int:
        """Settle `request.replaces` if the new request then fits its budgets, and return the amount to reserve."""
        charge = Charge(pending.request.replaces.call_id, pending.request.replaces.cost_nano_usd)
        tentative_state = LedgerState(self.now, dict(self.reservations), dict(self.accounts))
        tentative_state.charge(charge)
        amount = tentative_state._compute_reserved_amount(pending) if pending.limits else 0
        self.charge(charge)
        return amount

    def _close_reservation(self, call_id: str, reservation: Reservation, state: str, cost: int) -> None:
        """Move `reservation` to `state`: release it, and charge `cost` in place of any earlier estimate."""
        released, refunded = (reservation.reserved, 0) if reservation.state == OPEN else (0, reservation.cost)
        for name in reservation.account_names:
            if account := self.accounts.get(name):
                self.accounts[name] = BudgetAccount(
                    account.spent + cost - refunded, account.reserved - released, account.expires_at
                )
        ttl_seconds = SETTLED_TTL_SECONDS if state == SETTLED else ACCOUNT_TTL_SECONDS
        self.reservations[call_id] = reservation._replace(
            state=state, cost=cost, expires_at=int(self.now) + ttl_seconds
        )

    def _compute_next_bucket(self, pending: ReservationRequest) -> TokenBucket:
        """Return the key's token bucket after one more request, without storing it. Raise RATE_LIMITED if empty."""
        now_ns = round(self.now * SECOND_NANOSECONDS)
        interval_ns = MINUTE_NANOSECONDS // pending.requests_per_minute
        full_at_ns = max(self.token_buckets.get(pending.bucket_name, TokenBucket()).full_at_ns, now_ns) + interval_ns
        if (wait_ns := full_at_ns - now_ns - MINUTE_NANOSECONDS) > 0:
            raise SteprouteError(
                ERROR_REASON_RATE_LIMITED,
                f"The key {pending.request.subject.key!r} is over its limit of "
                f"{pending.requests_per_minute:,} requests a minute.",
                retry_after_ms=math.ceil(wait_ns / 10**6),
            )
        return TokenBucket(full_at_ns, full_at_ns // SECOND_NANOSECONDS + 1)

    def _compute_reserved_amount(self, pending: ReservationRequest) -> int:
        """Return the amount to reserve within all limits. Raise BUDGET_EXCEEDED if the minimum does not fit."""
        request = pending.request
        if not request.HasField("worst_case_nano_usd"):
            raise _create_budget_error(
                pending.limits[0], "cannot cover a model with no known price. Set its usd_per_mtok."
            )
        first_choice, with_fallbacks = request.worst_case_nano_usd, request.with_fallbacks_nano_usd
        minimum = request.min_nano_usd if request.HasField("min_nano_usd") else first_choice
        for limit in pending.limits:
            spent, reserved, _ = self.accounts.get(limit.account_name, BudgetAccount())
            unspent = limit.budget.limit_nano_usd - spent
            surplus = max(unspent - reserved, 0) - minimum
            if surplus < 0:
                raise _create_budget_error(
                    limit,
                    f"has {_format_usd(unspent)} left, of which open calls reserve {_format_usd(reserved)}, and this "
                    f"call could cost {_format_usd(minimum)}. Shorten the prompt or lower the output limit.",
                )
            first_choice = min(first_choice, minimum + surplus // OPEN_ENDED_DIVISOR)
            # Fallbacks seldom run, so they must leave half of what remains to other calls' first choices.
            with_fallbacks = min(with_fallbacks, unspent // 2 - reserved)
        return first_choice if first_choice < request.worst_case_nano_usd else max(first_choice, with_fallbacks)


def _create_budget_error(limit: BudgetLimit, cause: str) -> SteprouteError:
    owner = f" of {SCOPE.names[limit.budget.scope]} {limit.subject!r}" if limit.subject else ""
    return SteprouteError(ERROR_REASON_BUDGET_EXCEEDED, f"The budget {limit.budget.name!r}{owner} {cause}")


def _format_usd(nano_usd: int) -> str:
    return f"${format_exact_dollars(max(nano_usd, 0))}"
