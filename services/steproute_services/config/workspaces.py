"""Validates and compiles a workspace, filling in every default."""

import math
import re
from collections.abc import Collection, Mapping
from copy import copy
from datetime import date

from steproute.admin.v1 import config_pb2 as pb
from steproute.admin.v1 import document_pb2 as doc
from steproute.common.v1.labels_pb2 import TIER_SIMPLE, Weights
from steproute_services.common.enum_codec import THINKING, EnumCodec, format_suggestion
from steproute_services.config import entry_compiler, registry, validation
from steproute_services.config.unlisted_models import compile_unlisted_models
from steproute_services.config.validation import create_config_error
from steproute_services.providers.families import get_maker_provider_kind
from steproute_services.providers.kinds import PROVIDER_KIND

WORKSPACE_NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
MAX_WORKSPACE_BYTES = 1024 * 1024
MAX_CONTROL_PERCENT = 50
MAX_RUBRIC_CHARACTERS = 8000
FOCUS = EnumCodec(pb.Focus)

DEFAULTS = doc.WorkspaceConfig(
    focus="balanced",
    classifier=doc.ClassifierConfig(timeout_ms=2000, cache_ttl_seconds=30 * 86_400),
    quality_gate=doc.QualityGateConfig(
        enabled=True, daily_budget_usd="5", audit_rate=0.006, max_score_loss=0.03, control_percent=10
    ),
    discovery=doc.DiscoveryConfig(rounds=3, confirm=True, cascades=True),
)
DEFAULT_WEIGHTS = Weights(cost=0.4, latency=0.2, quality=0.4)


def compile_workspace(
    field_path: str, saved: doc.WorkspaceConfig, platform_providers: Collection[str], today: date
) -> pb.Workspace:
    """Return `saved` validated and with defaults. Key secrets and stored credentials are not yet set."""
    if not WORKSPACE_NAME_PATTERN.fullmatch(saved.name):
        raise create_config_error(
            f"{field_path}.name", "must be up to 64 letters, digits, dots, dashes and underscores"
        )
    if saved.ByteSize() > MAX_WORKSPACE_BYTES:
        raise create_config_error(field_path, "is larger than the limit of 1 MB for one workspace")
    config = doc.WorkspaceConfig()
    config.CopyFrom(DEFAULTS)
    config.MergeFrom(saved)

    providers = registry.compile_providers(f"{field_path}.providers", config.providers)
    models = registry.compile_models(f"{field_path}.models", config.models, providers, today)
    aliases = {
        entry.name: entry_compiler.compile_alias(entry_path, entry, models)
        for entry_path, entry in validation.iterate_named_entries(f"{field_path}.aliases", config.aliases)
    }
    provider_names = {*providers, *platform_providers}
    workspace = pb.Workspace(
        name=config.name,
        keys=[
            entry_compiler.compile_key(*entry, aliases)
            for entry in validation.iterate_named_entries(f"{field_path}.keys", config.keys)
        ],
        providers=providers.values(),
        flagship=_select_flagship(f"{field_path}.flagship", config.flagship, models),
        focus=validation.parse_enum(f"{field_path}.focus", FOCUS, config.focus),
        weights=_compile_weights(f"{field_path}.weights", config.weights)
        if config.HasField("weights")
        else DEFAULT_WEIGHTS,
        auto_thinking=config.thinking.lower() == "auto",
        step_downgrade=config.step_downgrade,
        quality_gate=_compile_quality_gate(f"{field_path}.quality_gate", config.quality_gate, models),
        discovery=_compile_discovery_settings(f"{field_path}.discovery", config.discovery),
        aliases=aliases,
        policies=[
            entry_compiler.compile_policy(*entry, models, provider_names)
            for entry in validation.iterate_named_entries(f"{field_path}.policies", config.policies)
        ],
        agents=[
            _compile_agent(*entry) for entry in validation.iterate_named_entries(f"{field_path}.agents", config.agents)
        ],
        budgets=[
            entry_compiler.compile_budget(*entry)
            for entry in validation.iterate_named_entries(f"{field_path}.budgets", config.budgets)
        ],
        store_text=config.store_text,
    )
    if config.thinking and not workspace.auto_thinking:
        if config.thinking.lower() not in THINKING.values:
            raise create_config_error(
                f"{field_path}.thinking", f"must be none, low, medium, high or auto, not {config.thinking[:80]!r}"
            )
        workspace.thinking = THINKING.parse(config.thinking)
    workspace.baseline = workspace.flagship
    if config.baseline:
        workspace.baseline = entry_compiler.require_completion_model(
            f"{field_path}.baseline", config.baseline, models, must_be_enabled=False
        ).name
    workspace.classifier.CopyFrom(_compile_classifier_settings(f"{field_path}.classifier", config.classifier))
    if model := _resolve_classifier_model(f"{field_path}.classifier", config, providers, models, today):
        workspace.classifier.model = model.name
        models[model.name] = model
    workspace.models.extend(models.values())
    patterns = {mapping.pattern for key in workspace.keys for mapping in key.model_map}
    workspace.unlisted_models.extend(compile_unlisted_models(patterns, providers, models, today))
    return workspace


def _select_flagship(field_path: str, configured_name: str, models: Mapping[str, pb.Model]) -> str:
    """Return `configured_name`, or else the name of the enabled model with the highest tier, quality and price."""
    if configured_name:
        return entry_compiler.require_completion_model(field_path, configured_name, models, must_be_enabled=True).name
    completion_models = [model for model in models.values() if model.enabled and not model.embedding]
    best = max(completion_models, key=lambda model: (model.tier, model.quality, _sum_token_rates(model)), default=None)
    return best.name if best else ""


def _sum_token_rates(model: pb.Model) -> int:
    return model.prices.rates.input + model.prices.rates.output


def _compile_weights(field_path: str, config: doc.WeightsConfig) -> Weights:
    weights = {
        name: validation.require_range(f"{field_path}.{name}", getattr(config, name), 0, 1)
        for name in ("cost", "latency", "quality")
    }
    if not math.isclose(total := sum(weights.values()), 1, abs_tol=1e-6):
        raise create_config_error(field_path, f"cost, latency and quality must sum to 1.00, not {total:g}")
    return Weights(**weights)


def _compile_classifier_settings(field_path: str, config: doc.ClassifierConfig) -> pb.ClassifierSettings:
    if validation.require_range(f"{field_path}.timeout_ms", config.timeout_ms, 100, 60_000) % 100:
        raise create_config_error(f"{field_path}.timeout_ms", f"must be a multiple of 100, not {config.timeout_ms}")
    return pb.ClassifierSettings(
        timeout_ms=config.timeout_ms,
        cache_ttl_seconds=validation.require_range(
            f"{field_path}.cache_ttl_seconds", config.cache_ttl_seconds, 1, entry_compiler.YEAR_SECONDS
        ),
    )


def _resolve_classifier_model(
    field_path: str,
    workspace: doc.WorkspaceConfig,
    providers: Mapping[str, pb.Provider],
    models: Mapping[str, pb.Model],
    today: date,
) -> pb.Model | None:
    """Return the LLM classifier's model, or None for rules only. An unlisted model is returned disabled for routing."""
    name, provider = workspace.classifier.model, workspace.classifier.provider
    if name.lower() == registry.RULES_CLASSIFIER:
        return None
    if not name:
        if provider:
            raise create_config_error(f"{field_path}.model", "is required with a provider")
        return _select_default_classifier(providers, models)
    if provider:
        validation.require_known_name(f"{field_path}.provider", "connected provider", provider, providers)
    if deployment := _find_deployment(models, name, provider):
        return entry_compiler.require_completion_model(
            f"{field_path}.model", deployment.name, {deployment.name: deployment, **models}, must_be_enabled=False
        )
    candidates = [model for model in models.values() if provider in ("", model.provider)]
    matches = [model for model in candidates if model.name == name]
    if matches := matches or [model for model in candidates if model.upstream_id == name]:
        return entry_compiler.require_completion_model(
            f"{field_path}.model", matches[0].name, models, must_be_enabled=False
        )
    kind = get_maker_provider_kind(name)
    provider_name = provider or next((candidate.name for candidate in providers.values() if candidate.kind == kind), "")
    if not provider_name:
        cause = f"no {PROVIDER_KIND.names[kind]} provider is connected" if kind else "no provider is named for it"
        raise create_config_error(
            f"{field_path}.model", f"{name[:80]!r} is not in models, and {cause}{format_suggestion(name, models)}"
        )
    entry = registry.create_model_config(provider_name, name, workspace.models)
    entry.enabled = False
    model = registry.compile_model(f"{field_path}.model", entry, providers, today)
    if not provider and not model.HasField("prices"):
        hint = format_suggestion(name, models) or "; if it is new, name its provider too"
        raise create_config_error(
            f"{field_path}.model", f"{name[:80]!r} is neither in models nor in the catalogue{hint}"
        )
    return entry_compiler.require_completion_model(
        f"{field_path}.model", model.name, {model.name: model}, must_be_enabled=False
    )


def _find_deployment(models: Mapping[str, pb.Model], name: str, provider: str) -> pb.Model | None:
    """Return the deployment at `provider` of the model or upstream id `name`, as a model disabled for routing."""
    for model in models.values():
        for deployment in model.deployments:
            names = (model.name, model.upstream_id, deployment.model.upstream_id)
            if deployment.model.provider == provider and name in names:
                single = copy(deployment.model)
                single.name, single.enabled = deployment.name, False
                return single
    return None


def _select_default_classifier(providers: Mapping[str, pb.Provider], models: Mapping[str, pb.Model]) -> pb.Model | None:
    """Return the cheapest enabled simple model of the first OpenAI provider, or None."""
    openai_provider = next(
        (provider.name for provider in providers.values() if provider.kind == pb.PROVIDER_KIND_OPENAI), None
    )
    simple_models = [
        model
        for model in models.values()
        if model.provider == openai_provider and model.enabled and model.tier == TIER_SIMPLE and not model.embedding
    ]
    return min(simple_models, key=lambda model: (not model.HasField("prices"), _sum_token_rates(model)), default=None)


def _compile_agent(field_path: str, config: doc.AgentConfig) -> pb.Agent:
    if len(config.rubric) > MAX_RUBRIC_CHARACTERS:
        raise create_config_error(
            f"{field_path}.rubric", f"must be at most {MAX_RUBRIC_CHARACTERS:,} characters, not {len(config.rubric):,}"
        )
    agent = pb.Agent(name=config.name, discovery=config.discovery, rubric=config.rubric.strip())
    if config.HasField("max_score_loss"):
        agent.max_score_loss = validation.require_range(f"{field_path}.max_score_loss", config.max_score_loss, 0, 1)
    if config.HasField("control_percent"):
        agent.control_percent = _require_control_percent(field_path, config.control_percent)
    return agent


def _require_control_percent(field_path: str, percent: int) -> int:
    return validation.require_range(f"{field_path}.control_percent", percent, 0, MAX_CONTROL_PERCENT)


def _compile_quality_gate(
    field_path: str, config: doc.QualityGateConfig, models: Mapping[str, pb.Model]
) -> pb.QualityGateSettings:
    if config.judge:
        judge_path = f"{field_path}.judge"
        judge = entry_compiler.require_completion_model(judge_path, config.judge, models, must_be_enabled=True)
        if not judge.HasField("prices"):
            raise create_config_error(judge_path, f"{judge.name!r} has no known price; set its usd_per_mtok")
    return pb.QualityGateSettings(
        judge=config.judge,
        enabled=config.enabled,
        daily_budget_nano_usd=validation.parse_nano_usd(f"{field_path}.daily_budget_usd", config.daily_budget_usd),
        audit_rate=validation.require_range(f"{field_path}.audit_rate", config.audit_rate, 0, 1),
        max_score_loss=validation.require_range(f"{field_path}.max_score_loss", config.max_score_loss, 0, 1),
        control_percent=_require_control_percent(field_path, config.control_percent),
    )


def _compile_discovery_settings(field_path: str, config: doc.DiscoveryConfig) -> pb.DiscoverySettings:
    return pb.DiscoverySettings(
        rounds=validation.require_range(f"{field_path}.rounds", config.rounds, 1, 100),
        match_rate=validation.require_range(f"{field_path}.match_rate", config.match_rate, 0, 1),
        confirm=config.confirm,
        platform=config.platform,
        cascades=config.cascades,
    )
