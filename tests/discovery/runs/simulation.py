"""Simulated runs on the product's monitor and run assignment.

`python -m tests.discovery.runs.simulation` prints the figures in docs/run-outcomes.md.
"""

import random
from statistics import median

from steproute_services.discovery.runs.monitor import RunMonitor
from steproute_services.discovery.runs.state import Run, RunState, StepStatus
from steproute_services.discovery.runs.statistics import SCORE_SCALE
from steproute_services.routing.run_assignment import ANCHOR_VARIANT, is_control_run, select_variant

STEPS = ("first", "second", "third", "latest")
CHEAP = StepStatus(0, "cheap")


class SimulatedAgent:
    """`losses` maps (step id, candidate) to its reduction of the success rate; `costs` maps a candidate to its cost."""

    def __init__(self, seed, losses=None, steps=None, costs=None, success_rate=0.7):
        self.random = random.Random(seed)
        self.losses, self.costs, self.success_rate = losses or {}, costs or {}, success_rate
        self.steps = steps or dict.fromkeys(STEPS, CHEAP)
        self.monitor = RunMonitor(RunState(), max_score_loss=0.03, control_percent=10)
        self.update_steps()

    @property
    def reverted_steps(self):
        return [reversion.step_id for reversion in self.monitor.state.reversions]

    def update_steps(self):
        for step_id, status in self.steps.items():
            self.monitor.update_step(step_id, status)

    def create_run(self):
        """Return a new run and its score."""
        monitor, run_id, success_rate = self.monitor, str(self.random.getrandbits(64)), self.success_rate
        run = Run(monitor.state.period, is_control_run(run_id, monitor.control_percent))
        for step_id, status in self.steps.items():
            variants = [] if run.control else monitor.list_variants(step_id, status.candidate)
            variant = select_variant(run_id, step_id, variants)
            candidate = ANCHOR_VARIANT if run.control else variant or status.candidate
            success_rate -= self.losses.get((step_id, candidate), 0)
            run.add_call(step_id, run.period, variant, self.costs.get(candidate, 100), control=run.control)
        return run, SCORE_SCALE * (self.random.random() < success_rate)

    def simulate_runs(self, count, until=lambda agent: False):
        """Report and evaluate each run, and return how many there were when `until` held; infinity if it never did."""
        for number in range(1, count + 1):
            period = self.monitor.state.period
            self.monitor.record_run(*self.create_run())
            self.monitor.evaluate_runs()
            if self.monitor.state.period != period:
                self.update_steps()
            if until(self):
                return number
        return float("inf")


def measure_false_reversions(trial_count, loss=0.0):
    """Return the share of 5,000-run trials that revert anything."""
    agents = (SimulatedAgent(seed, {("first", "cheap"): loss}) for seed in range(trial_count))
    return sum(agent.simulate_runs(5000, lambda agent: agent.reverted_steps) <= 5000 for agent in agents) / trial_count


def measure_reversion(trial_count, harmful_step, earlier_runs=0):
    """Return the median runs until `harmful_step` is reverted, and the share of trials that end with only that."""
    run_counts, exact_count = [], 0
    for seed in range(trial_count):
        agent = SimulatedAgent(seed, steps=dict.fromkeys(STEPS[: -1 if earlier_runs else None], CHEAP))
        agent.simulate_runs(earlier_runs)
        agent.steps[harmful_step], agent.losses = CHEAP, {(harmful_step, "cheap"): 0.2}
        agent.update_steps()
        run_counts.append(agent.simulate_runs(5000, lambda agent: harmful_step in agent.reverted_steps))
        agent.simulate_runs(5000, lambda agent: not agent.monitor.state.isolation)
        exact_count += agent.reverted_steps == [harmful_step]
    return median(run_counts), exact_count / trial_count


if __name__ == "__main__":
    for loss in (0, 0.03):
        print(f"loss {loss}: share of trials with a reversion", measure_false_reversions(200, loss), flush=True)
    for case in (("latest", 0), ("first", 0), ("latest", 2000)):
        print(case, "median runs, share reverted alone", measure_reversion(200, *case), flush=True)
