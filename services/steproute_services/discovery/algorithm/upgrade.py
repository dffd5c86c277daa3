"""Upgrades learned state that was stored under the match-rate criterion, retaining its decisions."""

from steproute_services.discovery.algorithm.outcomes import MAX_RECENT_LOSSES
from steproute_services.discovery.algorithm.state import LearningSettings, ModelStatus, StepState


def upgrade_state(step: StepState, settings: LearningSettings) -> None:
    """Fill the fields that the first release did not store, and mark its confirmed models for a retest."""
    step.applied_max_score_loss = settings.max_score_loss
    step.applied_threshold = max(settings.match_rate, step.min_score)
    for model, evidence in ((step.anchor, step.anchor_evidence), *step.candidates.items()):
        evidence.model = model
        evidence.needs_retest = evidence.status is ModelStatus.CONFIRMED
        judged, reported = evidence.judged.counts, evidence.reported.counts
        # A match hides whether the model won or tied, so only an exclusion can be restated as differences.
        if evidence.is_excluded:
            evidence.differences.add_value(0, judged.good)
            evidence.differences.add_value(-1, judged.bad)
        if reported.total:
            outcomes, call_count = evidence.outcomes, max(evidence.call_count, reported.total)
            outcomes.scores.add_value(1, reported.good)
            outcomes.scores.add_value(0, reported.bad)
            outcomes.first_call_number, outcomes.last_call_number = 1, call_count
            if evidence.is_excluded:  # The positions of the bad outcomes behind the exclusion were not stored.
                loss_count = min(evidence.reported.cusum_counts.bad, MAX_RECENT_LOSSES)
                outcomes.recent_losses = dict.fromkeys(range(call_count - loss_count + 1, call_count + 1), 1.0)
