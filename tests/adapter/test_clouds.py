"""What is particular to Azure, Bedrock and Vertex. `test_behaviour.py` has what they share with every provider."""

import orjson
import pytest

from steproute.adapter.v1.adapter_pb2 import ListCatalogueRequest
from steproute.common.v1 import conversation_pb2 as pb
from steproute.common.v1 import errors_pb2 as errors
from steproute.common.v1.labels_pb2 import CAPABILITY_VISION
from tests.harness.adapter import (
    HOSTED_MODELS,
    WEATHER_TOOL,
    build_assistant_message,
    build_next_prompt,
    build_system_message,
    build_tool_call,
    build_tool_result,
    build_user_message,
    dump_request_body,
    get_text,
    get_tool_calls,
    join_notes,
)
from tests.providers import CLOUD_KINDS, Completion, ErrorResponse, FunctionCall, RawResponse, TokenUsage

NOVA = "us.amazon.nova-2-lite-v1:0"
LLAMA = "us.meta.llama4-scout-17b-instruct-v1:0"
BEDROCK_CLAUDE = "global.anthropic.claude-haiku-5-5"
TOOL_LOOP = [build_user_message("Rain?"), build_assistant_message(build_tool_call("a")), build_tool_result("a")]


def build_aws_error(status, name, message):
    return ErrorResponse(status, message, headers={"x-amzn-errortype": f"{name}:http://internal.amazon.com/"})


@pytest.mark.parametrize(("kind", "model"), HOSTED_MODELS)
async def test_cache_reads_are_counted_and_priced_as_the_requested_model(adapter, kind, model, streamed):
    server = await adapter.serve_provider(kind, model)
    server.enqueue(Completion(tokens=TokenUsage(1000, 10, cache_read=600)))
    response = await adapter.dispatch("Hi", server, streamed=streamed)
    assert response.result.cost_nano_usd == 400 * 3_000 + 600 * 300 + 10 * 15_000
    assert (response.result.usage.estimated, response.result.notes) == (False, [])


@pytest.mark.parametrize(
    ("kind", "error", "remedy"),
    [
        ("azure", ErrorResponse(404, "The API deployment does not exist.", "DeploymentNotFound"), "set upstream_id"),
        ("azure", ErrorResponse(400, "Unknown model: x", "unknown_model"), "set upstream_id"),
        ("azure", ErrorResponse(400, "It does not work with the model.", "OperationNotSupported"), "set base_model"),
        ("azure", ErrorResponse(401, "Access token is missing, invalid or expired."), "check token_scope"),
        ("azure", ErrorResponse(401, "The principal has no access.", "PermissionDenied"), "give the identity the role"),
        ("bedrock", build_aws_error(403, "ExpiredTokenException", "It is expired"), "renew the AWS session"),
        ("bedrock", build_aws_error(403, "UnrecognizedClientException", "Invalid"), "has enabled the region"),
        ("bedrock", build_aws_error(403, "AccessDeniedException", "Not authorized"), "allow bedrock:InvokeModel"),
        ("bedrock", ErrorResponse(400, "The provided model identifier is invalid."), "check region and upstream_id"),
        ("bedrock", ErrorResponse(400, "Invocation with on-demand throughput isn't supported."), "prefix such as"),
        ("bedrock", ErrorResponse(400, "Input is too long for requested model."), "context window"),
        ("bedrock", ErrorResponse(400, "This model doesn't support tool use."), "capabilities or quirks"),
        ("bedrock", build_aws_error(424, "ModelErrorException", "Bad output"), "the model failed"),
        ("vertex", ErrorResponse(401, "Request had invalid authentication credentials."), "renew the Application"),
        ("vertex", ErrorResponse(403, "Permission denied on resource project x."), "check project"),
        ("vertex", ErrorResponse(404, "Publisher Model `projects/x/models/y` was not found."), "check region"),
        ("vertex", ErrorResponse(400, "Publisher Model `y` is not servable in region us-east1."), "check region"),
        ("vertex", RawResponse(b"<!DOCTYPE html><title>Error 404</title>", 404), "check region"),
    ],
)
async def test_a_cloud_error_names_the_remedy_and_falls_back(adapter, kind, error, remedy):
    server, fallback = await adapter.serve_provider(kind), await adapter.serve_provider("openai-compatible")
    server.enqueue(error)
    response = await adapter.dispatch("Hi", server, fallback)
    assert remedy in response.result.attempts[0].failure.message
    assert response.result.target.model == fallback.name


@pytest.mark.parametrize("kind", CLOUD_KINDS)
async def test_an_invalid_request_is_not_sent_to_a_fallback(adapter, kind):
    server, fallback = await adapter.serve_provider(kind), await adapter.serve_provider("openai-compatible")
    server.enqueue(ErrorResponse(400, "The prompt was filtered.", "content_filter"))
    response = await adapter.dispatch("Hi", server, fallback)
    assert (response.result.failure.reason, fallback.requests) == (errors.ERROR_REASON_PROVIDER_REJECTED, [])


@pytest.mark.parametrize("kind", CLOUD_KINDS)
async def test_a_rejected_key_is_reported_without_the_key(adapter, kind):
    server = await adapter.serve_provider(kind, key="another-key-0123456789")
    message = (await adapter.dispatch("Hi", server)).result.failure.message
    assert "the credential" in message
    assert "another-key" not in message


async def test_an_unreachable_region_names_the_setting(adapter, unused_tcp_port):
    adapter.connect_provider("aws", "bedrock", f"http://127.0.0.1:{unused_tcp_port}", "key", region="xx-north-9")
    fallback = await adapter.serve_provider("openai-compatible")
    response = await adapter.dispatch("Hi", adapter.add_model("nova", "aws", NOVA), fallback)
    assert "offered in the provider's region" in response.result.attempts[0].failure.message
    assert response.result.target.model == fallback.name


@pytest.mark.parametrize("model", [NOVA, BEDROCK_CLAUDE])
@pytest.mark.parametrize(
    ("status", "expected_reason"),
    [(429, errors.ERROR_REASON_PROVIDER_RATE_LIMITED), (424, errors.ERROR_REASON_PROVIDER_FAILED)],
)
async def test_an_error_frame_falls_back_only_before_content(adapter, model, status, expected_reason):
    server, fallback = await adapter.serve_provider("bedrock", model), await adapter.serve_provider("openai-compatible")
    server.enqueue(Completion("", then=ErrorResponse(status)), Completion("Partial text", then=ErrorResponse(status)))
    early = await adapter.dispatch("Hi", server, fallback, streamed=True)
    assert (early.result.attempts[0].failure.reason, early.result.target.model) == (expected_reason, fallback.name)
    late = await adapter.dispatch("Hi", server, fallback, streamed=True)
    assert (get_text(late), late.result.failure.reason) == ("Partial text", expected_reason)


@pytest.mark.parametrize(
    "response",
    [Completion("", then="cut"), Completion("", finish="malformed_tool_use"), RawResponse([b"data: {}\n\n" * 3])],
    ids=["truncated", "malformed call", "not frames"],
)
async def test_a_broken_converse_stream_falls_back(adapter, response):
    server, fallback = await adapter.serve_provider("bedrock", NOVA), await adapter.serve_provider("openai-compatible")
    server.enqueue(response)
    assert (await adapter.dispatch("Hi", server, fallback, streamed=True)).result.target.model == fallback.name


@pytest.mark.parametrize(
    ("kind", "model"), [("bedrock", NOVA), ("bedrock", BEDROCK_CLAUDE), ("vertex", "claude-opus-5")]
)
async def test_an_image_url_goes_to_a_provider_that_fetches_it(adapter, kind, model):
    server, fallback = await adapter.serve_provider(kind, model), await adapter.serve_provider("openai-compatible")
    prompt = pb.Prompt(messages=[{"role": pb.ROLE_USER, "parts": [{"image": {"url": "https://example.com/a.png"}}]}])
    response = await adapter.dispatch(prompt, server, fallback)
    assert (server.requests, response.result.target.model) == ([], fallback.name)


@pytest.mark.parametrize(
    ("kind", "model"), [("bedrock", NOVA), ("bedrock", BEDROCK_CLAUDE), ("vertex", "claude-opus-5-6")]
)
async def test_reasoning_state_returns_to_its_issuer(adapter, kind, model, streamed):
    server = await adapter.serve_provider(kind, model)
    server.enqueue(Completion("", [FunctionCall("weather", {"city": "Oslo"})], thinking="Look it up first."))
    prompt = pb.Prompt(messages=[build_user_message("Rain?")], tools=[WEATHER_TOOL])
    first = await adapter.dispatch(prompt, server, streamed=streamed, thinking="high")
    await adapter.dispatch(build_next_prompt(prompt, first), server, thinking="high")
    assert "Look it up first." in dump_request_body(server)


async def test_an_older_claude_on_bedrock_gets_the_prompts_cache_marker_on_its_last_block(adapter):
    server = await adapter.serve_provider("bedrock", "us.anthropic.claude-haiku-4-5-20251001-v1:0")
    await adapter.dispatch(pb.Prompt(messages=[build_user_message("Hi")], cache={}), server)
    assert server.requests[0].body["messages"][0]["content"][0]["cache_control"] == {"type": "ephemeral"}


@pytest.mark.parametrize(("model", "expected_count"), [(NOVA, 4), (LLAMA, 0)])
async def test_converse_gets_at_most_four_cache_points(adapter, model, expected_count):
    server = await adapter.serve_provider("bedrock", model)
    parts = [{"text": f"Part {index}", "cache": {}} for index in range(6)]
    await adapter.dispatch(pb.Prompt(messages=[{"role": pb.ROLE_USER, "parts": parts}], cache={}), server)
    assert dump_request_body(server).count("cachePoint") == expected_count


@pytest.mark.parametrize("model", [NOVA, LLAMA])
@pytest.mark.parametrize(
    "fields",
    [
        {"messages": TOOL_LOOP},
        {"messages": TOOL_LOOP, "tools": [WEATHER_TOOL], "tool_choice": {"mode": pb.TOOL_MODE_NONE}},
        {"messages": [*TOOL_LOOP, build_user_message("And?")], "tools": [WEATHER_TOOL]},
        {"messages": [*TOOL_LOOP[:2], build_tool_result("a", " ", is_error=True)], "tools": [WEATHER_TOOL]},
        {"messages": TOOL_LOOP[:1], "tools": [WEATHER_TOOL], "tool_choice": {"mode": pb.TOOL_MODE_REQUIRED}},
        {"messages": [build_system_message("Be brief.")], "temperature": 2, "stop": ["x"]},
        {"messages": [build_assistant_message("Hello."), build_user_message(" ")]},
        {"messages": [{"role": pb.ROLE_USER, "parts": [{"document": {"base64": "JVBERg==", "name": "a.pdf"}}] * 2}]},
    ],
    ids=["no tools", "none", "text after result", "blank result", "required", "system only", "assistant only", "pdf"],
)
async def test_converse_accepts_conversations_that_other_formats_allow(adapter, model, fields):
    server = await adapter.serve_provider("bedrock", model)
    assert get_text(await adapter.dispatch(pb.Prompt(**fields), server, thinking="low")) == Completion().text


async def test_converse_keeps_one_call_if_the_caller_allows_only_one(adapter, streamed):
    server = await adapter.serve_provider("bedrock", NOVA)
    server.enqueue(Completion("", [FunctionCall("weather", {"city": city}) for city in ("Oslo", "Lima")]))
    prompt = pb.Prompt(messages=TOOL_LOOP[:1], tools=[WEATHER_TOOL], tool_choice={"single_call": True})
    response = await adapter.dispatch(prompt, server, streamed=streamed)
    assert [orjson.loads(call.arguments_json) for call in get_tool_calls(response)] == [{"city": "Oslo"}]
    assert "calls after the first" in join_notes(response)


async def test_vertex_priority_traffic_is_priced_as_that_tier(adapter):
    prices = {"rates": {"input": 10**9}, "service_tiers": {"priority": {"rates": {"input": 2 * 10**9}}}}
    server = await adapter.serve_provider("vertex", prices=prices)
    usage = {"promptTokenCount": 100, "candidatesTokenCount": 1, "trafficType": "ON_DEMAND_PRIORITY"}
    body = {"candidates": [{"content": {"parts": [{"text": "Hi"}]}, "finishReason": "STOP"}], "usageMetadata": usage}
    server.enqueue(RawResponse(orjson.dumps(body)))
    assert (await adapter.dispatch("Hi", server)).result.cost_nano_usd == 100 * 2_000


async def test_a_requested_release_does_not_replace_a_deployment_name(adapter):
    server = await adapter.serve_provider("azure", "gpt-6-luna")
    await adapter.dispatch("Hi", server, release="gpt-6-luna-2026-09-22")
    assert server.requests[0].model == "gpt-6-luna"


@pytest.mark.parametrize(
    ("kind", "usable_ids", "other_ids"),
    [
        ("azure", ["gpt-6-luna"], []),
        (
            "bedrock",
            ["amazon.nova-lite-v1:0", BEDROCK_CLAUDE, NOVA],
            ["anthropic.claude-haiku-5-5", "amazon.titan-embed-text-v2:0", "us.cohere.embed-v4:0"],
        ),
        ("vertex", ["gemini-helium", "gemini-4-neon", "claude-opus-5-6"], ["imagen-4", "gemini-embedding-2"]),
    ],
)
async def test_the_catalogue_lists_the_ids_that_can_be_called(adapter, kind, usable_ids, other_ids):
    server = await adapter.serve_provider(kind)
    server.catalogue = [*other_ids, *usable_ids]
    listing = await adapter.node.peers.adapter.ListCatalogue(ListCatalogueRequest(provider=server.provider))
    assert [model.upstream_id for model in listing.models] == usable_ids
    assert kind != "bedrock" or CAPABILITY_VISION in listing.models[0].capabilities
