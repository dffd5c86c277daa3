"""Ordinary requests that use one format's own fields, served by providers of every format."""

import json

import jsonschema_rs
import openai
import pytest

from tests.harness.gateway import LOCAL_MODEL_SETTINGS, MODELS
from tests.providers import Completion, ErrorResponse, FunctionCall
from tests.wire.ingress.samples import CITY_SCHEMA

pytestmark = pytest.mark.asyncio(loop_scope="module")

WORKSPACE = {
    "models": [
        {"name": "house-8b", "provider": "openai-compatible", "context_window": 32_768, **LOCAL_MODEL_SETTINGS},
        *({"name": name, "provider": kind} for kind, name in MODELS.items() if kind != "openai-compatible"),
        {"name": "claude-haiku-4-5", "provider": "anthropic"},
    ],
    "policies": [
        {"name": "claude-only", "when": {"agent": "claude-only"}, "allow_providers": ["anthropic"]},
        {"name": "house-only", "when": {"agent": "house-only"}, "allow_providers": ["openai-compatible"]},
    ],
}
HELLO = [{"role": "user", "content": "Hello"}]
GRAMMAR = {"syntax": "lark", "definition": "start: /.+/s"}
CODEX_TOOLS = [
    {"type": "function", "name": "weather", "parameters": CITY_SCHEMA},
    {"type": "custom", "name": "apply_patch", "description": "Edits.", "format": {"type": "grammar", **GRAMMAR}},
    {"type": "web_search"},
]


def get_last_body(gateway, kind):
    return gateway.providers[kind].requests[-1].body


def list_notes(response):
    return [note.partition(": ")[2] for note in response.routing["notes"]]


async def create_chat_completion(gateway, model, **fields):
    return await gateway.openai.chat.completions.create(model=model, messages=HELLO, extra_body=fields)


async def test_a_penalty_is_sent_or_dropped_with_one_note(gateway, kind):
    response = await create_chat_completion(gateway, MODELS[kind], frequency_penalty=0.3)
    is_supported = kind == "openai-compatible"
    assert ("frequency_penalty" in get_last_body(gateway, kind)) == is_supported
    expected_notes = [] if is_supported else ["left out frequency_penalty, which its format does not support"]
    assert list_notes(response) == expected_notes


async def test_top_k_is_translated_between_formats(gateway):
    await create_chat_completion(gateway, "claude-haiku-4-5", top_k=40)
    assert get_last_body(gateway, "anthropic")["top_k"] == 40
    options = {"max_tokens": 99, "messages": HELLO, "extra_body": {"top_k": 40}}
    response = await gateway.anthropic.messages.create(model=MODELS["gemini"], **options)
    assert (get_last_body(gateway, "gemini")["generationConfig"]["topK"], list_notes(response)) == (40, [])
    response = await gateway.anthropic.messages.create(model=MODELS["openai"], **options)
    assert list_notes(response) == ["left out top_k, which its format does not support"]


@pytest.mark.parametrize(
    ("fields", "expected_thinking"),
    [
        ({"reasoning": {"effort": "high"}, "usage": {"include": True}}, "high"),
        ({"reasoning": {"max_tokens": 2000, "exclude": False}}, "low"),
        ({"reasoning": {"enabled": False}}, "none"),
        ({"thinking": {"type": "enabled", "budget_tokens": 20_000}}, "high"),
        ({"enable_thinking": True}, "medium"),
    ],
)
async def test_other_gateways_thinking_fields_are_read(gateway, fields, expected_thinking):
    response = await create_chat_completion(gateway, MODELS["anthropic"], **fields)
    assert (response.routing["thinking"], list_notes(response)) == (expected_thinking, [])


async def test_codexs_default_tools_work_on_every_provider(gateway, kind, streamed):
    gateway.providers[kind].enqueue(Completion("", calls=[FunctionCall("apply_patch", {"input": "*** Begin"})]))
    response = await gateway.openai.responses.create(
        model=MODELS[kind], input="Fix", tools=CODEX_TOOLS, stream=streamed
    )
    if streamed:
        response = [event async for event in response][-1].response
    assert [(item.type, item.input) for item in response.output] == [("custom_tool_call", "*** Begin")]
    sent_tools = get_last_body(gateway, kind)["tools"]
    if kind == "openai":
        assert (sent_tools[1:], list_notes(response)) == (CODEX_TOOLS[1:], [])
    else:
        assert GRAMMAR["definition"] in json.dumps(sent_tools)
        assert "web_search" not in json.dumps(sent_tools)
        assert list_notes(response) == ["left out the hosted tool web_search, which its provider cannot run"]


async def test_a_hosted_tool_is_dropped_only_if_it_is_not_forced_and_no_capable_model_is_allowed(gateway):
    options = {"model": "auto", "input": "News?", "tools": [{"type": "web_search"}]}
    assert (await gateway.openai.responses.create(**options)).routing["provider"] == "openai"
    options["extra_headers"] = {"x-steproute-agent": "claude-only"}
    assert (await gateway.openai.responses.create(**options)).routing["provider"] == "anthropic"
    for tool_choice in ("required", {"type": "web_search"}):
        with pytest.raises(openai.BadRequestError, match="web_search"):
            await gateway.openai.responses.create(**options, tool_choice=tool_choice)


async def test_a_custom_tool_on_chat_completes_its_loop(gateway, kind, streamed):
    gateway.providers[kind].enqueue(Completion("", calls=[FunctionCall("patch", {"input": 'a "b"'}, "call_1")]))
    tools = [{"type": "custom", "custom": {"name": "patch", "format": {"type": "grammar", "grammar": GRAMMAR}}}]
    create = gateway.openai.chat.completions.create
    response = await create(model=MODELS[kind], messages=HELLO, tools=tools, stream=streamed)
    if streamed:
        (call,) = [call async for chunk in response for call in chunk.choices[0].delta.tool_calls or ()]
    else:
        (call,) = response.choices[0].message.tool_calls
    call = call.to_dict(warnings=False)
    assert (call["type"], call["custom"]) == ("custom", {"name": "patch", "input": 'a "b"'})
    turns = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "call_1", "content": "Ok!"}]
    await create(model=MODELS[kind], messages=HELLO + turns, tools=tools)
    assert "Ok!" in json.dumps(get_last_body(gateway, kind))


async def test_anthropics_client_tools_and_tool_references_reach_every_provider(gateway, kind):
    tools = [
        {"type": "bash_20250124", "name": "bash"},
        {"name": "find_tool", "input_schema": {"type": "object"}},
        {"name": "weather", "input_schema": CITY_SCHEMA, "defer_loading": True},
    ]
    reference = {"type": "tool_reference", "tool_name": "weather"}
    turns = [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "t1", "name": "find_tool", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t1", "content": [reference]}]},
    ]
    gateway.providers[kind].enqueue(Completion("", calls=[FunctionCall("bash", {"command": "ls"})]))
    response = await gateway.anthropic.messages.create(
        model=MODELS[kind], max_tokens=99, messages=HELLO + turns, tools=tools
    )
    assert (response.content[0].name, response.content[0].input) == ("bash", {"command": "ls"})
    expected = ("bash_20250124", "tool_reference") if kind == "anthropic" else ("restart", "weather is available")
    assert all(text in json.dumps(get_last_body(gateway, kind)) for text in expected)


BY_ID = {"type": "object", "properties": {"by": {"const": "id"}, "id": {"type": "integer"}}, "required": ["by", "id"]}
BY_TAGS = {"type": "object", "properties": {"by": {"const": "tags"}, "tags": {"type": "array"}}, "required": ["by"]}


@pytest.mark.parametrize(
    "schema",
    [
        {"anyOf": [BY_ID, BY_TAGS]},
        {"oneOf": [{"$ref": "#/$defs/id"}, BY_TAGS], "$defs": {"id": BY_ID}},
        {"allOf": [BY_ID, {"properties": {"limit": {"$ref": "#/allOf/0/properties/id"}}}]},
        {"$ref": "#/definitions/id", "definitions": {"id": BY_ID}},
    ],
    ids=lambda schema: next(iter(schema)),
)
async def test_a_composite_schema_root_becomes_one_object(gateway, kind, schema):
    tools = [{"type": "function", "function": {"name": "find", "parameters": schema}}]
    response = await create_chat_completion(gateway, MODELS[kind], tools=tools)
    assert list_notes(response) == ["the root of the schema of find was merged into one object"]
    if kind == "anthropic":
        validator = jsonschema_rs.validator_for(get_last_body(gateway, kind)["tools"][0]["input_schema"])
        instances = ({"by": "id", "id": 1, "limit": 2}, {"by": "id", "id": "1"}, {"id": 1})
        assert [validator.is_valid(instance) for instance in instances] == [True, False, False]


@pytest.mark.parametrize("model", ["house-8b", "auto"])
async def test_the_output_limit_is_fitted_to_the_context_window(gateway, model):
    response = await gateway.anthropic.with_options(timeout=60).messages.create(
        model=model,
        max_tokens=32_000,
        messages=[{"role": "user", "content": "one " * 2_600}],
        extra_headers={"x-steproute-agent": "house-only"},
    )
    limit = get_last_body(gateway, "openai-compatible")["max_tokens"]
    assert 28_000 < limit <= 32_768 - 2_600
    assert list_notes(response) == [f"the output limit was lowered to what fits the context window, {limit:,} tokens"]


@pytest.mark.parametrize(
    "message",
    [
        "This model's maximum context length is 8192 tokens. However, you requested 10600 tokens "
        "(2600 in the messages, 8000 in the completion).",
        "This model's maximum context length is 8192 tokens and your request has 2600 input tokens.",
        "input length and `max_tokens` exceed context limit: 2600 + 8000 > 8192",
        "`inputs` tokens + `max_new_tokens` must be <= 8192. Given: 2600 `inputs` tokens and 8000 `max_new_tokens`",
    ],
    ids=["DeepSeek", "vLLM", "Anthropic", "Together"],
)
async def test_the_output_limit_is_fitted_to_the_counts_in_an_overflow_error(gateway, message):
    server = gateway.providers["openai-compatible"]
    server.enqueue(ErrorResponse(400, message))
    response = await create_chat_completion(gateway, "house-8b", max_tokens=8_000)
    assert [request.body["max_tokens"] for request in server.requests] == [8_000, 5_592]
    assert list_notes(response) == ["the output limit was lowered to what fits the context window, 5,592 tokens"]
