import pytest

from steproute.common.v1.outcome_pb2 import Outcome
from steproute_services.common.errors import SteprouteError
from steproute_services.outcomes.events import build_outcome_events


def test_equal_outcomes_share_an_event_id_within_a_workspace():
    minimal, with_run_ids = (
        Outcome(call_id="c", retried=False),
        Outcome(call_id="c", run_id="r", step_id="s", retried=False),
    )
    (first,), (repeated,) = (
        build_outcome_events("acme", [minimal, with_run_ids], 1),
        build_outcome_events("acme", [minimal], 2),
    )
    others = build_outcome_events("rival", [minimal], 1) + build_outcome_events(
        "acme", [Outcome(call_id="c", retried=True)], 1
    )
    assert first.id == repeated.id
    assert len({first.id, *(event.id for event in others)}) == 3


@pytest.mark.parametrize(
    ("outcomes", "cause"),
    [
        ([], "from 1 to 1000"),
        ([Outcome(call_id="c", retried=True)] * 1001, "not 1001"),
        ([Outcome(call_id="c", retried=True), Outcome(run_id="r", retried=True)], r"outcomes\[1\]: retried needs"),
        ([Outcome(step_id="s", success=True)], "name a call"),
        *(([Outcome(run_id="r", score=score)], "from 0 to 1") for score in (-0.1, 1.1, float("nan"), float("inf"))),
        ([Outcome(call_id="c")], "at least one"),
        ([Outcome(call_id="c", verdict=9)], "verdict is not one of"),
        ([Outcome(call_id="c" * 257, retried=True)], "longer than 256"),
    ],
)
def test_invalid_outcome_is_rejected_with_its_cause(outcomes, cause):
    with pytest.raises(SteprouteError, match=cause):
        build_outcome_events("acme", outcomes, 1)
