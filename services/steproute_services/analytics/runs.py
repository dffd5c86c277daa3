"""Run reports: a page of runs, and one run as a tree of steps."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from google.protobuf.json_format import ParseDict

from steproute.analytics.v1.analytics_pb2 import GetRunResponse, ListRunsResponse
from steproute.analytics.v1.records_pb2 import Call, Run, RunStep
from steproute.common.v1.errors_pb2 import ERROR_REASON_NOT_FOUND
from steproute_services.analytics.calls import CALL_COLUMNS, Cursor, build_calls
from steproute_services.analytics.filters import IN_WORKSPACE, CallFilter
from steproute_services.analytics.store import Store
from steproute_services.common.errors import SteprouteError

MAX_TREE_CALLS = 2000
ESTIMATED_CALLS_PER_RUN = 40
_IN_RUN_HASHES = "run_hash IN {runs:Array(UInt64)}"
_RUN_AGGREGATES = """
    run_id,
    argMin(records.agent, time) AS first_agent,
    max(run_declared) AS declared,
    min(time) AS start_time,
    dateDiff('millisecond', start_time, max(addMilliseconds(time, records.duration_ms))) AS duration_ms,
    count() AS calls,
    length(groupUniqArray(step_id)) AS steps,
    countIf(status NOT IN ('answered', 'cached')) AS errors,
    arraySort(groupUniqArrayIf(model, model != '')) AS models,
    sum(records.cost_nano_usd) AS cost_nano_usd,
    sum(records.saving_nano_usd) AS saving_nano_usd
"""


def list_runs(store: Store, call_filter: CallFilter, page_size: int, cursor: Cursor) -> ListRunsResponse:
    """Return the page of runs after `cursor`, ordered by their latest matching call, newest first."""
    latest = _find_latest_runs(store, call_filter, page_size + 1, cursor)
    hashes = [int(item.tiebreaker) for item in latest[:page_size]]
    runs = _aggregate_runs(store, f"{IN_WORKSPACE} AND {_IN_RUN_HASHES}", call_filter.build_parameters(runs=hashes))
    token = latest[page_size - 1].token if len(latest) > page_size else ""
    return ListRunsResponse(runs=[runs[item] for item in hashes if item in runs], next_page_token=token)


def _find_latest_runs(store: Store, call_filter: CallFilter, run_count: int, cursor: Cursor) -> list[Cursor]:
    """Return a cursor (latest call time, run hash) for each of up to `run_count` runs after `cursor`.

    Groups only a window of recent calls, and widens it while it contains too few runs.
    """
    earlier, later = (
        call_filter.intersect_period(0, cursor.micros + 1),
        call_filter.intersect_period(cursor.micros + 1, call_filter.end_micros),
    )
    window_size = run_count * ESTIMATED_CALLS_PER_RUN
    while True:
        (window,) = store.query_rows(
            f"SELECT count() AS calls, toUnixTimestamp64Micro(min(time)) AS micros FROM ("
            f"SELECT time FROM call_records FINAL WHERE {earlier.where_sql} ORDER BY time DESC LIMIT {window_size})",
            earlier.build_parameters(),
        )
        rows = store.query_rows(
            f"""
            SELECT toUnixTimestamp64Micro(max(time)) AS micros, toString(run_hash) AS run
            FROM call_records FINAL
            WHERE {call_filter.where_sql} AND run_hash IN (
                SELECT run_hash FROM call_records WHERE {call_filter.where_sql} AND run_id != ''
                    AND time < fromUnixTimestamp64Micro({{later:Int64}})
            )
            GROUP BY run_hash HAVING (micros, run) < ({{cursor_micros:Int64}}, {{cursor_run:String}})
            ORDER BY micros DESC, run DESC LIMIT {run_count}
            """,
            call_filter.intersect_period(window["micros"], call_filter.end_micros).build_parameters(
                later=later.start_micros, cursor_micros=cursor.micros, cursor_run=cursor.tiebreaker
            ),
        )
        if len(rows) == run_count or window["calls"] < window_size:
            return [Cursor(row["micros"], row["run"]) for row in rows]
        window_size *= ESTIMATED_CALLS_PER_RUN


def get_run(store: Store, call_filter: CallFilter) -> GetRunResponse:
    """Return the run that the filter's `run_id` names, with its first `MAX_TREE_CALLS` calls grouped by step."""
    query = f"SELECT {CALL_COLUMNS} FROM call_records FINAL WHERE {call_filter.where_sql} ORDER BY time, call_id"
    rows = store.query_rows(f"{query} LIMIT {MAX_TREE_CALLS + 1}", call_filter.build_parameters())
    runs = _aggregate_runs(store, call_filter.where_sql, call_filter.build_parameters())
    if not (runs and call_filter.values["run_id"]):
        raise SteprouteError(ERROR_REASON_NOT_FOUND, f"There is no run {call_filter.values['run_id'][:80]!r}.")
    steps = build_step_tree(build_calls(store, call_filter.workspace, rows[:MAX_TREE_CALLS]))
    return GetRunResponse(run=runs.popitem()[1], steps=steps, truncated=len(rows) > MAX_TREE_CALLS)


def _aggregate_runs(store: Store, where: str, parameters: dict[str, object]) -> dict[int, Run]:
    """Return the totals and outcome of each run that has calls matching the SQL condition `where`, by run hash."""
    query = (
        f"SELECT run_hash, {_RUN_AGGREGATES} FROM call_records AS records FINAL WHERE {where} GROUP BY run_hash, run_id"
    )
    runs = {
        row["run_hash"]: ParseDict(row | {"agent": row["first_agent"]}, Run(), ignore_unknown_fields=True)
        for row in store.query_rows(query, parameters)
    }
    outcomes_query = (
        "SELECT cityHash64(workspace, run_id) AS run_hash, success, score, verdict, good FROM run_outcomes "
        f"WHERE {IN_WORKSPACE} AND {_IN_RUN_HASHES}"
    )
    for row in store.query_rows(outcomes_query, {"workspace": parameters["workspace"], "runs": list(runs)}):
        ParseDict(row, runs[row["run_hash"]].outcome, ignore_unknown_fields=True)
    return runs


def build_step_tree(calls: Iterable[Call]) -> Iterator[RunStep]:
    """Group `calls` by step and yield the steps depth first, with `depth` set.

    A step keeps the first parent that it declared, unless that edge would close a cycle.
    """
    steps: dict[str, RunStep] = {}
    for call in calls:
        step = steps.setdefault(call.step_id, RunStep(step_id=call.step_id))
        step.calls.append(call)
        if (parent := call.parent_step_id) and not step.parent_step_id:
            steps.setdefault(parent, RunStep(step_id=parent))
            if step.step_id not in _iter_path_to_root(steps, parent):
                step.parent_step_id = parent
    children: dict[str | None, list[RunStep]] = defaultdict(list)
    for step in reversed(steps.values()):
        children[step.parent_step_id or None].append(step)
    stack = children[None]
    while stack:
        step = stack.pop()
        step.depth = steps[step.parent_step_id].depth + 1 if step.parent_step_id else 0
        stack += children[step.step_id]
        yield step


def _iter_path_to_root(steps: dict[str, RunStep], step_id: str) -> Iterator[str]:
    """Yield `step_id`, then the id of each of its ancestors."""
    while step_id:
        yield step_id
        step_id = steps[step_id].parent_step_id
