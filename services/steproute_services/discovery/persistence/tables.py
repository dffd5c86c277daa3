"""Discovery's tables. Money is in nano-dollars."""

import sqlalchemy as sa

_METADATA = sa.MetaData()


def _define_table(name: str, key_columns: str, value_columns: str) -> sa.Table:
    return sa.Table(
        f"discovery_{name}",
        _METADATA,
        *(sa.Column(column, sa.Text, primary_key=True) for column in key_columns.split()),
        *(sa.Column(column) for column in value_columns.split()),
    )


WORKSPACES = _define_table(
    "workspaces",
    "workspace",
    "version purges config_version granted outcomes config_digest newest_call "
    "initial_tests_day initial_tests_spent run_outcomes",
)
"""Every write to a workspace's other rows first increments its `version`, which locks it."""

AGENTS = _define_table("agents", "workspace agent", "credit funded day spent top_up_id run_state")

STEPS = _define_table(
    "steps",
    "workspace agent step_id",
    "state verdict version keep_until realised on_offer exploration initial_test_count reserved required_saving",
)
"""`verdict` is a serialized `StepDecision`, and `version` is the workspace's version when that last changed."""

CREDIT_RESERVATIONS = _define_table("credit_reservations", "workspace call_id", "agent amount expires")
"""The worst-case costs of open calls on the platform's keys, already deducted from the agent's credit."""

CALLS = _define_table("calls", "workspace call_id", "run_id agent step_id model era call_number")
"""Counted calls, for deduplication and for attributing outcomes. `era` is the evidence version.

`call_number` is the position among the calls that `model` served, or 0 if the first release stored the row.
"""

OUTCOMES = _define_table("outcomes", "workspace subject", "good call_id version score")
"""The worst outcome reported for a call or for a run's step, with the call that it is attributed to.

`score` is NULL if the first release stored the row.
"""

RUNS = _define_table("runs", "workspace run_id agent", "state version")
"""Each agent's part of the runs that were randomised. `state` is an encoded `Run`."""

RUN_OUTCOMES = _define_table("run_outcomes", "workspace run_id", "score version")
"""The lowest score reported for a run, in units of 1/`SCORE_SCALE`."""
