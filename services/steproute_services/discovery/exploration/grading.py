"""Selects a round's judge, and requests its grades."""

import asyncio
from collections.abc import AsyncIterator, Collection, Mapping
from typing import NamedTuple

from steproute.common.v1.conversation_pb2 import Answer, Prompt
from steproute.common.v1.errors_pb2 import ERROR_REASON_PROVIDER_REJECTED
from steproute.common.v1.labels_pb2 import CAPABILITY_JSON_MODE, CAPABILITY_VISION, THINKING_LOW, Labels
from steproute.common.v1.routing_pb2 import PURPOSE_JUDGE
from steproute.discovery.v1.discovery_pb2 import ProbeRequest
from steproute.policy.v1.policy_pb2 import Ruling
from steproute_services.classification.sample import estimate_tokens
from steproute_services.common.errors import SteprouteError
from steproute_services.discovery.exploration.calls import (
    BASE_OUTPUT_TOKENS,
    EXPLORATION_INTENT,
    ExplorationCall,
    ExplorationClient,
    describe_failure,
)
from steproute_services.discovery.exploration.judge import InvalidGradesError, JudgeRequest, rank_judges
from steproute_services.discovery.exploration.reservations import RoundReservations
from steproute_services.discovery.model_pool import ModelPool, PoolModel
from steproute_services.routing.resolve_request import build_resolve_request

MAX_JUDGE_ATTEMPTS = 2
# Up to this size, building the judge's prompt costs less than a thread switch.
MAX_INLINE_BYTES = 16 * 1024
NO_JUDGE_MESSAGE = "Policy leaves no model that can judge this call."


class GradingError(Exception):
    """No judge returned usable grades, for the reason in the message."""


class GradingResult(NamedTuple):
    scores: dict[str, float]
    """From 0 to 1, with the keys of the graded completions."""
    injecting_models: frozenset[str]
    """Those whose completion appears to contain instructions for the judge."""
    judge: str = ""
    """Empty if no judge was needed."""
    cost: int = 0


class Grader:
    """Grades the completions of one round."""

    def __init__(
        self,
        client: ExplorationClient,
        reservations: RoundReservations,
        pool: ModelPool,
        probe_request: ProbeRequest,
        anchor: str,
    ) -> None:
        self._client = client
        self._reservations = reservations
        self._pool = pool
        self._probe_request = probe_request
        self._anchor = anchor

    async def estimate_call(self, policy_decision: Ruling, candidates: Collection[PoolModel]) -> ExplorationCall:
        """Return the judge's call on the served completion alone, to reserve before the other completions exist."""
        request = await self._build_request({self._anchor: self._probe_request.answer})
        async for call, _ in self._prepare_calls(request, policy_decision, candidates):
            return call
        raise GradingError(NO_JUDGE_MESSAGE)

    async def grade_completions(
        self,
        completions: Mapping[str, Answer],
        policy_decision: Ruling,
        candidates: Collection[PoolModel],
        *,
        requires_judge: bool,
    ) -> GradingResult:
        """Return a score for each completion. Tries `MAX_JUDGE_ATTEMPTS` judges, so one outage cannot stop learning."""
        request = await self._build_request(completions)
        if request.unanimous_score is not None and not requires_judge:
            return GradingResult(dict.fromkeys(completions, request.unanimous_score), frozenset())
        failures: list[str] = []
        async for call, prompt in self._prepare_calls(request, policy_decision, candidates):
            judge = call.pool_model.name
            try:
                response, cost = await self._execute_call(call, prompt, request, policy_decision)
                return GradingResult(request.parse_scores(response), request.injecting_models, judge, cost)
            except SteprouteError as error:
                failures.append(f"The judge, {judge}, {describe_failure(error)}.")
            except InvalidGradesError as error:
                failures.append(f"The judge, {judge}, {error}.")
            if len(failures) == MAX_JUDGE_ATTEMPTS or judge == self._pool.view.config.quality_gate.judge:
                break
        raise GradingError(" ".join(failures) or NO_JUDGE_MESSAGE)

    async def _build_request(self, completions: Mapping[str, Answer]) -> JudgeRequest:
        rubric = self._pool.rubrics.get(self._probe_request.subject.agent, "")
        prompt = self._probe_request.prompt
        if sum(message.ByteSize() for message in (prompt, *completions.values())) <= MAX_INLINE_BYTES:
            return JudgeRequest(prompt, completions, rubric)
        return await asyncio.to_thread(JudgeRequest, prompt, completions, rubric)

    async def _execute_call(
        self, call: ExplorationCall, prompt: Prompt, request: JudgeRequest, policy_decision: Ruling
    ) -> tuple[Answer, int]:
        """Return the judge's response and cost. Some servers with a JSON mode reject schemas, and get a plain retry."""
        await self._reservations.reserve_calls([call], [])
        try:
            return (await self._client.execute_call(call, prompt)).answer, call.cost
        except SteprouteError as error:
            if error.reason != ERROR_REASON_PROVIDER_REJECTED or not prompt.HasField("json_output"):
                raise
        retry = await self._prepare_call(call.pool_model, request.prompt, request, policy_decision)
        return await self._execute_call(retry, request.prompt, request, policy_decision)

    async def _prepare_calls(
        self, request: JudgeRequest, policy_decision: Ruling, candidates: Collection[PoolModel]
    ) -> AsyncIterator[tuple[ExplorationCall, Prompt]]:
        """Yield a call and its prompt for each judge that policy allows, in order of preference."""
        pool = self._pool
        judges = pool.list_eligible_models(self._anchor)
        if not self._probe_request.discover:  # Only discovery may use the platform's keys.
            judges = [pool_model for pool_model in judges if not pool_model.serving_target.platform]
        for judge in rank_judges(judges, pool.models[self._anchor], candidates, pool.view.config.quality_gate.judge):
            supports_json = CAPABILITY_JSON_MODE in judge.model.capabilities
            prompt = request.build_schema_prompt() if supports_json else request.prompt
            try:
                call = await self._prepare_call(judge, prompt, request, policy_decision)
            except SteprouteError:
                continue
            yield call, prompt

    async def _prepare_call(
        self, judge: PoolModel, prompt: Prompt, request: JudgeRequest, policy_decision: Ruling
    ) -> ExplorationCall:
        labels, capabilities = self._probe_request.routing.labels, [CAPABILITY_VISION] if request.needs_vision else []
        requirements = build_resolve_request(
            EXPLORATION_INTENT,
            labels=Labels(task_type=labels.task_type, tier=labels.tier, capabilities=capabilities),
            ruling=policy_decision,
            thinking=THINKING_LOW,
            input_tokens=estimate_tokens(prompt),
        )
        return await self._client.prepare_call(judge, PURPOSE_JUDGE, prompt, requirements, BASE_OUTPUT_TOKENS)
