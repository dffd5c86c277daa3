"""The ledger account and period of each budget."""

from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

import orjson

from steproute.admin.v1 import config_pb2 as pb

DAY_SECONDS = 86_400
# Counted from an account's last use, and longer than any period. A run that is idle for this long restarts at zero.
ACCOUNT_TTL_SECONDS = 35 * DAY_SECONDS
NEVER_EXPIRES = 2**62
EXPLORATION_PERCENT = 10
_PERIOD_FORMATS = {pb.BUDGET_PERIOD_UNSPECIFIED: "", pb.BUDGET_PERIOD_DAY: "%Y-%m-%d", pb.BUDGET_PERIOD_MONTH: "%Y-%m"}


class BudgetLimit(NamedTuple):
    """One budget as it applies to one subject (a team, key, agent or run) in one period."""

    account_name: str
    budget: pb.Budget
    subject: str
    expires_at: int


def build_budget_limit(workspace: str, budget: pb.Budget, subject: str, now: float) -> BudgetLimit:
    has_ttl = budget.period or budget.scope == pb.BUDGET_SCOPE_RUN
    expires_at = int(now) + ACCOUNT_TTL_SECONDS if has_ttl else NEVER_EXPIRES
    return BudgetLimit(
        build_account_prefix(workspace, budget, now) + orjson.dumps(subject).decode(), budget, subject, expires_at
    )


def derive_exploration_limit(limit: BudgetLimit) -> BudgetLimit:
    """Return the sub-limit of `EXPLORATION_PERCENT` that exploration calls reserve in, in addition to `limit`."""
    budget = pb.Budget()
    budget.CopyFrom(limit.budget)
    budget.limit_nano_usd = budget.limit_nano_usd * EXPLORATION_PERCENT // 100
    # Other account names start with "[", so the prefix cannot collide and usage listings skip it.
    return limit._replace(account_name=f"exploration{limit.account_name}", budget=budget)


def build_account_prefix(workspace: str, budget: pb.Budget, now: float) -> str:
    """Return the name prefix of the budget's accounts for the period at `now`. It is JSON, so names cannot collide."""
    return orjson.dumps((workspace, budget.name, budget.scope, format_period(budget, now))).decode()


def format_period(budget: pb.Budget, now: float) -> str:
    """Return the budget's UTC period at `now`, such as `2027-01` or `2027-01-05`; empty if it never resets."""
    return _format_period_on_day(int(now // DAY_SECONDS), budget.period)


@lru_cache(16)
def _format_period_on_day(epoch_day: int, period: pb.BudgetPeriod.ValueType) -> str:
    return datetime.fromtimestamp(epoch_day * DAY_SECONDS, UTC).strftime(_PERIOD_FORMATS[period])
