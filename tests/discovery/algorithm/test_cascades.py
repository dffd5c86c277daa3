import pytest

from steproute_services.discovery.algorithm.cascades import derive_grade
from steproute_services.discovery.algorithm.state import Grade, LearningSettings, ModelStatus
from tests.discovery.algorithm.simulation import Simulation

MODELS = {"a": (0.8, 0.02), "b": (0.8, 0.03), "mid": (1, 0.5)}


@pytest.mark.parametrize(
    ("second", "third", "expected"),
    [
        (Grade(0, 2, answer=7), Grade(1, 4), (Grade(0, 3), True)),
        (Grade(0, 2, answer=8), Grade(1, 4), (Grade(1, 7), False)),
        (Grade(0, 2, answer=7), None, None),
    ],
)
def test_cascade_grade_is_derived_only_from_rounds_with_all_members(second, third, expected):
    assert derive_grade(("a", "b", "c"), {"a": Grade(0, 1, answer=7), "b": second, "c": third}) == expected


def test_completions_without_an_answer_do_not_agree():
    assert derive_grade(("a", "b", "c"), {"a": Grade(0, 1), "b": Grade(0, 1), "c": Grade(1, 1)}) == (Grade(1, 3), False)


def test_two_inadequate_models_are_confirmed_as_a_cascade():
    simulation = Simulation(has_answers=True, **MODELS).serve_calls(400)
    evidence = simulation.step.candidates[simulation.step.serving_model]
    assert (evidence.members, evidence.status) == (("a", "b", "mid"), ModelStatus.CONFIRMED)
    assert evidence.agreement_rate == pytest.approx(0.64, abs=0.1)
    assert evidence.relative_cost == pytest.approx(0.05 + 0.36 * 0.5, abs=0.05)
    simulation.machine.remove_candidates(["b"])
    assert simulation.step.serving_model == "mid"


@pytest.mark.parametrize(("has_answers", "cascades"), [(False, True), (True, False)])
def test_cascades_need_comparable_completions_and_the_setting(has_answers, cascades):
    simulation = Simulation(LearningSettings(cascades=cascades), has_answers=has_answers, **MODELS).serve_calls(400)
    assert (simulation.step.serving_model, list(simulation.step.candidates)) == ("mid", list(MODELS))
