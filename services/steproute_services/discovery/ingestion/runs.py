"""Matches runs with their outcomes, whichever arrives first. Of two outcomes for one run, the lower score counts."""

from collections import defaultdict

import msgspec

from steproute.common.v1.routing_pb2 import BASIS_TOOL_LOOP
from steproute_services.discovery.ingestion.attribution import CallRow, compute_score
from steproute_services.discovery.ingestion.batch import CompletedCall, EventBatch
from steproute_services.discovery.persistence.tables import CALLS, RUN_OUTCOMES, RUNS
from steproute_services.discovery.persistence.unit_of_work import UnitOfWork
from steproute_services.discovery.runs.state import Run
from steproute_services.discovery.runs.statistics import SCORE_SCALE

type RunKey = tuple[str, str]
"""A run id and an agent."""


def record_runs(batch: EventBatch, new_calls: list[CallRow], unit_of_work: UnitOfWork) -> None:
    """Store the batch's run outcomes and the runs of `new_calls`, and update each affected agent's comparison."""
    rows, workspace, version = unit_of_work.rows, unit_of_work.workspace, unit_of_work.version
    run_ids = {outcome.run_id for outcome in batch.run_outcomes} | {call.run_id for call in new_calls}
    stored_scores = {row.run_id: row.score for row in rows.select_rows(RUN_OUTCOMES, "run_id", run_ids)}
    scores = _store_scores(batch, stored_scores, unit_of_work)
    stored_runs = {(row.run_id, row.agent): row.state for row in rows.select_rows(RUNS, "run_id", run_ids)}
    runs = {key: msgspec.json.decode(state, type=Run) for key, state in stored_runs.items()}

    # A run with an outcome and no assignment may be its agent's first.
    unassigned_ids = scores.keys() - {run_id for run_id, _ in runs}
    agents = {row.agent for row in rows.select_rows(CALLS, "run_id", unassigned_ids)}
    for agent in agents.union(call.agent for call in new_calls if call.run_id in scores):
        unit_of_work.start_run_monitor(agent)

    assigned_calls = defaultdict[RunKey, list[CompletedCall]](list)
    for row in new_calls:
        if (call := batch.calls[row.agent, row.step_id][row.call_id]).run_assignment:
            assigned_calls[row.run_id, row.agent].append(call)
    changed_monitors, changed_rows = {}, []
    for key in runs.keys() | assigned_calls.keys():
        run_id, agent = key
        if (monitor := unit_of_work.find_run_monitor(agent)) is None:
            continue
        if key in runs and run_id in stored_scores:
            monitor.record_run(runs[key], stored_scores[run_id], weight=-1)
        for call in assigned_calls.get(key, ()):
            assignment, routing = call.run_assignment, call.routing
            assert assignment is not None
            runs.setdefault(key, Run(assignment.period, assignment.control)).add_call(
                routing.step_id,
                assignment.period,
                assignment.variant,
                routing.cost_nano_usd,
                control=assignment.control,
            )
            monitor.record_call(routing.step_id, continues_tool_loop=routing.basis == BASIS_TOOL_LOOP)
        if run_id in scores:
            monitor.record_run(runs[key], scores[run_id])
            changed_monitors[agent] = monitor
        if key in assigned_calls:
            state = msgspec.json.encode(runs[key])
            changed_rows.append(
                {"workspace": workspace, "run_id": run_id, "agent": agent, "state": state, "version": version}
            )
    rows.upsert_rows(RUNS, changed_rows)
    for monitor in changed_monitors.values():
        monitor.evaluate_runs()


def _store_scores(batch: EventBatch, stored_scores: dict[str, int], unit_of_work: UnitOfWork) -> dict[str, int]:
    """Merge the batch's run outcomes into `stored_scores`, store the changed scores, and return all of them."""
    scores = dict(stored_scores)
    for outcome in batch.run_outcomes:
        score = round(compute_score(outcome) * SCORE_SCALE)
        scores[outcome.run_id] = min(score, scores.get(outcome.run_id, score))
    changed_rows = [
        {"workspace": unit_of_work.workspace, "run_id": run_id, "score": score, "version": unit_of_work.version}
        for run_id, score in scores.items()
        if score != stored_scores.get(run_id)
    ]
    unit_of_work.rows.upsert_rows(RUN_OUTCOMES, changed_rows)
    unit_of_work.workspace_row["run_outcomes"] += len(changed_rows)
    return scores
