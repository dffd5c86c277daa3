"""Successive halving of a step's candidates over paired rounds."""

from collections.abc import Collection

from steproute_services.discovery.algorithm.state import EliminationReason, ModelEvidence, StepState


def start_search(step: StepState) -> None:
    """Enter every single model that the gate has not excluded. The selected candidate keeps serving."""
    step.history, step.history_closed = [], False
    for evidence in step.candidates.values():
        if not (evidence.is_excluded or evidence.members):
            evidence.in_search, evidence.search_rounds, evidence.elimination_reason = True, 0, EliminationReason.NONE


def eliminate_candidates(
    step: StepState, matched: Collection[str], missed: Collection[str], required_rounds: int
) -> None:
    """Apply one round: eliminate `missed`, then the half of `matched` with the higher cost per quality point.

    The search ends when the only available candidate has completed `required_rounds`, or when every remaining one has
    had that many outages.
    """
    for model in missed:
        _eliminate_candidate(step.candidates[model], EliminationReason.GRADE)
    ranked = sorted(
        (evidence for model in matched if (evidence := step.candidates[model]).in_search),
        key=_compute_cost_per_quality_point,
    )
    for evidence in ranked:
        evidence.search_rounds += 1
    for evidence in ranked[(len(ranked) + 1) // 2 :]:
        _eliminate_candidate(evidence, EliminationReason.COST)

    remaining = [evidence for evidence in step.candidates.values() if evidence.in_search]
    available = [evidence for evidence in remaining if not evidence.outage_count]
    has_winner = len(available) == 1 and available[0].search_rounds >= required_rounds
    if has_winner or (not available and all(evidence.outage_count >= required_rounds for evidence in remaining)):
        for evidence in remaining:
            if evidence.outage_count:
                _eliminate_candidate(evidence, EliminationReason.OUTAGE)
            else:
                _eliminate_candidate(
                    evidence, EliminationReason.NONE if evidence.relative_cost < 1 else EliminationReason.COST
                )


def list_outage_retries(step: StepState) -> list[str]:
    """Return the models that were eliminated by an outage and whose cooldown has ended."""
    return [
        model
        for model, evidence in step.candidates.items()
        if evidence.elimination_reason is EliminationReason.OUTAGE and not step.is_in_cooldown(evidence)
    ]


def restore_recovered_candidates(step: StepState, matched: Collection[str], missed: Collection[str]) -> None:
    """Return to the search each model that was eliminated by an outage and has now been graded."""
    for model in (*matched, *missed):
        if (evidence := step.candidates[model]).elimination_reason is EliminationReason.OUTAGE:
            evidence.in_search, evidence.elimination_reason = not evidence.is_excluded, EliminationReason.NONE


def _eliminate_candidate(evidence: ModelEvidence, reason: EliminationReason) -> None:
    if evidence.in_search:
        evidence.in_search, evidence.elimination_reason = False, reason


def _compute_cost_per_quality_point(evidence: ModelEvidence) -> float:
    # Both sums are offset by 1, so that cost decides the ranking when every score is 0.
    return evidence.relative_cost * (evidence.anchor_score + 1) / (evidence.score + 1)
