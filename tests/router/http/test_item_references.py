"""`item_reference` inputs, which the Vercel AI SDK sends for every earlier output item."""

import json

import openai
import pytest

from tests.harness import wait_until
from tests.harness.gateway import MODELS
from tests.providers import Completion, FunctionCall
from tests.wire.ingress.samples import CITY_SCHEMA

pytestmark = pytest.mark.asyncio(loop_scope="module")

TOOLS = [{"type": "function", "name": "weather", "parameters": CITY_SCHEMA}]


async def create_output(gateway, model, items, streamed=False):
    response = await gateway.openai.responses.create(model=model, input=items, tools=TOOLS, stream=streamed)
    if not streamed:
        return response.output
    return [event.item async for event in response if event.type == "response.output_item.done"]


def strip_cache_markers(value):
    """Automatic markers depend on what was sent before, so two equal prompts can differ in them."""
    if isinstance(value, dict):
        return {name: strip_cache_markers(item) for name, item in value.items() if name != "cache_control"}
    return [strip_cache_markers(item) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("question", ["Weather?", "Weather? " * 2000], ids=["short", "long"])
async def test_references_send_the_same_request_as_the_items(gateway, kind, streamed, question):
    server, items = gateway.providers[kind], [{"role": "user", "content": question}]
    server.enqueue(Completion("Looking.", thinking="Hm.", calls=[FunctionCall("weather", {"city": "Oslo"})]))
    output = await create_output(gateway, MODELS[kind], items, streamed)
    result = {"type": "function_call_output", "call_id": output[-1].call_id, "output": "Sleet"}

    await create_output(gateway, MODELS[kind], [*items, *(item.to_dict() for item in output), result])
    references = [{"type": "item_reference", "id": item.id} for item in output]
    await create_output(gateway, MODELS[kind], [*items, *references, result])

    inline_body, referenced_body = (strip_cache_markers(request.body) for request in server.requests[1:])
    assert referenced_body == inline_body
    assert all(text in json.dumps(referenced_body) for text in ("Looking.", "Oslo", "Sleet"))


async def test_a_providers_reasoning_id_resolves_without_a_type_or_other_references(gateway):
    server, question = gateway.providers["openai"], {"role": "user", "content": "Hello"}
    server.enqueue(Completion("Hi.", thinking="Hm."))
    reasoning, _ = await create_output(gateway, MODELS["openai"], [question])
    items = [question, {"id": reasoning.id}, {"type": "message", "role": "assistant", "content": "Hi."}, question]
    await create_output(gateway, MODELS["openai"], items)
    assert server.requests[-1].body["input"][1]["encrypted_content"] == reasoning.encrypted_content


async def test_another_keys_reference_is_rejected_and_recorded_under_its_agent(gateway):
    (item,) = await create_output(gateway, "house-8b", "Hello")
    with pytest.raises(openai.BadRequestError, match=f"{item.id}' not found") as raised:
        await gateway.openai.with_options(api_key=gateway.mesh.keys["other"]).responses.create(
            model="house-8b",
            input=[{"type": "item_reference", "id": item.id}],
            extra_headers={"x-steproute-agent": "support-bot"},
        )
    query = f"SELECT agent, requested_model FROM calls WHERE call_id = '{raised.value.request_id}'"
    rows = await wait_until(lambda: gateway.mesh.run_sql(query))
    assert rows == [{"agent": "support-bot", "requested_model": "house-8b"}]
