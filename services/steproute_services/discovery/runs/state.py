"""The state of one agent's run comparison. Each `field(name=...)` is a stored JSON key."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct, field

from steproute_services.discovery.runs.statistics import RunTotals


class Run(Struct):
    """One agent's part of a run. It does not depend on the order in which the calls are added."""

    period: int = field(name="period")
    """The earliest among its calls."""
    control: bool = field(name="control")
    is_mixed: bool = field(name="mixed", default=False)
    """Its calls were in both groups, as `control_percent` changed during the run."""
    cost: int = field(name="cost", default=0)
    variants: dict[str, str] = field(name="variants", default_factory=dict)
    """By step id. The name is empty if the step's calls had different variants."""

    def add_call(self, step_id: str, period: int, variant: str, cost: int, *, control: bool) -> None:
        self.period = min(self.period, period)
        self.is_mixed |= control != self.control
        self.cost += cost
        self.variants[step_id] = variant if self.variants.get(step_id, variant) == variant else ""


class StepStatus(NamedTuple):
    """What the per-call search and gate have decided for a step."""

    epoch: int
    candidate: str
    """What serves the step below its anchor; empty if the anchor or an operator's pin does."""
    searchable: Sequence[str] = ()
    """The candidates that have passed their probes, cheapest first."""
    allowed: Sequence[str] = ()
    """The candidates that the per-call gate has not excluded; empty unless discovery selects the step's model."""


class Period(Struct):
    """The runs that started from period `number` until the next stored period."""

    number: int = field(name="number")
    control: RunTotals = field(name="control", default_factory=RunTotals)
    routed: RunTotals = field(name="routed", default_factory=RunTotals)
    """Without the runs on which a search tests a candidate."""


class Reversion(Struct):
    step_id: str = field(name="step_id")
    candidate: str = field(name="candidate")
    difference: float = field(name="difference")
    """The estimated score difference that caused it."""
    is_isolated: bool = field(name="isolated", default=False)
    """Whether `difference` is the effect of this change alone, and not that of all the agent's changes."""


class Isolation(Struct):
    """After the latest change is reverted, each earlier one is withheld from a random half of the routed runs."""

    first_period: int = field(name="first_period")
    remaining_runs: int = field(name="remaining_runs")
    latest: Reversion = field(name="latest")
    groups: dict[str, dict[str, RunTotals]] = field(name="groups")
    """By step id, then by variant."""


class SearchStatus(StrEnum):
    TESTING = "testing"
    SELECTED = "selected"
    LOWER_SCORE = "lower_score"
    HIGHER_COST = "higher_cost"


class RunSearch(Struct):
    """A tool loop's search, in which the anchor and each candidate serve equal shares of the routed runs."""

    first_period: int = field(name="first_period")
    groups: dict[str, RunTotals] = field(name="groups")
    """By variant."""
    statuses: dict[str, SearchStatus] = field(name="statuses")
    """By candidate, including those of the step's earlier searches."""

    def list_candidates(self, status: SearchStatus) -> list[str]:
        return [candidate for candidate, current in self.statuses.items() if current is status]


class RunStep(Struct):
    epoch: int = field(name="epoch")
    call_count: int = field(name="calls", default=0)
    tool_loop_call_count: int = field(name="tool_loop_calls", default=0)
    search: RunSearch | None = field(name="search", default=None)

    @property
    def is_searching(self) -> bool:
        return bool(self.search and self.search.list_candidates(SearchStatus.TESTING))


class RunState(Struct):
    period: int = field(name="period", default=1)
    """Routers copy it into each call's record, so that a late outcome counts for the time at which its run started."""
    periods: list[Period] = field(name="periods", default_factory=lambda: [Period(1)])
    steps: dict[str, RunStep] = field(name="steps", default_factory=dict)
    changes: dict[str, str] = field(name="changes", default_factory=dict)
    """By step id, the candidate that serves it below its anchor; the latest change is last."""
    reversions: list[Reversion] = field(name="reversions", default_factory=list)
    isolation: Isolation | None = field(name="isolation", default=None)
