"""Field names and classification of reported outcomes."""

from steproute.common.v1.outcome_pb2 import VERDICT_EDITED, VERDICT_REJECTED, Outcome

ID_FIELDS = ("call_id", "run_id", "step_id")
COMPLETION_FIELDS = ("json_valid", "tool_executed", "retried")
"""The signals that describe one completion, and so cannot apply to a run."""
BOOLEAN_FIELDS = (*COMPLETION_FIELDS, "success")
MIN_GOOD_SCORE = 0.5
"""The threshold wherever a `score` must be either good or bad. The analytics views use the same value."""


def is_run_outcome(outcome: Outcome) -> bool:
    """Return whether `outcome` is about a whole run, and so is no evidence on any one step."""
    return not (outcome.call_id or outcome.step_id)


def is_successful_outcome(outcome: Outcome) -> bool:
    """Return whether `outcome` reports no failure, low score, edit, rejection, retry, invalid JSON or tool error."""
    return not (
        outcome.verdict in (VERDICT_EDITED, VERDICT_REJECTED)
        or outcome.retried
        or (outcome.HasField("success") and not outcome.success)
        or (outcome.HasField("score") and outcome.score < MIN_GOOD_SCORE)
        or (outcome.HasField("json_valid") and not outcome.json_valid)
        or (outcome.HasField("tool_executed") and not outcome.tool_executed)
    )
