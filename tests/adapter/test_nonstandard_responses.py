"""Hand-written responses, in forms that the strict fake providers never send."""

import orjson
import pytest

from steproute.common.v1 import conversation_pb2 as pb
from steproute_services.wire.chat.ingress_request import ChatIngress
from tests.harness.adapter import (
    WEATHER_TOOL,
    build_assistant_message,
    build_next_prompt,
    build_tool_call,
    build_tool_result,
    build_user_message,
    get_text,
    get_tool_calls,
)
from tests.providers import Completion, RawResponse

PROMPT = pb.Prompt(messages=[build_user_message("Hi")], tools=[WEATHER_TOOL])
TOOL_LOOP_PROMPT = pb.Prompt(
    messages=[build_user_message("Hi"), build_assistant_message(build_tool_call("a")), build_tool_result("a")],
    tools=[WEATHER_TOOL],
)
ENCRYPTED_ITEM = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
HIDDEN_THINKING = {
    "openai": [{"type": "response.output_item.done", "output_index": 0, "item": ENCRYPTED_ITEM}],
    "anthropic": [
        {"type": "content_block_start", "index": 0, "content_block": {"type": "thinking", "thinking": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "signature_delta", "signature": "sealed"}},
        {"type": "content_block_stop", "index": 0},
    ],
}


def build_json_response(body):
    return RawResponse(orjson.dumps(body), headers={"content-type": "application/json"})


def build_sse_response(*payloads):
    lines = [b"data: %s\n\n" % (event if isinstance(event, bytes) else orjson.dumps(event)) for event in payloads]
    return RawResponse(lines, headers={"content-type": "text/event-stream"})


def build_tool_call_stream(*deltas):
    return build_sse_response(
        *[{"choices": [{"delta": {"tool_calls": [{"index": 0, **delta}]}}]} for delta in deltas], b"[DONE]"
    )


def build_gemini_response(parts, **fields):
    return build_json_response({"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}], **fields})


async def does_fall_back(adapter, kind, scripted_response, prompt, streamed):
    first, fallback = await adapter.serve_provider(kind), await adapter.serve_provider("openai-compatible")
    first.enqueue(scripted_response)
    fallback.enqueue(Completion("From the fallback."))
    response = await adapter.dispatch(prompt, first, fallback, streamed=streamed)
    return list(response.answer.parts) == [pb.Part(text="From the fallback.")]


@pytest.mark.parametrize(
    "scripted_response",
    [
        build_json_response({}),
        build_json_response({"choices": [{"message": {}}], "content": [], "output": []}),
        build_sse_response(b"[DONE]"),
    ],
    ids=["empty object", "empty lists", "end marker alone"],
)
async def test_response_without_content_or_finish_reason_falls_back(adapter, kind, streamed, scripted_response):
    assert await does_fall_back(adapter, kind, scripted_response, TOOL_LOOP_PROMPT, streamed)


async def test_reasoning_only_response_falls_back(adapter, kind):
    assert await does_fall_back(adapter, kind, Completion("", thinking="Hmm."), PROMPT, streamed=False)


async def test_a_stream_that_shows_only_reasoning_ends_normally(adapter):
    server = await adapter.serve_provider("openai-compatible")
    server.enqueue(Completion("", thinking="Hmm."))
    response = await adapter.dispatch("Hi", server, streamed=True)
    assert [part.reasoning.text for part in response.answer.parts] == ["Hmm."]
    assert not response.result.HasField("failure")


@pytest.mark.parametrize("kind", HIDDEN_THINKING)
@pytest.mark.parametrize(
    "ending", [[], [{"type": "error", "error": {"type": "overloaded_error"}}]], ids=["cut", "error"]
)
async def test_reasoning_without_text_still_allows_fallback(adapter, kind, ending):
    assert await does_fall_back(
        adapter, kind, build_sse_response(*HIDDEN_THINKING[kind], *ending), PROMPT, streamed=True
    )


@pytest.mark.parametrize(
    "first_deltas",
    [
        [{"id": "c1"}, {"function": {"name": "weather", "arguments": '{"a"'}}],
        [
            {"id": "c1", "function": {"name": "", "arguments": "{"}},
            {"function": {"name": "weather", "arguments": '"a"'}},
        ],
    ],
    ids=["id first", "arguments first"],
)
async def test_tool_call_name_may_arrive_in_a_later_delta(adapter, first_deltas):
    server = await adapter.serve_provider("openai-compatible")
    server.enqueue(build_tool_call_stream(*first_deltas, {"function": {"arguments": ":1}"}}))
    response = await adapter.dispatch(PROMPT, server, streamed=True)
    assert get_tool_calls(response) == [pb.ToolCall(id="c1", name="weather", arguments_json='{"a":1}')]


async def test_tool_call_without_a_name_falls_back(adapter):
    assert await does_fall_back(
        adapter, "openai-compatible", build_tool_call_stream({"id": "c1"}), TOOL_LOOP_PROMPT, streamed=True
    )


async def test_tool_call_without_an_added_event_is_decoded(adapter):
    server = await adapter.serve_provider("openai")
    item = {"type": "function_call", "call_id": "c1", "name": "weather", "arguments": '{"a":1}'}
    delta = {"type": "response.function_call_arguments.delta", "output_index": 0, "delta": '{"a":1}'}
    server.enqueue(build_sse_response(delta, {"type": "response.completed", "response": {"output": [item]}}))
    response = await adapter.dispatch(PROMPT, server, streamed=True)
    assert get_tool_calls(response) == [pb.ToolCall(id="c1", name="weather", arguments_json='{"a":1}')]


@pytest.mark.parametrize(
    ("kind", "scripted_response"),
    [
        (
            "openai-compatible",
            build_json_response(
                {"choices": [{"message": {"content": "Twelve bytes"}}], "usage": {"prompt_tokens": 50}}
            ),
        ),
        (
            "openai-compatible",
            build_json_response(
                {"choices": [{"message": {"content": "Twelve bytes"}}], "usage": {"completion_tokens": 3}}
            ),
        ),
        (
            "openai",
            build_json_response(
                {
                    "output": [{"type": "message", "content": [{"type": "output_text", "text": "Twelve bytes"}]}],
                    "usage": {"input_tokens": 0, "output_tokens": 0},
                }
            ),
        ),
        ("gemini", build_gemini_response([{"text": "Twelve bytes"}], usageMetadata={"promptTokenCount": 50})),
    ],
    ids=["no output count", "no input count", "zeros", "no candidates count"],
)
async def test_missing_token_count_is_estimated(adapter, kind, scripted_response):
    server = await adapter.serve_provider(kind)
    server.enqueue(scripted_response)
    assert (await adapter.dispatch("Hi", server)).result.usage == pb.Usage(
        input_tokens=50, output_tokens=3, estimated=True
    )


async def test_text_signature_is_restored_on_the_same_part(adapter):
    gemini = await adapter.serve_provider("gemini")
    signed_text = {"text": "Checking.", "thoughtSignature": "dGV4dA=="}
    gemini.enqueue(build_gemini_response([signed_text, {"functionCall": {"name": "weather"}}]))
    response = await adapter.dispatch(PROMPT, gemini)
    assert get_text(response) == "Checking."
    await adapter.dispatch(build_next_prompt(PROMPT, response), gemini)
    assert gemini.requests[1].body["contents"][1]["parts"][0] == signed_text


@pytest.mark.parametrize(
    ("ingress_format", "finish"),
    [(pb.WIRE_FORMAT_MESSAGES, pb.FINISH_REASON_PAUSED), (pb.WIRE_FORMAT_CHAT, pb.FINISH_REASON_LENGTH)],
)
async def test_a_paused_turn_is_reported_as_such_to_a_caller_that_can_resume_it(
    adapter, streamed, ingress_format, finish
):
    claude = await adapter.serve_provider("anthropic")
    claude.enqueue(Completion("Searching.", finish="pause_turn"))
    response = await adapter.dispatch(
        pb.Prompt(messages=[build_user_message("Hi")], native={"format": ingress_format}), claude, streamed=streamed
    )
    assert response.answer.finish_reason == finish


async def test_nonstandard_image_media_type_is_normalized(adapter):
    claude = await adapter.serve_provider("anthropic")
    image = {"type": "image_url", "image_url": {"url": "data:image/JPG;base64,aW1hZ2U="}}
    request = ChatIngress({"messages": [{"role": "user", "content": [image]}]}, {}).request
    await adapter.dispatch(request.prompt, claude)
    assert claude.requests[0].body["messages"][0]["content"][0]["source"]["media_type"] == "image/jpeg"
