"""Applies a batch of events to learned state. Events may repeat or be reordered; each counts once."""

from itertools import groupby
from operator import attrgetter

from steproute.common.v1.routing_pb2 import Routing
from steproute_services.common.pricing import compute_cost
from steproute_services.discovery.ingestion.attribution import CallRow, OutcomeAttribution
from steproute_services.discovery.ingestion.batch import CallGroupKey, EventBatch
from steproute_services.discovery.ingestion.runs import record_runs
from steproute_services.discovery.learner import StepLearner
from steproute_services.discovery.persistence.credit import settle_credit
from steproute_services.discovery.persistence.tables import CALLS
from steproute_services.discovery.persistence.unit_of_work import UnitOfWork


def apply_batch(batch: EventBatch, unit_of_work: UnitOfWork) -> None:
    """Settle the batch's credit reservations, record its new calls, and attribute outcomes to calls and runs."""
    settle_credit(batch.platform_costs, unit_of_work)
    new_calls = _record_new_calls(batch, unit_of_work)
    if batch.outcomes or (new_calls and unit_of_work.workspace_row["outcomes"]):
        OutcomeAttribution(unit_of_work, new_calls).record_outcomes(batch.outcomes)
    if batch.run_outcomes or (new_calls and unit_of_work.workspace_row["run_outcomes"]):
        record_runs(batch, new_calls, unit_of_work)


def _record_new_calls(batch: EventBatch, unit_of_work: UnitOfWork) -> list[CallRow]:
    """Record the calls that have not been counted before, and return their `CALLS` rows."""
    learners = _load_learners(batch, unit_of_work)
    if not learners:
        return []
    # Call ids increase with time, so only those up to `newest_id` can be duplicates.
    call_ids = [call_id for key in learners for call_id in batch.calls[key]]
    newest_id = unit_of_work.workspace_row["newest_call"]
    older_ids = [call_id for call_id in call_ids if call_id <= newest_id]
    duplicate_ids = {row.call_id for row in unit_of_work.rows.select_rows(CALLS, "call_id", older_ids)}
    unit_of_work.workspace_row["newest_call"] = max(newest_id, *call_ids)

    rows: list[CallRow] = []
    workspace = unit_of_work.workspace
    for (agent, step_id), learner in learners.items():
        new_calls = [call for call_id, call in batch.calls[agent, step_id].items() if call_id not in duplicate_ids]
        for group_key, group in groupby(new_calls, attrgetter("group_key")):
            calls = list(group)
            _record_call_group([call.routing for call in calls], group_key, learner)
            model = group_key.observation.model
            evidence_version = learner.machine.get_evidence_version(model)
            evidence = learner.machine.get_evidence(model)
            first_number = evidence.call_count - len(calls) + 1 if evidence else 1
            rows += [
                CallRow(workspace, call.call_id, call.routing.run_id, agent, step_id, model, evidence_version, number)
                for number, call in enumerate(calls, first_number)
            ]
    unit_of_work.rows.insert_rows(CALLS, rows)
    return rows


def _load_learners(batch: EventBatch, unit_of_work: UnitOfWork) -> dict[tuple[str, str], StepLearner]:
    """Return the learner of each (agent, step id) in `batch` that has one or qualifies for one."""
    unit_of_work.load_steps(batch.calls)
    learners = {}
    for key, calls in batch.calls.items():
        for group_key in dict.fromkeys(call.group_key for call in calls.values()):
            learner = (
                unit_of_work.find_or_create_learner(*key, group_key.observation)
                if group_key.drives_learning
                else unit_of_work.find_learner(*key)
            )
            if learner:
                learners[key] = learner
    return learners


def _classify_input(call: Routing) -> str:
    """Return the call's task type, tier and input length, the last in powers of 4."""
    labels = call.labels
    return f"{labels.task_type}/{labels.tier}/{call.usage.input_tokens.bit_length() // 2}"


def _record_call_group(calls: list[Routing], group_key: CallGroupKey, learner: StepLearner) -> None:
    observation = group_key.observation
    if group_key.drives_learning:
        learner.apply_observation(observation, len(calls))
        learner.observe_thinking(calls[-1])
        learner.machine.record_inputs(map(_classify_input, calls))
    step = learner.step
    if not (group_key.step_declared or step.call_count):
        step.single_run_id = calls[0].run_id
    if step.single_run_id and any(call.run_id != step.single_run_id for call in calls):
        step.single_run_id = ""
    learner.machine.record_calls(
        observation.model, len(calls), version=group_key.version, failed_checks=group_key.failed_checks
    )
    if calls[0].HasField("cascade"):
        learner.record_cascade_calls(observation.model, calls)
    if not group_key.platform:
        learner.record_saving(sum([call.receipt.saving_nano_usd for call in calls]))
    elif anchor := learner.pool.models.get(step.anchor):
        learner.potential_saving += sum(
            compute_cost(anchor.model.prices, call.usage) - call.cost_nano_usd for call in calls
        )
