"""Validates and compiles a workspace's keys, aliases, policies and budgets."""

from collections.abc import Collection, Mapping

from steproute.admin.v1 import config_pb2 as pb
from steproute.admin.v1 import document_pb2 as doc
from steproute.common.v1.access_pb2 import ACCESS_CALLER, Access
from steproute_services.common.deployments import list_providers
from steproute_services.common.enum_codec import (
    CAPABILITY,
    ROLE,
    STEP_CLASS,
    STRATEGY,
    TASK_TYPE,
    EnumCodec,
    format_suggestion,
)
from steproute_services.common.labels import MAX_COMPLEXITY
from steproute_services.common.model_selector import ALIAS_PREFIX, BUILT_IN_ALIASES
from steproute_services.config import validation
from steproute_services.config.validation import create_config_error

MAX_MODEL_MAPPINGS = 100
DEFAULT_CACHE_TTL_SECONDS = 3600
YEAR_SECONDS = 365 * 86_400
SCOPE = EnumCodec(pb.BudgetScope)
PERIODS = {"day": pb.BUDGET_PERIOD_DAY, "month": pb.BUDGET_PERIOD_MONTH, "total": pb.BUDGET_PERIOD_UNSPECIFIED}


def parse_key_role(key: doc.KeyConfig, field_path: str = "key") -> Access.ValueType:
    return validation.parse_enum(f"{field_path}.role", ROLE, key.role) if key.role else ACCESS_CALLER


def require_completion_model(
    field_path: str, name: str, models: Mapping[str, pb.Model], *, must_be_enabled: bool
) -> pb.Model:
    """Return `models[name]`. Reject an unknown name, an embedding model and, if `must_be_enabled`, a disabled one."""
    model = models[validation.require_known_name(field_path, "model", name, models)]
    if model.embedding:
        raise create_config_error(field_path, f"{name!r} is an embedding model, not a completion model")
    if must_be_enabled and not model.enabled:
        raise create_config_error(field_path, f"{name!r} must be enabled while it is named here")
    return model


def compile_key(field_path: str, config: doc.KeyConfig, aliases: Collection[str]) -> pb.Key:
    validation.validate_variable_name(f"{field_path}.secret_env", config.secret_env)
    key = pb.Key(
        name=config.name,
        role=parse_key_role(config, field_path),
        team=validation.validate_label(f"{field_path}.team", config.team),
        agent=validation.validate_label(f"{field_path}.agent", config.agent),
        rollout_percent=100,
    )
    if config.HasField("rollout_percent"):
        key.rollout_percent = validation.require_range(f"{field_path}.rollout_percent", config.rollout_percent, 0, 100)
    if config.HasField("requests_per_minute"):
        key.requests_per_minute = validation.require_range(
            f"{field_path}.requests_per_minute", config.requests_per_minute, 1, 10**9
        )
    if len(config.model_map) > MAX_MODEL_MAPPINGS:
        raise create_config_error(f"{field_path}.model_map", f"has more than {MAX_MODEL_MAPPINGS} patterns")
    for mapping in config.model_map:
        mapping_path = validation.format_entry_path(f"{field_path}.model_map", mapping.pattern)
        if any(mapping.pattern == earlier.pattern for earlier in key.model_map):
            raise create_config_error(mapping_path, "this pattern is used twice")
        validation.validate_label(mapping_path, validation.require_text(mapping_path, mapping.pattern))
        key.model_map.add(pattern=mapping.pattern, model=_parse_mapping_target(mapping_path, mapping.model, aliases))
    return key


def _parse_mapping_target(field_path: str, model: str, aliases: Collection[str]) -> str:
    """Normalize the target of a `model_map` entry to `auto`, `discover` or `cap:<alias>`."""
    if model.lower() in ("auto", "discover"):
        return model.lower()
    known_aliases = [*BUILT_IN_ALIASES, *aliases]
    if model.lower().startswith(ALIAS_PREFIX) or model in known_aliases:
        alias = model if model in known_aliases else model[len(ALIAS_PREFIX) :]
        return ALIAS_PREFIX + validation.require_known_name(field_path, "alias", alias, known_aliases)
    hint = format_suggestion(model, ["auto", "discover", *(ALIAS_PREFIX + alias for alias in known_aliases)])
    raise create_config_error(field_path, f"must be auto, discover or cap:<alias>, not {model[:80]!r}{hint}")


def compile_alias(field_path: str, config: doc.AliasConfig, models: Mapping[str, pb.Model]) -> pb.Alias:
    """Return the alias's models for each variant. An empty variant defaults to `standard`, or else to another."""
    if config.name.startswith(ALIAS_PREFIX):
        raise create_config_error(field_path, "an alias is named without `cap:`")
    for variant in ("cheap", "standard", "premium"):
        for name in getattr(config, variant):
            require_completion_model(f"{field_path}.{variant}", name, models, must_be_enabled=False)
    if not (standard := config.standard or config.cheap or config.premium):
        raise create_config_error(field_path, "needs a model in cheap, standard or premium")
    return pb.Alias(
        cheap=dict.fromkeys(config.cheap or standard),
        standard=dict.fromkeys(standard),
        premium=dict.fromkeys(config.premium or standard),
    )


def compile_policy(
    field_path: str, config: doc.PolicyConfig, models: Mapping[str, pb.Model], providers: Collection[str]
) -> pb.Policy:
    """Validate and compile one policy. `providers` includes the platform's, as restrictions also apply to probes."""
    allowed, denied = (
        dict.fromkeys(
            validation.require_known_name(f"{field_path}.{list_name}", "provider", name, providers)
            for name in getattr(config, list_name)
        )
        for list_name in ("allow_providers", "deny_providers")
    )
    if overlap := [name for name in denied if name in allowed]:
        raise create_config_error(f"{field_path}.deny_providers", f"{overlap[0]!r} is also in allow_providers")
    policy = pb.Policy(name=config.name, allow_providers=allowed, deny_providers=denied, block=config.block)
    if config.HasField("when"):
        policy.when.CopyFrom(_compile_conditions(f"{field_path}.when", config.when))
    if config.prefer:
        policy.prefer = validation.parse_enum(f"{field_path}.prefer", STRATEGY, config.prefer)
    if config.force_model:
        model = require_completion_model(f"{field_path}.force_model", config.force_model, models, must_be_enabled=True)
        if all(name in denied or (allowed and name not in allowed) for name in list_providers(model)):
            raise create_config_error(
                f"{field_path}.force_model", f"this policy excludes {model.provider!r}, which serves {model.name!r}"
            )
        policy.force_model = model.name
    if config.max_cost_usd:
        policy.max_cost_nano_usd = validation.parse_nano_usd(f"{field_path}.max_cost_usd", config.max_cost_usd)
    if config.HasField("cache"):
        ttl_seconds = config.cache.ttl_seconds if config.cache.HasField("ttl_seconds") else DEFAULT_CACHE_TTL_SECONDS
        policy.cache_ttl_seconds = validation.require_range(
            f"{field_path}.cache.ttl_seconds", ttl_seconds, 1, YEAR_SECONDS
        )
    return policy


def _compile_conditions(field_path: str, config: doc.ConditionsConfig) -> pb.Conditions:
    when = pb.Conditions(
        task_type=validation.parse_enum_list(f"{field_path}.task_type", TASK_TYPE, config.task_type),
        capability=validation.parse_enum_list(f"{field_path}.capability", CAPABILITY, config.capability),
        step_class=validation.parse_enum_list(f"{field_path}.step_class", STEP_CLASS, config.step_class),
    )
    for name in ("agent", "team", "key"):
        condition_path = f"{field_path}.{name}"
        getattr(when, name).extend(
            validation.validate_label(condition_path, validation.require_text(condition_path, value))
            for value in getattr(config, name)
        )
    if config.HasField("complexity_min"):
        when.complexity_min = validation.require_range(
            f"{field_path}.complexity_min", config.complexity_min, 1, MAX_COMPLEXITY
        )
    if config.HasField("complexity_max"):
        when.complexity_max = validation.require_range(
            f"{field_path}.complexity_max", config.complexity_max, 1, MAX_COMPLEXITY
        )
        if when.complexity_min > when.complexity_max:
            raise create_config_error(
                f"{field_path}.complexity_min", f"{when.complexity_min} is above complexity_max, {when.complexity_max}"
            )
    return when


def compile_budget(field_path: str, config: doc.BudgetConfig) -> pb.Budget:
    scope = validation.parse_enum(f"{field_path}.scope", SCOPE, config.scope or "workspace")
    if config.subject and scope in (pb.BUDGET_SCOPE_WORKSPACE, pb.BUDGET_SCOPE_RUN):
        raise create_config_error(f"{field_path}.subject", "applies only when the scope is team, key or agent")
    period = config.period.lower() or ("total" if scope == pb.BUDGET_SCOPE_RUN else "month")
    if period not in PERIODS:
        raise create_config_error(f"{field_path}.period", f"must be day, month or total, not {period[:80]!r}")
    return pb.Budget(
        name=config.name,
        scope=scope,
        subject=validation.validate_label(f"{field_path}.subject", config.subject),
        limit_nano_usd=validation.parse_nano_usd(f"{field_path}.limit_usd", config.limit_usd),
        period=PERIODS[period],
    )
