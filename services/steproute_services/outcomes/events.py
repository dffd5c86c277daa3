"""Validates reported outcomes and converts them to events."""

import hashlib
from collections.abc import Sequence

from steproute.common.v1.outcome_pb2 import Outcome
from steproute.events.v1.events_pb2 import Event
from steproute_services.common.enum_codec import VERDICT
from steproute_services.common.errors import build_invalid_request_error
from steproute_services.common.ids import MAX_ID_LENGTH
from steproute_services.common.outcomes import BOOLEAN_FIELDS, COMPLETION_FIELDS, ID_FIELDS, is_run_outcome

MAX_OUTCOMES = 1000


def build_outcome_events(workspace: str, outcomes: Sequence[Outcome], time_unix_micros: int) -> list[Event]:
    """Validate `outcomes` and return one event per distinct one. Ids are content hashes, so retries deduplicate."""
    if not 1 <= len(outcomes) <= MAX_OUTCOMES:
        raise build_invalid_request_error(f"Report from 1 to {MAX_OUTCOMES} outcomes at a time, not {len(outcomes)}.")
    events: dict[str, Event] = {}
    for index, outcome in enumerate(outcomes):
        if error_message := _find_validation_error(outcome):
            raise build_invalid_request_error(f"outcomes[{index}]: {error_message}.")
        event = Event(workspace=workspace, outcome=outcome)
        event.DiscardUnknownFields()
        if outcome.call_id:
            event.outcome.run_id = event.outcome.step_id = ""
        event.id = "outcome_" + hashlib.sha256(event.SerializeToString(deterministic=True)).hexdigest()[:32]
        event.time_unix_micros = time_unix_micros
        events[event.id] = event
    return list(events.values())


def _find_validation_error(outcome: Outcome) -> str:
    if not (outcome.call_id or outcome.run_id):
        return "name a call by call_id, a step by run_id and step_id, or a run by run_id alone"
    for name in ID_FIELDS:
        if len(getattr(outcome, name)) > MAX_ID_LENGTH:
            return f"{name} is longer than {MAX_ID_LENGTH} characters"
    if outcome.verdict not in VERDICT.names:
        return f"verdict is not one of {', '.join(VERDICT.values)}"
    if not 0 <= outcome.score <= 1:
        return f"score must be from 0 to 1, not {outcome.score}"
    signal_names = [field.name for field, _ in outcome.ListFields() if field.name not in ID_FIELDS]
    if not signal_names:
        return f"set at least one of {', '.join(BOOLEAN_FIELDS)}, score and verdict"
    if is_run_outcome(outcome) and signal_names[0] in COMPLETION_FIELDS:
        return f"{signal_names[0]} needs a call_id or step_id; a run takes only success, score and verdict"
    return ""
