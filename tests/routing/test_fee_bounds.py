"""The worst case covers every fee and surcharge in a bill."""

import pytest

from steproute.admin.v1.config_pb2 import Platform, Workspace
from steproute.common.v1.conversation_pb2 import WIRE_FORMAT_MESSAGES, Prompt, Usage
from steproute.common.v1.routing_pb2 import Target
from steproute_services.common.pricing import compute_cost
from steproute_services.common.snapshot import WorkspaceView
from steproute_services.routing.cost_limits import compute_affordable_output_tokens, compute_worst_case_cost
from steproute_services.wire.hosted_tools import count_max_hosted_calls

RATES = {"input": 10**9, "output": 10**9}


@pytest.mark.parametrize(
    ("prices", "details", "expected"),
    [
        ({"request_fee_nano_usd": 12_000_000}, {}, 13_100_000),
        ({"region_surcharges": {"us": 10}}, {"region": "us"}, 1_210_000),
        ({"unit_rates": {"output_image_tokens": 10**10}}, {"unit_counts": {"output_image_tokens": 100}}, 2_000_000),
        ({"unit_rates": {"input_audio_tokens": 10**10}}, {"unit_counts": {"input_audio_tokens": 1000}}, 10_100_000),
    ],
)
def test_the_worst_case_equals_the_highest_bill(prices, details, expected):
    view = WorkspaceView(Workspace(models=[{"name": "m", "prices": {"rates": RATES, **prices}}]), Platform(), 1)
    model = view.models["m"]
    assert compute_cost(model.prices, Usage(input_tokens=1000, output_tokens=100, details=details)) == expected
    assert compute_worst_case_cost(view, [Target(model="m")], 1000, 100) == expected
    assert compute_affordable_output_tokens(model, expected, 1000, long_lived_cache=True) == 100


def test_hosted_tool_is_counted_although_the_caller_lists_no_feature():
    tool = {"name": "web_search", "native_json": '{"type": "web_search_20250305", "max_uses": 40}'}
    assert count_max_hosted_calls(Prompt(tools=[tool], native={"format": WIRE_FORMAT_MESSAGES})) == 40
