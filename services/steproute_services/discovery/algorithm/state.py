"""The state machine's state, settings and inputs. Each `field(name=...)` is a stored JSON key."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from msgspec import Struct, field

from steproute_services.discovery.algorithm.audits import DEFAULT_AUDIT_RATE, TrafficProfile
from steproute_services.discovery.algorithm.betting import Histogram
from steproute_services.discovery.algorithm.outcomes import OutcomeSeries
from steproute_services.discovery.algorithm.sequential_tests import Counts

DEFAULT_MAX_SCORE_LOSS = 0.03
DEFAULT_MATCH_RATE = 0.9  # for settling and for detecting a regression, unless the user sets a rate
RECURRING_CALLS = 5  # the gate tests a step only after this many calls
RECURRING_CALLS_IN_ONE_RUN = 200


class ModelStatus(StrEnum):
    """The quality gate's decision on one model at one step."""

    UNDECIDED = "undecided"
    CONFIRMED = "confirmed"
    FAILED = "failed"
    DEMOTED = "demoted"


class EliminationReason(StrEnum):
    """Why a candidate was eliminated from the search."""

    NONE = ""
    GRADE = "grade"
    COST = "cost"
    OUTAGE = "outage"


@dataclass(frozen=True, slots=True)
class LearningSettings:
    """An agent's settings for the search and the quality gate."""

    rounds: int = 3
    match_rate: float = 0.0
    """A match rate that must hold in addition to `max_score_loss`; 0 for none."""
    confirm: bool = True
    audit_rate: float = DEFAULT_AUDIT_RATE
    max_score_loss: float = DEFAULT_MAX_SCORE_LOSS
    cascades: bool = True


class Grade(Struct, frozen=True, gc=False, array_like=True):
    """The judge's score of one completion. `cost` may be in any unit, as only ratios are used."""

    score: float
    cost: float
    version: str = ""
    answer: int | None = None
    """Equal for the completions of one round that agree; None for a completion that agrees with no other."""


@dataclass(frozen=True, slots=True)
class RoundResult:
    """One prompt's grades. None marks an unavailable model; `anchor` is None if the round gave no evidence."""

    epoch: int
    anchor: Grade | None
    grades: Mapping[str, Grade | None]
    judge_cost: float = 0
    no_response: bool = False
    """No candidate responded, so the judge was not called."""
    allows_cascades: bool = True
    """Whether a cascade could have served the round's call."""


class ObservationSeries(Struct):
    """Counts of all observations, and of those since the CUSUM statistic was last zero."""

    counts: Counts = field(name="seen", default_factory=Counts)
    cusum_counts: Counts = field(name="slump", default_factory=Counts)


class ModelEvidence(Struct):
    """The evidence on one candidate at one step: a model, a model at a thinking budget, or a cascade."""

    price_digest: str = field(name="price", default="")
    """Detects a change in the model's prices."""
    status: ModelStatus = field(name="standing", default=ModelStatus.UNDECIDED)
    versions: list[str] = field(name="versions", default_factory=list)
    generation: int = field(name="generation", default=0)
    """Incremented when a new version of the model invalidates the evidence."""

    judged: ObservationSeries = field(name="judged", default_factory=ObservationSeries)
    reported: ObservationSeries = field(name="reported", default_factory=ObservationSeries)
    checked: ObservationSeries = field(name="checked", default_factory=ObservationSeries)
    score: float = field(name="score", default=0)
    anchor_score: float = field(name="anchor_score", default=0)

    cost: float = field(name="cost", default=0)
    anchor_cost: float = field(name="anchor_cost", default=0)
    max_round_cost: float = field(name="dearest_round", default=0)
    priced_rounds: int = field(name="priced_rounds", default=0)

    in_search: bool = field(name="racing", default=False)
    search_rounds: int = field(name="race_rounds", default=0)
    elimination_reason: EliminationReason = field(name="exit", default=EliminationReason.NONE)
    outage_count: int = field(name="outages", default=0)
    cooldown_until: int = field(name="rests_until", default=0)
    """After an outage, the step's `call_count` at which the model may be probed again."""

    model: str = field(name="model", default="")
    """The candidate's model; for a cascade, the third member."""
    thinking: str = field(name="thinking", default="")
    """The candidate's thinking budget; empty for the call's default."""
    members: tuple[str, str, str] | None = field(name="members", default=None)
    """For a cascade, the two models that are called in parallel, and the one that serves if they disagree."""
    compared_rounds: int = field(name="compared_rounds", default=0)
    agreed_rounds: int = field(name="agreed_rounds", default=0)

    differences: Histogram = field(name="differences", default_factory=Histogram)
    """The candidate's score less the anchor's, in each judged round."""
    outcomes: OutcomeSeries = field(name="outcomes", default_factory=OutcomeSeries)
    triggered_audits: int = field(name="triggered_audits", default=0)
    """The remaining audits that a change in the step's traffic or the model's version has caused."""
    needs_retest: bool = field(name="needs_retest", default=False)
    """Confirmed by match rate alone. It keeps that status while `max_score_loss` is tested."""

    @property
    def is_excluded(self) -> bool:
        return self.status in (ModelStatus.FAILED, ModelStatus.DEMOTED)

    @property
    def call_count(self) -> int:
        """The number of calls that the candidate has served in this `generation`."""
        return self.checked.counts.total

    @property
    def agreement_rate(self) -> float | None:
        """The share of rounds in which a cascade's members agreed; None if unmeasured or not a cascade."""
        return self.agreed_rounds / self.compared_rounds if self.compared_rounds else None

    @property
    def mean_cost(self) -> float:
        return self.cost / self.priced_rounds if self.priced_rounds else 0.0

    @property
    def relative_cost(self) -> float:
        """Measured cost as a fraction of the anchor's on the same prompts; 1 until it has been measured."""
        return self.cost / self.anchor_cost if self.anchor_cost else 1.0

    def add_grade(self, grade: Grade, anchor: Grade) -> None:
        """Add one round's scores and costs."""
        self.outage_count = self.cooldown_until = 0
        self.score += grade.score
        self.anchor_score += anchor.score
        self.cost += grade.cost
        self.anchor_cost += anchor.cost
        self.max_round_cost = max(self.max_round_cost, grade.cost)
        self.priced_rounds += 1
        self.differences.add_value(grade.score - anchor.score)
        self.judged.counts.add_observations(grade.score >= anchor.score)

    def reset_costs(self) -> None:
        self.cost = self.anchor_cost = self.max_round_cost = self.priced_rounds = 0

    def reset_quality(self) -> None:
        """Discard the status, scores and observations, and start a new `generation`."""
        self.generation += 1
        self.status = ModelStatus.UNDECIDED
        self.score = self.anchor_score = 0
        self.judged = ObservationSeries()
        self.reported = ObservationSeries()
        self.checked = ObservationSeries()
        self.differences, self.outcomes = Histogram(), OutcomeSeries()


class StepState(Struct):
    """One step's learned state. Time is measured in `call_count`, never by a clock."""

    anchor: str = field(name="anchor")
    discovering: bool = field(name="discovering", default=True)
    epoch: int = field(name="epoch", default=0)
    """Incremented by each reset or anchor change, so that rounds started earlier are ignored."""
    call_count: int = field(name="calls", default=0)
    single_run_id: str = field(name="only_run", default="")
    """Set while an inferred step has occurred in only this run, as its system prompt may never recur."""
    min_score: float = field(name="min_score", default=0)
    applied_threshold: float = field(name="decided_at_bar", default=0)

    anchor_evidence: ModelEvidence = field(name="reference", default_factory=ModelEvidence)
    judge_cost: float = field(name="judge_cost", default=0)
    candidates: dict[str, ModelEvidence] = field(name="pairs", default_factory=dict)

    settled: bool = field(name="settled", default=False)
    selected_model: str = field(name="pick", default="")
    """The model that the search has selected; empty while the anchor serves."""
    pinned_model: str = field(name="pinned", default="")
    outcomes_until: int = field(name="outcomes_until", default=0)
    """The `call_count` up to which reported outcomes replace the judge."""
    kind_downgrade_matched: bool | None = field(name="kind_held", default=None)
    """Whether the first downgrade that `step.kind` caused matched the anchor; None until it is graded."""

    applied_max_score_loss: float | None = field(name="applied_max_score_loss", default=None)
    """None in state that the first release stored."""
    challengers: list[str] = field(name="challengers", default_factory=list)
    """The undecided candidates that are tested after the search."""
    round_count: int = field(name="round_count", default=0)
    history: list[dict[str, Grade]] = field(name="history", default_factory=list)
    """The grades of each round since the search started, from which cascades are proposed."""
    history_closed: bool = field(name="history_closed", default=False)
    traffic: TrafficProfile = field(name="traffic", default_factory=TrafficProfile)

    @property
    def serving_model(self) -> str:
        return self.pinned_model or self.selected_model or self.anchor

    @property
    def is_recurring(self) -> bool:
        return self.call_count >= (RECURRING_CALLS_IN_ONE_RUN if self.single_run_id else RECURRING_CALLS)

    @property
    def is_searching(self) -> bool:
        return self.discovering and (not self.settled or self.has_candidates_in_search)

    @property
    def has_candidates_in_search(self) -> bool:
        return any(evidence.in_search for evidence in self.candidates.values())

    def is_in_cooldown(self, evidence: ModelEvidence) -> bool:
        return self.call_count < evidence.cooldown_until
