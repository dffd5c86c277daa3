"""Runs the state machine on recorded results, charging it for each result that it reads."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property
from itertools import permutations
from statistics import fmean
from typing import NamedTuple

from steproute_services.discovery.algorithm.cascades import Members, derive_grade
from steproute_services.discovery.algorithm.outcomes import OutcomeReport
from steproute_services.discovery.algorithm.state import Grade, LearningSettings, ModelStatus, RoundResult, StepState
from steproute_services.discovery.algorithm.state_machine import StateMachine
from steproute_services.discovery.evaluation.replay_files import StepResults

JUDGE_COST_RATIO = 0.25  # of the anchor's mean cost, per distinct answer graded
_MAX_BATCH_SIZE = 100  # calls without a round are recorded together
_ROUNDING_TOLERANCE = 1e-9


@dataclass(frozen=True)
class ReplayOptions:
    calls: int = 20_000
    outcomes: bool = False
    """Whether each call reports its recorded score as an outcome."""
    judge_error: float = 0.0
    """The probability that a grade is replaced by 1 - grade."""
    split: bool = False
    """Whether calls are drawn from half of the rows, and the final candidate is scored on the other half."""


@dataclass(frozen=True)
class ReplayMetrics:
    """A trial's metrics, or their mean. Savings and costs are fractions of the cost of always using the anchor."""

    wrong_pick_rate: float
    served_match: float
    score_change: float
    net_saving: float
    oracle_saving: float
    calls_to_settle: float
    exploration_cost: float
    audit_cost: float
    final_score_change: float
    final_saving: float

    @classmethod
    def compute_mean(cls, metrics: Sequence[ReplayMetrics]) -> ReplayMetrics:
        return cls(*map(fmean, zip(*map(astuple, metrics), strict=True)))


class _Column(NamedTuple):
    """One candidate's results, by row."""

    scores: list[float]
    differences: list[float]
    costs: list[float]


class StepReplay:
    """Trials on one step. On a row where a candidate has no result, it is unavailable and the anchor serves."""

    def __init__(self, results: StepResults, settings: LearningSettings, options: ReplayOptions) -> None:
        self._results, self._settings, self._options = results, settings, options
        self._anchor_cost = fmean(results.costs[results.anchor])
        self._rows = [
            {
                model: Grade(score, results.costs[model][index], "", results.answers[model][index])
                for model, scores in results.scores.items()
                if (score := scores[index]) is not None
            }
            for index in range(len(results.scores[results.anchor]))
        ]
        self._columns: dict[str | Members, _Column] = {}

    def run_trial(self, seed: str) -> ReplayMetrics:
        """Simulate the calls of one trial, drawn from the step's rows with replacement."""
        anchor, call_count, generator = self._results.anchor, self._options.calls, random.Random(seed)
        search_rows = test_rows = list(range(len(self._rows)))
        if self._options.split and len(search_rows) > 1:
            generator.shuffle(search_rows)
            search_rows, test_rows = search_rows[::2], search_rows[1::2]
        rows = generator.choices(search_rows, k=call_count)
        machine = StateMachine(StepState(anchor), self._settings)
        machine.update_candidates(dict.fromkeys(self._results.scores, ""))
        differences: list[float] = []
        serving_cost = exploration_cost = audit_cost = 0.0
        calls_to_settle, calls_to_audit = 0, self._draw_audit_interval(generator)
        while (completed_count := len(differences)) < call_count:
            model, candidate = machine.step.serving_model, _get_serving_candidate(machine.step)
            column = self._get_column(candidate)
            plan = machine.plan_round(model, 1 if calls_to_audit else 0)
            is_idle = plan is None and machine.step.settled
            batch_size = max(min(calls_to_audit, _MAX_BATCH_SIZE), 1) if is_idle else 1
            batch = rows[completed_count : completed_count + batch_size]
            calls_to_audit = calls_to_audit - len(batch) if calls_to_audit else self._draw_audit_interval(generator)
            calls_to_settle += not machine.step.settled
            differences += map(column.differences.__getitem__, batch)
            serving_cost += sum(map(column.costs.__getitem__, batch))
            machine.record_calls(model, len(batch))
            if self._options.outcomes:
                _report_outcomes(machine, model, [column.scores[index] for index in batch])
            if plan is not None:
                result, round_cost = self._simulate_round(batch[0], model, candidate, plan, generator)
                exploration_cost += round_cost
                if plan == [model] and machine.step.candidates[model].status is ModelStatus.CONFIRMED:
                    audit_cost += round_cost
                machine.record_round(result)
        anchor_costs, final = self._results.costs[anchor], self._get_column(_get_serving_candidate(machine.step))
        baseline_cost = sum(map(anchor_costs.__getitem__, rows)) or self._anchor_cost * call_count
        test_baseline_cost = fmean(map(anchor_costs.__getitem__, test_rows)) or self._anchor_cost
        return ReplayMetrics(
            wrong_pick_rate=not self._is_adequate(final),
            served_match=sum([difference >= 0 for difference in differences]) / call_count,
            score_change=fmean(differences),
            net_saving=1 - (serving_cost + exploration_cost) / baseline_cost,
            oracle_saving=self._oracle_saving,
            calls_to_settle=calls_to_settle,
            exploration_cost=exploration_cost / baseline_cost,
            audit_cost=audit_cost / baseline_cost,
            final_score_change=fmean(map(final.differences.__getitem__, test_rows)),
            final_saving=1 - fmean(map(final.costs.__getitem__, test_rows)) / test_baseline_cost,
        )

    @cached_property
    def _oracle_saving(self) -> float:
        """The saving of the cheapest adequate model or cascade."""
        costs = {model: fmean(self._get_column(model).costs) for model in self._results.scores}
        lowest_cost = min(cost for model, cost in costs.items() if self._is_adequate(self._get_column(model)))
        has_answers = any(answer is not None for answers in self._results.answers.values() for answer in answers)
        if self._settings.cascades and has_answers:
            for first, second, third in permutations(sorted(costs, key=costs.__getitem__), 3):
                if costs[first] <= costs[second] <= costs[third] and costs[first] + costs[second] < lowest_cost:
                    column = self._build_column((first, second, third))
                    if self._is_adequate(column):
                        lowest_cost = min(lowest_cost, fmean(column.costs))
        return 1 - lowest_cost / self._anchor_cost

    def _is_adequate(self, column: _Column) -> bool:
        return fmean(column.differences) >= -self._settings.max_score_loss - _ROUNDING_TOLERANCE

    def _draw_audit_interval(self, generator: random.Random) -> int:
        """Return the number of calls before the next sampled one, which is geometrically distributed."""
        rate = self._settings.audit_rate
        if not 0 < rate < 1:
            return 0 if rate else self._options.calls
        return int(generator.expovariate(-math.log1p(-rate)))

    def _get_column(self, candidate: str | Members) -> _Column:
        if candidate not in self._columns:
            self._columns[candidate] = self._build_column(candidate)
        return self._columns[candidate]

    def _build_column(self, candidate: str | Members) -> _Column:
        column = _Column([], [], [])
        for row in self._rows:
            anchor = row[self._results.anchor]
            grade = _find_served_grade(candidate, row) or anchor
            column.scores.append(grade.score)
            column.differences.append(grade.score - anchor.score)
            column.costs.append(grade.cost)
        return column

    def _simulate_round(
        self, row_index: int, served_model: str, served: str | Members, models: list[str], generator: random.Random
    ) -> tuple[RoundResult, float]:
        """Return the grades on one row, and the cost of the round's probes, baseline and judge."""
        anchor, row = self._results.anchor, self._rows[row_index]
        recorded = {
            model: _find_served_grade(served, row) if model == served_model else row.get(model)
            for model in (anchor, *models)
        }
        completions = {model: grade for model, grade in recorded.items() if grade}
        probe_cost = sum([grade.cost for model, grade in completions.items() if model != served_model])
        answer_keys = {model: model if grade.answer is None else grade.answer for model, grade in completions.items()}
        is_wrong = {key: generator.random() < self._options.judge_error for key in dict.fromkeys(answer_keys.values())}
        needs_judge = len(is_wrong) > 1 or len(completions) == 1
        judge_cost = JUDGE_COST_RATIO * self._anchor_cost * len(is_wrong) if needs_judge else 0.0
        for model, grade in completions.items():
            if not needs_judge:
                recorded[model] = Grade(1, grade.cost, "", grade.answer)
            elif is_wrong[answer_keys[model]]:
                recorded[model] = Grade(1 - grade.score, grade.cost, "", grade.answer)
        return RoundResult(0, recorded.pop(anchor), recorded, judge_cost), probe_cost + judge_cost


def _get_serving_candidate(step: StepState) -> str | Members:
    evidence = step.candidates.get(step.serving_model)
    return (evidence and evidence.members) or step.serving_model


def _find_served_grade(candidate: str | Members, row: dict[str, Grade]) -> Grade | None:
    """Return the recorded result of `candidate` on `row`, or None if one of its models has none."""
    if isinstance(candidate, str):
        return row.get(candidate)
    if (derived := derive_grade(candidate, row)) is None:
        return None
    grade, agreed = derived
    return Grade(grade.score, grade.cost, "", row[candidate[0 if agreed else 2]].answer)


def _report_outcomes(machine: StateMachine, model: str, scores: list[float]) -> None:
    """Report `scores` for the latest calls that `model` served."""
    if evidence := machine.get_evidence(model):
        first_number = evidence.call_count - len(scores) + 1
        machine.record_outcomes(
            model, [OutcomeReport(score, number) for number, score in enumerate(scores, first_number)]
        )


def replay_steps(
    steps: Sequence[StepResults],
    settings: LearningSettings,
    options: ReplayOptions,
    *,
    trials: int,
    seed: int = 0,
    on_trial: Callable[[], None] = lambda: None,
) -> dict[str, ReplayMetrics]:
    """Return each step's mean metrics. A trial's draws depend only on `seed`, the step's name and the trial's index."""
    means = {}
    for results in steps:
        step = StepReplay(results, settings, options)
        metrics = []
        for trial_index in range(trials):
            metrics.append(step.run_trial(f"{seed}/{results.name}/{trial_index}"))
            on_trial()
        means[results.name] = ReplayMetrics.compute_mean(metrics)
    return means
