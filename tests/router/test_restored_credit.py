"""Credit covers the reasoning that the adapter restores to a prompt on the platform's keys."""

from types import SimpleNamespace

import pytest

from steproute.adapter.v1.adapter_pb2 import DispatchRequest
from steproute.discovery.v1.discovery_pb2 import ReserveCreditResponse
from steproute.policy.v1.policy_pb2 import Ruling
from steproute.router.v1.router_pb2 import RouteRequest
from steproute_services.router.call import Call
from steproute_services.router.credit import NO_CREDIT_NOTE
from steproute_services.router.reservation import reserve_restored_reasoning
from steproute_services.routing.attempt_costs import compute_max_cost
from tests.cases import build_view


@pytest.mark.parametrize("is_granted", [True, False])
async def test_restored_reasoning_extends_the_credit_or_leaves_the_platform(is_granted):
    view = build_view()
    view.platform_models = view.models
    chain = [{"model": "north-small", "platform": True}, {"model": "south-mid"}]
    dispatch = DispatchRequest(chain=chain, input_token_bound=1000, prompt={"max_output_tokens": 100})
    caller = SimpleNamespace(workspace=view, key=view.config.keys[0], traceparent="", remaining_seconds=10)
    call = Call(caller, RouteRequest(), "call_1", "grpc", streamed=False)
    call.reserved_credit = dispatch.max_cost_nano_usd = initial_cost = compute_max_cost(
        view, dispatch, dispatch.chain[0]
    )
    requested_amounts = []

    async def reserve_credit(request, timeout):
        requested_amounts.append(request.worst_case_nano_usd)
        return ReserveCreditResponse(reserved=is_granted)

    peers = SimpleNamespace(discovery=SimpleNamespace(ReserveCredit=reserve_credit))
    plan = SimpleNamespace(ruling=Ruling(), caller_policy=SimpleNamespace(has_budget=False))

    await reserve_restored_reasoning(peers, call, plan, dispatch, 5000)

    assert requested_amounts[0] > initial_cost
    assert dispatch.chain[0].platform is is_granted
    assert (NO_CREDIT_NOTE in dispatch.previous_result.notes) is not is_granted
    if is_granted:
        assert requested_amounts == [compute_max_cost(view, dispatch, dispatch.chain[0])]
