"""What a step's evidence so far would select under other values of `max_score_loss`."""

from typing import NamedTuple

from steproute_services.discovery.algorithm.gate import QualityGate
from steproute_services.discovery.algorithm.state import ModelEvidence, ModelStatus
from steproute_services.discovery.algorithm.state_machine import StateMachine

SCORE_LOSSES = (0.01, 0.03, 0.05, 0.1)


class Scenario(NamedTuple):
    max_score_loss: float
    model: str
    saving: float
    """Per call, as a share of the anchor's cost."""
    is_confirmed: bool


def list_scenarios(machine: StateMachine) -> list[Scenario]:
    """Return the cheapest qualifying candidate for each of `SCORE_LOSSES` and the step's own; none before a round."""
    if not any(evidence.differences.count for evidence in machine.step.candidates.values()):
        return []
    return [_build_scenario(machine, loss) for loss in sorted({*SCORE_LOSSES, machine.gate.max_score_loss})]


def _build_scenario(machine: StateMachine, max_score_loss: float) -> Scenario:
    step = machine.step
    gate = QualityGate(max_score_loss, machine.threshold, step.anchor_evidence)
    for model, evidence in sorted(step.candidates.items(), key=lambda item: item[1].relative_cost):
        if evidence.relative_cost >= 1 or _is_excluded_for_another_cause(evidence, machine.gate):
            continue
        is_confirmed = gate.is_adequate(evidence) or (
            evidence.status is ModelStatus.CONFIRMED
            and not evidence.needs_retest
            and max_score_loss >= machine.gate.max_score_loss
        )
        has_adequate_mean = evidence.differences.count >= machine.settings.rounds and not gate.is_below_criterion(
            evidence
        )
        if is_confirmed or has_adequate_mean:
            return Scenario(max_score_loss, model, 1 - evidence.relative_cost, is_confirmed)
    return Scenario(max_score_loss, step.anchor, 0, is_confirmed=True)


def _is_excluded_for_another_cause(evidence: ModelEvidence, current_gate: QualityGate) -> bool:
    """Return whether a regression, outcomes or failed checks excluded the candidate, and not its judged mean."""
    return evidence.status is ModelStatus.DEMOTED or (
        evidence.is_excluded and not current_gate.is_below_criterion(evidence)
    )
