"""Budgets cover tokens that the request does not contain, and counts that the provider does not measure."""

import pytest
import pytest_asyncio

from tests.harness import start_mesh
from tests.providers import Completion, TokenUsage, run_provider

pytestmark = pytest.mark.asyncio(loop_scope="module")

URL = "https://example.com/report.pdf"
REFERENCES = [
    ("messages", {"type": "document", "source": {"type": "url", "url": URL}}),
    ("messages", {"type": "document", "source": {"type": "file", "file_id": "file_1"}}),
    ("chat/completions", {"type": "file", "file": {"file_id": "file_1"}}),
    ("responses", {"type": "input_file", "file_id": "file_1"}),
    ("responses", {"type": "input_file", "file_url": URL}),
]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def gateway(tmp_path_factory):
    async with (
        run_provider("anthropic") as anthropic,
        run_provider("openai") as openai,
        run_provider("openai-compatible") as local,
    ):
        settings = {"context_window": 200_000, "usd_per_mtok": {"input": 3, "output": 15}}
        workspace = {
            "name": "acme",
            "providers": [
                anthropic.build_config("anthropic"),
                openai.build_config("openai"),
                local.build_config("local"),
            ],
            "models": [
                {"name": "messages", "provider": "anthropic", "upstream_id": "claude-haiku-4-5", **settings},
                {"name": "responses", "provider": "openai", "upstream_id": "gpt-4o", **settings},
                {"name": "chat", "provider": "local", **settings},
            ],
            "budgets": [{"name": "each", "scope": "run", "limit_usd": 1}],
        }
        async with start_mesh({"workspaces": [workspace]}, tmp_path_factory.mktemp("mesh")) as running:
            running.servers = {"messages": anthropic, "responses": openai, "chat": local}
            yield running


@pytest.mark.parametrize(("path", "block"), REFERENCES)
async def test_referenced_file_reserves_the_context_window(gateway, path, block):
    model = path.partition("/")[0]
    server = gateway.servers[model]
    server.respond = lambda _: Completion("Done.", tokens=TokenUsage(190_000, 10))
    messages = [{"role": "user", "content": [block]}]
    body = {"input": messages} if path == "responses" else {"messages": messages}
    body |= {"model": model, "steproute": {"run": {"id": f"{path} {block}"}}}
    if path == "messages":
        body["max_tokens"] = 2000

    # Each call costs $0.57, so the $1 budget covers one.
    responses = [await gateway.http.post(f"/v1/{path}", json=body) for _ in range(2)]

    assert [response.status_code for response in responses] == [200, 402], responses[0].text
    sent = server.requests[-1].body
    assert (sent.get("max_tokens") or sent.get("max_output_tokens") or 1024) >= 1024


@pytest.mark.parametrize("tokens", [TokenUsage(100, 0), TokenUsage(0, 100)])
async def test_zero_count_beside_content_is_estimated(gateway, tokens):
    gateway.servers["chat"].enqueue(Completion("word " * 80, tokens=tokens))

    response = (await gateway.post_chat("word " * 80, "chat")).json()

    assert response["routing"]["estimated"]
    assert response["routing"]["cost_usd"] >= (100 * 3 + 100 * 15) / 1e6
