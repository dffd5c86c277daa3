"""Runs coding agents' tool loops through a mesh to each provider format: `python -m tests.benchmarks.coding_agents`.

Each agent gets a base URL and a key with a `model_map`, so it requests its default model with its default tools. The
agents are installed from npm, and then run with the mesh and the providers in a network namespace with only loopback.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from steproute.analytics.v1.analytics_pb2 import ListRunsRequest
from steproute.analytics.v1.analytics_pb2_grpc import AnalyticsServiceStub
from tests.harness import wait_until
from tests.harness.tool_loop import (
    FILE_CONTENTS,
    FINAL_TEXT,
    FORMATS,
    PROMPT,
    TURN_COUNT,
    build_completion,
    start_tool_loop_mesh,
)
from tests.providers import Completion, FunctionCall
from tests.providers.prompt_cache import get_system_blocks

TIMEOUT_SECONDS = 120
CACHE_MARKER_FIELDS = ("cache_control", "prompt_cache_breakpoint")


@dataclass
class CodingAgent:
    package: str
    command: tuple[str, ...]
    configure: Callable[[Path, str, str], dict]
    """Takes the home directory, the mesh's URL and a key, and returns environment variables."""
    build_call: Callable[[Path], FunctionCall]
    """Returns a tool call that reads the given file."""
    session_field: str
    """The field with the session id in the first line of the agent's JSON output."""


def configure_claude_code(home_directory, url, key):
    return {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": key}


def configure_codex(home_directory, url, key):
    (home_directory / ".codex").mkdir()
    (home_directory / ".codex/config.toml").write_text(
        'model_provider = "steproute"\n'
        f'model_providers.steproute = {{name = "Steproute", base_url = "{url}/v1", env_key = "STEPROUTE_KEY"}}\n'
    )
    return {"STEPROUTE_KEY": key}


def configure_opencode(home_directory, url, key):
    config = {"provider": {"anthropic": {"options": {"baseURL": f"{url}/v1", "apiKey": key}}}}
    return {"OPENCODE_CONFIG_CONTENT": json.dumps(config)}


AGENTS = {
    "claude": CodingAgent(
        "@anthropic-ai/claude-code",
        ("claude", "--output-format", "json", "--print"),
        configure_claude_code,
        lambda path: FunctionCall("Read", {"file_path": str(path)}),
        "session_id",
    ),
    "codex": CodingAgent(
        "@openai/codex",
        ("codex", "exec", "--json"),
        configure_codex,
        lambda path: FunctionCall("exec", {"input": f"text(await tools.exec_command({{cmd: 'cat {path}'}}))"}),
        "thread_id",
    ),
    "opencode": CodingAgent(
        "opencode-ai",
        ("opencode", "run", "--format", "json"),
        configure_opencode,
        lambda path: FunctionCall("read", {"filePath": str(path)}),
        "sessionID",
    ),
}


def normalize_content(value):
    """Return the JSON `value` without cache markers, and with a single text block as a string."""
    match value:
        case list():
            items = [normalize_content(item) for item in value if not (type(item) is dict and "cachePoint" in item)]
            is_single_text = len(items) == 1 and type(items[0]) is dict and items[0].keys() == {"type", "text"}
            return items[0]["text"] if is_single_text else items
        case dict():
            return {name: normalize_content(item) for name, item in value.items() if name not in CACHE_MARKER_FIELDS}
    return value


def list_prompt_items(format_name, body):
    """Return the tools, the system prompt and each history item of a provider request, as JSON text."""
    if format_name == "messages":
        body = body | {"system": get_system_blocks(body)}
    items = [body.get(name) for name in ("tools", "toolConfig", "system", "systemInstruction")]
    items += body.get("messages") or body.get("input") or body["contents"]
    return [json.dumps(normalize_content(item)) for item in items]


def has_tools(request):
    return bool(request.body.get("tools") or request.body.get("toolConfig")) or b'"additional_tools"' in request.content


async def check_agent(mesh, agent, format_name, install_directory, home_directory):
    """Run `agent` against the provider of `format_name`, and assert on its output, its requests and its run."""
    project_directory = home_directory / "project"
    await asyncio.to_thread(create_project, project_directory)
    server = mesh.servers[format_name]
    server.reset()

    def build_response(request):
        if not has_tools(request):
            return Completion("A title")
        completion = build_completion(request, lambda name: agent.build_call(project_directory / name))
        # Claude Code moves a thinking block that is between two calls, and the server's signature covers its index.
        return replace(completion, thinking="") if len(completion.calls) > 1 else completion

    server.respond = build_response
    environment = {"HOME": str(home_directory), "PATH": f"{install_directory}/node_modules/.bin:{os.environ['PATH']}"}
    environment |= agent.configure(home_directory, mesh.http_url, mesh.keys[format_name])
    result = await asyncio.to_thread(
        subprocess.run,
        [*agent.command, PROMPT],
        cwd=project_directory,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    assert not server.rejections, server.rejections[0]
    assert result.returncode == 0 and FINAL_TEXT in result.stdout, result.stdout[-1500:] + result.stderr[-1500:]  # noqa: PT018
    prompts = [list_prompt_items(format_name, request.body) for request in server.requests if has_tools(request)]
    # Codex forbids parallel calls, which adds a turn where Steproute enforces that.
    assert len(prompts) in (TURN_COUNT, TURN_COUNT + 1), f"{len(prompts)} requests had tools, expected {TURN_COUNT}"
    for previous_items, items in pairwise(prompts):
        for index, previous_item in enumerate(previous_items):
            assert items[index] == previous_item, f"prompt item {index} changed between turns"
    session_id = json.loads(result.stdout.splitlines()[0])[agent.session_field]
    analytics = mesh.create_stub(AnalyticsServiceStub)

    async def check_run():
        runs = {run.run_id: (run.calls, run.errors) for run in (await analytics.ListRuns(ListRunsRequest())).runs}
        assert runs.get(session_id) == (len(server.requests), 0), f"session {session_id}; (calls, errors): {runs}"
        return True

    await wait_until(check_run, timeout=10)


def create_project(directory):
    subprocess.run(["git", "init", "--quiet", directory], check=True)
    for name, content in FILE_CONTENTS.items():
        (directory / name).write_text(content)


async def check_agents(options, directory):
    """Print one line for each agent and format, and return the number of failures."""
    failure_count = 0
    async with start_tool_loop_mesh(directory / "mesh") as mesh:
        for name in options.agents:
            agent = AGENTS[name]
            manifest = json.loads((options.installed / "node_modules" / agent.package / "package.json").read_text())
            for format_name in options.formats.split(","):
                try:
                    await check_agent(mesh, agent, format_name, options.installed, directory / f"{name}-{format_name}")
                    status = "passed"
                except (AssertionError, subprocess.TimeoutExpired) as error:
                    failure_count += 1
                    status = f"FAILED: {error}"
                print(f"{agent.package} {manifest['version']} on {format_name}: {status}", flush=True)
                mesh.servers[format_name].reset()
    return failure_count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agents", nargs="*", default=list(AGENTS), help=", ".join(AGENTS))
    parser.add_argument("--formats", default=",".join(FORMATS))
    parser.add_argument("--installed", type=Path, help="an npm prefix that already has the agents")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if os.environ.get("BENCHMARK_ISOLATED"):
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            return asyncio.run(check_agents(options, Path(directory)))
        if not options.installed:
            packages = [AGENTS[name].package for name in options.agents]
            subprocess.run(["npm", "install", "--prefix", directory, "--no-audit", *packages], check=True)
        command = ["unshare", "--map-root-user", "--net", sys.executable, "-m", __spec__.name, *sys.argv[1:]]
        command += ["--installed", (options.installed or Path(directory)).resolve()]
        return subprocess.run(command, env=os.environ | {"BENCHMARK_ISOLATED": "1"}, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
