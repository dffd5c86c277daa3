"""The budgets that apply to a call, and the ids that it reserves under."""

import unicodedata
from collections.abc import Iterable, Iterator

from steproute.admin.v1 import config_pb2 as pb
from steproute.policy.v1.policy_pb2 import Subject


def fold_agent_name(agent: str) -> str:
    """Return the form in which policies and budgets compare `agent`, which a caller may write in another case."""
    return unicodedata.normalize("NFKC", agent).casefold().strip()


def match_budgets(budgets: Iterable[pb.Budget], subject: Subject, run_id: str) -> Iterator[tuple[pb.Budget, str]]:
    """Yield each budget that applies to `subject`, with the name of the team, key, agent or run that it charges."""
    subject_names = {
        pb.BUDGET_SCOPE_WORKSPACE: "",
        pb.BUDGET_SCOPE_KEY: subject.key,
        pb.BUDGET_SCOPE_AGENT: subject.agent,
        pb.BUDGET_SCOPE_RUN: run_id,
    }
    if subject.team:
        subject_names[pb.BUDGET_SCOPE_TEAM] = subject.team
    for budget in budgets:
        subject_name = subject_names.get(budget.scope)
        if subject_name is not None and budget.subject in ("", subject_name):
            yield budget, subject_name
        elif budget.scope == pb.BUDGET_SCOPE_AGENT and fold_agent_name(budget.subject) == fold_agent_name(
            subject.agent
        ):
            yield budget, budget.subject


def get_classification_id(call_id: str) -> str:
    """Return the id of the budget reservation for the classification of call `call_id`."""
    return f"{call_id}/classification"
