"""Price refreshes, from a loopback server."""

import json
import threading
from dataclasses import replace
from datetime import date
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from steproute.admin.v1 import config_pb2 as pb
from steproute.admin.v1.admin_pb2 import GetWorkspaceRequest
from steproute_services.admin import service
from steproute_services.config.catalogue import look_up_model
from steproute_services.mesh.access import SERVICE_CALLER
from steproute_services.mesh.node import Node
from steproute_services.mesh.price_refresh import PriceRefresher
from steproute_services.mesh.settings import Settings
from tests.harness import wait_until

NANO = 10**9
CONFIG = """
workspaces:
  - name: acme
    providers: [{name: openai, kind: openai, base_url: "http://127.0.0.1:9/v1"}]
    models:
      - {name: gpt-4o, provider: openai, max_output_tokens: 4000}
      - {name: gpt-4o-mini, provider: openai}
"""


def build_feed(input_price, api_pattern=r"https://api\.openai\.com", **model_fields):
    model = {"id": "gpt-4o", "match": {"equals": "gpt-4o"}, "prices": {"input_mtok": input_price, "output_mtok": 9}}
    return json.dumps(
        [{"id": "openai", "name": "OpenAI", "api_pattern": api_pattern, "models": [model | model_fields]}]
    )


class FeedHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, body = self.server.response
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def feed():
    with HTTPServer(("127.0.0.1", 0), FeedHandler) as server:
        server.response = 200, build_feed(7)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def settings(tmp_path, feed):
    (tmp_path / "steproute.yaml").write_text(CONFIG)
    url = f"http://127.0.0.1:{feed.server_port}/prices?token=private"
    return Settings(tmp_path, "service-token", config=tmp_path / "steproute.yaml", prices_url=url)


def get_input_rates(node):
    return [model.prices.rates.input for model in node.snapshots.current.config.workspaces[0].models]


async def fetch_notes(admin):
    return " ".join((await admin.GetWorkspace(GetWorkspaceRequest(workspace="acme"), SERVICE_CALLER)).notes)


async def test_refresh_updates_snapshots_and_a_failed_one_keeps_the_last_prices(settings, feed):
    async with (node := Node(settings)).resources:
        admin = await service.start(node)
        refresher = await node.get_shared(PriceRefresher.open)
        omitted_model_rate = get_input_rates(node)[1]
        await wait_until(lambda: get_input_rates(node) == [7 * NANO, omitted_model_rate])

        for status, body, cause in (
            (503, "", "HTTP 503"),
            (200, "<html>", "malformed"),
            (200, "[]", "malformed"),
            (200, '[{"id": 1}]', "malformed"),
            (200, build_feed(-1), "malformed"),
            (200, build_feed(1, api_pattern="("), "malformed"),
            (200, build_feed(1, match={"regex": "("}), "malformed"),
            (200, build_feed(1, context_window=10), "could not be compiled"),
        ):
            feed.response = status, body
            await refresher.refresh_prices()
            notes = await fetch_notes(admin)
            assert cause in notes, body
            assert "private" not in notes
            assert get_input_rates(node) == [7 * NANO, omitted_model_rate]
            entry = look_up_model(pb.Provider(kind=pb.PROVIDER_KIND_OPENAI), "gpt-4o", date(2027, 1, 1))
            assert entry.prices.rates.input == 7 * NANO

        feed.response = 200, build_feed(8)
        await refresher.refresh_prices()
        assert get_input_rates(node) == [8 * NANO, omitted_model_rate]
        assert not await fetch_notes(admin)

    feed.response = 503, ""
    async with (node := Node(settings)).resources:
        await service.start(node)
        assert get_input_rates(node)[0] == 8 * NANO
    async with (node := Node(replace(settings, prices_url=""))).resources:
        await service.start(node)
        assert get_input_rates(node)[0] == 2_500_000_000
