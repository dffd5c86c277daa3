"""Measures weights, affinity, failover and the CPU time of selection: `python -m tests.benchmarks.deployments`."""

import asyncio
import tempfile
import timeit
from collections import Counter
from itertools import count, pairwise
from pathlib import Path
from time import monotonic, thread_time

from steproute.adapter.v1.adapter_pb2 import DispatchRequest
from steproute.common.v1.conversation_pb2 import ROLE_USER, Usage
from steproute_services.adapter.chain import FallbackChain
from steproute_services.adapter.endpoints import EndpointRegistry
from tests.harness.deployments import (
    WEIGHTS,
    build_deployed_model,
    build_weighted_model,
    run_conversation,
    start_deployment_mesh,
    start_replica,
)
from tests.providers import ErrorResponse, RawResponse

CONVERSATION_COUNT = 500
FAULTS = {"throttled": ErrorResponse(429, headers={"retry-after": "1"}), "down": RawResponse(b"{", cut=True)}
LIMITS = {"requests_per_minute": 10**9, "tokens_per_minute": 10**9}


def format_shares(routings):
    counts = Counter(routing["provider"] for routing in routings)
    return ", ".join(f"{counts[name] / counts.total():.1%} (weight {weight})" for name, weight in WEIGHTS.items())


async def measure_conversations(clients, model, conversation_count):
    conversations = [await run_conversation(clients, model, f"Topic {index}", 3) for index in range(conversation_count)]
    stays = [first["provider"] == second["provider"] for turns in conversations for first, second in pairwise(turns)]
    print(
        f"{model}: {3 * conversation_count:,} calls, none failed; {sum(stays):,} of {len(stays):,} later turns stayed"
    )
    print(f"  new conversations: {format_shares(turns[0] for turns in conversations)}")


def measure_selection(view, model):
    """Return the CPU microseconds that the adapter spends on the chain of one small call; the best of 15 rounds."""
    endpoints, numbers, usage = EndpointRegistry(""), count(), Usage(input_tokens=10)
    target = {"model": model, "deployments": [deployment.name for deployment in view.models[model].deployments]}
    request = DispatchRequest(chain=[target], prompt={"messages": [{"role": ROLE_USER}]}, input_tokens=10)

    def select_endpoint():
        request.prompt.messages[0].text = f"Question {next(numbers)}"
        chain, now = FallbackChain(endpoints, view, request), monotonic()
        chain.get_endpoint(first := chain.targets[0])
        chain.compute_capacity_delay(first, now)
        chain.record_request(first, now)
        chain.has_fallback(0, now)
        chain.record_usage(usage)

    return min(timeit.repeat(select_endpoint, timer=thread_time, number=300, repeat=15)) / 300 * 1e6


async def main(directory):
    models = [
        *map(build_weighted_model, ["pool", *FAULTS]),
        build_deployed_model("limited", dict.fromkeys(WEIGHTS, LIMITS)),
        {"name": "single", "provider": "east"},
    ]
    async with start_deployment_mesh(directory, models=models) as mesh, start_replica(mesh, directory / "2") as replica:
        clients = [mesh.http, replica]
        await measure_conversations(clients, "pool", CONVERSATION_COUNT)
        repeats = [(await run_conversation(clients, "pool", "Hi", 1))[0] for _ in range(CONVERSATION_COUNT)]
        print(f"  one repeated prompt: {format_shares(repeats)}")
        for name, fault in FAULTS.items():
            mesh.servers["east"].respond = lambda request, fault=fault: fault
            await measure_conversations(clients, name, CONVERSATION_COUNT // 5)
        for model in ("single", "pool", "limited"):
            print(
                f"selection, {model}: {measure_selection(mesh.node.snapshots.current.workspaces['acme'], model):.1f} µs"
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        asyncio.run(main(Path(temporary_directory)))
