from collections import Counter

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steproute_services.discovery.algorithm.betting import Histogram
from steproute_services.discovery.algorithm.gate import QualityGate
from steproute_services.discovery.algorithm.outcomes import OutcomeReport
from steproute_services.discovery.algorithm.sequential_tests import Counts
from steproute_services.discovery.algorithm.state import (
    EliminationReason,
    Grade,
    LearningSettings,
    ModelEvidence,
    ModelStatus,
    ObservationSeries,
    RoundResult,
    StepState,
)
from steproute_services.discovery.algorithm.state_machine import MAX_CANDIDATES, StateMachine
from tests.discovery.algorithm.simulation import Simulation, simulate_confirmed


def test_search_halves_the_candidates_and_selects_the_cheapest_adequate_model():
    simulation = Simulation(bad=(0, 0.01), a=(1, 0.1), b=(1, 0.2), c=(1, 0.3), d=(1, 0.4)).serve_calls(3)
    assert simulation.step.serving_model == "big"
    simulation.serve_calls()
    assert simulation.planned_rounds == [[], ["bad", "a", "b", "c", "d"], ["a", "b"], ["a"]]
    assert simulation.step.serving_model == "a"
    assert [simulation.step.candidates[name].elimination_reason for name in ("bad", "d")] == [
        EliminationReason.GRADE,
        EliminationReason.COST,
    ]


@pytest.mark.parametrize("model", [(0, 0.1), (1, 1.5)], ids=["inadequate", "more expensive than the anchor"])
def test_anchor_serves_and_rounds_stop_when_no_candidate_is_better(model):
    simulation = Simulation(other=model).serve_calls(200)
    assert simulation.step.settled
    assert simulation.step.serving_model == "big"
    assert len(simulation.planned_rounds) < 10


def test_confirmed_model_is_judged_only_in_audits():
    assert simulate_confirmed(LearningSettings(audit_rate=0)).serve_calls(2000).planned_rounds == []
    assert 4 < len(simulate_confirmed().serve_calls(2000).planned_rounds) < 24
    assert 60 < len(simulate_confirmed(LearningSettings(audit_rate=0.05)).serve_calls(2000).planned_rounds) < 140


def test_rounds_stop_at_selection_when_confirmation_is_off():
    simulation = Simulation(LearningSettings(confirm=False), small=(1, 0.1)).serve_calls(100)
    assert (simulation.step.serving_model, len(simulation.planned_rounds)) == ("small", 4)


def test_false_winner_is_replaced():
    simulation = Simulation(lucky=(1, 0.05), adequate=(1, 0.3)).serve_calls(4)
    assert simulation.step.serving_model == "lucky"
    simulation.models["lucky"] = (0.5, 0.05)
    simulation.serve_calls(200)
    assert (simulation.step.serving_model, simulation.get_status("adequate")) == ("adequate", ModelStatus.CONFIRMED)


def test_falsely_eliminated_cheap_model_is_retried():
    simulation = Simulation(unlucky=(0, 0.05), adequate=(1, 0.5)).serve_calls(4)
    assert simulation.step.serving_model == "adequate"
    simulation.models["unlucky"] = (1, 0.05)
    assert simulation.serve_calls(300).step.serving_model == "unlucky"


def test_outage_is_not_graded_and_does_not_block_the_search():
    simulation = Simulation(flaky=(1, 0.05), adequate=(1, 0.5))
    simulation.unavailable.add("flaky")
    assert simulation.serve_calls(4).step.serving_model == "adequate"
    simulation.serve_calls(500)
    assert sum("flaky" in plan for plan in simulation.planned_rounds) < 12
    assert simulation.step.candidates["flaky"].judged.counts.total == 0
    simulation.unavailable.clear()
    assert simulation.serve_calls(900).step.serving_model == "flaky"


@pytest.mark.parametrize("confirm", [True, False])
def test_model_unavailable_during_the_search_is_tested_after_recovery(confirm):
    simulation = Simulation(LearningSettings(confirm=confirm), small=(1, 0.1), mid=(1, 0.5))
    simulation.unavailable.add("small")
    assert simulation.serve_calls(5).step.serving_model == "mid"
    simulation.unavailable.clear()
    assert simulation.serve_calls(10).step.serving_model == "small"


def test_unavailable_judge_selects_no_model_and_is_retried_with_backoff():
    simulation = Simulation(small=(1, 0.1))
    simulation.unavailable.add("big")
    simulation.serve_calls(1000)
    assert (simulation.step.serving_model, simulation.step.settled) == ("big", False)
    assert len(simulation.planned_rounds) < 15


@pytest.mark.parametrize("model_changes", [{"new": (1, 0.01)}, {"mid": (1, 0.01)}], ids=["new model", "price change"])
def test_new_model_or_price_restarts_the_search_while_the_selected_model_serves(model_changes):
    simulation = Simulation(small=(1, 0.2), mid=(1, 0.6)).serve_calls(100)
    simulation.update_models(**model_changes)
    assert (simulation.step.is_searching, simulation.serve_calls().step.serving_model) == (True, "small")
    assert simulation.serve_calls(3).step.serving_model == next(iter(model_changes))


def test_new_version_resets_an_undecided_model_once_and_invalidates_older_outcomes():
    simulation = Simulation(small=(1, 0.1)).serve_calls(100)
    before = simulation.machine.get_evidence_version("small")
    simulation.versions["small"] = "v2"
    simulation.serve_calls()
    reports = [OutcomeReport(1, number) for number in range(1, 300)]
    simulation.machine.record_outcomes("small", reports, evidence_version=before)
    assert (simulation.step.serving_model, simulation.get_status("small")) == ("small", ModelStatus.UNDECIDED)
    for version in ["v1", "v2"] * 80:
        simulation.versions["small"] = version
        simulation.serve_calls()
    assert simulation.get_status("small") is ModelStatus.CONFIRMED


def test_wins_offset_losses_unless_a_match_rate_is_set():
    def serve_calls(learning_settings):
        return Simulation(learning_settings, big=(0.6, 1), small=(0.7, 0.1)).serve_calls(2000).step.serving_model

    assert serve_calls(LearningSettings()) == "small"
    assert serve_calls(LearningSettings(match_rate=0.95)) == "big"


def test_changed_max_score_loss_is_applied_to_the_stored_evidence():
    simulation = Simulation(LearningSettings(max_score_loss=0.2, audit_rate=1), small=(0.88, 0.1)).serve_calls(500)
    assert simulation.get_status("small") is ModelStatus.CONFIRMED
    assert StateMachine(simulation.step, LearningSettings(max_score_loss=0.01)).step.serving_model == "big"
    assert StateMachine(simulation.step, LearningSettings(max_score_loss=0.2)).step.serving_model == "small"


def test_one_outlier_cost_does_not_exclude_a_cheap_model():
    simulation = Simulation(small=(1, 0.1)).serve_calls(3)
    simulation.models["small"] = (1, 20)
    simulation.serve_calls()
    simulation.models["small"] = (1, 0.1)
    assert simulation.step.serving_model == "big"
    assert simulation.serve_calls(160).step.serving_model == "small"


def test_min_score_raises_the_threshold_and_never_lowers_it():
    simulation = Simulation(LearningSettings(match_rate=0.9, max_score_loss=0.15), 1, small=(0.93, 0.1)).serve_calls(
        1000
    )
    simulation.machine.raise_threshold(0.5)
    assert (simulation.machine.threshold, simulation.step.serving_model) == (0.9, "small")
    for min_score in (0.99, 0.91, float("nan"), 7):
        simulation.machine.raise_threshold(min_score)
    assert (simulation.machine.threshold, simulation.step.serving_model) == (0.99, "big")


def test_pin_plans_no_rounds_and_reset_ignores_rounds_in_progress():
    simulation = Simulation(small=(1, 0.1), mid=(1, 0.5))
    simulation.machine.pin_model("mid")
    assert (simulation.serve_calls(10).step.serving_model, simulation.planned_rounds) == ("mid", [])
    simulation.machine.reset_state()
    simulation.update_models()
    for _ in range(100):
        simulation.machine.record_round(RoundResult(0, Grade(1, 1), {"small": Grade(1, 0.1)}))
    assert simulation.step.serving_model == "big"


def test_new_anchor_discards_evidence_while_the_selected_model_serves():
    simulation = simulate_confirmed()
    simulation.machine.change_anchor("bigger")
    assert (simulation.step.serving_model, simulation.get_status("small"), simulation.step.is_searching) == (
        "small",
        ModelStatus.UNDECIDED,
        True,
    )
    simulation.models["small"] = (0, 0.1)
    assert simulation.serve_calls(3).step.serving_model == "bigger"


def test_outcomes_confirm_without_the_judge():
    simulation = Simulation(small=(1, 0.1)).serve_calls(170, outcomes=True)
    assert (simulation.get_status("small"), len(simulation.planned_rounds)) == (ModelStatus.CONFIRMED, 4)


def test_gate_tests_the_serving_model_once_the_step_recurs():
    simulation = Simulation(discovering=False, small=(0, 0.1), mid=(1, 0.5)).serve_calls(4, served="small")
    assert simulation.planned_rounds == []
    simulation.serve_calls(20, served="small").serve_calls(160, served="mid")
    assert (simulation.get_status("small"), simulation.get_status("mid")) == (ModelStatus.FAILED, ModelStatus.CONFIRMED)


def test_checks_can_exclude_but_never_confirm_a_model():
    simulation = Simulation(LearningSettings(confirm=False), small=(1, 0.1)).serve_calls(4)
    for _ in range(100):
        simulation.machine.record_calls("small", 99)
        simulation.machine.record_calls("small", failed_checks=True)
    assert simulation.get_status("small") is ModelStatus.UNDECIDED
    simulation.machine.record_calls("small", 12, failed_checks=True)
    assert simulation.step.serving_model == "big"


@pytest.mark.parametrize(("rate", "minimum", "maximum"), [(0.85, 0.01, 0.02), (0.92, 0.95, 1)])
def test_exact_confirmation_probability_of_a_match_rate_when_evaluated_after_every_observation(rate, minimum, maximum):
    gate, passed, undecided = QualityGate(1, 0.9, ModelEvidence()), 0, {(0, 0): 1.0}
    while sum(undecided.values()) > 1e-5:
        reached = Counter()
        for (good, bad), probability in undecided.items():
            reached.update({(good + 1, bad): probability * rate, (good, bad + 1): probability * (1 - rate)})
        undecided = {}
        for counts, probability in reached.items():
            evidence = ModelEvidence(judged=ObservationSeries(Counts(*counts)), differences=Histogram({0: 100}))
            gate.update_status(evidence)
            passed += probability * (evidence.status is ModelStatus.CONFIRMED)
            if evidence.status is ModelStatus.UNDECIDED:
                undecided[counts] = probability
    assert minimum < passed < maximum


def test_candidates_are_bounded():
    assert len(Simulation(**{f"m{n}": (1, 0.1) for n in range(1000)}).step.candidates) == MAX_CANDIDATES


model_names = st.sampled_from(["big", "a", "b", "c", "unknown"])
grades = st.none() | st.builds(
    Grade, st.sampled_from([0, 0.5, 1]), st.floats(0, 2), st.sampled_from(["", "1", "2"]), st.sampled_from([None, 0, 1])
)
events = st.one_of(
    st.tuples(
        st.just("record_round"), st.builds(RoundResult, st.integers(0, 1), grades, st.dictionaries(model_names, grades))
    ),
    st.tuples(
        st.just("record_outcomes"),
        model_names,
        st.lists(st.builds(OutcomeReport, st.floats(0, 1), st.integers(0, 9), st.sampled_from([None, 1]))),
    ),
    st.tuples(st.just("record_calls"), model_names, st.integers(1, 50)),
    st.tuples(st.just("update_candidates"), st.dictionaries(model_names, st.sampled_from("12"))),
    st.tuples(st.just("remove_candidates"), st.lists(model_names, max_size=1)),
    st.tuples(st.just("raise_threshold"), st.floats(0, 1)),
    st.tuples(st.just("set_discovering"), st.booleans()),
    st.tuples(st.just("record_template"), st.sampled_from("xyz")),
    st.tuples(st.just("reset_state")),
)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.builds(LearningSettings, st.integers(1, 3), st.floats(0.01, 1), st.booleans()), st.lists(events, max_size=40))
def test_any_event_sequence_keeps_the_selection_valid_and_survives_serialization(learning_settings, history):
    uninterrupted, restarted = (
        StateMachine(StepState("big"), learning_settings),
        StateMachine(StepState("big"), learning_settings),
    )
    for name, *arguments in [("update_candidates", dict.fromkeys("abc", "1")), *history]:
        restarted = StateMachine(
            msgspec.json.decode(msgspec.json.encode(restarted.step), type=StepState), learning_settings
        )
        for machine in (uninterrupted, restarted):
            getattr(machine, name)(*arguments)
        assert restarted.step == uninterrupted.step
        assert (
            not uninterrupted.step.selected_model
            or not uninterrupted.step.candidates[uninterrupted.step.selected_model].is_excluded
        )
        assert set(uninterrupted.plan_round(uninterrupted.step.serving_model) or ()) <= set(
            uninterrupted.step.candidates
        )


def test_new_anchor_removes_a_pin_to_a_discarded_cascade():
    machine = StateMachine(StepState("large"), LearningSettings())
    machine.update_candidates(dict.fromkeys(("tiny", "small", "large"), "price"))
    machine.step.candidates["tiny+small>large"] = ModelEvidence(model="large", members=("tiny", "small", "large"))
    machine.pin_model("tiny+small>large")
    machine.change_anchor("larger")
    assert machine.step.serving_model == "larger"
    assert machine.plan_round("larger") is not None
