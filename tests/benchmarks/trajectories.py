"""Replays recorded agent runs against the strict providers: `python -m tests.benchmarks.trajectories FILE`.

FILE is JSON lines, gzipped or not, each with Chat's `messages` and `tools`. For every assistant message, what came
before it is read by the chat ingress and sent to each kind. Then each run is played again with the provider
changing on every turn: each says what was recorded, with its own ids and reasoning, and the history grows from that.
"""

import argparse
import asyncio
import gzip
import json
import sys
from collections import Counter
from pathlib import Path

import orjson

from steproute.common.v1 import conversation_pb2 as pb
from steproute_services.wire.chat.ingress_request import ChatIngress
from tests.harness.adapter import HOSTED_MODELS, build_assistant_message, get_tool_calls, run_adapter
from tests.providers import Completion, FunctionCall

MODELS = {
    "openai-compatible": "deepseek-v4",
    "openai": "gpt-6.3-astra",
    "anthropic": "claude-opus-5-6",
    "gemini": "gemini-4-carbon",
}
DEPLOYMENTS = {
    "Claude": dict.fromkeys(("anthropic", "azure", "vertex"), "claude-opus-5-6")
    | {"bedrock": "global.anthropic.claude-opus-5-6"},
    "GPT": dict.fromkeys(("openai", "azure", "vertex"), "gpt-6-luna") | {"bedrock": "global.openai.gpt-6-luna"},
    "Gemini": dict.fromkeys(("gemini", "vertex"), "gemini-4-carbon"),
}
LLAMA = "us.meta.llama4-scout-17b-instruct-v1:0"


def parse_prompt(run, end):
    body = {"messages": run["messages"][:end], "tools": run["tools"]}
    return ChatIngress(orjson.loads(orjson.dumps(body)), {}).prompt


def classify_response(response):
    outcome = response.result
    return "accepted" if len(outcome.attempts) == 1 and not outcome.HasField("failure") else "rejected"


async def replay_as_recorded(harness, servers, run, counts):
    for end, message in enumerate(run["messages"]):
        if message["role"] == "assistant":
            for server in servers:
                response = await harness.dispatch(parse_prompt(run, end), server, streamed=end % 4 == 0)
                counts[f"{server.kind} {server.requests[-1].model}", classify_response(response)] += 1


async def replay_with_rotating_providers(harness, servers, run, counts, turn, target=None):
    recorded = parse_prompt(run, None)
    prompt, new_ids = pb.Prompt(tools=recorded.tools), {}
    for original, message in zip(run["messages"], recorded.messages, strict=True):
        if message.role != pb.ROLE_ASSISTANT:
            for part in message.parts:
                if part.HasField("tool_result"):
                    part.tool_result.call_id = new_ids[part.tool_result.call_id]
            prompt.messages.append(message)
            continue
        turn += 1
        server, tool_calls = servers[turn % len(servers)], original.get("tool_calls") or []
        script = [
            FunctionCall(item["function"]["name"], json.loads(item["function"]["arguments"])) for item in tool_calls
        ]
        server.enqueue(Completion(original.get("content") or "", script, thinking=f"Turn {turn}."))
        response = await harness.dispatch(
            prompt, target or server, streamed=turn % 3 == 0, previous_deployment=server.name
        )
        assert response.result.attempts[0].provider == server.name
        counts[f"{target.model if target else 'provider'} changing every turn", classify_response(response)] += 1
        new_ids |= {old["id"]: new.id for old, new in zip(tool_calls, get_tool_calls(response), strict=True)}
        # Some clients send reasoning back, and some drop it.
        prompt.messages.append(
            build_assistant_message(
                *[item for item in response.answer.parts if turn % 5 < 2 or not item.HasField("reasoning")]
            )
        )


def read_runs(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as lines:
        return list(map(orjson.loads, lines))


async def replay_over_deployments(harness, runs, counts):
    for name, deployments in DEPLOYMENTS.items():
        servers = [await harness.serve_provider(kind, model) for kind, model in deployments.items()]
        target = harness.add_deployed_model(f"{name} deployment", servers)
        for number, run in enumerate(runs):
            await replay_with_rotating_providers(harness, servers, run, counts, number, target)


async def replay_over_providers(harness, runs, counts, models):
    servers = [await harness.serve_provider(kind, model) for kind, model in models]
    for number, run in enumerate(runs):
        await replay_as_recorded(harness, servers, run, counts)
        await replay_with_rotating_providers(harness, servers, run, counts, number)
        for server in servers:
            server.requests.clear()


async def main(path, use_clouds, use_deployments):
    counts = Counter()
    async with run_adapter() as harness:
        if use_deployments:
            await replay_over_deployments(harness, read_runs(path), counts)
        else:
            models = [*HOSTED_MODELS, ("bedrock", LLAMA)] if use_clouds else MODELS.items()
            await replay_over_providers(harness, read_runs(path), counts, models)
        for (scenario, outcome), count in counts.items():
            print(f"{scenario}: {count:,} {outcome}")
    return any(outcome == "rejected" for _, outcome in counts)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--clouds", action="store_true", help="replay against each API of Azure, Bedrock and Vertex")
    parser.add_argument("--deployments", action="store_true", help="change the deployment of one model on every turn")
    arguments = parser.parse_args()
    sys.exit(asyncio.run(main(arguments.file, arguments.clouds, arguments.deployments)))
