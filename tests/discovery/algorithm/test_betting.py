import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steproute_services.discovery.algorithm.betting import ABOVE, BELOW, DECISION_BOUNDARY, Histogram


@pytest.mark.parametrize(("loss_rate", "minimum", "maximum"), [(0.03, 0.01, 0.05), (0, 1, 1)])
def test_exact_confirmation_probability_when_evaluated_after_each_of_600_rounds(loss_rate, minimum, maximum):
    confirmed, undecided = 0, {0: 1.0}
    for count in range(1, 601):
        reached = Counter()
        for losses, probability in undecided.items():
            reached.update({losses: probability * (1 - loss_rate), losses + 1: probability * loss_rate})
        undecided = {}
        for losses, probability in reached.items():
            if Histogram({0: count - losses, -100: losses}).compute_log_e_value(-0.03, ABOVE) >= DECISION_BOUNDARY:
                confirmed += probability
            elif probability > 1e-9:
                undecided[losses] = probability
    assert minimum <= confirmed <= maximum


def test_interval_contains_the_true_mean_and_narrows():
    generator, differences, widths = random.Random(0), Histogram(), []
    for count in (20, 200, 2000):
        for value in generator.choices([-1, 0, 0.5], [0.15, 0.65, 0.2], k=count):
            differences.add_value(value)
        lower, upper = differences.compute_interval()
        assert lower < -0.05 < upper
        widths.append(upper - lower)
    assert widths[0] > widths[1] > 0.1 > widths[2]


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.floats(-1, 1), min_size=1), st.floats(-1, 1))
def test_evidence_never_favours_the_side_that_the_sample_mean_contradicts(values, null_mean):
    differences = Histogram()
    for value in values:
        differences.add_value(value)
    assert differences.compute_log_e_value(null_mean, BELOW if differences.mean > null_mean else ABOVE) <= 1e-9
    lower, upper = differences.compute_interval()
    assert lower <= differences.mean <= upper
