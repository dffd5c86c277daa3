"""The search on whole runs, for a step that is a long tool loop."""

from collections.abc import Sequence

from steproute_services.discovery.runs.state import RunSearch, RunStep, SearchStatus
from steproute_services.discovery.runs.statistics import RunTotals, estimate_difference
from steproute_services.routing.run_assignment import ANCHOR_VARIANT

MIN_CALLS_PER_LOOP = 4
MIN_OBSERVED_CALLS = 20
MAX_NEW_CANDIDATES = 3
# Runs per candidate.
MIN_COST_RUNS, SELECTION_RUNS, MAX_RUNS = 50, 300, 3000


def is_long_tool_loop(step: RunStep) -> bool:
    loop_count = step.call_count - step.tool_loop_call_count
    return step.call_count >= max(MIN_OBSERVED_CALLS, MIN_CALLS_PER_LOOP * loop_count)


def create_search(previous: RunSearch | None, searchable: Sequence[str], first_period: int) -> RunSearch | None:
    """Return a search among the untested of `searchable` and any selected candidate; None if all have been tested."""
    statuses = previous.statuses if previous else {}
    candidates = [candidate for candidate in searchable if candidate not in statuses][:MAX_NEW_CANDIDATES]
    if not candidates:
        return None
    candidates += previous.list_candidates(SearchStatus.SELECTED) if previous else []
    groups = {name: RunTotals() for name in (ANCHOR_VARIANT, *candidates)}
    return RunSearch(first_period, groups, statuses | dict.fromkeys(candidates, SearchStatus.TESTING))


def update_search(search: RunSearch, max_score_loss: float) -> None:
    """Eliminate candidates, and select the cheapest per run once its mean score meets the criterion.

    Proving the criterion takes thousands of runs, so after `SELECTION_RUNS` the observed mean suffices. The comparison
    with the control runs then continues the test.
    """
    anchor, adequate = search.groups[ANCHOR_VARIANT], []
    for candidate in search.list_candidates(SearchStatus.TESTING):
        group = search.groups[candidate]
        if (difference := estimate_difference([(group, anchor)])) is None:
            continue
        run_count, meets_criterion = min(group.count, anchor.count), difference.value >= -max_score_loss
        if difference.is_below(-max_score_loss) or (run_count >= MAX_RUNS and not meets_criterion):
            search.statuses[candidate] = SearchStatus.LOWER_SCORE
        elif run_count < MIN_COST_RUNS:
            continue
        elif group.mean_cost >= anchor.mean_cost:
            search.statuses[candidate] = SearchStatus.HIGHER_COST
        elif difference.is_above(-max_score_loss) or (run_count >= SELECTION_RUNS and meets_criterion):
            adequate.append(candidate)
    remaining = search.list_candidates(SearchStatus.TESTING)
    cheapest = min(remaining, key=lambda candidate: search.groups[candidate].mean_cost, default="")
    if cheapest in adequate:
        search.statuses |= dict.fromkeys(remaining, SearchStatus.HIGHER_COST) | {cheapest: SearchStatus.SELECTED}
