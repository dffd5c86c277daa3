"""Converts learned state to and from table rows.

Column names are spelled out here, and JSON keys in each struct's `field(name=...)`, so renaming an attribute does not
change the stored format.
"""

from typing import Any

import msgspec

from steproute_services.discovery.accounts import AgentAccount
from steproute_services.discovery.algorithm.state import StepState
from steproute_services.discovery.learner import StepLearner, StepMetadata, StepSpending
from steproute_services.discovery.model_pool import ModelPool


class StoredState(msgspec.Struct):
    """The JSON document in `discovery_steps.state`."""

    step: StepState = msgspec.field(name="step")
    metadata: StepMetadata = msgspec.field(name="notes")


def encode_state(state: StoredState) -> bytes:
    return msgspec.json.encode(state)


def decode_state(document: bytes) -> StoredState:
    return msgspec.json.decode(document, type=StoredState)


def encode_learner(learner: StepLearner) -> dict[str, Any]:
    """Return the `discovery_steps` columns that hold `learner`."""
    return {
        "state": encode_state(StoredState(learner.step, learner.metadata)),
        "realised": learner.realised_saving,
        "on_offer": learner.potential_saving,
        "exploration": learner.exploration_cost,
        "initial_test_count": learner.spending.initial_test_count,
        "reserved": learner.spending.reserved,
        "required_saving": learner.spending.required_saving,
    }


def decode_learner(state: StoredState, row: dict[str, Any], pool: ModelPool) -> StepLearner:
    """Build a learner from a `discovery_steps` row and its decoded `state` column."""
    learner = StepLearner(state.step, state.metadata, pool, row["agent"])
    learner.realised_saving = row["realised"]
    learner.potential_saving = row["on_offer"]
    learner.exploration_cost = row["exploration"]
    learner.spending = StepSpending(
        initial_test_count=row["initial_test_count"], reserved=row["reserved"], required_saving=row["required_saving"]
    )
    return learner


def encode_account(account: AgentAccount) -> dict[str, Any]:
    """Return the `discovery_agents` columns that hold `account`."""
    return {
        "credit": account.credit,
        "funded": account.funded,
        "day": account.day,
        "spent": account.spent,
        "top_up_id": account.top_up_id,
        "run_state": account.run_state,
    }


def decode_account(row: dict[str, Any]) -> AgentAccount:
    return AgentAccount(
        credit=row["credit"],
        funded=row["funded"],
        day=row["day"],
        spent=row["spent"],
        top_up_id=row["top_up_id"],
        run_state=row["run_state"],
    )
