"""The gateway's CPU time per call for each HTTP ingress: `python -m tests.benchmarks.ingress`. Needs wrk and nginx."""

import os
import statistics
import tempfile
import time
from pathlib import Path

from tests.benchmarks.gateways import harness
from tests.benchmarks.gateways.competitors import run_steproute

CONNECTIONS, SECONDS, ROUNDS = 32, 3, 3
INGRESSES = {
    "chat": ("chat/completions", '"messages":['),
    "messages": ("messages", '"max_tokens":1024,"messages":['),
    "responses, not stored": ("responses", '"store":false,"input":['),
    "responses, stored": ("responses", '"input":['),
}


def measure_cpu_microseconds(gateway, shape, path, body_prefix):
    chat = gateway.endpoints["stream" if shape.stream else "plain"]
    os.environ["BODY_OPENING"] = body_prefix
    before = harness.measure_cpu_seconds(gateway.process)
    run = harness.run_load(chat._replace(url=chat.url.replace("chat/completions", path)), shape, CONNECTIONS, SECONDS)
    if run["failed"]:
        raise SystemExit(f"{run['failed']:,} calls to {path} failed.")
    time.sleep(1.5)  # for what the calls left to do in the background
    return (harness.measure_cpu_seconds(gateway.process) - before) / run["requests"] * 1e6


def main():
    with (
        tempfile.TemporaryDirectory() as name,
        harness.run_upstream(directory := Path(name)) as upstream,
        run_steproute(upstream, directory, in_process=True) as gateway,
    ):
        measure_cpu_microseconds(gateway, harness.SHAPES[0], *INGRESSES["chat"])
        for shape in harness.SHAPES:
            rounds = [
                [measure_cpu_microseconds(gateway, shape, *ingress) for ingress in INGRESSES.values()]
                for _ in range(ROUNDS)
            ]
            costs = [statistics.median(samples) for samples in zip(*rounds, strict=True)]
            for ingress, cost in zip(INGRESSES, costs, strict=True):
                print(f"{shape.name:7} {ingress:22} {cost:6.0f} µs {cost / costs[0]:5.2f}x", flush=True)


main()
