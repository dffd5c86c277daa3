"""Builds the report on an agent's routed runs and control runs."""

from steproute.discovery.v1 import report_pb2 as pb
from steproute_services.discovery.learner import StepLearner
from steproute_services.discovery.run_plans import list_step_variants
from steproute_services.discovery.runs.monitor import RunMonitor
from steproute_services.discovery.runs.state import Reversion
from steproute_services.discovery.runs.statistics import Estimate, RunTotals
from steproute_services.routing.run_assignment import ANCHOR_VARIANT


def build_run_comparison(monitor: RunMonitor) -> pb.RunComparison:
    state, difference = monitor.state, monitor.estimate_difference()
    comparison = pb.RunComparison(
        summary=_describe_comparison(monitor, difference),
        control_percent=monitor.control_percent,
        routed=_build_group("routed", sum((period.routed for period in state.periods), RunTotals())),
        control=_build_group("control", sum((period.control for period in state.periods), RunTotals())),
        score_difference=_build_estimate(difference, minimum=-1) if difference else None,
        reversions=[
            pb.RunReversion(step_id=item.step_id, candidate=item.candidate, reason=_describe_reversion(item))
            for item in state.reversions
        ],
    )
    for step_id, step in sorted(state.steps.items()):
        if search := step.search:
            groups = [
                _build_group(name, totals, search.statuses.get(name, ""))
                for name, totals in search.groups.items()
                if name == ANCHOR_VARIANT or name in search.statuses
            ]
            comparison.searches.add(step_id=step_id, groups=groups)
    return comparison


def apply_run_plan(report: pb.StepReport, monitor: RunMonitor, learner: StepLearner) -> None:
    """Correct the step's `report` if run outcomes override what its per-call evidence selects."""
    variants, anchor = list_step_variants(monitor, report.step_id, learner), learner.step.anchor
    scenarios = [item for item in report.scenarios if not monitor.is_reverted(report.step_id, item.model)]
    del report.scenarios[:]
    report.scenarios.extend(scenarios)
    if len(variants) > 1:
        names = ", ".join(anchor if name == ANCHOR_VARIANT else name for name in variants)
        report.summary = f"Whole runs are shared between {names}, and compared on their outcomes."
    elif variants == [ANCHOR_VARIANT]:
        report.phase, report.serving = pb.STEP_PHASE_ANCHORED, anchor
        report.summary = f"{anchor} serves, because of the outcomes of whole runs."
    elif variants:
        report.phase, report.serving = pb.STEP_PHASE_SETTLED, variants[0]
        report.summary = f"{variants[0]} serves: its runs cost the least among those that score as well as {anchor}'s."


def _describe_comparison(monitor: RunMonitor, difference: Estimate | None) -> str:
    loss = monitor.max_score_loss
    if not monitor.control_percent:
        return "control_percent is 0, so runs are not compared."
    if monitor.state.isolation:
        return "The latest change was reverted. Each earlier one serves half of the routed runs while it is tested."
    if difference is None:
        return "Too few runs have an outcome to compare the groups."
    if difference.is_above(-loss):
        return f"Routed runs score within {loss:g} of control runs, or higher."
    return f"Routed runs have not been shown to score more, or less, than {loss:g} below control runs."


def _describe_reversion(reversion: Reversion) -> str:
    loss = -reversion.difference
    if reversion.is_isolated:
        return f"Runs that it served scored {loss:.2f} below runs in which the anchor served this step."
    return f"Routed runs scored {loss:.2f} below control runs, and this was the latest change."


def _build_group(name: str, totals: RunTotals, status: str = "") -> pb.RunGroup:
    group = pb.RunGroup(name=name, runs=totals.count, mean_cost_nano_usd=round(totals.mean_cost), status=status)
    if totals.count:
        estimate = Estimate(totals.mean_score, totals.score_variance / totals.count)
        group.score.CopyFrom(_build_estimate(estimate, minimum=0))
    return group


def _build_estimate(estimate: Estimate, minimum: float) -> pb.RunEstimate:
    low, high = estimate.compute_interval()
    return pb.RunEstimate(value=estimate.value, low=max(low, minimum), high=min(high, 1))
