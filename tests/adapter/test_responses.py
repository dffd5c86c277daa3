"""Decoding of responses: tool calls, finish reasons, usage and cost."""

import base64
import struct
from datetime import date

import orjson
import pytest

from steproute.admin.v1.config_pb2 import Provider
from steproute.common.v1 import conversation_pb2 as pb
from steproute.common.v1 import errors_pb2 as errors
from steproute_services.config.catalogue import look_up_model
from steproute_services.providers.kinds import PROVIDER_KIND
from tests.harness.adapter import WEATHER_TOOL, build_user_message, get_text, get_tool_calls, join_notes
from tests.providers import Completion, FunctionCall, RawResponse, TokenUsage

WITH_TOOLS = pb.Prompt(messages=[build_user_message("Hi")], tools=[WEATHER_TOOL])


def build_chat_stream(*deltas, finish="stop"):
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas] + [{"choices": [{"finish_reason": finish}]}]
    return RawResponse(b"".join(b"data: %b\n\n" % orjson.dumps(chunk) for chunk in chunks) + b"data: [DONE]\n\n")


async def test_merged_stream_equals_the_unary_response(adapter, kind):
    server = await adapter.serve_provider(kind)
    completion_text = "Lines\u2028and\u2029paragraphs\x85stay, \U0001f600 too."
    server.respond = lambda request: Completion(
        completion_text, [FunctionCall("weather", {"city": "Oslo"}, "a"), FunctionCall("weather", {}, "b")]
    )
    plain, merged = (
        await adapter.dispatch(WITH_TOOLS, server),
        await adapter.dispatch(WITH_TOOLS, server, streamed=True),
    )
    assert (plain.answer, plain.result.usage) == (merged.answer, merged.result.usage)
    assert [part.WhichOneof("content") for part in plain.answer.parts] == ["text", "tool_call", "tool_call"]
    assert (get_text(plain), [tool_call.arguments_json for tool_call in get_tool_calls(plain)]) == (
        completion_text,
        ['{"city":"Oslo"}', "{}"],
    )


async def test_a_streams_parts_are_numbered_in_order_and_each_call_is_named_once(adapter, kind):
    server = await adapter.serve_provider(kind)
    server.enqueue(
        Completion(
            "Text first.", [FunctionCall("weather", {"city": "Oslo"}), FunctionCall("weather", {"city": "Lima"})], "Hm."
        )
    )
    async with adapter.open_stream(WITH_TOOLS, server) as events:
        deltas = [delta async for event in events for delta in event.deltas]
    indexes = [delta.index for delta in deltas]
    assert (indexes, set(indexes)) == (sorted(indexes), set(range(indexes[-1] + 1)))
    assert sum(bool(delta.part.tool_call.name) for delta in deltas) == 2


@pytest.mark.parametrize(
    ("finish", "with_call", "expected"),
    [
        ("length", True, pb.FINISH_REASON_LENGTH),
        ("filtered", False, pb.FINISH_REASON_FILTERED),
        ("normal", True, pb.FINISH_REASON_TOOL_CALLS),
        ("normal", False, pb.FINISH_REASON_STOP),
    ],
)
async def test_finish_reason_is_mapped(adapter, kind, streamed, finish, with_call, expected):
    server = await adapter.serve_provider(kind)
    if finish == "normal":
        finish = {"openai-compatible": "stop", "openai": "completed", "anthropic": "end_turn", "gemini": "STOP"}[kind]
    server.enqueue(Completion("Some.", [FunctionCall("weather")] * with_call, finish=finish))
    assert (await adapter.dispatch(WITH_TOOLS, server, streamed=streamed)).answer.finish_reason == expected


@pytest.mark.parametrize("indexes", [(0, 1, 0, 1), (None, None, None, None), (0, 0, 0, 0)])
@pytest.mark.parametrize("finish", ["stop", None])
async def test_tool_calls_are_decoded_with_repeated_or_missing_indexes(adapter, indexes, finish):
    def build_first_delta(call_id):
        return {"id": call_id, "function": {"name": "weather", "arguments": '{"city":'}}

    last_deltas = [{"function": {"arguments": f'"{city}"}}'}} for city in ("Oslo", "Lima")]
    interleaved = indexes[1] == 1
    call_deltas = (
        [build_first_delta("a"), build_first_delta("b"), *last_deltas]
        if interleaved
        else [build_first_delta("a"), last_deltas[0], build_first_delta("b"), last_deltas[1]]
    )
    server = await adapter.serve_provider("openai-compatible")
    deltas = [
        {"tool_calls": [call_delta | {"index": index}]} for call_delta, index in zip(call_deltas, indexes, strict=True)
    ]
    server.enqueue(build_chat_stream(*deltas, finish=finish))
    response = await adapter.dispatch(WITH_TOOLS, server, streamed=True)
    assert [
        (tool_call.id, orjson.loads(tool_call.arguments_json)["city"]) for tool_call in get_tool_calls(response)
    ] == [
        ("a", "Oslo"),
        ("b", "Lima"),
    ]
    assert response.answer.finish_reason == pb.FINISH_REASON_TOOL_CALLS


async def test_unsupported_stop_sequences_are_applied_locally(adapter, streamed):
    gpt = await adapter.serve_provider("openai")
    gpt.enqueue(Completion("Action: look\nObservation: made up", [FunctionCall("weather")]))
    response = await adapter.dispatch(
        pb.Prompt(messages=[build_user_message("Hi")], stop=["\nObservation:"]), gpt, streamed=streamed
    )
    parts = [{"text": "Action: look"}]
    assert response.answer == pb.Answer(
        parts=parts, finish_reason=pb.FINISH_REASON_STOP, stop_sequence="\nObservation:"
    )


async def test_oversized_local_stop_sequences_are_rejected(adapter):
    response = await adapter.dispatch(
        pb.Prompt(messages=[build_user_message("Hi")], stop=["x" * 5_000]), await adapter.serve_provider("openai")
    )
    assert response.result.failure.reason == errors.ERROR_REASON_UNSUPPORTED_FEATURE


async def test_single_call_drops_geminis_extra_tool_calls(adapter, streamed):
    gemini = await adapter.serve_provider("gemini")
    gemini.enqueue(Completion("", [FunctionCall("weather"), FunctionCall("weather")]))
    request_prompt = pb.Prompt(
        messages=[build_user_message("Hi")], tools=[WEATHER_TOOL], tool_choice={"single_call": True}
    )
    response = await adapter.dispatch(request_prompt, gemini, streamed=streamed)
    assert (len(get_tool_calls(response)), "left out" in join_notes(response)) == (1, True)


@pytest.mark.parametrize(
    ("tokens", "cost"),
    [
        (TokenUsage(12_307, 550, cache_write=12_304), 54_399_000),
        (TokenUsage(2_459, 10, cache_read=2_455), 4 * 3_000 + 2_455 * 300 + 10 * 15_000),
        (TokenUsage(100, 900, reasoning=850), 100 * 3_000 + 900 * 15_000),
    ],
    ids=["cache write", "cache read", "reasoning"],
)
async def test_each_token_is_priced_once_in_its_class(adapter, kind, streamed, tokens, cost):
    server = await adapter.serve_provider(kind)
    server.enqueue(Completion(tokens=tokens))
    result = (await adapter.dispatch("Hi", server, streamed=streamed)).result
    if kind == "gemini" and tokens.cache_write:
        cost = 12_307 * 3_000 + 550 * 15_000  # it has no such class
    assert (result.cost_nano_usd, result.usage.reasoning_tokens) == (cost, tokens.reasoning)
    assert not result.usage.estimated


@pytest.mark.parametrize(
    ("kind", "model", "tokens", "cost"),
    [
        ("openai", "gpt-6.1-terra", TokenUsage(272_000, 1_000, cache_write=2_000), 270_000_000 + 2_500_000 + 5_000_000),
        (
            "openai",
            "gpt-6.1-terra",
            TokenUsage(300_000, 1_000, 100_000, 2_000),
            396_000_000 + 10**7 + 5 * 10**6 + 7_500_000,
        ),
        ("anthropic", "claude-haiku-5-5", TokenUsage(100_000, 1_000), 10_500_000),
        ("anthropic", "claude-haiku-5-5", TokenUsage(100_001, 1_000), 52_500_500),
        ("anthropic", "claude-haiku-5-5", TokenUsage(101_000, 0, cache_write=5_000), 48_000_000 + 3_125_000),
        ("anthropic", "claude-sonnet-4-5", TokenUsage(205_000, 0, cache_write=5_000), 1_200_000_000 + 37_500_000),
    ],
)
async def test_total_input_tokens_select_the_price_tier(adapter, streamed, kind, model, tokens, cost):
    prices = look_up_model(Provider(kind=PROVIDER_KIND.parse(kind)), model, date(2027, 1, 4)).prices
    server = await adapter.serve_provider(kind, model, prices=prices)
    server.enqueue(Completion(tokens=tokens))
    assert (await adapter.dispatch("Hi", server, streamed=streamed)).result.cost_nano_usd == cost


async def test_missing_usage_is_estimated_and_an_unknown_price_is_not_zero(adapter, kind, streamed):
    server = await adapter.serve_provider(kind, prices=None)
    server.enqueue(Completion("Twelve bytes", tokens=None))
    result = (await adapter.dispatch("Hi", server, streamed=streamed)).result
    assert result.usage == pb.Usage(input_tokens=50, output_tokens=3, estimated=True)
    assert not result.HasField("cost_nano_usd")


@pytest.mark.parametrize("kind", ["openai-compatible", "openai", "gemini"])
@pytest.mark.parametrize("encoding", ["float", "base64"])
async def test_embeddings_are_returned_in_the_requested_encoding(adapter, kind, encoding):
    server = await adapter.serve_provider(kind, "an-embedder", embedding=True)
    native = {"format": pb.WIRE_FORMAT_EMBEDDINGS, "fields_json": f'{{"dimensions":2,"encoding_format":"{encoding}"}}'}
    response = await adapter.dispatch(
        pb.Prompt(messages=[build_user_message("one"), build_user_message("three")], native=native), server
    )
    vectors = [vector["embedding"] for vector in orjson.loads(response.answer.parts[0].native_block.json)]
    if encoding == "base64":
        vectors = [list(struct.unpack("<2f", base64.b64decode(vector))) for vector in vectors]
    assert vectors == [[3, 0.5], [5, 0.5]]
    assert response.result.cost_nano_usd == (50 if kind == "gemini" else 7) * 3_000
    assert (await adapter.dispatch("Hi", server)).result.failure.reason == errors.ERROR_REASON_INVALID_REQUEST


@pytest.mark.parametrize(
    ("tier", "capped", "cost"),
    [("priority", False, 40_000), ("priority", True, 20_000), ("flex", True, 10_000), ("auto", False, 20_000)],
)
async def test_service_tier_is_priced_and_capped_call_gets_no_premium_tier(adapter, streamed, tier, capped, cost):
    prices = look_up_model(Provider(kind=PROVIDER_KIND.parse("openai")), "gpt-6-luna", date(2027, 1, 4)).prices
    native = {"format": pb.WIRE_FORMAT_RESPONSES, "fields_json": f'{{"service_tier":"{tier}"}}'}
    request_prompt, gpt = (
        pb.Prompt(messages=[build_user_message("Hi")], native=native),
        await adapter.serve_provider("openai", prices=prices),
    )
    result = (await adapter.dispatch(request_prompt, gpt, streamed=streamed, single_charge=capped)).result
    assert (result.cost_nano_usd, result.usage.estimated) == (cost, False)
