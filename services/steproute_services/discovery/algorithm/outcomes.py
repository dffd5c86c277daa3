"""Tests on reported outcomes, which are unpaired: a candidate's calls are compared with the anchor's own.

The program chooses which calls to report, so an unreported call takes the value that opposes the decision: 0 when
confirming and 1 when excluding. Each decision then depends on the calls, and not on the order, batching or selection
of reports.
"""

import math
from functools import cached_property
from typing import NamedTuple

from msgspec import Struct, field

from steproute_services.discovery.algorithm.betting import ABOVE, BELOW, ERROR_RATE, Histogram
from steproute_services.discovery.algorithm.sequential_tests import Counts, SequentialTests

_ANCHOR_ERROR_RATE = 0.01
_CANDIDATE_ERROR_RATE = ERROR_RATE - _ANCHOR_ERROR_RATE
MAX_RECENT_LOSSES = 64
_PRIOR_CALLS = 5
_MAX_REFERENCE_DISCOUNT = 0.1
_DISCOUNT_PRIOR_CALLS = 25


class OutcomeReport(NamedTuple):
    """One call's score, from 0 to 1."""

    score: float
    call_number: int = 0
    """The call's 1-based position among those that its candidate served; 0 means the latest."""
    replaced_score: float | None = None
    """The call's previously recorded score, if any."""


class OutcomeSeries(Struct):
    """The outcomes of the calls that one candidate served."""

    scores: Histogram = field(name="scores", default_factory=Histogram)
    first_call_number: int = field(name="first_call", default=0)
    last_call_number: int = field(name="last_call", default=0)
    recent_losses: dict[int, float] = field(name="recent_losses", default_factory=dict)
    """1 - score by call number, for the latest calls that scored below 1."""

    @property
    def span(self) -> int:
        """The number of calls from the first reported one to the last."""
        return self.last_call_number - self.first_call_number + 1 if self.last_call_number else 0

    @property
    def is_mostly_reported(self) -> bool:
        return 2 * self.scores.count > self.span and self.scores.total > 0

    def add_report(self, report: OutcomeReport, call_number: int) -> None:
        if report.replaced_score is not None:
            self.scores.add_value(report.replaced_score, -1)
        self.scores.add_value(report.score)
        self.first_call_number = min(self.first_call_number or call_number, call_number)
        self.last_call_number = max(self.last_call_number, call_number)
        if report.score < 1:
            self.recent_losses[call_number] = 1 - report.score
            if len(self.recent_losses) > MAX_RECENT_LOSSES:
                del self.recent_losses[min(self.recent_losses)]

    def compute_max_cusum(self, tests: SequentialTests) -> float:
        """Return the peak of the CUSUM statistic over the recent calls, in the order in which they were served."""
        good_increment, bad_increment = tests.compute_cusum(Counts(1, 0)), tests.compute_cusum(Counts(0, 1))
        cusum = peak = 0.0
        previous_number = 0
        for call_number, loss in sorted(self.recent_losses.items()):
            cusum = max(cusum + (call_number - previous_number - 1) * good_increment, 0)
            cusum += loss * bad_increment + (1 - loss) * good_increment
            peak, previous_number = max(peak, cusum), call_number
        return peak


class OutcomeTests:
    """Tests whether a candidate's mean outcome is at most `max_score_loss` below the anchor's."""

    confirmation_boundary = -math.log(_CANDIDATE_ERROR_RATE)

    def __init__(self, max_score_loss: float, anchor_outcomes: OutcomeSeries, anchor_call_count: int) -> None:
        self._max_score_loss = max_score_loss
        self._anchor_scores = anchor_outcomes.scores.pad_to_count(anchor_call_count, 1)
        count, total = self._anchor_scores.count, self._anchor_scores.total
        self.anchor_counts = Counts(round(total), count - round(total))
        # An anchor that rarely serves has few outcomes, so its estimate starts high and is discounted.
        discount = _MAX_REFERENCE_DISCOUNT / math.sqrt(1 + count / _DISCOUNT_PRIOR_CALLS)
        self.exclusion_mean = round((total + _PRIOR_CALLS) / (count + _PRIOR_CALLS) - discount - max_score_loss, 2)

    @cached_property
    def confirmation_mean(self) -> float:
        """The mean that a candidate must be shown to exceed: the anchor's upper bound, less `max_score_loss`."""
        return self._anchor_scores.compute_bound(ABOVE, _ANCHOR_ERROR_RATE, minimum=0) - self._max_score_loss

    def compute_confirmation_log_e_value(self, outcomes: OutcomeSeries) -> float:
        if not outcomes.span:
            return 0.0
        scores = outcomes.scores.pad_to_count(outcomes.span, 0)
        return scores.compute_log_e_value(self.confirmation_mean, ABOVE, minimum=0)

    def compute_exclusion_log_e_value(self, outcomes: OutcomeSeries, call_count: int) -> float:
        if not outcomes.span:
            return 0.0
        return outcomes.scores.pad_to_count(call_count, 1).compute_log_e_value(self.exclusion_mean, BELOW, minimum=0)

    def can_confirm(self, outcomes: OutcomeSeries) -> bool:
        """Return whether more outcomes like these would confirm the candidate. True if it has none."""
        if not outcomes.span:
            return True
        mean = outcomes.scores.total / max(outcomes.span, outcomes.scores.count)
        return mean >= self.confirmation_mean + self._max_score_loss / 2
