"""Encoding of provider requests. Each test also fails if a fake provider rejects a request."""

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from steproute.common.v1 import conversation_pb2 as pb
from steproute.common.v1 import errors_pb2 as errors
from steproute.common.v1.routing_pb2 import PURPOSE_CLASSIFICATION
from tests.harness.adapter import (
    WEATHER_TOOL,
    build_assistant_message,
    build_system_message,
    build_tool_call,
    build_tool_result,
    build_user_message,
    dump_request_body,
    get_text,
    get_tool_calls,
    join_notes,
)
from tests.providers import KINDS, Completion, ErrorResponse, FunctionCall

MODELS = {
    "openai-compatible": "house-8b qwen3-8b kimi-k3 mistral-small gpt-4.1 gpt-5.4-mini gpt-5.5 gpt-5.6-sol gpt-6-luna",
    "openai": "gpt-4o gpt-5.1 gpt-5.4-nano gpt-5.5 gpt-5.5-pro gpt-5.6-sol gpt-6-luna gpt-6.1-terra gpt-6.2-sol "
    "gpt-6-astra gpt-6.3-astra",
    "anthropic": "claude-haiku-4-5-20251001 claude-opus-4-5 claude-sonnet-4-6 claude-opus-4-7 claude-opus-4-8 "
    "claude-sonnet-5 claude-opus-5 claude-haiku-5-5 claude-sonnet-5-5 claude-opus-5-5 claude-sonnet-5-6 claude-fable-5 "
    "claude-fable-5-2 claude-mythos-5-1",
    "gemini": "gemini-2.0-flash gemini-2.5-pro gemini-2.5-flash-lite gemini-3-flash-preview gemini-3.1-pro-preview "
    "gemini-3.5-flash-lite gemini-3.8-flash gemini-helium gemini-4-neon",
}
COMPLEX_SCHEMA = {
    "type": "object",
    "properties": {
        "n": {"type": "integer", "minimum": 1},
        "pattern": {"oneOf": [{"const": "a"}, {"type": "string", "pattern": "^b", "maxLength": 5}]},
        "tags": {
            "type": "array",
            "items": {"$ref": "#/$defs/tag", "description": "A tag."},
            "minItems": 2,
            "uniqueItems": True,
        },
    },
    "required": ["n"],
    "$defs": {"tag": {"type": "object", "properties": {"name": {"type": "string"}}}},
}
COMPLEX_SCHEMA_JSON = orjson.dumps(COMPLEX_SCHEMA).decode()
IMAGE = {"image": {"base64": "aW1hZ2U=", "media_type": "image/png"}}
PROMPT_VARIANTS = [
    {"temperature": 1.5, "top_p": 0.5, "max_output_tokens": 5, "stop": [*"abcdef", "\n"]},
    {"tools": [WEATHER_TOOL], "tool_choice": {"mode": pb.TOOL_MODE_REQUIRED, "single_call": True}, "temperature": 0},
    {
        "tools": [
            {"name": f"1 tool/{index}", "parameters_json": COMPLEX_SCHEMA_JSON, "strict": True, "cache": {}}
            for index in range(25)
        ],
        "json_output": {"schema_json": COMPLEX_SCHEMA_JSON, "strict": True, "name": "my answer"},
        "max_output_tokens": 1_500,
        "cache": {"long_lived": True},
    },
    {
        "json_output": {},
        "messages": [
            build_system_message("A"),
            build_system_message("B"),
            build_user_message("C"),
            build_system_message("D"),
            build_assistant_message("E "),
        ],
    },
]


def build_prompt(**fields):
    return pb.Prompt(**{"messages": [build_user_message("Hi")]} | fields)


@pytest.mark.parametrize(("kind", "model"), [(kind, model) for kind in KINDS for model in MODELS[kind].split()])
async def test_every_model_accepts_every_budget_with_every_prompt_variant(adapter, kind, model):
    server = await adapter.serve_provider(kind, model)
    for thinking in (None, "none", "low", "medium", "high"):
        for variant in PROMPT_VARIANTS:
            result = (await adapter.dispatch(build_prompt(**variant), server, thinking=thinking)).result
            assert (result.failure.message, len(result.attempts)) == ("", 1), (thinking, list(variant))


@pytest.mark.parametrize(
    ("kind", "model", "thinking", "expected", "note"),
    [
        ("openai", "gpt-6-luna", "none", '"reasoning":{"effort":"none"}', ""),
        ("openai", "gpt-6.3-astra", "none", '"reasoning":{"effort":"low"}', "so it got low"),
        ("openai", "gpt-5.5-pro", "low", '"reasoning":{"effort":"medium"}', "so it got medium"),
        ("openai", "gpt-9-unheard-of", "high", '"reasoning":{"effort":"high"}', ""),
        ("openai", "gpt-4.1", "high", '"store":false', "no thinking setting"),
        ("anthropic", "claude-haiku-5-5", "none", '"thinking":{"type":"disabled"}', ""),
        ("anthropic", "claude-sonnet-5-5", "none", '"thinking":{"type":"between_tools"}', ""),
        ("anthropic", "claude-opus-5-6", "none", '"output_config":{"effort":"low"}', "so it got low"),
        ("anthropic", "claude-opus-4-7", "medium", '{"type":"adaptive"},"output_config":{"effort":"medium"}', ""),
        ("anthropic", "claude-haiku-4-5", "low", '"thinking":{"type":"enabled","budget_tokens":2048}', ""),
        ("gemini", "gemini-helium", "none", '{"thinkingBudget":0}', ""),
        ("gemini", "gemini-3.5-flash-lite", "none", '{"thinkingLevel":"MINIMAL"}', ""),
        ("gemini", "gemini-4-carbon", "none", '{"thinkingLevel":"LOW"}', "so it got low"),
        ("gemini", "gemini-2.5-pro", "high", '{"thinkingBudget":24576}', ""),
        ("openai-compatible", "house-8b", "medium", '"reasoning_effort":"medium"', ""),
    ],
)
async def test_thinking_budget_is_encoded_for_its_model(adapter, kind, model, thinking, expected, note):
    server = await adapter.serve_provider(kind, model)
    response = await adapter.dispatch("Hi", server, thinking=thinking)
    assert expected in dump_request_body(server)
    assert note in join_notes(response) if note else not join_notes(response)


@pytest.mark.parametrize(
    ("limit", "tokens", "note"),
    [(100, None, "turned off"), (1024, None, "turned off"), (1025, 1024, "lowered"), (8000, 4000, "lowered")],
)
async def test_a_thinking_budget_fits_inside_the_output_limit(adapter, limit, tokens, note):
    claude = await adapter.serve_provider("anthropic", "claude-haiku-4-5")
    response = await adapter.dispatch(build_prompt(max_output_tokens=limit), claude, thinking="high")
    body = claude.requests[0].body
    assert (body["max_tokens"], body.get("thinking", {}).get("budget_tokens")) == (limit, tokens)
    assert note in join_notes(response)


async def test_the_callers_own_effort_and_budget_are_kept_where_they_exist(adapter):
    new, old = (
        await adapter.serve_provider("anthropic", "claude-opus-5-6"),
        await adapter.serve_provider("anthropic", "claude-opus-4-5"),
    )
    request_prompt = build_prompt(native={"format": pb.WIRE_FORMAT_MESSAGES, "effort": "max", "thinking_tokens": 7_000})
    await adapter.dispatch(request_prompt, new, thinking="high")
    assert "no effort max" in join_notes(await adapter.dispatch(request_prompt, old, thinking="high"))
    assert ('"effort":"max"' in dump_request_body(new), '"budget_tokens":7000' in dump_request_body(old)) == (
        True,
        True,
    )


async def test_rejected_thinking_budget_is_not_sent_again(adapter):
    server = await adapter.serve_provider("openai-compatible")
    server.enqueue(ErrorResponse(400, '"house-8b" does not support thinking'))
    for _ in range(2):
        assert "rejected thinking budget low" in join_notes(await adapter.dispatch("Hi", server, thinking="low"))
    assert ["reasoning_effort" in item.body for item in server.requests] == [True, False, False]


async def test_quirk_overrides_apply_to_an_unknown_model(adapter):
    server = await adapter.serve_provider(
        "openai-compatible", "x", quirks={"like": "gpt-5.5", "thinking": {"high": "max"}}
    )
    await adapter.dispatch(build_prompt(max_output_tokens=50, temperature=0), server, thinking="low")
    assert {name: value for name, value in server.requests[0].body.items() if name != "messages"} == {
        "model": "x",
        "max_completion_tokens": 50,
        "reasoning_effort": "max",
    }


@pytest.mark.parametrize("thinking", [None, "high"])
@pytest.mark.parametrize("model", ["gpt-5.6-sol", "gpt-6.3-astra"])
async def test_openai_tools_use_responses_and_are_strict_only_on_request(adapter, model, thinking):
    server = await adapter.serve_provider("openai", model)
    closed = pb.Tool(name="closed", parameters_json='{"additionalProperties":false}', strict=True)
    await adapter.dispatch(
        build_prompt(tools=[WEATHER_TOOL, closed], native={"format": pb.WIRE_FORMAT_CHAT}), server, thinking=thinking
    )
    (request,) = server.requests
    assert (request.path, [tool["strict"] for tool in request.body["tools"]]) == ("/v1/responses", [False, True])
    assert request.body["tools"][0]["parameters"] == orjson.loads(WEATHER_TOOL.parameters_json)


@pytest.mark.parametrize(
    ("requested", "target", "limit"), [(0, 300, 300), (200, 300, 200), (400, 300, 300), (9000, 0, 1000)]
)
async def test_the_lowest_output_limit_is_sent(adapter, kind, requested, target, limit):
    server = await adapter.serve_provider(kind, max_output_tokens=1000)
    request = adapter.build_request(build_prompt(max_output_tokens=requested or None), server)
    request.chain[0].max_output_tokens = target
    await adapter.node.peers.adapter.Dispatch(request)
    assert f'okens":{limit}' in dump_request_body(server)


async def test_an_image_in_a_tool_result_reaches_every_kind(adapter, kind):
    server = await adapter.serve_provider(kind)
    screenshot = build_tool_result("a", "", parts=[{"text": "The screen:"}, IMAGE])
    history = [
        build_user_message("Look."),
        build_assistant_message(build_tool_call("a"), build_tool_call("b")),
        screenshot,
        build_tool_result("b", "No such city", is_error=True),
    ]
    await adapter.dispatch(build_prompt(messages=history, tools=[WEATHER_TOOL]), server)
    assert all(item in dump_request_body(server) for item in ("aW1hZ2U=", "The screen:", "No such city", "rror"))


async def test_results_follow_their_calls_though_the_history_splits_the_turn(adapter, kind):
    server = await adapter.serve_provider(kind)
    history = [
        build_user_message("Go."),
        build_assistant_message("One", build_tool_call("a")),
        build_assistant_message("Two", build_tool_call("b")),
        build_tool_result("b"),
        build_tool_result("a"),
    ]
    await adapter.dispatch(build_prompt(messages=history, tools=[WEATHER_TOOL]), server)
    assert all(item in dump_request_body(server) for item in ("One", "Two"))


async def test_cache_markers_are_translated_and_kept_within_the_limit(adapter):
    claude, gpt = await adapter.serve_provider("anthropic"), await adapter.serve_provider("openai")
    marked = build_prompt(messages=[{"role": pb.ROLE_USER, "parts": [{"text": str(n), "cache": {}} for n in range(6)]}])
    await adapter.dispatch(marked, claude)
    await adapter.dispatch(marked, gpt)
    last_four = [False, False, True, True, True, True]
    assert ["cache_control" in item for item in claude.requests[0].body["messages"][0]["content"]] == last_four
    assert ["prompt_cache_breakpoint" in item for item in gpt.requests[0].body["input"][0]["content"]] == last_four
    await adapter.dispatch("Label this.", gpt, purpose=PURPOSE_CLASSIFICATION)
    assert gpt.requests[1].body["prompt_cache_options"] == {"mode": "explicit"}


@pytest.mark.parametrize(
    ("schema", "enforced"),
    [
        (COMPLEX_SCHEMA_JSON, True),
        ('{"type":"object"}', False),
        ('{"type":"object","properties":{"any":{}}}', False),
        ('{"type":"object","properties":{"next":{"$ref":"#"}}}', False),
    ],
    ids=["bounds", "open object", "any value", "recursive"],
)
async def test_unenforceable_schema_becomes_a_system_instruction(adapter, streamed, schema, enforced):
    claude = await adapter.serve_provider("anthropic")
    claude.enqueue(Completion('{"n": 1}' if enforced else '```json\n{"n": 1}\n```'))
    response = await adapter.dispatch(build_prompt(json_output={"schema_json": schema}), claude, streamed=streamed)
    assert get_text(response) == '{"n": 1}'
    body = claude.requests[0].body
    assert ("output_config" in body, "system" in body, bool(join_notes(response))) == (
        enforced,
        not enforced,
        not enforced,
    )


async def test_unknown_fields_and_beta_headers_pass_only_to_their_own_format(adapter):
    claude, gemini = await adapter.serve_provider("anthropic"), await adapter.serve_provider("gemini")
    native = {
        "format": pb.WIRE_FORMAT_MESSAGES,
        "fields_json": '{"metadata":{"user_id":"u"},"thinking":{"display":"summarized"},"model":"big","max_tokens":9}',
        "headers": {"anthropic-beta": "some-beta"},
    }
    request_prompt = build_prompt(native=native, max_output_tokens=50)
    await adapter.dispatch(request_prompt, claude, thinking="low")
    body, headers = claude.requests[0].body, claude.requests[0].headers
    assert (body["metadata"], headers["anthropic-beta"]) == ({"user_id": "u"}, "some-beta")
    assert (body["thinking"], body["max_tokens"]) == ({"type": "adaptive", "display": "summarized"}, 50)
    assert body["model"] == "claude-haiku-5-5"
    await adapter.dispatch(request_prompt, claude, thinking="none")
    assert claude.requests[1].body["thinking"] == {"type": "disabled"}
    assert "left out max_tokens, metadata" in join_notes(await adapter.dispatch(request_prompt, gemini))
    assert "anthropic-beta" not in gemini.requests[0].headers


async def test_format_specific_feature_falls_back_or_is_rejected_by_name(adapter):
    claude, gpt = await adapter.serve_provider("anthropic"), await adapter.serve_provider("openai", "gpt-4.1")
    native = {"format": pb.WIRE_FORMAT_CHAT, "fields_json": '{"logprobs":true}', "features": ["logprobs"]}
    failure = (await adapter.dispatch(build_prompt(native=native), claude)).result.failure
    assert (failure.reason, "logprobs" in failure.message) == (errors.ERROR_REASON_UNSUPPORTED_FEATURE, True)
    await adapter.dispatch(build_prompt(native=native), claude, gpt)
    assert (gpt.requests[0].path, gpt.requests[0].body["logprobs"]) == ("/v1/chat/completions", True)


@pytest.mark.parametrize(("model", "roles"), [("claude-opus-5-6", ["user", "system"]), ("claude-haiku-4-5", ["user"])])
async def test_later_system_message_keeps_its_role_where_supported(adapter, model, roles):
    claude = await adapter.serve_provider("anthropic", model)
    later = pb.Message(role=pb.ROLE_SYSTEM, text="Be brief.", native_json='{"output_config":{"effort":"low"}}')
    native = {"format": pb.WIRE_FORMAT_MESSAGES, "headers": {"anthropic-beta": "some-beta"}}
    await adapter.dispatch(build_prompt(messages=[build_user_message("Hi"), later], native=native), claude)
    assert [item["role"] for item in claude.requests[0].body["messages"]] == roles


async def test_tool_namespaces_are_restored(adapter):
    gpt = await adapter.serve_provider("openai")
    inside = '{"namespace":{"name":"files","description":"On disk."}}'
    tools = [{"name": "read", "native_json": inside}, WEATHER_TOOL, {"name": "write", "native_json": inside}]
    await adapter.dispatch(build_prompt(tools=tools, native={"format": pb.WIRE_FORMAT_RESPONSES}), gpt)
    files, weather = gpt.requests[0].body["tools"]
    assert ([item["name"] for item in files["tools"]], weather["name"]) == (["read", "write"], "weather")


async def test_a_custom_tool_stays_custom_at_openai(adapter, streamed):
    gpt = await adapter.serve_provider("openai")
    gpt.enqueue(Completion("", [FunctionCall("patch", {"input": "+ two"})]))
    history = [
        build_user_message("Edit."),
        build_assistant_message(build_tool_call("a", "patch", '{"input":"+ one"}')),
        build_tool_result("a"),
    ]
    tools = [{"name": "patch", "native_json": '{"type":"custom"}'}]
    request_prompt = build_prompt(messages=history, tools=tools, native={"format": pb.WIRE_FORMAT_RESPONSES})
    assert (
        get_tool_calls(await adapter.dispatch(request_prompt, gpt, streamed=streamed))[0].arguments_json
        == '{"input":"+ two"}'
    )
    assert gpt.requests[0].body["input"][1] == {
        "type": "custom_tool_call",
        "call_id": "a",
        "name": "patch",
        "input": "+ one",
    }


@pytest.mark.parametrize(
    "invalid_fields",
    [
        {"tools": [{"name": "f", "parameters_json": '{}}],"model":"expensive"'}]},
        {"json_output": {"schema_json": "[1]"}},
        {"tools": [{"name": "f", "parameters_json": '{"a":' * 300 + "1" + "}" * 300}]},
    ],
)
async def test_invalid_json_in_a_prompt_is_rejected_before_sending(adapter, kind, invalid_fields):
    server = await adapter.serve_provider(kind)
    failure = (await adapter.dispatch(build_prompt(**invalid_fields), server)).result.failure
    assert (failure.reason, "JSON" in failure.message, server.requests) == (
        errors.ERROR_REASON_INVALID_REQUEST,
        True,
        [],
    )


TEXTS = st.sampled_from(["", " ", "Hi", "two\u2028lines ", '{"$ref": "x"}'])
IDS = st.sampled_from(["", "a", "call_1", "functions.weather:0", "x" * 41, "é"]) | st.text(max_size=70)
ARGUMENTS = st.sampled_from(["", "{}", '{"city":"Oslo"}', '{"city":', "[1]"])


@st.composite
def tool_rounds(draw):
    ids = draw(st.lists(IDS, min_size=1, max_size=3))
    parts = [
        draw(TEXTS),
        *[build_tool_call(item, draw(st.sampled_from(["weather", "a.b"])), draw(ARGUMENTS)) for item in ids],
    ]
    return [
        build_assistant_message(*parts),
        *[build_tool_result(item, draw(TEXTS)) for item in draw(st.permutations(ids))],
    ]


TEXT_MESSAGES = st.builds(
    lambda make, words: [make(words)],
    st.sampled_from([build_system_message, build_user_message, build_assistant_message]),
    TEXTS,
)


@given(st.lists(tool_rounds() | TEXT_MESSAGES, max_size=6))
def test_every_kind_accepts_any_history_with_complete_tool_results(sync_adapter, turns):
    messages = [message for turn in turns for message in turn] or [build_system_message("Only this.")]
    request_prompt = build_prompt(messages=messages, tools=[WEATHER_TOOL])
    responses = [sync_adapter.dispatch(request_prompt, server) for server in sync_adapter.servers.values()]
    assert [item.result.failure.message for item in responses] == [""] * 4


@pytest.mark.parametrize(
    ("model", "thinking", "path"),
    [
        ("gpt-5.6-sol", None, "/v1/responses"),
        ("gpt-6-luna", "high", "/v1/responses"),
        ("gpt-6.3-astra", "none", "/v1/responses"),
        ("gpt-6-luna", "none", "/v1/chat/completions"),
        ("gpt-4.1", "high", "/v1/chat/completions"),
    ],
)
async def test_sampling_penalty_does_not_force_a_thinking_model_onto_chat(adapter, model, thinking, path):
    server = await adapter.serve_provider("openai", model)
    native = {"format": pb.WIRE_FORMAT_CHAT, "features": ["presence_penalty"], "fields_json": '{"presence_penalty":1}'}
    response = await adapter.dispatch(build_prompt(tools=[WEATHER_TOOL], native=native), server, thinking=thinking)
    assert (response.result.failure.message, server.requests[0].path) == ("", path)
    is_dropped = path == "/v1/responses"
    assert ("presence_penalty" in join_notes(response), "presence_penalty" in dump_request_body(server)) == (
        is_dropped,
        not is_dropped,
    )


@pytest.mark.parametrize("thinking", [None, "none", "high"])
async def test_effort_is_omitted_for_a_model_that_rejects_it_with_tools(adapter, thinking):
    server = await adapter.serve_provider("openai-compatible", "gpt-5.5")
    response = await adapter.dispatch(build_prompt(tools=[WEATHER_TOOL]), server, thinking=thinking)
    assert ("reasoning_effort" in dump_request_body(server), "left out" in join_notes(response)) == (
        False,
        bool(thinking),
    )


@pytest.mark.parametrize(
    ("model", "limit", "tokens"),
    [("flash-lite", 100, 0), ("pro", 100, 128), ("pro", 600, 512), ("pro", 8_000, 4_000), ("pro", 30_000, 24_576)],
)
async def test_gemini_thinking_budget_is_clamped_below_the_output_limit(adapter, model, limit, tokens):
    server = await adapter.serve_provider("gemini", f"gemini-2.5-{model}")
    response = await adapter.dispatch(build_prompt(max_output_tokens=limit), server, thinking="high")
    assert server.requests[0].body["generationConfig"]["thinkingConfig"] == {"thinkingBudget": tokens}
    assert bool(join_notes(response)) == (limit < 24_576)


def build_record_schema(fields, nullable):
    properties = {f"f{item}": {"type": ["string", "null"] if nullable else "string"} for item in range(fields)}
    required = list(properties) if nullable else []
    schema = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
    return orjson.dumps(schema).decode()


@pytest.mark.parametrize("native", [{}, {"format": pb.WIRE_FORMAT_MESSAGES}], ids=["translated", "native"])
@pytest.mark.parametrize(
    ("model", "fields", "nullable", "output_enforced", "tool_enforced"),
    [
        ("claude-haiku-5-5", 8, True, True, True),
        ("claude-haiku-5-5", 16, True, True, False),
        ("claude-haiku-5-5", 17, True, False, False),
        ("claude-haiku-5-5", 24, False, True, False),
        ("claude-haiku-5-5", 25, False, False, False),
        ("claude-sonnet-5-6", 40, True, True, True),
    ],
)
async def test_json_output_and_strict_tools_share_the_schema_quota(
    adapter, native, model, fields, nullable, output_enforced, tool_enforced
):
    claude, schema = await adapter.serve_provider("anthropic", model), build_record_schema(fields, nullable)
    tool = {"name": "save", "parameters_json": schema, "strict": True}
    response = await adapter.dispatch(
        build_prompt(tools=[tool], json_output={"schema_json": schema}, native=native), claude
    )
    body = claude.requests[0].body
    assert ("output_config" in body, "strict" in body["tools"][0]) == (output_enforced, tool_enforced)
    assert (response.result.failure.message, bool(join_notes(response))) == ("", not tool_enforced)
