"""The what-if report: replays recorded calls, grouped by their routing inputs, under a draft configuration.

Each group is resolved under both the current configuration and the draft, and only a difference between the two
counts. Conditions that a record omits, such as an outage or an open tool loop, are thus not attributed to the draft.
"""

import time
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from steproute.analytics.v1.analytics_pb2 import WhatIfResponse
from steproute.analytics.v1.reports_pb2 import Change
from steproute.common.v1.conversation_pb2 import Usage
from steproute.common.v1.routing_pb2 import Target
from steproute_services.analytics.filters import CallFilter
from steproute_services.analytics.replay import Replayer, ReplayResult
from steproute_services.analytics.store import Row, Store
from steproute_services.common.pricing import compute_token_cost, select_rates
from steproute_services.common.snapshot import WorkspaceView

MAX_CHANGES = 200
GROUP_COLUMNS = """
    key, team, agent, requested_model, task_type, complexity, step_class, step_class_declared, graded_tier,
    capabilities, suggested_capabilities, strategy, discover, cohort, platform, model
"""
# Must match the rollout hash in `routing.intent`.
IN_ROLLOUT = "xxh3(run_id) % 100 < {{{0}_percents:Array(UInt8)}}[indexOf({{{0}_keys:Array(String)}}, key)]"
# Prompts within about 3% of one length are decided together.
LENGTH_BUCKET = "toUInt16(log2(estimated_input_tokens + 1) * 24)"
TOKEN_CLASSES = ("input", "cache_read", "cache_write", "long_cache_write", "output")
# A call's cost minus its token cost at the recorded rates, rounded as in `common.pricing`.
FEES = """
    greatest(toInt64(cost_nano_usd - intDiv(
        toInt128(greatest(toInt64(input_tokens) - cache_read_tokens - cache_write_tokens, 0)) * rates.input
        + toInt128(cache_read_tokens) * rates.cache_read
        + toInt128(greatest(toInt64(cache_write_tokens) - long_cache_write_tokens, 0)) * rates.cache_write
        + toInt128(long_cache_write_tokens) * rates.long_cache_write
        + toInt128(output_tokens) * rates.output + 500000, 1000000
    )), 0)
"""


class LengthBucket(NamedTuple):
    """Sums over the calls of one group whose prompt lengths resolve to the same chains."""

    calls: int
    estimated_input: int
    cost: int
    fees: int
    dispatched_calls: int
    input: int
    cache_read: int
    cache_write: int
    long_cache_write: int
    output: int


def compute_what_if(store: Store, call_filter: CallFilter, current: Replayer, draft: Replayer) -> WhatIfResponse:
    """Return the calls whose model or cost would differ under `draft`, with the largest cost changes first."""
    report = WhatIfResponse()
    changes: dict[tuple[str, str, str], Change] = {}
    max_bucket_calls: dict[tuple[str, str, str], int] = {}
    for group, bucket, before, after in _replay_groups(store, call_filter, current, draft):
        is_rerouted = _is_rerouted(group["model"], before, after)
        cost = _compute_draft_cost(group, bucket, after, current.view, draft.view, is_rerouted=is_rerouted)
        report.calls += bucket.calls
        report.cost_nano_usd += bucket.cost
        report.draft_cost_nano_usd += cost or 0
        if not is_rerouted and cost == bucket.cost:
            continue
        report.changed_calls += bucket.calls * is_rerouted
        report.refused_calls += bucket.calls * (is_rerouted and not after.chain)
        report.unpriced_calls += bucket.calls * (cost is None)
        change_key = (group["agent"], group["model"], after.model if is_rerouted else group["model"])
        change = changes.setdefault(
            change_key, Change(agent=change_key[0], from_model=change_key[1], to_model=change_key[2])
        )
        change.calls += bucket.calls
        change.cost_nano_usd += bucket.cost
        change.draft_cost_nano_usd += cost or 0
        if bucket.calls > max_bucket_calls.get(change_key, 0):
            max_bucket_calls[change_key] = bucket.calls
            change.reason = after.reason if is_rerouted else "Its price changes."
            if cost is None:
                change.reason = f"Its price is unknown, so the draft's cost leaves it out. {after.reason}"
    ranked = sorted(
        changes.values(), key=lambda change: (-abs(change.cost_nano_usd - change.draft_cost_nano_usd), change.agent)
    )
    report.changes.extend(ranked[:MAX_CHANGES])
    return report


def _replay_groups(
    store: Store, call_filter: CallFilter, current: Replayer, draft: Replayer
) -> Iterator[tuple[Row, LengthBucket, ReplayResult, ReplayResult]]:
    """Yield each group of recorded calls per length bucket, with its current result and its draft result."""
    models = draft.view.known_models.values()
    price_thresholds = {tier.above_input_tokens + 1 for model in models for tier in model.prices.long_context}
    query = f"""
        SELECT {GROUP_COLUMNS}, embedding, settled, routed_in_current, routed_in_draft,
            arraySort(groupArray([intDiv(estimated_input, calls), {", ".join(LengthBucket._fields)}])) AS buckets
        FROM (
            SELECT {GROUP_COLUMNS}, door = 'embeddings' AS embedding, basis = 'verdict' AS settled,
                roundDown(input_tokens, {sorted({0, *price_thresholds})}) AS price_step,
                {IN_ROLLOUT.format("current")} AS routed_in_current, {IN_ROLLOUT.format("draft")} AS routed_in_draft,
                toInt64(sum(estimated_input_tokens)) AS estimated_input,
                toInt64(count()) AS calls, sum(cost_nano_usd) AS cost,
                sumIf({FEES}, status = 'answered' AND NOT troubled) AS fees,
                toInt64(countIf(status != 'cached')) AS dispatched_calls,
                {", ".join(f"toInt64(sumIf({name}_tokens, status != 'cached')) AS {name}" for name in TOKEN_CLASSES)}
            FROM call_records FINAL
            WHERE {call_filter.where_sql} AND task_type != ''
                AND (model != '' OR error IN ('blocked', 'no_matching_model', 'unknown_model'))
            GROUP BY {GROUP_COLUMNS}, embedding, settled, price_step, routed_in_current, routed_in_draft,
                {LENGTH_BUCKET}
        )
        GROUP BY {GROUP_COLUMNS}, embedding, settled, price_step, routed_in_current, routed_in_draft
    """
    for group in store.query_rows(
        query,
        call_filter.build_parameters(
            **_build_rollout_parameters("current", current.view), **_build_rollout_parameters("draft", draft.view)
        ),
    ):
        time.sleep(0)  # releases the GIL, which the router may share
        mode = current.infer_step_mode(group)
        current_request = current.build_request(group, mode, in_rollout=group["routed_in_current"])
        draft_request = draft.build_request(group, mode, in_rollout=group["routed_in_draft"])
        results = (
            (current.replay(current_request, sums[0]), draft.replay(draft_request, sums[0]), sums[1:])
            for sums in group["buckets"]
        )
        for _, equivalent_results in groupby(results, key=lambda result: (result[0].chain, result[1].chain)):
            current_results, draft_results, sums = zip(*equivalent_results, strict=True)
            yield group, LengthBucket(*map(sum, zip(*sums, strict=True))), current_results[0], draft_results[0]


def _build_rollout_parameters(prefix: str, view: WorkspaceView) -> dict[str, object]:
    """Return the query parameters for `IN_ROLLOUT`: the keys that have a `model_map`, and their percentages."""
    keys = [key for key in view.config.keys if key.model_map]
    return {f"{prefix}_keys": [key.name for key in keys], f"{prefix}_percents": [key.rollout_percent for key in keys]}


def _is_rerouted(recorded_model: str, before: ReplayResult, after: ReplayResult) -> bool:
    """Return whether the draft result `after` would move calls off `recorded_model`, given the current `before`."""
    if after.model == recorded_model:
        return False
    if after.model != before.model:
        return True
    # A fallback served these calls, and the draft excludes it.
    removed_models = {target.model for target in before.chain} - {target.model for target in after.chain}
    return recorded_model in removed_models


def _compute_draft_cost(
    group: Row,
    bucket: LengthBucket,
    after: ReplayResult,
    current: WorkspaceView,
    draft: WorkspaceView,
    *,
    is_rerouted: bool,
) -> int | None:
    """Return the cost of `bucket` under the draft in nano-dollars, or None if the model's price is unknown."""
    if is_rerouted:
        if not after.chain:
            return 0
        model = draft.get_model(Target(model=after.model, platform=after.chain[0].platform))
    else:
        target = Target(model=group["model"], platform=group["platform"])
        try:
            model = draft.get_model(target)
            if model.prices == current.get_model(target).prices:
                return bucket.cost
        except KeyError:
            return bucket.cost
    if not model.HasField("prices"):
        return None
    usage = Usage(**{f"{name}_tokens": getattr(bucket, name) for name in TOKEN_CLASSES})
    if not group["model"]:
        usage.input_tokens, usage.output_tokens = bucket.estimated_input, after.output_budget * bucket.calls
    fees = bucket.dispatched_calls * model.prices.request_fee_nano_usd + _get_usage_fees(group, bucket, current)
    return compute_token_cost(select_rates(model.prices, usage.input_tokens // bucket.calls), usage) + fees


def _get_usage_fees(group: Row, bucket: LengthBucket, current: WorkspaceView) -> int:
    """Return the recorded fees that any model would charge: all except the recorded model's per-request fee."""
    recorded_model = (current.platform_models if group["platform"] else current.known_models).get(group["model"])
    request_fee = recorded_model.prices.request_fee_nano_usd if recorded_model else 0
    return max(bucket.fees - bucket.dispatched_calls * request_fee, 0)
