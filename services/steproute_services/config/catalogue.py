"""List prices and context windows from `genai-prices`, which is large and so imported lazily."""

import re
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

from steproute.admin.v1 import config_pb2 as pb
from steproute.common.v1.prices_pb2 import LongContextRates, OffPeakPrices, Prices, Rates
from steproute_services.common.pricing import DAY_SECONDS, add_percent
from steproute_services.common.usage import BILLED_TOOL_UNITS, INPUT_UNITS, OUTPUT_UNITS
from steproute_services.config.price_source import PriceSource, get_price_source
from steproute_services.providers.families import get_maker_provider_kind
from steproute_services.providers.hosts import find_host
from steproute_services.providers.kinds import KIND_BY_MAKER, PROVIDER_SPECS

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

VENDOR_BY_KIND = {kind: maker for maker, kind in KIND_BY_MAKER.items()}
# The catalogue lacks OpenAI's price for the longer cache TTL, which is the input price times this factor.
OPENAI_LONG_WRITE_FACTOR = 2
# It also lacks the surcharge for regional inference: on Anthropic's `inference_geo: "us"`, and on OpenAI's regional
# hosts for models released since 2026-03-05. The same applies outside Azure's and Vertex's global deployments.
REGIONAL_SURCHARGE_PERCENT = 10
OPENAI_REGIONAL_URL = re.compile(r"https://(mtls-)?[a-z]{2}\.api\.openai\.com(?:[:/]|$)", re.IGNORECASE)
OPENAI_EXEMPT_MODELS = re.compile(r"(ft:)?((chat)?gpt-([34]|5(\.[0-3])?(-|$)|oss)|o\d|text-|codex-mini|computer-use)")
TOKEN_UNITS = (*INPUT_UNITS, *INPUT_UNITS.values(), *OUTPUT_UNITS)
# The catalogue's keys for each of `unit_rates`, with the factor to a price per million.
UNIT_PRICE_KEYS = {
    **{unit: (unit.removesuffix("tokens") + "mtok", 1) for unit in TOKEN_UNITS},
    **{unit: (f"{unit}_kcount", 1000) for unit in BILLED_TOOL_UNITS},
}
METERED_PRICE_KEYS = {
    *("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok", "cache_write_1h_mtok", "requests_kcount"),
    *(key for key, _ in UNIT_PRICE_KEYS.values()),
}


class CatalogueEntry(NamedTuple):
    prices: Prices | None = None
    context_window: int = 0
    model_id: str = ""
    """The catalogue's id, which a model's aliases share."""


def look_up_model(provider: pb.Provider, upstream_id: str, today: date) -> CatalogueEntry:
    """Return the list prices on `today` and the context window of `upstream_id`; empty if it is unknown.

    The vendor is the cloud, the host or the owner of the base URL. Any other server is assumed to proxy the maker.
    """
    source = get_price_source()
    if cloud := PROVIDER_SPECS[provider.kind].cloud:
        surcharged_models = cloud.surcharged_models(provider.region)
        return _look_up_cached(source, "", cloud.price_vendor, upstream_id.lower(), today, surcharged_models)
    if (host := find_host(provider)).price_vendor:
        surcharged_models = "." if urlsplit(provider.base_url).hostname in host.surcharged_domains else ""
        return _look_up_cached(source, "", host.price_vendor, upstream_id.lower(), today, surcharged_models)
    maker = VENDOR_BY_KIND.get(get_maker_provider_kind(upstream_id) or provider.kind, "")
    base_url = provider.base_url if provider.base_url.startswith("https://") else ""
    return (
        _look_up_cached(source, base_url, maker, upstream_id.lower(), today) if base_url or maker else CatalogueEntry()
    )


def list_model_ids(kind: pb.ProviderKind.ValueType) -> list[str]:
    """Return the catalogue's ids of the models that the maker of provider `kind` makes."""
    return _list_model_ids_cached(get_price_source(), kind)


@lru_cache(16)
def _list_model_ids_cached(source: PriceSource, kind: pb.ProviderKind.ValueType) -> list[str]:
    providers = source.vendors
    model_ids = [model.id for vendor in providers if vendor.id == VENDOR_BY_KIND.get(kind) for model in vendor.models]
    return [upstream_id for upstream_id in model_ids if get_maker_provider_kind(upstream_id) == kind]


@lru_cache(4096)
def _look_up_cached(
    source: PriceSource, base_url: str, maker: str, upstream_id: str, today: date, surcharged_models: str = ""
) -> CatalogueEntry:
    providers = source.vendors
    url_vendors = [candidate for candidate in providers if re.match(candidate.api_pattern, base_url)]
    vendor = next(iter(url_vendors or [candidate for candidate in providers if candidate.id == maker]), None)
    if vendor is None:
        return CatalogueEntry()
    model = vendor.find_model(upstream_id, all_providers=providers)
    model = model or vendor.find_model(upstream_id.rpartition("/")[2], all_providers=providers)
    if model is None:
        return CatalogueEntry()
    prices = compile_prices(model, vendor.id, today, embedding="embed" in upstream_id)
    is_regional_openai = OPENAI_REGIONAL_URL.match(base_url) and not OPENAI_EXEMPT_MODELS.match(model.id)
    if prices and (is_regional_openai or (surcharged_models and re.match(surcharged_models, model.id))):
        _add_regional_surcharge(prices)
    return CatalogueEntry(prices, model.context_window or 0, model.id)


def compile_prices(model: ModelInfo, vendor: str, today: date, *, embedding: bool) -> Prices | None:
    """Return the prices on `today`, or None if unknown. The top level, which caps and budgets read, is the peak."""
    intervals = []
    for start, end in pairwise(_list_price_changes(model)):
        instant = datetime.combine(today, time(), UTC) + timedelta(seconds=start)
        if (prices := _compile_prices_at(model, vendor, instant, embedding)) is None:
            return None
        intervals.append(OffPeakPrices(start_second=start, end_second=end, prices=prices))
    peak = Prices()
    peak.CopyFrom(
        max((interval.prices for interval in intervals), key=lambda prices: prices.rates.input + prices.rates.output)
    )
    peak.off_peak.extend([interval for interval in intervals if interval.prices != peak])
    return peak


def _list_price_changes(model: ModelInfo) -> list[int]:
    """Return the sorted seconds after midnight UTC at which the price may change, including both ends of the day."""
    conditions = [*(model.prices if isinstance(model.prices, list) else ()), *(model.price_variants or ())]
    seconds = {0, DAY_SECONDS}
    for condition in conditions:
        for name in ("start_time", "end_time"):
            if (boundary := getattr(condition.constraint, name, None)) is not None:
                instant = datetime.combine(date(1970, 1, 2), boundary, boundary.tzinfo or UTC)
                seconds.add(int(instant.timestamp()) % DAY_SECONDS)
    return sorted(seconds)


def _compile_prices_at(model: ModelInfo, vendor: str, instant: datetime, embedding: bool) -> Prices | None:
    prices = _convert_prices(model.get_prices(instant), vendor, embedding)
    for variant in model.price_variants or ():
        tier = variant.when.get("service_tier") or variant.when.get("speed")
        if prices and tier and tier != "default":
            tier_price = model.get_prices(instant, {"service_tier": tier, "speed": tier})
            if tier_prices := _convert_prices(tier_price, vendor, embedding=False):
                prices.service_tiers[str(tier)].CopyFrom(tier_prices)
    if prices and vendor == "anthropic":
        # An account's default region applies even if the request sets no `inference_geo`.
        prices.region_surcharges["us"] = REGIONAL_SURCHARGE_PERCENT
    return prices


def _add_regional_surcharge(prices: Prices) -> None:
    for rates in (prices.rates, *(long_context.rates for long_context in prices.long_context)):
        for field, rate in rates.ListFields():
            setattr(rates, field.name, add_percent(rate, REGIONAL_SURCHARGE_PERCENT))
    for unit in prices.unit_rates.keys() & TOKEN_UNITS:
        prices.unit_rates[unit] = add_percent(prices.unit_rates[unit], REGIONAL_SURCHARGE_PERCENT)
    for variant in (*prices.service_tiers.values(), *(interval.prices for interval in prices.off_peak)):
        _add_regional_surcharge(variant)


def _convert_prices(price: ModelPrice, vendor: str, embedding: bool) -> Prices | None:
    if price.input_mtok is None or (price.output_mtok is None and not embedding):
        return None
    starts = sorted({tier.start for value in vars(price).values() for tier in getattr(value, "tiers", ())})
    return Prices(
        rates=_convert_rates(price, vendor, 0),
        long_context=[
            LongContextRates(above_input_tokens=start, rates=_convert_rates(price, vendor, start + 1))
            for start in starts
        ],
        unit_rates={
            unit: rate * factor
            for unit, (key, factor) in UNIT_PRICE_KEYS.items()
            if (rate := _get_nano_usd(price, key, 0)) is not None
        },
        request_fee_nano_usd=(_get_nano_usd(price, "requests_kcount", 0) or 0) // 1000,
        unmetered_units=sorted(key for key, value in vars(price).items() if value and key not in METERED_PRICE_KEYS),
    )


def _convert_rates(price: ModelPrice, vendor: str, input_tokens: int) -> Rates:
    """Return the token rates for a prompt of `input_tokens`. A missing cache rate defaults to the input rate."""
    input_rate = _get_nano_usd(price, "input_mtok", input_tokens) or 0
    read, write, long_write = (
        _get_nano_usd(price, f"cache_{name}_mtok", input_tokens) for name in ("read", "write", "write_1h")
    )
    if long_write is None and write is not None:
        long_write = input_rate * OPENAI_LONG_WRITE_FACTOR if vendor == "openai" else write
    return Rates(
        input=input_rate,
        output=_get_nano_usd(price, "output_mtok", input_tokens) or 0,
        cache_read=input_rate if read is None else read,
        cache_write=input_rate if write is None else write,
        long_cache_write=input_rate if long_write is None else long_write,
    )


def _get_nano_usd(price: ModelPrice, name: str, input_tokens: int) -> int | None:
    """Return the price field `name` in nano-dollars for a prompt of `input_tokens`, or None if it is unset."""
    value = getattr(price, name, None)
    if value is None:
        return None
    if not isinstance(value, Decimal):
        value = next((tier.price for tier in reversed(value.tiers) if input_tokens > tier.start), value.base)
    if value < 0:
        raise ValueError(f"{name} is negative: {value}")
    return round(Decimal(value).scaleb(9))
