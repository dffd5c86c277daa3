"""Validates and compiles providers and models, filling in defaults from the catalogue and the model family."""

import re
from collections.abc import Mapping, Sequence
from datetime import date
from fractions import Fraction
from functools import partial
from urllib.parse import urlsplit

import orjson

from steproute.admin.v1 import config_pb2 as pb
from steproute.admin.v1 import document_pb2 as doc
from steproute.common.v1 import labels_pb2 as labels
from steproute.common.v1.prices_pb2 import Prices, Rates
from steproute_services.common.deployments import get_base_model
from steproute_services.common.enum_codec import CAPABILITY, TIER
from steproute_services.common.model_selector import ALIAS_PREFIX
from steproute_services.common.pricing import NANO
from steproute_services.common.usage import BILLED_TOOL_UNITS, OUTPUT_UNITS
from steproute_services.config import catalogue, deployments, provider_settings, validation
from steproute_services.config.loader import NO_CAPABILITIES, to_document
from steproute_services.config.validation import create_config_error
from steproute_services.providers.cloud import strip_cloud_affixes
from steproute_services.providers.families import get_model_family
from steproute_services.providers.hosts import HOSTS
from steproute_services.providers.kinds import DEFAULTS_BY_NAME, KIND_BY_NAME, PROVIDER_KIND, PROVIDER_SPECS
from steproute_services.providers.quirks import validate_overrides

RULES_CLASSIFIER = "rules"
RESERVED_NAMES = frozenset({"auto", "discover", RULES_CLASSIFIER})
MAX_USD_PER_MTOK = 1_000_000
MAX_TOKENS = 100_000_000
# Tier thresholds, in nano-dollars per million output tokens.
MEDIUM_TIER_MIN_PRICE = 5 * NANO
COMPLEX_TIER_MIN_PRICE = 20 * NANO
TEXT_CAPABILITIES = (labels.CAPABILITY_JSON_MODE, labels.CAPABILITY_TOOLS, labels.CAPABILITY_STREAMING)
RATE_CLASSES = tuple(Rates.DESCRIPTOR.fields_by_name)
BASE_RATE_CLASS = {"cache_read": "input", "cache_write": "input", "long_cache_write": "cache_write"}


def compile_providers(field_path: str, configs: Sequence[doc.ProviderConfig]) -> dict[str, pb.Provider]:
    providers = {}
    for entry_path, config in validation.iterate_named_entries(field_path, configs):
        kind_name = provider_settings.parse_kind_name(f"{entry_path}.kind", config.kind)
        kind, defaults = KIND_BY_NAME[kind_name], DEFAULTS_BY_NAME.get(kind_name)
        provider = providers[config.name] = pb.Provider(
            name=config.name,
            kind=kind,
            api_key_env=validation.validate_variable_name(f"{entry_path}.api_key_env", config.api_key_env),
        )
        if kind_name in HOSTS:
            provider.host = kind_name
            if provider_settings.uses_machine_credential(config):
                provider.api_key_env = HOSTS[kind_name].api_key_variable
        if defaults and defaults.base_url and not config.base_url:
            provider.base_url = defaults.base_url
        elif config.base_url or not PROVIDER_SPECS[kind].cloud:
            provider.base_url = _validate_base_url(f"{entry_path}.base_url", config.base_url)
        provider_settings.compile_cloud_settings(entry_path, config, provider)
        provider_settings.compile_headers(entry_path, config, provider)
    return providers


def compile_models(
    field_path: str, configs: Sequence[doc.ModelConfig], providers: Mapping[str, pb.Provider], today: date
) -> dict[str, pb.Model]:
    models = {
        model_config.name: compile_model(entry_path, model_config, providers, today)
        for entry_path, model_config in validation.iterate_named_entries(field_path, configs)
    }
    for config in configs:
        if config.fallbacks:
            fallbacks_path = f"{validation.format_entry_path(field_path, config.name)}.fallbacks"
            models[config.name].fallbacks.extend(deployments.compile_fallbacks(fallbacks_path, config, models))
    # A model with unknown vision support is assumed to have it only if no enabled model is known to.
    if not any(model.enabled and labels.CAPABILITY_VISION in model.capabilities for model in models.values()):
        for config, model in zip(configs, models.values(), strict=True):
            if not (config.capabilities or model.embedding) and get_model_family(get_base_model(model)).vision is None:
                model.capabilities.append(labels.CAPABILITY_VISION)
    return models


def compile_model(
    field_path: str, config: doc.ModelConfig, providers: Mapping[str, pb.Provider], today: date
) -> pb.Model:
    if config.name.lower() in RESERVED_NAMES or config.name.lower().startswith(ALIAS_PREFIX):
        raise create_config_error(f"{field_path}.name", f"{config.name!r} is a reserved name; put it in upstream_id")
    if config.deployments:
        return deployments.compile_deployed_model(
            field_path, config, partial(compile_model, providers=providers, today=today)
        )
    provider = providers[
        validation.require_known_name(f"{field_path}.provider", "provider", config.provider, providers)
    ]
    upstream_id = validation.validate_label(f"{field_path}.upstream_id", config.upstream_id or config.name)
    id_pattern = PROVIDER_SPECS[provider.kind].upstream_id_pattern
    if id_pattern and not id_pattern.fullmatch(upstream_id):
        raise create_config_error(
            f"{field_path}.upstream_id",
            f"{upstream_id!r} is not a {str(PROVIDER_KIND.names[provider.kind]).title()} model id",
        )
    model_id = validation.validate_label(f"{field_path}.base_model", config.base_model) or upstream_id
    family = get_model_family(model_id)
    catalogue_entry = _look_up_deployed_model(provider, upstream_id, model_id, today)
    model = pb.Model(
        name=config.name,
        provider=provider.name,
        upstream_id=upstream_id,
        base_model=config.base_model,
        # An unknown model's id stands in for its maker, so that unrelated models do not share one.
        maker=validation.validate_label(f"{field_path}.maker", config.maker).lower()
        or family.maker
        or model_id.lower().split("/")[0],
        enabled=config.enabled or not config.HasField("enabled"),
        embedding=config.embedding if config.HasField("embedding") else "embed" in model_id.lower(),
        context_window=catalogue_entry.context_window,
        prices=catalogue_entry.prices,
    )
    if config.HasField("context_window"):
        model.context_window = validation.require_range(
            f"{field_path}.context_window", config.context_window, 1, MAX_TOKENS
        )
    max_output_limit = model.context_window or MAX_TOKENS
    model.max_output_tokens = min(family.max_output_tokens, max_output_limit)
    if config.HasField("max_output_tokens"):
        model.max_output_tokens = validation.require_range(
            f"{field_path}.max_output_tokens", config.max_output_tokens, 1, max_output_limit
        )
    if config.usd_per_mtok.ListFields():
        model.prices.CopyFrom(
            _compile_price_overrides(
                f"{field_path}.usd_per_mtok", config.usd_per_mtok, catalogue_entry.prices, model.embedding
            )
        )
    model.tier = (
        validation.parse_enum(f"{field_path}.tier", TIER, config.tier)
        if config.tier
        else family.tier or _infer_tier(catalogue_entry, model)
    )
    if config.capabilities and list(config.capabilities) != [NO_CAPABILITIES]:
        model.capabilities.extend(
            validation.parse_enum_list(f"{field_path}.capabilities", CAPABILITY, config.capabilities)
        )
    elif not config.capabilities and not model.embedding:
        model.capabilities.extend(
            [labels.CAPABILITY_VISION, *TEXT_CAPABILITIES] if family.vision else TEXT_CAPABILITIES
        )
    if config.HasField("quality"):
        model.quality = validation.require_range(f"{field_path}.quality", config.quality, 0.0, 1.0)
    if config.quirks.fields:
        model.quirks_json = _serialize_quirks(f"{field_path}.quirks", config)
    return model


def list_default_models(
    provider: doc.ProviderConfig, existing_models: Sequence[doc.ModelConfig]
) -> list[doc.ModelConfig]:
    """Return the cheap, mid and flagship models of the provider's kind that `existing_models` lacks."""
    defaults = DEFAULTS_BY_NAME.get(provider_settings.parse_kind_name("provider.kind", provider.kind))
    existing_ids = {model.upstream_id or model.name for model in existing_models if model.provider == provider.name}
    return [
        create_model_config(provider.name, upstream_id, existing_models)
        for upstream_id in (defaults.models if defaults else ())
        if upstream_id not in existing_ids
    ]


def create_model_config(provider: str, upstream_id: str, existing_models: Sequence[doc.ModelConfig]) -> doc.ModelConfig:
    """Return an entry named `upstream_id`, or `provider/upstream_id` if that name is reserved or already used."""
    if upstream_id.lower() in RESERVED_NAMES or any(model.name == upstream_id for model in existing_models):
        return doc.ModelConfig(name=f"{provider}/{upstream_id}", provider=provider, upstream_id=upstream_id)
    return doc.ModelConfig(name=upstream_id, provider=provider)


def _look_up_deployed_model(
    provider: pb.Provider, upstream_id: str, model_id: str, today: date
) -> catalogue.CatalogueEntry:
    """Return the entry of `model_id`, unless `upstream_id` is a cloud's own id, whose prefix can change the price."""
    is_cloud_id = strip_cloud_affixes(upstream_id) != upstream_id
    if is_cloud_id and (entry := catalogue.look_up_model(provider, upstream_id, today)).prices:
        return entry
    return catalogue.look_up_model(provider, model_id, today)


def _validate_base_url(field_path: str, url: str) -> str:
    """Return `url` without a trailing slash. Errors omit the value, which may contain a credential."""
    validation.require_text(field_path, url)
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not re.fullmatch(r"[!-~]{1,2000}", url):
        raise create_config_error(field_path, "must be an http or https URL, such as http://127.0.0.1:8000/v1")
    if "@" in parts.netloc or "?" in url or "#" in url:
        raise create_config_error(
            field_path, "must have no user, password, query or fragment; a credential goes in api_key_env"
        )
    return parts.geturl().rstrip("/")


def _infer_tier(catalogue_entry: catalogue.CatalogueEntry, model: pb.Model) -> labels.Tier.ValueType:
    """Return the tier for the output price. The list price takes precedence, since a discount changes no quality."""
    if not model.HasField("prices"):
        return labels.TIER_MEDIUM
    output_rate = (catalogue_entry.prices or model.prices).rates.output
    return (
        labels.TIER_SIMPLE
        if output_rate < MEDIUM_TIER_MIN_PRICE
        else labels.TIER_MEDIUM
        if output_rate < COMPLEX_TIER_MIN_PRICE
        else labels.TIER_COMPLEX
    )


def _compile_price_overrides(
    field_path: str, config: doc.PriceConfig, list_prices: Prices | None, embedding: bool
) -> Prices:
    """Apply `config` over `list_prices`. Unset cache, long-context and unit rates keep their list price ratios."""
    own_rates = {
        name.name: validation.parse_nano_usd(f"{field_path}.{name.name}", text, MAX_USD_PER_MTOK)
        for name, text in config.ListFields()
    }
    if list_prices is None:
        for name in ("input",) if embedding else ("input", "output"):
            if name not in own_rates:
                raise create_config_error(
                    f"{field_path}.{name}", "is required, as the catalogue has no price for this model"
                )
    prices = Prices()
    list_rates = list_prices.rates if list_prices else Rates()
    for name in RATE_CLASSES:
        if name not in own_rates:
            base_class = BASE_RATE_CLASS.get(name)
            rate = getattr(list_rates, name)
            own_rates[name] = (
                _scale_rate(own_rates[base_class], rate, getattr(list_rates, base_class)) if base_class else rate
            )
        setattr(prices.rates, name, own_rates[name])
    for tier in list_prices.long_context if list_prices else ():
        rates = {
            name: _scale_rate(own_rates[name], getattr(tier.rates, name), getattr(list_rates, name))
            for name in own_rates
        }
        prices.long_context.add(above_input_tokens=tier.above_input_tokens, rates=Rates(**rates))
    if list_prices:
        prices.request_fee_nano_usd = list_prices.request_fee_nano_usd
        prices.region_surcharges.update(list_prices.region_surcharges)
        prices.unmetered_units.extend(list_prices.unmetered_units)
        for unit, rate in list_prices.unit_rates.items():
            base = "output" if unit in OUTPUT_UNITS else "input"
            is_fee = unit in BILLED_TOOL_UNITS
            prices.unit_rates[unit] = rate if is_fee else _scale_rate(own_rates[base], rate, getattr(list_rates, base))
    return prices


def _scale_rate(rate: int, numerator: int, denominator: int) -> int:
    """Return `rate * numerator / denominator`, rounded, or `rate` if `denominator` is 0."""
    return round(Fraction(rate * numerator, denominator)) if denominator else rate


def _serialize_quirks(field_path: str, config: doc.ModelConfig) -> str:
    try:
        validate_overrides(overrides := to_document(config.quirks))
        return orjson.dumps(overrides, option=orjson.OPT_SORT_KEYS).decode()
    except ValueError as error:
        raise create_config_error(field_path, str(error)) from None
