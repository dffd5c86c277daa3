"""CPU time of one uncached routing decision: `python -m tests.benchmarks.decision`.

Policy and resolver run as plain functions, with 1,000 policies and 500 models, and then with ten times as many models.
"""

import random
import statistics
import time

from steproute.common.v1 import labels_pb2 as pb
from steproute.policy.v1.policy_pb2 import Subject
from steproute.resolver.v1.resolver_pb2 import ResolveRequest
from steproute_services.common.enum_codec import STEP_CLASS, TASK_TYPE, TIER
from steproute_services.routing.policy_rules import evaluate_policies
from steproute_services.routing.resolve import resolve_call
from steproute_services.routing.statistics import Statistics
from tests.cases import compile_view

PROVIDERS = 20
ROUNDS, DECISIONS = 15, 40
KINDS = {
    "auto": {"model": "auto"},
    "auto, strategy cost (ranks all)": {"model": "auto", "strategy": pb.STRATEGY_COST},
    "alias": {"model": "cap:balanced"},
    "pin": {"model": "model-7"},
}


def make_workspace(policies, models, rng):
    return {
        "name": "large",
        "keys": [{"name": "app"}],
        "providers": [
            {"name": f"provider-{n}", "kind": "openai-compatible", "base_url": "http://127.0.0.1:1/v1"}
            for n in range(PROVIDERS)
        ],
        "models": [
            {
                "name": f"model-{n}",
                "provider": f"provider-{n % PROVIDERS}",
                "tier": rng.choice(list(TIER.values)),
                "context_window": rng.choice([32_000, 200_000]),
                "usd_per_mtok": {"input": rng.randint(1, 500) / 100, "output": rng.randint(5, 2500) / 100},
            }
            for n in range(models)
        ],
        "policies": [
            {
                "name": f"policy-{n}",
                "when": rng.choice(
                    [
                        {"task_type": rng.choice(list(TASK_TYPE.values))},
                        {"step_class": rng.choice(list(STEP_CLASS.values)), "complexity_min": 2},
                        {"agent": f"agent-{n % 50}"},
                    ]
                ),
                **rng.choice([{"max_cost_usd": 1 + n}, {"deny_providers": [f"provider-{n % 2}"]}, {"cache": {}}]),
            }
            for n in range(policies)
        ],
    }


def measure_decision_microseconds(view, observed, fields, rng):
    """Return the median over rounds of the mean CPU time per decision."""
    subject, rounds = Subject(key="app", agent="agent-1"), []
    for _ in range(ROUNDS):
        calls = [
            pb.Labels(task_type=rng.randint(1, 8), complexity=3, step_class=n % 7, tier=1 + n % 3)
            for n in range(DECISIONS)
        ]
        started = time.process_time()
        for labels in calls:
            ruling = evaluate_policies(view, subject, labels)
            request = ResolveRequest(labels=labels, ruling=ruling, input_tokens=500, input_token_bound=2048, **fields)
            resolve_call(view, request, observed)
        rounds.append((time.process_time() - started) / DECISIONS * 1e6)
    return statistics.median(rounds)


def main():
    rng = random.Random(1)
    for policies, models in ((1000, 500), (1000, 5000)):
        view = compile_view(make_workspace(policies, models, rng))
        observed = Statistics({name: rng.randint(200, 5000) for name in list(view.models)[::2]})
        for kind, fields in KINDS.items():
            microseconds = measure_decision_microseconds(view, observed, fields, rng)
            print(f"{policies} policies, {models} models, {kind}: {microseconds:.0f} µs")


if __name__ == "__main__":
    main()
