import random
import statistics

import pytest

from steproute_services.analytics import intervals


def test_rates_match_newcombes_worked_example():
    change = intervals.estimate_difference(intervals.estimate_rate(56, 70), intervals.estimate_rate(48, 80))
    assert (change.low, change.high) == pytest.approx((0.0524, 0.3339), abs=1e-4)


def test_interval_of_equal_skewed_cohorts_covers_zero_95_percent_of_the_time():
    rng = random.Random(2)

    def sample_mean(runs):
        costs = [rng.lognormvariate(0, 1) for _ in range(runs)]
        return intervals.estimate_mean(sum(costs), statistics.variance(costs), runs)

    changes = [intervals.estimate_difference(sample_mean(60), sample_mean(120)) for _ in range(500)]
    assert 0.92 < statistics.mean(change.low < 0 < change.high for change in changes) < 0.98


def test_fewer_than_min_runs_give_no_interval():
    assert not intervals.estimate_difference(
        intervals.estimate_mean(10, 1, 29), intervals.estimate_mean(10, 1, 500)
    ).HasField("low")
