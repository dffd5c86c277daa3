"""The usage report: calls, tokens and cost in total, per interval and per value of one dimension."""

import csv
import io
from collections import Counter, defaultdict
from collections.abc import Iterable

from steproute.analytics.v1.analytics_pb2 import ExportUsageResponse, GetUsageResponse
from steproute.analytics.v1.records_pb2 import Tokens
from steproute.analytics.v1.reports_pb2 import Totals, UsageGroup
from steproute_services.analytics.filters import IN_PERIOD, IN_WORKSPACE, CallFilter, validate_dimension
from steproute_services.analytics.series import MAX_INTERVALS, choose_intervals
from steproute_services.analytics.store import Row, Store
from steproute_services.common.errors import build_invalid_request_error
from steproute_services.common.pricing import to_dollars

MAX_GROUPS = 10_000
AGGREGATES = {
    "calls": "count()",
    "errors": "countIf(status NOT IN ('answered', 'cached'))",
    "cached": "countIf(status = 'cached')",
    "unpriced": "countIf(NOT priced)",
    "input": "sum(input_tokens)",
    "cache_read": "sum(cache_read_tokens)",
    "cache_write": "sum(cache_write_tokens)",
    "output": "sum(output_tokens)",
    "reasoning": "sum(reasoning_tokens)",
    "cost": "sum(cost_nano_usd)",
    "overhead": "sum(overhead_nano_usd)",
    "saving": "sum(saving_nano_usd)",
    "duration": "sum(duration_ms)",
}


def get_usage(store: Store, call_filter: CallFilter, group_by: str, max_groups: int) -> GetUsageResponse:
    """Return totals, a time series and the `max_groups` most expensive values of `group_by`."""
    group_by = parse_group_by(group_by)
    intervals = choose_intervals(store, call_filter)
    # One scan computes both, so the groups sum to the series even during ingestion.
    grouping_sets = "GROUP BY GROUPING SETS ((start), (name))"
    rows = store.query_rows(
        f"""
        SELECT start, name, {", ".join(f"sum({name}_) AS {name}" for name in (*AGGREGATES, "exploration"))}
        FROM (
            SELECT {intervals.start_sql} AS start, {group_by} AS name,
                {", ".join(f"{sql} AS {name}_" for name, sql in AGGREGATES.items())}, 0 AS exploration_
            FROM call_records FINAL WHERE {call_filter.where_sql} {grouping_sets}
            UNION ALL
            SELECT {intervals.start_sql} AS start, {group_by} AS name, {"0, " * len(AGGREGATES)} sum(cost_nano_usd)
            FROM ({build_exploration_query(call_filter, group_by)}) {grouping_sets}
        )
        GROUP BY start, name ORDER BY start DESC, cost DESC, calls DESC, name LIMIT {max_groups + MAX_INTERVALS}
        """,
        call_filter.build_parameters(),
    )
    series: dict[int, Counter[str]] = defaultdict(Counter)
    groups: dict[str, Counter[str]] = {}
    for row in rows:
        start, name = row.pop("start"), row.pop("name")
        if start:
            series[start].update(row)
        elif len(groups) < max_groups:
            groups[name] = Counter(row)
    total = _sum_counters(series.values())
    response = GetUsageResponse(totals=_build_totals(total), interval_seconds=intervals.length_seconds)
    for start in intervals.starts:
        response.series.add(time={"seconds": start}, totals=_build_totals(series[start]))
    response.groups.extend(_build_group(name, sums, total) for name, sums in groups.items())
    others = total.copy()
    others.subtract(_sum_counters(groups.values()))
    if any(others.values()):
        response.others.CopyFrom(_build_group("", others, total))
    return response


def parse_group_by(group_by: str) -> str:
    """Return the column to group by, `model` if `group_by` is empty. Rejects `run_id` and unknown dimensions."""
    if group_by == "run_id":
        raise build_invalid_request_error("Usage cannot be grouped by run_id; list the runs instead.")
    return validate_dimension(group_by or "model")


def build_exploration_query(call_filter: CallFilter, group_by: str) -> str:
    """Return SQL for the time, cost and `group_by` value of each exploration call billed to the workspace.

    Each takes its dimensions from the call whose prompt it used.
    """
    from_clause = f"FROM exploration_records FINAL WHERE {IN_WORKSPACE} AND {IN_PERIOD} AND NOT platform"
    joined_columns = ", ".join(sorted({group_by, *call_filter.values} - {"agent", "step_id"}))
    if not joined_columns:
        return f"SELECT time, cost_nano_usd, {group_by} {from_clause} AND {call_filter.dimensions_sql}"
    return f"""
        SELECT time, cost_nano_usd, {group_by}
        FROM (
            SELECT time, cost_nano_usd, agent, step_id, cityHash64(workspace, call_id) AS call_hash {from_clause}
        ) AS exploration_calls
        LEFT JOIN (
            SELECT call_hash, {joined_columns} FROM call_records FINAL
            WHERE {IN_WORKSPACE} AND call_hash IN (SELECT cityHash64(workspace, call_id) {from_clause})
                AND time BETWEEN (SELECT min(time) {from_clause}) - INTERVAL 1 DAY
                    AND (SELECT max(time) {from_clause}) + INTERVAL 1 HOUR
        ) AS source_calls USING call_hash
        WHERE {call_filter.dimensions_sql}
    """


def build_tokens(sums: Row) -> Tokens:
    """Split a row's overlapping token counts into disjoint classes."""
    return Tokens(
        uncached_input=max(sums["input"] - sums["cache_read"] - sums["cache_write"], 0),
        cache_read=sums["cache_read"],
        cache_write=sums["cache_write"],
        answer=max(sums["output"] - sums["reasoning"], 0),
        reasoning=sums["reasoning"],
    )


def export_usage(store: Store, call_filter: CallFilter, group_by: str) -> ExportUsageResponse:
    """Return the usage report as CSV, one row per value of `group_by`."""
    report = get_usage(store, call_filter, group_by, MAX_GROUPS)
    count_fields = ("calls", "errors", "cached", "unpriced")
    token_fields = [field.name for field in Tokens.DESCRIPTOR.fields]
    amount_fields = ("cost", "overhead", "exploration", "saving", "net_saving")
    writer = csv.writer(output := io.StringIO(), quoting=csv.QUOTE_ALL)
    writer.writerow(
        [
            parse_group_by(group_by),
            *count_fields,
            *(f"{name}_tokens" for name in token_fields),
            *(f"{name}_usd" for name in amount_fields),
        ]
    )
    named_totals = [(_escape_csv_formula(group.name), group.totals) for group in report.groups]
    for name, totals in named_totals + [("(all others)", report.others.totals)] * report.HasField("others"):
        writer.writerow(
            [
                name,
                *(getattr(totals, count) for count in count_fields),
                *(getattr(totals.tokens, field_name) for field_name in token_fields),
                *(f"{to_dollars(getattr(totals, f'{amount}_nano_usd')):f}" for amount in amount_fields),
            ]
        )
    return ExportUsageResponse(csv=output.getvalue())


def _escape_csv_formula(cell: str) -> str:
    """Prefix an apostrophe unless `cell` starts with a letter or digit, so a spreadsheet reads it as text."""
    return cell if not cell or cell[0].isalnum() else f"'{cell}"


def _sum_counters(counters: Iterable[Counter[str]]) -> Counter[str]:
    total: Counter[str] = Counter()
    for counter in counters:
        total.update(counter)
    return total


def _build_totals(sums: Counter[str]) -> Totals:
    return Totals(
        calls=sums["calls"],
        errors=sums["errors"],
        cached=sums["cached"],
        unpriced=sums["unpriced"],
        tokens=build_tokens(sums),
        cost_nano_usd=sums["cost"],
        overhead_nano_usd=sums["overhead"],
        exploration_nano_usd=sums["exploration"],
        saving_nano_usd=sums["saving"],
        net_saving_nano_usd=sums["saving"] - sums["overhead"] - sums["exploration"],
        mean_duration_ms=sums["duration"] / (sums["calls"] or 1),
    )


def _build_group(name: str, sums: Counter[str], total: Counter[str]) -> UsageGroup:
    call_share, cost_share = (sums[metric] / (total[metric] or 1) for metric in ("calls", "cost"))
    return UsageGroup(name=name, totals=_build_totals(sums), call_share=call_share, cost_share=cost_share)
