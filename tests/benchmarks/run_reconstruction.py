"""Sends recorded agent runs through a mesh, interleaved, and counts those that `GetRun` returns complete.

    python -m tests.benchmarks.run_reconstruction RUNS.jsonl.gz

Each line is `{id, agent, messages, tools}` in Chat Completions form. A run's calls are its messages up to each
assistant turn. The provider is simulated, so its answers are not the recorded ones.
"""

import argparse
import asyncio
import gzip
import json
import random
import tempfile
from collections import Counter
from pathlib import Path

from steproute.analytics.v1.analytics_pb2 import GetRunRequest
from steproute.analytics.v1.analytics_pb2_grpc import AnalyticsServiceStub
from tests.harness import wait_until
from tests.harness.discovery import run_simulated_mesh

WORKSPACES = {name: {"quality_gate": {"enabled": False}} for name in ("declared", "inferred")}


async def send_run(environment, workspace, run):
    """Send each call of `run`, and return the run id assigned to each call id."""
    annotations = {"agent": run["agent"]}
    if workspace == "declared":
        annotations |= {"run": {"id": str(run["id"])}, "step": {"id": "turn"}}
    rng, calls = random.Random(str(run["id"])), {}
    for index, message in enumerate(run["messages"]):
        if message["role"] == "assistant":
            await asyncio.sleep(rng.random())
            body = {
                "model": "auto",
                "messages": run["messages"][:index],
                "tools": run["tools"],
                "steproute": annotations,
            }
            headers = {"authorization": "Bearer " + environment.keys[f"{workspace}/test"]}
            response = await environment.http.post("/v1/chat/completions", json=body, headers=headers)
            assert response.is_success, response.text
            calls[response.json()["id"]] = response.json()["routing"]["run_id"]
    return calls


async def measure_reconstruction(environment, workspace, runs):
    sent = await asyncio.gather(*(send_run(environment, workspace, run) for run in runs))
    sizes = Counter(run_id for calls in sent for run_id in calls.values())
    analytics = environment.create_stub(AnalyticsServiceStub, environment.keys[f"{workspace}/test"])

    async def is_recorded():
        [row] = await environment.run_sql(
            f"SELECT count() AS n FROM calls WHERE workspace = '{workspace}' AND status = 'answered'"
        )
        return int(row["n"]) == sizes.total()

    await wait_until(is_recorded)
    trees = []
    for run_id in sizes:
        response = await analytics.GetRun(GetRunRequest(run_id=run_id))
        trees.append({call.call_id for step in response.steps for call in step.calls})
    complete_count = sum(set(calls) in trees for calls in sent)
    print(
        f"{workspace}: {sizes.total():,} calls in {len(trees)} trees; {complete_count} of {len(runs)} runs are complete"
    )


async def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    with gzip.open(parser.parse_args().file, "rt") as lines:
        runs = [json.loads(line) for line in lines]
    with tempfile.TemporaryDirectory() as directory:
        async with run_simulated_mesh(Path(directory), WORKSPACES) as environment:
            for workspace in WORKSPACES:
                await measure_reconstruction(environment, workspace, runs)


if __name__ == "__main__":
    asyncio.run(main())
