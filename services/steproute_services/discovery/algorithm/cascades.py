"""Derives the grades of cascades from the probes of their members, and lists the cascades worth ranking."""

from collections.abc import Iterator, Mapping
from itertools import combinations

from steproute_services.discovery.algorithm.state import Grade, ModelEvidence, StepState

type Members = tuple[str, str, str]

SURVEY_ROUNDS = 16  # the cheap models are probed together until the history has this many rounds
PROPOSAL_ROUNDS = (SURVEY_ROUNDS, 32, 64, 128)  # the history is deleted after the last
_MIN_JOINT_ROUNDS = 8
_MAX_PAIRED_MODELS = 6


def format_cascade_id(members: Members) -> str:
    return "{}+{}>{}".format(*members)


def derive_grade(members: Members, grades: Mapping[str, Grade | None]) -> tuple[Grade, bool] | None:
    """Return the cascade's grade in a round, and whether its first two members agreed.

    Return None unless all three were graded: using a round only when the third is not needed would bias the test.
    """
    first, second, third = grades.get(members[0]), grades.get(members[1]), grades.get(members[2])
    if first is None or second is None or third is None:
        return None
    if first.answer is not None and first.answer == second.answer:
        return Grade(first.score, first.cost + second.cost), True
    return Grade(third.score, first.cost + second.cost + third.cost), False


def has_comparable_answers(step: StepState) -> bool:
    """Return whether most rounds in the history had a completion that can agree with another."""
    comparable_count = sum(any(grade.answer is not None for grade in grades.values()) for grades in step.history)
    return 2 * comparable_count > len(step.history)


def list_member_models(step: StepState) -> list[str]:
    """Return the single models that may be members of a new cascade, cheapest first."""
    models = [
        model
        for model, evidence in step.candidates.items()
        if not (evidence.members or evidence.thinking or evidence.is_excluded)
    ]
    return sorted(models, key=lambda model: step.candidates[model].relative_cost)


def estimate_new_cascades(step: StepState) -> Iterator[ModelEvidence]:
    """Yield the costs and score differences, over the history, of each cascade that is not yet a candidate."""
    models = [
        model
        for model in list_member_models(step)
        if sum(model in grades for grades in step.history) >= _MIN_JOINT_ROUNDS
    ]
    for first, second in combinations(models[:_MAX_PAIRED_MODELS], 2):
        pair_rounds = [grades for grades in step.history if first in grades and second in grades]
        for third in (*models[models.index(second) + 1 :], step.anchor):
            members = (first, second, third)
            if not any(format_cascade_id(ids) in step.candidates for ids in (members, (second, first, third))):
                evidence = _estimate_cascade(members, pair_rounds, step.anchor)
                if evidence.priced_rounds >= _MIN_JOINT_ROUNDS and evidence.agreed_rounds:
                    yield evidence


def _estimate_cascade(members: Members, rounds: list[dict[str, Grade]], anchor: str) -> ModelEvidence:
    evidence = ModelEvidence(model=members[2], members=members)
    for grades in rounds:
        if derived := derive_grade(members, grades):
            evidence.add_grade(derived[0], grades[anchor])
            evidence.agreed_rounds += derived[1]
    evidence.compared_rounds = evidence.priced_rounds
    return evidence
