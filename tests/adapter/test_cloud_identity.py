"""The machine's identity, from each cloud's real library.

A default credential chain would contact a metadata address, so each is replaced by one explicit credential of the same
library, which gets its tokens from a loopback server.
"""

import asyncio
import ssl
import sys
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote_plus

import orjson
import pytest
import requests
import trustme
from azure.identity import ClientSecretCredential
from botocore.credentials import DeferredRefreshableCredentials
from google.oauth2.credentials import Credentials as GoogleCredentials

from steproute_services.adapter.auth import identity
from tests.harness.adapter import CLOUD_MODELS, HOSTED_MODELS, get_text, run_adapter
from tests.providers import CLOUD_KINDS, Completion, ErrorResponse

ACCESS_KEYS = "ASIAFAKEFAKEFAKEFAKE:fake-secret-key"


class TokenHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        tenant_url = f"{self.server.url}/tenant"
        endpoints = {"token_endpoint": f"{tenant_url}/token", "authorization_endpoint": f"{tenant_url}/authorize"}
        self._send_json(200, endpoints | {"issuer": f"{tenant_url}/v2.0"})

    def do_POST(self):
        server = self.server
        server.forms.append(unquote_plus(self.rfile.read(int(self.headers["content-length"])).decode()))
        server.is_responsive.wait()
        if server.token is None:
            self._send_json(400, {"error": "invalid_grant", "error_description": "The account private-name expired."})
        else:
            self._send_json(200, {"access_token": server.token, "expires_in": server.lifetime, "token_type": "Bearer"})

    def _send_json(self, status, body):
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(orjson.dumps(body))

    def log_message(self, *arguments):
        pass


@pytest.fixture
def token_server(monkeypatch, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = ThreadingHTTPServer(("127.0.0.1", 0), TokenHandler)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    url = server.url = f"https://127.0.0.1:{server.server_port}"
    server.token, server.lifetime, server.forms = "first-token-0123456789", 3600, []
    server.is_responsive = threading.Event()
    server.is_responsive.set()

    def fetch_aws_keys():
        token = requests.post(url, timeout=30).json()["access_token"]
        expiry_time = (datetime.now(UTC) + timedelta(seconds=server.lifetime)).isoformat()
        access_key, secret_key = ACCESS_KEYS.split(":")
        return {"access_key": access_key, "secret_key": secret_key, "token": token, "expiry_time": expiry_time}

    def create_google_credentials(scopes, request):
        client = {"client_id": "id", "client_secret": "secret", "quota_project_id": "billed-project"}
        return GoogleCredentials(None, refresh_token="fake", token_uri=url, scopes=scopes, **client), None

    monkeypatch.setattr(
        "azure.identity.DefaultAzureCredential",
        lambda: ClientSecretCredential("tenant", "id", "secret", authority=url, disable_instance_discovery=True),
    )
    monkeypatch.setattr(
        "botocore.session.Session.get_credentials", lambda _: DeferredRefreshableCredentials(fetch_aws_keys, "test")
    )
    monkeypatch.setattr("google.auth.default", create_google_credentials)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.is_responsive.set()
    server.shutdown()
    server.server_close()


@pytest.fixture
async def adapter(token_server):
    """Stops before `token_server` restores the default chains, which a background renewal would otherwise run."""
    async with run_adapter() as started:
        yield started


async def serve_with_identity(adapter, token_server, kind, model=None, **settings):
    server = await adapter.serve_provider(kind)
    adapter.connect_provider("machine", kind, server.url, None, cloud_identity=True, **server.settings, **settings)
    server.name = adapter.add_model("machine", "machine", model or CLOUD_MODELS[kind][0])
    accept_token(server, token_server.token)
    return server


def accept_token(server, token):
    server.key = f"{ACCESS_KEYS}:{token}" if server.kind == "bedrock" else token


async def wait_for_fetches(token_server, count):
    async with asyncio.timeout(20):
        while len(token_server.forms) < count:  # noqa: ASYNC110 (another thread appends)
            await asyncio.sleep(0.01)


@pytest.mark.parametrize(("kind", "model"), HOSTED_MODELS)
async def test_concurrent_calls_share_one_token(adapter, token_server, kind, model):
    server = await serve_with_identity(adapter, token_server, kind, model)
    responses = await asyncio.gather(*[adapter.dispatch("Hi", server) for _ in range(5)])
    adapter.add_model("another", "machine", model)  # a new snapshot
    responses.append(await adapter.dispatch("Hi", "another"))
    assert {get_text(response) for response in responses} == {Completion().text}
    assert len(token_server.forms) == 1
    assert kind != "vertex" or server.requests[0].headers["x-goog-user-project"] == "billed-project"


@pytest.mark.parametrize(
    ("kind", "scope", "expected_scope"),
    [
        ("azure", "", "https://cognitiveservices.azure.com/.default"),
        ("azure", "https://ai.azure.com/.default", "https://ai.azure.com/.default"),
        ("vertex", "", "https://www.googleapis.com/auth/cloud-platform"),
    ],
)
async def test_the_token_has_the_configured_scope(adapter, token_server, kind, scope, expected_scope):
    await adapter.dispatch("Hi", await serve_with_identity(adapter, token_server, kind, token_scope=scope))
    assert f"scope={expected_scope}" in token_server.forms[0]


@pytest.mark.parametrize("kind", CLOUD_KINDS)
async def test_a_token_is_renewed_in_the_background(adapter, token_server, monkeypatch, kind):
    monkeypatch.setattr(identity, "POLL_INTERVAL_SECONDS", 0.02)
    token_server.lifetime = 100  # within each library's renewal window
    server = await serve_with_identity(adapter, token_server, kind)
    await adapter.dispatch("Hi", server)
    token_server.is_responsive.clear()
    await wait_for_fetches(token_server, fetch_count := len(token_server.forms) + 1)
    assert get_text(await adapter.dispatch("Hi", server, time_left_ms=5_000)), "a call waited for the renewal"

    token_server.token = "second-token-0123456789"
    token_server.is_responsive.set()
    await wait_for_fetches(token_server, fetch_count + 1)
    accept_token(server, token_server.token)
    server.reset()
    assert get_text(await adapter.dispatch("Hi", server))
    assert len(server.requests) == 1


@pytest.mark.parametrize("kind", CLOUD_KINDS)
async def test_a_rejected_token_is_replaced_within_the_call(adapter, token_server, kind):
    server = await serve_with_identity(adapter, token_server, kind)
    await adapter.dispatch("Hi", server)
    token_server.token = "second-token-0123456789"
    accept_token(server, token_server.token)
    responses = await asyncio.gather(*[adapter.dispatch("Hi", server) for _ in range(3)])
    assert [(get_text(item), len(item.result.attempts)) for item in responses] == [(Completion().text, 1)] * 3
    assert len(token_server.forms) == 2


@pytest.mark.parametrize("kind", CLOUD_KINDS)
async def test_tokens_that_are_always_rejected_do_not_flood_the_token_server(adapter, token_server, monkeypatch, kind):
    monkeypatch.setattr(identity, "MIN_FETCH_INTERVAL_SECONDS", 600)
    server = await serve_with_identity(adapter, token_server, kind)
    accept_token(server, "unobtainable")
    for _ in range(4):
        assert "the credential" in (await adapter.dispatch("Hi", server)).result.failure.message
    assert len(token_server.forms) == 2


@pytest.mark.parametrize(("kind", "remedy"), [("azure", "az login"), ("bedrock", "aws sso"), ("vertex", "gcloud auth")])
async def test_an_expired_login_names_the_remedy_and_falls_back(adapter, token_server, kind, remedy):
    server, fallback = await serve_with_identity(adapter, token_server, kind), await adapter.serve_provider("openai")
    token_server.token = None
    result = (await adapter.dispatch("Hi", server, fallback)).result
    assert remedy in result.attempts[0].failure.message
    assert "private-name" not in result.attempts[0].failure.message
    assert (server.requests, result.target.model, result.usage.estimated) == ([], fallback.name, False)


async def test_a_token_server_that_hangs_falls_back(adapter, token_server, monkeypatch):
    monkeypatch.setattr(identity, "FETCH_TIMEOUT_SECONDS", 0.05)
    server = await serve_with_identity(adapter, token_server, "vertex")
    fallback = await adapter.serve_provider("openai")
    token_server.is_responsive.clear()
    result = (await adapter.dispatch("Hi", server, fallback)).result
    assert "no response within 0.05 s" in result.attempts[0].failure.message
    assert result.target.model == fallback.name
    await wait_for_fetches(token_server, 1)  # The library must not start after the fixture has ended.


@pytest.mark.parametrize(
    ("kind", "module"), [("azure", "azure.identity"), ("bedrock", "botocore.session"), ("vertex", "google.auth")]
)
async def test_a_missing_extra_is_named(adapter, token_server, monkeypatch, kind, module):
    server = await serve_with_identity(adapter, token_server, kind)
    monkeypatch.setitem(sys.modules, module, None)
    assert f"steproute[{kind}]" in (await adapter.dispatch("Hi", server)).result.failure.message


@pytest.mark.parametrize("kind", CLOUD_KINDS)
async def test_a_provider_without_the_grant_never_uses_the_identity(adapter, token_server, kind):
    server = await adapter.serve_provider(kind)
    adapter.connect_provider("keyless", kind, server.url, None, **server.settings)
    response = await adapter.dispatch("Hi", adapter.add_model("keyless", "keyless", CLOUD_MODELS[kind][0]))
    assert (response.result.HasField("failure"), token_server.forms) == (True, [])


async def test_an_error_never_quotes_the_token(adapter, token_server):
    server = await serve_with_identity(adapter, token_server, "vertex")
    server.enqueue(ErrorResponse(400, f"Bad header: {token_server.token}"))
    assert (await adapter.dispatch("Hi", server)).result.failure.message.endswith("Bad header: [credential].")
