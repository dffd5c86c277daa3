import pytest

from steproute.events.v1.events_pb2 import CALL_STATUS_ANSWERED, Event
from steproute_services.discovery.ingestion.batch import build_batches


@pytest.mark.parametrize(("candidate_id", "expected"), [("the-cascade", "the-cascade"), ("", "member")])
def test_call_is_evidence_on_the_candidate_that_served_it(candidate_id, expected):
    routing = {"model": "member", "step_id": "step", "candidate_id": candidate_id}
    record = {"status": CALL_STATUS_ANSWERED, "agent": "bot", "discover": True, "routing": routing}

    batches = build_batches([Event(id="call_1", workspace="acme", call=record)])

    assert batches["acme"].calls["bot", "step"]["call_1"].group_key.observation.model == expected
