"""Compares an agent's routed runs with its control runs, and reverts the change that makes them worse.

The latest change is reverted as soon as routed runs are worse. An `Isolation` then tests the earlier changes; if one of
them is harmful, it is reverted instead. Nothing here changes a step's per-call evidence.
"""

from steproute_services.discovery.runs.search import create_search, is_long_tool_loop, update_search
from steproute_services.discovery.runs.state import (
    Isolation,
    Period,
    Reversion,
    Run,
    RunState,
    RunStep,
    SearchStatus,
    StepStatus,
)
from steproute_services.discovery.runs.statistics import ERROR_RATE, Estimate, RunTotals, estimate_difference
from steproute_services.routing.run_assignment import ANCHOR_VARIANT

MAX_PERIODS = 12
PERIOD_RUNS = 2500  # so that old runs do not hide a regression that no change caused
MIN_ISOLATION_RUNS, MAX_ISOLATION_RUNS = 600, 10_000


class RunMonitor:
    """Applies events to a `RunState`, in place."""

    def __init__(self, state: RunState, max_score_loss: float, control_percent: int) -> None:
        self.state = state
        self.max_score_loss = max_score_loss
        self.control_percent = control_percent
        self._initial_plans = self._summarize_plans()
        if state.isolation and not control_percent:
            state.isolation = None
            self._restart_comparison()

    @property
    def has_changed_plans(self) -> bool:
        """Whether the period or any step's variants may have changed since the monitor was created."""
        return self._summarize_plans() != self._initial_plans

    def update_step(self, step_id: str, status: StepStatus) -> None:
        """Record what serves the step, and start its search on whole runs if one is due."""
        state = self.state
        if step_id not in state.steps or state.steps[step_id].epoch != status.epoch:
            self.remove_step(step_id)
            state.steps[step_id] = RunStep(status.epoch)
        step = state.steps[step_id]
        was_searching = step.is_searching
        if not (status.allowed and self.control_percent):
            step.search = None
        elif self._can_start_search(step):
            searchable = [candidate for candidate in status.searchable if not self.is_reverted(step_id, candidate)]
            if search := create_search(step.search, searchable, state.period + 1):
                step.search = search
                self._start_period()
        candidate = status.candidate
        if search := step.search:
            search.statuses = {name: value for name, value in search.statuses.items() if name in status.allowed}
            candidate = next(iter(search.list_candidates(SearchStatus.SELECTED)), "")
        if was_searching and not step.is_searching:
            self._restart_comparison()
        self._set_change(step_id, "" if self.is_reverted(step_id, candidate) else candidate)

    def remove_step(self, step_id: str) -> None:
        """Discard the step's change, reversions and search."""
        self._set_change(step_id, "")
        if (step := self.state.steps.pop(step_id, None)) and step.is_searching:
            self._restart_comparison()
        self.state.reversions = [reversion for reversion in self.state.reversions if reversion.step_id != step_id]

    def record_call(self, step_id: str, *, continues_tool_loop: bool) -> None:
        if step := self.state.steps.get(step_id):
            step.call_count += 1
            step.tool_loop_call_count += continues_tool_loop

    def record_run(self, run: Run, score: int, weight: int = 1) -> None:
        """Add `run` to each group that it belongs to, or remove it if `weight` is -1."""
        if run.is_mixed:
            return
        state, groups, tests_candidate = self.state, [], False
        isolation = state.isolation
        if isolation and run.period >= isolation.first_period and not run.control:
            isolation.remaining_runs -= weight
            groups += [totals.get(run.variants.get(step_id, "")) for step_id, totals in isolation.groups.items()]
        for step_id, variant in run.variants.items():
            step = state.steps.get(step_id)
            if step and step.search and run.period >= step.search.first_period:
                groups.append(step.search.groups.get(variant))
                tests_candidate |= step.is_searching and variant != ANCHOR_VARIANT
        period = next((period for period in reversed(state.periods) if period.number <= run.period), None)
        if period and (run.control or not tests_candidate):
            groups.append(period.control if run.control else period.routed)
        for group in filter(None, groups):
            group.add_run(score, run.cost, weight)

    def evaluate_runs(self) -> None:
        """Apply the tests to the runs recorded so far."""
        state = self.state
        for step in state.steps.values():
            if step.search and step.is_searching:
                update_search(step.search, self.max_score_loss)
                if not step.is_searching:
                    self._restart_comparison()
        if state.isolation:
            self._evaluate_isolation(state.isolation)
        elif self.control_percent and state.changes and (regression := self._find_regression()):
            self._revert_latest_change(*regression)
        if _count_runs(state.periods[-1:]) >= PERIOD_RUNS:
            self._start_period()

    def list_variants(self, step_id: str, default_candidate: str) -> list[str]:
        """Return the variants that share the step's routed runs; none if `default_candidate` serves them all."""
        state = self.state
        step, candidate = state.steps.get(step_id), state.changes.get(step_id, "")
        if step and step.search and step.is_searching:
            return [ANCHOR_VARIANT, *step.search.list_candidates(SearchStatus.TESTING)]
        if state.isolation and step_id in state.isolation.groups:
            return [ANCHOR_VARIANT, candidate]
        return [] if candidate == default_candidate else [candidate or ANCHOR_VARIANT]

    def is_reverted(self, step_id: str, candidate: str) -> bool:
        return any((item.step_id, item.candidate) == (step_id, candidate) for item in self.state.reversions)

    def estimate_difference(self, first_index: int = 0) -> Estimate | None:
        """Estimate the routed runs' mean score less the control runs', over the periods from `first_index`."""
        return estimate_difference((period.routed, period.control) for period in self.state.periods[first_index:])

    def _summarize_plans(self) -> tuple[int, list[list[str]]]:
        searches = [step.search for step in self.state.steps.values() if step.search]
        return self.state.period, [search.list_candidates(SearchStatus.TESTING) for search in searches]

    def _can_start_search(self, step: RunStep) -> bool:
        state = self.state
        return is_long_tool_loop(step) and not (
            state.isolation or any(other.is_searching for other in state.steps.values())
        )

    def _set_change(self, step_id: str, candidate: str) -> None:
        state = self.state
        if state.changes.get(step_id, "") == candidate:
            return
        if state.changes.pop(step_id, ""):
            self._restart_comparison()  # or the remaining changes would be reverted for this one's runs
            if state.isolation:
                state.isolation.groups.pop(step_id, None)
        else:
            self._start_period()
        if candidate:
            state.changes[step_id] = candidate

    def _find_regression(self) -> tuple[float, int] | None:
        """Return the difference and the run count of a period and its successors, if their routed runs are worse."""
        for index in range(len(self.state.periods)):
            difference = self.estimate_difference(index)
            if difference and difference.is_below(-self.max_score_loss):
                return difference.value, _count_runs(self.state.periods[index:])
        return None

    def _revert_latest_change(self, difference: float, run_count: int) -> None:
        state = self.state
        state.reversions.append(latest := Reversion(*state.changes.popitem(), difference))
        self._restart_comparison()
        if state.changes:
            # A loss that took many runs to detect is small, and takes as many to attribute.
            isolation_runs = min(max(run_count, MIN_ISOLATION_RUNS), MAX_ISOLATION_RUNS)
            groups = {
                step_id: {ANCHOR_VARIANT: RunTotals(), candidate: RunTotals()}
                for step_id, candidate in state.changes.items()
            }
            state.isolation = Isolation(state.period, isolation_runs, latest, groups)

    def _evaluate_isolation(self, isolation: Isolation) -> None:
        state, harmful = self.state, []
        for step_id, groups in isolation.groups.items():
            difference = estimate_difference([(groups[state.changes[step_id]], groups[ANCHOR_VARIANT])])
            if difference and difference.is_below(0, ERROR_RATE / len(isolation.groups)):
                harmful.append((difference.value, step_id))
        if harmful:
            value, step_id = min(harmful)
            state.reversions = [reversion for reversion in state.reversions if reversion != isolation.latest]
            state.reversions.append(Reversion(step_id, state.changes.pop(step_id), value, is_isolated=True))
        if harmful or isolation.remaining_runs <= 0 or not isolation.groups:
            state.isolation = None
            self._restart_comparison()

    def _restart_comparison(self) -> None:
        self.state.period += 1
        self.state.periods = [Period(self.state.period)]

    def _start_period(self) -> None:
        """Start a period. Beyond `MAX_PERIODS`, merge the two adjacent ones with the fewest runs."""
        periods = self.state.periods
        if len(periods) >= MAX_PERIODS:
            index = min(range(len(periods) - 1), key=lambda index: _count_runs(periods[index : index + 2]))
            first, second = periods[index], periods.pop(index + 1)
            first.control, first.routed = first.control + second.control, first.routed + second.routed
        self.state.period += 1
        periods.append(Period(self.state.period))


def _count_runs(periods: list[Period]) -> int:
    return sum(period.control.count + period.routed.count for period in periods)
