"""Runs a step's rounds on prompts that an operator supplies, under the policies and limits of a live call."""

import hashlib
from functools import partial
from typing import NamedTuple

from steproute.admin.v1.config_pb2 import Key
from steproute.common.v1.annotations_pb2 import STEP_MODE_DISCOVER
from steproute.common.v1.conversation_pb2 import Usage
from steproute.common.v1.errors_pb2 import ERROR_REASON_BLOCKED, ERROR_REASON_NOT_FOUND
from steproute.common.v1.routing_pb2 import BASIS_FORCED, Attempt, Routing
from steproute.discovery.v1 import discovery_pb2 as pb
from steproute.policy.v1.policy_pb2 import EvaluateRequest, Subject
from steproute_services.classification.labelling import label_by_rules
from steproute_services.classification.sample import build_sample
from steproute_services.common.deployments import list_providers
from steproute_services.common.errors import SteprouteError, build_invalid_request_error
from steproute_services.common.ids import MAX_ID_LENGTH, generate_id
from steproute_services.common.pricing import compute_cost
from steproute_services.common.snapshot import WorkspaceView
from steproute_services.discovery.exploration.calls import RPC_TIMEOUT_SECONDS
from steproute_services.discovery.exploration.judge import INSTRUCTIONS, rank_judges
from steproute_services.discovery.exploration.rounds import build_observation, run_round
from steproute_services.discovery.learner import StepLearner
from steproute_services.discovery.model_pool import ModelPool, PoolModel
from steproute_services.discovery.persistence.store import DiscoveryStore
from steproute_services.discovery.persistence.tables import CALLS
from steproute_services.discovery.persistence.unit_of_work import UnitOfWork
from steproute_services.discovery.report import build_step_report
from steproute_services.mesh.access import Caller
from steproute_services.mesh.peers import Peers
from steproute_services.routing.cascade_agreement import is_call_eligible
from steproute_services.routing.intent import resolve_intent
from steproute_services.routing.provider_scope import get_provider_id
from steproute_services.routing.resolve_request import build_resolve_request

# For estimates only.
JUDGE_INSTRUCTION_TOKENS = len(INSTRUCTIONS) // 4
JUDGE_OUTPUT_TOKENS = 300


class _PromptContext(NamedTuple):
    prompt_id: str
    is_duplicate: bool
    served_model: str
    candidate_id: str


async def evaluate_prompt(
    peers: Peers, store: DiscoveryStore, view: WorkspaceView, request: pb.EvaluatePromptRequest, caller: Caller
) -> pb.EvaluatePromptResponse:
    """Estimate a round on the request's prompt and, unless `dry_run` is set, run it if the step needs one."""
    _validate_request(request)
    probe_request = await _build_probe_request(peers, view, _select_key(view, request.key, caller), request)
    response = pb.EvaluatePromptResponse(estimate=_estimate_round(view.get_derived(ModelPool), probe_request))
    if request.dry_run:
        return response
    context = await store.run_transaction(view.name, partial(_read_prompt_context, probe_request))
    response.duplicate = context.is_duplicate
    result = None
    if not context.is_duplicate:
        probe_request.routing.model, probe_request.routing.candidate_id = context.served_model, context.candidate_id
        result = await run_round(peers, store, probe_request)
    response.graded = bool(result and result.anchor)
    response.failed = bool(result and not result.anchor)
    await store.run_transaction(view.name, partial(_record_prompt, probe_request, context.prompt_id, response))
    return response


def _validate_request(request: pb.EvaluatePromptRequest) -> None:
    annotations = request.annotations
    for field, value in (("agent", annotations.agent), ("step.id", annotations.step.id)):
        if not 0 < len(value) <= MAX_ID_LENGTH or "\0" in value:
            raise build_invalid_request_error(f"{field} must have 1 to {MAX_ID_LENGTH} characters, none of them NUL.")
    if not request.prompt.messages or not all(message.role for message in request.prompt.messages):
        raise build_invalid_request_error("The prompt needs at least one message, and each message a role.")


def _select_key(view: WorkspaceView, name: str, caller: Caller) -> Key:
    """Return the key called `name`, or else the caller's own or the only one. Policies may differ between keys."""
    keys = {key.name: key for key in view.config.keys}
    if name:
        if name not in keys:
            raise SteprouteError(ERROR_REASON_NOT_FOUND, f"The workspace has no key {name[:80]!r}.")
        return keys[name]
    if caller.key and caller.workspace and caller.workspace.name == view.name:
        return caller.key
    if len(keys) != 1:
        raise build_invalid_request_error(
            f"Name the key that the step's calls will use (--as-key), one of: {', '.join(list(keys)[:20])}."
        )
    return view.config.keys[0]


async def _build_probe_request(
    peers: Peers, view: WorkspaceView, key: Key, request: pb.EvaluatePromptRequest
) -> pb.ProbeRequest:
    """Route the prompt as the router would route a step's first discovery call. The result has no `answer`."""
    annotations, model = request.annotations, request.model or "discover"
    intent = resolve_intent(view, key, annotations.agent, model, STEP_MODE_DISCOVER)
    sample = build_sample(request.prompt, annotations, streaming=False)
    labels = label_by_rules(sample)
    subject = Subject(
        workspace=view.name, config_version=view.version, key=key.name, team=key.team, agent=annotations.agent
    )
    evaluation = EvaluateRequest(subject=subject, labels=labels)
    ruling = (await peers.policy.Evaluate(evaluation, timeout=RPC_TIMEOUT_SECONDS)).ruling
    if ruling.blocked_by:
        raise SteprouteError(ERROR_REASON_BLOCKED, f"The policy {ruling.blocked_by!r} blocks this prompt.")
    resolve_request = build_resolve_request(
        intent,
        input_tokens=sample.input_tokens,
        prompt=request.prompt,
        labels=labels,
        ruling=ruling,
        strategy=annotations.strategy,
        thinking=annotations.thinking,
    )
    resolve_request.workspace, resolve_request.config_version = view.name, view.version
    decision = (await peers.resolver.Resolve(resolve_request, timeout=RPC_TIMEOUT_SECONDS)).decision
    anchor = decision.chain[0].model
    if decision.basis == BASIS_FORCED or not intent.discover:
        raise build_invalid_request_error(f"This prompt is always served by {anchor}, so there is nothing to search.")
    if anchor not in view.get_derived(ModelPool).models:
        raise build_invalid_request_error(f"The anchor, {anchor}, has no known price; set its usd_per_mtok.")
    routing = Routing(
        call_id=generate_id("eval"),
        run_id=generate_id("run"),
        step_id=annotations.step.id,
        labels=labels,
        model=anchor,
        basis=decision.basis,
        attempts=[Attempt(model=anchor)],
        thinking=decision.thinking,
        thinking_source=decision.thinking_source,
        usage=Usage(input_tokens=sample.input_tokens, output_tokens=decision.predicted_output_tokens),
    )
    return pb.ProbeRequest(
        subject=subject,
        routing=routing,
        prompt=request.prompt,
        requested_model=model,
        resolved_as=intent.model,
        discover=True,
        min_score=annotations.step.min_score,
        input_tokens=sample.input_tokens,
        allowed_providers=decision.allowed_providers,
        compare_fields=annotations.step.compare,
        cascade_eligible=view.config.discovery.cascades and is_call_eligible(request.prompt, annotations.strategy),
    )


def _estimate_round(pool: ModelPool, probe_request: pb.ProbeRequest) -> pb.RoundEstimate:
    def is_allowed(pool_model: PoolModel) -> bool:
        return any(
            get_provider_id(name, platform=pool_model.serving_target.platform) in probe_request.allowed_providers
            for name in list_providers(pool_model.model)
        )

    usage, anchor = probe_request.routing.usage, pool.models[probe_request.routing.model]
    eligible = pool.get_price_digests(pool.find_pinned_model(probe_request.requested_model))
    candidates = [pool.models[name] for name in eligible if name != anchor.name and is_allowed(pool.models[name])]
    judges = list(filter(is_allowed, pool.list_eligible_models(anchor.name))) or [anchor]
    judge = rank_judges(judges, anchor, candidates, pool.view.config.quality_gate.judge)[0]

    def estimate_cost(models: list[PoolModel]) -> int:
        judge_usage = Usage(
            input_tokens=JUDGE_INSTRUCTION_TOKENS + usage.input_tokens + len(models) * usage.output_tokens,
            output_tokens=JUDGE_OUTPUT_TOKENS,
        )
        completion_cost = sum(compute_cost(pool_model.model.prices, usage) for pool_model in models)
        return completion_cost + compute_cost(judge.model.prices, judge_usage)

    return pb.RoundEstimate(
        anchor=anchor.name,
        judge=judge.name,
        candidates=[pool_model.name for pool_model in candidates],
        providers=probe_request.allowed_providers,
        one_candidate_nano_usd=estimate_cost([anchor, *candidates[:1]]),
        all_candidates_nano_usd=estimate_cost([anchor, *candidates]),
    )


def _require_learner(probe_request: pb.ProbeRequest, unit_of_work: UnitOfWork) -> StepLearner:
    observation = build_observation(probe_request)
    agent, step_id = probe_request.subject.agent, probe_request.routing.step_id
    learner = unit_of_work.find_or_create_learner(agent, step_id, observation)
    if learner is None:
        raise build_invalid_request_error("The workspace has reached its limit on learned agents or steps.")
    if not learner.apply_observation(observation):
        raise build_invalid_request_error(
            f"The step's anchor is {learner.step.anchor}, not {probe_request.routing.attempts[0].model}. "
            "Use the `model` and the key of the step's calls."
        )
    return learner


def _read_prompt_context(probe_request: pb.ProbeRequest, unit_of_work: UnitOfWork) -> _PromptContext:
    """Return which candidate would serve the prompt now, and whether the prompt is already part of the evidence."""
    learner = _require_learner(probe_request, unit_of_work)
    digest = hashlib.sha256(repr((probe_request.subject.agent, probe_request.routing.step_id)).encode())
    digest.update(probe_request.prompt.SerializeToString(deterministic=True))
    # The prefix sorts before every call id, so these rows never displace live calls from `CALLS`.
    prompt_id = f"batch_{learner.step.epoch}_{digest.hexdigest()[:32]}"
    guidance = learner.build_decision(has_credit=True).guidance
    return _PromptContext(
        prompt_id,
        any(unit_of_work.rows.select_rows(CALLS, "call_id", [prompt_id])),
        guidance.settled.model or learner.step.anchor,
        guidance.candidate_id,
    )


def _record_prompt(
    probe_request: pb.ProbeRequest, prompt_id: str, response: pb.EvaluatePromptResponse, unit_of_work: UnitOfWork
) -> None:
    """Count the prompt as a call of the step, and write the step's report into `response`."""
    agent, step_id = probe_request.subject.agent, probe_request.routing.step_id
    learner = _require_learner(probe_request, unit_of_work)
    if not response.duplicate:
        learner.machine.record_calls(learner.step.anchor)
    if response.graded:
        row = {"workspace": unit_of_work.workspace, "call_id": prompt_id, "run_id": prompt_id, "agent": agent}
        row |= {"step_id": step_id, "model": learner.step.anchor}
        unit_of_work.rows.upsert_rows(CALLS, [dict.fromkeys(CALLS.c.keys(), 0) | row])
    response.step.CopyFrom(build_step_report(step_id, learner, unit_of_work.get_account(agent)))
