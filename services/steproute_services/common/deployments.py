"""The deployments of a model: their providers, and the prices and limits that hold for any of them."""

from collections.abc import Container, Sequence

from steproute.admin.v1.config_pb2 import Model
from steproute.common.v1.prices_pb2 import Prices, Rates
from steproute.common.v1.routing_pb2 import Target
from steproute_services.common.pricing import select_rates


def get_base_model(model: Model) -> str:
    """Return the id that determines the family, the quirks and the wire format of `model`."""
    return model.base_model or model.upstream_id


def list_providers(model: Model) -> list[str]:
    """Return the provider of each deployment of `model`, or its single provider."""
    return [deployment.model.provider for deployment in model.deployments] or [model.provider]


def list_deployment_names(model: Model, providers: Container[str]) -> list[str]:
    """Return the names of the deployments of `model` at `providers`."""
    return [deployment.name for deployment in model.deployments if deployment.model.provider in providers]


def get_deployment_name(target: Target) -> str:
    """Return the name of the target's deployment; empty unless it has exactly one."""
    return target.deployments[0] if len(target.deployments) == 1 else ""


def format_model_label(model: str, deployment: str) -> str:
    return f"{model} at {deployment}" if deployment else model


def merge_deployments(models: Sequence[Model]) -> Model:
    """Return the first of `models` with the highest prices and token limits of all, which bound a call's cost."""
    merged = Model()
    merged.CopyFrom(models[0])
    for name in ("context_window", "max_output_tokens"):
        limits = [getattr(model, name) for model in models]
        setattr(merged, name, max(limits) if all(limits) else 0)
    if not all(model.HasField("prices") for model in models):
        merged.ClearField("prices")
    elif any(model.prices != merged.prices for model in models):
        merged.prices.CopyFrom(_compute_max_prices([model.prices for model in models]))
    return merged


def _compute_max_prices(price_lists: Sequence[Prices]) -> Prices:
    """Return prices that are at least those of every entry of `price_lists`, at every prompt length."""
    result = Prices(
        rates=_compute_max_rates(price_lists, 0),
        request_fee_nano_usd=max(prices.request_fee_nano_usd for prices in price_lists),
    )
    for threshold in sorted({step.above_input_tokens for prices in price_lists for step in prices.long_context}):
        result.long_context.add(above_input_tokens=threshold, rates=_compute_max_rates(price_lists, threshold + 1))
    for prices in price_lists:
        for unit, rate in prices.unit_rates.items():
            result.unit_rates[unit] = max(result.unit_rates[unit], rate)
        for region, percent in prices.region_surcharges.items():
            result.region_surcharges[region] = max(result.region_surcharges[region], percent)
    for tier in {tier for prices in price_lists for tier in prices.service_tiers}:
        tier_prices = [prices.service_tiers[tier] for prices in price_lists if tier in prices.service_tiers]
        result.service_tiers[tier].CopyFrom(_compute_max_prices(tier_prices))
    return result


def _compute_max_rates(price_lists: Sequence[Prices], input_tokens: int) -> Rates:
    all_rates = [select_rates(prices, input_tokens) for prices in price_lists]
    return Rates(**{name: max(getattr(rates, name) for rates in all_rates) for name in Rates.DESCRIPTOR.fields_by_name})
