"""Response content, finish reasons and errors that only some providers send."""

import openai
import orjson
import pytest

from tests.harness.gateway import MODELS
from tests.providers import Completion, ErrorResponse, RawResponse, TokenUsage
from tests.wire.ingress.samples import PIXEL

pytestmark = pytest.mark.asyncio(loop_scope="module")

WORKSPACE = {"policies": [{"name": "cap", "when": {"agent": "capped"}, "max_cost_usd": 0.0001}]}
HELLO = [{"role": "user", "content": "Hello"}]
USAGE = {"prompt_tokens": 100, "completion_tokens": 50, "total_tokens": 150}
CITATION = {
    "type": "url_citation",
    "url_citation": {"url": "https://example.com", "title": "Example", "start_index": 0, "end_index": 3},
}


def build_json_response(body):
    return RawResponse(orjson.dumps(body), headers={"content-type": "application/json"})


def build_chat_response(choices, streamed, **fields):
    """Return `choices` as one body, or as one chunk each, in reverse order."""
    choices = [{"index": index, "finish_reason": "stop", **choice} for index, choice in enumerate(choices)]
    if not streamed:
        return build_json_response({"choices": choices, "usage": USAGE, **fields})
    chunks = [{"choices": [{"delta": choice.pop("message"), **choice}], **fields} for choice in reversed(choices)]
    frames = [b"data: %b\n\n" % orjson.dumps(chunk) for chunk in (*chunks, {"choices": [], "usage": USAGE})]
    return RawResponse([*frames, b"data: [DONE]\n\n"], headers={"content-type": "text/event-stream"})


async def create_chat_completion(gateway, model, streamed, **fields):
    completions = gateway.openai.chat.completions
    if not streamed:
        return await completions.create(model=model, messages=HELLO, **fields)
    async with completions.stream(model=model, messages=HELLO, **fields) as stream:
        return await stream.get_final_completion()


def build_choice(text):
    logprobs = {"content": [{"token": text, "logprob": -0.5, "bytes": None, "top_logprobs": []}]}
    return {"message": {"role": "assistant", "content": text}, "logprobs": logprobs}


async def test_every_choice_and_its_logprobs_are_delivered(gateway, streamed):
    server = gateway.providers["openai-compatible"]
    server.enqueue(build_chat_response([build_choice(text) for text in ("A", "B", "C")], streamed))
    response = await create_chat_completion(gateway, "house-8b", streamed, n=3, logprobs=True)
    assert (server.requests[0].body["n"], server.requests[0].body["logprobs"]) == (3, True)
    choices = [(choice.index, choice.message.content, choice.logprobs.content[0].token) for choice in response.choices]
    assert choices == [(0, "A", "A"), (1, "B", "B"), (2, "C", "C")]


async def test_a_cap_covers_every_choice(gateway):
    server, headers = gateway.providers["openai-compatible"], {"x-steproute-agent": "capped"}
    for count in (1, 4):
        server.enqueue(build_chat_response([build_choice("A")] * count, False))
        response = await create_chat_completion(gateway, "house-8b", False, n=count, extra_headers=headers)
        assert response.routing["cost_usd"] == pytest.approx((100 * 0.01 + 50 * 0.02) / 1e6)
    single_limit, shared_limit = (request.body["max_tokens"] for request in server.requests)
    assert 0.24 < shared_limit / single_limit <= 0.25


async def test_choices_and_logprobs_are_never_dropped(gateway):
    for model, fields in ((MODELS["anthropic"], {"logprobs": True}), (MODELS["openai"], {"n": 2})):
        with pytest.raises(openai.BadRequestError, match=rf"\b{next(iter(fields))}\b"):
            await create_chat_completion(gateway, model, False, **fields)
    await create_chat_completion(gateway, MODELS["openai"], False, logprobs=True)
    (request,) = gateway.providers["openai"].requests
    assert (request.body["logprobs"], request.body["reasoning_effort"]) == (True, "none")


async def test_logprobs_pass_through_responses(gateway):
    logprobs = [{"token": "A", "logprob": -0.5, "bytes": [65], "top_logprobs": []}]
    content = [{"type": "output_text", "text": "A", "annotations": [], "logprobs": logprobs}]
    gateway.providers["openai"].enqueue(build_json_response({"output": [{"type": "message", "content": content}]}))
    response = await gateway.openai.responses.create(
        model=MODELS["openai"], input="Hello", include=["message.output_text.logprobs"], top_logprobs=2
    )
    assert gateway.providers["openai"].requests[0].body["top_logprobs"] == 2
    assert response.output[0].content[0].to_dict()["logprobs"] == logprobs


async def test_sources_are_delivered_on_chat_and_named_elsewhere(gateway, streamed):
    choices = [{"message": {"role": "assistant", "content": "Yes", "annotations": [CITATION]}}]
    server, sources = gateway.providers["openai-compatible"], ["https://example.com"]
    server.enqueue(*(build_chat_response(choices, is_streamed, citations=sources) for is_streamed in (streamed, False)))
    response = await gateway.http.post(
        "/v1/chat/completions", json={"model": "house-8b", "messages": HELLO, "stream": streamed}
    )
    assert orjson.dumps(CITATION) in response.content
    assert b'"citations":["https://example.com"]' in response.content
    message = await gateway.anthropic.messages.create(model="house-8b", max_tokens=99, messages=HELLO)
    assert message.routing["notes"] == [
        "house-8b: left out the response's annotations, citations, which this endpoint cannot express"
    ]


async def test_geminis_image_is_delivered_on_chat_and_named_elsewhere(gateway):
    parts = [{"inlineData": {"mimeType": "image/png", "data": PIXEL}}]
    body = {"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}]}
    gateway.providers["gemini"].enqueue(build_json_response(body), build_json_response(body))
    completion = await create_chat_completion(gateway, MODELS["gemini"], False)
    assert completion.choices[0].message.images[0]["image_url"]["url"] == f"data:image/png;base64,{PIXEL}"
    response = await gateway.openai.responses.create(model=MODELS["gemini"], input="Draw")
    assert "left out the response's inlineData" in response.routing["notes"][0]


async def test_message_start_has_an_estimate_that_the_end_corrects(gateway):
    gateway.providers["openai-compatible"].enqueue(Completion(tokens=TokenUsage(input=777), pause=0.01))
    messages = [{"role": "user", "content": "one " * 1_000}]
    stream = await gateway.anthropic.messages.create(model="house-8b", max_tokens=99, messages=messages, stream=True)
    start, *_, delta, _ = [event async for event in stream]
    assert (start.message.usage.input_tokens, delta.usage.input_tokens) == (1_000, 777)


async def test_a_compaction_stop_is_delivered(gateway, streamed):
    content = [{"type": "compaction", "content": "A summary."}]
    body = {"content": content, "stop_reason": "compaction", "usage": {"input_tokens": 9, "output_tokens": 9}}
    gateway.providers["anthropic"].enqueue(build_json_response(body))
    response = await gateway.http.post(
        "/v1/messages", json={"model": MODELS["anthropic"], "max_tokens": 99, "messages": HELLO, "stream": streamed}
    )
    assert orjson.dumps(content[0]) in response.content
    assert b'"stop_reason":"compaction"' in response.content


@pytest.mark.parametrize(
    ("name", "expected_reason", "note_count"),
    [("model_length", "length", 0), ("MAX_TOKENS", "length", 0), ("sensitive", "content_filter", 0), ("x", "stop", 1)],
)
async def test_a_servers_own_finish_reason_is_translated(gateway, name, expected_reason, note_count):
    choices = [build_choice("A") | {"finish_reason": name}]
    gateway.providers["openai-compatible"].enqueue(build_chat_response(choices, False))
    response = await create_chat_completion(gateway, "house-8b", False)
    assert (response.choices[0].finish_reason, len(response.routing["notes"])) == (expected_reason, note_count)


OVERFLOW_MESSAGES = {
    "Bedrock": "Input is too long for requested model.",
    "xAI": "This model's maximum prompt length is 131072 but the request contains 537812 tokens.",
    "Groq": "Please reduce the length of the messages or completion.",
    "llama.cpp": "the request exceeds the available context size, try increasing it",
    "LM Studio": "The number of tokens to keep from the initial prompt is greater than the context length",
    "SGLang": "The input (9000 tokens) is longer than the model's context length (8192 tokens).",
    "vLLM": "The decoder prompt (length 9000) is longer than the maximum model length of 8192.",
    "Ollama": "prompt too long; exceeded max context length by 12 tokens",
    "Together": "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 8193.",
    "MiniMax": "invalid params, context window exceeds limit",
    "Moonshot": "Your request exceeded model token limit: 8192",
    "Copilot": "prompt token count of 9000 exceeds the limit of 8192",
    "Z.ai": "Prompt exceeds max length",
    "Alibaba": "Range of input length should be [1, 8192]",
}


@pytest.mark.parametrize("server_name", OVERFLOW_MESSAGES)
async def test_an_overflow_falls_back_and_outranks_a_later_rejection(gateway, server_name):
    gateway.providers["openai-compatible"].enqueue(ErrorResponse(400, OVERFLOW_MESSAGES[server_name]))
    gateway.providers["gemini"].enqueue(ErrorResponse(422, "Unprocessable."))
    headers = {"x-steproute-fallbacks": MODELS["gemini"]}
    with pytest.raises(openai.BadRequestError) as raised:
        await create_chat_completion(gateway, "house-8b", False, extra_headers=headers)
    assert (raised.value.code, len(gateway.providers["gemini"].requests)) == ("context_length_exceeded", 1)
