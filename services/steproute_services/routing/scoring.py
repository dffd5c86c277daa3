"""Scores and ranks models by cost, latency and quality."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from statistics import median

from steproute.admin.v1.config_pb2 import FOCUS_COST, FOCUS_QUALITY, Focus, Workspace
from steproute.common.v1 import labels_pb2 as pb
from steproute_services.routing.candidates import Candidate

_NAMED_WEIGHTS = {
    pb.STRATEGY_COST: pb.Weights(cost=0.7, latency=0.1, quality=0.2),
    pb.STRATEGY_LATENCY: pb.Weights(cost=0.1, latency=0.7, quality=0.2),
    pb.STRATEGY_QUALITY: pb.Weights(cost=0.1, latency=0.1, quality=0.8),
}
DEFAULT_LATENCY_MS = {pb.TIER_SIMPLE: 1000, pb.TIER_MEDIUM: 2000, pb.TIER_COMPLEX: 4000}
# Added to every latency, so that an imperceptible difference does not change the ranking.
LATENCY_OFFSET_MS = 100


@dataclass(slots=True)
class ScoredCandidate:
    """A candidate with its weighted `score` and the three unweighted components."""

    score: float
    cost_score: float
    latency_score: float
    quality_score: float
    candidate: Candidate


def get_weights(config: Workspace, strategy: pb.Strategy.ValueType) -> pb.Weights:
    """Return the weights of a named `strategy`, or else the workspace's."""
    return _NAMED_WEIGHTS.get(strategy, config.weights)


class Scorer:
    def __init__(
        self,
        weights: pb.Weights,
        input_tokens: int,
        output_tokens: int,
        latency_ms: Mapping[str, int],
        quality_by_model: Mapping[str, float],
    ) -> None:
        self.weights = weights
        self._input_tokens = input_tokens
        self._output_tokens = output_tokens
        self._latency_ms = latency_ms
        self._quality_by_model = quality_by_model

    def rank(self, pool: Sequence[Candidate], focus: Focus.ValueType | None = None) -> list[ScoredCandidate]:
        """Return `pool` scored and stably sorted, best first. `cost_score` is the pool's minimum cost / the cost."""
        if not pool:
            return []
        costs, latencies = self._estimate_costs(pool), self._estimate_latencies(pool)
        min_cost, min_latency, quality_by_model = min(costs), min(latencies), self._quality_by_model
        cost_weight, latency_weight, quality_weight = self.weights.cost, self.weights.latency, self.weights.quality
        ranked = []
        for candidate, cost, latency in zip(pool, costs, latencies, strict=True):
            cost_score = min_cost / cost if candidate.is_priced else 0.0
            latency_score = min_latency / latency
            quality_score = (
                quality_by_model.get(candidate.name, candidate.quality) if quality_by_model else candidate.quality
            )
            score = cost_weight * cost_score + latency_weight * latency_score + quality_weight * quality_score
            ranked.append(ScoredCandidate(score, cost_score, latency_score, quality_score, candidate))
        ranked.sort(key=attrgetter("score"), reverse=True)
        if focus == FOCUS_COST:
            ranked.sort(key=attrgetter("cost_score"), reverse=True)
        elif focus == FOCUS_QUALITY:
            # Between models of equal quality, the more expensive is assumed to be the premium one.
            ranked.sort(key=lambda scored: (-scored.quality_score, scored.cost_score or math.inf))
        return ranked

    def _estimate_costs(self, pool: Sequence[Candidate]) -> list[float]:
        """Return each candidate's predicted cost plus 1, to avoid division by zero; infinite if unpriced."""
        input_tokens, output_tokens, costs = self._input_tokens, self._output_tokens, []
        for candidate in pool:
            if input_tokens <= candidate.long_context_threshold:
                costs.append(
                    input_tokens * candidate.input_rate + output_tokens * candidate.output_rate + 1.0
                    if candidate.is_priced
                    else math.inf
                )
            else:
                input_rate, output_rate = candidate.get_rates(input_tokens)
                costs.append(input_tokens * input_rate + output_tokens * output_rate + 1.0)
        return costs

    def _estimate_latencies(self, pool: Sequence[Candidate]) -> list[float]:
        """Return each candidate's latency; if unobserved, the lower of the pool's median and its tier's default."""
        observed_latencies = [self._latency_ms.get(candidate.name) for candidate in pool]
        known_latencies = [latency for latency in observed_latencies if latency is not None]
        median_latency = median(known_latencies) if known_latencies else math.inf
        default_by_tier = {tier: min(latency, median_latency) for tier, latency in DEFAULT_LATENCY_MS.items()}
        return [
            LATENCY_OFFSET_MS + (default_by_tier[candidate.tier] if latency is None else latency)
            for candidate, latency in zip(pool, observed_latencies, strict=True)
        ]
