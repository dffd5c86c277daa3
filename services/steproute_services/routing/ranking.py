"""Orders the matching models: the first choice, the rest of its pool, then higher tiers."""

from collections.abc import Sequence
from typing import NamedTuple

from steproute.admin.v1.config_pb2 import FOCUS_COST, FOCUS_QUALITY, Alias, Focus
from steproute.common.v1.labels_pb2 import TIER_COMPLEX, TIER_MEDIUM, TIER_SIMPLE, Tier
from steproute_services.routing.candidates import Candidate
from steproute_services.routing.scoring import ScoredCandidate, Scorer

TIERS = (TIER_SIMPLE, TIER_MEDIUM, TIER_COMPLEX)
MAX_CHAIN_LENGTH = 16
# So that a provider's outage cannot use up the chain before it reaches the next tier.
MAX_FROM_ONE_POOL = 8


class Ranking(NamedTuple):
    pool: list[ScoredCandidate]
    """The ranked candidates that the first choice comes from; empty if nothing matches."""
    higher_tiers: list[ScoredCandidate]
    tier: Tier.ValueType

    @property
    def chain(self) -> list[Candidate]:
        pool = self.pool[:MAX_FROM_ONE_POOL] if self.higher_tiers else self.pool
        return [
            scored.candidate
            for scored in (pool[:MAX_CHAIN_LENGTH] + self.higher_tiers[:MAX_CHAIN_LENGTH])[:MAX_CHAIN_LENGTH]
        ]


class Ranker:
    def __init__(
        self, candidates: Sequence[Candidate], scorer: Scorer, flagship: Candidate | None, focus: Focus.ValueType | None
    ) -> None:
        """If `focus` is None, as under a named strategy, the score alone orders a pool."""
        self._candidates = candidates
        self._scorer = scorer
        self._focus = focus
        self._flagship = flagship

    def rank_by_tier(self, requested_tier: Tier.ValueType) -> Ranking:
        """Rank the pool of `requested_tier`; if it is empty, try each higher tier, then each lower one."""
        for tier in (*TIERS[requested_tier - 1 :], *reversed(TIERS[: requested_tier - 1])):
            if pool := self._rank_pool(tier):
                return Ranking(pool, self._rank_higher_tiers(tier, pool), tier)
        return Ranking([], [], requested_tier)

    def rank_by_score(self, tier: Tier.ValueType) -> Ranking:
        """Rank all candidates as one pool, whatever their tier; `tier` only labels the result."""
        return Ranking(self._scorer.rank(self._candidates), [], tier)

    def rank_by_alias(self, alias: Alias) -> Ranking:
        """Rank the members of `alias` in listed order, the focus's variant first; by score if there is no focus."""
        variants = (alias.standard, alias.premium, alias.cheap)
        if self._focus == FOCUS_COST:
            variants = (alias.cheap, alias.standard, alias.premium)
        elif self._focus == FOCUS_QUALITY:
            variants = (alias.premium, alias.standard, alias.cheap)
        index_by_name = {
            name: index for index, name in enumerate(dict.fromkeys(name for variant in variants for name in variant))
        }
        pool = self._scorer.rank([candidate for candidate in self._candidates if candidate.name in index_by_name])
        if not pool:
            return Ranking([], [], TIER_SIMPLE)
        if self._focus is not None:
            pool.sort(key=lambda scored: index_by_name[scored.candidate.name])
        tier = pool[0].candidate.tier
        return Ranking(pool, self._rank_higher_tiers(tier, pool), tier)

    def _rank_pool(self, tier: Tier.ValueType) -> list[ScoredCandidate]:
        flagship = self._flagship if tier == TIER_COMPLEX else None
        pool = [candidate for candidate in self._candidates if candidate.tier == tier or candidate is flagship]
        ranked = self._scorer.rank(pool, self._focus)
        if flagship and self._focus not in (None, FOCUS_COST):
            ranked.sort(key=lambda scored: scored.candidate is not flagship)
        return ranked

    def _rank_higher_tiers(self, tier: Tier.ValueType, pool: list[ScoredCandidate]) -> list[ScoredCandidate]:
        """Return the fallbacks from the tiers above `tier` that are not already in `pool`."""
        included = {scored.candidate for scored in pool}
        fallbacks: list[ScoredCandidate] = []
        for higher_tier in TIERS[tier:]:
            if min(len(pool), MAX_FROM_ONE_POOL) + len(fallbacks) < MAX_CHAIN_LENGTH:
                fallbacks += [scored for scored in self._rank_pool(higher_tier) if scored.candidate not in included][
                    :MAX_FROM_ONE_POOL
                ]
                included.update(scored.candidate for scored in fallbacks)
        return fallbacks
