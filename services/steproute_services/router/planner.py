"""The plan stage of a call: identify its run, classify it, evaluate policies and resolve its fallback chain."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from steproute.adapter.v1.adapter_pb2 import DispatchRequest
from steproute.classifier.v1.classifier_pb2 import Sample
from steproute.common.v1.conversation_pb2 import ROLE_TOOL
from steproute.common.v1.errors_pb2 import ERROR_REASON_BUDGET_EXCEEDED
from steproute.common.v1.labels_pb2 import (
    CAPABILITY_VISION,
    CLASSIFIER_SOURCE_HEURISTIC,
    STEP_CLASS_CRITIC,
    THINKING_SOURCE_CLIENT,
    THINKING_SOURCE_DEFAULT,
    Labels,
)
from steproute.events.v1.events_pb2 import COHORT_HOLDOUT, COHORT_ROUTED
from steproute.policy.v1.policy_pb2 import Ruling
from steproute.resolver.v1.resolver_pb2 import Decision, ResolveRequest
from steproute_services.classification.labelling import label_by_rules
from steproute_services.classification.sample import build_sample
from steproute_services.common.errors import SteprouteError
from steproute_services.common.model_selector import ALIAS_PREFIX
from steproute_services.events.log import EventLog
from steproute_services.mesh.node import Node
from steproute_services.router.call import Call
from steproute_services.router.classification import ClassifierClient, CostForecast
from steproute_services.router.credit import exclude_platform, reserve_credit
from steproute_services.router.decision_cache import (
    CachedPolicyDecision,
    CachedResolution,
    CallerPolicy,
    CostBounds,
    DecisionCache,
)
from steproute_services.router.discovery_client import DiscoveryClient
from steproute_services.router.pdf_pages import list_pdfs, set_page_counts
from steproute_services.router.prompt_optimizer import INLINE_BYTES
from steproute_services.router.run_groups import assign_run_group
from steproute_services.router.runs import RunContext, RunTracker
from steproute_services.router.step_inference import assign_call_site, assign_inferred_step
from steproute_services.routing.cost_limits import compute_input_token_bound, requests_long_lived_cache
from steproute_services.routing.intent import Intent, is_in_rollout, resolve_intent
from steproute_services.routing.provider_scope import compute_allowed_providers
from steproute_services.routing.resolve import reject_if_blocked
from steproute_services.routing.resolve_request import build_resolve_request
from steproute_services.routing.token_bounds import compute_tight_token_bound, needs_tight_bound, round_up_token_bound
from steproute_services.wire.hosted_tools import count_max_hosted_calls


class Plan(NamedTuple):
    """The result of the plan stage: what to reserve and execute for a call."""

    intent: Intent
    run_context: RunContext
    caller_policy: CallerPolicy
    ruling: Ruling
    decision: Decision
    cost_bounds: CostBounds | None
    serialized_dispatch: bytes
    replan: Callable[[], Awaitable[Plan | None]] | None = None
    """Under a budget: returns a plan with a lower worst case, if there is one."""


class _PlanInputs(NamedTuple):
    intent: Intent
    run_context: RunContext
    caller_policy: CallerPolicy
    sample: Sample
    is_held_out: bool
    is_dry_run: bool


class Planner:
    def __init__(self, node: Node, log: EventLog, run_tracker: RunTracker, discovery: DiscoveryClient) -> None:
        self._classifier = ClassifierClient(node.peers, log)
        self._peers = node.peers
        self._decision_cache = DecisionCache(node)
        self._run_tracker = run_tracker
        self._discovery = discovery

    async def create_plan(self, call: Call, *, is_dry_run: bool = False) -> Plan:
        """Return the plan for `call`. With `is_dry_run`, call no classifier model and reserve no credit."""
        assign_call_site(call)
        inputs = self._collect_inputs(call, await self._run_tracker.identify_call(call), is_dry_run)
        if CAPABILITY_VISION in inputs.sample.capabilities and (pdfs := list_pdfs(call.prompt)):
            await set_page_counts(pdfs)
            inputs = self._collect_inputs(call, inputs.run_context, is_dry_run)
        labels = await self._classify_call(call, inputs)
        policy_decision = await self._decision_cache.get_policy_decision(inputs.caller_policy, labels)
        if inputs.caller_policy.has_budget:
            return await self._build_budgeted_plan(call, inputs, labels, policy_decision)
        return await self._build_plan(call, inputs, labels, policy_decision)

    def _collect_inputs(self, call: Call, run_context: RunContext, is_dry_run: bool) -> _PlanInputs:
        intent = resolve_intent(call.view, call.key, call.agent, call.model, call.step.mode)
        is_held_out = intent.is_mapped and not is_in_rollout(call.key, call.routing.run_id)
        record = call.record
        if call.has_annotations:
            record.min_score = call.step.min_score
        sample = build_sample(call.prompt, call.annotations, streaming=record.streamed)
        record.estimated_input_tokens = sample.input_tokens
        return _PlanInputs(
            intent, run_context, self._decision_cache.get_caller_policy(call), sample, is_held_out, is_dry_run
        )

    async def _classify_call(self, call: Call, inputs: _PlanInputs) -> Labels:
        providers = inputs.caller_policy.classifier_providers and _select_classifier_providers(call, inputs)
        forecast_cost = partial(self._forecast_cost, call, inputs)
        labels = await self._classifier.get_labels(call, inputs.sample, inputs.caller_policy, providers, forecast_cost)
        call.routing.labels.CopyFrom(labels)
        if not call.step.id:
            assign_inferred_step(call, labels.tier, self._discovery)
        return labels

    async def _forecast_cost(self, call: Call, inputs: _PlanInputs, labels: Labels) -> CostForecast:
        """Return the cost cap and minimum reservation of `call` under `labels`, leaving its record unchanged."""
        policy_decision = await self._decision_cache.get_policy_decision(inputs.caller_policy, labels)
        cap = policy_decision.ruling.max_cost_nano_usd if policy_decision.ruling.HasField("max_cost_nano_usd") else None
        if not inputs.caller_policy.has_budget:
            return CostForecast(cap, 0)
        serialized_record = call.record.SerializeToString()
        try:
            plan = await self._build_plan(call, inputs._replace(is_dry_run=True), labels, policy_decision)
        except SteprouteError as error:
            # The classifier model's labels may lift any other rejection.
            return CostForecast(cap, None if error.reason == ERROR_REASON_BUDGET_EXCEEDED else 0)
        finally:
            call.restore_record(serialized_record)
        bounds = plan.cost_bounds
        assert bounds is not None
        return CostForecast(
            cap, bounds.first_model_cost if bounds.short_output_cost is None else bounds.short_output_cost
        )

    async def _build_budgeted_plan(
        self, call: Call, inputs: _PlanInputs, labels: Labels, policy_decision: CachedPolicyDecision
    ) -> Plan:
        """Return a plan with a `replan` callback, for use if a budget rejects it."""
        replan = partial(
            self._build_cheaper_plan, call, inputs, labels, policy_decision, call.record.SerializeToString()
        )
        return (await self._build_plan(call, inputs, labels, policy_decision))._replace(replan=replan)

    async def _build_cheaper_plan(
        self,
        call: Call,
        inputs: _PlanInputs,
        labels: Labels,
        policy_decision: CachedPolicyDecision,
        serialized_record: bytes,
    ) -> Plan | None:
        """Plan again with a tight input token bound or, failing that, rule-based labels; None if both were used."""
        if not call.tight_token_bound:
            await _set_tight_token_bound(call)
            if call.tight_token_bound < round_up_token_bound(compute_input_token_bound(call.prompt)):
                call.restore_record(serialized_record)
                return await self._build_budgeted_plan(call, inputs, labels, policy_decision)
        if labels.source == CLASSIFIER_SOURCE_HEURISTIC:
            return None
        call.restore_record(serialized_record)
        labels = label_by_rules(inputs.sample)
        # The policies that matched the classifier model's labels still apply.
        request = ResolveRequest.FromString(policy_decision.serialized_resolve_request)
        request.labels.CopyFrom(labels)
        policy_decision = policy_decision._replace(
            serialized_resolve_request=request.SerializeToString(deterministic=True)
        )
        plan = await self._build_plan(call, inputs, labels, policy_decision)
        call.routing.notes.append("routed by the rules' labels, to fit a budget")
        return plan

    async def _build_plan(
        self, call: Call, inputs: _PlanInputs, labels: Labels, policy_decision: CachedPolicyDecision
    ) -> Plan:
        """Resolve the fallback chain for `labels`, applying the holdout and credit, and write it to the record."""
        intent, run_context, caller_policy, sample, is_held_out, is_dry_run = inputs
        record, routing, ruling = call.record, call.routing, policy_decision.ruling
        routing.MergeFromString(policy_decision.serialized_routing)
        reject_if_blocked(ruling)

        request = _build_call_request(call, intent, run_context, sample)
        is_critic = labels.step_class == STEP_CLASS_CRITIC and intent.model.startswith(ALIAS_PREFIX)
        if is_critic and (reviewed_call := await self._run_tracker.find_reviewed_call(call, run_context)):
            request.reviewed.CopyFrom(reviewed_call)
        step_decision = self._discovery.find_step_decision(call.view.name, call.agent, routing.step_id)
        if step_decision and step_decision.has_run_plan and not _is_model_fixed(inputs, ruling):
            guidance = assign_run_group(call, step_decision, request)
        else:
            guidance = step_decision.get_guidance(record.min_score) if step_decision else b""
        if caller_policy.has_budget or ruling.HasField("max_cost_nano_usd"):
            await _set_size_bounds(request, call, ruling, budgeted=caller_policy.has_budget)
        if intent.is_mapped:
            record.cohort = COHORT_HOLDOUT if is_held_out else COHORT_ROUTED
        if is_held_out:
            with suppress(SteprouteError):
                routed_resolution = await self._decision_cache.get_resolution(
                    call.view, request, policy_decision, guidance
                )
                record.would_be_model = routed_resolution.decision.chain[0].model
            intent = intent.to_holdout(call.model)
            request.model, request.discover = intent.model, False
        record.resolved_as = intent.model
        record.discover = intent.discover
        resolution = await self._decision_cache.get_resolution(call.view, request, policy_decision, guidance)
        if resolution.uses_platform and not is_dry_run:
            resolution = await self._resolve_within_credit(call, request, policy_decision, guidance)
        record.MergeFromString(resolution.serialized_record)
        if is_held_out:
            # A holdout measures the program as it was, so the workspace's thinking setting does not apply.
            routing.thinking = call.annotations.thinking
            routing.thinking_source = THINKING_SOURCE_CLIENT if routing.thinking else THINKING_SOURCE_DEFAULT
        return Plan(
            intent,
            run_context,
            caller_policy,
            ruling,
            resolution.decision,
            resolution.cost_bounds,
            resolution.serialized_dispatch,
        )

    async def _resolve_within_credit(
        self, call: Call, request: ResolveRequest, policy_decision: CachedPolicyDecision, guidance: bytes
    ) -> CachedResolution:
        """Reserve credit for a model on the platform's keys; if that fails, resolve again without the platform."""
        bounded_request = ResolveRequest()
        bounded_request.CopyFrom(request)
        await _set_size_bounds(bounded_request, call, policy_decision.ruling, budgeted=True)
        resolution = await self._decision_cache.get_resolution(call.view, bounded_request, policy_decision, guidance)
        if resolution.uses_platform and await reserve_credit(self._peers, call, resolution.cost_bounds):
            return resolution
        own_guidance = exclude_platform(request, guidance)
        return await self._decision_cache.get_resolution(call.view, request, policy_decision, own_guidance)


def fill_dispatch_request(call: Call, plan: Plan, dispatch: DispatchRequest) -> None:
    """Write the plan's chain and limits, and the call's prompt, owner and deadline, into `dispatch`."""
    dispatch.MergeFromString(plan.serialized_dispatch)
    dispatch.call_id = call.id
    owner = dispatch.owner
    owner.key = call.key.name
    if call.has_annotations:
        owner.user, owner.run_id = call.record.user, call.annotations.run.id
    dispatch.thinking = call.routing.thinking
    dispatch.time_left_ms = call.remaining_ms
    dispatch.input_tokens = call.record.estimated_input_tokens
    dispatch.prompt.CopyFrom(call.prompt)
    if plan.decision.pin_json:
        dispatch.prompt.json_output.SetInParent()
    if plan.intent.is_mapped and plan.intent.is_pinned and call.model not in call.view.known_models:
        dispatch.release = call.model
    # With as many messages as its predecessor and no tool result, a call is another use of a few-shot prompt.
    if (
        (previous := plan.run_context.previous_call)
        and previous.deployment
        and (previous.message_count != len(call.roles) or call.roles[-1] == ROLE_TOOL)
    ):
        dispatch.previous_deployment = previous.deployment


async def _get_token_bound(call: Call, ruling: Ruling) -> int:
    """Return the input token bound: the byte bound, or the tight bound if the cost cap requires it."""
    if not call.tight_token_bound:
        byte_bound = round_up_token_bound(compute_input_token_bound(call.prompt))
        token_limits = (byte_bound, call.prompt.max_output_tokens)
        if not (
            ruling.HasField("max_cost_nano_usd")
            and needs_tight_bound(call.view, *token_limits, ruling.max_cost_nano_usd)
        ):
            return byte_bound
        await _set_tight_token_bound(call)
    return call.tight_token_bound


async def _set_tight_token_bound(call: Call) -> None:
    if call.prompt.ByteSize() <= INLINE_BYTES:
        call.tight_token_bound = compute_tight_token_bound(call.prompt)
    else:
        call.tight_token_bound = await asyncio.to_thread(compute_tight_token_bound, call.prompt)


def _is_model_fixed(inputs: _PlanInputs, ruling: Ruling) -> bool:
    return inputs.is_held_out or bool(ruling.force_model) or (inputs.intent.is_pinned and not inputs.intent.discover)


def _select_classifier_providers(call: Call, inputs: _PlanInputs) -> frozenset[str]:
    """Return the classifier's providers that the call's alias allows; none if labels cannot change the model."""
    intent = inputs.intent
    continues_tool_loop = inputs.sample.open_tool_loop and inputs.run_context.previous_call
    if inputs.is_dry_run or intent.is_pinned or intent.discover or inputs.is_held_out or continues_tool_loop:
        return frozenset()
    return inputs.caller_policy.classifier_providers & compute_allowed_providers(call.view, intent.model)


async def _set_size_bounds(request: ResolveRequest, call: Call, ruling: Ruling, *, budgeted: bool) -> None:
    """Set the fields of `request` that bound the call's cost: input tokens, cache TTL and hosted tool calls."""
    request.budgeted = budgeted
    request.input_token_bound = await _get_token_bound(call, ruling)
    request.long_lived_cache = requests_long_lived_cache(call.prompt)
    request.max_hosted_calls = count_max_hosted_calls(call.prompt)


def _build_call_request(call: Call, intent: Intent, run_context: RunContext, sample: Sample) -> ResolveRequest:
    """Return the call-specific fields of a `ResolveRequest`; `DecisionCache` adds the others on a cache miss."""
    request = build_resolve_request(intent, input_tokens=sample.input_tokens, prompt=call.prompt)
    if CAPABILITY_VISION in sample.capabilities and (pdfs := list_pdfs(call.prompt)):
        request.has_pdf, request.has_pdf_url = True, any(pdf.url for pdf in pdfs)
    if call.has_annotations:
        annotations = call.annotations
        request.strategy = call.record.strategy = annotations.strategy
        request.thinking = annotations.thinking
        request.fallbacks.extend(annotations.fallbacks[:])
    if (previous := run_context.previous_call) and (sample.open_tool_loop or len(call.roles) > previous.message_count):
        continuity = request.continuity
        continuity.target.model, continuity.target.platform = previous.model, previous.platform
        continuity.open_tool_loop, continuity.candidate_id = sample.open_tool_loop, previous.candidate_id
        continuity.cached_tokens = call.record.warm_tokens = previous.cached_tokens
    return request
