"""The search and the quality gate as one state machine, with no I/O, clock or randomness.

The service and the replay both drive it: `plan_round` returns the models to grade on a call, and the `record_` methods
accept evidence at any time and in any order. Evidence that never arrives changes nothing.
"""

from collections.abc import Collection, Iterable, Mapping

from steproute_services.common.outcomes import MIN_GOOD_SCORE
from steproute_services.discovery.algorithm import cascades, search
from steproute_services.discovery.algorithm.audits import TRIGGERED_AUDITS, TriggerLimit
from steproute_services.discovery.algorithm.gate import QualityGate, record_observations, update_cusum
from steproute_services.discovery.algorithm.outcomes import OutcomeReport
from steproute_services.discovery.algorithm.selection import ModelSelection
from steproute_services.discovery.algorithm.state import (
    Grade,
    LearningSettings,
    ModelEvidence,
    ModelStatus,
    RoundResult,
    StepState,
)
from steproute_services.discovery.algorithm.upgrade import upgrade_state

MAX_CANDIDATES = 64  # excluding cascades
OUTCOME_COVERS_CALLS = 20  # outcomes replace the judge for this many calls after the latest one
# After the first rounds, candidates are ranked again only at these intervals, or when a status changes.
_RANKING_INTERVAL_ROUNDS, _RANKING_INTERVAL_CALLS = 8, 1000
_MAX_COOLDOWN_CALLS = 1024
_MAX_VERSIONS = 8


class StateMachine:
    """Applies events to a `StepState`, in place. A `model` argument is a candidate's id, or the anchor."""

    def __init__(self, step: StepState, settings: LearningSettings) -> None:
        self.step = step
        self.settings = settings
        if step.applied_max_score_loss is None:
            upgrade_state(step, settings)
        self._apply_criterion()

    @property
    def threshold(self) -> float:
        """The match rate that must hold in addition to `max_score_loss`; 0 for none."""
        return max(self.settings.match_rate, self.step.min_score)

    def plan_round(
        self, served_model: str, audit_draw: float = 1.0, *, kind_downgrade: bool = False
    ) -> list[str] | None:
        """Return the models to grade against the anchor on a call served by `served_model`, or None for no round.

        An empty list means the anchor's grade alone. A cascade is listed as its members, unless it served the call.
        `audit_draw` is uniform in [0, 1) and samples audits.
        """
        step = self.step
        if step.pinned_model:
            return None
        if step.is_searching:
            if not step.anchor_evidence.priced_rounds and served_model == step.anchor:
                return None if step.is_in_cooldown(step.anchor_evidence) else []
            return [
                model
                for model, evidence in step.candidates.items()
                if evidence.in_search and not step.is_in_cooldown(evidence)
            ] or None
        models = []
        if step.discovering and self.settings.confirm:
            models = self._list_challenger_models()
        elif step.discovering:
            models = search.list_outage_retries(step)
        if served_model not in models and self.needs_grade(served_model, audit_draw, kind_downgrade=kind_downgrade):
            models.append(served_model)
        return models or None

    def needs_grade(self, served_model: str, audit_draw: float = 1.0, *, kind_downgrade: bool = False) -> bool:
        """Return whether a call served by `served_model` is graded for that candidate's own test or audit."""
        step = self.step
        evidence = step.candidates.get(served_model)
        if evidence is None or step.is_in_cooldown(evidence):
            return False
        if (kind_downgrade and step.kind_downgrade_matched is None) or self._selection.needs_judge(evidence):
            return True
        # Every call is audited while the CUSUM is positive, so a regression is decided soon after its first loss.
        return self.is_audited(evidence) and bool(
            audit_draw < self.settings.audit_rate or evidence.triggered_audits or evidence.judged.cusum_counts.bad
        )

    def is_audited(self, evidence: ModelEvidence) -> bool:
        """Return whether the candidate is confirmed, and outcomes do not cover its calls."""
        is_covered = self.step.call_count < self.step.outcomes_until and evidence.outcomes.is_mostly_reported
        return evidence.status is ModelStatus.CONFIRMED and not is_covered

    def update_candidates(
        self, price_digests: Mapping[str, str], thinking_variants: Mapping[str, tuple[str, str]] | None = None
    ) -> None:
        """Add or update candidates from a price digest for each id. A new candidate or price restarts the search.

        `thinking_variants` gives the model and the thinking budget of each id that is not a model's name.
        """
        step, changed = self.step, False
        capacity = MAX_CANDIDATES - sum(not evidence.members for evidence in step.candidates.values())
        for model, price_digest in price_digests.items():
            evidence = step.anchor_evidence if model == step.anchor else step.candidates.get(model)
            if evidence is None and capacity > 0:
                name, thinking = (thinking_variants or {}).get(model, (model, ""))
                step.candidates[model] = ModelEvidence(price_digest, model=name, thinking=thinking)
                changed, capacity = True, capacity - 1
            elif evidence and evidence.price_digest != price_digest:
                if evidence.price_digest:
                    changed = True
                    evidence.reset_costs()
                    for candidate in step.candidates.values():
                        if evidence is step.anchor_evidence or model in (candidate.members or ()):
                            candidate.reset_costs()
                evidence.price_digest = price_digest
        if changed and step.discovering:
            search.start_search(step)

    def set_discovering(self, enabled: bool) -> None:
        """Enable or disable the search. Evidence is retained, and the gate runs in both modes."""
        if self.step.discovering != enabled:
            self.step.discovering = enabled
            if enabled and not self.step.settled and not self.step.has_candidates_in_search:
                search.start_search(self.step)
            self._selection.select_model()

    def remove_candidates(self, models: Collection[str]) -> None:
        """Delete the evidence on `models` and their cascades, and any pin to one of them; then select again."""
        step = self.step
        for model, evidence in list(step.candidates.items()):
            if model in models or any(member in models and member != step.anchor for member in evidence.members or ()):
                del step.candidates[model]
                if step.pinned_model == model:
                    step.pinned_model = ""
        self._selection.select_model()

    def select_model(self) -> None:
        """Rank the candidates again, as is needed after a change of settings."""
        self._selection.select_model()

    def record_calls(self, model: str, count: int = 1, *, version: str = "", failed_checks: bool = False) -> None:
        """Record `count` calls that `model` served. `failed_checks` means they failed the gateway's own checks."""
        step = self.step
        previous_count, step.call_count = step.call_count, step.call_count + count
        if evidence := self._register_version(model, version):
            record_observations(evidence.checked, self.gate.checked, not failed_checks, count)
            if failed_checks or evidence is step.anchor_evidence:
                self._apply_evidence(evidence)
        if (
            previous_count // _RANKING_INTERVAL_CALLS != step.call_count // _RANKING_INTERVAL_CALLS
            or previous_count < step.outcomes_until <= step.call_count
        ):
            self._selection.select_model()

    def record_template(self, digest: str) -> None:
        """Record the digest of a call's prompt template and tools. A new one triggers audits."""
        if self.step.traffic.register_template(digest):
            self._trigger_audits(self.step.traffic.template_limit)

    def record_inputs(self, input_classes: Iterable[str]) -> None:
        """Record a coarse class of each call's input. A change in their distribution triggers audits."""
        if self.step.traffic.register_inputs(input_classes):
            self._trigger_audits(self.step.traffic.mix_limit)

    def get_evidence(self, model: str) -> ModelEvidence | None:
        return self.step.anchor_evidence if model == self.step.anchor else self.step.candidates.get(model)

    def get_evidence_version(self, model: str) -> int:
        """Return a number that changes whenever the evidence on `model` is invalidated. Store it with each call."""
        evidence = self.step.candidates.get(model)
        return (self.step.epoch << 32) + (evidence.generation if evidence else 0)

    def record_outcomes(
        self, model: str, reports: Collection[OutcomeReport], *, evidence_version: int | None = None
    ) -> None:
        """Record the outcomes of calls that `model` served, unless their `evidence_version` is outdated."""
        step, evidence = self.step, self.get_evidence(model)
        if evidence is None or evidence_version not in (None, self.get_evidence_version(model)):
            return
        needed_judge, counts = self._selection.needs_judge(evidence), evidence.reported.counts
        has_replacement = False
        for report in reports:
            evidence.outcomes.add_report(report, report.call_number or evidence.call_count or 1)
            counts.add_observations(report.score >= MIN_GOOD_SCORE)
            if report.replaced_score is not None:
                has_replacement = True
                counts.remove_observation(report.replaced_score >= MIN_GOOD_SCORE)
        if evidence.outcomes.is_mostly_reported:
            step.outcomes_until = step.call_count + OUTCOME_COVERS_CALLS
        is_confirmed = evidence.status is ModelStatus.CONFIRMED and not evidence.needs_retest
        self._apply_evidence(evidence)
        if has_replacement and is_confirmed and not evidence.is_excluded and not self.gate.is_adequate(evidence):
            evidence.status = ModelStatus.UNDECIDED
        if needed_judge != self._selection.needs_judge(evidence):
            self._selection.select_model()

    def record_round(self, result: RoundResult, *, kind_downgrade: str = "") -> None:
        """Record a round's grades. `kind_downgrade` names the model that served the call due to a declared kind."""
        step, anchor = self.step, result.anchor
        if result.epoch != step.epoch:
            return
        if anchor is None:
            self._record_invalid_round(result)
            return
        step.round_count += 1
        step.anchor_evidence.add_grade(anchor, anchor)
        step.judge_cost += result.judge_cost / (len(result.grades) + 1)
        needs_ranking = step.round_count <= cascades.SURVEY_ROUNDS or not step.round_count % _RANKING_INTERVAL_ROUNDS
        matched: list[str] = []
        missed: list[str] = []
        for model, grade in result.grades.items():
            if (evidence := step.candidates.get(model)) is None:
                continue
            needs_ranking |= grade is None or evidence.outage_count > 0
            if grade is None:
                self._record_outage(evidence)
            else:
                self._register_version(model, grade.version)
                needs_ranking |= self._record_grade(model, grade, anchor)
                (matched if grade.score >= anchor.score else missed).append(model)
        if step.discovering and self.settings.confirm and self.settings.cascades:
            needs_ranking |= self._record_cascades(result, anchor)
        if step.kind_downgrade_matched is None and kind_downgrade in (*matched, *missed):
            step.kind_downgrade_matched = kind_downgrade in matched
        if step.discovering:
            search.restore_recovered_candidates(step, matched, missed)
        if step.is_searching:
            search.eliminate_candidates(step, matched, missed, self.settings.rounds)
            needs_ranking = True
        if needs_ranking:
            self._selection.select_model()

    def raise_threshold(self, min_score: float) -> None:
        """Raise the step's required match rate to `min_score` until a reset. A lower value has no effect."""
        if self.step.min_score < min_score <= 1:
            self.step.min_score = min_score
            self._apply_criterion()

    def pin_model(self, model: str) -> None:
        """Serve `model` regardless of evidence, and plan no rounds. An empty `model` removes the pin."""
        self.step.pinned_model = model

    def reset_state(self) -> None:
        """Discard all evidence, the pin and `min_score`. Rounds in progress will be ignored."""
        self.step = StepState(self.step.anchor, self.step.discovering, self.step.epoch + 1)
        self._apply_criterion()

    def change_anchor(self, anchor: str) -> None:
        """Replace the anchor and discard the evidence. The selected model serves until the new search eliminates it."""
        previous = self.step
        self.reset_state()
        self.step.anchor = anchor
        self.raise_threshold(previous.min_score)
        pinned = previous.candidates.get(previous.pinned_model)
        self.step.pinned_model = "" if pinned and pinned.members else previous.pinned_model  # cascades are discarded
        self.step.candidates = {
            model: ModelEvidence(evidence.price_digest, model=evidence.model, thinking=evidence.thinking)
            for model, evidence in previous.candidates.items()
            if model != anchor and not evidence.members
        }
        self.step.selected_model = previous.selected_model if previous.selected_model in self.step.candidates else ""
        if previous.discovering:
            search.start_search(self.step)

    @property
    def _selection(self) -> ModelSelection:
        return ModelSelection(self.step, self.settings, self.gate)

    def _build_gate(self) -> QualityGate:
        return QualityGate(self.settings.max_score_loss, self.threshold, self.step.anchor_evidence)

    def _apply_criterion(self) -> None:
        step, criterion = self.step, (self.settings.max_score_loss, self.threshold)
        self.gate = self._build_gate()
        if (step.applied_max_score_loss, step.applied_threshold) != criterion:
            step.applied_max_score_loss, step.applied_threshold = criterion
            for evidence in step.candidates.values():
                self.gate.reevaluate_status(evidence)
            if step.selected_model and not self._selection.can_serve(step.candidates[step.selected_model]):
                step.selected_model = ""
            self._selection.select_model()

    def _list_challenger_models(self) -> list[str]:
        """Return the models whose grades the challengers need, omitting a challenger with a model in cooldown."""
        step = self.step
        models: dict[str, None] = {}
        for challenger in step.challengers:
            needed = [model for model in step.candidates[challenger].members or [challenger] if model != step.anchor]
            if not any(step.is_in_cooldown(step.candidates[model]) for model in needed):
                models |= dict.fromkeys(needed)
        return list(models)

    def _register_version(self, model: str, version: str) -> ModelEvidence | None:
        """Return the evidence on `model`, or None if it is unknown.

        A new `version` triggers audits of a confirmed candidate, and resets the evidence on any other. A cascade has a
        version for each member, so its first ones trigger audits too.
        """
        evidence = self.get_evidence(model)
        if evidence is None or evidence is self.step.anchor_evidence or not version or version in evidence.versions:
            return evidence
        if evidence.versions and evidence.status is ModelStatus.CONFIRMED:
            evidence.triggered_audits = TRIGGERED_AUDITS
        elif evidence.versions and not evidence.members:
            evidence.reset_quality()
        evidence.versions = [*evidence.versions[1 - _MAX_VERSIONS :], version]
        return evidence

    def _trigger_audits(self, limit: TriggerLimit | None = None) -> None:
        confirmed = [evidence for evidence in self.step.candidates.values() if evidence.status is ModelStatus.CONFIRMED]
        if confirmed and (limit is None or limit.take_token(self.step.call_count)):
            for evidence in confirmed:
                evidence.triggered_audits = TRIGGERED_AUDITS

    def _record_grade(self, model: str, grade: Grade, anchor: Grade) -> bool:
        """Add `grade` to the evidence on `model`, and return whether the candidates must be ranked again."""
        evidence, is_match = self.step.candidates[model], grade.score >= anchor.score
        if not is_match or evidence.judged.cusum_counts.bad:
            update_cusum(evidence.judged, self.gate.get_audit_tests(evidence), is_match)
        evidence.add_grade(grade, anchor)
        has_new_status = self._update_status(evidence)
        evidence.triggered_audits = max(evidence.triggered_audits - 1, 0)
        return has_new_status or (model == self.step.selected_model and (not is_match or evidence.relative_cost > 1))

    def _record_cascades(self, result: RoundResult, anchor: Grade) -> bool:
        """Derive the cascades' grades and extend the history. Return whether the candidates must be ranked again."""
        step, needs_ranking = self.step, False
        grades = {model: grade for model, grade in result.grades.items() if grade} | {step.anchor: anchor}
        for model, evidence in step.candidates.items():
            if (
                result.allows_cascades
                and evidence.members
                and not evidence.is_excluded
                and model not in grades
                and (derived := cascades.derive_grade(evidence.members, grades))
            ):
                needs_ranking |= self._record_grade(model, derived[0], anchor)
                evidence.compared_rounds += 1
                evidence.agreed_rounds += derived[1]
        if step.history_closed:
            return needs_ranking
        step.history.append(
            {model: Grade(grade.score, grade.cost, "", grade.answer) for model, grade in grades.items()}
            if result.allows_cascades
            else {}
        )
        if len(step.history) not in cascades.PROPOSAL_ROUNDS:
            return needs_ranking
        if is_comparable := cascades.has_comparable_answers(step):
            self._selection.propose_cascades()
        if not is_comparable or len(step.history) == cascades.PROPOSAL_ROUNDS[-1]:
            step.history, step.history_closed = [], True
        return True

    def _record_invalid_round(self, result: RoundResult) -> None:
        step = self.step
        unavailable = [step.candidates[model] for model in result.grades if model in step.candidates]
        for evidence in unavailable or [step.anchor_evidence]:
            self._record_outage(evidence)
        if result.no_response and step.is_searching:
            search.eliminate_candidates(step, (), (), self.settings.rounds)
        self._selection.select_model()

    def _update_status(self, evidence: ModelEvidence) -> bool:
        """Apply the gate to `evidence`, and return whether its status changed."""
        previous_status = evidence.status
        self.gate.update_status(evidence)
        if evidence.status is previous_status:
            return False
        if evidence.status is ModelStatus.DEMOTED:
            self._trigger_audits()  # the cause may also affect the candidate that replaces it
        return True

    def _apply_evidence(self, evidence: ModelEvidence) -> None:
        """Update the statuses and the selected model after `evidence` has changed."""
        if evidence is not self.step.anchor_evidence:
            if self._update_status(evidence):
                self._selection.select_model()
            return
        previous_rates, self.gate = self.gate.anchor_rates, self._build_gate()
        if self.gate.anchor_rates != previous_rates:
            # An exclusion may rest on a rate of good outcomes or checks that the anchor misses too.
            for other in self.step.candidates.values():
                if other.is_excluded and (other.outcomes.span or other.checked.counts.bad):
                    self.gate.reevaluate_status(other)
            self._selection.select_model()

    def _record_outage(self, evidence: ModelEvidence) -> None:
        """Count an outage and start a cooldown: 0 calls after the first, then exponential backoff."""
        evidence.outage_count += 1
        backoff_calls = 2 ** min(evidence.outage_count - 1, 16) - 1
        evidence.cooldown_until = self.step.call_count + min(backoff_calls, _MAX_COOLDOWN_CALLS)
