"""Selects a step's tier or alias and its thinking budget, before any model is considered."""

from typing import NamedTuple

from steproute.admin.v1.config_pb2 import Alias, Workspace
from steproute.common.v1 import labels_pb2 as pb
from steproute.common.v1.errors_pb2 import ERROR_REASON_UNKNOWN_MODEL
from steproute.resolver.v1.resolver_pb2 import ResolveRequest
from steproute_services.common.enum_codec import STEP_CLASS, TIER, format_suggestion
from steproute_services.common.errors import SteprouteError
from steproute_services.common.labels import LOW_RISK
from steproute_services.common.model_selector import ALIAS_PREFIX, BUILT_IN_ALIASES


class TierSelection(NamedTuple):
    tier: pb.Tier.ValueType
    description: str
    """For the decision's reason, such as "the simple tier"."""
    alias: Alias | None = None
    """The configured model lists; None for `auto`, and for a built-in alias that is not configured."""
    thinking: pb.Thinking.ValueType = pb.THINKING_UNSPECIFIED
    prefers_json: bool = False


def select_tier(config: Workspace, request: ResolveRequest) -> TierSelection:
    """Return the tier or alias for `request`, after `step_downgrade` and the step class's alias bias."""
    labels = request.labels
    step_class = labels.step_class
    if not request.model.startswith(ALIAS_PREFIX):
        tier = labels.tier or pb.TIER_MEDIUM
        if config.step_downgrade and step_class in LOW_RISK and _can_downgrade(request) and tier > pb.TIER_SIMPLE:
            tier = pb.Tier.ValueType(tier - 1)
            return TierSelection(
                tier, f"the {TIER.names[tier]} tier, one down for a {STEP_CLASS.names[step_class]} step"
            )
        return TierSelection(tier, f"the {TIER.names[tier]} tier")
    requested = _select_alias(config, request.model.removeprefix(ALIAS_PREFIX), labels.tier)
    if not (biased_alias := get_biased_alias(request)):
        return requested
    biased = _select_alias(config, biased_alias, labels.tier)
    description = f"{biased.description}, where a {STEP_CLASS.names[step_class]} goes"
    if step_class == pb.STEP_CLASS_PLANNER:
        return biased._replace(description=description, thinking=pb.THINKING_HIGH)
    return biased._replace(description=description, thinking=pb.THINKING_NONE, prefers_json=not request.structured)


def get_biased_alias(request: ResolveRequest) -> str:
    """Return the alias that the step class redirects an alias call to; empty if there is no redirect."""
    step_class = request.labels.step_class
    if step_class == pb.STEP_CLASS_PLANNER:
        return "heavy-reasoning"
    return "cheap-fast" if step_class == pb.STEP_CLASS_TOOL_ARG_FORMATTER and _can_downgrade(request) else ""


def select_thinking(
    config: Workspace, request: ResolveRequest, bias: pb.Thinking.ValueType
) -> tuple[pb.Thinking.ValueType, pb.ThinkingSource.ValueType]:
    """Return the thinking budget and its source: the caller's, else `bias` or the suggested one, else the default."""
    if request.thinking:
        return request.thinking, pb.THINKING_SOURCE_CLIENT
    if request.embedding:
        return pb.THINKING_UNSPECIFIED, pb.THINKING_SOURCE_DEFAULT
    if bias or config.auto_thinking:
        return bias or request.labels.suggested_thinking, pb.THINKING_SOURCE_AUTO
    return config.thinking, pb.THINKING_SOURCE_DEFAULT


def _can_downgrade(request: ResolveRequest) -> bool:
    return not (request.labels.step_class_declared and request.guidance.kind_failed)


def _select_alias(config: Workspace, name: str, labelled_tier: pb.Tier.ValueType) -> TierSelection:
    """Return the selection for the alias `name`; raise `unknown_model` if it is neither configured nor built in."""
    if name not in config.aliases and name not in BUILT_IN_ALIASES:
        alias_names = sorted({*BUILT_IN_ALIASES, *config.aliases})
        hint = format_suggestion(name, alias_names) or f"; it has {', '.join(alias_names[:20])}."
        raise SteprouteError(ERROR_REASON_UNKNOWN_MODEL, f"This workspace has no alias {name[:80]!r}{hint}")
    return TierSelection(BUILT_IN_ALIASES.get(name, labelled_tier), ALIAS_PREFIX + name, config.aliases.get(name))
