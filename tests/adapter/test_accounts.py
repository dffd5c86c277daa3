"""Provider credentials and model lists."""

import socket
from datetime import date

import orjson
import pytest

from steproute.adapter.v1.adapter_pb2 import ListCatalogueRequest
from steproute.admin.v1.document_pb2 import WorkspaceConfig
from steproute.common.v1 import conversation_pb2 as pb
from steproute.common.v1 import errors_pb2 as errors
from steproute_services.admin.providers import iterate_catalogue_offers
from steproute_services.common.errors import SteprouteError
from tests.harness.adapter import build_user_message, dump_request_body, get_text
from tests.providers import Completion, ErrorResponse, RawResponse

NO_RETRY_HEADERS = {"x-should-retry": "false"}


async def list_models(adapter, provider):
    return (await adapter.node.peers.adapter.ListCatalogue(ListCatalogueRequest(provider=provider))).models


async def test_model_list_follows_pagination(adapter, kind):
    server = await adapter.serve_provider(kind)
    models = await list_models(adapter, server.provider)
    assert [model.upstream_id for model in models] == server.catalogue
    assert {model.context_window for model in models} == {200_000 if kind in ("anthropic", "gemini") else 0}


@pytest.mark.parametrize(
    ("scripted_response", "cause"), [(None, "rejected the credential"), (RawResponse(b"<html>"), "not JSON")]
)
async def test_failed_model_list_reports_its_cause(adapter, kind, scripted_response, cause):
    server = await adapter.serve_provider(kind, key=None if scripted_response else "sk-mistaken-0123456789")
    server.enqueue(scripted_response)
    with pytest.raises(SteprouteError, match=cause) as raised:
        await list_models(adapter, server.provider)
    assert "sk-" not in str(raised.value)


@pytest.mark.parametrize(
    "echo",
    [
        lambda key: ErrorResponse(404, f"No model at /models/x?key={key}&alt=sse"),
        lambda key: ErrorResponse(403, f"The key {key[:16]}... may not."),
        lambda key: ErrorResponse(400, "x" * 590 + key),
        lambda key: RawResponse(f"Bad header\r\nauthorization: Bearer {key}".encode(), 500, NO_RETRY_HEADERS),
        lambda key: Completion("Some.", then=ErrorResponse(400, f"Revoked: {key}")),
    ],
    ids=["address", "part", "at the cut", "page", "in a stream"],
)
async def test_credential_is_sent_only_in_a_header_and_redacted_from_errors(adapter, kind, streamed, echo, capfd):
    server = await adapter.serve_provider(kind)
    server.enqueue(echo(server.key))
    response = await adapter.dispatch("Hi", server, streamed=streamed)
    assert "[credential]" in response.result.failure.message
    outputs = [
        str(response),
        dump_request_body(server),
        server.requests[0].path,
        str(server.requests[0].query),
        *capfd.readouterr(),
    ]
    assert not any(server.key[:9] in output for output in outputs)


@pytest.mark.parametrize(
    ("value", "expected_error"),
    [
        ("{}\r\n", ""),
        ("", "PROVIDER_SECRET is not set"),
        ("Bearer {}", "contains whitespace"),
        ("{}\nx: y", "contains whitespace"),
    ],
)
async def test_environment_credential_is_trimmed_and_validated(adapter, monkeypatch, value, expected_error):
    server = await adapter.serve_provider("openai-compatible")
    monkeypatch.setenv("PROVIDER_SECRET", value.format(server.key))
    server.provider.sealed_api_key, server.provider.api_key_env = b"", "PROVIDER_SECRET"
    response = await adapter.dispatch("Hi", adapter.add_model("again", server.name, "house-8b"))
    assert expected_error in response.result.failure.message
    assert (bool(get_text(response)), server.key in str(response)) == (not expected_error, False)


async def test_a_caller_cannot_pass_other_headers(adapter):
    server = await adapter.serve_provider("anthropic")
    native = {"format": pb.WIRE_FORMAT_MESSAGES, "headers": {"x-api-key": "another"}}
    failure = (
        await adapter.dispatch(pb.Prompt(messages=[build_user_message("Hi")], native=native), server)
    ).result.failure
    assert (failure.reason, server.requests) == (errors.ERROR_REASON_INVALID_REQUEST, [])


async def test_connection_error_omits_the_provider_url(adapter):
    fallback = await adapter.serve_provider("openai-compatible")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        adapter.connect_provider("down", "openai-compatible", f"http://127.0.0.1:{closed.getsockname()[1]}/v1", "")
        message = (
            (await adapter.dispatch("Hi", adapter.add_model("down", "down", "m"), fallback))
            .result.attempts[0]
            .failure.message
        )
    assert ("could not be reached" in message, "127.0.0.1" in message) == (True, False)


async def test_retired_model_is_not_offered_unless_configured(adapter):
    server = await adapter.serve_provider("openai")
    dates = {"gone": "2026-12-11", "going": "2027-01-14", "staying": None, "in-use": "2026-12-11"}
    server.enqueue(
        RawResponse(orjson.dumps({"data": [{"id": name, "shutdown_date": day} for name, day in dates.items()]}))
    )
    saved = WorkspaceConfig(models=[{"name": "in-use", "provider": server.name}])
    offered = iterate_catalogue_offers(
        saved, server.provider, await list_models(adapter, server.provider), date(2027, 1, 4)
    )
    assert [offer.model.name for offer in offered] == ["going", "staying", "in-use"]


async def test_exhausted_credit_is_reported_under_any_status(adapter):
    claude = await adapter.serve_provider("anthropic")
    claude.enqueue(ErrorResponse(400, "Your credit balance is too low."))
    assert "out of credit" in (await adapter.dispatch("Hi", claude)).result.failure.message
