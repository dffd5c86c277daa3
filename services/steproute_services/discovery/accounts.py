"""An agent's credit and its exploration spend against the daily budget, in nano-dollars."""

from dataclasses import dataclass
from typing import NamedTuple

# The gate's limits where discovery is off; `exploration/spending.py` applies them.
INITIAL_TEST_COUNT = 10
INITIAL_TESTS_DAILY_USD = 5
SAVING_PERCENT = 20

PAUSE_SECONDS = 60

# Stored as a step's pause reason and compared on load, so its wording is part of the stored format.
OUT_OF_CREDIT = "The agent's credit does not cover another round."
OVER_DAILY_CAP = "The agent's daily budget does not cover another round."


class Charge(NamedTuple):
    credit: int
    daily: int

    @classmethod
    def from_amount(cls, amount: int, *, platform: bool, searching: bool) -> Charge:
        """Charge credit for searches and platform keys, and the daily budget for the workspace's own keys."""
        return cls(amount if platform or searching else 0, 0 if platform else amount)


@dataclass(slots=True)
class AgentAccount:
    credit: int | None = None
    """None until the agent first searches."""
    funded: int = 0
    """The sum of the initial grant and all top-ups."""
    day: int = 0
    spent: int = 0
    top_up_id: str = ""
    run_state: bytes | None = None
    """The encoded `RunState`; None until the agent reports a run outcome."""

    @property
    def has_credit(self) -> bool:
        return (self.credit or 0) > 0

    def add_credit(self, amount: int) -> None:
        self.credit = (self.credit or 0) + amount
        self.funded += amount

    def advance_day(self, day: int) -> None:
        """Reset the daily spend if `day` is later than the current one."""
        if day > self.day:
            self.day, self.spent = day, 0

    def find_rejection(self, charge: Charge, daily_cap: int) -> str:
        """Return why the credit or `daily_cap` does not cover `charge`; empty if both do."""
        if charge.credit > max(self.credit or 0, 0):
            return OUT_OF_CREDIT
        return OVER_DAILY_CAP if charge.daily and self.spent + charge.daily > daily_cap else ""

    def apply_charge(self, charge: Charge) -> None:
        if charge.credit:
            self.credit = (self.credit or 0) - charge.credit
        self.spent += charge.daily

    def refund_charge(self, charge: Charge, day: int) -> None:
        """Refund a charge made on `day`. The daily spend is reduced only if that is the current day."""
        self.apply_charge(Charge(-charge.credit, -charge.daily if day == self.day else 0))
