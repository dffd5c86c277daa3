"""The usage and cost of an attempt."""

from collections.abc import Iterator
from time import time

from steproute.adapter.v1.adapter_pb2 import DispatchRequest
from steproute.common.v1.conversation_pb2 import WIRE_FORMAT_CHAT, Usage, UsageDetails
from steproute.common.v1.prices_pb2 import Prices
from steproute.common.v1.routing_pb2 import Dispatched, Target
from steproute_services.adapter.served_model import find_substitution
from steproute_services.common.pricing import compute_cost, get_applied_rates, select_prices, select_rates
from steproute_services.common.snapshot import WorkspaceView
from steproute_services.common.usage import (
    CHAT_SEARCH_FIELD,
    INPUT_UNITS,
    OUTPUT_UNITS,
    WEB_FETCHES,
    WEB_SEARCHES,
    get_extra_iterations,
)
from steproute_services.routing.attempt_costs import count_output_bytes, estimate_usage
from steproute_services.wire.egress.response import ResponseDecoder
from steproute_services.wire.egress.state import TranslationState

# A larger count is a provider error, and is replaced by an estimate.
MAX_TOKENS = 100_000_000
MAX_TOOL_CALLS = 10_000
MAX_REPORTED_COST_USD = 100
# Without a rate of their own, these cost nothing beyond their tokens.
NO_FEE_UNITS = frozenset({WEB_FETCHES, *INPUT_UNITS, *INPUT_UNITS.values()})


def bill_attempt(
    result: Dispatched,
    view: WorkspaceView,
    request: DispatchRequest,
    target: Target,
    decoder: ResponseDecoder,
    *,
    is_truncated: bool = False,
) -> None:
    """Add an attempt's cost and notes to `result`. Usage is estimated if it is not final, or if `is_truncated`."""
    discard_implausible_usage(decoder)
    min_cost = result.cost_nano_usd
    if is_truncated or not decoder.is_usage_final:
        min_cost += estimate_usage(
            view,
            request,
            target,
            decoder.usage,
            received_bytes=count_output_bytes(decoder.collect_parts()),
            has_unseen_output=_has_unseen_output(decoder),
        )
    charge_usage(result, view, target, decoder)
    if 0 < result.cost_nano_usd < min_cost:
        result.cost_nano_usd = min_cost
    if notes := decoder.state.notes:
        result.notes.extend(dict.fromkeys(notes))


def has_hidden_output(decoder: ResponseDecoder) -> bool:
    """Return whether the model reasons, which bills tokens that the response does not show."""
    return decoder.state.is_thinking or decoder.has_reasoning


def _has_unseen_output(decoder: ResponseDecoder) -> bool:
    """Return whether to charge for more output than was received, when the provider's final usage is missing."""
    request = decoder.state.request
    if decoder.has_ended:
        # A model that supports thinking may use it unasked, and a response without usage need not show that.
        return request.is_capped and (has_hidden_output(decoder) or bool(request.quirks.thinking))
    # A closed stream usually stops the generation, but a cap or a budget cannot rely on that.
    return request.is_capped or has_hidden_output(decoder) or not (request.is_streamed and decoder.has_visible_content)


def discard_implausible_usage(decoder: ResponseDecoder) -> None:
    """Clear usage above `MAX_TOKENS`, and mark it or a Chat usage with missing counts as not final."""
    usage = decoder.usage
    cache_tokens = usage.cache_read_tokens + usage.cache_write_tokens + usage.long_cache_write_tokens
    if usage.input_tokens + usage.output_tokens + cache_tokens > MAX_TOKENS or _has_implausible_unit_counts(usage):
        usage.Clear()
        decoder.is_usage_final = False
    elif decoder.state.request.format == WIRE_FORMAT_CHAT and not _has_both_counts(decoder):
        # A compatible server may send 0 for a count that it does not measure.
        decoder.is_usage_final = False


def charge_usage(result: Dispatched, view: WorkspaceView, target: Target, decoder: ResponseDecoder) -> None:
    """Add the price of the decoder's usage to `result.cost_nano_usd`, and replace `result`'s usage and rates."""
    usage, model = result.usage, view.get_model(target)
    replace_usage(result, decoder.usage)
    result.upstream_model = reported_id = (
        decoder.upstream_model[:200] if isinstance(decoder.upstream_model, str) else ""
    )
    prices = model.prices if model.HasField("prices") else None
    if reported_id and reported_id != model.upstream_id:
        prices = _find_served_prices(view, target, reported_id, usage, decoder.state) or prices
    if prices is None:
        result.ClearField("rates")
        result.ClearField("cost_nano_usd")
        return
    prices = select_prices(prices, time())
    if decoder.service_tier:
        usage.details.service_tier = decoder.service_tier
    if (
        CHAT_SEARCH_FIELD in decoder.state.request.prompt.native.features
        and WEB_SEARCHES not in usage.details.unit_counts
    ):
        # Chat Completions does not count the search that this field requests.
        usage.details.unit_counts[WEB_SEARCHES] = 1
    if usage.HasField("details") or prices.unmetered_units:
        for iteration in get_extra_iterations(usage):
            if iteration.model and (
                iteration_prices := _find_served_prices(view, target, iteration.model, usage, decoder.state)
            ):
                iteration.rates.CopyFrom(select_rates(select_prices(iteration_prices, time()), iteration.input_tokens))
        for note in _describe_unknown_prices(prices, usage.details):
            usage.estimated = True
            decoder.state.add_note(note)
    result.rates.CopyFrom(get_applied_rates(prices, usage))
    if not result.HasField("cost_nano_usd"):
        usage.estimated = True
        decoder.state.add_note("the cost leaves out the attempts up to one on a model whose price is unknown")
    cost = compute_cost(prices, usage)
    # The tolerance is for the provider's rounding.
    if decoder.reported_cost and (reported_cost := _parse_reported_cost(decoder.reported_cost)) > cost * 1.01:
        cost, usage.estimated = reported_cost, True
        decoder.state.add_note("the provider's usage.cost exceeds the model's prices, and is charged as US dollars")
    result.cost_nano_usd += cost


def replace_usage(result: Dispatched, usage: Usage) -> None:
    """Copy `usage` into `result`, keeping `estimated` set, as the cost still includes the earlier attempts."""
    is_estimated = result.usage.estimated or usage.estimated
    result.usage.CopyFrom(usage)
    result.usage.estimated = is_estimated


def _parse_reported_cost(value: object) -> int:
    """Convert OpenRouter's `usage.cost` to nano-dollars; 0 if it is not a plausible amount."""
    return round(value * 1e9) if isinstance(value, int | float) and 0 < value < MAX_REPORTED_COST_USD else 0


def _has_both_counts(decoder: ResponseDecoder) -> bool:
    return bool(
        decoder.usage.input_tokens and (decoder.usage.output_tokens or not count_output_bytes(decoder.collect_parts()))
    )


def _has_implausible_unit_counts(usage: Usage) -> bool:
    return usage.HasField("details") and any(
        count > (MAX_TOKENS if unit.endswith("_tokens") else MAX_TOOL_CALLS)
        for unit, count in usage.details.unit_counts.items()
    )


def _find_served_prices(
    view: WorkspaceView, target: Target, reported_id: str, usage: Usage, state: TranslationState
) -> Prices | None:
    """Return the prices of the model `reported_id`; None if the target's own apply. A substitution adds a note."""
    substitution = find_substitution(view, target, reported_id)
    if substitution is None:
        return None
    usage.estimated |= substitution.is_estimate
    if substitution.prices is None:
        state.add_note(
            f"the provider ran {reported_id}, whose price is unknown, so it is priced as the requested model"
        )
    else:
        state.add_note(f"the provider ran {reported_id}, so it is priced as that model")
    return substitution.prices


def _describe_unknown_prices(prices: Prices, details: UsageDetails) -> Iterator[str]:
    """Yield a note for each service tier, region or unit in `details` that `prices` does not cover."""
    if (tier := details.service_tier) and tier not in prices.service_tiers:
        yield f"served on the provider's {tier} tier, whose price is unknown, and priced as standard"
    if details.region and details.region not in prices.region_surcharges:
        yield f"served in the region {details.region}, whose surcharge is unknown and not in the cost"
    for unit, count in sorted(details.unit_counts.items()):
        is_covered = unit in NO_FEE_UNITS or (unit == WEB_SEARCHES and prices.request_fee_nano_usd)
        if count and unit not in prices.unit_rates and not is_covered:
            treatment = "they are priced as text" if unit in OUTPUT_UNITS else "the cost leaves them out"
            yield f"the price of {unit} ({count:,}) is unknown, so {treatment}"
    if prices.unmetered_units:
        yield f"the cost leaves out {', '.join(prices.unmetered_units)}, which the response does not count"
