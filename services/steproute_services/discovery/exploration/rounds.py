"""One paired round: sends a call's prompt to the anchor and the candidates, and has a judge grade the completions."""

import asyncio
from collections.abc import Collection, Hashable
from functools import partial
from typing import NamedTuple

from steproute.common.v1.conversation_pb2 import FINISH_REASON_LENGTH, Answer, Usage
from steproute.common.v1.labels_pb2 import (
    THINKING_SOURCE_CLIENT,
    THINKING_UNSPECIFIED,
    Thinking,
)
from steproute.common.v1.routing_pb2 import PURPOSE_BASELINE, PURPOSE_PROBE
from steproute.discovery.v1.discovery_pb2 import ProbeRequest
from steproute.policy.v1.policy_pb2 import EvaluateRequest, Ruling
from steproute.resolver.v1.resolver_pb2 import ResolveRequest
from steproute_services.common.completion_checks import list_failed_checks
from steproute_services.common.errors import SteprouteError
from steproute_services.common.pricing import compute_cost
from steproute_services.discovery.algorithm.state import Grade, RoundResult
from steproute_services.discovery.exploration.calls import (
    BASE_OUTPUT_TOKENS,
    EXPLORATION_INTENT,
    RPC_TIMEOUT_SECONDS,
    ExplorationCall,
    ExplorationClient,
    describe_failure,
)
from steproute_services.discovery.exploration.grading import Grader, GradingError, GradingResult
from steproute_services.discovery.exploration.judge import has_native_media
from steproute_services.discovery.exploration.reservations import RoundReservations, UnaffordableError
from steproute_services.discovery.learner import CallObservation, get_thinking
from steproute_services.discovery.model_pool import ModelPool, PoolModel
from steproute_services.discovery.persistence.store import DiscoveryStore
from steproute_services.discovery.persistence.unit_of_work import UnitOfWork
from steproute_services.mesh.peers import Peers
from steproute_services.routing.cascade_agreement import compute_agreement_key
from steproute_services.routing.learning_eligibility import compute_template_digest, get_anchor_model, is_kind_downgrade
from steproute_services.routing.resolve_request import build_resolve_request

SERVED_OUTPUT_FACTOR = 4


class RoundPlan(NamedTuple):
    pool: ModelPool
    epoch: int
    anchor: str
    models: list[str]
    searching: bool
    discovering: bool
    served_model: str
    """The id of the candidate that served the call; empty if none did."""
    pool_models: dict[str, PoolModel]
    """The model of the anchor and of each id in `models`."""
    thinking_budgets: dict[str, Thinking.ValueType]
    requires_judge: bool
    """Whether equal completions are judged too. If only they counted while the judge fails, any model would pass."""


class ModelCompletion(NamedTuple):
    answer: Answer
    usage: Usage
    version: str


class InvalidRoundError(Exception):
    """The round gives no evidence, for the reason in the message."""


class NoResponseError(InvalidRoundError):
    """No candidate returned a completion."""


async def run_round(peers: Peers, store: DiscoveryStore, probe_request: ProbeRequest) -> RoundResult | None:
    """Run and record a round on the request's prompt; None if none is planned, or the limits do not cover it."""
    if plan := await store.run_transaction(probe_request.subject.workspace, partial(_plan_round, probe_request)):
        return await _Round(peers, store, probe_request, plan).run_and_record()
    return None


def build_observation(probe_request: ProbeRequest) -> CallObservation:
    routing = probe_request.routing
    return CallObservation(
        routing.candidate_id or routing.model,
        probe_request.discover,
        probe_request.min_score,
        probe_request.requested_model,
        get_anchor_model(routing),
        probe_request.resolved_as,
        probe_request.subject.agent,
    )


def _plan_round(probe_request: ProbeRequest, unit_of_work: UnitOfWork) -> RoundPlan | None:
    routing, observation = probe_request.routing, build_observation(probe_request)
    learner = unit_of_work.find_or_create_learner(probe_request.subject.agent, routing.step_id, observation)
    if learner is None or not learner.apply_observation(observation) or not learner.is_enabled:
        return None
    learner.observe_thinking(routing)
    learner.machine.record_template(compute_template_digest(routing, probe_request.prompt))
    if learner.metadata.pause_reason:
        return None
    step = learner.step
    kind_downgrade = is_kind_downgrade(routing, probe_request.resolved_as)
    models = learner.machine.plan_round(
        observation.model, 0 if probe_request.audit else 1, kind_downgrade=kind_downgrade
    )
    if models is None or step.anchor not in unit_of_work.pool.models:
        return None
    has_completion = probe_request.HasField("answer")
    if not has_completion:  # No cascade has run, so its grade is derived from its members.
        members = (member for model in models for member in step.candidates[model].members or [model])
        models = [model for model in dict.fromkeys(members) if model != step.anchor]
    return RoundPlan(
        unit_of_work.pool,
        step.epoch,
        step.anchor,
        models,
        step.is_searching,
        step.discovering,
        observation.model if has_completion else "",
        {model: pool_model for model in (step.anchor, *models) if (pool_model := learner.get_pool_model(model))},
        {model: get_thinking(step.candidates[model]) for model in models},
        learner.metadata.judge_failed,
    )


class _Round:
    def __init__(self, peers: Peers, store: DiscoveryStore, probe_request: ProbeRequest, plan: RoundPlan) -> None:
        self._peers = peers
        self._store = store
        self._probe_request = probe_request
        self._plan = plan
        self._pool_models = plan.pool_models
        self._client = ExplorationClient(peers, store.event_log, plan.pool.view, probe_request)
        self._reservations = RoundReservations(
            store, probe_request, discovering=plan.discovering, searching=plan.searching
        )
        self._grader = Grader(self._client, self._reservations, plan.pool, probe_request, plan.anchor)
        self._model_errors: dict[str, str] = {}
        self._judge, self._judge_failed = "", False
        self._reasoning_models: set[str] = set()

    async def run_and_record(self) -> RoundResult | None:
        result, error_message = None, ""
        try:
            result = await self._grade_models()
        except UnaffordableError:
            pass
        except (InvalidRoundError, GradingError, SteprouteError) as error:
            missing_grades = dict.fromkeys(self._plan.models)
            result = RoundResult(self._plan.epoch, None, missing_grades, no_response=isinstance(error, NoResponseError))
            error_message, self._judge_failed = str(error), isinstance(error, GradingError)
        finally:
            await self._store.run_transaction(
                self._probe_request.subject.workspace, partial(self._record_result, result, error_message)
            )
        return result

    async def _grade_models(self) -> RoundResult:
        probe_request, plan = self._probe_request, self._plan
        if any(tool.native_json and not tool.parameters_json for tool in probe_request.prompt.tools):
            raise InvalidRoundError("The prompt offers a provider's own tool, which a probe could really run.")
        if has_native_media(probe_request.prompt):
            raise InvalidRoundError("The prompt has audio, video or a provider's file id, which the judge cannot read.")
        evaluation = EvaluateRequest(subject=probe_request.subject, labels=probe_request.routing.labels)
        evaluation.subject.config_version = plan.pool.view.version
        policy_decision = (await self._peers.policy.Evaluate(evaluation, timeout=RPC_TIMEOUT_SECONDS)).ruling
        if policy_decision.blocked_by:
            raise InvalidRoundError(f"The policy {policy_decision.blocked_by!r} now blocks this call.")
        completions = await self._collect_completions(policy_decision)
        grading = await self._grader.grade_completions(
            {model: completion.answer for model, completion in completions.items()},
            policy_decision,
            [self._pool_models[model] for model in completions if model != plan.anchor],
            requires_judge=plan.requires_judge,
        )
        self._judge = grading.judge
        self._reasoning_models = {
            self._pool_models[model].name for model, completion in completions.items() if _has_reasoning(completion)
        }
        return self._build_result(completions, grading)

    async def _collect_completions(self, policy_decision: Ruling) -> dict[str, ModelCompletion]:
        """Return the completions of the anchor and the planned models, reusing the one that the caller received."""
        probe_request, plan, served_model = self._probe_request, self._plan, self._plan.served_model
        completions = {}
        if served_model == plan.anchor or served_model in plan.models:
            completions[served_model] = ModelCompletion(
                probe_request.answer, probe_request.routing.usage, probe_request.upstream_model
            )
        output_limit = BASE_OUTPUT_TOKENS + SERVED_OUTPUT_FACTOR * probe_request.routing.usage.output_tokens
        calls: dict[str, ExplorationCall] = {}
        for model in (plan.anchor, *sorted(plan.models, key=lambda model: self._pool_models[model].list_price)):
            if model == served_model:
                continue
            purpose = PURPOSE_BASELINE if model == plan.anchor else PURPOSE_PROBE
            pool_model, prompt = self._pool_models[model], probe_request.prompt
            thinking = plan.thinking_budgets.get(model, THINKING_UNSPECIFIED)
            requirements = _build_requirements(probe_request, policy_decision, thinking)
            try:
                calls[model] = await self._client.prepare_call(pool_model, purpose, prompt, requirements, output_limit)
            except SteprouteError as error:
                self._model_errors[model] = str(error)
        self._require_anchor_and_candidate([*completions, *calls])

        async def request_completion(model: str, call: ExplorationCall) -> None:
            try:
                response = await self._client.execute_call(call, probe_request.prompt)
            except SteprouteError as error:
                self._model_errors[model] = describe_failure(error)
                return
            if model == plan.anchor and response.answer.finish_reason == FINISH_REASON_LENGTH:
                self._model_errors[model] = "its answer was cut by the output limit"
            else:
                completions[model] = ModelCompletion(
                    response.answer, response.result.usage, response.result.upstream_model
                )

        required_count = min(len(calls), 2 - len(completions))
        ordered = list(calls.values())
        affordable = await self._reserve_completions(
            ordered[:required_count], ordered[required_count:], policy_decision
        )
        async with asyncio.TaskGroup() as group:
            for model, call in calls.items():
                if call in affordable:
                    group.create_task(request_completion(model, call))
                else:
                    self._model_errors[model] = "not asked: the agent could not afford it"
        self._require_anchor_and_candidate(completions)
        return completions

    def _require_anchor_and_candidate(self, available_models: Collection[str]) -> None:
        anchor = self._plan.anchor
        if anchor not in available_models:
            raise InvalidRoundError(f"There is no baseline. {anchor}: {self._model_errors[anchor]}")
        if self._plan.models and len(available_models) < 2:
            raise NoResponseError("No candidate could answer.")

    async def _reserve_completions(
        self, required: list[ExplorationCall], optional: list[ExplorationCall], policy_decision: Ruling
    ) -> list[ExplorationCall]:
        """Reserve the calls and an estimate for the judge, and return the calls that the limits cover."""
        if not (required or optional):
            return []
        judge = await self._grader.estimate_call(
            policy_decision, [self._pool_models[model] for model in self._plan.models]
        )
        if not judge.platform:
            for call in required:
                call.min_reservation = max(call.min_reservation, judge.min_reservation)
        return required + await self._reservations.reserve_calls([*required, judge], optional)

    def _build_result(self, completions: dict[str, ModelCompletion], grading: GradingResult) -> RoundResult:
        plan, scores = self._plan, grading.scores
        grades: dict[str, Grade | None] = {model: None for model in plan.models if model in self._model_errors}
        answer_ids = self._identify_answers(completions)
        for model, completion in completions.items():
            has_injection = model in grading.injecting_models and plan.anchor not in grading.injecting_models
            is_invalid = model != plan.anchor and (
                has_injection or list_failed_checks(self._probe_request.prompt, completion.answer)
            )
            score = 0.0 if is_invalid else scores[model]
            grades[model] = Grade(
                score, self._estimate_cost(model, completion), completion.version, answer_ids.get(model)
            )
        if not any(grade and grade.score for grade in grades.values()) and plan.models:
            raise InvalidRoundError("The judge found every answer bad, the anchor's too.")
        return RoundResult(
            plan.epoch,
            grades.pop(plan.anchor),
            grades,
            grading.cost,
            allows_cascades=self._probe_request.cascade_eligible,
        )

    def _identify_answers(self, completions: dict[str, ModelCompletion]) -> dict[str, int]:
        """Return equal numbers for the completions that agree, omitting those that no cascade could compare."""
        probe_request = self._probe_request
        numbers: dict[Hashable, int] = {}
        return {
            model: numbers.setdefault(key, len(numbers))
            for model, completion in completions.items()
            if probe_request.cascade_eligible
            and not self._pool_models[model].serving_target.platform
            and (key := compute_agreement_key(probe_request.prompt, completion.answer, probe_request.compare_fields))
        }

    def _estimate_cost(self, model: str, completion: ModelCompletion) -> int:
        """Return what `completion` would have cost as the caller's response."""
        routing = self._probe_request.routing
        if model == self._plan.served_model and routing.HasField("cascade"):
            return routing.cost_nano_usd
        usage = _estimate_serving_usage(completion.usage, routing.usage)
        return compute_cost(self._pool_models[model].model.prices, usage)

    def _record_result(self, result: RoundResult | None, error_message: str, unit_of_work: UnitOfWork) -> None:
        probe_request = self._probe_request
        learner = self._reservations.settle_round(unit_of_work, failed=bool(error_message))
        if learner is None:
            return
        if result and result.epoch == learner.step.epoch:
            routing = probe_request.routing
            downgraded_model = routing.model if is_kind_downgrade(routing, probe_request.resolved_as) else ""
            learner.count_audit(routing.candidate_id or routing.model, result)
            learner.machine.record_round(result, kind_downgrade=downgraded_model)
            learner.add_reasoning_models(self._reasoning_models)
            metadata = learner.metadata
            metadata.error_message = error_message
            if self._judge or self._judge_failed:
                metadata.judge_failed = self._judge_failed
            if self._judge and result.anchor:
                metadata.judge_round_counts[self._judge] = metadata.judge_round_counts.get(self._judge, 0) + 1
            metadata.model_errors = {
                model: reason for model, reason in metadata.model_errors.items() if model not in self._plan.models
            }
            metadata.model_errors |= {
                model: reason for model, reason in self._model_errors.items() if model in learner.step.candidates
            }


def _has_reasoning(completion: ModelCompletion) -> bool:
    return bool(completion.usage.reasoning_tokens) or any(
        part.HasField("reasoning") for part in completion.answer.parts
    )


def _build_requirements(
    probe_request: ProbeRequest, policy_decision: Ruling, thinking: Thinking.ValueType
) -> ResolveRequest:
    routing, prompt = probe_request.routing, probe_request.prompt
    return build_resolve_request(
        EXPLORATION_INTENT,
        labels=routing.labels,
        ruling=policy_decision,
        thinking=routing.thinking if routing.thinking_source == THINKING_SOURCE_CLIENT else thinking,
        input_tokens=probe_request.input_tokens,
        prompt=prompt,
    )


def _estimate_serving_usage(usage: Usage, served_usage: Usage) -> Usage:
    """Return `usage` with the served call's share of cached tokens, since a probe finds the prompt cache cold."""
    input_ratio = usage.input_tokens / (served_usage.input_tokens or 1)
    return Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=int(served_usage.cache_read_tokens * input_ratio),
        cache_write_tokens=int(served_usage.cache_write_tokens * input_ratio),
    )
