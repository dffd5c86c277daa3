import random
import statistics

import pytest

from steproute_services.discovery.algorithm.outcomes import OutcomeReport
from steproute_services.discovery.algorithm.state import ModelStatus
from tests.discovery.algorithm.simulation import Simulation, simulate_confirmed


def serve_unjudged_calls(count, simulation=None):
    simulation = simulation or Simulation(discovering=False, small=(1, 0.1))
    simulation.machine.record_calls("small", count)
    return simulation


@pytest.mark.parametrize("is_confirmed", [False, True])
@pytest.mark.parametrize(("failure_interval", "is_excluded"), [(50, False), (2, True)])
@pytest.mark.parametrize("selection", ["all", "failures", "one success"])
@pytest.mark.parametrize("order", ["by call", "failures first", "shuffled"])
def test_exclusion_depends_on_the_calls_and_not_on_how_they_are_reported(
    is_confirmed, failure_interval, is_excluded, selection, order
):
    simulation = serve_unjudged_calls(1000, simulate_confirmed() if is_confirmed else None)
    last_number = simulation.step.candidates["small"].call_count
    reports = [OutcomeReport(float(bool(index % failure_interval)), last_number - 999 + index) for index in range(1000)]
    if selection != "all":
        reports = reports[1:2] * (selection == "one success") + [report for report in reports if not report.score]
    if order == "failures first":
        reports.sort()
    elif order == "shuffled":
        random.Random(0).shuffle(reports)
    for start in range(0, len(reports), 7):
        simulation.machine.record_outcomes("small", reports[start : start + 7])
    assert simulation.step.candidates["small"].is_excluded == is_excluded


def test_reporting_only_the_successes_does_not_confirm():
    simulation = serve_unjudged_calls(1000)
    simulation.machine.record_outcomes("small", [OutcomeReport(1, number) for number in range(1, 1001) if number % 5])
    assert simulation.get_status("small") is ModelStatus.UNDECIDED
    assert simulation.machine.plan_round("small") == ["small"]


@pytest.mark.parametrize(("score", "expected_status"), [(0.8, ModelStatus.CONFIRMED), (0.7, ModelStatus.FAILED)])
def test_numeric_scores_are_compared_with_the_anchor_mean(score, expected_status):
    simulation = Simulation(discovering=False, small=(1, 0.1))
    for model, model_score in (("big", 0.8), ("small", score)):
        simulation.machine.record_calls(model, 1000)
        simulation.machine.record_outcomes(model, [OutcomeReport(model_score, number) for number in range(1, 1001)])
    assert simulation.get_status("small") is expected_status


def test_replaced_good_outcomes_withdraw_a_confirmation():
    simulation = serve_unjudged_calls(160)
    simulation.machine.record_outcomes("small", [OutcomeReport(1, number) for number in range(1, 161)])
    assert simulation.get_status("small") is ModelStatus.CONFIRMED
    simulation.machine.record_outcomes("small", [OutcomeReport(0, number, 1) for number in (10, 80, 150)])
    assert simulation.get_status("small") is ModelStatus.UNDECIDED


def test_exclusion_is_reverted_when_the_anchor_does_no_better():
    simulation = simulate_confirmed()
    simulation.models |= {"small": (0.65, 0.1), "big": (0.62, 1)}
    serving = [simulation.serve_calls(outcomes=True).step.serving_model for _ in range(2000)]
    assert "big" in serving
    assert serving[-1] == "small"


def test_drop_to_sixty_percent_is_detected_within_fifty_outcomes_at_the_median():
    def count_outcomes_until_demotion(seed):
        simulation = simulate_confirmed(seed=seed)
        simulation.models["small"] = (0.6, 0.1)
        return simulation.count_calls_until_replaced(1000, outcomes=True)

    assert statistics.median(map(count_outcomes_until_demotion, range(30))) <= 50
