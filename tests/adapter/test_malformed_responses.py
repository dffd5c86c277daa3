"""A response with any one invalid value gives a completion or a failure, and never an exception."""

import copy
import importlib

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from steproute.common.v1 import conversation_pb2 as pb
from steproute_services.adapter import retry_policy
from tests.harness.adapter import WEATHER_TOOL, build_user_message
from tests.providers import KINDS, Completion, FunctionCall, RawResponse, TokenUsage
from tests.providers.server import MODULES, ReceivedRequest

COMPLETION = Completion(
    "Checking.", [FunctionCall("weather", {"city": "Oslo"})], "Hm.", tokens=TokenUsage(100, 20, 10, 10, 5)
)
PROMPT = pb.Prompt(messages=[build_user_message("Hi")], tools=[WEATHER_TOOL])
DEEPLY_NESTED = orjson.Fragment("[" * 1000 + "]" * 1000)
INVALID_VALUES = [None, True, -1, 2**63, 1.5, "", "error", [], [None], {}, {"type": []}, DEEPLY_NESTED]


@pytest.fixture(scope="module", autouse=True)
def no_retries():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(retry_policy, "MAX_RETRIES", 0)
        yield


def iter_json_slots(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from iter_json_slots(value[key])


@pytest.mark.parametrize("streamed", [False, True], ids=["unary", "streamed"])
@pytest.mark.parametrize("kind", KINDS)
@given(index=st.integers(0, 10_000), invalid_value=st.sampled_from(INVALID_VALUES))
def test_one_invalid_value_gives_a_completion_or_a_failure(sync_adapter, kind, streamed, index, invalid_value):
    fake_module = importlib.import_module(f"tests.providers.{MODULES[kind]}")
    request = ReceivedRequest(
        "POST", "", {}, {}, {"messages": [], "stream_options": {"include_usage": True}}, model="m"
    )
    opening, ending = (
        fake_module.build_stream_events(request, COMPLETION)
        if streamed
        else ([], [fake_module.build_unary_response(request, COMPLETION)])
    )
    payloads = copy.deepcopy(opening + ending)
    container, key = (slots := list(iter_json_slots(payloads)))[index % len(slots)]
    container[key] = invalid_value
    encoded = [b"[DONE]" if payload == "[DONE]" else orjson.dumps(payload) for payload in payloads]
    server = sync_adapter.servers[kind]
    server.enqueue(RawResponse(b"".join(b"data: %b\n\n" % payload for payload in encoded) if streamed else encoded[0]))
    response = sync_adapter.dispatch(PROMPT, server, streamed=streamed)
    assert bool(response.result.failure.message) != bool(response.answer.finish_reason)
    assert 0 <= response.result.cost_nano_usd < 10**9


@pytest.mark.parametrize("invalid_value", INVALID_VALUES, ids=range(len(INVALID_VALUES)))
def test_error_body_of_any_shape_reports_its_status(sync_adapter, invalid_value):
    server = sync_adapter.servers["openai"]
    server.enqueue(RawResponse(orjson.dumps({"error": invalid_value}), 500, {"retry-after": "soon"}))
    assert "answered 500" in sync_adapter.dispatch(PROMPT, server).result.failure.message
