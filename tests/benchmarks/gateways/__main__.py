"""Steproute beside gateways that only forward, in one run: `make benchmark`. Needs Linux, two cores, wrk and nginx."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from tests.benchmarks.gateways import harness, report
from tests.benchmarks.gateways.competitors import GATEWAYS, install_competitor

CONNECTIONS = 32
MEMORY_METRICS = ("pss", "rss")
SETTLE_SECONDS = 3
# Node needs this long to compile what is hot.
WARM_UP_SECONDS = 8
# Calls still open at the end are not counted, which would understate a slow gateway in a short run.
SLOW_RATE, SLOW_DURATION_FACTOR = 30, 4


def measure_shape(gateway, shape, seconds):
    """Return one round's throughput, latency, CPU time and memory, or None if any request failed."""
    endpoint = gateway.endpoints["stream" if shape.stream else "plain"]
    warm_up = harness.run_load(endpoint, shape, CONNECTIONS, WARM_UP_SECONDS)
    is_slow = warm_up["requests"] < SLOW_RATE * WARM_UP_SECONDS
    cpu = harness.measure_cpu_seconds(gateway.process)
    concurrent = harness.run_load(endpoint, shape, CONNECTIONS, seconds * (SLOW_DURATION_FACTOR if is_slow else 1))
    cpu = harness.measure_cpu_seconds(gateway.process) - cpu
    memory = {metric: harness.measure_memory_mb(gateway.process, metric) for metric in MEMORY_METRICS}
    time.sleep(SETTLE_SECONDS)
    sequential = harness.run_load(endpoint, shape, 1, max(seconds // 3, 1))
    runs = (warm_up, concurrent, sequential)
    if any(run["failed"] for run in runs) or not concurrent["requests"]:
        return None
    return {
        "rate": concurrent["requests"] / concurrent["seconds"],
        "median_ms": sequential["median_ms"],
        "p99_ms": sequential["p99_ms"],
        "cpu_us": cpu / concurrent["requests"] * 1e6,
        **memory,
        "answered": sum(run["requests"] for run in runs),
    }


def measure_gateway(name, upstream_url, directory, shapes, seconds):
    with GATEWAYS[name](upstream_url, directory) as gateway:
        idle = " / ".join(f"{harness.measure_memory_mb(gateway.process, metric):.0f}" for metric in MEMORY_METRICS)
        results = {shape.name: measure_shape(gateway, shape, seconds) for shape in shapes}
        if gateway.count_recorded_calls:
            # A gateway that fell behind on its records would look faster than it is.
            time.sleep(SETTLE_SECONDS)
            answered = sum(metrics["answered"] for metrics in results.values() if metrics)
            if (recorded := gateway.count_recorded_calls()) < answered:
                raise SystemExit(f"{name} answered {answered:,} calls, but ClickHouse has only {recorded:,}.")
    costs = [
        f"{shape} {metrics['rate']:,.0f}/s, {metrics['cpu_us']:.0f} µs of CPU"
        for shape, metrics in results.items()
        if metrics
    ]
    print(f"{name}: idle {idle} MB; {'; '.join(costs)}", file=sys.stderr)
    return results


def summarize_rounds(rounds):
    """Return the median of each metric per shape, and the peak memory."""
    runs = [metrics for round_results in rounds for metrics in round_results.values() if metrics]
    result = {
        memory_metric: max((metrics[memory_metric] for metrics in runs), default=0) for memory_metric in MEMORY_METRICS
    }
    for shape in rounds[0]:
        samples = [round_results[shape] for round_results in rounds]
        result[shape] = all(samples) and {
            metric: statistics.median(metrics[metric] for metrics in samples) for metric in samples[0]
        }
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gateways", nargs="*", default=list(GATEWAYS), help=", ".join(GATEWAYS))
    parser.add_argument("--shapes", default="small,large,stream")
    parser.add_argument("--seconds", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    if not os.environ.get("BENCHMARK_ISOLATED"):
        for name in options.gateways:
            install_competitor(name)
        # Portkey listens on every interface, so everything runs in a network namespace that has only loopback.
        isolated = ["unshare", "--map-root-user", "--net", sys.executable, "-m", __package__, *sys.argv[1:]]
        os.execvpe("unshare", isolated, os.environ | {"BENCHMARK_ISOLATED": "1"})
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    shapes = [shape for shape in harness.SHAPES if shape.name in options.shapes.split(",")]
    rounds = {name: [] for name in options.gateways}
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        upstream_url = stack.enter_context(harness.run_upstream(directory))
        for _ in range(options.rounds):
            for name in rounds:
                rounds[name].append(measure_gateway(name, upstream_url, directory, shapes, options.seconds))
    results, names = (
        {name: summarize_rounds(gateway_rounds) for name, gateway_rounds in rounds.items()},
        [shape.name for shape in shapes],
    )
    print(report.format_tables(results, names))
    if options.plot:
        report.plot_throughput(results, names, options.plot)


main()
