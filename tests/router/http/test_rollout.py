"""Routing a program that names its model: `model_map`, the key's agent and `rollout_percent`."""

import asyncio
import re
from pathlib import Path

import pytest
import yaml

from tests.harness import wait_until
from tests.harness.gateway import EMBEDDING_MODELS, MODELS
from tests.router.http.conversations import ChatConversation

pytestmark = pytest.mark.asyncio(loop_scope="module")

DOCS = Path(__file__).parents[3] / "docs"
REQUESTED_MODEL = MODELS["anthropic"]


def extract_examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


(DOCUMENTED_KEY,) = yaml.safe_load(extract_examples("rollout.md", "yaml")[0])["keys"]
del DOCUMENTED_KEY["secret_env"]
WORKSPACE = {
    "thinking": "high",
    "keys": [
        {"name": "all", "role": "operator", "agent": "legacy", "model_map": {"claude-*": "auto", "[ht]*": "auto"}},
        {"name": "observer", "model_map": {"gpt-*": "discover", "*": "cap:cheap-fast"}, "rollout_percent": 0},
        {"name": "half", "model_map": {"claude-*": "auto"}, "rollout_percent": 50},
        {"name": "searcher", "model_map": {"claude-*": "discover"}},
        {"name": "plain"},
        DOCUMENTED_KEY,
    ],
}


async def fetch_routing(gateway, model, key="all", text="Hello", **annotations):
    response = await gateway.mesh.post_chat(text, model, gateway.mesh.keys[key], **annotations)
    assert response.status_code == 200, response.text
    return response.json()["routing"]


async def wait_for_record(gateway, routing, columns):
    query = f"SELECT {columns} FROM calls WHERE call_id = '{routing['call_id']}'"
    return (await wait_until(lambda: gateway.mesh.run_sql(query)))[0]


async def test_a_mapped_model_is_routed_and_is_the_baseline(gateway):
    routing = await fetch_routing(gateway, REQUESTED_MODEL)
    assert routing["model"] != REQUESTED_MODEL
    assert (routing["receipt"]["baseline"], routing["receipt"]["saving_usd"] > 0) == (REQUESTED_MODEL, True)
    assert await wait_for_record(gateway, routing, "agent, cohort") == {"agent": "legacy", "cohort": "routed"}


async def test_no_model_more_expensive_than_the_requested_one_is_used(gateway):
    assert (await fetch_routing(gateway, "auto", strategy="quality"))["model"] != "house-8b"
    assert (await fetch_routing(gateway, "house-8b", strategy="quality"))["model"] == "house-8b"


async def test_other_names_and_embedding_models_stay_pins(gateway):
    assert (await fetch_routing(gateway, MODELS["gemini"]))["basis"] == "pin"
    assert (
        await gateway.openai.embeddings.create(model=EMBEDDING_MODELS["openai"], input="a")
    ).model == EMBEDDING_MODELS["openai"]


async def test_at_zero_every_call_reaches_exactly_the_model_it_named(gateway, conversation, kind, streamed):
    conversation.client = conversation.client.with_options(api_key=gateway.mesh.keys["observer"])
    for text in ("Summarise this.", "Plan how to prove the theorem, step by step."):
        turn = await conversation.add_user_message(text).send(MODELS[kind], streamed)
        assert (turn.routing["model"], turn.routing["thinking"]) == (MODELS[kind], None)
    reached = [request.model for server in gateway.providers.values() for request in server.requests]
    assert reached == [MODELS[kind]] * 2


@pytest.mark.parametrize(
    ("kind", "model"),
    [
        ("anthropic", "claude-opus-4-8"),
        ("anthropic", "claude-haiku-4-5-20251001"),
        ("anthropic", f"{REQUESTED_MODEL}-20261103"),
        ("openai", "gpt-5.4-mini"),
        ("gemini", "gemini-3.1-flash-lite"),
    ],
)
async def test_at_zero_a_call_reaches_a_model_or_release_that_the_workspace_does_not_list(gateway, kind, model):
    routing = await fetch_routing(gateway, model, "observer")
    assert [request.model for request in gateway.providers[kind].requests] == [model]
    assert (routing["cost_usd"] > 0, routing["receipt"]["saving_usd"]) == (True, 0)


async def test_holdout_call_records_the_model_that_routing_would_select(gateway):
    routing = await fetch_routing(gateway, REQUESTED_MODEL, "observer")
    would_be = (await fetch_routing(gateway, "cap:cheap-fast"))["model"]
    record = await wait_for_record(gateway, routing, "model, cohort, would_be_model")
    assert record == {"model": REQUESTED_MODEL, "cohort": "holdout", "would_be_model": would_be}


async def test_the_split_is_by_run_and_raising_it_only_adds_runs(gateway):
    async def collect_routed_runs(key, text):
        return {
            run
            for run in range(100)
            if (await fetch_routing(gateway, REQUESTED_MODEL, key, text, run={"id": run}))["basis"] != "pin"
        }

    fifth, half = await collect_routed_runs("legacy-bot", "Hello"), await collect_routed_runs("half", "Hello")
    assert (10 <= len(fifth) <= 30, 35 <= len(half) <= 65) == (True, True)
    assert fifth < half == await collect_routed_runs("half", "Debug this function.")


async def test_conversation_without_run_id_stays_in_one_cohort(gateway):
    for number in range(12):
        conversation = ChatConversation(gateway)
        conversation.client = conversation.client.with_options(api_key=gateway.mesh.keys["half"])
        turns = [await conversation.add_user_message(f"Question {number}").send(REQUESTED_MODEL) for _ in range(3)]
        assert len({turn.routing["basis"] == "pin" for turn in turns}) == 1


@pytest.mark.parametrize("example", extract_examples("http.md", "python"), ids=["openai", "anthropic"])
async def test_the_documented_examples_run(gateway, example, monkeypatch):
    monkeypatch.setenv("STEPROUTE_KEY", gateway.mesh.key)
    names = {}
    await asyncio.to_thread(exec, example.replace("http://127.0.0.1:8080", gateway.mesh.http_url), names)
    names["client"].close()
    assert names["response"].routing["step_id"] in ("summarise_ticket", "plan")


async def test_unlisted_model_is_price_limit_baseline_and_anchor_only_for_its_caller(gateway):
    def get_called_models():
        return {request.model for server in gateway.providers.values() for request in server.requests}

    routing = await fetch_routing(gateway, "claude-opus-4-8", "searcher", step={"id": "unlisted"})
    assert (routing["model"], routing["basis"]) == ("claude-opus-4-8", "anchor")
    await wait_until(lambda: MODELS["gemini"] in get_called_models())  # the fallback judge
    assert get_called_models() <= {"claude-opus-4-8", *MODELS.values()}

    routing = await fetch_routing(gateway, "claude-haiku-5-5", strategy="quality")
    assert routing["model"] in ("claude-haiku-5-5", MODELS["openai"], "house-8b")
    assert routing["receipt"]["baseline"] == "claude-haiku-5-5"

    assert (await fetch_routing(gateway, "auto", strategy="quality"))["model"] in MODELS.values()
    assert (await gateway.mesh.post_chat("Hello", "claude-opus-4-8", gateway.mesh.keys["plain"])).status_code == 404
