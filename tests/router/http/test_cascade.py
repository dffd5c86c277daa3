"""The router serves discovery's cascades and thinking budgets. The step decisions are fixed; all else is real."""

import asyncio
from unittest import mock

import pytest
import pytest_asyncio

from steproute.common.v1.labels_pb2 import THINKING_HIGH, THINKING_LOW
from steproute.discovery.v1.discovery_pb2 import StepDecision, WatchDecisionsResponse
from steproute.policy.v1.policy_pb2 import ListBudgetUsageRequest
from steproute.policy.v1.policy_pb2_grpc import PolicyServiceStub
from steproute.router.v1.router_pb2 import RouteRequest, RouteStreamRequest
from steproute.router.v1.router_pb2_grpc import RouterServiceStub
from steproute_services.adapter import retry_policy
from steproute_services.discovery.persistence.decision_stream import DecisionStream
from tests.harness.gateway import MODELS, run_gateway
from tests.harness.polling import wait_until
from tests.providers import Completion, ErrorResponse, FunctionCall, Hang

pytestmark = pytest.mark.asyncio(loop_scope="module")

KINDS = ("anthropic", "gemini", "openai")
FIRST, SECOND, THIRD = (MODELS[kind] for kind in KINDS)
# Dollars per million tokens, for input and output alike. A scripted completion has 120 tokens.
RATES = (1, 2, 10)
FIRST_COST, SECOND_COST, THIRD_COST = (120 * rate / 1e6 for rate in RATES)
AGENTS = ("default", "restricted", "capped", "low-cap", "budgeted", "low-budget", "cached")
WORKSPACE = {
    "models": [
        {"name": MODELS[kind], "usd_per_mtok": {"input": rate, "output": rate}}
        | ({"deployments": [{"provider": kind}]} if MODELS[kind] == SECOND else {"provider": kind})
        for kind, rate in zip(KINDS, RATES, strict=True)
    ],
    "flagship": THIRD,
    "policies": [
        {"name": "restricted", "when": {"agent": "restricted"}, "deny_providers": ["gemini"]},
        {"name": "capped", "when": {"agent": "capped"}, "max_cost_usd": 0.1},
        {"name": "low-cap", "when": {"agent": "low-cap"}, "max_cost_usd": 0.012},
        {"name": "cached", "when": {"agent": "cached"}, "cache": {"ttl_seconds": 60}},
    ],
    "budgets": [
        {"name": "budgeted", "scope": "agent", "subject": "budgeted", "limit_usd": 10},
        {"name": "low-budget", "scope": "agent", "subject": "low-budget", "limit_usd": 0.012},
    ],
}
GUIDANCE = {
    "cascade": {
        "settled": {"model": THIRD},
        "cascade_members": [{"target": {"model": FIRST}, "thinking": THINKING_LOW}, {"target": {"model": SECOND}}],
        "candidate_id": "the-cascade",
    },
    "thinking": {"settled": {"model": THIRD}, "settled_thinking": THINKING_HIGH, "candidate_id": "third-high"},
}


async def watch_fixed_decisions(_stream):
    decisions = [
        StepDecision(workspace="acme", agent=agent, step_id=step_id, guidance=guidance)
        for agent in AGENTS
        for step_id, guidance in GUIDANCE.items()
    ]
    yield WatchDecisionsResponse(decisions=decisions, caught_up=True)
    await asyncio.Future()


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared_gateway(tmp_path_factory):
    with mock.patch.object(DecisionStream, "watch_decisions", watch_fixed_decisions):
        async with run_gateway(tmp_path_factory.mktemp("cascade"), **WORKSPACE) as started:
            yield started


def enqueue_responses(gateway, *responses):
    """Script the first member, the second member and the third model. A string is a completion's text."""
    for kind, response in zip(KINDS, responses, strict=False):
        gateway.providers[kind].enqueue(Completion(response) if isinstance(response, str) else response)


def count_requests(gateway):
    return [len(gateway.providers[kind].requests) for kind in KINDS]


def build_annotations(agent="default", step_id="cascade", compare=(), **annotations):
    return {"steproute": {"agent": agent, "step": {"id": step_id, "compare": list(compare)}, **annotations}}


async def post_chat(gateway, annotations=None, headers=None, **fields):
    body = {"model": "discover", "messages": [{"role": "user", "content": "Which team?"}], **fields}
    response = await gateway.http.post(
        "/v1/chat/completions", json=body | (annotations or build_annotations()), headers=headers
    )
    assert response.status_code == 200, response.text
    return response.json()["choices"][0]["message"]["content"], response.json()["routing"]


async def get_budget_usage(gateway, name):
    usage = await gateway.mesh.create_stub(PolicyServiceStub).ListBudgetUsage(ListBudgetUsageRequest())
    return next(entry for entry in usage.budgets if entry.budget.name == name)


def build_route_request(request_type=RouteRequest, step_id="cascade", **annotations):
    prompt = {"messages": [{"role": "ROLE_USER", "text": "Which team?"}], "max_output_tokens": 1000}
    return request_type(model="discover", prompt=prompt, annotations={"step": {"id": step_id}, **annotations})


async def test_agreement_serves_the_first_member_and_bills_both(gateway, conversation, streamed):
    enqueue_responses(gateway, "Billing.", Completion("billing", delay=0.05))
    turn = await conversation.add_user_message("Which team?").send("discover", streamed, extra_body=build_annotations())
    routing = turn.routing
    assert (turn.text, routing["model"], count_requests(gateway)) == ("Billing.", FIRST, [1, 1, 0])
    assert [attempt["model"] for attempt in routing["attempts"]] == [SECOND, FIRST]
    assert routing["cost_usd"] == pytest.approx(FIRST_COST + SECOND_COST)
    assert routing["receipt"]["saving_usd"] == pytest.approx(THIRD_COST - FIRST_COST - SECOND_COST)
    assert (routing["cascade"]["agreed"], routing["cascade"]["added_cost_usd"]) == (True, SECOND_COST)
    assert (routing["thinking"], routing["thinking_source"]) == ("low", "auto")


async def test_disagreement_serves_only_the_third_model(gateway, conversation, streamed):
    enqueue_responses(gateway, Completion("billing", delay=0.02), "sales", "the support team")
    turn = await conversation.add_user_message("Which team?").send("discover", streamed, extra_body=build_annotations())
    routing = turn.routing
    assert (turn.text, turn.tokens) == ("the support team", (100, 0, 20))
    assert [attempt["model"] for attempt in routing["attempts"]] == [FIRST, SECOND, THIRD]
    assert routing["cost_usd"] == pytest.approx(FIRST_COST + SECOND_COST + THIRD_COST)
    assert routing["receipt"]["saving_usd"] == pytest.approx(-FIRST_COST - SECOND_COST)
    assert routing["cascade"]["escalation_reason"] == "disagreement"
    assert routing["cascade"]["added_latency_ms"] >= 20


@pytest.mark.parametrize(("second_text", "expected"), [("billing", FIRST), ("sales", THIRD)])
async def test_route_and_route_stream_name_the_candidate(gateway, second_text, expected):
    router = gateway.mesh.create_stub(RouterServiceStub)
    enqueue_responses(gateway, "billing", second_text)
    enqueue_responses(gateway, "billing", second_text)
    chunks = [chunk async for chunk in router.RouteStream(build_route_request(RouteStreamRequest))]
    for routing in ((await router.Route(build_route_request())).routing, chunks[-1].routing):
        assert (routing.model, routing.candidate_id) == (expected, "the-cascade")


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        (ErrorResponse(400), "billing", "member_failed"),
        ("billing", ErrorResponse(503), "member_failed"),
        (ErrorResponse(400), Hang(), "member_failed"),
        ('{"team": ', '{"team": ', "ineligible_completion"),
        ("", "", "ineligible_completion"),
        ("I can't help with that.", "I can't help with that.", "ineligible_completion"),
        (Completion("billing", finish="length"), Completion("billing", finish="length"), "ineligible_completion"),
    ],
)
async def test_unusable_member_escalates_without_a_retry(gateway, first, second, reason):
    enqueue_responses(gateway, first, second, "support")
    text, routing = await post_chat(gateway)
    assert (text, routing["cascade"]["escalation_reason"], count_requests(gateway)) == ("support", reason, [1, 1, 1])


async def test_cancelled_member_names_its_only_deployment(gateway):
    enqueue_responses(gateway, ErrorResponse(400), Hang(), "support")
    attempt = (await post_chat(gateway))[1]["attempts"][1]
    assert (attempt["error"]["reason"], attempt["deployment"]) == ("CANCELLED", f"gemini/{SECOND}")


async def test_stalled_member_times_out_and_is_charged_an_estimate(gateway, monkeypatch):
    monkeypatch.setattr(retry_policy, "MEMBER_TIMEOUT_SECONDS", 0.1)
    enqueue_responses(gateway, "billing", Hang(), "support")
    text, routing = await post_chat(gateway)
    assert (text, routing["cascade"]["escalation_reason"], routing["estimated"]) == ("support", "member_timeout", True)
    assert routing["cost_usd"] > FIRST_COST + THIRD_COST


async def test_compare_limits_agreement_to_its_fields(gateway):
    completions = ('{"team": "a", "why": "x"}', '{"why": "y", "team": "a"}')
    header = {"x-steproute-step-id": "cascade", "x-steproute-step-compare": "team, priority"}
    for annotations, headers, expected in [
        (build_annotations(), None, False),
        (build_annotations(compare=["team"]), None, True),
        ({"steproute": {}}, header, True),
    ]:
        enqueue_responses(gateway, *completions)
        assert (await post_chat(gateway, annotations, headers))[1]["cascade"]["agreed"] is expected


@pytest.mark.parametrize(
    ("annotations", "fields"),
    [
        (build_annotations(strategy="latency"), {}),
        (build_annotations("restricted"), {}),
        (build_annotations("low-cap"), {"max_tokens": 1000}),
        (build_annotations("low-budget"), {"max_tokens": 1000}),
    ],
)
async def test_third_model_serves_alone_if_the_cascade_cannot_run(gateway, annotations, fields):
    _, routing = await post_chat(gateway, annotations, **fields)
    assert (routing["model"], routing["cascade"], count_requests(gateway)) == (THIRD, None, [0, 0, 1])
    assert any("cascade" in note for note in routing["notes"])


async def test_hosted_tools_run_on_the_third_model_only(gateway):
    await gateway.openai.responses.create(
        model="discover", input="News?", tools=[{"type": "web_search"}], extra_body=build_annotations()
    )
    assert count_requests(gateway) == [0, 0, 1]


async def test_cap_covers_the_output_limits_of_all_attempts(gateway):
    enqueue_responses(gateway, "billing", "sales")
    await post_chat(gateway, build_annotations("capped"))
    first, second, third = (gateway.providers[kind].requests[0].body for kind in KINDS)
    member_bound = first["max_tokens"] * RATES[0] + second["generationConfig"]["maxOutputTokens"] * RATES[1]
    assert member_bound / 1e6 < 0.1
    assert 0.09 < FIRST_COST + SECOND_COST + third["max_output_tokens"] * RATES[2] / 1e6 <= 0.1


async def test_budget_reserves_all_attempts_and_a_disconnect_charges_both_members(gateway):
    spent_before = (await get_budget_usage(gateway, "budgeted")).spent_nano_usd
    enqueue_responses(gateway, Hang(), Hang())
    call = asyncio.ensure_future(
        gateway.mesh.create_stub(RouterServiceStub).Route(build_route_request(agent="budgeted"))
    )
    await wait_until(lambda: count_requests(gateway) == [1, 1, 0])
    assert (await get_budget_usage(gateway, "budgeted")).held_nano_usd >= 1000 * sum(RATES) * 1000
    call.cancel()

    async def is_settled():
        return not (await get_budget_usage(gateway, "budgeted")).held_nano_usd

    await wait_until(is_settled)
    assert 3_000_000 <= (await get_budget_usage(gateway, "budgeted")).spent_nano_usd - spent_before < 4_000_000
    await wait_until(lambda: all(gateway.providers[kind].requests[0].abandoned for kind in KINDS[:2]))


async def test_failed_escalation_still_charges_the_members(gateway):
    spent_before = (await get_budget_usage(gateway, "budgeted")).spent_nano_usd
    enqueue_responses(gateway, "billing", "sales", ErrorResponse(400))
    response = await gateway.mesh.post_chat("Which team?", "discover", **build_annotations("budgeted")["steproute"])
    assert response.status_code == 400
    assert (await get_budget_usage(gateway, "budgeted")).spent_nano_usd - spent_before == 360_000


@pytest.mark.parametrize("agent", ["default", "budgeted", "capped"])
async def test_tool_loop_stays_on_the_cascade_until_it_escalates(gateway, conversation, streamed, agent):
    def call_tool(city, thinking):
        return Completion("", [FunctionCall("weather", {"city": city}, "call_0")], thinking=thinking)

    async def send_turn(*responses):
        enqueue_responses(gateway, *responses)
        turn = await conversation.send("discover", streamed, extra_body=build_annotations(agent))
        conversation.add_tool_results(dict.fromkeys(turn.calls, "sunny"))
        return turn.routing["model"], turn.routing["basis"]

    conversation.add_user_message(f"Weather? {conversation} {streamed}").add_tool()
    assert await send_turn(call_tool("Oslo", "first thought"), call_tool("Oslo", "other")) == (FIRST, "verdict")
    assert await send_turn(call_tool("Rome", "next"), call_tool("Rome", "other")) == (FIRST, "tool_loop")
    assert "first thought" in str(gateway.providers["anthropic"].requests[1].body)
    assert "first thought" not in str(gateway.providers["gemini"].requests[1].body)
    assert await send_turn("warm", "cold", call_tool("Bern", "third")) == (THIRD, "tool_loop")
    assert await send_turn() == (THIRD, "tool_loop")
    assert count_requests(gateway) == [3, 3, 2]


async def test_cached_member_completion_is_not_served_to_a_pin_of_the_third_model(gateway):
    enqueue_responses(gateway, "billing", "billing", "support")
    await post_chat(gateway, build_annotations("cached"))
    text, routing = await post_chat(gateway, build_annotations("cached"))
    assert (text, routing["cached"], routing["cost_usd"]) == ("billing", True, 0)
    assert (await post_chat(gateway, build_annotations("cached"), model=THIRD))[0] == "support"


@pytest.mark.parametrize(("thinking", "effort", "candidate_id"), [(0, "high", "third-high"), (THINKING_LOW, "low", "")])
async def test_learned_thinking_budget_applies_unless_the_caller_sets_one(gateway, thinking, effort, candidate_id):
    request = build_route_request(step_id="thinking", thinking=thinking)
    routing = (await gateway.mesh.create_stub(RouterServiceStub).Route(request)).routing
    assert gateway.providers["openai"].requests[0].body["reasoning"]["effort"] == effort
    assert routing.candidate_id == candidate_id


async def test_views_and_explain_show_the_cascade(gateway):
    enqueue_responses(gateway, "billing", "sales")
    call_id = (await post_chat(gateway))[1]["call_id"]
    query = (
        "SELECT candidate_id, cascade_members, cascade_escalation_reason, attempt_count FROM calls "
        f"WHERE call_id = '{call_id}' AND finished"
    )
    (row,) = await wait_until(lambda: gateway.mesh.run_sql(query))
    assert list(row.values()) == ["the-cascade", [FIRST, SECOND], "disagreement", 3]
    assert f"{FIRST} and {SECOND} · disagreement" in (await gateway.mesh.run_cli("explain", call_id)).stdout
