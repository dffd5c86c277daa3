"""The health report: latency, call statuses, retries and circuit breakers."""

from collections.abc import Mapping

from google.protobuf.json_format import ParseDict

from steproute.analytics.v1.analytics_pb2 import GetHealthResponse
from steproute.analytics.v1.reports_pb2 import HealthPoint, ModelHealth
from steproute_services.analytics.filters import CallFilter
from steproute_services.analytics.series import choose_intervals
from steproute_services.analytics.store import Row, Store
from steproute_services.common.snapshot import WorkspaceView

COUNT_CONDITIONS = {
    "calls": "true",
    "retried": "attempt_count > length(cascade_members) + (NOT cascade_agreed)",
    "sent": "attempt_count = 1 AND NOT troubled",
    **{status: f"status = '{status}'" for status in ("answered", "cached", "blocked", "failed", "abandoned")},
}


def get_health(store: Store, call_filter: CallFilter) -> GetHealthResponse:
    """Return call counts and latency percentiles in total, per interval and per model."""
    intervals = choose_intervals(store, call_filter)
    rows = store.query_rows(
        f"""
        SELECT start, model, provider, grouping(model, provider) = 0 AS of_model,
            {", ".join(f"sum({name}_) AS {name}" for name in COUNT_CONDITIONS)},
            quantilesBFloat16IfMerge(0.5, 0.95, 0.99)(durations) AS percentiles
        FROM (
            SELECT {intervals.start_sql} AS start, model, provider,
                {", ".join(f"countIf({condition}) AS {name}_" for name, condition in COUNT_CONDITIONS.items())},
                quantilesBFloat16IfState(0.5, 0.95, 0.99)(duration_ms, status = 'answered') AS durations
            FROM call_records FINAL WHERE {call_filter.where_sql} GROUP BY start, model, provider
        )
        GROUP BY GROUPING SETS ((start), (model, provider), ())
        """,
        call_filter.build_parameters(),
    )
    points = {row["start"]: row for row in rows if not row["of_model"]}
    response = GetHealthResponse(
        totals=_build_health_point(points.get(0, {})), interval_seconds=intervals.length_seconds
    )
    for start in intervals.starts:
        response.series.append(_build_health_point(points.get(start, {})))
        response.series[-1].time.seconds = start
    models = {(row["model"], row["provider"]): row for row in rows if row["of_model"] and row["model"]}
    response.models.extend(
        sorted(_query_model_health(store, call_filter, models), key=lambda model: (-model.attempts, model.model))
    )
    return response


def _query_model_health(
    store: Store, call_filter: CallFilter, rows_by_model: dict[tuple[str, str], Row]
) -> list[ModelHealth]:
    """Return attempt counts and latency per model.

    `rows_by_model` already counts calls that succeeded on their only attempt, so only the other calls are queried.
    """
    rows = store.query_rows(
        f"""
        SELECT each.model AS model, each.provider AS provider, countIf(NOT each.skipped) AS attempts,
            countIf(each.error != '' AND NOT each.skipped) AS failures, countIf(each.skipped) AS skipped,
            maxOrNullIf(time, each.skipped) AS last_skip_time
        FROM (
            SELECT time, attempts AS tries FROM call_records FINAL
            WHERE {call_filter.where_sql} AND (troubled OR attempt_count > 1)
        )
        ARRAY JOIN tries AS each GROUP BY model, provider
        """,
        call_filter.build_parameters(),
    )
    models = {(row["model"], row["provider"]): ParseDict(row, ModelHealth()) for row in rows}
    for (name, provider), row in rows_by_model.items():
        model = models.setdefault((name, provider), ModelHealth(model=name, provider=provider))
        model.attempts += row["sent"]
        model.latency.CopyFrom(_build_health_point(row).latency)
    return list(models.values())


def add_breakers(response: GetHealthResponse, view: WorkspaceView, cooldown_seconds: Mapping[str, float]) -> None:
    """Set each model's remaining breaker cooldown in `response`, adding open models that it does not list.

    A model with several deployments at one provider gets the longest cooldown among them.
    """
    reported_models = {(entry.model, entry.provider): entry for entry in response.models}
    for reported in reported_models.values():
        reported.breaker_open_seconds = 0  # Unset means unknown.
    for name, model in view.models.items():
        providers = {entry.name: entry.model.provider for entry in model.deployments} or {name: model.provider}
        for breaker_name, provider in providers.items():
            if seconds := cooldown_seconds.get(breaker_name):
                if (name, provider) not in reported_models:
                    reported_models[name, provider] = response.models.add(model=name, provider=provider)
                reported = reported_models[name, provider]
                reported.breaker_open_seconds = max(reported.breaker_open_seconds, seconds)


def _build_health_point(row: Row) -> HealthPoint:
    latency = dict(zip(("p50", "p95", "p99"), row["percentiles"], strict=True)) if row.get("answered") else None
    return ParseDict(row | {"latency": latency}, HealthPoint(), ignore_unknown_fields=True)


def count_dead_letters(store: Store) -> int:
    return int(store.query_rows("SELECT count() AS total FROM dead_letters")[0]["total"])
