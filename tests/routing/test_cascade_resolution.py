import pytest

from steproute.resolver.v1.resolver_pb2 import ResolveRequest
from steproute_services.routing.resolve import resolve_call
from tests.cases import build_view


@pytest.mark.parametrize(("settings", "member_count", "candidate_id"), [({}, 2, "id"), ({"cascades": False}, 0, "")])
def test_cascades_setting_leaves_the_third_model(settings, member_count, candidate_id):
    view = build_view(discovery=settings)
    members = [{"target": {"model": model}} for model in ("north-small", "south-mid")]
    guidance = {"settled": {"model": view.config.flagship}, "cascade_members": members, "candidate_id": "id"}

    decision = resolve_call(view, ResolveRequest(model="auto", discover=True, guidance=guidance)).decision

    assert decision.chain[0].model == view.config.flagship
    assert (len(decision.cascade_members), decision.candidate_id) == (member_count, candidate_id)
