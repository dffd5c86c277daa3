"""Call reports: a page of calls, and one call's full record."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple, Self

from google.protobuf.json_format import ParseDict

from steproute.analytics.v1.analytics_pb2 import GetCallResponse, ListCallsResponse
from steproute.analytics.v1.records_pb2 import Call, CallDetail, Signals
from steproute.common.v1.errors_pb2 import ERROR_REASON_NOT_FOUND
from steproute_services.analytics.filters import IN_WORKSPACE, CallFilter
from steproute_services.analytics.partition import MAX_TIMESTAMP_MICROS
from steproute_services.analytics.store import Row, Store
from steproute_services.analytics.usage import build_tokens
from steproute_services.common.errors import SteprouteError, build_invalid_request_error
from steproute_services.common.outcomes import MIN_GOOD_SCORE

# A field of these messages is the column of the same name, unless it is listed here.
_COMPUTED_FIELDS = {"finished", "tokens", "outcome", "exploration_nano_usd"}
_DETAIL_COLUMNS = ", ".join(field.name for field in CallDetail.DESCRIPTOR.fields if field.name not in _COMPUTED_FIELDS)
CALL_COLUMNS = f"""
    {", ".join(field.name for field in Call.DESCRIPTOR.fields if field.name not in _COMPUTED_FIELDS)},
    toBool(finished) AS finished, priced, call_hash, step_hash, toUnixTimestamp64Micro(time) AS micros,
    input_tokens AS input, cache_read_tokens AS cache_read, cache_write_tokens AS cache_write,
    output_tokens AS output, reasoning_tokens AS reasoning
"""
BEFORE_CURSOR = "(toUnixTimestamp64Micro(time), call_id) < ({cursor_micros:Int64}, {cursor_id:String})"
# Hashes are sent in the URL, which has a limit.
MAX_TARGETS_PER_QUERY = 2000
SIGNAL_VALUES_BEST_FIRST: dict[str, tuple[object, ...]] = {
    "json_valid": (True, False),
    "tool_executed": (True, False),
    "retried": (False, True),
    "success": (True, False),
    "verdict": ("accepted", "edited", "rejected"),
}


class Cursor(NamedTuple):
    """The sort key of a page's last row. Unlike an offset, it stays valid when new rows arrive."""

    micros: int = MAX_TIMESTAMP_MICROS
    tiebreaker: str = ""

    @classmethod
    def parse(cls, token: str) -> Self:
        if not token:
            return cls()
        if not (match := re.fullmatch(r"([0-9]{1,16}):(.{1,256})", token)):
            raise build_invalid_request_error("page_token must be the next_page_token of a previous response.")
        return cls(int(match[1]), match[2])

    @property
    def token(self) -> str:
        return f"{self.micros}:{self.tiebreaker}"


def list_calls(store: Store, call_filter: CallFilter, page_size: int, cursor: Cursor) -> ListCallsResponse:
    rows = _query_latest_calls(store, call_filter, CALL_COLUMNS, page_size + 1, cursor)
    response = ListCallsResponse(calls=build_calls(store, call_filter.workspace, rows[:page_size]))
    if len(rows) > page_size:
        response.next_page_token = Cursor(rows[page_size - 1]["micros"], rows[page_size - 1]["call_id"]).token
    return response


def _query_latest_calls(store: Store, call_filter: CallFilter, columns: str, limit: int, cursor: Cursor) -> list[Row]:
    """Return `columns` of up to `limit` calls after `cursor`, newest first.

    A first query finds the page's time range, so that the wide columns are read only within it.
    """
    earlier = call_filter.intersect_period(0, cursor.micros)
    timestamps = store.query_rows(
        f"SELECT toUnixTimestamp64Micro(time) AS micros FROM call_records FINAL WHERE {earlier.where_sql} "
        f"ORDER BY time DESC LIMIT {limit}",
        earlier.build_parameters(),
    )
    page_filter = call_filter.intersect_period(
        timestamps[-1]["micros"] if timestamps else cursor.micros, cursor.micros + 1
    )
    return store.query_rows(
        f"SELECT {columns} FROM call_records FINAL WHERE {page_filter.where_sql} AND {BEFORE_CURSOR} "
        f"ORDER BY time DESC, call_id DESC LIMIT {limit}",
        page_filter.build_parameters(cursor_micros=cursor.micros, cursor_id=cursor.tiebreaker),
    )


def get_call(store: Store, call_filter: CallFilter, call_id: str) -> GetCallResponse:
    """Return the record of `call_id`. A filter with an empty workspace searches all workspaces."""
    where = f"{call_filter.where_sql if call_filter.workspace else '1'} AND call_id = {{call_id:String}}"
    columns = f"workspace, attempt_deployments, {CALL_COLUMNS}, {_DETAIL_COLUMNS}"
    rows = store.query_rows(
        f"SELECT {columns} FROM call_records FINAL WHERE {where}", call_filter.build_parameters(call_id=call_id)
    )
    if not rows:
        raise SteprouteError(ERROR_REASON_NOT_FOUND, f"There is no record of a call {call_id[:80]!r}.")
    row = rows[0]
    (exploration_row,) = store.query_rows(
        "SELECT sum(cost_nano_usd) AS exploration_nano_usd FROM exploration_records FINAL "
        f"WHERE {IN_WORKSPACE} AND call_id = {{call_id:String}} AND NOT platform",
        {"workspace": row["workspace"], "call_id": call_id},
    )
    detail = ParseDict(row | exploration_row, CallDetail(), ignore_unknown_fields=True)
    # Rows stored before migration 0006 have an empty array.
    for attempt, deployment in zip(detail.attempts, row["attempt_deployments"], strict=False):
        attempt.deployment = deployment
    return GetCallResponse(call=next(build_calls(store, row["workspace"], [row])), detail=detail)


def build_calls(store: Store, workspace: str, rows: list[Row]) -> Iterator[Call]:
    """Convert `rows` of `CALL_COLUMNS` to messages, each with the outcomes reported for the call or its step."""
    targets = list({row[target] for row in rows for target in ("call_hash", "step_hash")})
    query = (
        "SELECT DISTINCT target, json_valid, tool_executed, retried, success, score, verdict FROM outcome_records "
        f"WHERE {IN_WORKSPACE} AND target IN {{targets:Array(UInt64)}} AND (call_id != '' OR step_id != '')"
    )
    outcomes_by_target: dict[int, list[Row]] = defaultdict(list)
    for start in range(0, len(targets), MAX_TARGETS_PER_QUERY):
        for outcome_row in store.query_rows(
            query, {"workspace": workspace, "targets": targets[start : start + MAX_TARGETS_PER_QUERY]}
        ):
            outcomes_by_target[outcome_row["target"]].append(outcome_row)
    for row in rows:
        fields = {name: row[name] for name in Call.DESCRIPTOR.fields_by_name if name in row}
        fields["time"] = {"seconds": row["micros"] // 10**6, "nanos": row["micros"] % 10**6 * 1000}
        fields["cost_nano_usd"] = row["cost_nano_usd"] if row["priced"] else None
        outcome_rows = outcomes_by_target[row["call_hash"]] + outcomes_by_target[row["step_hash"]]
        yield Call(**fields, tokens=build_tokens(row), outcome=_merge_signals(outcome_rows) if outcome_rows else None)


def _merge_signals(outcome_rows: list[Row]) -> Signals:
    """Return the worst value of each signal in `outcome_rows`; `good` is true only if all are the best value."""
    signals = Signals(good=True)
    for name, values in SIGNAL_VALUES_BEST_FIRST.items():
        if ranks := [values.index(row[name]) for row in outcome_rows if row[name] is not None]:
            setattr(signals, name, values[max(ranks)])
            signals.good &= not any(ranks)
    if scores := [row["score"] for row in outcome_rows if row["score"] is not None]:
        signals.score = min(scores)
        signals.good &= signals.score >= MIN_GOOD_SCORE
    return signals
