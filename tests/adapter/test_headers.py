"""Extra provider headers, and outbound proxies."""

import asyncio
import base64
import ssl
from contextlib import suppress
from urllib.parse import urlsplit

import pytest
import trustme

from tests.harness.adapter import get_text, run_adapter
from tests.providers import Completion, ErrorResponse


async def serve_with_headers(adapter, **settings):
    server = await adapter.serve_provider("openai-compatible")
    adapter.connect_provider("gateway", server.kind, server.url, server.key, **settings)
    server.name = adapter.add_model("gateway", "gateway", "house-8b")
    return server


async def test_headers_are_sent_and_never_quoted(adapter, monkeypatch):
    monkeypatch.setenv("GATEWAY_TOKEN", "Bearer secret-from-variable")
    headers = {"x-tenant": "acme", "x-secret": "literal-secret", "authorization": "overridden"}
    server = await serve_with_headers(adapter, headers=headers, headers_env={"x-token": "GATEWAY_TOKEN"})
    server.enqueue(ErrorResponse(400, "acme sent literal-secret and secret-from-variable"))
    message = (await adapter.dispatch("Hi", server)).result.failure.message
    assert message.endswith("acme sent [credential] and [credential].")
    expected = headers | {"x-token": "Bearer secret-from-variable", "authorization": f"Bearer {server.key}"}
    assert expected.items() <= server.requests[0].headers.items()


@pytest.mark.parametrize(("value", "expected_message"), [("", "is not set"), ("a\r\nx-other: b", "must hold")])
async def test_an_unusable_header_variable_is_named(adapter, monkeypatch, value, expected_message):
    monkeypatch.setenv("GATEWAY_TOKEN", value)
    server = await serve_with_headers(adapter, headers_env={"x-token": "GATEWAY_TOKEN"})
    assert f"GATEWAY_TOKEN {expected_message}" in (await adapter.dispatch("Hi", server)).result.failure.message
    assert not server.requests


async def copy_stream(reader, writer):
    with suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
    writer.close()


@pytest.mark.parametrize("is_excluded", [False, True], ids=["proxied", "NO_PROXY"])
async def test_https_proxy_is_used_unless_no_proxy_excludes_the_host(monkeypatch, tmp_path, is_excluded):
    authority, context, proxy_requests = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")

    async def relay_connection(port, reader, writer):
        upstream_reader, upstream_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(copy_stream(reader, upstream_writer), copy_stream(upstream_reader, writer))

    async def serve_tunnel(reader, writer):
        proxy_requests.append((await reader.readuntil(b"\r\n\r\n")).decode())
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await relay_connection(tls_port, reader, writer)

    proxy = await asyncio.start_server(serve_tunnel, "127.0.0.1", 0)
    tls_listener = await asyncio.start_server(
        lambda *streams: relay_connection(urlsplit(server.url).port, *streams), "127.0.0.1", 0, ssl=context
    )
    proxy_port, tls_port = (listener.sockets[0].getsockname()[1] for listener in (proxy, tls_listener))
    for name in ("https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("HTTPS_PROXY", f"http://user:password@127.0.0.1:{proxy_port}")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1" if is_excluded else "example.com")
    async with proxy, tls_listener, run_adapter() as adapter:
        server = await adapter.serve_provider("openai-compatible")
        adapter.connect_provider("tls", server.kind, f"https://127.0.0.1:{tls_port}/v1", server.key)
        response = await adapter.dispatch("Hi", adapter.add_model("tls", "tls", "house-8b"), streamed=True)
    assert get_text(response) == Completion().text
    assert len(proxy_requests) == (0 if is_excluded else 1)
    for request in proxy_requests:
        assert request.startswith(f"CONNECT 127.0.0.1:{tls_port} ")
        assert base64.b64encode(b"user:password").decode() in request
        assert server.key not in request
