"""The compatible hosts' deviations. Every provider's `base_url` is a loopback server."""

from typing import get_args

import pytest
from openai.types.responses import ResponseError

from steproute.admin.v1.admin_pb2 import ListCatalogueRequest
from steproute.admin.v1.admin_pb2_grpc import AdminServiceStub
from steproute.common.v1 import conversation_pb2 as pb
from steproute.common.v1.errors_pb2 import ERROR_REASON_PROVIDER_REJECTED
from steproute_services.providers.hosts import HOSTS
from steproute_services.wire.egress.errors import ErrorCause, parse_in_band_error
from tests.adapter.test_nonstandard_responses import PROMPT, build_json_response, build_sse_response, does_fall_back
from tests.harness import start_mesh
from tests.harness.adapter import (
    WEATHER_TOOL,
    build_assistant_message,
    build_next_prompt,
    build_tool_call,
    build_tool_result,
    build_user_message,
    get_text,
    join_notes,
)
from tests.providers import Completion, ErrorResponse, run_provider

TOOL_CALL = {"index": 0, "id": "abcdefghi", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
REASONING_PROMPT = pb.Prompt(
    messages=[
        build_user_message("Hi"),
        build_assistant_message(
            pb.Part(reasoning={"text": "Check.", "format": pb.WIRE_FORMAT_CHAT}), build_tool_call("a")
        ),
        build_tool_result("a"),
    ],
    tools=[WEATHER_TOOL],
)


async def serve_host(adapter, host_name, upstream_id="house-8b"):
    server = await adapter.serve_provider("openai-compatible")
    server.provider.host = host_name
    server.name = adapter.add_model(f"{server.name}-model", server.name, upstream_id)
    return server


def get_reasoning_fields(server):
    return {name: value for name, value in server.requests[-1].body["messages"][1].items() if "reasoning" in name}


async def test_every_host_serves_a_call_with_its_usual_variable(tmp_path, monkeypatch):
    for host in HOSTS.values():
        if not host.is_self_hosted:
            monkeypatch.setenv(host.api_key_variable, f"key-of-{host.name}")
    async with run_provider("openai-compatible") as server:
        workspace = {
            "name": "acme",
            "keys": [{"name": "root", "role": "operator"}],
            "providers": [server.build_config(name, kind=name) for name in HOSTS],
            "models": [{"name": f"model-{name}", "provider": name} for name in HOSTS],
        }
        async with start_mesh({"workspaces": [workspace]}, tmp_path) as running:
            for name, host in HOSTS.items():
                assert (await running.post_chat("Hi", f"model-{name}")).status_code == 200
                expected_header = None if host.is_self_hosted else f"Bearer key-of-{name}"
                assert server.requests[-1].headers.get("authorization") == expected_header

            body = {"model": "model-mistral", "messages": [{"role": "user", "content": "Hi"}], "stream": True}
            await running.http.post("/v1/chat/completions", json=body | {"seed": 7, "top_k": 5, "store": False})
            assert server.requests[-1].body == body | {"random_seed": 7}

            bare_array = [{"id": "chat-a", "type": "chat", "context_length": 8192}, {"id": "flux", "type": "image"}]
            server.enqueue(build_json_response(bare_array))
            listed = await running.create_stub(AdminServiceStub).ListCatalogue(
                ListCatalogueRequest(provider="together")
            )
            assert [(offer.model.upstream_id, offer.model.context_window) for offer in listed.offers] == [
                ("chat-a", 8192)
            ]


@pytest.mark.parametrize("keep_reasoning", [False, True])
@pytest.mark.parametrize(
    ("host_name", "field"),
    [("", "reasoning"), ("", "reasoning_content"), ("groq", "reasoning"), ("ollama", "reasoning_content")],
)
async def test_reasoning_returns_in_the_field_that_it_arrived_in(adapter, streamed, host_name, field, keep_reasoning):
    server, message = await serve_host(adapter, host_name), {field: "Check.", "tool_calls": [TOOL_CALL]}
    server.enqueue(
        build_sse_response({"choices": [{"delta": message, "finish_reason": "tool_calls"}]}, b"[DONE]")
        if streamed
        else build_json_response({"choices": [{"message": message, "finish_reason": "tool_calls"}]})
    )
    response = await adapter.dispatch(PROMPT, server, streamed=streamed)
    await adapter.dispatch(build_next_prompt(PROMPT, response, keep_reasoning=keep_reasoning), server)
    assert get_reasoning_fields(server) == {field: "Check."}


@pytest.mark.parametrize(
    ("host_name", "expected_fields"),
    [("groq", {"reasoning": "Check."}), ("cerebras", {"reasoning": "Check."}), ("mistral", {})],
)
async def test_a_clients_own_reasoning_gets_the_hosts_field(adapter, host_name, expected_fields):
    await adapter.dispatch(REASONING_PROMPT, server := await serve_host(adapter, host_name, "zai-glm-5-3"))
    assert get_reasoning_fields(server) == expected_fields


async def test_rejected_reasoning_is_retried_without_it(adapter):
    server = await serve_host(adapter, "")
    server.enqueue(ErrorResponse(400, "'messages.1' : property 'reasoning_content' is unsupported"), Completion("Ok."))
    assert get_text(await adapter.dispatch(REASONING_PROMPT, server)) == "Ok."
    assert get_reasoning_fields(server) == {}


async def test_deepseek_gets_a_schema_in_the_prompt(adapter):
    server, schema = await serve_host(adapter, "deepseek", "deepseek-v4-pro"), '{"type":"object"}'
    response = await adapter.dispatch(pb.Prompt(messages=PROMPT.messages, json_output={"schema_json": schema}), server)
    body = server.requests[0].body
    assert body["response_format"] == {"type": "json_object"}
    assert schema in body["messages"][0]["content"]
    assert "requested in the prompt" in join_notes(response)


@pytest.mark.parametrize("thinking", [None, "high"])
@pytest.mark.parametrize(
    ("host_name", "upstream_id", "is_forced"),
    [("deepseek", "deepseek-v4-pro", True), ("deepseek", "deepseek-reasoner", False), ("ollama", "llama4", False)],
)
async def test_a_tool_is_forced_only_where_it_is_accepted(adapter, host_name, upstream_id, is_forced, thinking):
    server = await serve_host(adapter, host_name, upstream_id)
    prompt = pb.Prompt(messages=PROMPT.messages, tools=[WEATHER_TOOL], tool_choice={"name": "weather"})
    await adapter.dispatch(prompt, server, thinking=thinking)
    body = server.requests[0].body
    assert ("tool_choice" in body, body.get("reasoning_effort")) == (is_forced, "none" if is_forced else thinking)
    assert ("a call of the tool weather" in body["messages"][0]["content"]) != is_forced


@pytest.mark.parametrize("code", ["tool_use_failed", "json_validate_failed", "output_parse_failed"])
async def test_an_invalid_generation_falls_back(adapter, streamed, code):
    error = ErrorResponse(400, "Failed to call a function.", code)
    response = Completion("", then=error) if streamed else error
    assert await does_fall_back(adapter, "openai-compatible", response, PROMPT, streamed)


@pytest.mark.parametrize("code", get_args(ResponseError.model_fields["code"].annotation))
def test_each_failure_code_of_the_sdk_blames_the_right_party(code):
    server_causes = {
        "server_error": ErrorCause.UNAVAILABLE,
        "vector_store_timeout": ErrorCause.UNAVAILABLE,
        "rate_limit_exceeded": ErrorCause.RATE_LIMITED,
    }
    assert parse_in_band_error({"code": code}).cause is server_causes.get(code, ErrorCause.REJECTED)


async def test_a_failed_response_that_blames_the_caller_is_final(adapter):
    server, fallback = await adapter.serve_provider("openai"), await adapter.serve_provider("openai-compatible")
    error = {"code": "invalid_image", "message": "Invalid image."}
    server.enqueue(build_sse_response({"type": "response.failed", "response": {"error": error}}))
    response = await adapter.dispatch("Hi", server, fallback, streamed=True)
    assert response.result.failure.reason == ERROR_REASON_PROVIDER_REJECTED
    assert (len(server.requests), fallback.requests) == (1, [])
