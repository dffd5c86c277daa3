"""Fees in caps, budgets, receipts and `whatif`, through a running mesh."""

import copy
from types import SimpleNamespace

import orjson
import pytest
import pytest_asyncio

from steproute.analytics.v1.analytics_pb2 import WhatIfRequest
from steproute.analytics.v1.analytics_pb2_grpc import AnalyticsServiceStub
from steproute_services.config.loader import from_document
from tests.adapter.test_billing import GPT, MESSAGES_USAGE, SONNET, build_response
from tests.harness import start_mesh, wait_until
from tests.providers import run_provider
from tests.providers.script import RawResponse

pytestmark = pytest.mark.asyncio(loop_scope="module")

SEARCH_TOOL = {"type": "web_search_20250305", "name": "web_search"}
TOOL_COUNTS = {"web_search_requests": 3, "web_fetch_requests": 0}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def gateway(tmp_path_factory):
    async with run_provider("anthropic") as anthropic, run_provider("openai") as openai:
        free_tokens = {"input": 0, "output": 0}
        workspace = {
            "name": "acme",
            "keys": [{"name": "admin", "role": "operator"}],
            "providers": [anthropic.build_config("anthropic"), openai.build_config("openai")],
            "models": [
                {"name": SONNET, "provider": "anthropic", "usd_per_mtok": {"input": 3, "output": 15}},
                {"name": "free-tokens", "provider": "anthropic", "upstream_id": SONNET, "usd_per_mtok": free_tokens},
                {"name": GPT, "provider": "openai"},
            ],
            "quality_gate": {"enabled": False},
            "policies": [
                {"name": "low-cap", "when": {"agent": "low-cap"}, "max_cost_usd": 0.03},
                {"name": "high-cap", "when": {"agent": "high-cap"}, "max_cost_usd": 5},
            ],
            "budgets": [{"name": "b", "scope": "agent", "subject": "budgeted", "limit_usd": 0.03, "period": "total"}],
        }
        async with start_mesh({"workspaces": [workspace]}, tmp_path_factory.mktemp("fees")) as running:
            yield SimpleNamespace(mesh=running, anthropic=anthropic, openai=openai, workspace=workspace)


async def post_message(gateway, agent, model, **fields):
    body = {"model": model, "max_tokens": 300, "messages": [{"role": "user", "content": "Hi"}], **fields}
    return await gateway.mesh.http.post("/v1/messages", json=body | {"steproute": {"agent": agent}})


async def test_search_fees_agree_in_the_response_the_receipt_and_whatif(gateway):
    body, _ = build_response("anthropic", SONNET, MESSAGES_USAGE | {"server_tool_use": TOOL_COUNTS})
    gateway.anthropic.enqueue(RawResponse(orjson.dumps(body), headers={"content-type": "application/json"}))
    response = (await post_message(gateway, "searcher", SONNET, tools=[SEARCH_TOOL])).json()
    assert "max_uses" not in gateway.anthropic.requests[-1].body["tools"][0]
    assert response["usage"]["server_tool_use"] == TOOL_COUNTS
    assert (response["routing"]["cost_usd"], response["routing"]["estimated"]) == (0.0375, False)
    assert response["routing"]["receipt"]["saving_usd"] == 0

    draft = copy.deepcopy(gateway.workspace)
    draft["models"][0]["usd_per_mtok"] = {"input": 6, "output": 30}
    request = WhatIfRequest(config=from_document({"workspaces": [draft]}))

    async def find_changes():
        report = await gateway.mesh.create_stub(AnalyticsServiceStub).WhatIf(request)
        return [change for change in report.changes if change.agent == "searcher" and change.cost_nano_usd > 10**7]

    (change,) = await wait_until(find_changes)
    assert (change.cost_nano_usd, change.draft_cost_nano_usd) == (37_500_000, 45_000_000)


@pytest.mark.parametrize(("agent", "rejection_status"), [("low-cap", 403), ("budgeted", 402)])
async def test_the_worst_case_includes_each_allowed_search(gateway, agent, rejection_status):
    for max_uses, expected_status in [(4, rejection_status), (3, 200)]:
        response = await post_message(gateway, agent, "free-tokens", tools=[SEARCH_TOOL | {"max_uses": max_uses}])
        assert response.status_code == expected_status, response.text


async def test_a_cap_limits_an_unlimited_anthropic_search(gateway):
    response = await post_message(gateway, "high-cap", SONNET, tools=[SEARCH_TOOL])
    assert gateway.anthropic.requests[-1].body["tools"][0]["max_uses"] == 5
    assert "max_uses was set to 5" in response.text


async def test_a_cap_limits_openai_tool_calls_and_fixes_the_service_tier(gateway):
    body = {"model": GPT, "input": "Hi", "tools": [{"type": "web_search"}], "steproute": {"agent": "high-cap"}}
    response = await gateway.mesh.http.post("/v1/responses", json=body)
    assert response.status_code == 200, response.text
    sent = gateway.openai.requests[-1].body
    assert (sent["max_tool_calls"], sent["service_tier"]) == (5, "default")
