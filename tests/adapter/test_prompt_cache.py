"""Automatic cache markers and affinity keys on each provider kind, and their scope."""

import json
import random
import time

import pytest

from steproute.common.v1 import conversation_pb2 as pb
from tests.harness.adapter import (
    WEATHER_TOOL,
    build_assistant_message,
    build_system_message,
    build_tool_call,
    build_tool_result,
    build_user_message,
)
from tests.harness.prompt_cache import enable_cache_billing
from tests.providers.prompt_cache import remove_markers

SYSTEM = build_system_message("Follow the rule. " * 600)
LONG = {"input_tokens": 2500}


def build_conversation(turn_count):
    messages = [SYSTEM, build_user_message("Rain?")]
    for turn in range(1, turn_count):
        messages += [build_assistant_message(build_tool_call(f"c{turn}")), build_tool_result(f"c{turn}")]
    return pb.Prompt(messages=messages, tools=[WEATHER_TOOL])


@pytest.mark.parametrize(
    ("kind", "model", "marker"),
    [
        ("azure", "claude-haiku-5-5", b"cache_control"),
        ("vertex", "claude-haiku-5-5", b"cache_control"),
        ("bedrock", "global.anthropic.claude-haiku-5-5", b"cache_control"),
        ("openai-compatible", "anthropic/claude-haiku-5-5", None),
        ("bedrock", "us.amazon.nova-2-lite-v1:0", b"cachePoint"),
        ("bedrock", "us.meta.llama4-scout-17b-instruct-v1:0", None),
        ("gemini", "gemini-4-carbon", None),
    ],
)
async def test_later_turns_are_marked_where_the_model_needs_it(adapter, kind, model, marker):
    server = await adapter.serve_provider(kind, model)
    for turn_count in (1, 2, 3):
        assert not (await adapter.dispatch(build_conversation(turn_count), server, **LONG)).result.HasField("failure")
    is_marked = [(marker or b"cache") in request.content for request in server.requests]
    assert is_marked == [False, bool(marker), bool(marker)]


async def test_openrouter_gets_markers_for_claude_only(adapter, monkeypatch):
    monkeypatch.setattr("tests.providers.chat.validate_request", lambda request: None)  # OpenAI's types lack the field
    server = await adapter.serve_provider("openai-compatible")
    server.provider.host = "openrouter"
    claude = adapter.add_model("claude", server.name, "anthropic/claude-haiku-5.5")
    for model in (claude, claude, server, server):
        await adapter.dispatch(build_conversation(1), model, **LONG)
    assert [request.content.count(b"cache_control") for request in server.requests] == [0, 2, 0, 0]


@pytest.mark.parametrize(
    ("deferred", "expected_indexes"), [((False, True, True), [0]), ((True, False), [1]), ((True, True), [])]
)
async def test_deferred_tools_are_never_marked(adapter, deferred, expected_indexes):
    server = await adapter.serve_provider("anthropic")
    tools = [
        pb.Tool(name=f"tool_{index}", native_json=json.dumps({"defer_loading": is_deferred}))
        for index, is_deferred in enumerate(deferred)
    ]
    for question in ("Rain?", "Snow?"):
        prompt = pb.Prompt(messages=[build_user_message(question)], tools=tools)
        prompt.native.format = pb.WIRE_FORMAT_MESSAGES
        await adapter.dispatch(prompt, server, **LONG)
    sent_tools = server.requests[-1].body["tools"]
    assert tuple(tool["defer_loading"] for tool in sent_tools) == deferred
    assert [index for index, tool in enumerate(sent_tools) if "cache_control" in tool] == expected_indexes


async def test_prefixes_are_scoped_to_workspace_key_and_model_and_expire(adapter, monkeypatch):
    server, other_server = [await adapter.serve_provider("anthropic") for _ in range(2)]
    prompt = build_conversation(1)
    for target, fields in ((server, {}), (server, {"workspace": "other"}), (server, {"owner": {"key": "b"}})):
        await adapter.dispatch(prompt, target, **LONG, **fields)
    await adapter.dispatch(prompt, other_server, **LONG)
    await adapter.dispatch(prompt, server, **LONG)
    expiry_time = time.time() + 302
    monkeypatch.setattr(time, "time", lambda: expiry_time)
    await adapter.dispatch(prompt, server, **LONG)
    is_marked = [b"cache_control" in request.content for request in other_server.requests + server.requests]
    assert is_marked == [False, False, False, False, True, False]


@pytest.mark.parametrize("kind", ["openai", "azure"])
async def test_affinity_keys_differ_by_workspace_and_key(adapter, kind):
    server = await adapter.serve_provider(kind)
    for fields in ({}, {}, {"workspace": "other"}, {"owner": {"key": "b"}}):
        await adapter.dispatch(build_conversation(1), server, **LONG, **fields)
    first, *others = [request.body["prompt_cache_key"] for request in server.requests]
    assert [key == first for key in others] == [True, False, False]


async def test_markers_change_nothing_else_in_random_conversations(adapter):
    rng = random.Random(3)
    server = await adapter.serve_provider("anthropic")
    enable_cache_billing(server)
    for number in range(10):
        prompt, previous_tokens = pb.Prompt(messages=[SYSTEM, build_user_message(f"Task {number}")]), 0
        for turn in range(5):
            await adapter.dispatch(prompt, server)  # estimated as too short to be marked
            usage = (await adapter.dispatch(prompt, server, **LONG)).result.usage
            assert remove_markers(server.requests[-1].body) == server.requests[-2].body
            assert turn < 2 or usage.cache_read_tokens == previous_tokens
            previous_tokens = usage.input_tokens
            call_ids = [f"c{turn}_{index}" for index in range(rng.choice([0, 1, 25]))]
            prompt.messages.append(build_assistant_message("Checking.", *map(build_tool_call, call_ids)))
            prompt.messages.extend(map(build_tool_result, call_ids))
            if not call_ids or rng.random() < 0.5:
                prompt.messages.add(role=pb.ROLE_USER, parts=[{"text": "More."}, {"text": rng.choice([" ", "Now."])}])


async def test_strict_server_applies_minimum_length_lookback_and_ttl(adapter):
    server = await adapter.serve_provider("anthropic")
    enable_cache_billing(server)

    async def send_marked(system, block_count):
        message = pb.Message(role=pb.ROLE_USER, parts=[{"text": "Hi"}] * block_count)
        usage = (await adapter.dispatch(pb.Prompt(messages=[system, message], cache={}), server)).result.usage
        return bool(usage.cache_read_tokens), bool(usage.cache_write_tokens)

    assert await send_marked(build_system_message("Short."), 1) == (False, False)
    usages = [await send_marked(SYSTEM, block_count) for block_count in (1, 1, 10, 40)]
    assert usages == [(False, True), (True, False), (True, True), (False, True)]
    server.prompt_cache.elapsed_seconds = 301
    assert await send_marked(SYSTEM, 40) == (False, True)
