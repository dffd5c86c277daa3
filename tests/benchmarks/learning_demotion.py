"""How soon audits demote a confirmed model that gets worse, how often a steady one, and what probes cost callers.

python -m tests.benchmarks.learning_demotion
"""

import asyncio
import statistics
import tempfile
import time
from itertools import product
from pathlib import Path

from steproute_services.discovery.algorithm.state import LearningSettings, ModelStatus
from tests.discovery.algorithm.simulation import Simulation, simulate_confirmed
from tests.harness.discovery import HARDEST, StepClient, run_simulated_mesh

TRIALS = 200
CALLS = 20_000
AUDITS = 300  # more than `CALLS` calls cause at the default audit rate
PAIRS = 60


def count_calls_until_demotion(seed, anchor_rate, *, changes_template=False):
    """Return how many calls demote a confirmed model that becomes always wrong."""
    simulation = simulate_confirmed(seed=seed)
    simulation.models |= {"big": (anchor_rate, 1), "small": (0, 0.1)}
    if changes_template:
        simulation.machine.record_template("before")
        simulation.machine.record_template("after")
    return simulation.count_calls_until_replaced(CALLS)


def is_steady_model_demoted(seed, rate):
    """Return whether audits demote a confirmed model that, like the anchor, succeeds at `rate`; None if unconfirmed."""
    simulation = Simulation(LearningSettings(audit_rate=1), seed, discovering=False, big=(rate, 1), small=(rate, 0.1))
    for _ in range(CALLS):
        if simulation.serve_calls(served="small").get_status("small") is not ModelStatus.UNDECIDED:
            break
    if simulation.get_status("small") is not ModelStatus.CONFIRMED:
        return None
    simulation.machine.record_template("before")
    simulation.machine.record_template("after")
    return simulation.serve_calls(AUDITS, served="small").get_status("small") is ModelStatus.DEMOTED


def print_demotion_figures():
    for anchor_rate, changes_template in product((1, 0.7), (True, False)):
        delays = sorted(
            count_calls_until_demotion(seed, anchor_rate, changes_template=changes_template) for seed in range(TRIALS)
        )
        print(
            f"anchor at {anchor_rate}, template changed: {changes_template}: "
            f"demoted after {delays[TRIALS // 2]} calls at the median, {delays[TRIALS * 95 // 100]} at p95"
        )
    for rate in (0.97, 0.9):
        results = [result for seed in range(TRIALS) if (result := is_steady_model_demoted(seed, rate)) is not None]
        print(f"both steady at {rate}: demoted in {sum(results)} of {len(results)} trials of {AUDITS} audits")


async def measure_second_call_ms(environment, model, number):
    """Return the latency of a new step's second call, which in a search triggers a probe of every candidate."""
    step = StepClient(environment, "acme", HARDEST, model, agent=model, id=f"step-{number}")
    await step.send_call()
    await asyncio.sleep(0.3)
    started = time.perf_counter()
    await step.send_call()
    elapsed = time.perf_counter() - started
    await asyncio.sleep(0.1)
    return elapsed * 1000


async def compare_latencies():
    times = {"sim-flagship": [], "discover": []}
    with tempfile.TemporaryDirectory() as directory:
        async with run_simulated_mesh(Path(directory), {"acme": {}}, processes=True) as environment:
            for number in range(PAIRS):
                for model, measured in times.items():
                    measured.append(await measure_second_call_ms(environment, model, number))
            extra = len(environment.models.requests) - 4 * PAIRS
    pinned, searching = map(statistics.median, times.values())
    print(f"median latency: {pinned:.1f} ms pinned, {searching:.1f} ms in a search, with {extra} probe and judge calls")


if __name__ == "__main__":
    print_demotion_figures()
    asyncio.run(compare_latencies())
