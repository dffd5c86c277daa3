import statistics

import pytest

from steproute_services.discovery.algorithm.audits import TRIGGERED_AUDITS
from steproute_services.discovery.algorithm.state import LearningSettings, ModelStatus
from tests.discovery.algorithm.simulation import Simulation, simulate_confirmed


def change_template(simulation):
    simulation.machine.record_template("first")
    simulation.machine.record_template("second")


def change_input_mix(simulation):
    simulation.machine.record_inputs(["short"] * 50 + ["long"] * 50)


def change_version(simulation):
    simulation.versions["small"] = "v2"


CHANGES = [change_template, change_input_mix, change_version]


@pytest.mark.parametrize("apply_change", CHANGES)
def test_visible_change_demotes_a_wrong_model_within_ten_calls(apply_change):
    simulation = simulate_confirmed()
    simulation.models["small"] = (0, 0.1)
    apply_change(simulation)
    assert simulation.count_calls_until_replaced(100) <= 10
    assert simulation.get_status("small") is ModelStatus.DEMOTED


@pytest.mark.parametrize("apply_change", CHANGES)
def test_harmless_change_costs_a_few_audits_while_the_model_stays_confirmed(apply_change):
    simulation = simulate_confirmed(LearningSettings(audit_rate=0))
    apply_change(simulation)
    assert simulation.count_calls_until_replaced(200) == 200
    assert (simulation.get_status("small"), len(simulation.planned_rounds)) == (ModelStatus.CONFIRMED, TRIGGERED_AUDITS)


def test_invisible_regression_is_detected_within_500_calls_at_the_median():
    def count_calls_until_demotion(seed):
        simulation = simulate_confirmed(seed=seed)
        simulation.models |= {"small": (0, 0.1), "big": (0.75, 1)}
        return simulation.count_calls_until_replaced(3000)

    assert statistics.median(map(count_calls_until_demotion, range(21))) <= 500


def test_template_that_changes_on_every_call_causes_a_bounded_number_of_audits():
    simulation = simulate_confirmed(LearningSettings(audit_rate=0))
    for number in range(5000):
        simulation.machine.record_template(str(number))
        simulation.serve_calls()
    assert 0 < len(simulation.planned_rounds) <= 5 * TRIGGERED_AUDITS


def test_steady_input_mix_triggers_no_audit():
    simulation = simulate_confirmed(LearningSettings(audit_rate=0))
    simulation.machine.record_inputs(simulation.random.choices("abcd", k=20_000))
    assert simulation.serve_calls(10).planned_rounds == []


def test_outcomes_replace_audits():
    simulation = Simulation(LearningSettings(audit_rate=0.5), small=(1, 0.1)).serve_calls(170, outcomes=True)
    simulation.planned_rounds.clear()
    change_template(simulation)
    assert simulation.serve_calls(100, outcomes=True).planned_rounds == []
    assert simulation.serve_calls(100).planned_rounds
