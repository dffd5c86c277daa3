"""Anytime-valid tests on the mean of bounded scores, by betting (Waudby-Smith and Ramdas, 2024).

If the mean of x is at most m, the product of 1 + bet * (x - m) is a nonnegative supermartingale for each bet, and so is
a weighted mean of such products. By Ville's inequality, this e-value ever reaches 1/a with a probability of at most a.
"""

import bisect
import math
from functools import lru_cache
from typing import Literal

from msgspec import Struct, field

ERROR_RATE = 0.05
DECISION_BOUNDARY = -math.log(ERROR_RATE)
RESOLUTION = 100  # values are rounded to hundredths
MAX_BET = 0.95
# Large bets decide quickly on scores that rarely vary, and small bets on noisy ones.
_BETS = (0.1, 0.25, 0.45, 0.7, MAX_BET)
_LOG_WEIGHTS = tuple(map(math.log, (0.1, 0.15, 0.2, 0.25, 0.3)))

type Direction = Literal[1, -1]
ABOVE: Direction = 1
BELOW: Direction = -1


class Histogram(Struct):
    """Counts of values from -1 to 1, by hundredths. It is sufficient for every test, so settings can change later."""

    bins: dict[int, int] = field(name="bins", default_factory=dict)

    @property
    def count(self) -> int:
        return sum(self.bins.values())

    @property
    def total(self) -> float:
        return math.sumprod(self.bins, self.bins.values()) / RESOLUTION

    @property
    def mean(self) -> float:
        return self.total / (self.count or 1)

    @property
    def sum_of_squares(self) -> float:
        return sum([key * key * count for key, count in self.bins.items()]) / RESOLUTION**2

    def add_value(self, value: float, count: int = 1) -> None:
        """Add `count` observations of `value`. A negative `count` removes observations."""
        key = round(value * RESOLUTION)
        self.bins[key] = max(self.bins.get(key, 0) + count, 0)

    def pad_to_count(self, count: int, value: float) -> Histogram:
        """Return a copy with `value` added until it has `count` observations."""
        padded = Histogram(dict(self.bins))
        padded.add_value(value, max(count - self.count, 0))
        return padded

    def compute_log_e_value(self, null_mean: float, direction: Direction, minimum: float = -1) -> float:
        """Return the log of the evidence that the mean is on the `direction` side of `null_mean`.

        `minimum` is the lowest possible value: -1 for differences, and 0 for scores.
        """
        counts = self.bins.values()
        log_terms = [
            log_weight + math.sumprod(counts, log_factors)
            for log_weight, log_factors in _compute_log_factors(tuple(self.bins), null_mean, direction, minimum)
        ]
        largest = max(log_terms)
        return largest + math.log(sum([math.exp(term - largest) for term in log_terms]))

    def compute_bound(self, direction: Direction, error_rate: float, minimum: float = -1) -> float:
        """Return a bound on the mean that holds at all times with probability 1 - `error_rate`: upper if `ABOVE`."""
        opposite: Direction = BELOW if direction == ABOVE else ABOVE
        keys = range(round(minimum * RESOLUTION), RESOLUTION + 1)[::direction]
        boundary = -math.log(error_rate)
        index = bisect.bisect_left(
            keys, True, key=lambda key: self.compute_log_e_value(key / RESOLUTION, opposite, minimum) >= boundary
        )
        return keys[min(index, len(keys) - 1)] / RESOLUTION

    def compute_interval(self) -> tuple[float, float]:
        """Return the anytime-valid lower and upper bounds on a mean difference, each at `ERROR_RATE`."""
        return self.compute_bound(BELOW, ERROR_RATE), self.compute_bound(ABOVE, ERROR_RATE)


@lru_cache(maxsize=512)
def _compute_log_factors(
    keys: tuple[int, ...], null_mean: float, direction: Direction, minimum: float
) -> list[tuple[float, list[float]]]:
    """Return, for each bet, its log weight and the log of its factor at each of `keys`."""
    # The scale keeps every factor positive.
    scale = direction * max(1, null_mean - minimum if direction == ABOVE else 1 - null_mean)
    return [
        (log_weight, [math.log1p(bet * (key / RESOLUTION - null_mean) / scale) for key in keys])
        for bet, log_weight in zip(_BETS, _LOG_WEIGHTS, strict=True)
    ]
