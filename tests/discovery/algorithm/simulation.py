"""A simulated step that drives the state machine."""

import random

from steproute_services.discovery.algorithm.cascades import derive_grade
from steproute_services.discovery.algorithm.outcomes import OutcomeReport
from steproute_services.discovery.algorithm.state import Grade, LearningSettings, ModelStatus, RoundResult, StepState
from steproute_services.discovery.algorithm.state_machine import StateMachine


class Simulation:
    """A step whose models have a true success rate and a cost. The anchor, `big`, costs 1 and is always correct.

    With `has_answers`, correct completions agree with each other, and wrong ones with none.
    """

    def __init__(self, learning_settings=None, seed=0, discovering=True, has_answers=False, **models):
        self.models, self.unavailable, self.versions, self.has_answers = models, set(), {}, has_answers
        self.random = random.Random(seed)
        self.machine = StateMachine(StepState("big", discovering), learning_settings or LearningSettings())
        self.planned_rounds = []
        self.update_models()

    @property
    def step(self):
        return self.machine.step

    def update_models(self, **changed):
        self.models |= changed
        self.machine.update_candidates({name: str(cost) for name, (_, cost) in self.models.items()})

    def draw_grade(self, model):
        if members := model in self.step.candidates and self.step.candidates[model].members:
            return derive_grade(members, {member: self.draw_grade(member) for member in members})[0]
        rate, cost = self.models.get(model, (1, 1))
        is_correct = self.random.random() < rate
        answer = 0 if is_correct and self.has_answers else None
        grade = Grade(float(is_correct), cost, self.versions.get(model, "v1"), answer)
        return None if model in self.unavailable else grade

    def serve_calls(self, count=1, *, outcomes=False, served=None):
        for _ in range(count):
            model = served or self.step.serving_model
            self.machine.record_calls(model, version=self.versions.get(model, "v1"))
            plan = self.machine.plan_round(model, self.random.random())
            if plan is not None:
                self.planned_rounds.append(plan)
                grades = {name: self.draw_grade(name) for name in plan}
                self.machine.record_round(
                    RoundResult(self.step.epoch, self.draw_grade("big"), grades, 0.25 * (len(plan) + 1))
                )
            if outcomes:
                self.report_outcome(model, self.draw_grade(model).score)
        return self

    def report_outcome(self, model, score, **fields):
        self.machine.record_outcomes(model, [OutcomeReport(score, **fields)])

    def count_calls_until_replaced(self, limit, **options):
        """Return the number of calls that the serving model serves before another does, or `limit`."""
        model = self.step.serving_model
        return next((n for n in range(1, limit) if self.serve_calls(**options).step.serving_model != model), limit)

    def get_status(self, model):
        return self.step.candidates[model].status


def simulate_confirmed(learning_settings=None, seed=0):
    simulation = Simulation(learning_settings, seed, small=(1, 0.1)).serve_calls(160)
    assert simulation.get_status("small") is ModelStatus.CONFIRMED
    simulation.planned_rounds.clear()
    return simulation
