"""Computes the savings receipt: the call's usage at the baseline model's prices, minus its actual cost."""

from time import time

from steproute.admin.v1.config_pb2 import Model
from steproute.common.v1.conversation_pb2 import Usage
from steproute.common.v1.routing_pb2 import BASIS_ANCHOR, Routing
from steproute_services.common.model_names import find_requested_model
from steproute_services.common.pricing import compute_cost, select_prices
from steproute_services.router.call import Call
from steproute_services.router.planner import Plan


def write_receipt(call: Call, plan: Plan, *, searching: bool) -> None:
    """Set the receipt. The saving is zero for a search, anchor, control run, platform call or unknown price."""
    view, routing, intent = call.view, call.routing, plan.intent
    requested_model = intent.max_price_model or (intent.model if intent.is_pinned else "")
    baseline = find_requested_model(view, requested_model or view.config.baseline or view.config.flagship)
    if baseline is None:
        return
    receipt, cost = routing.receipt, routing.cost_nano_usd
    receipt.baseline = baseline.name
    is_comparable = baseline.HasField("prices") and routing.HasField("cost_nano_usd")
    uses_platform = call.record.platform or call.record.platform_cost_nano_usd
    is_control = call.record.HasField("run_assignment") and call.record.run_assignment.control
    if not is_comparable or searching or routing.basis == BASIS_ANCHOR or is_control or uses_platform:
        receipt.baseline_cost_nano_usd = cost
        return
    usage, previous = routing.usage, plan.run_context.previous_call
    # Unless the baseline served both turns, its cache hit is not in `usage`: the serving model may have no cache.
    if previous and len(call.roles) > previous.message_count and not previous.model == routing.model == baseline.name:
        usage = _assume_cache_hit(usage, previous.cached_tokens)
    receipt.baseline_cost_nano_usd = baseline_cost = _compute_baseline_cost(baseline, routing, usage)
    receipt.saving_nano_usd = baseline_cost - cost


def _compute_baseline_cost(baseline: Model, routing: Routing, usage: Usage) -> int:
    """Return the cost of `usage` on `baseline`: at its deployment that served the call, or else at its cheapest."""
    if not baseline.deployments:
        return compute_cost(select_prices(baseline.prices, time()), usage)
    costs = {
        deployment.name: compute_cost(select_prices(deployment.model.prices, time()), usage)
        for deployment in baseline.deployments
    }
    return costs.get(routing.deployment, min(costs.values()))


def _assume_cache_hit(usage: Usage, cached_tokens: int) -> Usage:
    """Return `usage` as if `cached_tokens` had been read from the prompt cache, as on the baseline alone."""
    adjusted_usage = Usage()
    adjusted_usage.CopyFrom(usage)
    adjusted_usage.cache_read_tokens = max(usage.cache_read_tokens, min(cached_tokens, usage.input_tokens))
    added_read_tokens = adjusted_usage.cache_read_tokens - usage.cache_read_tokens
    adjusted_usage.cache_write_tokens = max(usage.cache_write_tokens - added_read_tokens, 0)
    adjusted_usage.long_cache_write_tokens = min(usage.long_cache_write_tokens, adjusted_usage.cache_write_tokens)
    return adjusted_usage
