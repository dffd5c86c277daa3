"""How the `--clickhouse` URL decides the transport, the port and the credentials."""

import ssl
import threading
from base64 import b64decode
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import quote

import pytest
import trustme
import urllib3

from steproute_services.analytics.store import Store
from steproute_services.common.errors import SteprouteError

PASSWORD = "hunter2 p@ss:/?#%+é"
USER_INFO = f"an%40lyst:{quote(PASSWORD, safe='')}"


@contextmanager
def serve_rejections(authority=None):
    """Yields the port and the credentials received by a server that rejects every request."""
    credentials = []

    class Handler(BaseHTTPRequestHandler):
        timeout = 1

        def do_POST(self):
            credentials.append(b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode())
            self.send_error(403)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        if authority:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            authority.issue_cert("127.0.0.1").configure_cert(context)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server.server_port, credentials
        finally:
            server.shutdown()


def get_connection_error(data_dir, url):
    with pytest.raises(SteprouteError, match="ClickHouse is unavailable") as raised:
        Store(data_dir, url)
    return str(raised.value)


def test_https_uses_tls_on_any_port_with_decoded_credentials(tmp_path, caplog):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with serve_rejections(authority) as (port, credentials):
        error = get_connection_error(tmp_path, f"https://{USER_INFO}@127.0.0.1:{port}/db?ca_cert={tmp_path}/ca.pem")

    assert set(credentials) == {f"an@lyst:{PASSWORD}"}
    assert "hunter2" not in error + caplog.text


@pytest.mark.parametrize("authority", [None, trustme.CA()], ids=["plain server", "untrusted certificate"])
def test_https_sends_no_credentials_to_an_unverified_server(tmp_path, caplog, authority):
    with serve_rejections(authority) as (port, credentials):
        error = get_connection_error(tmp_path, f"https://{USER_INFO}@127.0.0.1:{port}/db")

    assert credentials == []
    assert "hunter2" not in error + caplog.text


@pytest.mark.parametrize(
    ("origin", "expected"),
    [
        ("https://127.0.0.1", "https://127.0.0.1:8443"),
        ("http://127.0.0.1", "http://127.0.0.1:8123"),
        ("https://127.0.0.1:8123", "https://127.0.0.1:8123"),
        ("http://127.0.0.1:8443", "http://127.0.0.1:8443"),
    ],
)
def test_scheme_decides_tls_and_default_port(tmp_path, monkeypatch, origin, expected):
    origins = set()

    def record_request(_pool, _method, url, **_options):
        origins.add("/".join(url.partition("?")[0].split("/")[:3]))
        raise urllib3.exceptions.HTTPError

    monkeypatch.setattr(urllib3.PoolManager, "request", record_request)
    get_connection_error(tmp_path, f"{origin}/db")

    assert origins == {expected}
