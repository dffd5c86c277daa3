"""The documentation of quirks."""

import re
from pathlib import Path

import pytest
import yaml

from steproute_services.providers.quirks import QUIRK_TYPES
from tests.harness import start_mesh
from tests.harness.adapter import WEATHER_TOOL
from tests.providers import run_provider

MANUAL = (Path(__file__).parents[2] / "docs" / "providers.md").read_text()


@pytest.mark.parametrize("quirk", QUIRK_TYPES)
def test_every_quirk_is_described(quirk):
    assert f"`{quirk}`" in MANUAL


async def test_the_example_override_reaches_the_provider(tmp_path):
    models = yaml.safe_load(re.search(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)[1])
    tool_call = {"id": "a", "type": "function", "function": {"name": WEATHER_TOOL.name, "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "Weather?"},
        {"role": "assistant", "tool_calls": [tool_call]},
        {"role": "tool", "tool_call_id": "a", "content": "Rain"},
    ]
    async with run_provider("openai-compatible") as server:
        config = {"workspaces": [{"name": "acme", "providers": [server.build_config("onprem")], "models": models}]}
        async with start_mesh(config, tmp_path) as running:
            body = {"model": "house-reasoner", "messages": messages, "reasoning_effort": "none"}
            response = await running.http.post("/v1/chat/completions", json=body)
    assert response.status_code == 200
    request_body = server.requests[0].body
    assert (request_body["reasoning_effort"], request_body["messages"][1]["reasoning_content"]) == ("low", "")
