"""Budgets and records against a provider that keeps its own bill."""

import asyncio
import os
import random
import signal
from contextlib import asynccontextmanager, suppress
from decimal import Decimal

import httpx
import pytest

from steproute.admin.v1.admin_pb2 import DeleteEntryRequest
from steproute.admin.v1.admin_pb2_grpc import AdminServiceStub
from steproute.policy.v1.policy_pb2 import ListBudgetUsageRequest
from steproute.policy.v1.policy_pb2_grpc import PolicyServiceStub
from steproute_services.common.pricing import NANO
from steproute_services.policy.service import PolicyService
from tests.harness import start_mesh, wait_until
from tests.providers import Completion, ErrorResponse, FunctionCall, Hang, RawResponse, TokenUsage, run_provider
from tests.providers.billing import get_output_limit

# Input and output prices, in dollars per million tokens.
PRICES = {"labeller": (1, 2), "small": (1, 5), "medium": (3, 15), "large": (10, 50)}
TIERS = {"labeller": "simple", "small": "simple", "medium": "medium", "large": "complex"}
MODEL_OUTPUT_LIMIT = 4000
# Identifies a classification request. The model does not, as the classifier model can also be a judge.
CLASSIFICATION_OUTPUT_LIMIT = 512
JSON = {"content-type": "application/json"}
FAILURE_MODES = ("unavailable", "gateway_timeout", "silent", "stalled", "cut", "malformed", "empty")


class BillingProvider:
    """Bills each accepted request in full, whether or not the response is delivered."""

    def __init__(self, server):
        self.url, self.requests = server.url, server.requests
        self.bill = 0
        self.choose_behaviour = lambda request: "normal"
        self.choose_fraction = lambda: 1
        """The share of the input (three bytes a token) and of the output limit to bill."""
        server.respond = self.respond

    def respond(self, request):
        behaviour = self.choose_behaviour(request)
        if behaviour == "unavailable":
            return ErrorResponse(503)
        prompt_bytes = sum(
            len(str(value).encode()) for message in request.body["messages"] for value in message.values()
        )
        input_tokens = max(int(prompt_bytes / 3 * self.choose_fraction()), 1)
        output_tokens = max(int((get_output_limit(request) or MODEL_OUTPUT_LIMIT) * self.choose_fraction()), 1)
        input_price, output_price = PRICES[request.model]
        self.bill += 1000 * (input_tokens * input_price + output_tokens * output_price)
        tokens = TokenUsage(input_tokens, output_tokens)
        return {
            "normal": Completion(f"From {request.model}.", tokens=tokens),
            "tool_call": Completion("", [FunctionCall("lookup")], thinking="x" * 30_000, tokens=tokens),
            "empty": Completion("", tokens=tokens),
            "gateway_timeout": ErrorResponse(504),
            "silent": Hang(),
            "delayed": Completion("Late.", tokens=tokens, delay=1),
            "stalled": Completion("The start", then=Hang()),
            "cut": Completion("The start", then="cut"),
            "malformed": RawResponse(b'{"choices": 7}', headers=JSON),
        }[behaviour]


class Gateway:
    def __init__(self, running, upstream):
        self.mesh, self.provider = running, upstream

    async def post(self, text="Hello", *, timeout_ms=20_000, **fields):
        body = {"model": "small", "messages": [{"role": "user", "content": text}], **fields}
        headers = {"x-steproute-timeout-ms": str(timeout_ms)}
        return await self.mesh.http.post("/v1/chat/completions", json=body, headers=headers)

    async def get_budget_usage(self):
        (usage,) = (await self.mesh.create_stub(PolicyServiceStub).ListBudgetUsage(ListBudgetUsageRequest())).budgets
        return usage

    async def wait_for_settlement(self):
        """Returns the budget's spend once nothing is reserved."""

        async def get_settled_usage():
            usage = await self.get_budget_usage()
            return usage.held_nano_usd == 0 and [usage.spent_nano_usd]

        return (await wait_until(get_settled_usage))[0]

    async def get_recorded_spend(self):
        query = "SELECT sum(cost_usd + overhead_usd + exploration_cost_usd) AS total FROM daily_spend"
        (row,) = await self.mesh.run_sql(query)
        return int(Decimal(str(row["total"] or 0)) * NANO)


@asynccontextmanager
async def start_gateway(directory, limit_usd, *, processes=False, **settings):
    async with run_provider("openai-compatible") as server:
        models = [
            {
                "name": name,
                "provider": "local",
                "tier": TIERS[name],
                "context_window": 100_000,
                "max_output_tokens": MODEL_OUTPUT_LIMIT,
                "usd_per_mtok": {"input": input_price, "output": output_price},
            }
            for name, (input_price, output_price) in PRICES.items()
        ]
        workspace = {
            "name": "acme",
            "providers": [server.build_config("local")],
            "models": models,
            "quality_gate": {"enabled": False},
            "budgets": [{"name": "all", "limit_usd": limit_usd, "period": "total"}] if limit_usd else [],
        }
        async with start_mesh({"workspaces": [workspace | settings]}, directory, processes=processes) as running:
            yield Gateway(running, BillingProvider(server))


async def send_random_call(gateway, generator):
    fields = {"stream": generator.random() < 0.5, "timeout_ms": generator.choice([400, 800])}
    if generator.random() < 0.8:
        fields["max_tokens"] = generator.choice([50, 500, 2000])
    if generator.random() < 0.7:
        fields |= {"model": "auto", "steproute": {"step": {"id": f"step-{generator.randrange(3)}"}}}
    else:
        fields["steproute"] = {"fallbacks": generator.sample(["medium", "large"], generator.randrange(3))}
    text = f"Summarise ticket {generator.random()}. " + "Some detail. " * generator.randrange(100)
    with suppress(TimeoutError, httpx.TransportError):
        async with asyncio.timeout(generator.uniform(0.01, 0.5) if generator.random() < 0.25 else None):
            return (await gateway.post(text, **fields)).status_code


@pytest.mark.parametrize(("seed", "limit_usd"), [(1, 0.5), (2, 1), (3, 50)])
async def test_the_bill_never_exceeds_the_budget_or_the_recorded_spend(tmp_path, seed, limit_usd, record_property):
    settings = {"quality_gate": {"enabled": True}, "classifier": {"model": "labeller", "timeout_ms": 200}}
    async with start_gateway(tmp_path, limit_usd, **settings) as gateway:
        upstream, faults = gateway.provider, random.Random(seed)

        def choose_behaviour(request):
            behaviour = faults.choice(FAILURE_MODES) if faults.random() < 0.3 else "normal"
            # Exploration has a five-minute deadline, which the test cannot wait for.
            may_be_exploration = not request.streamed and get_output_limit(request) != CLASSIFICATION_OUTPUT_LIMIT
            if may_be_exploration and behaviour in ("silent", "stalled"):
                return "delayed"
            return behaviour

        upstream.choose_behaviour = choose_behaviour
        upstream.choose_fraction = lambda: min(faults.uniform(0.1, 1.3), 1)

        async def run_client(index):
            generator = random.Random(f"{seed}/{index}")
            return [await send_random_call(gateway, generator) for _ in range(15)]

        statuses = set()
        # On a slow machine more calls time out before dispatch, so exhausting the budget can take further batches.
        for first_index in range(0, 50, 10):
            statuses.update(*await asyncio.gather(*map(run_client, range(first_index, first_index + 10))))
            if 402 in statuses or (limit_usd > 1 and await gateway.mesh.run_sql("SELECT purpose FROM explorations")):
                break

        async def get_consistent_totals():
            spent = await gateway.wait_for_settlement()
            bill = upstream.bill
            recorded = await gateway.get_recorded_spend()
            assert upstream.bill == bill <= limit_usd * NANO
            assert bill <= spent <= limit_usd * NANO
            assert bill <= recorded
            return bill, spent, recorded

        bill, spent, recorded = await wait_until(get_consistent_totals, timeout=10)
        record_property("bill, budget spend and recorded spend", (bill, spent, recorded))
        assert {200, None} <= statuses
        if limit_usd > 1:
            await wait_until(lambda: gateway.mesh.run_sql("SELECT purpose FROM explorations"))
        else:
            assert 402 in statuses


@pytest.mark.parametrize(
    ("behaviour", "stream"),
    [
        ("silent", False),
        ("cut", False),
        ("malformed", False),
        ("gateway_timeout", False),
        ("abandoned", False),
        ("stalled", True),
        ("cut", True),
        ("abandoned", True),
    ],
)
async def test_unseen_output_stays_charged(tmp_path, behaviour, stream):
    async with start_gateway(tmp_path, 1) as gateway:
        upstream = gateway.provider
        upstream.choose_behaviour = lambda request: "stalled" if behaviour == "abandoned" else behaviour
        fields = {"model": "large", "max_tokens": 4000, "stream": stream}
        calls = [gateway.post(timeout_ms=20_000 if behaviour == "abandoned" else 500, **fields) for _ in range(6)]
        responses = asyncio.gather(*calls)
        if behaviour == "abandoned":
            await wait_until(lambda: len(upstream.requests) == 4)
            responses.cancel()
        await asyncio.gather(responses, return_exceptions=True)

        spent = await gateway.wait_for_settlement()
        assert (await gateway.post(**fields)).status_code == 402
        assert len(upstream.requests) == 4
        assert 0.8 * NANO < upstream.bill <= spent < 0.81 * NANO


async def test_unseen_output_is_estimated_without_a_budget(tmp_path):
    async with start_gateway(tmp_path, None) as gateway:
        behaviours = iter(["cut", "cut", "normal"])
        gateway.provider.choose_behaviour = lambda request: next(behaviours)
        routing = (await gateway.post(model="large", max_tokens=4000)).json()["routing"]
        assert float(routing["cost_usd"]) == pytest.approx(0.6, abs=0.001)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("limit_usd", "expected_models"), [(1, ["small", "medium"]), (0.021, ["small"])])
async def test_a_timeout_falls_back_if_the_reservation_covers_it(tmp_path, stream, limit_usd, expected_models):
    async with start_gateway(tmp_path, limit_usd) as gateway:
        upstream = gateway.provider
        upstream.choose_behaviour = lambda request: "delayed" if request.model == "small" else "normal"

        response = await gateway.post(
            max_tokens=2000, timeout_ms=1800, stream=stream, steproute={"fallbacks": ["medium"]}
        )

        # With nothing reserved for a fallback, the first model has the whole deadline.
        assert response.status_code == 200
        assert [request.model for request in upstream.requests] == expected_models
        assert upstream.bill <= await gateway.wait_for_settlement() <= 1.02 * upstream.bill


@pytest.mark.parametrize(("first", "expected_requests"), [("silent", 1), ("cut", 2)])
async def test_an_abandoned_call_is_charged_only_for_models_that_it_reached(tmp_path, first, expected_requests):
    async with start_gateway(tmp_path, 10) as gateway:
        upstream = gateway.provider
        upstream.choose_behaviour = lambda request: first if request.model == "small" else "silent"
        call = asyncio.create_task(gateway.post(max_tokens=2000, steproute={"fallbacks": ["large"]}))
        await wait_until(lambda: len(upstream.requests) == expected_requests)

        call.cancel()

        assert upstream.bill <= await gateway.wait_for_settlement() <= 1.02 * upstream.bill


@pytest.mark.parametrize("stream", [False, True])
async def test_an_empty_completion_gets_one_fallback_under_a_budget(tmp_path, stream):
    async with start_gateway(tmp_path, 10) as gateway:
        upstream = gateway.provider
        upstream.choose_behaviour = lambda request: "empty" if request.model == "small" else "unavailable"

        response = await gateway.post(max_tokens=100, stream=stream, steproute={"fallbacks": ["medium", "large"]})

        assert (response.status_code, '"finish_reason":"stop"' in response.text) == (200, True)
        assert [request.model for request in upstream.requests] == ["small", "medium"]
        assert await gateway.wait_for_settlement() == upstream.bill


@pytest.mark.parametrize(("limit_usd", "expected_status"), [(1, 200), (0.05, 402)])
async def test_stored_reasoning_is_reserved_before_it_is_sent(tmp_path, limit_usd, expected_status):
    async with start_gateway(tmp_path, limit_usd) as gateway:
        upstream = gateway.provider
        upstream.choose_behaviour = lambda request: "tool_call"
        tools = [{"type": "function", "function": {"name": "lookup", "parameters": {"type": "object"}}}]
        fields = {"model": "large", "max_tokens": 100, "tools": tools}
        (tool_call,) = (await gateway.post(**fields)).json()["choices"][0]["message"]["tool_calls"]
        messages = [
            {"role": "user", "content": "Hello"},
            {"role": "assistant", "tool_calls": [tool_call]},
            {"role": "tool", "tool_call_id": tool_call["id"], "content": "Found."},
        ]

        response = await gateway.post(messages=messages, **fields)

        assert response.status_code == expected_status
        assert (upstream.bill > 0.1 * NANO) == (expected_status == 200)
        assert await gateway.wait_for_settlement() == upstream.bill


@pytest.mark.parametrize("fields", [{}, {"max_tokens": 100}], ids=str)
async def test_a_call_is_served_if_its_budget_is_deleted_before_the_reservation(tmp_path, monkeypatch, fields):
    reserve = PolicyService.Reserve

    async def delete_budget_and_reserve(service, request, caller):
        await gateway.mesh.create_stub(AdminServiceStub).DeleteEntry(DeleteEntryRequest(budget="all"))
        await wait_until(lambda: not gateway.mesh.node.snapshots.current.get_workspace("acme").config.budgets)
        return await reserve(service, request, caller)

    # As in a policy service that restarted, which has only the latest configuration.
    monkeypatch.setattr("steproute_services.mesh.snapshots.MAX_CACHED_VERSIONS", 1)
    monkeypatch.setattr(PolicyService, "Reserve", delete_budget_and_reserve)
    async with start_gateway(tmp_path, 1) as gateway:
        assert (await gateway.post(**fields)).json()["choices"][0]["message"]["content"] == "From small."


async def test_calls_stay_charged_when_the_adapter_or_the_router_dies(tmp_path):
    async with start_gateway(tmp_path, 10, processes=True) as gateway:
        upstream = gateway.provider

        async def kill_during_calls(service):
            upstream.choose_behaviour = lambda request: "silent"
            upstream.requests.clear()
            calls = [gateway.post(model="large", max_tokens=4000, stream=stream) for stream in (False, True)]
            responses = asyncio.gather(*calls, return_exceptions=True)
            await wait_until(lambda: len(upstream.requests) == 2)
            os.kill(gateway.mesh.get_pid(service), signal.SIGKILL)
            await responses

        await kill_during_calls("adapter")
        upstream.choose_behaviour = lambda request: "normal"

        async def is_serving():
            # Calls that never reach the adapter must cost nothing.
            return (await gateway.post(model="large", max_tokens=4000)).status_code == 200

        await wait_until(is_serving, timeout=60)
        assert upstream.bill <= await gateway.wait_for_settlement() <= 1.02 * upstream.bill
        await kill_during_calls("router")

        async def check_records():
            return upstream.bill <= await gateway.get_recorded_spend() <= 1.02 * upstream.bill

        await wait_until(check_records, timeout=60)
