"""Fits the attention model of `steps.model` by gradient descent."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import log_softmax

from steproute_services.classification.steps.lexicon import STOP_TOKENS, TOKEN_NAMES
from steproute_services.classification.steps.model import CLASSES, MAX_ATTENTION, NONE, NONE_BIAS, WEIGHT_SCALE
from steproute_services.classification.steps.sentences import CONTEXTS, Feature, extract_text_features
from steproute_services.classification.training.priors import build_prior_scores

FloatArray = NDArray[np.float64]

_MIN_GROUPS = 3
_ITERATIONS = 80
_MIN_ABS_WEIGHT = 8
_PRIOR_WORD_PENALTY = 1.5
_WORD_PENALTY = 4.0
_PAIR_PENALTY = 1.5
_CONTEXT_PENALTY = 3.0
_STOP_WORD_PENALTY = 10.0
_POSITION_PENALTY = 20.0
_ATTENTION_PENALTY = 4.0
_POSITION_ATTENTION_PENALTY = 0.1
_ATTENTION_PER_SCORE = 0.4
# Unfamiliar wording already drifts towards `none`, so its examples count for less.
_NONE_WEIGHT = 0.6
_PRIOR_SCORES = build_prior_scores()
_STOP_FEATURES = {*(f"@{context}" for context in CONTEXTS), *(TOKEN_NAMES[token] for token in STOP_TOKENS)}


class Example(NamedTuple):
    text: str
    step_class: str
    group: str
    """Examples made from one template. A feature must occur in several groups to be learned."""
    weight: float


def _get_prior_weights(feature: Feature) -> list[float]:
    """Return the prior attention weight of `feature`, followed by its prior weight for each class."""
    scores = _PRIOR_SCORES.get(feature, {})
    return [_ATTENTION_PER_SCORE * max(scores.values(), default=0)] + [scores.get(name, 0) for name in CLASSES]


def _get_penalties(feature: Feature) -> list[float]:
    """Return the L2 penalty that pulls each weight of `feature` to its prior: attention first, then each class.

    Position features are nearly free to affect attention, but not the class.
    """
    if isinstance(feature, tuple) and feature[0] == "@after":
        return [_ATTENTION_PENALTY] + [_POSITION_PENALTY] * len(CLASSES)
    if _STOP_FEATURES.issuperset((feature,) if isinstance(feature, str) else feature):
        return [_ATTENTION_PENALTY] + [_STOP_WORD_PENALTY] * len(CLASSES)
    if isinstance(feature, tuple) and feature[0].startswith("@"):
        return [_ATTENTION_PENALTY] + [_CONTEXT_PENALTY] * len(CLASSES)
    if isinstance(feature, tuple):
        return [_ATTENTION_PENALTY] + [_PAIR_PENALTY] * len(CLASSES)
    if feature.startswith("@"):
        return [_POSITION_ATTENTION_PENALTY] + [_POSITION_PENALTY] * len(CLASSES)
    scores = _PRIOR_SCORES.get(feature, {})
    return [_ATTENTION_PENALTY] + [_PRIOR_WORD_PENALTY if name in scores else _WORD_PENALTY for name in CLASSES]


def fit_weights(examples: Sequence[Example]) -> dict[Feature, list[int]]:
    """Return each feature's attention and class weights, in the form that `StepModel` takes."""
    rows = [
        (index, features) for index, example in enumerate(examples) for features in extract_text_features(example.text)
    ]
    groups: defaultdict[Feature, set[str]] = defaultdict(set)
    for index, features in rows:
        for feature in features:
            groups[feature].add(examples[index].group)
    selected_features = dict.fromkeys(
        [*_PRIOR_SCORES, *(feature for feature in groups if len(groups[feature]) >= _MIN_GROUPS)]
    )
    columns = {feature: column for column, feature in enumerate(selected_features)}
    cells = [(row, columns[f]) for row, (_, features) in enumerate(rows) for f in features if f in columns]
    counts = csr_array((np.ones(len(cells)), tuple(np.array(cells).T)), shape=(len(rows), len(columns)))
    example_indices = np.array([index for index, _ in rows])
    pooling = csr_array((np.ones(len(rows)), (example_indices, np.arange(len(rows)))), shape=(len(examples), len(rows)))
    targets = np.eye(len(CLASSES))[[CLASSES.index(example.step_class) for example in examples]]
    example_weights = np.array([[item.weight * (_NONE_WEIGHT if item.step_class == NONE else 1)] for item in examples])
    penalty = np.array([_get_penalties(feature) for feature in columns])
    prior = np.array([_get_prior_weights(feature) for feature in columns])
    none_bias = NONE_BIAS * np.eye(len(CLASSES))[0]

    def compute_loss_and_gradient(flat: FloatArray) -> tuple[float, FloatArray]:
        weights = flat.reshape(penalty.shape)
        scores = counts @ weights
        attention, class_scores = np.exp(np.minimum(scores[:, :1], MAX_ATTENTION)), scores[:, 1:]
        total = pooling @ attention + 1
        logits = (pooling @ (attention * class_scores) + none_bias) / total
        log_odds = log_softmax(logits, axis=1)
        score_gradient = (example_weights * (np.exp(log_odds) - targets) / total)[example_indices] * attention
        attention_gradient = (score_gradient * (class_scores - logits[example_indices])).sum(axis=1, keepdims=True)
        loss = (penalty * (weights - prior) ** 2).sum() / 2 - (example_weights * targets * log_odds).sum()
        return loss, (counts.T @ np.hstack([attention_gradient, score_gradient]) + penalty * (weights - prior)).ravel()

    result = minimize(
        compute_loss_and_gradient, prior.ravel(), jac=True, method="L-BFGS-B", options={"maxiter": _ITERATIONS}
    )
    rounded = np.rint(result.x.reshape(penalty.shape) * WEIGHT_SCALE).astype(int)
    return {
        feature: row.tolist()
        for feature, row in zip(columns, rounded, strict=True)
        if abs(row).max() >= _MIN_ABS_WEIGHT
    }
