"""One mesh per test module, whose model calls every tool that it is offered. The frameworks' tracing is off."""

import json
import os
import shutil
from pathlib import Path

import pytest
import pytest_asyncio

from tests.harness import require_dependency, start_mesh
from tests.providers import Completion, FunctionCall, run_provider
from tests.sdk import consumers, workspace

# The frameworks read these when they are imported.
os.environ |= {"LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false", "OPENAI_AGENTS_DISABLE_TRACING": "1"}


def build_completion(request):
    """Call all tools in the first turn. JSON output is valid, except in the first turn of a prompt with `invalid`."""
    messages = request.body["messages"]
    is_first_turn = all(message["role"] != "assistant" for message in messages)
    if is_first_turn and (tools := request.body.get("tools")):
        functions = [tool["function"] for tool in tools]
        calls = [
            FunctionCall(function["name"], dict.fromkeys(function.get("parameters", {}).get("properties", ()), "text"))
            for function in functions
        ]
        return Completion("", calls)
    prompt = json.dumps(messages)
    if "JSON" in prompt:
        return Completion('{"number": "none"}' if is_first_turn and "invalid" in prompt else '{"number": 7}')
    return Completion(delay=0.01)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def gateway(tmp_path_factory):
    async with run_provider("openai-compatible") as server:
        config = workspace.build_config(server, ())
        async with start_mesh(config, tmp_path_factory.mktemp("mesh")) as started:
            server.respond = build_completion
            yield started


@pytest.fixture(scope="session")
def ai_sdk_directory(tmp_path_factory):
    """An npm project with the Vercel AI SDK and this directory's TypeScript programs."""
    require_dependency(shutil.which("node") and shutil.which("npm"), "node and npm")
    directory = tmp_path_factory.mktemp("project")
    for path in Path(__file__).parent.glob("*.ts"):
        shutil.copy(path, directory)
    versions = {"ai": "7", "@ai-sdk/anthropic": "4", "@ai-sdk/openai": "4", "zod": "4", "@types/node": "26"}
    (directory / "package.json").write_text(json.dumps({"type": "module", "dependencies": versions}))
    consumers.run_shell("npm install --prefer-offline", directory, consumers.ROOT)
    return directory
