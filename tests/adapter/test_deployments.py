"""A model with several deployments, through the whole mesh."""

import json
from collections import Counter

import pytest
import pytest_asyncio

from tests.harness import wait_until
from tests.harness.deployments import (
    WEIGHTS,
    build_deployed_model,
    build_weighted_model,
    run_conversation,
    start_deployment_mesh,
    start_replica,
)
from tests.providers import Completion, ErrorResponse, RawResponse

pytestmark = pytest.mark.asyncio(loop_scope="module")

FAULTS = {
    "throttled": ErrorResponse(429, headers={"retry-after": "30"}),
    "failing": ErrorResponse(503),
    "disconnecting": RawResponse(b"{", cut=True),
}
FAILOVER = {"east": {}, "west": {"weight": 0}}
PRICED_FAILOVER = {
    "east": {"usd_per_mtok": {"input": 1, "output": 2}},
    "west": {"weight": 0, "usd_per_mtok": {"input": 10, "output": 20}},
}
LABELS = json.dumps({"task_type": "code", "complexity": 2, "capabilities": []})


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def running_mesh(tmp_path_factory):
    models = [
        *map(build_weighted_model, ["pool", *FAULTS]),
        build_weighted_model("labeller", enabled=False),
        *(build_deployed_model(name, FAILOVER) for name in ("recorded", "sticky")),
        *(build_deployed_model(name, PRICED_FAILOVER) for name in ("priced", "reserved")),
        build_deployed_model("primary", FAILOVER, fallbacks=["backup"]),
        build_deployed_model(
            "rpm", {"east": {"requests_per_minute": 2}, "west": {"weight": 0, "requests_per_minute": 1}}
        ),
        build_deployed_model("tpm", {"east": {"tokens_per_minute": 1000}, "west": {"weight": 0}}),
        {
            "name": "backup",
            "provider": "north",
            "upstream_id": "gpt-6-luna",
            "usd_per_mtok": {"input": 20, "output": 40},
        },
    ]
    policies = [
        {"name": "north-only", "when": {"agent": "northern"}, "allow_providers": ["north"]},
        {"name": "no-north", "when": {"agent": "southern"}, "deny_providers": ["north"]},
        {"name": "no-west", "when": {"agent": "small-eastern"}, "deny_providers": ["west"]},
    ]
    budgets = [
        {"name": agent, "scope": "agent", "subject": agent, "limit_usd": limit}
        for agent, limit in {"large": 100, "small": 0.01, "small-eastern": 0.01}.items()
    ]
    async with start_deployment_mesh(
        tmp_path_factory.mktemp("deployments"),
        models=models,
        policies=policies,
        budgets=budgets,
        aliases={"northern": {"standard": ["backup"]}},
        classifier={"model": "labeller"},
    ) as started:
        yield started


@pytest.fixture
def mesh(running_mesh):
    for server in running_mesh.servers.values():
        assert not server.rejections
        server.reset()
        server.respond = lambda request: Completion(LABELS)
    return running_mesh


async def fetch_routing(mesh, text, model, **annotations):
    response = await mesh.post_chat(text, model, **annotations)
    assert response.status_code == 200, response.text
    return response.json()["routing"]


async def post_limited_chat(mesh, model, agent, max_tokens):
    body = {"model": model, "messages": [{"role": "user", "content": "Hi"}], "max_tokens": max_tokens}
    return await mesh.http.post("/v1/chat/completions", json=body | {"steproute": {"agent": agent}})


def list_attempts(routing):
    return [attempt["deployment"] or attempt["model"] for attempt in routing["attempts"]]


def list_called_providers(mesh):
    return [name for name, server in mesh.servers.items() if server.requests]


@pytest.mark.parametrize("fault", FAULTS)
async def test_no_call_fails_when_one_deployment_does(mesh, fault):
    mesh.servers["east"].respond = lambda request: FAULTS[fault]
    routings = [await fetch_routing(mesh, f"Question {index}", fault) for index in range(30)]
    assert {routing["provider"] for routing in routings} == {"west", "north"}
    assert {routing["model"] for routing in routings} == {fault}
    assert 1 <= len(mesh.servers["east"].requests) <= 6, "its breaker opens"


async def test_turns_stay_on_their_deployment_across_replicas(mesh, tmp_path):
    async with start_replica(mesh, tmp_path / "replica") as replica:
        conversations = [
            await run_conversation([mesh.http, replica], "pool", f"Topic {index}", 3) for index in range(15)
        ]
    providers = [{routing["provider"] for routing in routings} for routings in conversations]
    assert all(len(used) == 1 for used in providers)
    assert set.union(*providers) == set(WEIGHTS)


async def test_identical_prompts_are_distributed(mesh):
    providers = Counter([(await fetch_routing(mesh, "Hi", "pool"))["provider"] for _ in range(25)])
    assert len(providers) > 1


async def test_conversation_stays_on_the_deployment_that_it_failed_over_to(mesh):
    mesh.servers["east"].enqueue(ErrorResponse(503))
    routings = await run_conversation([mesh.http], "sticky", "A long story", 3)
    assert [routing["provider"] for routing in routings] == ["west"] * 3
    assert (await fetch_routing(mesh, "Another story", "sticky"))["provider"] == "east"


async def test_deployments_precede_the_models_own_fallbacks(mesh):
    for name in FAILOVER:
        mesh.servers[name].enqueue(ErrorResponse(503))
    routing = await fetch_routing(mesh, "Hi", "primary")
    assert list_attempts(routing) == ["east/gpt-6-luna-primary", "west/gpt-6-luna-primary", "backup"]
    assert (routing["model"], routing["deployment"]) == ("backup", None)


async def test_provider_restriction_applies_to_the_models_own_fallbacks(mesh):
    for name in FAILOVER:
        mesh.servers[name].enqueue(ErrorResponse(404))
    response = await mesh.post_chat("Hi", "primary", agent="southern")
    assert "primary at east/gpt-6-luna-primary" in response.text
    assert "primary at west/gpt-6-luna-primary" in response.text
    assert list_called_providers(mesh) == ["east", "west"]


@pytest.mark.parametrize(("model", "agent"), [("pool", "northern"), ("auto", "northern"), ("cap:northern", "any")])
async def test_prompt_reaches_only_permitted_deployments(mesh, model, agent):
    routings = [await fetch_routing(mesh, f"Fix bug {index} for {model}", model, agent=agent) for index in range(8)]
    assert list_called_providers(mesh) == ["north"]
    assert {routing["classifier"] for routing in routings} == {"heuristic" if model == "pool" else "llm"}


async def test_model_with_no_permitted_deployment_is_blocked(mesh):
    response = await mesh.post_chat("Hi", "priced", agent="northern")
    assert response.status_code == 403
    assert "north-only" in response.text


async def test_classification_fails_over(mesh):
    for name in ("east", "west"):
        mesh.servers[name].respond = lambda request: ErrorResponse(503) if "labeller" in request.model else Completion()
    routings = [await fetch_routing(mesh, f"Fix crash {index}", "auto") for index in range(4)]
    assert {routing["classifier"] for routing in routings} == {"llm"}
    assert any("labeller" in request.model for name in FAILOVER for request in mesh.servers[name].requests)


@pytest.mark.parametrize("agent", ["unbudgeted", "large"])
async def test_each_deployment_is_billed_at_its_own_price(mesh, agent):
    first = await fetch_routing(mesh, f"First {agent}", "priced", agent=agent)
    mesh.servers["east"].enqueue(ErrorResponse(503))
    second = await fetch_routing(mesh, f"Second {agent}", "priced", agent=agent)
    assert (first["cost_usd"], second["cost_usd"]) == (0.00014, 0.0014)
    assert first["receipt"]["saving_usd"] == second["receipt"]["saving_usd"] == 0


async def test_billed_failure_under_a_budget_fails_over_and_is_charged(mesh):
    mesh.servers["east"].enqueue(Completion(then="cut"))
    routing = (await post_limited_chat(mesh, "priced", "large", 100)).json()["routing"]
    assert list_attempts(routing) == ["east/gpt-6-luna-priced", "west/gpt-6-luna-priced"]
    assert routing["cost_usd"] > 0.0014


async def test_reservation_covers_the_most_expensive_permitted_deployment(mesh):
    assert "budget" in (await post_limited_chat(mesh, "reserved", "small", 1000)).json()["error"]["message"]
    assert (await post_limited_chat(mesh, "reserved", "small-eastern", 1000)).status_code == 200


async def test_requests_per_minute_is_enforced(mesh):
    providers = [(await fetch_routing(mesh, f"Call {index}", "rpm"))["provider"] for index in range(3)]
    response = await mesh.post_chat("One more", "rpm")
    assert providers == ["east", "east", "west"]
    assert response.status_code == 429
    assert 0 < int(response.headers["retry-after"]) <= 60
    assert "requests_per_minute" in response.text


async def test_tokens_per_minute_counts_reported_usage(mesh):
    responses = [await post_limited_chat(mesh, "tpm", "any", 500) for _ in range(6)]
    # Each call is admitted as about 500 tokens, and then counts as the 120 that it used.
    assert [response.json()["routing"]["provider"] for response in responses] == ["east"] * 5 + ["west"]


async def test_records_name_the_deployment(mesh):
    mesh.servers["east"].enqueue(ErrorResponse(503))
    routing = await fetch_routing(mesh, "Hi", "recorded")
    query = f"""
        SELECT calls.deployment AS served, attempts.deployment AS tried FROM calls JOIN attempts USING call_id
        WHERE call_id = '{routing["call_id"]}' ORDER BY attempt"""
    rows = await wait_until(lambda: mesh.run_sql(query))
    explanation = (await mesh.run_cli("explain", routing["call_id"])).stdout
    assert routing["deployment"] == "west/gpt-6-luna-recorded"
    assert rows == [{"served": "west/gpt-6-luna-recorded", "tried": f"{name}/gpt-6-luna-recorded"} for name in FAILOVER]
    assert "recorded at west/gpt-6-luna-recorded" in explanation
    assert "east/gpt-6-luna-recorded" in explanation


async def test_probes_and_judges_reach_only_the_deployments_within_the_alias(mesh):
    async def is_probed():
        await fetch_routing(mesh, "Name a colour.", "cap:northern", step={"id": "naming", "mode": "discover"})
        return len({request.model for request in mesh.servers["north"].requests}) > 2

    await wait_until(is_probed, timeout=10)
    assert list_called_providers(mesh) == ["north"]
