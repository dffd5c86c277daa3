"""The holdout report: compares the cost and outcomes of routed runs with those of held-out runs."""

from steproute.analytics.v1.analytics_pb2 import GetHoldoutResponse
from steproute.analytics.v1.reports_pb2 import Cohort, Estimate
from steproute_services.analytics import intervals
from steproute_services.analytics.filters import CallFilter
from steproute_services.analytics.store import Row, Store
from steproute_services.analytics.usage import build_exploration_query

_RUNS_WITH_OUTCOMES = "SELECT cityHash64(workspace, run_id) FROM run_outcomes"


def get_holdout(store: Store, call_filter: CallFilter) -> GetHoldoutResponse:
    """Return per-run cost and outcome estimates for both cohorts. Exploration counts as a routed cost."""
    query = f"SELECT DISTINCT key FROM call_records WHERE {call_filter.where_sql} AND cohort = 'holdout'"
    parameters = call_filter.build_parameters(
        keys=[row["key"] for row in store.query_rows(query, call_filter.build_parameters())]
    )
    # Keys with no held-out runs have no control group, and would bias the comparison.
    key_condition = "key IN {keys:Array(String)}" if parameters["keys"] else "1"
    rows = store.query_rows(
        f"""
        SELECT held_out, count() AS runs, sum(run_calls) AS calls, sum(run_unpriced) AS unpriced, sum(run_cost) AS cost,
            sum(run_saving) AS saving, varSampStable(run_cost) AS variance,
            countIf(run_graded) AS graded_runs, countIf(run_graded AND NOT faulty) AS good
        FROM (
            SELECT max(cohort = 'holdout') AS held_out, count() AS run_calls, countIf(NOT priced) AS run_unpriced,
                sum(cost_nano_usd + overhead_nano_usd) AS run_cost,
                sum(saving_nano_usd - overhead_nano_usd) AS run_saving,
                max(graded) OR run_hash IN ({_RUNS_WITH_OUTCOMES}) AS run_graded,
                max(fault != '') OR run_hash IN ({_RUNS_WITH_OUTCOMES} WHERE NOT good) AS faulty
            FROM graded_records WHERE {call_filter.where_sql} AND cohort != '' AND {key_condition}
            GROUP BY run_hash
        )
        GROUP BY held_out
        """,
        parameters,
    )
    rows_by_held_out = {bool(row["held_out"]): row for row in rows}
    response = GetHoldoutResponse()
    if routed := rows_by_held_out.get(False):
        routed_filter = CallFilter(
            call_filter.workspace,
            {**call_filter.values, "cohort": "routed"},
            call_filter.start_micros,
            call_filter.end_micros,
        )
        exploration_query = build_exploration_query(routed_filter, "key")
        query = f"SELECT sum(cost_nano_usd) AS cost FROM ({exploration_query}) WHERE {key_condition}"
        exploration_cost = store.query_rows(query, parameters | routed_filter.build_parameters())[0]["cost"]
        routed["cost"] += exploration_cost
        response.routed.CopyFrom(_build_cohort(routed))
        response.estimated_saving_nano_usd = routed["saving"] - exploration_cost
    if held_out := rows_by_held_out.get(True):
        response.holdout.CopyFrom(_build_cohort(held_out))
    unpriced_count = sum(row["unpriced"] for row in rows)
    _add_comparison(response, all_priced=not unpriced_count)
    return response


def _build_cohort(row: Row) -> Cohort:
    return Cohort(
        runs=row["runs"],
        calls=row["calls"],
        cost_nano_usd=row["cost"],
        cost_per_run_nano_usd=intervals.estimate_mean(row["cost"], row["variance"] or 0, row["runs"]),
        graded_runs=row["graded_runs"],
        good_rate=intervals.estimate_rate(row["good"], row["graded_runs"]) if row["graded_runs"] else None,
    )


def _add_comparison(report: GetHoldoutResponse, *, all_priced: bool) -> None:
    """Set the differences between `report`'s cohorts, and its `finding`. Costs are compared only if `all_priced`."""
    routed, held_out = report.routed, report.holdout
    if not held_out.runs:
        report.finding = "No run was held out. Give a key a model_map and a rollout_percent under 100 to measure."
        return
    if not routed.runs:
        report.finding = "No run was routed yet. Raise the key's rollout_percent above 0 to measure."
        return
    cost_summary = "Some calls have no known price, so costs cannot be compared."
    if all_priced:
        saving = intervals.estimate_difference(held_out.cost_per_run_nano_usd, routed.cost_per_run_nano_usd)
        report.saving_per_run_nano_usd.CopyFrom(saving)
        cost_summary = _describe_difference(
            saving, "Routed runs cost less.", "Routed runs cost more.", "Costs show no clear difference."
        )
    quality_summary = "Outcomes cannot be compared until both cohorts have some."
    if routed.graded_runs and held_out.graded_runs:
        report.good_rate_change.CopyFrom(change := intervals.estimate_difference(routed.good_rate, held_out.good_rate))
        quality_summary = _describe_difference(
            change,
            "Routed runs have better outcomes.",
            "Routed runs have worse outcomes.",
            "Outcomes show no clear difference.",
        )
    report.finding = f"{cost_summary} {quality_summary}"


def _describe_difference(difference: Estimate, if_positive: str, if_negative: str, if_inconclusive: str) -> str:
    """Choose a sentence by whether the confidence interval of `difference` is above, below or around zero."""
    if not difference.HasField("low"):
        return f"Each cohort needs {intervals.MIN_RUNS} runs before costs can be compared."
    return if_positive if difference.low > 0 else if_negative if difference.high < 0 else if_inconclusive
