"""Caches the responses of the policy and resolver services, so that a cache hit needs neither RPC."""

from typing import NamedTuple

from cachetools import FIFOCache

from steproute.adapter.v1.adapter_pb2 import DispatchRequest
from steproute.common.v1.labels_pb2 import Labels
from steproute.common.v1.routing_pb2 import PURPOSE_ANSWER, Routing
from steproute.events.v1.events_pb2 import RoutingRecord
from steproute.policy.v1.policy_pb2 import EvaluateRequest, Ruling, Subject
from steproute.resolver.v1.resolver_pb2 import Decision, ResolveRequest, ResolveResponse, WatchStatisticsRequest
from steproute_services.common.snapshot import WorkspaceView
from steproute_services.mesh.channels import close_on_exit
from steproute_services.mesh.node import Node
from steproute_services.router.call import Call
from steproute_services.routing.cascade_costs import compute_max_member_cost, limit_member_output
from steproute_services.routing.cost_limits import (
    INSTRUCTION_TOKENS,
    compute_min_output_limit,
    compute_worst_case_cost,
    fit_chain_to_cap,
)
from steproute_services.routing.policy_rules import find_classifier_providers, has_budget
from steproute_services.routing.resolve import compute_cache_bucket

MAX_CACHE_ENTRIES = 10_000


class CachedPolicyDecision(NamedTuple):
    """A `Ruling`, with the message fields derived from it pre-serialized, because merging bytes is fastest."""

    ruling: Ruling
    serialized_routing: bytes
    serialized_resolve_request: bytes


class CallerPolicy(NamedTuple):
    """The policy facts shared by every call of one key and agent under one configuration version."""

    subject: Subject
    classifier_providers: frozenset[str]
    """The classifier model's providers that may receive the prompt."""
    has_budget: bool
    decisions_by_labels: dict[bytes, CachedPolicyDecision]
    """Keyed by serialized `Labels`, which have few distinct values."""


class CostBounds(NamedTuple):
    """Upper bounds on a call's cost in nano-dollars (None if unknown), and the sizes they were computed from."""

    input_token_bound: int
    long_lived_cache: bool
    max_hosted_calls: int
    choice_count: int
    first_model_cost: int | None
    chain_cost: int | None
    short_output_cost: int | None
    """The first model's cost at the minimum useful output limit; None if the caller set an output limit."""
    platform_cost: int | None
    """The part of the first model's and the cascade members' cost that the platform's keys would pay."""


class CachedResolution(NamedTuple):
    decision: Decision
    cost_bounds: CostBounds | None
    """None unless a cap or a budget applies."""
    input_token_range: range
    """The prompt lengths for which the decision holds."""
    uses_platform: bool
    """Whether the first model or a cascade member runs on the platform's keys."""
    serialized_record: bytes
    serialized_dispatch: bytes
    """The fields of a `RoutingRecord` and of a `DispatchRequest` that the decision determines."""


class DecisionCache:
    def __init__(self, node: Node) -> None:
        self._peers = node.peers
        self._caller_policies = FIFOCache[tuple[int, str, str, str], CallerPolicy](MAX_CACHE_ENTRIES // 10)
        self._resolutions = FIFOCache[tuple[bytes, bytes, bytes], CachedResolution](MAX_CACHE_ENTRIES)
        node.start_background_job("statistics", self._evict_on_statistics_change)

    def get_caller_policy(self, call: Call) -> CallerPolicy:
        view, key = call.view, call.key
        cache_key = (view.version, view.name, key.name, call.agent)
        caller_policy = self._caller_policies.get(cache_key)
        if caller_policy is None:
            subject = Subject(
                workspace=view.name, config_version=view.version, key=key.name, team=key.team, agent=call.agent
            )
            classifier_providers = find_classifier_providers(view, key, call.agent)
            caller_policy = CallerPolicy(
                subject,
                classifier_providers,
                has_budget(view, key, call.agent),
                {},
            )
            self._caller_policies[cache_key] = caller_policy
        return caller_policy

    async def get_policy_decision(self, caller_policy: CallerPolicy, labels: Labels) -> CachedPolicyDecision:
        """Return the policy decision for `labels`, calling the policy service on a cache miss."""
        cache_key = labels.SerializeToString()
        policy_decision = caller_policy.decisions_by_labels.get(cache_key)
        if policy_decision is None:
            subject = caller_policy.subject
            ruling = (await self._peers.policy.Evaluate(EvaluateRequest(subject=subject, labels=labels))).ruling
            if len(caller_policy.decisions_by_labels) >= MAX_CACHE_ENTRIES // 100:
                caller_policy.decisions_by_labels.clear()
            request = ResolveRequest(
                workspace=subject.workspace, config_version=subject.config_version, labels=labels, ruling=ruling
            )
            routing = Routing(policies=ruling.policies)
            policy_decision = CachedPolicyDecision(
                ruling, routing.SerializeToString(), request.SerializeToString(deterministic=True)
            )
            caller_policy.decisions_by_labels[cache_key] = policy_decision
        return policy_decision

    async def get_resolution(
        self, view: WorkspaceView, call_request: ResolveRequest, policy_decision: CachedPolicyDecision, guidance: bytes
    ) -> CachedResolution:
        """Return the resolver's decision, calling it on a cache miss. Prompts of similar length share an entry."""
        cache_key = _build_decision_key(call_request, policy_decision, guidance)
        resolution = self._resolutions.get(cache_key)
        if resolution is None or call_request.input_tokens not in resolution.input_token_range:
            request = ResolveRequest.FromString(
                policy_decision.serialized_resolve_request + call_request.SerializeToString()
            )
            if guidance:
                request.guidance.ParseFromString(guidance)
            # If the statistics change during the RPC, the stale response goes into the discarded cache.
            resolutions = self._resolutions
            response = await self._peers.resolver.Resolve(request)
            resolution = resolutions[cache_key] = _build_cached_resolution(view, request, response)
        return resolution

    async def _evict_on_statistics_change(self) -> None:
        async with close_on_exit(self._peers.resolver.WatchStatistics(WatchStatisticsRequest())) as changes:
            async for _ in changes:
                self._resolutions = FIFOCache(MAX_CACHE_ENTRIES)


def _build_decision_key(
    request: ResolveRequest, policy_decision: CachedPolicyDecision, guidance: bytes
) -> tuple[bytes, bytes, bytes]:
    """Return a cache key in which the token counts of `request` are replaced by their buckets."""
    bucketed = ResolveRequest()
    bucketed.CopyFrom(request)
    bucketed.input_tokens = request.input_tokens.bit_length()
    if request.HasField("continuity"):
        bucketed.continuity.cached_tokens = compute_cache_bucket(request.continuity.cached_tokens, request.input_tokens)
    return bucketed.SerializeToString(), policy_decision.serialized_resolve_request, guidance


def _apply_cost_limits(view: WorkspaceView, request: ResolveRequest, decision: Decision) -> tuple[Decision, CostBounds]:
    """Return a copy of `decision` whose chain fits the cost cap, and the cost bounds of that chain."""
    input_token_bound = request.input_token_bound + (INSTRUCTION_TOKENS if decision.pin_json else 0)
    choice_count = request.extra_choices + 1
    size_bounds = (
        input_token_bound,
        request.max_output_tokens,
        request.long_lived_cache,
        request.max_hosted_calls,
        choice_count,
    )
    chain, notes = fit_chain_to_cap(view, decision, request.ruling, *size_bounds)
    limited_decision = Decision()
    limited_decision.CopyFrom(decision)
    del limited_decision.chain[:]
    limited_decision.chain.extend(chain)
    limited_decision.notes.extend(notes)
    first_model_cost = compute_worst_case_cost(view, chain[:1], *size_bounds)
    chain_cost = compute_worst_case_cost(view, chain, *size_bounds)
    limit_member_output(view, limited_decision, request.max_output_tokens)
    members = limited_decision.cascade_members
    platform_cost = first_model_cost if chain[0].platform else 0
    if platform_cost is not None:
        platform_members = [member for member in members if member.target.platform]
        platform_cost += compute_max_member_cost(view, platform_members, size_bounds)
    if first_model_cost is not None and chain_cost is not None:
        # The first attempt may be billed in full although it fails.
        fallbacks = chain if len(chain[0].deployments) > 1 else chain[1:]
        chain_cost = first_model_cost + (compute_worst_case_cost(view, fallbacks, *size_bounds) or 0)
        # Like fallbacks, members are reserved as far as the budgets allow, and left out if that is not enough.
        chain_cost += compute_max_member_cost(view, members, size_bounds)
        if request.ruling.HasField("max_cost_nano_usd"):
            chain_cost = min(chain_cost, request.ruling.max_cost_nano_usd)
    short_output_cost = None
    if not request.max_output_tokens:
        short_output_cost = compute_worst_case_cost(
            view,
            chain[:1],
            input_token_bound,
            compute_min_output_limit(decision),
            request.long_lived_cache,
            request.max_hosted_calls,
            choice_count,
        )
    return limited_decision, CostBounds(
        input_token_bound,
        request.long_lived_cache,
        request.max_hosted_calls,
        choice_count,
        first_model_cost,
        chain_cost,
        short_output_cost,
        platform_cost,
    )


def _build_cached_resolution(
    view: WorkspaceView, request: ResolveRequest, response: ResolveResponse
) -> CachedResolution:
    decision, cost_bounds = response.decision, None
    if request.input_token_bound:
        decision, cost_bounds = _apply_cost_limits(view, request, decision)
    routing = Routing(
        basis=decision.basis,
        reason=decision.reason,
        tier=decision.tier,
        thinking=decision.thinking,
        thinking_source=decision.thinking_source,
        weights=decision.weights,
        notes=decision.notes,
        candidate_id=decision.candidate_id,
    )
    record = RoutingRecord(routing=routing, candidates=decision.candidates)
    dispatch = DispatchRequest(
        workspace=view.name,
        config_version=view.version,
        purpose=PURPOSE_ANSWER,
        chain=decision.chain,
        single_charge=cost_bounds is not None,
    )
    if cost_bounds:
        dispatch.max_cost_nano_usd = cost_bounds.chain_cost or 0
        dispatch.input_token_bound = cost_bounds.input_token_bound
        dispatch.long_lived_cache = cost_bounds.long_lived_cache
    input_token_range = range(response.min_input_tokens, response.max_input_tokens + 1)
    uses_platform = decision.chain[0].platform or any(member.target.platform for member in decision.cascade_members)
    return CachedResolution(
        decision,
        cost_bounds,
        input_token_range,
        uses_platform,
        record.SerializeToString(),
        dispatch.SerializeToString(),
    )
