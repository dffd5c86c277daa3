"""Runs one step's state machine under the current configuration, and derives the routers' decision from it."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

from msgspec import Struct, field

from steproute.common.v1.labels_pb2 import THINKING_SOURCE_CLIENT, THINKING_UNSPECIFIED, Thinking
from steproute.common.v1.routing_pb2 import CascadeMember, Routing
from steproute.discovery.v1.discovery_pb2 import Guidance, StepDecision
from steproute.discovery.v1.events_pb2 import Finding
from steproute_services.discovery.accounts import OUT_OF_CREDIT
from steproute_services.discovery.algorithm.sequential_tests import Counts
from steproute_services.discovery.algorithm.state import (
    DEFAULT_MATCH_RATE,
    RECURRING_CALLS,
    ModelEvidence,
    ModelStatus,
    RoundResult,
    StepState,
)
from steproute_services.discovery.algorithm.state_machine import StateMachine
from steproute_services.discovery.model_pool import ModelPool, PoolModel
from steproute_services.discovery.usage import CascadeUsage
from steproute_services.routing.thinking_budgets import list_thinking_budgets

QUALITY_STEPS = 20  # coarse, as each change of a decision invalidates the routers' caches


class CallObservation(Struct, frozen=True, gc=False):
    """The fields of a call that determine its step's anchor, mode and threshold."""

    model: str
    discover: bool
    min_score: float
    requested_model: str
    anchor: str
    resolved_as: str
    agent: str


class StepMetadata(Struct):
    """Stored beside `StepState`. Each `field(name=...)` is a stored JSON key."""

    max_price_model: str = field(name="ceiling", default="")
    """The model that the step's calls pin, if any. No more expensive model is tested."""
    flagship: str = field(name="flagship", default="")
    anchor_mismatch_count: int = field(name="dissent", default=0)
    """Consecutive calls whose anchor differs from the step's."""
    pause_reason: str = field(name="paused", default="")
    paused_until: float = field(name="paused_until", default=0)
    error_message: str = field(name="trouble", default="")
    model_errors: dict[str, str] = field(name="absences", default_factory=dict)
    """By model, why its latest probe returned no completion."""
    judge_round_counts: dict[str, int] = field(name="judges", default_factory=dict)
    """By model, the rounds that it has graded as the judge."""
    judge_failed: bool = field(name="judge_failed", default=False)
    """Whether the latest round that called a judge got no usable grades."""
    audit_counts: Counts = field(name="audits", default_factory=Counts)
    """The judged rounds on confirmed candidates; `bad` are those graded below the anchor."""
    cascade_usage: dict[str, CascadeUsage] = field(name="cascade_usage", default_factory=dict)
    """By candidate id."""
    reasoning_models: list[str] = field(name="reasoning_models", default_factory=list)
    """The models whose completions have included reasoning."""
    caller_sets_thinking: bool = field(name="caller_sets_thinking", default=False)


@dataclass(slots=True)
class StepSpending:
    """The step's counters for the limits in `exploration/spending.py`."""

    initial_test_count: int = 0
    reserved: int = 0
    """The worst-case cost of exploration calls that have not been settled."""
    required_saving: int = 0
    """While tests are paused for lack of savings, the realised saving at which they resume; otherwise 0."""


class StepLearner:
    def __init__(self, step: StepState, metadata: StepMetadata, pool: ModelPool, agent: str) -> None:
        self.metadata = metadata
        self.pool = pool
        self.realised_saving = self.potential_saving = self.exploration_cost = 0
        self.spending = StepSpending()
        self._initial_statuses = _collect_statuses(step)
        self.machine = StateMachine(step, pool.get_settings(agent))

    @classmethod
    def from_first_call(cls, call: CallObservation, pool: ModelPool) -> Self | None:
        """Create a learner for the call's step, or return None if neither discovery nor the gate applies to it."""
        config, max_price_model = pool.view.config, pool.find_pinned_model(call.requested_model)
        anchor = _find_call_anchor(call, max_price_model, pool) or _get_default_anchor(max_price_model, pool)
        is_gated = config.quality_gate.enabled and pool.is_below(call.model, anchor)
        if not (is_gated or (call.discover and anchor in pool.models)):
            return None
        return cls(StepState(anchor, call.discover), StepMetadata(max_price_model, config.flagship), pool, call.agent)

    @property
    def step(self) -> StepState:
        return self.machine.step

    def apply_configuration(self) -> None:
        """Update the candidates and their prices from the pool, and the anchor if the flagship has changed."""
        metadata, pool = self.metadata, self.pool
        flagship = pool.view.config.flagship
        if self.step.anchor not in pool.models or (metadata.flagship != flagship and not metadata.max_price_model):
            self._change_anchor(_get_default_anchor(metadata.max_price_model, pool))
        metadata.flagship = flagship
        price_digests = pool.get_price_digests(metadata.max_price_model)
        variants = {} if metadata.caller_sets_thinking else self._list_thinking_variants(price_digests)
        price_digests |= {variant: price_digests[model] for variant, (model, _) in variants.items()}
        if removed_models := [
            model
            for model, evidence in self.step.candidates.items()
            if (not self.machine.settings.cascades if evidence.members else model not in price_digests)
        ]:
            self.machine.remove_candidates(removed_models)
        metadata.model_errors = {
            model: reason for model, reason in metadata.model_errors.items() if model in self.step.candidates
        }
        if not self.step.discovering:
            price_digests = {model: digest for model, digest in price_digests.items() if model in self.step.candidates}
        self.machine.update_candidates(price_digests, variants)
        self.machine.select_model()

    def observe_thinking(self, routing: Routing) -> None:
        """Remove the thinking budgets from the candidates, until a reset, if the call's caller set one."""
        if routing.thinking_source == THINKING_SOURCE_CLIENT and not self.metadata.caller_sets_thinking:
            self.metadata.caller_sets_thinking = True
            self.apply_configuration()

    def add_reasoning_models(self, models: Collection[str]) -> None:
        """Make each thinking budget of `models`, which have been seen to reason, a candidate."""
        if new_models := sorted(set(models).difference(self.metadata.reasoning_models)):
            self.metadata.reasoning_models += new_models
            self.apply_configuration()

    def count_audit(self, served_candidate: str, result: RoundResult) -> None:
        """Count the round as an audit if it graded a confirmed candidate. Call it before the round is recorded."""
        evidence, grade = self.step.candidates.get(served_candidate), result.grades.get(served_candidate)
        if evidence and evidence.status is ModelStatus.CONFIRMED and grade and result.anchor:
            self.metadata.audit_counts.add_observations(grade.score >= result.anchor.score)

    def record_cascade_calls(self, candidate: str, calls: Collection[Routing]) -> None:
        """Add `calls` to the usage of the cascade `candidate`, and delete that of former candidates."""
        usage = self.metadata.cascade_usage
        usage.setdefault(candidate, CascadeUsage()).add_calls(call for call in calls if call.HasField("cascade"))
        self.metadata.cascade_usage = {name: entry for name, entry in usage.items() if name in self.step.candidates}

    def get_pool_model(self, candidate: str) -> PoolModel | None:
        """Return the model of a candidate's id, or of the anchor; for a cascade, its third member."""
        evidence = self.step.candidates.get(candidate)
        return self.pool.models.get(evidence.model if evidence else candidate)

    def apply_observation(self, call: CallObservation, count: int = 0) -> bool:
        """Apply the call's `min_score` and discovery mode, and return whether its anchor is the step's.

        `count` is the number of such calls. After `RECURRING_CALLS` consecutive mismatches, the step's anchor changes.
        """
        metadata, pool = self.metadata, self.pool
        self.machine.raise_threshold(call.min_score)
        max_price_model = pool.find_pinned_model(call.requested_model)
        if max_price_model == metadata.max_price_model:
            default_anchor = self.step.anchor
        else:
            default_anchor = _get_default_anchor(max_price_model, pool)
        anchor = _find_call_anchor(call, max_price_model, pool) or default_anchor
        if count:
            metadata.anchor_mismatch_count = 0 if anchor == self.step.anchor else metadata.anchor_mismatch_count + count
        changes_anchor = metadata.anchor_mismatch_count >= RECURRING_CALLS
        if changes_anchor:
            metadata.max_price_model, metadata.anchor_mismatch_count = max_price_model, 0
            self._change_anchor(anchor)
        if changes_anchor or call.discover != self.step.discovering:
            self.machine.set_discovering(call.discover)
            self.apply_configuration()
        if not call.discover and call.model not in self.step.candidates and pool.is_below(call.model, self.step.anchor):
            self.machine.update_candidates({call.model: pool.models[call.model].price_digest})
        return anchor == self.step.anchor

    def reset_step(self) -> None:
        """Discard the step's evidence, pause and count of initial tests. Savings and costs are retained."""
        self.machine.reset_state()
        self.metadata = StepMetadata(self.metadata.max_price_model, self.metadata.flagship)
        self.spending.initial_test_count = 0
        self.apply_configuration()

    def record_saving(self, amount: int) -> None:
        """Add `amount` to the realised saving, and resume tests that were waiting for it."""
        self.realised_saving += amount
        if 0 < self.spending.required_saving <= self.realised_saving:
            self.metadata.pause_reason, self.spending.required_saving = "", 0

    @property
    def is_enabled(self) -> bool:
        return self.step.discovering or self.pool.view.config.quality_gate.enabled

    def get_serving_model(self, *, has_credit: bool) -> str:
        """Return the pinned or selected model; empty if there is none, or if it needs credit that is unavailable."""
        candidate = self.step.pinned_model or self.step.selected_model
        pool_model = self.get_pool_model(candidate)
        has_credit = has_credit and self.metadata.pause_reason != OUT_OF_CREDIT
        return candidate if pool_model and (has_credit or not pool_model.serving_target.platform) else ""

    def build_decision(self, *, has_credit: bool) -> StepDecision:
        """Return how routers should serve the step, and which of its calls they should send to `Probe`."""
        step, machine = self.step, self.machine
        decision = StepDecision(threshold=self._get_max_served_min_score(), probe_discovery_calls=not step.discovering)
        if not self.is_enabled:
            return decision
        decision.searching = step.is_searching and not step.pinned_model
        guidance = decision.guidance
        if serving_model := self.get_serving_model(has_credit=has_credit):
            self.set_settled_candidate(guidance, serving_model)
        guidance.kind_failed = step.kind_downgrade_matched is False
        # A model that fails alone may still serve at another thinking budget, or as a member of a cascade.
        serving_models = {guidance.settled.model, *(member.target.model for member in guidance.cascade_members)}
        for model, evidence in step.candidates.items():
            if model != evidence.model:
                continue
            if evidence.is_excluded and not (step.discovering and model in serving_models):
                guidance.failed_models.append(model)
            elif evidence.status is ModelStatus.CONFIRMED:
                rate = (evidence.reported.counts if evidence.reported.counts.total else evidence.judged.counts).rate
                guidance.quality[model] = round(rate * QUALITY_STEPS) / QUALITY_STEPS
        if self.metadata.pause_reason or step.pinned_model:
            return decision
        decision.probe_discovery_calls = not step.discovering or machine.plan_round(step.anchor) is not None
        has_cooldown = any(map(step.is_in_cooldown, step.candidates.values()))
        decision.probe_kind_downgrade = step.kind_downgrade_matched is None and not has_cooldown
        for model, evidence in step.candidates.items():
            if not step.is_searching and machine.needs_grade(model):
                decision.probed_models.append(model)
            elif machine.is_audited(evidence):
                decision.audited_models.append(model)
        if decision.audited_models and step.traffic.template_limit.has_token(step.call_count):
            decision.known_templates.extend(step.traffic.templates)
        return decision

    def set_settled_candidate(self, guidance: Guidance, candidate: str) -> None:
        models, evidence = self.pool.models, self.step.candidates.get(candidate) or ModelEvidence(model=candidate)
        guidance.settled.CopyFrom(models[evidence.model].serving_target)
        if candidate != evidence.model:
            guidance.candidate_id, guidance.settled_thinking = candidate, get_thinking(evidence)
            guidance.cascade_members.extend(
                CascadeMember(target=models[member].serving_target) for member in (evidence.members or ())[:2]
            )

    def list_status_changes(self) -> list[Finding]:
        """Return one event per model whose status has changed since the step was loaded."""
        previous, current = self._initial_statuses, _collect_statuses(self.step)
        changes = []
        for model in sorted(previous.keys() | current.keys()):
            if previous.get(model) != current.get(model):
                cost = self.step.candidates.get(model, ModelEvidence()).mean_cost
                changes.append(
                    Finding(model=model, standing=current.get(model, "reopened"), mean_cost_nano_usd=round(cost))
                )
        return changes

    def _get_max_served_min_score(self) -> float:
        """Return the highest `min_score` with which a call is still served by the pinned or selected candidate."""
        if self.step.pinned_model:
            return 1
        selected = self.step.candidates.get(self.step.selected_model)
        has_default_rate = selected and selected.judged.counts.rate >= DEFAULT_MATCH_RATE
        return max(self.machine.threshold, DEFAULT_MATCH_RATE if has_default_rate else 0)

    def _list_thinking_variants(self, models: Collection[str]) -> dict[str, tuple[str, str]]:
        """Return, by candidate id, each of `models` with each of its thinking budgets."""
        return {
            variant: (model, budget)
            for model in models
            for budget in list_thinking_budgets(
                self.pool.view,
                self.pool.models[model].serving_target,
                has_reasoned=model in self.metadata.reasoning_models,
            )
            if (variant := f"{model}@{budget}") not in self.pool.models
        }

    def _change_anchor(self, anchor: str) -> None:
        if anchor != self.step.anchor and anchor in self.pool.models:
            self.machine.change_anchor(anchor)
            self.metadata.judge_round_counts = {}


def get_thinking(evidence: ModelEvidence) -> Thinking.ValueType:
    """Return the candidate's thinking budget; unspecified for the call's default."""
    return Thinking.Value(f"THINKING_{evidence.thinking.upper()}") if evidence.thinking else THINKING_UNSPECIFIED


def _find_call_anchor(call: CallObservation, max_price_model: str, pool: ModelPool) -> str:
    """Return the anchor that the call itself determines; empty if the step's own applies."""
    default_anchor = _get_default_anchor(max_price_model, pool)
    return call.anchor or pool.find_alias_anchor(call.resolved_as, default_anchor, max_price_model)


def _get_default_anchor(max_price_model: str, pool: ModelPool) -> str:
    return max_price_model if max_price_model in pool.models else pool.view.config.flagship


def _collect_statuses(step: StepState) -> dict[str, str]:
    decided = {
        model: evidence.status.value
        for model, evidence in step.candidates.items()
        if evidence.status != ModelStatus.UNDECIDED
    }
    return ({step.selected_model: "settled"} if step.selected_model else {}) | decided
