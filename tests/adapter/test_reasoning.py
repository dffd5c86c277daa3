"""Reasoning state across the turns of a tool loop. The fake providers reject altered, misplaced or foreign state."""

import copy
import itertools

import pytest

from steproute.common.v1 import conversation_pb2 as pb
from tests.harness.adapter import (
    WEATHER_TOOL,
    build_next_prompt,
    build_system_message,
    build_user_message,
    dump_request_body,
    get_text,
    get_tool_calls,
    join_notes,
    run_adapter,
)
from tests.providers import KINDS, Completion, FunctionCall

REASONING_MODELS = {
    "openai-compatible": "deepseek-v4",
    "openai": "gpt-6.3-astra",
    "anthropic": "claude-sonnet-5-6",
    "gemini": "gemini-4-carbon",
}
STATE_FIELDS = {
    "openai-compatible": '"reasoning_content":"Private musing."',
    "openai": '"encrypted_content":',
    "anthropic": '"signature":',
    "gemini": '"thoughtSignature":',
}
PROMPT = pb.Prompt(
    messages=[build_system_message("Be brief."), build_user_message("Weather in Oslo and Lima?")], tools=[WEATHER_TOOL]
)


def build_tool_turn(call_id=""):
    cities = [FunctionCall("weather", {"city": "Oslo"}, call_id), FunctionCall("weather", {"city": "Lima"})]
    return Completion("Checking.", cities, thinking="Private musing.")


def was_state_sent(server):
    return STATE_FIELDS[server.kind] in dump_request_body(server) and "skip_thought" not in dump_request_body(server)


@pytest.fixture
async def reasoning_server(adapter, kind):
    return await adapter.serve_provider(kind, REASONING_MODELS[kind])


@pytest.mark.parametrize("keeps_reasoning", [False, True], ids=["dropped", "kept"])
@pytest.mark.parametrize("call_id", ["", "call_0"], ids=["unique id", "short id"])
async def test_state_is_restored_on_every_turn(adapter, reasoning_server, streamed, keeps_reasoning, call_id):
    prompt = PROMPT
    for _ in range(3):
        reasoning_server.enqueue(build_tool_turn(call_id))
        response = await adapter.dispatch(prompt, reasoning_server, streamed=streamed)
        assert len(response.result.attempts) == 1
        prompt = build_next_prompt(prompt, response, keep_reasoning=keeps_reasoning)
        prompt.messages[-1].parts[0].tool_result.text += str(len(prompt.messages))
    per_turn = 2 if reasoning_server.kind in ("openai", "anthropic") else 1
    assert was_state_sent(reasoning_server)
    assert dump_request_body(reasoning_server).count(STATE_FIELDS[reasoning_server.kind]) == 2 * per_turn


async def test_blocks_return_in_their_order_though_the_client_regrouped_them(adapter, streamed):
    claude = await adapter.serve_provider("anthropic", "claude-sonnet-5-6")
    claude.enqueue(build_tool_turn())
    next_prompt = build_next_prompt(PROMPT, await adapter.dispatch(PROMPT, claude, streamed=streamed))
    next_prompt.messages[2].parts[0].text = "The client's own words."
    await adapter.dispatch(next_prompt, claude)
    blocks = claude.requests[-1].body["messages"][1]["content"]
    assert [block["type"] for block in blocks] == ["thinking", "text", "tool_use", "thinking", "tool_use"]
    assert blocks[1]["text"] == "The client's own words."


async def test_another_replica_serves_the_next_turn(adapter, reasoning_server):
    reasoning_server.enqueue(build_tool_turn())
    next_prompt = build_next_prompt(PROMPT, await adapter.dispatch(PROMPT, reasoning_server))
    await adapter.start()
    await adapter.dispatch(next_prompt, reasoning_server)
    assert was_state_sent(reasoning_server)


async def test_the_database_does_not_reveal_a_turn(adapter, reasoning_server):
    reasoning_server.enqueue(build_tool_turn())
    await adapter.dispatch(PROMPT, reasoning_server)
    stored = b"".join(item.read_bytes() for item in adapter.node.settings.data_dir.rglob("*") if item.is_file())
    assert b"reasoning" in stored
    assert not any(item in stored for item in (b"Private musing", b"Checking", b"Oslo"))


async def test_replicas_share_state_through_postgresql(postgres):
    async with run_adapter(database=postgres) as adapter:
        reasoning_server = await adapter.serve_provider("gemini")
        reasoning_server.enqueue(build_tool_turn())
        next_prompt = build_next_prompt(PROMPT, await adapter.dispatch(PROMPT, reasoning_server))
        await adapter.start(database=postgres)
        await adapter.dispatch(next_prompt, reasoning_server)
        assert was_state_sent(reasoning_server)


@pytest.mark.parametrize("call_id", ["call_0", "functions_lookup_customer_0"])
async def test_state_reaches_no_other_workspace_owner_or_conversation(adapter, reasoning_server, call_id):
    reasoning_server.enqueue(build_tool_turn(call_id))
    next_prompt = build_next_prompt(PROMPT, await adapter.dispatch(PROMPT, reasoning_server))
    for caller in ({"workspace": "other"}, {"owner": {"key": "other"}}, {"owner": {"key": "app", "user": "other"}}):
        await adapter.dispatch(next_prompt, reasoning_server, **caller)
        assert not was_state_sent(reasoning_server), caller
    variants = [copy.deepcopy(next_prompt) for _ in range(4)]
    variants[0].messages[0].text = "Another system prompt."
    variants[1].messages[1].text = "Another question."
    variants[2].messages[2].parts[1].tool_call.arguments_json = '{"city":"Rome"}'
    variants[3].tools[0].description = "Another description."
    for variant in variants:
        await adapter.dispatch(variant, reasoning_server)
        assert not was_state_sent(reasoning_server)
    await adapter.dispatch(next_prompt, reasoning_server)
    assert was_state_sent(reasoning_server)


async def test_identical_conversations_get_the_state_of_their_own_run(adapter):
    deepseek = await adapter.serve_provider("openai-compatible", "deepseek-v4")
    for run_id in ("first", "second"):
        deepseek.enqueue(Completion("", [FunctionCall("weather", {"city": "Oslo"}, "call_0")], thinking=run_id))
        next_prompt = build_next_prompt(
            PROMPT, await adapter.dispatch(PROMPT, deepseek, owner={"key": "app", "run_id": run_id})
        )
    for run_id, expected in (("first", "first"), ("second", "second"), ("resumed", "second")):
        await adapter.dispatch(next_prompt, deepseek, owner={"key": "app", "run_id": run_id})
        assert deepseek.requests[-1].body["messages"][2]["reasoning_content"] == expected


async def test_the_reasoning_that_the_client_sends_takes_precedence(adapter):
    deepseek = await adapter.serve_provider("openai-compatible", "deepseek-v4")
    deepseek.enqueue(build_tool_turn("call_0"))
    next_prompt = build_next_prompt(PROMPT, await adapter.dispatch(PROMPT, deepseek), keep_reasoning=True)
    next_prompt.messages[2].parts[0].reasoning.text = "The client's own."
    await adapter.dispatch(next_prompt, deepseek)
    assert deepseek.requests[-1].body["messages"][2]["reasoning_content"] == "The client's own."


async def test_state_survives_a_moved_cache_marker(adapter, reasoning_server):
    marked = copy.deepcopy(PROMPT)
    marked.messages[1].CopyFrom(pb.Message(role=pb.ROLE_USER, parts=[{"text": PROMPT.messages[1].text, "cache": {}}]))
    reasoning_server.enqueue(build_tool_turn())
    await adapter.dispatch(
        build_next_prompt(PROMPT, await adapter.dispatch(marked, reasoning_server)), reasoning_server
    )
    assert was_state_sent(reasoning_server)


async def test_a_probe_neither_sends_nor_stores_state(adapter, reasoning_server):
    reasoning_server.enqueue(build_tool_turn())
    response = await adapter.dispatch(PROMPT, reasoning_server, owner=None)
    for keeps_reasoning in (False, True):
        await adapter.dispatch(
            build_next_prompt(PROMPT, response, keep_reasoning=keeps_reasoning), reasoning_server, owner=None
        )
        assert not was_state_sent(reasoning_server)


@pytest.mark.parametrize(("before", "after"), list(itertools.product(KINDS, KINDS)))
@pytest.mark.parametrize("keeps_reasoning", [False, True], ids=["dropped", "kept"])
async def test_state_is_stripped_when_the_provider_or_credential_changes(adapter, before, after, keeps_reasoning):
    first, second = (
        await adapter.serve_provider(before, REASONING_MODELS[before]),
        await adapter.serve_provider(after, REASONING_MODELS[after]),
    )
    first.enqueue(build_tool_turn())
    response = await adapter.dispatch(PROMPT, first)
    assert all(len(item.id) <= 40 and item.id.replace("_", "").isalnum() for item in get_tool_calls(response))
    assert (
        get_text(await adapter.dispatch(build_next_prompt(PROMPT, response, keep_reasoning=keeps_reasoning), second))
        == "Hello from the model."
    )
    assert (len(second.requests), "Private musing" in dump_request_body(second), was_state_sent(second)) == (
        1,
        False,
        False,
    )


@pytest.mark.parametrize("kind", ["openai", "anthropic"])
async def test_rejected_state_is_stripped_and_the_call_is_retried(adapter, reasoning_server, kind):
    elsewhere = await adapter.serve_provider(kind, REASONING_MODELS[kind])
    elsewhere.enqueue(build_tool_turn())
    next_prompt = build_next_prompt(
        PROMPT, await adapter.dispatch(PROMPT, elsewhere, workspace="other"), keep_reasoning=True
    )
    response = await adapter.dispatch(next_prompt, reasoning_server)
    assert (get_text(response), len(reasoning_server.rejections)) == ("Hello from the model.", 1)
    assert "earlier reasoning was left out" in join_notes(response)
    reasoning_server.rejections.clear()


async def test_a_changed_prefix_does_not_break_bound_thinking(adapter):
    claude = await adapter.serve_provider("anthropic", "claude-opus-5-6")
    claude.enqueue(build_tool_turn())
    next_prompt = build_next_prompt(PROMPT, await adapter.dispatch(PROMPT, claude), keep_reasoning=True)
    next_prompt.messages[0].text = "Be thorough."
    assert len((await adapter.dispatch(next_prompt, claude)).result.attempts) == 1
    assert claude.requests[-1].headers["anthropic-beta"] == "thinking-binding-controls-2026-08-01"


async def test_a_budget_model_does_not_think_in_a_loop_that_began_without_it(adapter):
    other, claude = (
        await adapter.serve_provider("gemini"),
        await adapter.serve_provider("anthropic", "claude-haiku-4-5"),
    )
    other.enqueue(build_tool_turn())
    response = await adapter.dispatch(
        build_next_prompt(PROMPT, await adapter.dispatch(PROMPT, other)), claude, thinking="high"
    )
    assert ("thinking" in claude.requests[-1].body, "turned off" in join_notes(response)) == (False, True)
