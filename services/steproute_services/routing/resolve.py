"""Selects a labelled call's model and fallback chain, and explains the choice.

Allowed providers and caps constrain every choice. The precedence is then: a forced model, a pin, an open tool loop,
discovery's settled model, the score.
"""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from steproute.common.v1 import labels_pb2 as labels
from steproute.common.v1 import routing_pb2 as pb
from steproute.common.v1.conversation_pb2 import Native, Prompt, Usage
from steproute.common.v1.errors_pb2 import (
    ERROR_REASON_BLOCKED,
    ERROR_REASON_NO_MATCHING_MODEL,
    ERROR_REASON_UNKNOWN_MODEL,
)
from steproute.policy.v1.policy_pb2 import Ruling
from steproute.resolver.v1.resolver_pb2 import Decision, ResolveRequest, ResolveResponse
from steproute_services.common.enum_codec import CAPABILITY, STRATEGY, TIER, format_suggestion
from steproute_services.common.errors import SteprouteError, build_invalid_request_error
from steproute_services.common.model_names import find_model
from steproute_services.common.model_selector import ALIAS_PREFIX, is_pin
from steproute_services.common.pricing import compute_cost
from steproute_services.common.snapshot import WorkspaceView
from steproute_services.routing.candidates import Candidate, CandidateIndex, DeploymentScope
from steproute_services.routing.cascade_agreement import is_call_eligible
from steproute_services.routing.matching import (
    FAILED_GATE,
    NOT_INDEPENDENT,
    WAIVABLE_EXCLUSIONS,
    Exclusion,
    Matcher,
    Requirements,
    build_no_match_error,
)
from steproute_services.routing.provider_scope import compute_allowed_providers, is_configured_alias
from steproute_services.routing.ranking import MAX_CHAIN_LENGTH, Ranker, Ranking
from steproute_services.routing.scoring import Scorer, get_weights
from steproute_services.routing.statistics import Statistics
from steproute_services.routing.tier_selection import TierSelection, get_biased_alias, select_thinking, select_tier

MAX_CANDIDATES = 32
MAX_SCORED_CANDIDATES = 20
EMPTY_STATISTICS = Statistics()
CACHE_BUCKET_COUNT = 32
TOOL_LOOP_REASON = "its tool loop is still open"


def resolve_call(
    view: WorkspaceView, request: ResolveRequest, statistics: Statistics = EMPTY_STATISTICS
) -> ResolveResponse:
    """Return the decision for `request`, and the input token range over which it holds. Raise if no model matches."""
    reject_if_blocked(request.ruling)
    if not view.config.models:
        raise _create_no_models_error(view, request)
    return _Resolution(view, request, statistics).build_response()


def _create_no_models_error(view: WorkspaceView, request: ResolveRequest) -> SteprouteError:
    reason = ERROR_REASON_UNKNOWN_MODEL if is_pin(request.model or "auto") else ERROR_REASON_NO_MATCHING_MODEL
    if view.config.providers:
        cause = "has no model. Enable one in the console, or with `steproute models enable`"
    else:
        cause = (
            "has no provider. Connect one in the console or the configuration file or, without a file, set "
            "OPENAI_API_KEY, ANTHROPIC_API_KEY or GEMINI_API_KEY and restart `steproute up`"
        )
    return SteprouteError(reason, f"The workspace {view.config.name!r} {cause}.")


def reject_if_blocked(ruling: Ruling) -> None:
    if policy_name := ruling.blocked_by:
        raise SteprouteError(ERROR_REASON_BLOCKED, f"The policy {policy_name!r} blocks this call.")


def compute_cache_bucket(cached_tokens: int, input_tokens: int) -> int:
    """Return the cached share of a prompt in units of 1/`CACHE_BUCKET_COUNT`, for use in a cache key."""
    return round(CACHE_BUCKET_COUNT * cached_tokens / max(input_tokens, cached_tokens, 1))


class _Selection(NamedTuple):
    chain: list[Candidate]
    basis: pb.Basis.ValueType
    reason: str
    ranking: Ranking | None = None
    is_settled: bool = False
    """Whether `chain` starts with discovery's settled model, so that its thinking budget applies."""
    runs_cascade: bool = False


class _RankingPass(NamedTuple):
    ranking: Ranking
    requirements: Requirements
    exclusions: dict[Candidate, Exclusion]


class _Resolution:
    def __init__(self, view: WorkspaceView, request: ResolveRequest, statistics: Statistics) -> None:
        self._view, self._request, self._statistics = view, request, statistics
        self._candidate_index = view.get_derived(CandidateIndex)
        output_budget = 0 if request.embedding else statistics.predict_output_tokens(request.labels.task_type)
        self._predicted_output_tokens = min(output_budget, request.max_output_tokens or output_budget)
        # Neither a forced model nor discovery moves the call to another alias.
        biased_alias = "" if request.discover or request.ruling.force_model else get_biased_alias(request)
        self._allowed_providers = compute_allowed_providers(
            view, request.model, biased_alias=biased_alias, restricted=request.ruling.fenced_providers
        )
        if view.deployments:
            required_format = (
                request.native_format if request.native_features or request.prefers_native_format else None
            )
            scope = DeploymentScope(self._allowed_providers, required_format, request.reviewed.provider)
            self._candidate_index = self._candidate_index.apply_scope(scope)
        self._matcher = Matcher(self._candidate_index, request, self._predicted_output_tokens, self._allowed_providers)
        self._requirements = Requirements(
            frozenset(request.labels.capabilities), frozenset(request.guidance.failed_models)
        )
        self._exclusions: dict[Candidate, Exclusion] = {}
        self._is_alias = request.model.startswith(ALIAS_PREFIX)
        self._strategy = request.strategy or request.ruling.prefer
        self._weights = get_weights(view.config, self._strategy)
        self._tier_selection = TierSelection(request.labels.tier, "")
        self._notes: list[str] = []

    def build_response(self) -> ResolveResponse:
        selection = self._select_chain()
        chain, basis, reason, ranking = selection[:4]
        chain = [chain[0], *self._match_own_fallbacks(chain[0], basis), *chain[1:]]
        chain = list(dict.fromkeys(chain))[:MAX_CHAIN_LENGTH]
        response = ResolveResponse(
            min_input_tokens=self._matcher.min_input_tokens, max_input_tokens=self._matcher.max_input_tokens
        )
        decision = response.decision
        for candidate in chain:
            decision.chain.append(candidate.build_target())
        decision.basis = basis
        decision.reason = f"{chain[0].name}: {reason}"
        decision.tier = ranking.tier if ranking else self._tier_selection.tier
        decision.thinking, decision.thinking_source = select_thinking(
            self._view.config, self._request, self._tier_selection.thinking
        )
        decision.cascade_eligible = self._is_cascade_eligible()
        if selection.is_settled:
            self._apply_settled_candidate(decision, selection)
        decision.pin_json = (
            self._tier_selection.prefers_json and labels.CAPABILITY_JSON_MODE in self._requirements.capabilities
        )
        decision.weights.CopyFrom(self._weights)
        decision.predicted_output_tokens = self._predicted_output_tokens
        decision.allowed_providers.extend(sorted(self._allowed_providers))
        decision.notes.extend(self._notes)
        if decision.pin_json:
            decision.notes.append("JSON mode pinned for a tool-arg-formatter")
        self._record_candidates(decision, chain, ranking)
        return response

    def _select_chain(self) -> _Selection:
        request = self._request
        is_pinned = is_pin(request.model or "auto")
        if request.embedding and not is_pinned:
            raise build_invalid_request_error(
                "Embeddings need a model's name, because vectors of two models cannot be compared."
            )
        if is_pinned and request.max_price_model:
            self._check_mapped_pin()
        if request.ruling.force_model and not request.embedding:
            chain = self._match_explicit_models([request.ruling.force_model])
            return _Selection(chain, pb.BASIS_FORCED, "a policy forces it")
        if not is_pinned:
            return self._select_routed_chain()
        chain = self._match_explicit_models([request.model, *request.fallbacks])
        pin = self._require_candidate(request.model)
        reason = "the caller named it" if chain[0] is pin else f"the caller's fallback for {pin.name}"
        if not request.discover or request.embedding:
            return _Selection(chain, pb.BASIS_PIN, reason)
        self._requirements = self._requirements._replace(max_price_model=pin)
        anchor_selection = _Selection(chain, pb.BASIS_ANCHOR, f"{reason}, and it anchors the search")
        return self._select_tool_loop_or_settled(chain) or anchor_selection

    def _match_own_fallbacks(self, first_choice: Candidate, basis: pb.Basis.ValueType) -> list[Candidate]:
        """Return the configured `fallbacks` of `first_choice` that meet the call's requirements.

        They do not apply to a forced model, to a holdout, or to a pin with the caller's own fallbacks.
        """
        request = self._request
        is_overridden = is_pin(request.model or "auto") and (request.fallbacks or request.max_price_model)
        if first_choice.platform or basis == pb.BASIS_FORCED or is_overridden:
            return []
        candidates = self._candidate_index.workspace_candidates
        return self._match_candidates(
            [candidates[name] for name in self._view.known_models[first_choice.name].fallbacks]
        )

    def _check_mapped_pin(self) -> None:
        """Raise `unknown_model` if a mapped call is pinned to a model that is unknown or that no provider serves."""
        name = self._request.model
        if name not in self._view.known_models:
            raise SteprouteError(
                ERROR_REASON_UNKNOWN_MODEL,
                f"The key's model_map matches {name[:80]!r}, which this workspace does not list, so routing has no "
                "price limit. Add it under `models` with its `usd_per_mtok`, or request `auto` or `cap:<alias>`.",
            )
        if (unlisted_model := self._view.unlisted_models.get(name)) and not unlisted_model.enabled:
            raise SteprouteError(
                ERROR_REASON_UNKNOWN_MODEL,
                f"This run is held out, and no provider serves {name!r}. Connect one, or set rollout_percent to 100.",
            )

    def _match_candidates(self, candidates: list[Candidate], *, is_explicit: bool = False) -> list[Candidate]:
        """Return the candidates that meet the current requirements, and record the exclusions of the others."""
        matches, exclusions = self._matcher.match(candidates, self._requirements, is_explicit=is_explicit)
        self._exclusions |= exclusions
        return matches

    def _match_explicit_models(self, names: list[str]) -> list[Candidate]:
        """Return the candidates for `names` that can serve the call, in order; raise if there is none."""
        if chain := self._match_candidates([self._require_candidate(name) for name in names], is_explicit=True):
            return chain
        qualifier = "that a policy forces" if self._request.ruling.force_model == names[0] else "named"
        raise build_no_match_error(f"The model {qualifier} cannot serve this call.", self._exclusions, is_explicit=True)

    def _require_candidate(self, name: str) -> Candidate:
        is_max_price_model = name == self._request.max_price_model
        model = self._view.known_models.get(name) if is_max_price_model else find_model(self._view, name)
        if model is None:
            hint = format_suggestion(name, ["auto", "discover", *self._view.models]) or "."
            raise SteprouteError(ERROR_REASON_UNKNOWN_MODEL, f"This workspace has no model {name[:80]!r}{hint}")
        if model.embedding != self._request.embedding:
            output_kind = "embeddings, not answers" if model.embedding else "answers, not embeddings"
            raise build_invalid_request_error(f"The model {model.name!r} makes {output_kind}.")
        return self._candidate_index.workspace_candidates[model.name]

    def _select_routed_chain(self) -> _Selection:
        """Select the chain for `auto` or an alias."""
        request = self._request
        self._tier_selection = select_tier(self._view.config, request)
        requirements = self._requirements._replace(
            max_price_model=self._candidate_index.workspace_candidates.get(request.max_price_model)
        )
        if request.discover:
            self._tier_selection = self._tier_selection._replace(
                tier=labels.TIER_COMPLEX, alias=None, prefers_json=False
            )
        ranking, self._requirements, self._exclusions = self._rank_with_preferences(requirements)
        is_gated_out = not ranking.pool and FAILED_GATE in self._exclusions.values()
        if is_gated_out and is_configured_alias(self._view, request.model):
            # The step cannot move up to another provider, and a rejected call yields no evidence to end the outage.
            requirements = requirements._replace(failed_models=frozenset())
            self._notes = [f"every matching model at the providers of {request.model} failed the quality gate"]
            ranking, self._requirements, self._exclusions = self._rank_with_preferences(requirements)
        chain = ranking.chain
        anchor = requirements.max_price_model or self._candidate_index.flagship
        if request.discover and anchor and not self._loses_hosted_tools(anchor, chain):
            chain = self._match_candidates([anchor], is_explicit=True) + chain
        if selection := self._select_tool_loop_or_settled(chain):
            return selection._replace(ranking=ranking if ranking.pool else None)
        if not chain:
            scope = f" in {self._tier_selection.description}" if self._tier_selection.alias else ""
            raise build_no_match_error(f"No model{scope} can serve this call.", self._exclusions)
        if request.discover:
            return _Selection(chain, pb.BASIS_ANCHOR, "it anchors the search for this step's model", ranking)
        if previous_model := self._find_cheaper_previous_model(ranking):
            reason = f"moving to {chain[0].name} would save less than the warm prompt cache does"
            return _Selection([previous_model, *chain], pb.BASIS_CONTINUITY, reason, ranking)
        basis = pb.BASIS_ALIAS if self._is_alias else pb.BASIS_SCORE
        return _Selection(chain, basis, self._explain_first_choice(ranking), ranking)

    def _select_tool_loop_or_settled(self, fallbacks: list[Candidate]) -> _Selection | None:
        """Select the model of an open tool loop, else discovery's settled model; None if neither can serve the call."""
        continuity, guidance = self._request.continuity, self._request.guidance
        settled_model = self._match_target(guidance.settled) if self._request.discover else None
        if continuity.open_tool_loop:
            tool_loop_model = self._match_target(continuity.target)
            is_same_candidate = bool(guidance.candidate_id) and continuity.candidate_id == guidance.candidate_id
            # A loop that a cascade's members opened stays on the cascade, as neither is trusted alone. Once it has
            # escalated, it stays on the settled model.
            if settled_model and is_same_candidate:
                chain, runs_cascade = [settled_model, *fallbacks], tool_loop_model is not settled_model
                return _Selection(
                    chain, pb.BASIS_TOOL_LOOP, TOOL_LOOP_REASON, is_settled=True, runs_cascade=runs_cascade
                )
            if tool_loop_model:
                return _Selection([tool_loop_model, *fallbacks], pb.BASIS_TOOL_LOOP, TOOL_LOOP_REASON)
        if settled_model and not self._loses_hosted_tools(settled_model, fallbacks):
            reason = "discovery settled on it for this step"
            return _Selection([settled_model, *fallbacks], pb.BASIS_VERDICT, reason, is_settled=True, runs_cascade=True)
        return None

    def _loses_hosted_tools(self, candidate: Candidate, alternatives: list[Candidate]) -> bool:
        """Return whether `candidate` cannot run the request's hosted tools, although one of `alternatives` can."""
        request = self._request
        return (
            request.prefers_native_format
            and request.native_format not in candidate.formats
            and any(request.native_format in alternative.formats for alternative in alternatives)
        )

    def _is_cascade_eligible(self) -> bool:
        request = self._request
        if request.prefers_native_format:
            return False  # hosted tools must not run twice
        prompt = Prompt(native=Native(format=request.native_format, features=request.native_features))
        return request.discover and self._view.config.discovery.cascades and is_call_eligible(prompt, self._strategy)

    def _apply_settled_candidate(self, decision: Decision, selection: _Selection) -> None:
        """Add the thinking budget and cascade of discovery's candidate to `decision`, and its id if they apply."""
        guidance, caller_thinking = self._request.guidance, self._request.thinking
        members = guidance.cascade_members
        if not members:
            is_applied = caller_thinking in (labels.THINKING_UNSPECIFIED, guidance.settled_thinking)
        elif not selection.runs_cascade:
            is_applied = True
        elif decision.cascade_eligible and (candidates := self._match_members(members)):
            is_applied = True
            for member, candidate in zip(members, candidates, strict=True):
                added = decision.cascade_members.add(
                    target=candidate.build_target(),
                    thinking=decision.thinking,
                    thinking_source=decision.thinking_source,
                )
                if member.thinking and not caller_thinking:
                    added.thinking, added.thinking_source = member.thinking, labels.THINKING_SOURCE_AUTO
            names = " and ".join(member.target.model for member in members)
            decision.reason = f"{names} if they agree, else {decision.reason}"
        else:
            is_applied = False
            self._notes.append("the step's cascade cannot run on this call, so its third model serves")
        if guidance.settled_thinking and not caller_thinking:
            decision.thinking, decision.thinking_source = guidance.settled_thinking, labels.THINKING_SOURCE_AUTO
        if is_applied:
            decision.candidate_id = guidance.candidate_id

    def _match_members(self, members: Sequence[pb.CascadeMember]) -> list[Candidate]:
        """Return the candidates of `members` if they are two priced models that can both serve the call."""
        matches = [match for member in members if (match := self._match_target(member.target)) and match.is_priced]
        return matches if len(matches) == len(members) == 2 else []

    def _match_target(self, target: pb.Target) -> Candidate | None:
        """Return the candidate for `target` if it is still configured and can serve the call."""
        candidate = self._candidate_index.find_candidate(target)
        if candidate and not candidate.embedding and self._match_candidates([candidate], is_explicit=True):
            return candidate
        return None

    def _rank_with_preferences(self, base: Requirements) -> _RankingPass:
        """Rank under `base`, plus suggested capabilities and critic independence unless they leave no match."""
        request = self._request
        required, suggested = base.capabilities, set(request.labels.suggested_capabilities)
        pinned_json = {labels.CAPABILITY_JSON_MODE} if self._tier_selection.prefers_json else set()
        is_critic = request.labels.step_class == labels.STEP_CLASS_CRITIC and self._is_alias
        for reviewed in (request.reviewed, None) if is_critic and request.HasField("reviewed") else (None,):
            for capabilities in dict.fromkeys((required | pinned_json | suggested, required | pinned_json, required)):
                requirements = Requirements(capabilities, base.failed_models, base.max_price_model, reviewed)
                ranking, requirements, exclusions = self._rank_with_waivers(requirements)
                if ranking.pool:
                    if dropped := sorted(suggested - capabilities):
                        dropped_names = ", ".join(str(CAPABILITY.names[capability]) for capability in dropped)
                        self._notes.append(f"dropped {dropped_names}, which only the classifier model asked for")
                    return _RankingPass(ranking, requirements, exclusions)
            if NOT_INDEPENDENT in exclusions.values():
                if request.labels.step_class_declared:
                    summary = f"A critic needs another provider and maker in {self._tier_selection.description}."
                    raise build_no_match_error(summary, exclusions)
                self._notes.append("critic is not independent: no model of another provider and maker matches")
        return _RankingPass(ranking, requirements, exclusions)

    def _rank_with_waivers(self, requirements: Requirements) -> _RankingPass:
        """Rank under `requirements`, waiving one of `WAIVABLE_EXCLUSIONS` at a time until a model matches."""
        while True:
            ranking, exclusions = self._rank_candidates(requirements)
            waivable = [] if ranking.pool else [cause for cause in WAIVABLE_EXCLUSIONS if cause in exclusions.values()]
            if not waivable:
                return _RankingPass(ranking, requirements, exclusions)
            requirements = requirements._replace(waived=requirements.waived | {waivable[0]})

    def _rank_candidates(self, requirements: Requirements) -> tuple[Ranking, dict[Candidate, Exclusion]]:
        """Rank the candidates that meet `requirements`, and return the exclusions of the others."""
        candidates, max_price_model = self._candidate_index.completion_candidates, requirements.max_price_model
        if max_price_model and max_price_model not in candidates:
            candidates = [*candidates, max_price_model]
        matches, exclusions = self._matcher.match(candidates, requirements)
        evidence = dict(self._request.guidance.quality)
        input_tokens, latency_ms = self._matcher.midpoint_input_tokens, self._statistics.latency_ms
        scorer = Scorer(self._weights, input_tokens, self._predicted_output_tokens, latency_ms, evidence)
        tier_selection = self._tier_selection
        by_score = bool(self._strategy) and not self._request.discover
        ranker = Ranker(matches, scorer, self._candidate_index.flagship, None if by_score else self._view.config.focus)
        tier = tier_selection.tier
        if tier_selection.alias:
            ranking = ranker.rank_by_alias(tier_selection.alias)
            members = {*tier_selection.alias.cheap, *tier_selection.alias.standard, *tier_selection.alias.premium}
            alias_exclusions = {
                candidate: exclusion for candidate, exclusion in exclusions.items() if candidate.name in members
            }
            # Only the quality gate or a mapped program's price limit moves a step outside the alias's models.
            if ranking.pool or not (max_price_model or FAILED_GATE in alias_exclusions.values()):
                return ranking, alias_exclusions
            tier = max(candidate.tier for candidate in alias_exclusions)
        elif by_score and not self._is_alias:
            return ranker.rank_by_score(tier), exclusions
        return ranker.rank_by_tier(self._escalate_tier(tier, requirements.failed_models, matches, evidence)), exclusions

    def _escalate_tier(
        self,
        tier: labels.Tier.ValueType,
        failed_models: frozenset[str],
        matches: list[Candidate],
        evidence: dict[str, float],
    ) -> labels.Tier.ValueType:
        """Return `tier`, raised past each tier with a failed model and no matching model that has evidence."""
        if failed_tiers := {
            self._candidate_index.workspace_candidates[name].tier
            for name in failed_models
            if name in self._candidate_index.workspace_candidates
        }:
            failed_tiers -= {candidate.tier for candidate in matches if candidate.name in evidence}
            while tier in failed_tiers and tier < labels.TIER_COMPLEX:
                tier = labels.Tier.ValueType(tier + 1)
        return tier

    def _find_cheaper_previous_model(self, ranking: Ranking) -> Candidate | None:
        """Return the run's previous model if the step allows it and its prompt cache makes it no more expensive."""
        continuity, first_choice = self._request.continuity, ranking.pool[0].candidate
        previous = self._candidate_index.find_candidate(continuity.target)
        cache_bucket = compute_cache_bucket(continuity.cached_tokens, self._request.input_tokens)
        if not (previous and cache_bucket) or previous is first_choice or previous.platform:
            return None
        if self._is_alias:
            is_allowed = any(scored.candidate is previous for scored in ranking.pool)
        else:
            is_allowed = self._strategy not in (labels.STRATEGY_LATENCY, labels.STRATEGY_QUALITY)
        is_comparable = previous.tier >= first_choice.tier and previous.is_priced and first_choice.is_priced
        if not (is_allowed and is_comparable and self._match_candidates([previous])):
            return None
        input_tokens, output_tokens = self._matcher.midpoint_input_tokens, self._predicted_output_tokens
        cached_tokens = input_tokens * cache_bucket // CACHE_BUCKET_COUNT
        cached_usage = Usage(input_tokens=input_tokens, cache_read_tokens=cached_tokens, output_tokens=output_tokens)
        uncached_usage = Usage(input_tokens=input_tokens, cache_write_tokens=cached_tokens, output_tokens=output_tokens)
        switch_cost = compute_cost(first_choice.model.prices, uncached_usage)
        return previous if compute_cost(previous.model.prices, cached_usage) <= switch_cost else None

    def _explain_first_choice(self, ranking: Ranking) -> str:
        tier_selection, match_count = self._tier_selection, len(ranking.pool)
        rank_text = "the only match" if match_count == 1 else f"first of {match_count} matches"
        if self._strategy and not self._is_alias:
            return f"{rank_text} under the {STRATEGY.names[self._strategy]} strategy"
        if tier_selection.alias or ranking.tier == tier_selection.tier:
            return f"{rank_text} in {tier_selection.description}"
        return f"{rank_text} in the {TIER.names[ranking.tier]} tier, in place of {tier_selection.description}"

    def _record_candidates(self, decision: Decision, chain: list[Candidate], ranking: Ranking | None) -> None:
        """Add the scored and the excluded candidates to `decision.candidates`, up to `MAX_CANDIDATES`."""
        scored = ranking.pool[:MAX_SCORED_CANDIDATES] + ranking.higher_tiers if ranking else []
        recorded = decision.candidates
        for entry in scored[:MAX_SCORED_CANDIDATES]:
            recorded.add(
                model=entry.candidate.name,
                score=entry.score,
                cost_score=entry.cost_score,
                latency_score=entry.latency_score,
                quality_score=entry.quality_score,
            )
        excluded = (
            (candidate, exclusion) for candidate, exclusion in self._exclusions.items() if candidate not in chain
        )
        for candidate, exclusion in islice(excluded, MAX_CANDIDATES - len(recorded)):
            recorded.add(model=candidate.name, removed=exclusion.cause)
