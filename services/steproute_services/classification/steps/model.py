"""A linear model with attention: each sentence scores the classes, weighted by how instruction-like it is."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files
from math import exp
from struct import Struct
from typing import NamedTuple, Self

from steproute_services.classification.steps.lexicon import QUESTION_TOKENS, TOKEN_NAMES, VERB_TOKENS
from steproute_services.classification.steps.sentences import (
    CONTEXTS,
    POSITIONS,
    Feature,
    extract_sentences,
    get_first_token_features,
    get_previous_sentence_features,
)
from steproute_services.common import labels
from steproute_services.common.enum_codec import STEP_CLASS

NONE = "none"
PLANNER, CODER, CRITIC = "planner", "coder", "critic"
FORMATTER, SUMMARISER, EXTRACTOR = "tool-arg-formatter", "summariser", "extractor"
CLASSES = (NONE, PLANNER, CODER, CRITIC, FORMATTER, SUMMARISER, EXTRACTOR)
HIGH_RISK = frozenset(name for name in CLASSES if STEP_CLASS.values.get(name) in labels.HIGH_RISK)
LOW_RISK = frozenset(name for name in CLASSES if STEP_CLASS.values.get(name) in labels.LOW_RISK)

# Scores are additive, so three words about extraction would outweigh one about Python. These words block that.
_RISK_KEYWORDS = frozenset(
    map(TOKEN_NAMES.index, ("python", "react", "def", "programmer", "planner", "evaluator", "rubric"))
)

MAX_ATTENTION = 15.0
WEIGHT_SCALE = 100
"""Weights are stored as integer hundredths."""
NONE_BIAS = 3.0
"""The `none` score of a virtual sentence with attention 1. It dominates if no real sentence is instruction-like."""

# A feature's eight weights (attention, then the classes) are packed into one integer, 64 bits each, so that one
# addition adds all eight. The offset keeps every lane positive when it is read back.
_LANE_BITS = 64
_LANE_OFFSET = 1 << 62
_LANES = Struct(f"<8x{len(CLASSES)}Q")
_ATTENTION_MASK = (1 << 24) - 1
_ATTENTION_OFFSET = 1 << 23
_PACKED_OFFSETS = sum(_LANE_OFFSET << _LANE_BITS * lane for lane in range(len(CLASSES) + 1))
_ATTENTION_UNIT = 256


class Prediction(NamedTuple):
    """The step class predicted for one text."""

    step_class: str
    confidence: float
    """The probability of `step_class`."""
    high_risk_probability: float
    """The total probability of the three high-risk classes."""
    risk_keyword_share: float = 0.0
    """The share of attention on sentences with a word that seldom belongs in a low-risk instruction."""
    high_risk_class: str = CODER
    """The most probable of the three high-risk classes."""


class StepModel:
    def __init__(self, weights: Mapping[Feature, Sequence[int]]) -> None:
        packed = {
            feature: sum(weight << _LANE_BITS * lane for lane, weight in enumerate(row))
            for feature, row in weights.items()
        }
        tokens = {name: token for token, name in enumerate(TOKEN_NAMES)}
        pairs: defaultdict[str, dict[int, int]] = defaultdict(dict)
        for feature, weight in packed.items():
            if isinstance(feature, tuple):
                pairs[feature[0]][tokens[feature[1]]] = weight

        def sum_weights(features: Iterable[Feature]) -> int:
            return sum(packed.get(feature, 0) for feature in features)

        def add_pair_weights(row: list[int], first: str) -> list[int]:
            row = row.copy()
            for token, weight in pairs[first].items():
                row[token] += weight
            return row

        self._position_weights = [sum_weights([position]) for position in POSITIONS]
        self._first_token_weights = [sum_weights(get_first_token_features(token)) for token in tokens.values()]
        self._previous_sentence_weights = [
            sum_weights(get_previous_sentence_features(token)) for token in tokens.values()
        ]
        self._zero_weights = [0] * len(TOKEN_NAMES)
        self._bigram_weights = [add_pair_weights(self._zero_weights, name) for name in TOKEN_NAMES]
        # Every token's weight per context: conditioned on the sentence's first token until its first verb, then on it.
        self._weights_before_verb: list[list[list[int]]] = []
        self._weights_after_verb: list[list[list[int]]] = []
        for context in CONTEXTS:
            unigram_weights = add_pair_weights([sum_weights([name]) for name in TOKEN_NAMES], f"@{context}")
            verbless_weights = add_pair_weights(unigram_weights, "!")
            self._weights_after_verb.append(
                [add_pair_weights(unigram_weights, f"!{name}") for name in TOKEN_NAMES[: VERB_TOKENS.stop]]
            )
            self._weights_before_verb.append(
                [
                    add_pair_weights(verbless_weights, f"!{name}") if token in QUESTION_TOKENS else verbless_weights
                    for name, token in tokens.items()
                ]
            )

    @classmethod
    def load_default(cls) -> Self:
        """Load the packaged `weights.tsv`: per line, a unigram or bigram feature, its attention and class weights."""
        weights: dict[Feature, list[int]] = {}
        for line in files(__package__).joinpath("weights.tsv").read_text("utf-8").splitlines()[1:]:
            name, *row = line.split("\t")
            first, space, second = name.partition(" ")
            weights[(first, second) if space else first] = [*map(int, row)]
        return cls(weights)

    def predict(self, text: str) -> Prediction:
        scores, attention, risk_attention, previous_token = _PACKED_OFFSETS, _ATTENTION_UNIT, 0, 0
        bigram_weights = self._bigram_weights
        for context, position, first_token, tokens in extract_sentences(text):
            packed = (
                self._position_weights[position]
                + self._first_token_weights[first_token]
                + self._previous_sentence_weights[previous_token]
            )
            token_weights, next_weights, verb_limit = (
                self._weights_before_verb[context][first_token],
                self._zero_weights,
                VERB_TOKENS.stop,
            )
            for token in tokens:
                packed += token_weights[token] + next_weights[token]
                next_weights = bigram_weights[token]
                if token < verb_limit:
                    token_weights, verb_limit = self._weights_after_verb[context][token], 0
            attention_logit = ((packed & _ATTENTION_MASK ^ _ATTENTION_OFFSET) - _ATTENTION_OFFSET) / WEIGHT_SCALE
            sentence_attention = int(
                _ATTENTION_UNIT * exp(attention_logit if attention_logit < MAX_ATTENTION else MAX_ATTENTION)
            )
            scores += packed * sentence_attention
            attention += sentence_attention
            if not _RISK_KEYWORDS.isdisjoint(tokens):
                risk_attention += sentence_attention
            previous_token = first_token
        divisor = attention * WEIGHT_SCALE
        odds = [exp((lane - _LANE_OFFSET) / divisor) for lane in _LANES.unpack(scores.to_bytes(_LANES.size, "little"))]
        odds[0] *= exp(NONE_BIAS * _ATTENTION_UNIT / attention)
        total, best = sum(odds), max(odds)
        high_risk_odds = odds[1:4]
        return Prediction(
            CLASSES[odds.index(best)],
            best / total,
            sum(high_risk_odds) / total,
            risk_attention / attention,
            CLASSES[odds.index(max(high_risk_odds), 1)],
        )
