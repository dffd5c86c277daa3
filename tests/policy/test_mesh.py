"""The response cache, caps, budgets, rate limits and statistics, through a running mesh."""

import asyncio
import json
import os
import signal

import pytest
import pytest_asyncio

from steproute.policy.v1.policy_pb2 import ListBudgetUsageRequest, PreviewRequest
from steproute.policy.v1.policy_pb2_grpc import PolicyServiceStub
from steproute.resolver.v1.resolver_pb2 import GetStatisticsRequest
from steproute.resolver.v1.resolver_pb2_grpc import ResolverServiceStub
from steproute_services.common.enum_codec import TASK_TYPE
from steproute_services.common.errors import SteprouteError
from steproute_services.common.pricing import NANO
from tests.harness import start_mesh, wait_until
from tests.providers.billing import REASONING, get_output_limit, run_max_billing_provider

pytestmark = pytest.mark.asyncio(loop_scope="module")

BUDGETS = {"crowd": 0.05, "long": 0.45, "unpriced": 100, "small": 0.02, "leaver": 1, "crash": 0.03, "open": 0.9}


def build_workspace(provider, name="acme"):
    model = {"provider": "local", "context_window": 1_000_000, "max_output_tokens": 10_000}
    return {
        "name": name,
        "keys": [{"name": "admin", "role": "operator"}, {"name": "slow", "requests_per_minute": 3}],
        "providers": [
            {"name": item, "kind": "openai-compatible", "base_url": provider.url} for item in ("local", "far")
        ],
        "models": [
            {**model, "name": "small", "tier": "simple", "usd_per_mtok": {"input": 1, "output": 1}},
            {**model, "name": "large", "tier": "complex", "usd_per_mtok": {"input": 10, "output": 100}},
            {**model, "name": "flaky", "tier": "complex", "usd_per_mtok": {"input": 1, "output": 1}},
            {**model, "name": "mystery", "tier": "simple"},
            {**model, "name": "second", "provider": "far", "tier": "simple", "usd_per_mtok": {"input": 2, "output": 2}},
            # The catalogue doubles this one's input price above 272,000 tokens.
            {
                **model,
                "name": "tiered",
                "upstream_id": "gpt-5.4",
                "usd_per_mtok": {"input": 0.2, "output": 0},
                "tier": "complex",
            },
        ],
        "quality_gate": {"enabled": False},
        "policies": [
            {"name": "cache", "when": {"agent": "cached"}, "cache": {"ttl_seconds": 600}},
            {"name": "brief-cache", "when": {"agent": "briefly-cached"}, "cache": {"ttl_seconds": 1}},
            {"name": "cap", "when": {"agent": "capped"}, "max_cost_usd": 0.1},
        ],
        "budgets": [
            {"name": agent, "scope": "agent", "subject": agent, "limit_usd": limit, "period": "total"}
            for agent, limit in BUDGETS.items()
        ],
    }


class Gateway:
    def __init__(self, running, provider):
        self.mesh, self.provider = running, provider
        self.policy = running.create_stub(PolicyServiceStub)

    async def post(self, agent, text="Hello", *, key="admin", steproute=None, **fields):
        body = {"model": "small", "messages": [{"role": "user", "content": text}], **fields}
        body["steproute"] = {"agent": agent, **(steproute or {})}
        headers = {"authorization": f"Bearer {self.mesh.keys[key]}"}
        return await self.mesh.http.post("/v1/chat/completions", json=body, headers=headers)

    async def get_routing(self, *arguments, **fields):
        response = await self.post(*arguments, **fields)
        assert response.status_code == 200, response.text
        return response.json()["routing"]

    async def get_spent_and_reserved(self, budget):
        response = await self.policy.ListBudgetUsage(ListBudgetUsageRequest())
        return next(
            (item.spent_nano_usd, item.held_nano_usd) for item in response.budgets if item.budget.name == budget
        )

    async def post_concurrently(self, count, *arguments, **fields):
        """Send `count` calls; the provider responds to none until each has been rejected or has reached it."""
        self.provider.requests.clear()
        self.provider.responses_enabled.clear()
        calls = [asyncio.create_task(self.post(*arguments, **fields)) for _ in range(count)]
        await wait_until(lambda: sum(call.done() for call in calls) + len(self.provider.requests) == count)
        self.provider.responses_enabled.set()
        return await asyncio.gather(*calls)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def gateway(tmp_path_factory):
    async with run_max_billing_provider() as provider:
        config = {"workspaces": [build_workspace(provider), build_workspace(provider, "rival")]}
        async with start_mesh(config, tmp_path_factory.mktemp("policy")) as running:
            yield Gateway(running, provider)


def get_cost_nano_usd(routing):
    return round(float(routing["cost_usd"]) * NANO)


async def test_a_repeated_call_is_a_free_cache_hit(gateway):
    live, hit = [(await gateway.post("cached", "Repeat")).json() for _ in range(2)]

    assert hit["choices"] == live["choices"]
    assert (hit["routing"]["cached"], get_cost_nano_usd(hit["routing"])) == (True, 0)
    assert not (await gateway.get_routing("uncached", "Repeat"))["cached"]
    assert not (await gateway.get_routing("briefly-cached", "Repeat"))["cached"]


@pytest.mark.parametrize(
    "change",
    [
        {"reasoning_effort": "high"},
        {"reasoning_effort": "minimal"},
        {"temperature": 0},
        {"seed": 7},
        {"max_tokens": 50},
        {"stop": ["."]},
        {"model": "large"},
        {"steproute": {"user": "someone-else"}},
        {"key": "rival/admin"},
    ],
    ids=json.dumps,
)
async def test_another_setting_user_or_workspace_misses_the_cache(gateway, change):
    defaults = {"reasoning_effort": "low", "steproute": {"user": "someone"}}
    await gateway.get_routing("cached", "Settings", **defaults)

    assert (await gateway.get_routing("cached", "Settings", **defaults))["cached"]
    assert not (await gateway.get_routing("cached", "Settings", **(defaults | change)))["cached"]


async def test_a_hit_carries_the_reasoning_of_a_streamed_completion(gateway):
    async def read_stream():
        lines = (await gateway.post("cached", "Think", stream=True)).text.splitlines()
        chunks = [json.loads(line[6:]) for line in lines if line.startswith("data: {")]
        deltas = [choice["delta"] for chunk in chunks for choice in chunk["choices"]]
        texts = ["".join(delta.get(field) or "" for delta in deltas) for field in ("reasoning_content", "content")]
        return *texts, chunks[-1]["routing"]["cached"]

    reasoning, content, _ = await read_stream()
    unary_message = (await gateway.post("cached", "Think")).json()["choices"][0]["message"]

    assert await read_stream() == (REASONING, content, True)
    assert unary_message["reasoning_content"] == reasoning
    assert unary_message["content"] == content


@pytest.mark.parametrize(
    "outcome",
    [{"verdict": "rejected"}, {"verdict": "edited"}, {"json_valid": False}, {"success": False}, {"score": 0.2}],
    ids=str,
)
async def test_a_bad_outcome_for_a_hit_evicts_the_completion(gateway, outcome):
    text = f"Evict on {outcome}"
    await gateway.get_routing("cached", text)
    hit = await gateway.get_routing("cached", text)

    await gateway.mesh.http.post("/v1/outcomes", json={"call_id": hit["call_id"], "verdict": "accepted"})
    assert (await gateway.get_routing("cached", text))["cached"]
    await gateway.mesh.http.post("/v1/outcomes", json={"call_id": hit["call_id"], **outcome})
    assert not (await gateway.get_routing("cached", text))["cached"]


async def test_a_failed_run_evicts_all_of_its_completions_and_no_others(gateway):
    async def is_cached(text, run_id):
        annotations = {"run": {"id": run_id}, "step": {"id": "loop"}}
        return (await gateway.get_routing("cached", text, steproute=annotations))["cached"]

    calls = [("Turn 1", "job"), ("Turn 2", "job"), ("Turn 3", "job-2")]
    for success, expected in ((None, [False] * 3), (True, [True] * 3), (False, [False, False, True])):
        if success is not None:
            await gateway.mesh.http.post("/v1/outcomes", json={"run_id": "job", "success": success})
        assert [await is_cached(*call) for call in calls] == expected


@pytest.mark.parametrize("length", [1, 3000, 3100, 7000])
async def test_a_cap_holds_against_a_provider_that_bills_all_it_can(gateway, length):
    routing = await gateway.get_routing("capped", "x" * length, model="large")

    assert 0.08 * NANO < get_cost_nano_usd(routing) <= 0.1 * NANO
    assert f"lowered to {get_output_limit(gateway.provider.requests[-1])} tokens" in " ".join(routing["notes"])


async def test_a_pin_that_cannot_fit_the_cap_is_blocked(gateway):
    assert (await gateway.post("capped", "x" * 40_000, model="large")).status_code == 403


@pytest.mark.parametrize(("limit", "expected_status", "expected_requests"), [(500, 200, 2), (10_000, 502, 1)])
async def test_a_billed_failure_falls_back_only_within_the_cap(gateway, limit, expected_status, expected_requests):
    gateway.provider.truncated_models.add("flaky")
    gateway.provider.requests.clear()

    response = await gateway.post("capped", model="flaky", steproute={"fallbacks": ["large"]}, max_tokens=limit)

    gateway.provider.truncated_models.clear()
    assert (response.status_code, len(gateway.provider.requests)) == (expected_status, expected_requests)


async def test_200_parallel_calls_stay_within_a_budget(gateway):
    responses = await gateway.post_concurrently(200, "crowd", max_tokens=1000)

    costs = [get_cost_nano_usd(item.json()["routing"]) for item in responses if item.status_code == 200]
    assert {item.status_code for item in responses} == {200, 402}
    assert 0.045 * NANO < sum(costs) <= 0.05 * NANO
    assert await gateway.get_spent_and_reserved("crowd") == (sum(costs), 0)


async def test_a_budget_lowers_an_output_limit_that_the_caller_did_not_set(gateway):
    assert (await gateway.post("open", model="large", max_tokens=10_000)).status_code == 402

    responses = await gateway.post_concurrently(20, "open", "Classify this.", model="large")

    answered = [item.json()["routing"] for item in responses if item.status_code == 200]
    assert len(answered) >= 3
    assert all("to fit a budget" in " ".join(routing["notes"]) for routing in answered)
    assert min(map(get_output_limit, gateway.provider.requests)) >= 1024
    spent, reserved = await gateway.get_spent_and_reserved("open")
    assert (spent, reserved) == (sum(map(get_cost_nano_usd, answered)), 0)
    assert spent <= 0.9 * NANO


async def test_long_prompts_are_reserved_at_the_long_context_rate(gateway):
    responses = await gateway.post_concurrently(5, "long", "x" * 300_000, model="tiered", max_tokens=10)

    assert sorted(item.status_code for item in responses) == [200, 200, 200, 402, 402]
    assert await gateway.get_spent_and_reserved("long") == (0.36 * NANO, 0)


async def test_a_budget_rejects_a_model_with_an_unknown_price(gateway):
    responses = await gateway.post_concurrently(5, "unpriced", model="mystery")

    assert [item.status_code for item in responses] == [402] * 5
    assert (await gateway.get_routing("unpriced", model="auto"))["model"] == "small"
    assert (await gateway.get_routing("unbudgeted", model="mystery"))["cost_usd"] is None


async def test_a_fallback_output_limit_is_lowered_to_fit_the_reservation(gateway):
    gateway.provider.unavailable_models.add("flaky")

    routing = await gateway.get_routing("small", model="flaky", max_tokens=1000, steproute={"fallbacks": ["large"]})

    assert routing["model"] == "large"
    assert "to fit a budget" in " ".join(routing["notes"])
    assert await gateway.get_spent_and_reserved("small") == (get_cost_nano_usd(routing), 0)
    assert get_cost_nano_usd(routing) <= 0.01 * NANO


async def test_the_log_settles_a_call_whose_caller_disconnected(gateway):
    gateway.provider.requests.clear()
    gateway.provider.responses_enabled.clear()
    call = asyncio.create_task(gateway.post("leaver", "x" * 400, max_tokens=1000))
    await wait_until(lambda: gateway.provider.requests)
    _, reserved = await gateway.get_spent_and_reserved("leaver")
    assert reserved > 1_400_000

    call.cancel()

    async def is_charged_in_full():
        return await gateway.get_spent_and_reserved("leaver") == (reserved, 0)

    await wait_until(is_charged_in_full)
    gateway.provider.responses_enabled.set()


async def test_a_rate_limit_says_when_to_retry(gateway):
    responses = await gateway.post_concurrently(10, "cached", "Limited", key="slow")

    assert sorted(item.status_code for item in responses) == [200] * 3 + [429] * 7
    hit = await gateway.post("cached", "Limited", key="slow")
    assert hit.status_code == 429
    assert 0 < int(hit.headers["retry-after"]) <= 20


async def test_the_output_budget_is_learned_from_the_log(gateway):
    resolver = gateway.mesh.create_stub(ResolverServiceStub)

    async def has_learned_budget():
        await gateway.get_routing("translator", "Translate this.", max_tokens=77)
        response = await resolver.GetStatistics(GetStatisticsRequest())
        budgets = {TASK_TYPE.names[item.task_type]: item.tokens for item in response.output_budgets}
        return budgets["translation"] == 77 and "small" in response.latency_ms

    await wait_until(has_learned_budget)
    rival = await resolver.GetStatistics(GetStatisticsRequest(workspace="rival"))
    assert 77 not in [item.tokens for item in rival.output_budgets]


async def test_a_critic_is_independent_of_the_call_that_it_reviews(gateway):
    async def route_step(**annotations):
        in_run = {"run": {"id": "review"}, "step": annotations}
        return await gateway.get_routing("writer", model="cap:cheap-fast", steproute=in_run)

    draft = await route_step(id="draft")
    critic = await route_step(id="check", kind="critic")

    assert critic["provider"] != draft["provider"]
    assert (await route_step(id="check", kind="critic"))["provider"] == critic["provider"]
    assert (await route_step(id="check", kind="critic", reviews=critic["call_id"]))["provider"] == draft["provider"]


async def test_a_prompt_is_optimised_only_on_request(gateway):
    for optimize in (False, True):
        await gateway.get_routing("writer", "Far    apart.", steproute={"optimize": optimize})

    assert [item.body["messages"][0]["content"] for item in gateway.provider.requests[-2:]] == [
        "Far    apart.",
        "Far apart.",
    ]


async def test_preview_is_public_and_needs_an_administrator(gateway):
    request = PreviewRequest(text="Hello", agent="capped")

    assert (await gateway.policy.Preview(request)).ruling.policies == ["cap"]
    with pytest.raises(SteprouteError, match="role"):
        await gateway.mesh.create_stub(PolicyServiceStub, gateway.mesh.keys["slow"]).Preview(request)


async def test_reservations_survive_a_killed_policy_service(tmp_path):
    async with (
        run_max_billing_provider() as provider,
        start_mesh({"workspaces": [build_workspace(provider)]}, tmp_path, processes=True) as running,
    ):
        gateway = Gateway(running, provider)
        provider.responses_enabled.clear()
        open_calls = [asyncio.create_task(gateway.post("crash", max_tokens=10_000)) for _ in range(2)]
        await wait_until(lambda: len(provider.requests) == 2)

        os.kill(running.get_pid("policy"), signal.SIGKILL)

        async def is_rejected_by_budget():
            status = (await gateway.post("crash", max_tokens=10_000)).status_code
            if status not in (402, 503):
                pytest.fail(f"A call got {status} while the budget was reserved.")
            return status == 402

        await wait_until(is_rejected_by_budget, timeout=60)
        os.kill(running.get_pid("policy"), signal.SIGKILL)
        provider.responses_enabled.set()
        cost = sum(get_cost_nano_usd(response.json()["routing"]) for response in await asyncio.gather(*open_calls))

        async def is_settled_from_log():
            try:
                return await gateway.get_spent_and_reserved("crash") == (cost, 0)
            except SteprouteError:
                return False

        await wait_until(is_settled_from_log, timeout=60)
