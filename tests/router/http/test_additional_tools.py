"""Tools declared in a Responses input item, as Codex declares all of its own under an OpenAI model's name."""

import json

import openai
import pytest

from tests.harness.gateway import MODELS
from tests.providers import Completion, FunctionCall
from tests.wire.ingress.samples import CITY_SCHEMA

pytestmark = pytest.mark.asyncio(loop_scope="module")

WEATHER_TOOL = {"type": "function", "name": "weather", "parameters": CITY_SCHEMA, "strict": False}
CLOCK_TOOL = WEATHER_TOOL | {"name": "local_time"}
NAMESPACE = {"type": "namespace", "name": "code", "description": "", "tools": [{"type": "custom", "name": "exec"}]}
QUESTION = {"role": "user", "content": "Hello"}


def build_item(*tools):
    return {"type": "additional_tools", "role": "developer", "tools": [*tools]}


@pytest.mark.parametrize("top_level_tools", [[], [CLOCK_TOOL]], ids=["alone", "with_tools"])
async def test_additional_tools_complete_a_loop_on_every_provider(gateway, kind, top_level_tools):
    server, items = gateway.providers[kind], [build_item(NAMESPACE), QUESTION]
    options = {"model": MODELS[kind], "tools": top_level_tools, "store": False}
    server.enqueue(Completion("", calls=[FunctionCall("exec", {"input": "1 + 1"})]))
    response = await gateway.openai.responses.create(input=items, **options)
    (call,) = response.output
    assert (call.type, call.namespace, call.name, call.input) == ("custom_tool_call", "code", "exec", "1 + 1")
    assert response.routing["notes"] == []

    result = {"type": "custom_tool_call_output", "call_id": call.call_id, "output": "2"}
    items += [call.to_dict(), result, build_item(WEATHER_TOOL)]
    await gateway.openai.responses.create(input=items, **options)
    body = server.requests[-1].body
    if kind == "openai":
        assert [item.get("type") for item in body["input"]] == [item.get("type") for item in items]
        assert (body["input"][0], body["input"][-1], body.get("tools", [])) == (items[0], items[-1], top_level_tools)
    else:
        expected_names = ["exec", "weather", *(tool["name"] for tool in top_level_tools)]
        assert [json.dumps(body["tools"]).count(f'"{name}"') for name in expected_names] == [1] * len(expected_names)
        assert "additional_tools" not in json.dumps(body)


@pytest.mark.parametrize(("store", "tools"), [(True, []), (False, [WEATHER_TOOL])], ids=["stored", "redeclared"])
async def test_stored_or_redeclared_tools_require_a_responses_provider(gateway, store, tools):
    options = {"input": [QUESTION, build_item(WEATHER_TOOL)], "tools": tools, "store": store}
    assert (await gateway.openai.responses.create(model="auto", **options)).routing["provider"] == "openai"
    with pytest.raises(openai.BadRequestError, match="additional_tools"):
        await gateway.openai.responses.create(model=MODELS["anthropic"], **options)


@pytest.mark.parametrize("tools", [None, "exec", [1], [{"type": "function"}]])
async def test_invalid_additional_tools_are_rejected_with_their_path(gateway, tools):
    with pytest.raises(openai.BadRequestError, match=r"input\[0\]\.tools"):
        await gateway.openai.responses.create(model="auto", input=[build_item() | {"tools": tools}], store=False)
