"""Builds the human-readable report on a step."""

from steproute.discovery.v1 import report_pb2 as pb
from steproute_services.discovery.accounts import OUT_OF_CREDIT, AgentAccount
from steproute_services.discovery.algorithm.scenarios import list_scenarios
from steproute_services.discovery.algorithm.state import EliminationReason, ModelEvidence, ModelStatus
from steproute_services.discovery.learner import StepLearner
from steproute_services.discovery.usage import CascadeUsage

MAX_CONFIDENCE = 0.99  # a higher value would be displayed as 100%


def build_step_report(step_id: str, learner: StepLearner, account: AgentAccount) -> pb.StepReport:
    step, metadata, gate = learner.step, learner.metadata, learner.machine.gate
    serving_model = learner.get_serving_model(has_credit=account.has_credit) or step.anchor
    winner = learner.get_pool_model(step.serving_model)
    phase, summary = _describe_phase(learner, serving_model)
    candidates = sorted(step.candidates.items(), key=lambda item: item[1].relative_cost)
    return pb.StepReport(
        step_id=step_id,
        phase=phase,
        summary=summary,
        anchor=step.anchor,
        serving=serving_model if step.discovering else "",
        bar=gate.threshold,
        floor=gate.judged.floor,
        calls=step.call_count,
        anchor_mean_cost_nano_usd=round(step.anchor_evidence.mean_cost),
        anchor_score=step.anchor_evidence.score / (step.anchor_evidence.judged.counts.total or 1),
        candidates=[_build_candidate_report(model, evidence, learner) for model, evidence in candidates],
        savings=pb.Savings(
            realised_nano_usd=learner.realised_saving,
            on_offer_nano_usd=learner.potential_saving,
            exploration_nano_usd=learner.exploration_cost,
        ),
        provider_to_connect=winner.model.provider if winner and winner.serving_target.platform else "",
        paused=metadata.pause_reason or (OUT_OF_CREDIT if serving_model != step.serving_model else ""),
        trouble=metadata.error_message,
        pinned_model=step.pinned_model,
        judges=sorted(metadata.judge_round_counts, key=metadata.judge_round_counts.__getitem__, reverse=True),
        judge_warning=_describe_lower_tier_judges(learner),
        max_score_loss=gate.max_score_loss,
        scenarios=[
            pb.ScoreLossScenario(max_score_loss=loss, model=model, saving=saving, confirmed=is_confirmed)
            for loss, model, saving, is_confirmed in list_scenarios(learner.machine)
        ],
        audits=pb.AuditReport(
            rate=learner.machine.settings.audit_rate,
            count=metadata.audit_counts.total,
            losses=metadata.audit_counts.bad,
            pending=sum(
                evidence.triggered_audits for _, evidence in candidates if learner.machine.is_audited(evidence)
            ),
        ),
    )


def _describe_lower_tier_judges(learner: StepLearner) -> str:
    models, anchor, round_counts = learner.pool.models, learner.step.anchor, learner.metadata.judge_round_counts
    anchor_tier = models[anchor].model.tier if anchor in models else 0
    judges = [judge for judge in round_counts if judge in models and models[judge].model.tier < anchor_tier]
    if not judges:
        return ""
    return (
        f"{sum(map(round_counts.__getitem__, judges))} of {sum(round_counts.values())} judged rounds were graded by "
        f"{', '.join(judges)}, of a lower tier than the anchor {anchor}."
    )


def _describe_phase(learner: StepLearner, serving_model: str) -> tuple[pb.StepPhase.ValueType, str]:
    step = learner.step
    if not step.discovering:
        return pb.STEP_PHASE_GATED, f"Discovery is off. The gate compares the models that serve with {step.anchor}."
    if serving_model != step.serving_model:
        return (
            pb.STEP_PHASE_ANCHORED,
            f"{step.serving_model} runs on credit, which is used up, so {serving_model} answers.",
        )
    if step.pinned_model:
        return pb.STEP_PHASE_PINNED, f"An operator pinned {serving_model}."
    if step.is_searching and step.candidates:
        remaining_count = sum(evidence.in_search for evidence in step.candidates.values())
        return (
            pb.STEP_PHASE_SEARCHING,
            f"{remaining_count} of {len(step.candidates)} candidates remain. {serving_model} answers meanwhile.",
        )
    if not step.selected_model and step.challengers:
        tested = ", ".join(step.challengers)
        return pb.STEP_PHASE_ANCHORED, f"{serving_model} answers while these are tested further: {tested}."
    if not step.selected_model:
        return pb.STEP_PHASE_ANCHORED, f"This step needs {serving_model}: no cheaper model has matched it."
    selected = step.candidates[step.selected_model]
    summary = f"{serving_model} serves at {selected.relative_cost:.0%} of the cost of {step.anchor}"
    if selected.status is ModelStatus.CONFIRMED:
        return pb.STEP_PHASE_CONFIRMED, f"{summary}, and has passed the gate."
    return pb.STEP_PHASE_SETTLED, f"{summary}, and is not confirmed yet."


def _build_candidate_report(model: str, evidence: ModelEvidence, learner: StepLearner) -> pb.CandidateReport:
    pool_model, judged, reported = learner.pool.models[evidence.model], evidence.judged.counts, evidence.reported.counts
    status, reason = _describe_status(model, evidence, learner)
    low, high = evidence.differences.compute_interval() if evidence.differences.count else (None, None)
    return pb.CandidateReport(
        model=model,
        provider=pool_model.model.provider,
        platform=pool_model.serving_target.platform,
        standing=status,
        reason=reason,
        judged=judged.total,
        matched=judged.good,
        outcomes=reported.total,
        good_outcomes=reported.good,
        failed_checks=evidence.checked.counts.bad,
        confidence=min(learner.machine.gate.compute_confidence(evidence), MAX_CONFIDENCE),
        score_difference=(evidence.score - evidence.anchor_score) / judged.total if judged.total else None,
        relative_cost=evidence.relative_cost if evidence.priced_rounds else None,
        mean_cost_nano_usd=round(evidence.mean_cost),
        score_difference_low=low,
        score_difference_high=high,
        cascade=_build_cascade_report(evidence, learner.metadata.cascade_usage.get(model)),
    )


def _build_cascade_report(evidence: ModelEvidence, usage: CascadeUsage | None) -> pb.CascadeReport | None:
    if not evidence.members:
        return None
    report = pb.CascadeReport(
        members=evidence.members[:2], escalation_model=evidence.model, agreement_rate=evidence.agreement_rate or 0
    )
    if usage:
        report.served_calls = usage.call_count
        report.agreement_rate = usage.agreed_count / usage.call_count
        report.mean_added_latency_ms = usage.added_latency_ms // usage.call_count
        report.mean_served_cost_nano_usd = usage.cost // usage.call_count
    return report


def _describe_status(
    model: str, evidence: ModelEvidence, learner: StepLearner
) -> tuple[pb.CandidateStanding.ValueType, str]:
    summary = _summarize_evidence(evidence)
    model_error = learner.metadata.model_errors.get(model, "")
    if evidence.status is ModelStatus.DEMOTED:
        return pb.CANDIDATE_STANDING_DEMOTED, f"got worse after it was confirmed: {summary}"
    if evidence.status is ModelStatus.FAILED:
        return pb.CANDIDATE_STANDING_FAILED, f"does not meet the criterion: {summary}"
    if evidence.status is ModelStatus.CONFIRMED:
        retest = "confirmed by match rate, and being retested for score loss: " if evidence.needs_retest else ""
        return pb.CANDIDATE_STANDING_CONFIRMED, retest + summary
    if evidence.in_search:
        return pb.CANDIDATE_STANDING_RACING, model_error or summary
    if evidence.elimination_reason is EliminationReason.NONE or model == learner.step.selected_model:
        return pb.CANDIDATE_STANDING_UNCONFIRMED, summary
    if model in learner.step.challengers and not model_error:
        return pb.CANDIDATE_STANDING_UNCONFIRMED, summary
    reasons = {
        EliminationReason.GRADE: f"graded below the anchor: {summary}",
        EliminationReason.COST: "cost more for its quality than another",
        EliminationReason.OUTAGE: model_error or "gave no answer",
    }
    is_below_criterion = learner.machine.gate.is_below_criterion(evidence)
    reason = EliminationReason.GRADE if is_below_criterion else evidence.elimination_reason
    return pb.CANDIDATE_STANDING_DROPPED, reasons[reason]


def _summarize_evidence(evidence: ModelEvidence) -> str:
    judged, reported, failed_check_count = evidence.judged.counts, evidence.reported.counts, evidence.checked.counts.bad
    parts = [
        f"{judged.good} of {judged.total} judged answers matched" if judged.total else "",
        f"{reported.good} of {reported.total} outcomes were good" if reported.total else "",
        f"{failed_check_count} failed the gateway's checks" if failed_check_count else "",
    ]
    return ", ".join(filter(None, parts)) or "not tested yet"
