"""Selects the candidate that serves a step, and the other candidates whose tests would repay their cost."""

import math
from dataclasses import dataclass

from steproute_services.discovery.algorithm import cascades, search
from steproute_services.discovery.algorithm.gate import QualityGate
from steproute_services.discovery.algorithm.state import (
    EliminationReason,
    LearningSettings,
    ModelEvidence,
    ModelStatus,
    StepState,
)

PAYBACK_CALLS = 15_000  # a test must repay its cost within max(PAYBACK_CALLS, call_count) calls
MAX_UNDECIDED_CASCADES = 20
MAX_CASCADES = 40
# Costs are multiples of the anchor's. A round pays for the anchor and the judge anyway, so cheap probes add little.
_MAX_ADDED_PROBE_COST = 1.0
_NEGLIGIBLE_PROBE_COST = 0.2
_MAX_SURVEY_COST = 2.0
_MAX_PROBED_MODELS = 8
_TYPICAL_ESCALATION_RATE = 0.25
_TYPICAL_TEST_ROUNDS = 600
_MIN_OPTIMISM, _PESSIMISM = 0.7, -1.0  # in standard errors of the mean score difference
_SWITCH_COST_RATIO = 0.95
_COST_PRIOR_ROUNDS = 4
_OUTLIER_COST_FACTOR = 4  # times the mean cost of the model's other rounds


@dataclass(frozen=True, slots=True)
class ModelSelection:
    """Compares the expected costs of one step's candidates."""

    step: StepState
    settings: LearningSettings
    gate: QualityGate

    def select_model(self) -> None:
        """Set `step.selected_model` to the eligible candidate with the lowest expected cost, and `step.challengers`."""
        step = self.step
        for evidence in step.candidates.values():
            evidence.in_search = evidence.in_search and not evidence.is_excluded
        selected = step.candidates.get(step.selected_model)
        if step.selected_model and not (selected and self._check_selection(selected)):
            step.selected_model, selected = "", None
            if not self.settings.confirm:
                search.start_search(step)
        step.challengers = []
        if not step.discovering or step.has_candidates_in_search:
            return
        step.settled = step.settled or bool(step.anchor_evidence.priced_rounds)
        cost_limit = self._compute_expected_cost(selected) * _SWITCH_COST_RATIO if selected else 1.0
        for model, evidence in step.candidates.items():
            if (
                evidence.relative_cost < min(cost_limit, 1)
                and self.can_serve(evidence)
                and (expected_cost := self._compute_expected_cost(evidence)) < cost_limit
            ):
                step.selected_model, cost_limit = model, expected_cost
        if self.settings.confirm:
            step.challengers = self._select_challengers()

    def can_serve(self, evidence: ModelEvidence) -> bool:
        """Return whether a candidate may be selected: it is confirmed, or undecided with an adequate judged record.

        An undecided candidate must also have won the search, unless outcomes will test it while it serves.
        """
        if self._has_excluded_fallback(evidence):
            return False
        if evidence.status is not ModelStatus.UNDECIDED:
            return evidence.status is ModelStatus.CONFIRMED
        is_winner = (
            evidence.elimination_reason is EliminationReason.NONE and evidence.search_rounds >= self.settings.rounds
        )
        if is_winner and not self.settings.confirm:
            return True
        return (
            (is_winner or self._can_outcomes_confirm(evidence))
            and evidence.judged.counts.total >= self.settings.rounds
            and not self.gate.is_below_criterion(evidence)
        )

    def needs_judge(self, evidence: ModelEvidence) -> bool:
        """Return whether the candidate awaits a decision that only judged rounds can give."""
        is_gated = self.settings.confirm if self.step.discovering else self.step.is_recurring
        is_undecided = evidence.status is ModelStatus.UNDECIDED or evidence.needs_retest
        return is_gated and is_undecided and not self._can_outcomes_confirm(evidence)

    def propose_cascades(self) -> None:
        """Retain the undecided cascades with the lowest expected cost, among current ones and those in the history.

        A new cascade's evidence is every round in the history that graded its members, so its test stays valid.
        """
        candidates = self.step.candidates
        proposed = list(cascades.estimate_new_cascades(self.step))
        for model, evidence in list(candidates.items()):
            if evidence.members and evidence.status is ModelStatus.UNDECIDED and model != self.step.selected_model:
                proposed.append(candidates.pop(model))
        capacity = MAX_CASCADES - sum(bool(evidence.members) for evidence in candidates.values())
        proposed.sort(key=self._compute_expected_cost)
        for evidence in proposed[: min(MAX_UNDECIDED_CASCADES, capacity)]:
            if evidence.members and evidence.relative_cost < 1:
                candidates[cascades.format_cascade_id(evidence.members)] = evidence

    def _check_selection(self, selected: ModelEvidence) -> bool:
        """Return whether the selected candidate keeps serving; mark it eliminated if its judged record is too poor.

        The anchor serves while such a candidate is judged, since each round pays for the anchor's completion anyway.
        """
        if selected.is_excluded or self._has_excluded_fallback(selected):
            return False
        if selected.relative_cost > 1 and not selected.in_search:
            return False
        if selected.needs_retest or not self.needs_judge(selected):
            return True
        if self.gate.is_below_criterion(selected):
            selected.elimination_reason = EliminationReason.GRADE
            return False
        return selected.in_search or self._compute_expected_cost(selected) <= 1

    def _has_excluded_fallback(self, evidence: ModelEvidence) -> bool:
        """Return whether a cascade's third member, which serves alone if the cascade cannot run, is excluded."""
        third = self.step.candidates.get(evidence.model) if evidence.members else None
        return bool(third and third.is_excluded)

    def _can_outcomes_confirm(self, evidence: ModelEvidence) -> bool:
        has_recent_outcomes = self.step.call_count < self.step.outcomes_until
        return has_recent_outcomes and self.gate.outcome_tests.can_confirm(evidence.outcomes)

    @property
    def _judge_cost(self) -> float:
        """The judge's cost per completion, relative to the anchor's cost."""
        anchor_cost = self.step.anchor_evidence.cost
        return self.step.judge_cost / anchor_cost if anchor_cost else 0.0

    def _compute_test_cost(self, evidence: ModelEvidence, optimism: float) -> float:
        """Return the relative cost of the rounds that confirmation needs, per call of the payback period."""
        test_cost = self.gate.estimate_rounds_to_confirm(evidence, optimism) * (1 + 2 * self._judge_cost)
        return test_cost / max(PAYBACK_CALLS, self.step.call_count)

    def _compute_expected_cost(self, evidence: ModelEvidence, optimism: float | None = None) -> float:
        """Return the cost per call relative to the anchor's, including any remaining tests."""
        if evidence.status is not ModelStatus.UNDECIDED:
            return evidence.relative_cost
        # Outcomes test a candidate at no cost, but only once its judged record allows it to serve.
        is_selected = evidence is self.step.candidates.get(self.step.selected_model)
        if self.needs_judge(evidence) or (
            self.settings.confirm and not is_selected and self.gate.is_below_criterion(evidence)
        ):
            return evidence.relative_cost + self._compute_test_cost(evidence, optimism or _compute_optimism(evidence))
        return evidence.relative_cost

    def _select_challengers(self) -> list[str]:
        """Return the undecided candidates that could plausibly cost less than the best one, tests included."""
        step = self.step
        selected = step.candidates.get(step.selected_model)
        cost_limit = _SWITCH_COST_RATIO * min(self._compute_expected_cost(selected, _PESSIMISM) if selected else 1, 1)
        ranked = []
        for model, evidence in step.candidates.items():
            if evidence.status is ModelStatus.UNDECIDED and evidence is not selected:
                cost = _estimate_optimistic_cost(evidence)
                if cost < cost_limit and not self._has_excluded_fallback(evidence):
                    ranked.append((self._compute_expected_cost(evidence) - evidence.relative_cost + cost, model))
        challengers: list[str] = []
        probed_models, added_cost = {step.anchor}, 0.0
        is_round_planned = bool(selected and self.needs_judge(selected))
        for expected_cost, model in sorted(ranked):
            evidence = step.candidates[model]
            new_models = set(evidence.members or [model]) - probed_models
            new_cost = sum(_estimate_optimistic_cost(step.candidates[name]) for name in new_models)
            # In a round that runs anyway, a test costs only its own probes.
            is_nearly_free = is_round_planned and new_cost <= _NEGLIGIBLE_PROBE_COST
            if expected_cost >= cost_limit and not (
                is_nearly_free and evidence.relative_cost < cost_limit and not self.gate.is_below_criterion(evidence)
            ):
                continue
            if challengers and (
                added_cost + new_cost > _MAX_ADDED_PROBE_COST or len(probed_models | new_models) > _MAX_PROBED_MODELS
            ):
                continue
            challengers.append(model)
            # A model with an outage may not be probed, so it leaves the budget to the others.
            if not any(step.candidates[name].outage_count for name in new_models):
                probed_models |= new_models
                added_cost += new_cost if is_round_planned else 0
                is_round_planned = True
                cost_limit = min(cost_limit, self._compute_expected_cost(evidence, _PESSIMISM))
        return list(dict.fromkeys((*challengers, *self._list_survey_models(cost_limit))))

    def _list_survey_models(self, cost_limit: float) -> list[str]:
        """Return the models to probe together, so that cascades cheaper than `cost_limit` can be proposed."""
        step = self.step
        if len(step.history) >= cascades.SURVEY_ROUNDS or not cascades.has_comparable_answers(step):
            return []
        models, total_cost = [], 0.0
        for model in cascades.list_member_models(step)[:_MAX_PROBED_MODELS]:
            cost = step.candidates[model].relative_cost
            total_cost += cost
            if cost < 1 and cost * _TYPICAL_ESCALATION_RATE < cost_limit and total_cost <= _MAX_SURVEY_COST:
                models.append(model)
        pair_cost = sum(step.candidates[model].relative_cost for model in models[:2])
        return models if len(models) >= 2 and pair_cost < cost_limit else []


def _compute_optimism(evidence: ModelEvidence) -> float:
    """Return how many standard errors to add to the candidate's mean when planning.

    It falls with the number of rounds, as in a finite-horizon bandit, since early bad luck is cheap to correct.
    """
    return math.sqrt(max(math.log(_TYPICAL_TEST_ROUNDS / (evidence.differences.count + 1)), _MIN_OPTIMISM**2))


def _estimate_optimistic_cost(evidence: ModelEvidence) -> float:
    """Return a low estimate of the relative cost, used to plan tests and never to select a model.

    Costs vary widely by prompt, so the estimate shrinks towards 0 when there are few rounds. The most expensive round
    is capped, or one outlier would stop the tests that could correct it.
    """
    rounds, other_rounds_cost = evidence.priced_rounds, evidence.cost - evidence.max_round_cost
    cost = evidence.relative_cost
    if rounds > 1 and evidence.anchor_cost:
        max_outlier_cost = _OUTLIER_COST_FACTOR * other_rounds_cost / (rounds - 1)
        cost = min(cost, (other_rounds_cost + max_outlier_cost) / evidence.anchor_cost)
    return cost * rounds / (rounds + _COST_PRIOR_ROUNDS)
