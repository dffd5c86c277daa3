"""Measures the accuracy of the local classifier on labelled prompts."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from statistics import median
from time import perf_counter_ns

from steproute_services.classification.labelling import label_by_rules
from steproute_services.classification.prompt_files import LabelledPrompt
from steproute_services.classification.steps.model import CLASSES, HIGH_RISK, LOW_RISK, NONE
from steproute_services.common.enum_codec import STEP_CLASS


class Scores:
    """Accuracy metrics for (true, predicted) step class pairs. Each is a fraction, or None if no row applies."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        self._pairs = Counter(pairs)

    def count(self, true: Iterable[str] = CLASSES, predicted: Iterable[str] = CLASSES) -> int:
        """Return the number of rows with a true class in `true` and a predicted class in `predicted`."""
        return sum(self._pairs[true_class, predicted_class] for true_class in true for predicted_class in predicted)

    def compute_precision(self, step_class: str) -> float | None:
        return _divide_or_none(self.count([step_class], [step_class]), self.count(predicted=[step_class]))

    def compute_recall(self, step_class: str) -> float | None:
        return _divide_or_none(self.count([step_class], [step_class]), self.count([step_class]))

    def compute_f1(self, step_class: str) -> float | None:
        denominator = self.count([step_class]) + self.count(predicted=[step_class])
        return _divide_or_none(2 * self.count([step_class], [step_class]), denominator)

    @property
    def macro_f1(self) -> float | None:
        """The mean F1 of the classes that occur among the true labels, `none` included."""
        f1_scores = [self.compute_f1(step_class) or 0.0 for step_class in CLASSES if self.count([step_class])]
        return _divide_or_none(sum(f1_scores), len(f1_scores))

    @property
    def high_risk_as_low_risk_rate(self) -> float | None:
        """The share of high-risk steps that were predicted as a low-risk class."""
        return _divide_or_none(self.count(HIGH_RISK, LOW_RISK), self.count(HIGH_RISK))

    @property
    def low_risk_recall(self) -> float | None:
        """The share of low-risk steps whose exact class was predicted."""
        return _divide_or_none(
            sum(self.count([step_class], [step_class]) for step_class in LOW_RISK), self.count(LOW_RISK)
        )

    def compute_class_metrics(self) -> dict[str, dict[str, float | None]]:
        return {
            name: {
                "precision": self.compute_precision(name),
                "recall": self.compute_recall(name),
                "f1": self.compute_f1(name),
            }
            for name in CLASSES
        }

    def compute_summary_metrics(self) -> dict[str, float | None]:
        return {
            "macro_f1": self.macro_f1,
            "load_bearing_given_low_risk": self.high_risk_as_low_risk_rate,
            "low_risk_found": self.low_risk_recall,
        }


@dataclass(frozen=True)
class EvaluationReport:
    scores: Scores
    sources: dict[str, Scores]
    task_type_accuracy: float | None
    median_microseconds: float

    def as_dict(self) -> dict[str, object]:
        return {
            "prompts": self.scores.count(),
            **self.scores.compute_summary_metrics(),
            "task_type_accuracy": self.task_type_accuracy,
            "median_microseconds": self.median_microseconds,
            "classes": self.scores.compute_class_metrics(),
            "sources": {
                name: {"prompts": scores.count(), **scores.compute_summary_metrics()}
                for name, scores in self.sources.items()
            },
        }


def evaluate_classifier(prompts: Sequence[LabelledPrompt]) -> EvaluationReport:
    """Label each prompt without the classifier model, and return the accuracy and the median duration."""
    pairs: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
    task_type_matches, durations_ns = [], []
    for prompt in prompts:
        start = perf_counter_ns()
        labels = label_by_rules(prompt.to_sample())
        durations_ns.append(perf_counter_ns() - start)
        pairs[prompt.source].append((prompt.step_class, STEP_CLASS.names[labels.step_class] or NONE))
        if prompt.task_type:
            task_type_matches.append(labels.task_type == prompt.task_type)
    return EvaluationReport(
        Scores(chain(*pairs.values())),
        {source: Scores(pairs[source]) for source in sorted(pairs)},
        _divide_or_none(sum(task_type_matches), len(task_type_matches)),
        median(durations_ns) / 1000,
    )


def _divide_or_none(numerator: float, denominator: int) -> float | None:
    return numerator / denominator if denominator else None
