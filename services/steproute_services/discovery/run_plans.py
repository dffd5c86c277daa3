"""Connects an agent's `RunMonitor` with its steps' learners, and derives the routers' plan from it."""

from steproute.discovery.v1.discovery_pb2 import RunPlan
from steproute_services.discovery.algorithm.state import EliminationReason, ModelEvidence, ModelStatus
from steproute_services.discovery.learner import StepLearner
from steproute_services.discovery.runs.monitor import RunMonitor
from steproute_services.discovery.runs.state import StepStatus
from steproute_services.routing.run_assignment import ANCHOR_VARIANT

AUTO_CANDIDATE = "auto"
"""Stands for whichever models routing selects on a step where discovery is off."""


def build_step_status(learner: StepLearner) -> StepStatus:
    step = learner.step
    if not step.discovering:
        return StepStatus(step.epoch, AUTO_CANDIDATE if step.is_recurring and learner.is_enabled else "")
    if step.pinned_model:
        return StepStatus(step.epoch, "")
    allowed = {
        candidate: evidence
        for candidate, evidence in sorted(step.candidates.items(), key=lambda item: item[1].relative_cost)
        if not evidence.is_excluded
    }
    searchable = [
        candidate
        for candidate, evidence in allowed.items()
        if not step.is_searching and _is_searchable(candidate, evidence, learner)
    ]
    return StepStatus(step.epoch, step.selected_model, searchable, list(allowed))


def list_step_variants(monitor: RunMonitor, step_id: str, learner: StepLearner) -> list[str]:
    """Return the variants that share the step's routed runs; none if its own decision applies to them all."""
    return monitor.list_variants(step_id, build_step_status(learner).candidate)


def build_run_plan(monitor: RunMonitor, step_id: str, learner: StepLearner) -> RunPlan:
    step = learner.step
    plan = RunPlan(
        period=monitor.state.period,
        control_percent=monitor.control_percent,
        pinned=step.discovering and bool(step.pinned_model),
    )
    for name in list_step_variants(monitor, step_id, learner):
        variant = plan.variants.add(name=name)
        if name not in (ANCHOR_VARIANT, AUTO_CANDIDATE, step.selected_model):
            learner.set_settled_candidate(variant.guidance, name)
    return plan


def _is_searchable(candidate: str, evidence: ModelEvidence, learner: StepLearner) -> bool:
    """Return whether the candidate is cheaper than the anchor and has passed its probes.

    A candidate on the platform's keys draws credit, so it qualifies only if the per-call search has selected it.
    """
    if candidate == learner.step.selected_model:
        return True
    pool_model = learner.get_pool_model(candidate)
    if not pool_model or pool_model.serving_target.platform or evidence.members or evidence.relative_cost >= 1:
        return False
    return evidence.status is ModelStatus.CONFIRMED or (
        evidence.judged.counts.total > 0
        and evidence.elimination_reason in (EliminationReason.NONE, EliminationReason.COST)
        and not learner.machine.gate.is_below_criterion(evidence)
    )
