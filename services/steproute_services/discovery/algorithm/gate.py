"""The quality gate's decision on one candidate at one step, from three series of observations.

Judged rounds and reported outcomes are tested separately, since one call can yield both. The gateway's own checks feed
only a CUSUM, so they can demote a candidate but never confirm one.
"""

import math

from steproute_services.discovery.algorithm.betting import ABOVE, BELOW, DECISION_BOUNDARY, MAX_BET
from steproute_services.discovery.algorithm.outcomes import OutcomeTests
from steproute_services.discovery.algorithm.sequential_tests import (
    CONFIRM_BOUNDARY,
    DEMOTE_BOUNDARY,
    Counts,
    SequentialTests,
    get_sequential_tests,
)
from steproute_services.discovery.algorithm.state import (
    DEFAULT_MATCH_RATE,
    ModelEvidence,
    ModelStatus,
    ObservationSeries,
)

MAX_RETEST_ROUNDS = 300  # after these, a candidate that `needs_retest` is undecided
_PRIOR_ROUNDS, _PRIOR_VARIANCE = 4, 0.08
_MATCH_PRIOR_ROUNDS = 10
_MIN_BASELINE_MATCH_RATE = 0.5


class QualityGate:
    """The sequential tests that apply to a step. `threshold` is a required match rate, or 0 for none."""

    def __init__(self, max_score_loss: float, threshold: float, anchor_evidence: ModelEvidence) -> None:
        self.max_score_loss = max_score_loss
        self.threshold = threshold
        self.outcome_tests = OutcomeTests(max_score_loss, anchor_evidence.outcomes, anchor_evidence.call_count)
        # Outcomes and checks are not relative to the anchor, so its own rates scale their tests.
        outcome_rate = self.outcome_tests.anchor_counts.compute_rate_upper_bound()
        check_rate = anchor_evidence.checked.counts.compute_rate_upper_bound()
        self._regression_rate = max(threshold, DEFAULT_MATCH_RATE)
        self.judged = get_sequential_tests(threshold or DEFAULT_MATCH_RATE, 1.0)
        self.reported = get_sequential_tests(threshold or DEFAULT_MATCH_RATE, outcome_rate)
        self.checked = get_sequential_tests(self._regression_rate, check_rate)
        self._outcome_regression = get_sequential_tests(self._regression_rate, outcome_rate)
        self.anchor_rates = (self.outcome_tests.exclusion_mean, outcome_rate, check_rate)
        """Everything about the anchor that an exclusion depends on."""

    def compute_confidence(self, evidence: ModelEvidence) -> float:
        """Return 1 minus the anytime p-value that the score loss exceeds `max_score_loss`; 0 if excluded."""
        is_confirmed = evidence.status is ModelStatus.CONFIRMED and not evidence.needs_retest
        log_e_value = max(
            self._compute_judged_log_e_value(evidence),
            self.outcome_tests.compute_confirmation_log_e_value(evidence.outcomes),
            DECISION_BOUNDARY if is_confirmed else 0,
        )
        return 0.0 if evidence.is_excluded else 1 - math.exp(-log_e_value)

    def update_status(self, evidence: ModelEvidence) -> None:
        """Change `evidence.status` if a boundary has been crossed. Drifting back does not revert the change."""
        if evidence.is_excluded:
            return
        is_confirmed = evidence.status is ModelStatus.CONFIRMED
        if self._is_inadequate(evidence):
            evidence.status, evidence.needs_retest = ModelStatus.DEMOTED if is_confirmed else ModelStatus.FAILED, False
        elif (evidence.needs_retest or not is_confirmed) and self.is_adequate(evidence):
            evidence.status, evidence.needs_retest = ModelStatus.CONFIRMED, False
        elif evidence.needs_retest and evidence.differences.count >= MAX_RETEST_ROUNDS:
            evidence.status, evidence.needs_retest = ModelStatus.UNDECIDED, False

    def reevaluate_status(self, evidence: ModelEvidence) -> None:
        """Recompute `evidence.status` under new tests. An excluded candidate stays so if past half of a boundary."""
        if not (evidence.is_excluded and self._is_inadequate(evidence, 0.5)):
            evidence.status, evidence.needs_retest = ModelStatus.UNDECIDED, False
            self.update_status(evidence)

    def is_adequate(self, evidence: ModelEvidence) -> bool:
        """Return whether the judged rounds, or the outcomes, show that the criterion and any `threshold` hold."""
        outcome_tests = self.outcome_tests
        return (
            self._compute_judged_log_e_value(evidence) >= DECISION_BOUNDARY
            and self._meets_threshold(self.judged, evidence.judged.counts)
        ) or (
            outcome_tests.compute_confirmation_log_e_value(evidence.outcomes) >= outcome_tests.confirmation_boundary
            and self._meets_threshold(self.reported, evidence.reported.counts)
        )

    def is_below_criterion(self, evidence: ModelEvidence) -> bool:
        """Return whether the judged mean or match rate so far falls short, significantly or not."""
        judged = evidence.judged.counts
        return evidence.differences.mean < -self.max_score_loss or bool(judged.bad and judged.rate < self.threshold)

    def get_audit_tests(self, evidence: ModelEvidence) -> SequentialTests:
        """Return the tests for a fall from the candidate's own match rate, which is low if wins offset its losses."""
        counts, recent = evidence.judged.counts, evidence.judged.cusum_counts
        rate = (counts.good - recent.good + _MATCH_PRIOR_ROUNDS * self._regression_rate) / (
            counts.total - recent.total + _MATCH_PRIOR_ROUNDS
        )
        return get_sequential_tests(min(max(round(rate, 2), _MIN_BASELINE_MATCH_RATE), self._regression_rate), 1.0)

    def estimate_rounds_to_confirm(self, evidence: ModelEvidence, optimism: float) -> float:
        """Estimate the further rounds needed if the true mean is `optimism` standard errors above the observed one.

        Used to plan tests, never to decide one.
        """
        differences = evidence.differences
        count = differences.count + _PRIOR_ROUNDS
        variance = (differences.sum_of_squares + _PRIOR_ROUNDS * _PRIOR_VARIANCE) / count
        margin = differences.total / count + self.max_score_loss + optimism * math.sqrt(variance / count)
        if margin <= 0:
            return math.inf
        bet = min(margin / (variance + margin**2), MAX_BET)
        drift = bet * margin - bet**2 * (variance + margin**2) / 2
        rounds = max(DECISION_BOUNDARY - self._compute_judged_log_e_value(evidence), 0) / drift
        return max(rounds, self.judged.estimate_rounds_to_confirm(evidence.judged.counts)) if self.threshold else rounds

    def _compute_judged_log_e_value(self, evidence: ModelEvidence) -> float:
        return evidence.differences.compute_log_e_value(-self.max_score_loss, ABOVE)

    def _meets_threshold(self, tests: SequentialTests, counts: Counts) -> bool:
        return not self.threshold or tests.compute_log_e_value(counts) >= CONFIRM_BOUNDARY

    def _is_inadequate(self, evidence: ModelEvidence, margin: float = 1.0) -> bool:
        return self._is_degraded(evidence, margin) or self._is_rejected(evidence, margin)

    def _is_rejected(self, evidence: ModelEvidence, margin: float) -> bool:
        differences, boundary = evidence.differences, DECISION_BOUNDARY * margin
        if (
            differences.mean < -self.max_score_loss
            and differences.compute_log_e_value(-self.max_score_loss, BELOW) >= boundary
        ):
            return True
        # Outcomes are compared with an estimate for the anchor, so they overrule a confirmation only by the CUSUM.
        if evidence.status in (ModelStatus.CONFIRMED, ModelStatus.DEMOTED):
            return False
        if self.outcome_tests.compute_exclusion_log_e_value(evidence.outcomes, evidence.call_count) >= boundary:
            return True
        if not self.threshold:
            return False
        reported = evidence.reported.counts
        all_calls = Counts(max(evidence.call_count - reported.bad, reported.good), reported.bad)
        return self.judged.is_rejected(evidence.judged.counts, margin) or self.reported.is_rejected(all_calls, margin)

    def _is_degraded(self, evidence: ModelEvidence, margin: float) -> bool:
        # After a trigger the time of the change is known, so half of the boundary gives few false demotions.
        audit_margin = 0.5 if evidence.triggered_audits else margin
        recent = evidence.judged.cusum_counts
        if recent.bad and self.get_audit_tests(evidence).compute_cusum(recent) >= DEMOTE_BOUNDARY * audit_margin:
            return True
        boundary, outcomes = DEMOTE_BOUNDARY * margin, evidence.outcomes
        if outcomes.recent_losses and outcomes.compute_max_cusum(self._outcome_regression) >= boundary:
            return True
        return bool(evidence.checked.cusum_counts.bad) and (
            self.checked.compute_cusum(evidence.checked.cusum_counts) >= boundary
        )


def record_observations(series: ObservationSeries, tests: SequentialTests, good: bool, count: int = 1) -> None:
    """Add `count` observations to `series` and to its CUSUM."""
    series.counts.add_observations(good, count)
    update_cusum(series, tests, good, count)


def update_cusum(series: ObservationSeries, tests: SequentialTests, good: bool, count: int = 1) -> None:
    """Add `count` observations to the CUSUM of `series` only."""
    series.cusum_counts.add_observations(good, count)
    if tests.compute_cusum(series.cusum_counts) <= 0:
        series.cusum_counts = Counts()
