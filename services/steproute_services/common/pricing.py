"""Cost of token usage, in integer nano-dollars."""

from collections.abc import Mapping
from decimal import Decimal

from steproute.common.v1.conversation_pb2 import Usage
from steproute.common.v1.prices_pb2 import Prices, Rates
from steproute_services.common.usage import (
    BILLED_TOOL_UNITS,
    INPUT_UNITS,
    OUTPUT_UNITS,
    REASONING_TOKENS,
    TokenCounts,
    exclude_extra_iterations,
    get_extra_iterations,
)

NANO = 10**9
MILLION = 10**6
DAY_SECONDS = 86_400


def select_rates(prices: Prices, input_tokens: int) -> Rates:
    """Return the base or long-context rates for a prompt of `input_tokens`. They apply to every token class."""
    rates = prices.rates
    for tier in prices.long_context[:]:
        if input_tokens > tier.above_input_tokens:
            rates = tier.rates
    return rates


def select_prices(prices: Prices, timestamp: float) -> Prices:
    """Return the prices in effect at `timestamp`, in Unix seconds."""
    if prices.off_peak:
        for interval in prices.off_peak:
            if interval.start_second <= timestamp % DAY_SECONDS < interval.end_second:
                return interval.prices
    return prices


def compute_token_cost(rates: Rates, usage: Usage) -> int:
    """Return the cost of the token counts in `usage` at `rates`, in nano-dollars, excluding fees."""
    return _round_millionths(_sum_token_costs(rates, usage))


def compute_cost(prices: Prices, usage: Usage) -> int:
    """Return the total cost of `usage` in nano-dollars: tokens, iterations, surcharges and fees."""
    if not usage.HasField("details") and not (usage.reasoning_tokens and REASONING_TOKENS in prices.unit_rates):
        return compute_token_cost(select_rates(prices, usage.input_tokens), usage) + prices.request_fee_nano_usd
    details, tier_prices = usage.details, _select_tier(prices, usage)
    completion = exclude_extra_iterations(usage)
    rates = select_rates(tier_prices, completion.input_tokens)
    total = _sum_token_costs(rates, completion) + _sum_unit_premiums(rates, tier_prices.unit_rates, completion)
    for iteration in get_extra_iterations(usage):
        default_rates = select_rates(tier_prices, iteration.input_tokens)
        total += _sum_token_costs(iteration.rates if iteration.HasField("rates") else default_rates, iteration)
    total = add_percent(total, prices.region_surcharges.get(details.region, 0))
    total += sum(details.unit_counts.get(unit, 0) * tier_prices.unit_rates.get(unit, 0) for unit in BILLED_TOOL_UNITS)
    return _round_millionths(total) + tier_prices.request_fee_nano_usd


def get_applied_rates(prices: Prices, usage: Usage) -> Rates:
    """Return the completion's token rates, adjusted for the service tier and region in `usage`."""
    if not usage.HasField("details"):
        return select_rates(prices, usage.input_tokens)
    rates = select_rates(_select_tier(prices, usage), exclude_extra_iterations(usage).input_tokens)
    percent = prices.region_surcharges.get(usage.details.region, 0)
    return Rates(**{field.name: add_percent(rate, percent) for field, rate in rates.ListFields()})


def add_percent(amount: int, percent: int) -> int:
    """Return `amount` increased by `percent`, rounded up."""
    return -(-amount * (100 + percent) // 100)


def to_dollars(nano_usd: int) -> Decimal:
    return Decimal(nano_usd).scaleb(-9)


def format_exact_dollars(nano_usd: int) -> str:
    """Format `nano_usd` as a decimal number of dollars, with no exponent, trailing zeros or currency sign."""
    return f"{to_dollars(nano_usd).normalize():f}"


def _select_tier(prices: Prices, usage: Usage) -> Prices:
    return prices.service_tiers.get(usage.details.service_tier, prices)


def _sum_token_costs(rates: Rates, usage: TokenCounts) -> int:
    """Return the cost of the token counts in `usage`, in millionths of a nano-dollar."""
    reads, writes, long_writes = usage.cache_read_tokens, usage.cache_write_tokens, usage.long_cache_write_tokens
    total = max(usage.input_tokens - reads - writes, 0) * rates.input + usage.output_tokens * rates.output
    if reads or writes:
        total += reads * rates.cache_read
        total += max(writes - long_writes, 0) * rates.cache_write + long_writes * rates.long_cache_write
    return total


def _sum_unit_premiums(rates: Rates, unit_rates: Mapping[str, int], usage: Usage) -> int:
    """Return the cost above `rates` of tokens priced by `unit_rates`, capping unit counts at the usage totals."""
    counts = {**usage.details.unit_counts, REASONING_TOKENS: usage.reasoning_tokens}
    cache_read_tokens, output_tokens = usage.cache_read_tokens, usage.output_tokens
    uncached_tokens = max(usage.input_tokens - cache_read_tokens - usage.cache_write_tokens, 0)
    premium = 0
    for unit, cached_unit in INPUT_UNITS.items():
        if unit in unit_rates:
            cached_count = min(counts.get(cached_unit, 0), counts.get(unit, 0), cache_read_tokens)
            count = min(counts.get(unit, 0) - cached_count, uncached_tokens)
            premium += count * (unit_rates[unit] - rates.input)
            premium += cached_count * (unit_rates.get(cached_unit, unit_rates[unit]) - rates.cache_read)
            uncached_tokens, cache_read_tokens = uncached_tokens - count, cache_read_tokens - cached_count
    for unit in OUTPUT_UNITS:
        if unit in unit_rates:
            count = min(counts.get(unit, 0), output_tokens)
            premium += count * (unit_rates[unit] - rates.output)
            output_tokens -= count
    return premium


def _round_millionths(total: int) -> int:
    """Convert millionths of a nano-dollar to nano-dollars, rounding half up."""
    return (total + MILLION // 2) // MILLION
