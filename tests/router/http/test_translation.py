"""Every ingress against every kind of provider, through the official clients."""

import json
from contextlib import suppress

import anthropic
import openai
import pytest
from pydantic_ai import Agent
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from tests.harness.gateway import EMBEDDING_MODELS, MODELS
from tests.providers import KINDS, Completion, FunctionCall, TokenUsage
from tests.router.http.conversations import (
    ChatConversation,
    MessagesConversation,
    ResponsesConversation,
    StoredResponsesConversation,
)
from tests.wire.ingress.samples import CACHE_MARKER, CITY_SCHEMA, PIXEL

pytestmark = pytest.mark.asyncio(loop_scope="module")

TEXT = 'Snow \u2028 in "Tromsø" 🙂\n\ndata: [DONE]\n'
TWO_CALLS = [FunctionCall("weather", {"city": "Oslo"}), FunctionCall("weather", {"city": "Bergen"})]


def get_last_request_body(gateway, kind):
    return json.dumps(gateway.providers[kind].requests[-1].body)


async def test_a_tool_loop_with_an_image_and_thinking(gateway, conversation, kind, streamed):
    gateway.providers[kind].enqueue(
        Completion("Looking.", calls=TWO_CALLS, thinking="Hm."),
        Completion(TEXT, finish="length", tokens=TokenUsage(input=100, cache_read=60, output=20)),
    )
    conversation.add_image()
    conversation.add_tool()
    conversation.enable_thinking()
    first = await conversation.send(MODELS[kind], streamed)
    assert (first.text, first.is_truncated) == ("Looking.", False)
    assert list(first.calls.values()) == [call.arguments for call in TWO_CALLS]
    assert first.thinking.startswith("Hm.")
    assert (first.routing["thinking"], first.routing["thinking_source"]) == ("low", "client")

    conversation.add_tool_results(dict(zip(first.calls, ("Sleet", "Drizzle"), strict=True)))
    second = await conversation.send(MODELS[kind], streamed)
    assert (second.text, second.calls, second.is_truncated, second.tokens) == (TEXT, {}, True, (100, 60, 20))
    assert all(
        item in get_last_request_body(gateway, kind) for item in (PIXEL, "Looking.", "Bergen", "Sleet", "Drizzle")
    )
    assert (second.routing["call_id"], second.routing["provider"]) == (second.id, kind)
    assert second.routing["run_id"] == first.routing["run_id"]
    assert second.routing["cost_usd"] > 0


async def test_one_tool_loop_can_cross_every_provider(gateway, conversation):
    conversation.add_user_message("Weather?").add_tool()
    conversation.enable_thinking()
    for kind in (*KINDS, *reversed(KINDS)):
        gateway.providers[kind].enqueue(Completion("", calls=TWO_CALLS, thinking="Hm."))
        turn = await conversation.send(MODELS[kind])
        conversation.add_tool_results(dict.fromkeys(turn.calls, "Sleet"))
    assert get_last_request_body(gateway, KINDS[0]).count("Sleet") == 14


async def test_an_unknown_field_reaches_a_provider_of_the_same_format(gateway, conversation):
    with suppress(conversation.sdk.BadRequestError):  # the provider may reject it
        await conversation.add_user_message("Hello").send("auto", extra_body={"novelty": {"level": 3}})
    requests = [request for server in gateway.providers.values() for request in server.requests]
    assert {(request.path, request.body["novelty"]["level"]) for request in requests} == {(conversation.path, 3)}
    gateway.clear_rejections()


async def test_pinned_model_that_cannot_express_a_field_is_rejected_with_field_name(gateway, conversation):
    with pytest.raises(conversation.sdk.BadRequestError, match="novelty"):
        await conversation.add_user_message("Hello").send(MODELS["gemini"], extra_body={"novelty": 3})
    assert not gateway.providers["gemini"].requests


async def test_dropped_hint_appears_in_routing_notes(gateway):
    turn = await ChatConversation(gateway).add_user_message("Hello").send(MODELS["anthropic"], seed=7)
    assert "seed" in " ".join(turn.routing["notes"])


async def test_beta_headers_and_cache_markers_reach_anthropic_alone(gateway):
    options = {
        "system": [{"type": "text", "text": "Rules", **CACHE_MARKER}],
        "extra_headers": {"anthropic-beta": "a-1,b-2"},
    }
    for kind in ("anthropic", "gemini"):
        await MessagesConversation(gateway).add_user_message("Hello").send(MODELS[kind], **options)
    (request,) = gateway.providers["anthropic"].requests
    assert (request.headers["anthropic-beta"], request.body["system"]) == ("a-1,b-2", options["system"])
    assert "anthropic-beta" not in gateway.providers["gemini"].requests[0].headers
    assert gateway.mesh.key not in str(request.headers)


async def test_a_custom_tool_takes_free_text_from_any_provider(gateway, kind, streamed):
    patch = '*** Begin\n"quoted" \\ text'
    gateway.providers[kind].enqueue(
        Completion("", calls=[FunctionCall("patch", {"input": patch})]), Completion("Done.")
    )
    conversation, tools = (
        ResponsesConversation(gateway).add_user_message("Fix it"),
        [{"type": "custom", "name": "patch"}],
    )
    await conversation.send(MODELS[kind], streamed, tools=tools)
    (call,) = conversation.output
    assert (call.type, call.name, call.input) == ("custom_tool_call", "patch", patch)
    conversation.history.append({"type": "custom_tool_call_output", "call_id": call.call_id, "output": "Applied"})
    assert (await conversation.send(MODELS[kind], streamed, tools=tools)).text == "Done."
    assert ("custom_tool_call_output" in get_last_request_body(gateway, kind)) == (kind == "openai")


async def test_tools_in_a_namespace_are_called_by_any_provider(gateway, kind, streamed):
    member = {"type": "function", "name": "weather", "parameters": CITY_SCHEMA}
    tools = [{"type": "namespace", "name": "forecasts", "description": "Weather.", "tools": [member]}]
    gateway.providers[kind].enqueue(Completion("", calls=TWO_CALLS[:1]), Completion("Done."))
    conversation = ResponsesConversation(gateway).add_user_message("Weather?")
    turn = await conversation.send(MODELS[kind], streamed, tools=tools)
    assert [(call.namespace, call.name) for call in conversation.output] == [("forecasts", "weather")]
    conversation.add_tool_results(dict.fromkeys(turn.calls, "Sleet"))
    assert (await conversation.send(MODELS[kind], streamed, tools=tools)).text == "Done."
    assert ('"type": "namespace"' in get_last_request_body(gateway, kind)) == (kind == "openai")


async def test_openais_encrypted_reasoning_reaches_the_caller(gateway, streamed):
    gateway.providers["openai"].enqueue(Completion(thinking="Hm."))
    conversation = ResponsesConversation(gateway).add_user_message("Hello")
    await conversation.send(MODELS["openai"], streamed)
    assert conversation.output[0].encrypted_content


async def test_a_stored_response_keeps_its_input_but_not_its_instructions(gateway):
    conversation = StoredResponsesConversation(gateway)
    for number in (1, 2, 3):
        gateway.providers["openai-compatible"].enqueue(Completion(f"A{number}"))
        await conversation.add_user_message(f"Q{number}").send("house-8b", instructions=f"Rule {number}")
    messages = gateway.providers["openai-compatible"].requests[-1].body["messages"]
    assert [message["content"] for message in messages] == ["Rule 3", "Q1", "A1", "Q2", "A2", "Q3"]


async def test_long_turn_is_stored_without_truncation(gateway):
    conversation, image = StoredResponsesConversation(gateway), "A" * 9_000_000
    await conversation.add_user_message([{"type": "input_image", "image_url": f"data:image/png;base64,{image}"}]).send(
        "house-8b"
    )
    await conversation.add_user_message("And?").send("house-8b")
    assert image in get_last_request_body(gateway, "openai-compatible")


async def test_only_the_key_that_stored_a_response_can_continue_it(gateway):
    create = gateway.openai.responses.create
    stored, unstored = await create(model="auto", input="Q"), await create(model="auto", input="Q", store=False)
    other_client = gateway.openai.with_options(api_key=gateway.mesh.keys["other"])
    for client, previous_response in ((other_client, stored), (gateway.openai, unstored)):
        with pytest.raises(openai.BadRequestError, match=f"{previous_response.id}' not found"):
            await client.responses.create(model="auto", input="And?", previous_response_id=previous_response.id)


@pytest.mark.parametrize("kind", EMBEDDING_MODELS)
async def test_embeddings_match_in_base64_and_float(gateway, kind):
    create = gateway.openai.embeddings.create
    packed = await create(model=EMBEDDING_MODELS[kind], input=["one", "two"])
    plain = await create(model=EMBEDDING_MODELS[kind], input=["one", "two"], encoding_format="float")
    assert [item.index for item in plain.data] == [0, 1]
    assert packed.data[1].embedding == pytest.approx(plain.data[1].embedding)
    assert (plain.routing["model"], plain.usage.prompt_tokens > 0) == (EMBEDDING_MODELS[kind], True)


@pytest.mark.parametrize("model", ["auto", "cap:balanced", "house-8b"])
async def test_embeddings_are_never_routed(gateway, model):
    with pytest.raises(openai.BadRequestError, match="mbedding"):
        await gateway.openai.embeddings.create(model=model, input="one")


async def test_counting_tokens_calls_no_provider(gateway):
    messages = [{"role": "user", "content": "word " * 800}]
    counted = await gateway.anthropic.messages.count_tokens(model="auto", messages=messages)
    assert 800 <= counted.input_tokens <= 1200
    assert not any(server.requests for server in gateway.providers.values())


async def test_both_clients_list_models(gateway):
    names = [model.id async for model in gateway.openai.models.list()]
    assert names == [model.id async for model in gateway.anthropic.models.list()]
    assert {"auto", "discover", "cap:balanced", *MODELS.values()} <= set(names)
    assert (await gateway.openai.models.retrieve("cap:balanced")).id == "cap:balanced"


@pytest.mark.parametrize("model_type", [OpenAIChatModel, OpenAIResponsesModel, AnthropicModel])
async def test_a_pydantic_ai_agent_runs_its_tool_loop(gateway, model_type, streamed):
    for server in gateway.providers.values():
        server.enqueue(Completion("", calls=TWO_CALLS, thinking="Hm."), Completion("Take a coat."))
    if model_type is AnthropicModel:
        agent = Agent(AnthropicModel("auto", provider=AnthropicProvider(anthropic_client=gateway.anthropic)))
    else:
        agent = Agent(model_type("auto", provider=OpenAIProvider(openai_client=gateway.openai)))
    requested_cities = []

    @agent.tool_plain
    async def weather(city: str) -> str:
        requested_cities.append(city)
        return f"Sleet in {city}"

    if streamed:
        async with agent.run_stream("What should I wear?") as run:
            output = await run.get_output()
    else:
        output = (await agent.run("What should I wear?")).output
    assert (output, requested_cities) == ("Take a coat.", ["Oslo", "Bergen"])
    (kind,) = [kind for kind, server in gateway.providers.items() if server.requests]
    assert "Sleet in Bergen" in get_last_request_body(gateway, kind)


async def test_anthropics_tool_runner_finishes_its_loop(gateway, kind, streamed):
    @anthropic.beta_async_tool
    async def weather(city: str) -> str:
        """Today's weather."""
        return f"Sleet in {city}"

    gateway.providers[kind].enqueue(Completion("", calls=TWO_CALLS), Completion("Wet."))
    runner = gateway.anthropic.beta.messages.tool_runner(
        model=MODELS[kind],
        max_tokens=100,
        messages=[{"role": "user", "content": "How is Norway?"}],
        tools=[weather],
        stream=streamed,
    )
    assert (await runner.until_done()).content[0].text == "Wet."
    assert all(
        text in get_last_request_body(gateway, kind) for text in ("How is Norway?", "Sleet in Oslo", "Sleet in Bergen")
    )
