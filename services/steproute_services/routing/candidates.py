"""A workspace's models as plain Python values, which are many times faster to read than protobuf messages."""

import sys
from collections.abc import Callable, Collection
from copy import copy
from dataclasses import dataclass
from typing import NamedTuple

from cachetools import FIFOCache

from steproute.admin.v1.config_pb2 import Model
from steproute.common.v1.conversation_pb2 import WIRE_FORMAT_CHAT, WireFormat
from steproute.common.v1.labels_pb2 import TIER_COMPLEX, TIER_MEDIUM, TIER_SIMPLE, Tier
from steproute.common.v1.prices_pb2 import Rates
from steproute.common.v1.routing_pb2 import Target
from steproute_services.common.deployments import get_base_model
from steproute_services.common.pricing import select_rates
from steproute_services.common.snapshot import WorkspaceView
from steproute_services.providers.families import get_maker_provider_kind, get_model_spec
from steproute_services.routing.cost_limits import compute_max_token_rate
from steproute_services.routing.provider_scope import get_provider_id

UNLIMITED = sys.maxsize
# Far enough apart that under the `quality` weights no price or speed makes up for a tier.
TIER_QUALITY = {TIER_SIMPLE: 0.4, TIER_MEDIUM: 0.68, TIER_COMPLEX: 0.95}
FLAGSHIP_QUALITY = 1.0
MAX_CACHED_SCOPES = 256


class DeploymentScope(NamedTuple):
    """What a call requires of a deployment."""

    allowed_providers: frozenset[str]
    required_format: WireFormat.ValueType | None
    reviewed_provider: str
    """For a critic, the provider that it must avoid."""


@dataclass(slots=True, eq=False)
class Candidate:
    name: str
    provider: str
    provider_id: str
    maker: str
    platform: bool
    enabled: bool
    embedding: bool
    tier: Tier.ValueType
    quality: float
    capabilities: frozenset[int]
    formats: Collection[WireFormat.ValueType]
    is_known_pdf_reader: bool
    """False for an open-weight or unknown model on a compatible server, which may not accept PDFs."""
    context_window: int
    max_output_tokens: int
    is_priced: bool
    input_rate: int
    output_rate: int
    base_rates: Rates
    long_context_threshold: int
    """The prompt length up to which `base_rates` hold."""
    max_token_rate: int
    """The highest rate of any token class at any prompt length."""
    model: Model
    deployments: tuple[str, ...]
    """The deployments that the other fields describe; empty for a model with a single provider."""

    def build_target(self) -> Target:
        return Target(model=self.name, platform=self.platform, deployments=self.deployments)

    def get_rates(self, input_tokens: int) -> tuple[int, int]:
        """Return the input and output rates for a prompt of `input_tokens`."""
        if input_tokens <= self.long_context_threshold:
            return self.input_rate, self.output_rate
        rates = select_rates(self.model.prices, input_tokens)
        return rates.input, rates.output


class CandidateIndex:
    def __init__(self, view: WorkspaceView) -> None:
        self.workspace_candidates = {name: _build_candidate(view, Target(model=name)) for name in view.known_models}
        self._platform_candidates = {
            model.name: _build_candidate(view, Target(model=model.name, platform=True))
            for model in view.platform.models
            if view.config.discovery.platform
        }
        self._view = view
        self._scoped_indexes = FIFOCache[DeploymentScope, CandidateIndex](MAX_CACHED_SCOPES)
        self._select_candidates()
        self.long_context_thresholds = sorted(
            {
                step.above_input_tokens
                for candidate in (*self.workspace_candidates.values(), *self._platform_candidates.values())
                for step in candidate.model.prices.long_context
            }
        )

    def find_candidate(self, target: Target) -> Candidate | None:
        """Return the candidate for `target`; None if its model is no longer configured."""
        return (self._platform_candidates if target.platform else self.workspace_candidates).get(target.model)

    def apply_scope(self, scope: DeploymentScope) -> CandidateIndex:
        """Return an index in which each model has only the deployments that meet `scope`, and their prices."""
        if scope not in self._scoped_indexes:
            index = self._scoped_indexes[scope] = copy(self)
            index.workspace_candidates = dict(self.workspace_candidates)
            index._platform_candidates = dict(self._platform_candidates)
            for name, platform in self._view.deployments:
                candidates = index._platform_candidates if platform else index.workspace_candidates
                if name in candidates:
                    target = Target(model=name, platform=platform)
                    target.deployments.extend(_filter_deployments(self._view, target, scope))
                    candidates[name] = _build_candidate(self._view, target)
            index._select_candidates()
        return self._scoped_indexes[scope]

    def _select_candidates(self) -> None:
        self.completion_candidates = [
            self.workspace_candidates[name] for name, model in self._view.models.items() if not model.embedding
        ]
        self.flagship = self.workspace_candidates.get(self._view.config.flagship)


def _filter_deployments(view: WorkspaceView, target: Target, scope: DeploymentScope) -> list[str]:
    """Return the deployments of the target's model that meet `scope`.

    A condition that none meets is not applied, so that matching then excludes the model and names that cause.
    """
    platform, deployments = target.platform, view.get_deployments(target)
    providers = {name: deployment.model.provider for name, deployment in deployments.items()}
    conditions: list[Callable[[str], bool]] = [
        lambda name: get_provider_id(providers[name], platform=platform) in scope.allowed_providers,
        lambda name: (
            scope.required_format
            in _get_formats(view, Target(model=target.model, platform=platform, deployments=[name]))
        ),
        lambda name: providers[name] != scope.reviewed_provider,
    ]
    names = list(deployments)
    for condition in conditions:
        names = list(filter(condition, names)) or names
    return names


def _get_formats(view: WorkspaceView, target: Target) -> Collection[WireFormat.ValueType]:
    return get_model_spec(view.get_provider(target).kind, get_base_model(view.get_model(target))).formats


def _build_candidate(view: WorkspaceView, target: Target) -> Candidate:
    model, platform = view.get_model(target), target.platform
    # Only the configured model has the assumed capabilities.
    configured = view.get_model(Target(model=target.model, platform=platform))
    is_flagship = not platform and model.name == view.config.flagship
    default_quality = FLAGSHIP_QUALITY if is_flagship else TIER_QUALITY[model.tier]
    return Candidate(
        name=model.name,
        provider=model.provider,
        provider_id=get_provider_id(model.provider, platform=platform),
        maker=model.maker,
        platform=platform,
        enabled=model.enabled,
        embedding=model.embedding,
        tier=model.tier,
        quality=model.quality if model.HasField("quality") else default_quality,
        capabilities=frozenset(configured.capabilities),
        formats=(formats := _get_formats(view, target)),
        is_known_pdf_reader=tuple(formats) != (WIRE_FORMAT_CHAT,)
        or bool(get_maker_provider_kind(get_base_model(model))),
        context_window=model.context_window or UNLIMITED,
        max_output_tokens=model.max_output_tokens or UNLIMITED,
        is_priced=model.HasField("prices"),
        input_rate=model.prices.rates.input,
        output_rate=model.prices.rates.output,
        base_rates=model.prices.rates,
        long_context_threshold=min((step.above_input_tokens for step in model.prices.long_context), default=UNLIMITED),
        max_token_rate=compute_max_token_rate(model.prices),
        model=model,
        deployments=tuple(target.deployments),
    )
