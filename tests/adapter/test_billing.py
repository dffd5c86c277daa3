"""A call's cost is the provider's bill, or is marked as an estimate with a note."""

import random
from datetime import UTC, datetime, timedelta
from decimal import ROUND_HALF_UP

import genai_prices
import orjson
import pytest
from genai_prices.data import providers

from steproute.admin.v1.config_pb2 import Provider
from steproute.common.v1 import conversation_pb2 as pb
from steproute_services.common.pricing import compute_cost, select_prices
from steproute_services.config.catalogue import compile_prices, look_up_model
from steproute_services.providers.kinds import PROVIDER_KIND
from steproute_services.wire.messages.mappings import encode_usage
from tests.harness.adapter import build_user_message, join_notes
from tests.harness.config import compile_document
from tests.providers.script import Completion, RawResponse

NOW = datetime(2027, 1, 8, 12, tzinfo=UTC)
SONNET, GPT, PERPLEXITY = "claude-sonnet-4-6", "gpt-6.1-terra", "https://api.perplexity.ai"
# $0.0075 on SONNET.
MESSAGES_USAGE = {"input_tokens": 1000, "output_tokens": 300}
# $0.0025 on GPT.
RESPONSES_USAGE = {"input_tokens": 1000, "output_tokens": 300}
CHAT_USAGE = {"prompt_tokens": 100, "completion_tokens": 100}
COMPACTION = {"type": "compaction", "input_tokens": 180_000, "output_tokens": 3500}


def get_list_prices(kind, model, url="", instant=NOW):
    return look_up_model(Provider(kind=PROVIDER_KIND.parse(kind), base_url=url), model, instant.date()).prices


def build_response(kind, model, usage, items=(), **fields):
    """Return a unary response body, and the events of the equivalent stream."""
    if kind == "anthropic":
        blocks = [*items, {"type": "text", "text": "Hi"}]
        body = {"model": model, "content": blocks, "stop_reason": "end_turn", "usage": usage}
        events = [{"type": "message_start", "message": {"model": model, "usage": usage | {"output_tokens": 1}}}]
        for index, block in enumerate(blocks):
            events.append({"type": "content_block_start", "index": index, "content_block": block})
            events.append({"type": "content_block_stop", "index": index})
        delta = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage}
        return body, [*events, delta, {"type": "message_stop"}]
    if kind == "openai":
        output = [*items, {"type": "message", "content": [{"type": "output_text", "text": "Hi"}]}]
        body = {"model": model, "status": "completed", "output": output, "usage": usage, **fields}
        events = [
            {"type": "response.output_item.done", "output_index": index, "item": item}
            for index, item in enumerate(output)
        ]
        return body, [*events, {"type": "response.completed", "response": body}]
    if kind == "gemini":
        candidate = {"content": {"parts": [{"text": "Hi"}]}, "finishReason": "STOP", **fields}
        body = {"modelVersion": model, "candidates": [candidate], "usageMetadata": usage}
        return body, [{"usageMetadata": usage}, body]
    choice = {"message": {"content": "Hi"}, "delta": {"content": "Hi"}, "finish_reason": "stop"}
    body = {"model": model, "choices": [choice], "usage": usage}
    return body, [body]


@pytest.fixture
def bill_call(adapter, streamed):
    async def dispatch_call(
        kind, model, usage, *, url="", reported=None, listed=(), prompt="Hi", prices=None, **fields
    ):
        server = await adapter.serve_provider(kind, model, prices=prices or get_list_prices(kind, model, url))
        for other_model, other_prices in listed:
            adapter.add_model(other_model, server.name, other_model, prices=other_prices)
        body, events = build_response(kind, reported or model, usage, **fields)
        frames = [b"data: " + orjson.dumps(event) + b"\n\n" for event in events]
        content_type = "text/event-stream" if streamed else "application/json"
        server.enqueue(RawResponse(frames if streamed else orjson.dumps(body), headers={"content-type": content_type}))
        response = await adapter.dispatch(prompt, server, streamed=streamed)
        assert not response.result.HasField("failure"), response.result.failure
        return response

    return dispatch_call


def assert_exact_cost(response, nano_usd):
    assert (response.result.cost_nano_usd, response.result.usage.estimated) == (nano_usd, False)


async def test_compaction_is_billed_and_listed_apart_from_the_completion(bill_call):
    usage = MESSAGES_USAGE | {"iterations": [COMPACTION, {"type": "message", **MESSAGES_USAGE}]}
    response = await bill_call("anthropic", SONNET, usage)
    assert_exact_cost(response, 7_500_000 + 540_000_000 + 52_500_000)
    assert response.result.usage.input_tokens == 181_000
    returned = encode_usage(response.result.usage)
    assert returned["input_tokens"] == 1000
    assert [entry["input_tokens"] for entry in returned["iterations"]] == [180_000, 1000]


async def test_an_advisor_is_billed_at_its_own_rates(bill_call):
    advisor = {"type": "advisor_message", "model": "claude-opus-5-6", "input_tokens": 1000, "output_tokens": 1000}
    response = await bill_call("anthropic", SONNET, MESSAGES_USAGE | {"iterations": [advisor]})
    assert_exact_cost(response, 7_500_000 + 24_000_000)


async def test_anthropic_searches_are_billed_once_and_reach_the_caller(bill_call):
    counts = {"web_search_requests": 3, "web_fetch_requests": 2}
    blocks = [{"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}] * 4
    response = await bill_call("anthropic", SONNET, MESSAGES_USAGE | {"server_tool_use": counts}, items=blocks)
    assert_exact_cost(response, 37_500_000)
    assert encode_usage(response.result.usage)["server_tool_use"] == counts


@pytest.mark.parametrize(("region", "expected"), [("us", 8_250_000), ("global", 7_500_000)])
async def test_inference_geo_adds_its_surcharge(bill_call, region, expected):
    assert_exact_cost(await bill_call("anthropic", SONNET, MESSAGES_USAGE | {"inference_geo": region}), expected)


@pytest.mark.parametrize(
    ("model", "host", "expected"),
    [(GPT, "eu.api", 2_750_000), (GPT, "us.api", 2_750_000), (GPT, "api", 2_500_000), ("gpt-4o", "eu.api", 5_500_000)],
)
async def test_regional_openai_hosts_add_a_surcharge_on_newer_models(bill_call, model, host, expected):
    # The URL only selects the list price; the call goes to the loopback provider.
    assert_exact_cost(await bill_call("openai", model, RESPONSES_USAGE, url=f"https://{host}.openai.com/v1"), expected)


async def test_openai_hosted_tool_calls_are_counted_from_the_output(bill_call):
    items = [{"type": "web_search_call", "action": {"type": action}} for action in ("search", "open_page", "search")]
    items.append({"type": "file_search_call"})
    response = await bill_call("openai", GPT, RESPONSES_USAGE, items=items, service_tier="flex")
    assert_exact_cost(response, 1_250_000 + 20_000_000 + 2_500_000)


async def test_a_request_fee_is_billed(bill_call):
    assert_exact_cost(await bill_call("openai-compatible", "sonar", CHAT_USAGE, url=PERPLEXITY), 12_200_000)


async def test_reasoning_and_citation_tokens_have_their_own_rates(bill_call):
    usage = CHAT_USAGE | {"reasoning_tokens": 1000, "citation_tokens": 500, "num_search_queries": 2}
    response = await bill_call("openai-compatible", "sonar-deep-research", usage, url=PERPLEXITY)
    assert_exact_cost(response, 1_000_000 + 3_000_000 + 1_000_000 + 10_000_000)


async def test_chat_audio_tokens_have_their_own_rates(bill_call):
    details = {"audio_tokens": 50}
    usage = CHAT_USAGE | {"prompt_tokens_details": details, "completion_tokens_details": details}
    response = await bill_call("openai-compatible", "gpt-audio", usage, url="https://api.openai.com/v1")
    assert_exact_cost(response, 50 * (2500 + 32_000 + 10_000 + 64_000))


async def test_gemini_image_tokens_and_searches_are_billed(bill_call):
    usage = {"promptTokenCount": 10, "candidatesTokenCount": 1120}
    usage["candidatesTokensDetails"] = [{"modality": "IMAGE", "tokenCount": 1120}]
    grounding = {"webSearchQueries": ["rain", "snow"]}
    response = await bill_call("gemini", "gemini-3-pro-image-preview", usage, groundingMetadata=grounding)
    assert_exact_cost(response, 20_000 + 134_400_000 + 28_000_000)


@pytest.mark.parametrize(
    ("kind", "model", "usage", "items", "expected_note"),
    [
        ("openai", GPT, RESPONSES_USAGE, [{"type": "code_interpreter_call"}], "code_executions (1)"),
        ("openai", GPT, RESPONSES_USAGE, [{"type": "image_generation_call"}], "image_generations (1)"),
        ("anthropic", SONNET, MESSAGES_USAGE | {"inference_geo": "eu"}, [], "region eu"),
        ("anthropic", SONNET, MESSAGES_USAGE | {"server_tool_use": {"map_requests": 2}}, [], "map_requests (2)"),
        ("anthropic", SONNET, MESSAGES_USAGE, [{"type": "server_tool_use", "name": "code_execution"}], "code_exec"),
    ],
)
async def test_an_unknown_price_makes_the_cost_an_estimate(bill_call, kind, model, usage, items, expected_note):
    response = await bill_call(kind, model, usage, items=items)
    assert response.result.usage.estimated
    assert expected_note in join_notes(response)


async def test_a_chat_search_that_usage_omits_is_billed(bill_call):
    native = {"format": pb.WIRE_FORMAT_CHAT, "features": ["web_search_options"]}
    prompt = pb.Prompt(messages=[build_user_message("Hi")], native=native)
    response = await bill_call("openai-compatible", GPT, CHAT_USAGE, prompt=prompt)
    assert_exact_cost(response, 600_000 + 10_000_000)


async def test_capped_response_without_usage_is_charged_for_unseen_reasoning(adapter, streamed):
    server = await adapter.serve_provider("openai-compatible", "house-reasoner")
    server.enqueue(Completion("Yes", tokens=None))
    prompt = pb.Prompt(messages=[build_user_message("Hi")], max_output_tokens=4000)
    usage = (await adapter.dispatch(prompt, server, streamed=streamed, single_charge=True)).result.usage
    assert (usage.output_tokens, usage.estimated) == (4000, True)


async def test_implausible_search_count_is_not_billed(bill_call):
    usage = MESSAGES_USAGE | {"server_tool_use": {"web_search_requests": 2**62}}
    response = await bill_call("anthropic", SONNET, usage)
    assert response.result.usage.estimated
    assert response.result.cost_nano_usd < 7_500_000


async def test_another_listed_model_is_billed_at_its_configured_price(bill_call):
    listed = [("house-large", {"rates": {"input": 10**11, "output": 10**11}})]
    response = await bill_call("openai", "gpt-6-luna", RESPONSES_USAGE, reported="house-large", listed=listed)
    assert_exact_cost(response, 130_000_000)
    assert "the provider ran house-large, so it is priced as that model" in join_notes(response)


async def test_another_catalogued_model_is_billed_at_its_list_price(bill_call):
    response = await bill_call("openai", "gpt-6-luna", RESPONSES_USAGE, reported="gpt-6.3-astra")
    assert_exact_cost(response, 20_000_000)
    assert response.result.rates.input == 8 * 10**9
    assert "gpt-6.3-astra" in join_notes(response)


@pytest.mark.parametrize(
    ("requested", "reported"),
    [
        (GPT, f"{GPT}-2026-10-01"),
        (GPT, f"openai/{GPT}"),
        (GPT, f"{GPT}-0613"),
        (GPT, f"us.openai.{GPT}-v1:0"),
        ("my-deployment", "gpt-6.3-astra"),
    ],
)
async def test_another_name_for_the_same_model_changes_nothing(bill_call, requested, reported):
    prices = get_list_prices("openai", GPT)
    response = await bill_call("openai", requested, RESPONSES_USAGE, reported=reported, prices=prices)
    assert_exact_cost(response, 2_500_000)
    assert join_notes(response) == ""


@pytest.mark.parametrize("reported", ["mystery-1", f"{GPT}-ultra", f"{GPT}-2", f"super{GPT}"])
async def test_an_unknown_model_makes_the_cost_an_estimate(bill_call, reported):
    response = await bill_call("openai", GPT, RESPONSES_USAGE, reported=reported)
    assert (response.result.cost_nano_usd, response.result.usage.estimated) == (2_500_000, True)
    assert f"{reported}, whose price is unknown" in join_notes(response)


@pytest.mark.parametrize(
    ("reported_cost", "expected"),
    [(0.5, 500_000_000), (0.0075, 7_500_000), (0.001, 7_500_000), ("free", 7_500_000), (1e300, 7_500_000)],
)
async def test_higher_reported_cost_is_charged(bill_call, reported_cost, expected):
    usage = {"prompt_tokens": 1000, "completion_tokens": 300, "cost": reported_cost}
    response = await bill_call("openai-compatible", SONNET, usage, prices=get_list_prices("anthropic", SONNET))
    assert response.result.cost_nano_usd == expected
    assert response.result.usage.estimated == ("usage.cost" in join_notes(response)) == (expected > 7_500_000)


@pytest.mark.parametrize(("hour", "expected"), [(0, 150_000_600), (1, 300_001_200), (4, 150_000_600)])
async def test_the_time_of_day_selects_the_price(bill_call, monkeypatch, hour, expected):
    monkeypatch.setattr("steproute_services.adapter.billing.time", NOW.replace(hour=hour).timestamp)
    usage = {"prompt_tokens": 1_000_000, "completion_tokens": 1}
    response = await bill_call("openai-compatible", "deepseek-v4-flash", usage, url="https://api.deepseek.com")
    assert_exact_cost(response, expected)


def test_configured_token_prices_keep_the_listed_fees():
    model = {"name": SONNET, "provider": "anthropic", "usd_per_mtok": {"input": "1", "output": "1"}}
    workspace = {"name": "acme", "providers": [{"name": "anthropic", "kind": "anthropic"}], "models": [model]}
    prices = compile_document({"workspaces": [workspace]}).workspaces[0].models[0].prices
    usage = pb.Usage(input_tokens=1000, details={"unit_counts": {"web_searches": 1}, "region": "us"})
    assert compute_cost(prices, usage) == 1_100_000 + 10_000_000


def generate_counts(generator):
    """Consistent counts under the names of `genai_prices.Usage`."""
    scale = generator.choice([10, 1000, 100_000])

    def draw_count(limit=scale):
        return generator.choice([0, generator.randrange(limit)])

    counts = {"cache_write_1h_tokens": draw_count(), "cache_read_tokens": draw_count(), "input_tokens": draw_count()}
    counts["cache_write_tokens"] = counts["cache_write_1h_tokens"] + draw_count()
    for modality in ("audio", "image", "video"):
        cached, uncached = draw_count(), draw_count()
        counts |= {f"cache_{modality}_read_tokens": cached, f"input_{modality}_tokens": cached + uncached}
        counts["cache_read_tokens"] += cached
        counts["input_tokens"] += uncached
    counts["input_tokens"] += counts["cache_read_tokens"] + counts["cache_write_tokens"]
    outputs = {f"output_{name}_tokens": draw_count() for name in ("audio", "image", "video", "reasoning", "citation")}
    counts |= outputs | {"output_tokens": sum(outputs.values()) + draw_count()}
    return counts | {"web_searches": draw_count(9), "storage_searches": draw_count(9)}


def test_costs_equal_genai_prices_for_the_whole_catalogue():
    generator, compared_count = random.Random(12), 0
    for vendor in providers:
        for model in vendor.models:
            instant = NOW - timedelta(seconds=generator.randrange(400 * 86_400))
            prices = compile_prices(model, vendor.id, instant.date(), embedding=False)
            for tier in ["", "", *sorted(prices.service_tiers)] if prices else ():
                counts = generate_counts(generator)
                if vendor.id == "openai":
                    counts["cache_write_1h_tokens"] = 0  # the catalogue lacks this rate
                bill = model.calc_price(
                    genai_prices.Usage(**counts),
                    vendor,
                    genai_request_timestamp=instant,
                    price_context={"service_tier": tier, "speed": tier} if tier else None,
                )
                usage = pb.Usage(
                    long_cache_write_tokens=counts.pop("cache_write_1h_tokens"),
                    reasoning_tokens=counts.pop("output_reasoning_tokens"),
                    **{name: counts.pop(name) for name in pb.Usage.DESCRIPTOR.fields_by_name if name in counts},
                    details={"unit_counts": counts, "service_tier": tier},
                )
                expected = bill.total_price.scaleb(9).to_integral_value(ROUND_HALF_UP)
                actual = compute_cost(select_prices(prices, instant.timestamp()), usage)
                # A few list prices have fractions of a nano-dollar per million tokens.
                assert abs(actual - expected) <= 1, (vendor.id, model.id, tier, instant)
                compared_count += 1
    assert compared_count > 4000
