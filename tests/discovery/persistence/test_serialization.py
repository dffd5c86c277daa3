"""The stored names of learned state, which must not follow Python names."""

import json
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from steproute_services.discovery.accounts import OUT_OF_CREDIT
from steproute_services.discovery.algorithm.state import EliminationReason, LearningSettings, ModelStatus
from steproute_services.discovery.algorithm.state_machine import StateMachine
from steproute_services.discovery.persistence.serialization import (
    decode_account,
    decode_state,
    encode_account,
    encode_state,
)
from tests.discovery.algorithm.simulation import Simulation

# Values of one type are distinct, so a key that maps to the wrong attribute is detected.
MODEL_EVIDENCE = {
    "price": "b141771cde7c9253",
    "standing": "demoted",
    "versions": ["v1", "v2"],
    "generation": 1,
    "judged": {"seen": {"good": 2, "bad": 3}, "slump": {"good": 4, "bad": 5}},
    "reported": {"seen": {"good": 6, "bad": 7}, "slump": {"good": 8, "bad": 9}},
    "checked": {"seen": {"good": 10, "bad": 11}, "slump": {"good": 12, "bad": 13}},
    "score": 14.5,
    "anchor_score": 15.5,
    "cost": 16,
    "anchor_cost": 17,
    "dearest_round": 18,
    "priced_rounds": 19,
    "racing": True,
    "race_rounds": 20,
    "exit": "outage",
    "outages": 21,
    "rests_until": 22,
}
STATE = {
    "step": {
        "anchor": "large",
        "discovering": False,
        "epoch": 1,
        "calls": 2,
        "only_run": "run",
        "min_score": 0.95,
        "decided_at_bar": 0.9,
        "reference": MODEL_EVIDENCE | {"standing": "undecided"},
        "judge_cost": 3.5,
        "pairs": {"small": MODEL_EVIDENCE},
        "settled": True,
        "pick": "small",
        "pinned": "medium",
        "outcomes_until": 4,
        "kind_held": False,
    },
    "notes": {
        "ceiling": "medium",
        "flagship": "large",
        "dissent": 1,
        "paused": "The agent's credit does not cover another round.",
        "paused_until": 2.5,
        "trouble": "No candidate could answer.",
        "absences": {"small": "gave no answer (PROVIDER_FAILED)"},
    },
}


def select_keys(document, template):
    """Return `document` with only the keys that `template` has, at every depth."""
    if not isinstance(template, dict):
        return document
    return {key: select_keys(document[key], value) for key, value in template.items()}


def test_every_stored_key_round_trips():
    assert select_keys(json.loads(encode_state(decode_state(json.dumps(STATE).encode()))), STATE) == STATE


@pytest.mark.parametrize(("rate", "expected_model"), [(1, "small"), (0.8, "big")])
def test_model_confirmed_by_match_rate_serves_while_it_is_retested(rate, expected_model):
    confirmed = {"standing": "confirmed", "judged": {"seen": {"good": 50}}, "cost": 5, "anchor_cost": 50}
    failed = {"standing": "failed", "judged": {"seen": {"bad": 5}}, "cost": 0.1, "anchor_cost": 5}
    step = {"anchor": "big", "calls": 900, "decided_at_bar": 0.9, "settled": True, "pick": "small"}
    step |= {"reference": {"cost": 50, "priced_rounds": 50}, "pairs": {"small": confirmed, "tiny": failed}}
    simulation = Simulation(small=(rate, 0.1))
    simulation.machine = StateMachine(
        decode_state(json.dumps({"step": step, "notes": {}}).encode()).step, LearningSettings(audit_rate=0)
    )
    assert (simulation.step.serving_model, simulation.machine.plan_round("small")) == ("small", ["small"])
    assert (simulation.get_status("small"), simulation.get_status("tiny")) == (
        ModelStatus.CONFIRMED,
        ModelStatus.FAILED,
    )
    assert simulation.serve_calls(200).step.serving_model == expected_model
    assert simulation.machine.plan_round(expected_model) is None


def test_model_demoted_by_outcomes_in_the_first_release_stays_demoted_while_the_anchor_serves():
    reported = {"seen": {"good": 500, "bad": 10}, "slump": {"bad": 10}}
    step = {"anchor": "big", "pairs": {"small": {"standing": "demoted", "reported": reported}}}
    machine = StateMachine(decode_state(json.dumps({"step": step, "notes": {}}).encode()).step, LearningSettings())
    machine.record_calls("big", 1000)
    assert machine.step.candidates["small"].status is ModelStatus.DEMOTED


def test_stored_keys_map_to_their_attributes():
    state = decode_state(json.dumps(STATE).encode())
    step, metadata, evidence = state.step, state.metadata, state.step.candidates["small"]
    assert (step.selected_model, step.pinned_model, step.single_run_id) == ("small", "medium", "run")
    assert (step.min_score, step.applied_threshold, step.call_count, step.outcomes_until) == (0.95, 0.9, 2, 4)
    assert (evidence.status, evidence.elimination_reason) == (ModelStatus.DEMOTED, EliminationReason.OUTAGE)
    assert (evidence.judged.counts.good, evidence.reported.cusum_counts.bad, evidence.checked.counts.bad) == (2, 9, 11)
    assert (evidence.max_round_cost, evidence.search_rounds, evidence.cooldown_until) == (18, 20, 22)
    assert (metadata.max_price_model, metadata.anchor_mismatch_count, metadata.pause_reason) == (
        "medium",
        1,
        OUT_OF_CREDIT,
    )


def test_stored_enum_values_are_fixed():
    assert set(ModelStatus) == {"undecided", "confirmed", "failed", "demoted"}
    assert set(EliminationReason) == {"", "grade", "cost", "outage"}


@pytest.fixture
def released_database(tmp_path):
    with tarfile.open(Path(__file__).parents[2] / "formats" / "0.1.0.tar.xz") as archive:
        archive.extract("data/discovery.db", tmp_path, filter="data")
    with closing(sqlite3.connect(tmp_path / "data" / "discovery.db")) as connection:
        connection.row_factory = sqlite3.Row
        yield connection


def test_state_written_by_the_first_release_round_trips(released_database):
    ((document,),) = released_database.execute("SELECT state FROM discovery_steps")
    state = decode_state(document)
    assert (state.step.anchor, state.step.pinned_model) == ("large", "small")
    assert select_keys(json.loads(encode_state(state)), json.loads(document)) == json.loads(document)


def test_account_written_by_the_first_release_round_trips(released_database):
    (row,) = map(dict, released_database.execute("SELECT * FROM discovery_agents"))
    row["run_state"] = None  # added by migration 0004
    assert {"workspace": "acme", "agent": "clerk", **encode_account(decode_account(row))} == row
