"""The candidate that each value of `max_score_loss` would select."""

import pytest

from steproute_services.discovery.algorithm.scenarios import list_scenarios
from steproute_services.discovery.algorithm.state import Grade, LearningSettings, ModelStatus, StepState
from steproute_services.discovery.algorithm.state_machine import StateMachine


def build_machine(**results):
    """`results` gives each model's relative cost, its losses and its rounds."""
    machine = StateMachine(StepState("anchor"), LearningSettings(max_score_loss=0.02))
    machine.update_candidates(dict.fromkeys(results, "price"))
    for model, (cost, loss_count, round_count) in results.items():
        for index in range(round_count):
            machine.step.candidates[model].add_grade(Grade(float(index >= loss_count), cost), Grade(1, 1))
        machine.gate.update_status(machine.step.candidates[model])
    return machine


def test_looser_value_selects_a_cheaper_candidate():
    machine = build_machine(nano=(0.02, 8, 100), mini=(0.1, 80, 2000), mid=(0.4, 15, 1000), untested=(0.01, 0, 1))
    assert list_scenarios(machine) == [
        (0.01, "anchor", 0, True),
        (0.02, "mid", pytest.approx(0.6), False),
        (0.03, "mid", pytest.approx(0.6), True),
        (0.05, "mini", pytest.approx(0.9), False),
        (0.1, "nano", pytest.approx(0.98), False),
    ]


@pytest.mark.parametrize("status", [ModelStatus.FAILED, ModelStatus.DEMOTED])
def test_candidate_excluded_despite_its_mean_is_never_suggested(status):
    machine = build_machine(nano=(0.02, 0, 500))
    machine.step.candidates["nano"].status = status
    assert {scenario.model for scenario in list_scenarios(machine)} == {"anchor"}


def test_no_scenario_before_a_round():
    assert list_scenarios(build_machine(nano=(0.02, 0, 0))) == []
