"""The report of outcomes whose ids match no recorded call, step or run."""

from google.protobuf.json_format import ParseDict

from steproute.analytics.v1.analytics_pb2 import ListUnmatchedOutcomesResponse
from steproute_services.analytics.filters import IN_WORKSPACE
from steproute_services.analytics.store import Store

PERIOD_DAYS = 7
MAX_LISTED_OUTCOMES = 10


def list_unmatched_outcomes(store: Store, workspace: str, agent: str) -> ListUnmatchedOutcomesResponse:
    """Return the count and the latest rows. A non-empty `agent` excludes those that belong to another agent."""
    rows = store.query_rows(
        f"""
        SELECT time, call_id, run_id, step_id, agent, reason, count() OVER () AS total_count
        FROM unmatched_outcomes
        WHERE {IN_WORKSPACE} AND time > now() - toIntervalDay({PERIOD_DAYS})
            AND ({{agent:String}} = '' OR agent IN ('', {{agent:String}}))
        ORDER BY time DESC, outcome_id LIMIT {MAX_LISTED_OUTCOMES}
        """,
        {"workspace": workspace, "agent": agent},
    )
    response = {"total_count": rows[0]["total_count"] if rows else 0, "outcomes": rows}
    return ParseDict(response, ListUnmatchedOutcomesResponse(), ignore_unknown_fields=True)
