"""The models that can serve or be tested on a workspace's steps, under one configuration."""

from dataclasses import replace
from typing import NamedTuple

from xxhash import xxh3_64, xxh3_64_hexdigest

from steproute.admin.v1.config_pb2 import Model
from steproute.common.v1.routing_pb2 import Target
from steproute_services.common.deployments import list_providers
from steproute_services.common.model_names import find_requested_model
from steproute_services.common.model_selector import ALIAS_PREFIX, is_pin
from steproute_services.common.snapshot import WorkspaceView
from steproute_services.discovery.algorithm.state import LearningSettings
from steproute_services.routing.matching import exceeds_rates
from steproute_services.routing.provider_scope import compute_allowed_providers


class PoolModel(NamedTuple):
    model: Model
    serving_target: Target
    search_target: Target
    """The same model on the platform's keys if the workspace may use them; otherwise `serving_target`."""
    price_digest: str

    @property
    def name(self) -> str:
        return self.model.name

    @property
    def list_price(self) -> int:
        return self.model.prices.rates.input + self.model.prices.rates.output


class ModelPool:
    """Build it with `view.derived(ModelPool)`. A model with no price is omitted, as its cost cannot be reserved."""

    def __init__(self, view: WorkspaceView) -> None:
        self.view = view
        config, search = view.config, view.config.discovery
        gate = config.quality_gate
        self._settings = LearningSettings(
            search.rounds, search.match_rate, search.confirm, gate.audit_rate, gate.max_score_loss, search.cascades
        )
        self._agent_settings = {
            agent.name: replace(self._settings, max_score_loss=agent.max_score_loss)
            for agent in config.agents
            if agent.HasField("max_score_loss")
        }
        self._control_percents = {
            agent.name: agent.control_percent for agent in config.agents if agent.HasField("control_percent")
        }
        self.rubrics = {agent.name: agent.rubric for agent in config.agents}
        platform_models = {
            model.upstream_id: model for model in view.platform.models if search.platform and _is_usable(model)
        }
        pool_models = []
        for model in config.models:
            platform_model, own_target = platform_models.pop(model.upstream_id, None), Target(model=model.name)
            if _is_usable(model):
                pool_models.append(
                    _build_pool_model(
                        model,
                        own_target,
                        Target(model=platform_model.name, platform=True) if platform_model else own_target,
                    )
                )
        for model in platform_models.values():
            if model.name not in view.models:
                target = Target(model=model.name, platform=True)
                pool_models.append(_build_pool_model(model, target, target))
        self._anchor_only_names = view.unlisted_models.keys() - {pool_model.name for pool_model in pool_models}
        for name in sorted(self._anchor_only_names):
            if _is_usable(model := view.unlisted_models[name]):
                pool_models.append(_build_pool_model(model, Target(model=name), Target(model=name)))
        self.models = {
            pool_model.name: pool_model
            for pool_model in sorted(pool_models, key=lambda pool_model: pool_model.list_price)
        }
        """Cheapest first."""
        digest = xxh3_64(config.flagship.encode())
        for part in (
            search,
            gate,
            *(
                agent
                for agent in config.agents
                if agent.name in self._agent_settings or agent.name in self._control_percents
            ),
            *(message for pool_model in pool_models for message in (pool_model.model, pool_model.serving_target)),
        ):
            digest.update(part.SerializeToString(deterministic=True))
        self.digest = digest.hexdigest()
        """Changes with any setting that a step's decision depends on."""

    def get_settings(self, agent: str) -> LearningSettings:
        return self._agent_settings.get(agent, self._settings)

    def get_control_percent(self, agent: str) -> int:
        return self._control_percents.get(agent, self.view.config.quality_gate.control_percent)

    def find_pinned_model(self, requested_model: str) -> str:
        """Return the name of the model that `requested_model` pins, or empty if it pins no known model."""
        if not is_pin(requested_model):
            return ""
        model = find_requested_model(self.view, requested_model)
        return model.name if model else ""

    def find_alias_anchor(self, model: str, default_anchor: str, max_price_model: str) -> str:
        """Return the best model at the providers of the alias `model`; empty if `default_anchor` is allowed."""
        if not model.startswith(ALIAS_PREFIX):
            return ""
        allowed, models = compute_allowed_providers(self.view, model), self.view.known_models
        if default_anchor in models and allowed.intersection(list_providers(models[default_anchor])):
            return ""
        pool_models = [self.models[name] for name in self.get_price_digests(max_price_model)]
        pool_models = [
            pool_model
            for pool_model in pool_models
            if not pool_model.serving_target.platform and allowed.intersection(list_providers(pool_model.model))
        ]
        return (
            max(pool_models, key=lambda pool_model: (pool_model.model.tier, pool_model.list_price)).model.name
            if pool_models
            else ""
        )

    def is_below(self, model: str, anchor: str) -> bool:
        """Return whether `model` has a lower price or tier than `anchor`; False if either is not in the pool."""
        if model not in self.models or anchor not in self.models:
            return False
        lower, upper = self.models[model], self.models[anchor]
        return lower.list_price < upper.list_price or lower.model.tier < upper.model.tier

    def get_price_digests(self, max_price_model: str) -> dict[str, str]:
        """Return the price digest of each model whose input and output prices do not exceed `max_price_model`'s."""
        limit = self.view.known_models.get(max_price_model)
        pool_models = self.list_eligible_models(max_price_model)
        if limit:
            pool_models = [
                pool_model
                for pool_model in pool_models
                if not exceeds_rates(pool_model.model.prices.rates, limit.prices.rates)
            ]
        return {pool_model.name: pool_model.price_digest for pool_model in pool_models}

    def list_eligible_models(self, anchor: str) -> list[PoolModel]:
        """Return the models that a step anchored on `anchor` may use: every listed model, and the anchor itself."""
        return [
            pool_model
            for name, pool_model in self.models.items()
            if name == anchor or name not in self._anchor_only_names
        ]


def _is_usable(model: Model) -> bool:
    return model.enabled and not model.embedding and model.HasField("prices")


def _build_pool_model(model: Model, serving_target: Target, search_target: Target) -> PoolModel:
    return PoolModel(
        model, serving_target, search_target, xxh3_64_hexdigest(model.prices.SerializeToString(deterministic=True))
    )
