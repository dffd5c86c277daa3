"""The classifier model's cost under budgets, caps, blocks and rate limits, through a running mesh."""

import asyncio
import json
import os
import signal
import uuid

import pytest
import pytest_asyncio

from steproute.policy.v1.policy_pb2 import ListBudgetUsageRequest
from steproute.policy.v1.policy_pb2_grpc import PolicyServiceStub
from steproute_services.common.errors import build_unavailable_error
from tests.harness import start_mesh, wait_until
from tests.providers import Completion, Hang, RawResponse, TokenUsage, run_provider

pytestmark = pytest.mark.asyncio(loop_scope="module")

MICRO_USD = 1000
CLASSIFICATION_COST = 330 * MICRO_USD
COMPLETION_COST = 1010 * MICRO_USD
# The classifier model's output limit, at its price.
MIN_UNREPORTED_COST = 512 * MICRO_USD
LIMITS_USD = {"sequential": 0.01, "parallel": 0.02, "tight": 0.002, "downgraded": 0.01}
TOTAL = {"period": "total"}


def build_workspace(name, completion_provider, classifier_provider, **settings):
    model = {"provider": "main", "context_window": 100_000, "usd_per_mtok": {"input": 1, "output": 1}}
    classifier = {**model, "provider": "labels", "tier": "simple", "enabled": False}
    return {
        "name": name,
        "keys": [{"name": "test", "role": "operator", "team": "core"}],
        "providers": [completion_provider.build_config("main"), classifier_provider.build_config("labels")],
        "models": [
            {**model, "name": "small", "tier": "simple"},
            {**model, "name": "large", "tier": "complex", "usd_per_mtok": {"input": 100, "output": 100}},
            {**classifier, "name": "classifier"},
            {"name": "unpriced", "provider": "labels", "tier": "simple", "enabled": False},
        ],
        "classifier": {"model": "classifier", "timeout_ms": 20_000},
        "budgets": [{"name": "all", "limit_usd": LIMITS_USD.get(name, 1), **TOTAL}],
        "quality_gate": {"enabled": False},
        **settings,
    }


def build_labels(complexity):
    return Completion(json.dumps({"task_type": "other", "complexity": complexity}), tokens=TokenUsage(300, 30))


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def running_mesh(tmp_path_factory):
    scopes = ("workspace", "team", "key", "agent", "run")
    settings = {name: {} for name in (*LIMITS_USD, "disconnect", "failure", "adapter-down", "classifier-down")} | {
        "scopes": {"budgets": [{"name": scope, "scope": scope, "limit_usd": 1, **TOTAL} for scope in scopes]},
        "timeout": {"classifier": {"model": "classifier", "timeout_ms": 500}},
        "unpriced": {"classifier": {"model": "unpriced"}},
        "blocked": {"policies": [{"name": "block", "when": {"team": "core"}, "block": True}]},
        "label-blocked": {"policies": [{"name": "block", "when": {"task_type": "other"}, "block": True}]},
        "capped": {"policies": [{"name": "cap", "max_cost_usd": 0.0005}]},
        "throttled": {"keys": [{"name": "test", "requests_per_minute": 2}]},
        "cached": {"policies": [{"name": "cache", "cache": {"ttl_seconds": 600}}]},
    }
    async with run_provider("openai-compatible") as completions, run_provider("openai-compatible") as classifier:
        completions.respond = lambda request: Completion("Done.", tokens=TokenUsage(10, 1000))
        classifier.respond = lambda request: build_labels(1)
        workspaces = [build_workspace(name, completions, classifier, **fields) for name, fields in settings.items()]
        async with start_mesh({"workspaces": workspaces}, tmp_path_factory.mktemp("mesh")) as running:
            running.classifier = classifier
            yield running


@pytest.fixture
def gateway(running_mesh):
    running_mesh.classifier.reset()
    return running_mesh


async def post_chat(gateway, workspace, text=None, max_tokens=1000):
    messages = [{"role": "user", "content": text or f"Summarize memo {uuid.uuid4().int}."}]
    headers = {"authorization": f"Bearer {gateway.keys[f'{workspace}/test']}"}
    body = {"model": "auto", "messages": messages, "max_tokens": max_tokens}
    return await gateway.http.post("/v1/chat/completions", json=body, headers=headers)


async def get_usage(gateway, workspace):
    """The distinct (spent, reserved) pairs of the workspace's budgets."""
    response = await gateway.create_stub(PolicyServiceStub).ListBudgetUsage(ListBudgetUsageRequest(workspace=workspace))
    return {(usage.spent_nano_usd, usage.held_nano_usd) for usage in response.budgets}


async def get_recorded_overhead(gateway, workspace):
    query = f"SELECT overhead_usd FROM calls WHERE workspace = '{workspace}'"
    [row] = await wait_until(lambda: gateway.run_sql(query), timeout=60)
    return round(float(row["overhead_usd"]) * 10**9)


async def test_calls_that_a_budget_rejects_are_not_classified(gateway):
    responses = [await post_chat(gateway, "sequential") for _ in range(20)]

    assert [response.status_code for response in responses] == [200] * 8 + [402] * 12
    sources = [response.json()["routing"]["classifier"] for response in responses[:8]]
    assert sources == ["llm"] * 5 + ["heuristic"] * 3
    assert len(gateway.classifier.requests) == 5
    assert await get_usage(gateway, "sequential") == {(5 * CLASSIFICATION_COST + 8 * COMPLETION_COST, 0)}


async def test_parallel_calls_stay_within_the_budget_and_every_classified_call_is_served(gateway):
    responses = await asyncio.gather(*(post_chat(gateway, "parallel") for _ in range(60)))

    sources = [response.json()["routing"]["classifier"] for response in responses if response.status_code == 200]
    assert {response.status_code for response in responses} == {200, 402}
    assert sources.count("llm") == len(gateway.classifier.requests) > 0
    bill = sources.count("llm") * CLASSIFICATION_COST + len(sources) * COMPLETION_COST
    assert await get_usage(gateway, "parallel") == {(bill, 0)}
    assert bill <= 20_000 * MICRO_USD


async def test_classification_counts_against_every_scope(gateway):
    await post_chat(gateway, "scopes")

    assert await get_usage(gateway, "scopes") == {(CLASSIFICATION_COST + COMPLETION_COST, 0)}


@pytest.mark.parametrize(("workspace", "max_tokens"), [("tight", 1000), ("unpriced", 1000), ("capped", 100)])
async def test_the_rules_answer_if_the_classification_does_not_fit(gateway, workspace, max_tokens):
    response = await post_chat(gateway, workspace, max_tokens=max_tokens)

    assert response.json()["routing"]["classifier"] == "heuristic"
    assert not gateway.classifier.requests


async def test_labels_that_select_an_unaffordable_model_fall_back_to_the_rules(gateway):
    gateway.classifier.enqueue(build_labels(5))

    routings = [(await post_chat(gateway, "downgraded", "Summarize this.")).json()["routing"] for _ in range(2)]

    assert [(routing["classifier"], routing["model"]) for routing in routings] == [("llm", "small"), ("cache", "small")]
    assert "routed by the rules' labels, to fit a budget" in routings[0]["notes"]
    assert await get_usage(gateway, "downgraded") == {(CLASSIFICATION_COST + 2 * COMPLETION_COST, 0)}


async def test_a_block_that_ignores_labels_costs_nothing(gateway):
    assert (await post_chat(gateway, "blocked")).status_code == 403
    assert not gateway.classifier.requests


async def test_a_block_on_the_models_labels_is_charged_for_them(gateway):
    assert (await post_chat(gateway, "label-blocked")).status_code == 403
    assert await get_usage(gateway, "label-blocked") == {(CLASSIFICATION_COST, 0)}


async def test_a_rate_limit_counts_each_call_once_before_classification(gateway):
    statuses = [(await post_chat(gateway, "throttled")).status_code for _ in range(4)]

    assert statuses == [200, 200, 429, 429]
    assert len(gateway.classifier.requests) == 2


async def test_cached_labels_and_responses_cost_nothing(gateway):
    for _ in range(3):
        await post_chat(gateway, "cached", "Summarize this.")

    assert await get_usage(gateway, "cached") == {(CLASSIFICATION_COST + COMPLETION_COST, 0)}


async def test_a_billed_failure_is_charged_and_not_retried(gateway):
    choice = {"index": 0, "message": {"role": "assistant", "content": "{"}, "finish_reason": "error"}
    body = json.dumps({"choices": [choice], "usage": {"prompt_tokens": 300, "completion_tokens": 30}})
    gateway.classifier.enqueue(RawResponse(body.encode(), headers={"content-type": "application/json"}))

    assert (await post_chat(gateway, "failure")).json()["routing"]["classifier"] == "heuristic"
    assert len(gateway.classifier.requests) == 1
    assert await get_usage(gateway, "failure") == {(CLASSIFICATION_COST + COMPLETION_COST, 0)}


async def test_a_timeout_is_charged_at_the_worst_case(gateway):
    gateway.classifier.enqueue(Hang())

    assert (await post_chat(gateway, "timeout")).json()["routing"]["classifier"] == "heuristic"

    overhead = await get_recorded_overhead(gateway, "timeout")
    assert overhead > MIN_UNREPORTED_COST
    assert await get_usage(gateway, "timeout") == {(overhead + COMPLETION_COST, 0)}


async def test_an_adapter_outage_costs_nothing(gateway, monkeypatch):
    async def reject_connection(request, **options):
        raise build_unavailable_error("The adapter service did not answer.")

    monkeypatch.setattr(gateway.node.peers.adapter, "Dispatch", reject_connection)

    assert (await post_chat(gateway, "adapter-down")).status_code == 503
    assert await get_usage(gateway, "adapter-down") == {(0, 0)}


async def test_a_classifier_outage_after_the_quote_costs_nothing(gateway, monkeypatch):
    classify = gateway.node.peers.classifier.Classify

    async def serve_quotes_only(request, **options):
        if not request.quote_only:
            raise build_unavailable_error("The classifier service did not answer.")
        return await classify(request, **options)

    monkeypatch.setattr(gateway.node.peers.classifier, "Classify", serve_quotes_only)

    assert (await post_chat(gateway, "classifier-down")).json()["routing"]["classifier"] == "heuristic"
    assert await get_usage(gateway, "classifier-down") == {(COMPLETION_COST, 0)}


async def test_a_disconnect_is_charged_at_the_worst_case(gateway):
    gateway.classifier.enqueue(Hang())
    call = asyncio.create_task(post_chat(gateway, "disconnect"))
    await wait_until(lambda: gateway.classifier.requests)

    call.cancel()

    overhead = await get_recorded_overhead(gateway, "disconnect")
    assert overhead > MIN_UNREPORTED_COST

    async def is_settled():
        return await get_usage(gateway, "disconnect") == {(overhead, 0)}

    await wait_until(is_settled)


async def test_a_router_crash_during_classification_leaves_the_cost_on_record(tmp_path):
    async with run_provider("openai-compatible") as server:
        server.enqueue(Hang())
        async with start_mesh(
            {"workspaces": [build_workspace("acme", server, server)]}, tmp_path, processes=True
        ) as running:
            call = asyncio.create_task(running.post_chat("Summarize this."))
            await wait_until(lambda: server.requests)
            router_pid = running.get_pid("router")

            os.kill(router_pid, signal.SIGKILL)

            await asyncio.gather(call, return_exceptions=True)

            async def is_restarted():
                return (await running.run_cli("sql", "SELECT 1")).returncode == 0

            await wait_until(is_restarted, timeout=60)
            assert await get_recorded_overhead(running, "acme") > MIN_UNREPORTED_COST
