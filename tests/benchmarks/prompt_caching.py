"""Measures automatic prompt caching on recorded agent runs: `python -m tests.benchmarks.prompt_caching FILE`.

Each call goes through a mesh, as Chat Completions with no markers, to the strict Claude server. The ideal cost is a
lower bound for any placement: a prefix is read if any earlier call sent it, and written only if a later one does.
"""

import argparse
import asyncio
import tempfile
import timeit
from collections import Counter
from pathlib import Path
from time import thread_time

from steproute.common.v1.conversation_pb2 import WIRE_FORMAT_MESSAGES
from steproute_services.adapter.cache_breakpoints import compute_prefixes, has_cache_markers
from tests.benchmarks.trajectories import parse_prompt, read_runs
from tests.harness.prompt_cache import CLAUDE, USD_PER_MTOK, enable_cache_billing, start_caching_mesh
from tests.providers.prompt_cache import get_min_tokens, list_blocks, list_prefixes


def compute_ideal_cost(prompts):
    """Return the input cost of `prompts` in USD, where each is the result of `list_prefixes`."""
    remaining_counts = Counter(digest for digests, _ in prompts for digest in digests)
    sent_digests, cost = set(), 0
    for digests, token_counts in prompts:
        remaining_counts.subtract(digests)
        cacheable = [pair for pair in zip(digests, token_counts, strict=True) if pair[1] >= get_min_tokens(CLAUDE)]
        read_tokens = max((count for digest, count in cacheable if digest in sent_digests), default=0)
        cached_tokens = max([read_tokens, *(count for digest, count in cacheable if remaining_counts[digest])])
        cost += read_tokens * USD_PER_MTOK["cache_read"] + (cached_tokens - read_tokens) * USD_PER_MTOK["cache_write"]
        cost += (token_counts[-1] - cached_tokens) * USD_PER_MTOK["input"]
        sent_digests.update(digests)
    return cost / 1e6


async def measure_calls(mesh, name, bodies):
    server, prompts, cost = mesh.servers["claude"], [], 0
    enable_cache_billing(server)
    for body in bodies:
        response = await mesh.http.post("/v1/chat/completions", json={"model": "claude", **body})
        completion = response.raise_for_status().json()
        output_cost = completion["usage"]["completion_tokens"] * USD_PER_MTOK["output"] / 1e6
        cost += float(completion["routing"]["cost_usd"]) - output_cost
        prompts.append(list_prefixes(CLAUDE, list_blocks(server.requests.pop().body)))
    unmarked_cost = sum(token_counts[-1] for _, token_counts in prompts) * USD_PER_MTOK["input"] / 1e6
    ideal_cost = compute_ideal_cost(prompts)
    print(
        f"{name}, {len(prompts):,} calls: input costs ${cost:.3f}; {cost / ideal_cost:.3f} times the ideal "
        f"${ideal_cost:.3f}; {cost / unmarked_cost:.3f} times ${unmarked_cost:.3f} with no markers",
        flush=True,
    )


def list_calls(run):
    return [
        {"messages": run["messages"][:end], "tools": run["tools"]}
        for end, message in enumerate(run["messages"])
        if message["role"] == "assistant"
    ]


def make_unrelated(call, number):
    """Return `call` with a first tool that no other `number` has, so that the two share no prefix."""
    return call | {"tools": [{"type": "function", "function": {"name": f"tool_{number}"}}, *call["tools"]]}


def measure_prefix_hashing(call):
    prompt = parse_prompt(call, None)

    def hash_prefixes():
        has_cache_markers(prompt)
        compute_prefixes(prompt, WIRE_FORMAT_MESSAGES, 0, b"")

    microseconds = min(timeit.repeat(hash_prefixes, timer=thread_time, number=50, repeat=15)) / 50 * 1e6
    print(f"hashing {len(prompt.messages)} messages, {prompt.ByteSize() // 1000} KB: {microseconds:.0f} µs", flush=True)


async def main(path, directory):
    runs = [*map(list_calls, read_runs(path))]
    measure_prefix_hashing(runs[0][0])
    measure_prefix_hashing(max(runs, key=len)[-1])
    async with start_caching_mesh(directory) as mesh:
        await measure_calls(mesh, "runs", (call for run in runs for call in run))
        single_calls = (make_unrelated(run[-1], -number) for number, run in enumerate(runs, 1))
        await measure_calls(mesh, "unrelated single calls", single_calls)
        isolated_calls = (make_unrelated(call, number) for number, run in enumerate(runs) for call in run)
        await measure_calls(mesh, "runs that share no prefix", isolated_calls)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    with tempfile.TemporaryDirectory() as temporary_directory:
        asyncio.run(main(parser.parse_args().file, Path(temporary_directory)))
