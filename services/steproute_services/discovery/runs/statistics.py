"""Confidence sequences for the mean scores of groups of runs, from a normal mixture (Robbins, 1970).

The variance is estimated, so the error rates are asymptotic (Waudby-Smith et al., 2024). Every result is a function of
integer sums, which do not depend on the order of the runs.
"""

import math
from collections.abc import Iterable
from statistics import NormalDist
from typing import NamedTuple

from msgspec import Struct, field

ERROR_RATE = 0.05
SCORE_SCALE = 10_000
MIN_GROUP_RUNS = 10
_PRIOR_VARIANCE = 0.2**2  # of the difference: the tests are most sensitive to differences of about this size
_PRIOR_RUNS, _MAX_SCORE_VARIANCE = 4, 0.25  # so that a few equal scores do not imply a variance of 0
_NORMAL = NormalDist()


class Estimate(NamedTuple):
    value: float
    variance: float

    def is_below(self, threshold: float, error_rate: float = ERROR_RATE) -> bool:
        """Return whether the true value is below `threshold`; ever wrongly with probability at most `error_rate`."""
        if self.value >= threshold:
            return False
        shrinkage = _PRIOR_VARIANCE / (_PRIOR_VARIANCE + self.variance)
        z_score = (threshold - self.value) * math.sqrt(shrinkage / self.variance)
        log_e_value = z_score**2 / 2 + math.log(2 * _NORMAL.cdf(z_score) * math.sqrt(1 - shrinkage))
        return log_e_value >= -math.log(error_rate)

    def is_above(self, threshold: float) -> bool:
        return Estimate(-self.value, self.variance).is_below(-threshold)

    def compute_interval(self) -> tuple[float, float]:
        """Return the bounds that contain the true value at all times with probability 1 - `ERROR_RATE`."""
        ratio = 1 + _PRIOR_VARIANCE / self.variance
        radius = math.sqrt(self.variance * ratio / (ratio - 1) * math.log(ratio / ERROR_RATE**2))
        return self.value - radius, self.value + radius


class RunTotals(Struct):
    """Sums over a group's runs. Scores are in units of 1/`SCORE_SCALE`, and costs in nano-dollars."""

    count: int = field(name="count", default=0)
    score: int = field(name="score", default=0)
    squared_score: int = field(name="squared_score", default=0)
    cost: int = field(name="cost", default=0)

    def __add__(self, other: RunTotals) -> RunTotals:
        return RunTotals(
            self.count + other.count,
            self.score + other.score,
            self.squared_score + other.squared_score,
            self.cost + other.cost,
        )

    @property
    def mean_score(self) -> float:
        return self.score / SCORE_SCALE / (self.count or 1)

    @property
    def mean_cost(self) -> float:
        return self.cost / (self.count or 1)

    @property
    def score_variance(self) -> float:
        squared_deviations = self.squared_score / SCORE_SCALE**2 - self.count * self.mean_score**2
        return (squared_deviations + _PRIOR_RUNS * _MAX_SCORE_VARIANCE) / (self.count + _PRIOR_RUNS)

    def add_run(self, score: int, cost: int, weight: int = 1) -> None:
        """Add a run, or remove it if `weight` is -1."""
        self.count += weight
        self.score += weight * score
        self.squared_score += weight * score**2
        self.cost += weight * cost


def estimate_difference(strata: Iterable[tuple[RunTotals, RunTotals]]) -> Estimate | None:
    """Estimate the first group's mean score less the second's; None until each has `MIN_GROUP_RUNS` runs.

    Runs are compared only within a stratum, so a change in both the mean score and the groups' shares adds no bias.
    """
    first_total, second_total = RunTotals(), RunTotals()
    total_weight = weighted_difference = 0.0
    for first, second in strata:
        if first.count > 0 and second.count > 0:
            weight = first.count * second.count / (first.count + second.count)
            total_weight += weight
            weighted_difference += weight * (first.mean_score - second.mean_score)
            first_total, second_total = first_total + first, second_total + second
    if min(first_total.count, second_total.count) < MIN_GROUP_RUNS:
        return None
    variance = max(first_total.score_variance, second_total.score_variance)
    return Estimate(weighted_difference / total_weight, variance / total_weight)
