"""What every kind of provider must do alike. Each test also runs against a real provider whose key is set.

Set STEPROUTE_TEST_OPENAI_KEY, STEPROUTE_TEST_ANTHROPIC_KEY or STEPROUTE_TEST_GEMINI_KEY; for a compatible server,
STEPROUTE_TEST_COMPATIBLE_URL. The same names ending in _MODEL choose another model. For a cloud, set the
names with AZURE, BEDROCK or VERTEX that end in _KEY, and in _URL, _REGION or _PROJECT as its kind requires.
"""

import os
from types import SimpleNamespace

import orjson
import pytest

from steproute.admin.v1.document_pb2 import ProviderConfig
from steproute.common.v1 import conversation_pb2 as pb
from steproute_services.config.registry import compile_providers
from steproute_services.wire.egress.quirks import Quirks
from steproute_services.wire.egress.tool_ids import ToolIdMapper
from tests import providers
from tests.harness.adapter import (
    CLOUD_MODELS,
    DEFAULT_MODELS,
    HOSTED_MODELS,
    WEATHER_TOOL,
    build_assistant_message,
    build_next_prompt,
    build_system_message,
    build_tool_call,
    build_tool_result,
    build_user_message,
    get_text,
    get_tool_calls,
)
from tests.providers import Completion, FunctionCall

RED_SQUARE = (
    "iVBORw0KGgoAAAANSUhEUgAAACAAAAAgAQMAAABJtOi3AAAAA1BMVEX/AAAZ4gk3AAAADElEQVR42mNgGNwAAACgAAGO+7G0AAAAAElFTkSuQmCC"
)
CAPITAL_SCHEMA = '{"type":"object","properties":{"capital":{"type":"string","minLength":2}},"required":["capital"]}'


def get_live_setting(kind, name, default=""):
    return os.environ.get(f"STEPROUTE_TEST_{kind.rpartition('-')[2].upper()}_{name}", default)


LIVE_PROVIDERS = [
    f"live {kind}"
    for kind in (*providers.KINDS, *providers.CLOUD_KINDS)
    if get_live_setting(kind, "KEY") or get_live_setting(kind, "URL")
]


def connect_live_model(adapter, kind):
    settings = {name: get_live_setting(kind, name.upper()) for name in ("region", "project")}
    config = ProviderConfig(name="live", kind=kind, base_url=get_live_setting(kind, "URL"), **settings)
    url = compile_providers("providers", [config])["live"].base_url
    adapter.connect_provider("live", kind, url, get_live_setting(kind, "KEY"), **settings)
    default_model = DEFAULT_MODELS.get(kind) or CLOUD_MODELS[kind][0]
    return adapter.add_model("live", "live", get_live_setting(kind, "MODEL", default_model))


@pytest.fixture(params=[*providers.KINDS, *map(" ".join, HOSTED_MODELS), *LIVE_PROVIDERS])
async def model(request, adapter, streamed):
    """`enqueue` gives a fake provider the responses that a real one is expected to send."""
    if request.param in LIVE_PROVIDERS:
        name, enqueue = connect_live_model(adapter, request.param.removeprefix("live ")), lambda *_: None
    else:
        server = await adapter.serve_provider(*request.param.split())
        name, enqueue = server.name, server.enqueue

    async def dispatch_prompt(prompt, **options):
        response = await adapter.dispatch(prompt, name, streamed=streamed, **options)
        assert not response.result.HasField("failure"), response.result.failure.message
        return response

    return SimpleNamespace(dispatch=dispatch_prompt, enqueue=enqueue)


async def test_completion_reports_usage_and_cost(model):
    model.enqueue(Completion("The capital is Paris."))
    messages = [
        build_system_message("Answer in one short sentence."),
        build_user_message("What is the capital of France?"),
    ]
    response = await model.dispatch(pb.Prompt(messages=messages, temperature=0))
    assert "Paris" in get_text(response)
    assert response.answer.finish_reason == pb.FINISH_REASON_STOP
    usage = response.result.usage
    assert (usage.input_tokens > 0, usage.output_tokens > 0, usage.estimated) == (True, True, False)
    assert response.result.cost_nano_usd == usage.input_tokens * 3_000 + usage.output_tokens * 15_000
    assert response.result.upstream_model


async def test_completion_stops_at_the_output_limit(model):
    model.enqueue(Completion("Once upon a", finish="length"))
    prompt = pb.Prompt(messages=[build_user_message("Write a very long story about the sea.")], max_output_tokens=20)
    assert (await model.dispatch(prompt, thinking="none")).answer.finish_reason == pb.FINISH_REASON_LENGTH


async def test_image_input_is_accepted(model):
    model.enqueue(Completion("Red"))
    parts = [{"text": "Name this colour in one word."}, {"image": {"base64": RED_SQUARE, "media_type": "image/png"}}]
    assert "red" in get_text(await model.dispatch(pb.Prompt(messages=[{"role": pb.ROLE_USER, "parts": parts}]))).lower()


@pytest.mark.parametrize("schema", ["", CAPITAL_SCHEMA], ids=["any", "schema"])
async def test_json_output_is_valid(model, schema):
    model.enqueue(Completion('{"capital": "Oslo"}'))
    messages = [build_user_message('Give the capital of Norway under the key "capital".')]
    response = await model.dispatch(pb.Prompt(messages=messages, json_output={"schema_json": schema, "strict": True}))
    assert orjson.loads(get_text(response)) == {"capital": "Oslo"}


@pytest.mark.parametrize("thinking", ["none", "high"])
async def test_parallel_tool_calls_work_when_the_client_drops_reasoning(model, thinking):
    cities = [FunctionCall("weather", {"city": "Oslo"}), FunctionCall("weather", {"city": "Lima"})]
    model.enqueue(Completion("Checking.", cities, thinking="Two cities."), Completion("Rain in both."))
    prompt = pb.Prompt(
        messages=[build_user_message("Get the weather in Oslo and Lima, both at once.")], tools=[WEATHER_TOOL]
    )
    first = await model.dispatch(prompt, thinking=thinking)
    assert first.answer.finish_reason == pb.FINISH_REASON_TOOL_CALLS
    assert [orjson.loads(tool_call.arguments_json)["city"] for tool_call in get_tool_calls(first)] == ["Oslo", "Lima"]
    assert len({tool_call.id for tool_call in get_tool_calls(first)}) == 2
    second = await model.dispatch(build_next_prompt(prompt, first), thinking=thinking)
    assert "rain" in get_text(second).lower()
    assert len(second.result.attempts) == 1


async def test_forced_tool_call_returns_the_original_tool_name(model):
    tool = pb.Tool(name="clock.now", description="Gives the time.")
    model.enqueue(Completion("", [FunctionCall(ToolIdMapper(Quirks()).map_tool_name("clock.now"))]))
    prompt = pb.Prompt(
        messages=[build_user_message("Hello.")], tools=[WEATHER_TOOL, tool], tool_choice={"name": "clock.now"}
    )
    assert [
        (tool_call.name, tool_call.arguments_json) for tool_call in get_tool_calls(await model.dispatch(prompt))
    ] == [("clock.now", "{}")]


async def test_tool_loop_from_another_provider_continues(model):
    model.enqueue(Completion("Rain."))
    foreign = pb.Part(reasoning={"text": "Hm.", "format": pb.WIRE_FORMAT_EMBEDDINGS, "state_json": '{"data":"x"}'})
    nonportable_id = "functions.weather:0|" + "x" * 80
    messages = [
        build_user_message("Is it raining in Oslo?"),
        build_assistant_message(foreign, build_tool_call(nonportable_id)),
        build_tool_result(nonportable_id),
    ]
    assert (
        "rain"
        in get_text(await model.dispatch(pb.Prompt(messages=messages, tools=[WEATHER_TOOL]), thinking="low")).lower()
    )
