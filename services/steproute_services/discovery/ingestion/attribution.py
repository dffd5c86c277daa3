"""Attributes outcomes to calls, whichever arrives first. Of two outcomes for one call, the lower score counts.

An outcome reported by run and step is one observation, attributed to the step's latest call.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from steproute.common.v1.outcome_pb2 import Outcome
from steproute_services.common.outcomes import MIN_GOOD_SCORE, is_successful_outcome
from steproute_services.discovery.algorithm.outcomes import OutcomeReport
from steproute_services.discovery.persistence.tables import CALLS, OUTCOMES
from steproute_services.discovery.persistence.unit_of_work import UnitOfWork


class CallRow(NamedTuple):
    """A row of `CALLS`, in column order."""

    workspace: str
    call_id: str
    run_id: str
    agent: str
    step_id: str
    model: str
    evidence_version: int
    call_number: int


class OutcomeAttribution:
    def __init__(self, unit_of_work: UnitOfWork, new_calls: list[CallRow]) -> None:
        self._unit_of_work = unit_of_work
        self._new_calls = {call.call_id: call for call in new_calls}
        self._pending_rows: dict[str, dict[str, Any]] = {}

    def record_outcomes(self, outcomes: list[Outcome]) -> None:
        """Store `outcomes`, and record each new or changed outcome of a known call in its step's state machine."""
        unit_of_work, new_calls = self._unit_of_work, self._new_calls
        unit_of_work.workspace_row["outcomes"] += len(outcomes)
        call_outcomes = [(outcome.call_id, compute_score(outcome)) for outcome in outcomes if outcome.call_id]
        reports = _merge_outcomes(
            [*call_outcomes, *self._resolve_run_outcomes([outcome for outcome in outcomes if not outcome.call_id])]
        )
        stored = {
            row.subject: _read_score(row)
            for row in unit_of_work.rows.select_rows(OUTCOMES, "subject", {*reports, *new_calls})
        }
        old_calls = {call.call_id: call for call in self._select_calls("call_id", reports.keys() - new_calls.keys())}
        new_reports = defaultdict[tuple[str, str, str, int], list[OutcomeReport]](list)
        for call_id in sorted({*reports, *stored}):
            stored_score = stored.get(call_id)
            score = min(reports.get(call_id, 1), stored.get(call_id, 1))
            if score != stored_score:
                self._add_pending_row(call_id, score, call_id)
            if call := new_calls.get(call_id) or (old_calls.get(call_id) if score != stored_score else None):
                report = OutcomeReport(score, call.call_number, None if call_id in new_calls else stored_score)
                new_reports[call.agent, call.step_id, call.model, call.evidence_version].append(report)
        for (agent, step_id, model, evidence_version), model_reports in new_reports.items():
            if learner := unit_of_work.find_learner(agent, step_id):
                learner.machine.record_outcomes(model, model_reports, evidence_version=evidence_version)
        unit_of_work.rows.upsert_rows(OUTCOMES, list(self._pending_rows.values()))

    def _resolve_run_outcomes(self, outcomes: list[Outcome]) -> Iterator[tuple[str, float]]:
        """Yield (call id, score) for each changed outcome by run and step, including stored ones that had no call."""
        reports = _merge_outcomes(
            (_build_run_subject(outcome.run_id, outcome.step_id), compute_score(outcome)) for outcome in outcomes
        )
        stored_calls = self._select_calls("run_id", {outcome.run_id for outcome in outcomes})
        latest_call_ids: dict[str, str] = {}
        for call in (*self._new_calls.values(), *stored_calls):
            if call.model:
                subject = _build_run_subject(call.run_id, call.step_id)
                latest_call_ids[subject] = max(latest_call_ids.get(subject, ""), call.call_id)
        rows = self._unit_of_work.rows.select_rows(OUTCOMES, "subject", {*reports, *latest_call_ids})
        stored = {row.subject: (_read_score(row), row.call_id) for row in rows}
        for subject in {*reports, *stored}:
            score, call_id = stored.get(subject, (1, ""))
            score, call_id = min(score, reports.get(subject, 1)), call_id or latest_call_ids.get(subject, "")
            if (score, call_id) != stored.get(subject):
                self._add_pending_row(subject, score, call_id)
                if call_id:
                    yield call_id, score

    def _select_calls(self, column: str, values: set[str]) -> Iterator[CallRow]:
        return map(CallRow._make, self._unit_of_work.rows.select_rows(CALLS, column, values))

    def _add_pending_row(self, subject: str, score: float, call_id: str) -> None:
        self._pending_rows[subject] = {
            "workspace": self._unit_of_work.workspace,
            "subject": subject,
            "good": score >= MIN_GOOD_SCORE,
            "score": score,
            "call_id": call_id,
            "version": self._unit_of_work.version,
        }


def compute_score(outcome: Outcome) -> float:
    """Return 0 if any other signal of `outcome` is bad; otherwise its `score`, or 1 if it has none."""
    if not outcome.HasField("score"):
        return float(is_successful_outcome(outcome))
    other_signals = Outcome()
    other_signals.CopyFrom(outcome)
    other_signals.ClearField("score")
    return outcome.score if is_successful_outcome(other_signals) else 0.0


def _read_score(row: Any) -> float:
    return float(row.good if row.score is None else row.score)


def _merge_outcomes(reports: Iterable[tuple[str, float]]) -> dict[str, float]:
    """Return, by subject, the lowest score among its (subject, score) `reports`."""
    merged: dict[str, float] = {}
    for subject, score in reports:
        merged[subject] = min(score, merged.get(subject, 1.0))
    return merged


def _build_run_subject(run_id: str, step_id: str) -> str:
    return f"{len(run_id)}:{run_id}:{step_id}"
