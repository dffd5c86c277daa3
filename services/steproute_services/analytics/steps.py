"""The waste report: avoidable cost per step."""

from google.protobuf.json_format import ParseDict

from steproute.analytics.v1.analytics_pb2 import ListStepsResponse
from steproute.analytics.v1.reports_pb2 import StepWaste
from steproute_services.analytics.filters import IN_WORKSPACE, CallFilter
from steproute_services.analytics.store import Store

WASTE_KINDS = ("retry", "rejection", "cache_miss")


def list_steps(store: Store, call_filter: CallFilter, page_size: int) -> ListStepsResponse:
    """Return the `page_size` steps with the most waste: the `steps` view, over the filtered calls only."""
    rows = store.query_rows(
        f"""
        SELECT agent, step_id, any(cheapest) AS cheapest_confirmed_model, sum(called) AS calls,
            sum(cost) AS cost_nano_usd, {", ".join(f"sum({kind}_) AS {kind}_nano_usd" for kind in WASTE_KINDS)},
            sum(read_tokens) / greatest(sum(sent_tokens), 1) AS cache_hit_rate,
            greatest(
                sumIf(comparable_cost - comparable_calls * confirmed_cost, cheapest != '' AND cheapest != model), 0
            ) AS model_gap_nano_usd,
            {" + ".join(f"{kind}_nano_usd" for kind in WASTE_KINDS)} + model_gap_nano_usd AS waste_nano_usd
        FROM (
            SELECT agent, step_id, model, count() AS called, sum(cost_nano_usd) AS cost,
                {", ".join(f"sum({kind}) AS {kind}_" for kind in WASTE_KINDS)}, countIf(comparable) AS comparable_calls,
                sumIf(cost_nano_usd - cache_miss, comparable) AS comparable_cost,
                sumIf(cache_read_tokens, status != 'cached') AS read_tokens,
                sumIf(input_tokens, status != 'cached') AS sent_tokens
            FROM wasted_records WHERE {call_filter.where_sql} AND step_id != '' GROUP BY agent, step_id, model
        ) AS by_model
        LEFT JOIN (
            SELECT agent, step_id, cheapest_confirmed_model AS cheapest, confirmed_cost
            FROM cheapest_confirmed WHERE {IN_WORKSPACE}
        ) AS confirmed USING (agent, step_id)
        GROUP BY agent, step_id ORDER BY waste_nano_usd DESC, cost_nano_usd DESC, agent, step_id LIMIT {page_size}
        """,
        call_filter.build_parameters(),
    )
    return ListStepsResponse(steps=[ParseDict(row, StepWaste()) for row in rows])
