"""The comparison and the search on whole runs, on simulated runs."""

import random

import msgspec
import pytest

from steproute_services.discovery.runs.monitor import MAX_PERIODS
from steproute_services.discovery.runs.state import SearchStatus, StepStatus
from steproute_services.discovery.runs.statistics import SCORE_SCALE, RunTotals, estimate_difference
from steproute_services.routing.run_assignment import ANCHOR_VARIANT, is_control_run, select_variant
from tests.discovery.runs.simulation import CHEAP, STEPS, SimulatedAgent, measure_false_reversions, measure_reversion


def test_runs_that_fail_whatever_the_model_revert_nothing():
    assert measure_false_reversions(5) == 0


@pytest.mark.parametrize("harmful_step", ["latest", "first"])
def test_harmful_change_is_reverted_alone_within_1000_runs_at_the_median(harmful_step):
    median_runs, exact_share = measure_reversion(15, harmful_step)
    assert median_runs <= 1000
    assert exact_share >= 0.9


def test_latest_change_is_reverted_first_and_restored_once_an_earlier_one_is_isolated():
    agent = SimulatedAgent(1, {("second", "cheap"): 0.5})
    agent.simulate_runs(2000, lambda agent: agent.reverted_steps)
    assert agent.reverted_steps == ["latest"]
    agent.simulate_runs(2000, lambda agent: not agent.monitor.state.isolation)
    variants = {step_id: agent.monitor.list_variants(step_id, "cheap") for step_id in STEPS}
    assert variants == {"first": [], "second": [ANCHOR_VARIANT], "third": [], "latest": []}


def test_two_harmful_changes_are_both_reverted():
    agent = SimulatedAgent(2, {("first", "cheap"): 0.3, ("third", "cheap"): 0.3})
    agent.simulate_runs(3000)
    assert sorted(agent.reverted_steps) == ["first", "third"]


def test_reversion_holds_for_its_candidate_until_the_step_is_reset():
    agent = SimulatedAgent(3, {("only", "cheap"): 0.6}, steps={"only": CHEAP})
    agent.simulate_runs(1000, lambda agent: agent.reverted_steps)
    for status, expected_variants in (
        (StepStatus(0, "other"), []),
        (CHEAP, [ANCHOR_VARIANT]),
        (StepStatus(1, "cheap"), []),
    ):
        agent.monitor.update_step("only", status)
        assert agent.monitor.list_variants("only", status.candidate) == expected_variants


def test_state_does_not_depend_on_the_order_or_replacement_of_reports():
    first, second = SimulatedAgent(4), SimulatedAgent(4)
    runs = [first.create_run() for _ in range(500)]
    for run, score in runs:
        first.monitor.record_run(run, score)
    for run, _ in runs:
        second.monitor.record_run(run, SCORE_SCALE)
    for run, score in sorted(runs, key=lambda item: (item[1], item[0].control)):
        second.monitor.record_run(run, SCORE_SCALE, weight=-1)
        second.monitor.record_run(run, score)
    assert msgspec.json.encode(first.monitor.state) == msgspec.json.encode(second.monitor.state)


@pytest.mark.parametrize("sort_key", [lambda run, score: score, lambda run, score: not run.control])
def test_sorted_reports_revert_nothing(sort_key):
    agent = SimulatedAgent(5)
    for run, score in sorted([agent.create_run() for _ in range(2000)], key=lambda item: sort_key(*item)):
        agent.monitor.record_run(run, score)
        agent.monitor.evaluate_runs()
    assert agent.reverted_steps == []


def test_merging_periods_retains_every_run():
    agent = SimulatedAgent(6)
    for number in range(3 * MAX_PERIODS):
        agent.monitor.update_step(f"step-{number}", CHEAP)
        agent.simulate_runs(10)
    periods = agent.monitor.state.periods
    assert len(periods) == MAX_PERIODS
    assert sum(period.control.count + period.routed.count for period in periods) == 30 * MAX_PERIODS


def test_interval_contains_the_true_difference_at_every_look():
    generator, miss_count = random.Random(7), 0
    for _ in range(60):
        groups, has_missed = (RunTotals(), RunTotals()), False
        for _ in range(600):
            is_control = generator.random() < 0.1
            groups[is_control].add_run(SCORE_SCALE * (generator.random() < (0.9 if is_control else 0.8)), 0)
            if difference := estimate_difference([groups]):
                low, high = difference.compute_interval()
                has_missed |= not low <= -0.1 <= high
        miss_count += has_missed
    assert miss_count <= 3


@pytest.mark.parametrize(("tool_loop_calls", "expected"), [(18, ["adequate"]), (10, [])])
def test_only_a_long_tool_loop_is_searched_for_the_cheapest_adequate_run(tool_loop_calls, expected):
    candidates = ["failing", "verbose", "adequate"]
    agent = SimulatedAgent(
        8,
        {("loop", "failing"): 0.3},
        steps={"loop": StepStatus(0, "failing" if expected else "adequate", candidates, candidates)},
        costs={"failing": 5, "verbose": 150, "adequate": 40},
    )
    for number in range(20):
        agent.monitor.record_call("loop", continues_tool_loop=number < tool_loop_calls)
    agent.update_steps()
    step = agent.monitor.state.steps["loop"]
    agent.simulate_runs(15_000, lambda agent: not step.is_searching)
    assert agent.monitor.list_variants("loop", agent.steps["loop"].candidate) == expected
    if expected:
        assert list(step.search.statuses.values()) == [
            SearchStatus.LOWER_SCORE,
            SearchStatus.HIGHER_COST,
            SearchStatus.SELECTED,
        ]


def test_assignment_has_the_configured_share_and_survives_an_elimination():
    run_ids = [f"ticket-{number}" for number in range(5000)]
    assert 430 < sum(is_control_run(run_id, 10) for run_id in run_ids) < 570
    for run_id in run_ids[:200]:
        assert select_variant(run_id, "step", "abc") in ("c", select_variant(run_id, "step", "ab"))
