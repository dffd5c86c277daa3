"""Anytime-valid sequential tests on a model's match rate: each may be evaluated after every observation."""

import math
from functools import lru_cache

from msgspec import Struct, field

FALSE_CONFIRMATION_RATE = 0.02
CONFIRM_BOUNDARY = -math.log(FALSE_CONFIRMATION_RATE)
REJECT_BOUNDARY = math.log(0.05)
DEMOTE_BOUNDARY = 12.5

# Hypotheses lie at fixed offsets from the threshold on the arcsine scale, where a rate's variance is constant, so a
# test takes about as long at any threshold. At 0.90 they are 0.85, 0.92 and 0.60.
_FLOOR_OFFSET, _TARGET_OFFSET, _DEGRADED_OFFSET = -0.07595, 0.035, -0.363
_MIN_THRESHOLD, _MAX_THRESHOLD = 0.15, 0.998  # beyond these a hypothesis would leave the scale
_MIN_ANCHOR_RATE = 0.5
_PRIOR_ROUNDS = 20
_MIN_DRIFT = 0.01


class Counts(Struct):
    """Counts of good and bad observations. Their order does not matter to any test."""

    good: int = field(name="good", default=0)
    bad: int = field(name="bad", default=0)

    @property
    def total(self) -> int:
        return self.good + self.bad

    @property
    def rate(self) -> float:
        return self.good / self.total if self.total else 0.0

    def add_observations(self, good: bool, count: int = 1) -> None:
        if good:
            self.good += count
        else:
            self.bad += count

    def remove_observation(self, good: bool) -> None:
        if self.good if good else self.bad:
            self.add_observations(good, -1)

    def compute_rate_upper_bound(self) -> float:
        """Return the Wilson upper bound (three sigma) on the rate of good observations, and at least 0.5."""
        if not self.bad:
            return 1.0
        half_width = 3 * math.sqrt(self.good * self.bad / self.total + 2.25)
        return max(_MIN_ANCHOR_RATE, math.ceil(100 * (self.good + 4.5 + half_width) / (self.total + 9)) / 100)


class _LogLikelihoodRatio:
    """The log-likelihood ratio of some counts at `rate` against `null_rate`."""

    def __init__(self, rate: float, null_rate: float) -> None:
        self._good_increment = math.log(rate / null_rate)
        self._bad_increment = math.log((1 - rate) / (1 - null_rate))

    def __call__(self, counts: Counts) -> float:
        return counts.good * self._good_increment + counts.bad * self._bad_increment

    def compute_drift(self, rate: float) -> float:
        """Return the expected change per observation when the true rate is `rate`."""
        return rate * self._good_increment + (1 - rate) * self._bad_increment


class SequentialTests:
    """The tests for one required match rate, `threshold`, scaled by the anchor's own success rate."""

    def __init__(self, threshold: float, anchor_rate: float) -> None:
        angle = math.asin(math.sqrt(min(max(threshold, _MIN_THRESHOLD), _MAX_THRESHOLD)))

        def compute_rate(offset: float) -> float:
            return anchor_rate * math.sin(angle + offset) ** 2

        self.floor = compute_rate(_FLOOR_OFFSET)
        self._target_rate = compute_rate(_TARGET_OFFSET)
        self._confirmation_ratio = _LogLikelihoodRatio(self._target_rate, self.floor)
        self.compute_cusum = _LogLikelihoodRatio(compute_rate(_DEGRADED_OFFSET), compute_rate(0))

    def compute_log_e_value(self, counts: Counts) -> float:
        """Return the log of an e-value against the hypothesis that the rate is at most `floor`.

        The likelihood ratio is a supermartingale under that hypothesis, so by Ville's inequality it ever reaches
        `CONFIRM_BOUNDARY` with a probability of at most `FALSE_CONFIRMATION_RATE`.
        """
        return self._confirmation_ratio(counts)

    def estimate_rounds_to_confirm(self, counts: Counts) -> float:
        """Estimate the further rounds that confirmation needs. Used to plan tests, never to decide one."""
        rate = (counts.good + _PRIOR_ROUNDS * self._target_rate) / (counts.total + _PRIOR_ROUNDS)
        return (CONFIRM_BOUNDARY - self.compute_log_e_value(counts)) / max(
            self._confirmation_ratio.compute_drift(rate), _MIN_DRIFT
        )

    def is_rejected(self, counts: Counts, margin: float = 1.0) -> bool:
        """Return whether `counts` has crossed Wald's lower boundary, scaled by `margin`.

        A model slightly above the threshold ever crosses it with a probability of at most 0.05.
        """
        return self._confirmation_ratio(counts) <= REJECT_BOUNDARY * margin


get_sequential_tests = lru_cache(maxsize=256)(SequentialTests)
