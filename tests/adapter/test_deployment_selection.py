"""The order of a model's deployments, and their limits."""

import random
from collections import Counter

import pytest

from steproute.admin.v1.config_pb2 import Deployment
from steproute_services.adapter.affinity import rank_deployments
from steproute_services.adapter.capacity import WINDOW_SECONDS, UsageWindow

KEYS = [random.Random(seed).getrandbits(64) for seed in range(3000)]


def build_deployments(*weights):
    return [Deployment(name=f"region-{index}/model", weight=weight) for index, weight in enumerate(weights)]


@pytest.mark.parametrize("weights", [(1, 1), (5, 3, 2), (99, 1), (3, 0, 1)])
def test_first_choices_follow_the_weights(weights):
    deployments = build_deployments(*weights)
    counts = Counter(rank_deployments(deployments, key)[0] for key in KEYS)
    for deployment in deployments:
        assert counts[deployment.name] / len(KEYS) == pytest.approx(deployment.weight / sum(weights), abs=0.025)
        assert bool(counts[deployment.name]) == bool(deployment.weight)


def test_removing_a_deployment_keeps_the_order_of_the_others():
    removed, *others = deployments = build_deployments(5, 3, 2, 1)
    for key in KEYS[:200]:
        expected = [name for name in rank_deployments(deployments, key) if name != removed.name]
        assert rank_deployments(reversed(others), key) == expected


@pytest.mark.parametrize("seed", range(10))
def test_no_window_exceeds_the_limits_and_each_delay_is_exact(seed):
    generator, window, admitted, now = random.Random(seed), UsageWindow(), [], 0
    limits = Deployment(requests_per_minute=generator.randint(1, 20), tokens_per_minute=1000)
    for _ in range(200):
        now, token_count = now + generator.randint(0, 5), generator.randint(1, 300)
        if delay := window.compute_delay(limits, token_count, now):
            assert window.compute_delay(limits, token_count, now + delay - 0.5) == 0.5
            now += delay
            assert window.compute_delay(limits, token_count, now) == 0
        window.add_request(token_count, now)
        admitted.append((now, token_count))
        recent = [count for time, count in admitted if time > now - WINDOW_SECONDS]
        assert len(recent) <= limits.requests_per_minute
        assert sum(recent) <= limits.tokens_per_minute


def test_request_above_the_token_limit_fits_only_an_empty_window():
    window, limits = UsageWindow(), Deployment(tokens_per_minute=100)
    assert window.compute_delay(limits, 500, now=0) == 0
    entry = window.add_request(10, now=0)
    assert window.compute_delay(limits, 500, now=1) == 59
    window.update_token_count(entry, 1000, now=61)
    assert window.compute_delay(limits, 100, now=61) == 0
