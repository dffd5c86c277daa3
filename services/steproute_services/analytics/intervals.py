"""95% confidence intervals for the holdout report's means and rates."""

import math
from statistics import NormalDist

from steproute.analytics.v1.reports_pb2 import Estimate

Z_SCORE = NormalDist().inv_cdf(0.975)
# Costs per run are skewed; with fewer runs their mean is far from normal.
MIN_RUNS = 30


def estimate_mean(total: float, variance: float, count: int) -> Estimate:
    """Return `total / count`, with a Student's t interval if `count` is at least `MIN_RUNS`."""
    value = total / count
    if count < MIN_RUNS:
        return Estimate(value=value)
    t_score = Z_SCORE + (Z_SCORE**3 + Z_SCORE) / (4 * (count - 1))  # Student's t, to first order
    margin = t_score * math.sqrt(variance / count)
    return Estimate(value=value, low=value - margin, high=value + margin)


def estimate_rate(successes: int, count: int) -> Estimate:
    """Return `successes / count` with Wilson's score interval, which is valid for small counts and rates near 1."""
    value, weight = successes / count, Z_SCORE * Z_SCORE / count
    centre = (value + weight / 2) / (1 + weight)
    margin = Z_SCORE * math.sqrt(value * (1 - value) / count + weight / (4 * count)) / (1 + weight)
    return Estimate(value=value, low=max(centre - margin, 0), high=min(centre + margin, 1))


def estimate_difference(first: Estimate, second: Estimate) -> Estimate:
    """Return `first - second` for independent estimates, with Newcombe's interval if both have intervals."""
    value = first.value - second.value
    if not (first.HasField("low") and second.HasField("low")):
        return Estimate(value=value)
    return Estimate(
        value=value,
        low=value - math.hypot(first.value - first.low, second.high - second.value),
        high=value + math.hypot(first.high - first.value, second.value - second.low),
    )
