"""Scores the rule-based tier on recorded agent steps, each labelled with its cheapest sufficient tier."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from steproute.common.v1.annotations_pb2 import Annotations
from steproute.common.v1.conversation_pb2 import Prompt
from steproute.common.v1.labels_pb2 import TIER_COMPLEX, TIER_MEDIUM, TIER_SIMPLE
from steproute_services.classification.labelling import label_by_rules
from steproute_services.classification.sample import build_sample
from steproute_services.wire.chat.ingress_request import ChatIngress
from steproute_services.wire.ingress.fields import ValidationError


class _TierPrices(NamedTuple):
    """USD per million tokens."""

    cache_read: float
    cache_write: float
    output: float


# The benchmark's four tiers, by index.
_PRICES = (
    _TierPrices(0.13, 0.26, 0.5),
    _TierPrices(0.059, 0.30, 2),
    _TierPrices(0.05, 0.08333, 5),
    _TierPrices(0.5, 6.25, 25),
)
_TOP_TIER = len(_PRICES) - 1
_BENCHMARK_TIERS = {TIER_SIMPLE: 0, TIER_MEDIUM: 2, TIER_COMPLEX: 3}
_INTEGER_FIELDS = ("tier", "input_tokens", "prefix_tokens", "output_tokens")


@dataclass(frozen=True)
class RecordedStep:
    source: str
    run_id: str
    prompt: Prompt
    required_tier: int
    input_tokens: int
    prefix_tokens: int
    """The part of `input_tokens` that repeats the previous step of the run."""
    output_tokens: int


def parse_recorded_step(row: object) -> RecordedStep:
    """Parse one row of a steps file, or raise `ValueError`."""
    if not isinstance(row, dict) or not isinstance(row.get("run"), str | int):
        raise ValueError("a row must be an object with a `run` id.")
    for name in _INTEGER_FIELDS:
        if type(row.get(name)) is not int or not 0 <= row[name] < 2**32:
            raise ValueError(f"`{name}` must be a non-negative 32-bit integer.")
    if row["tier"] > _TOP_TIER:
        raise ValueError(f"`tier` must be from 0 to {_TOP_TIER}.")
    if row["prefix_tokens"] > row["input_tokens"]:
        raise ValueError("`prefix_tokens` must not exceed `input_tokens`.")
    try:
        ingress = ChatIngress({"model": "auto", "messages": row.get("messages"), "tools": row.get("tools") or None}, {})
    except ValidationError as error:
        raise ValueError(str(error.to_steproute_error())) from None
    integers = (row[name] for name in _INTEGER_FIELDS)
    return RecordedStep(str(row.get("source", "")), str(row["run"]), ingress.request.prompt, *integers)


def evaluate_routing(steps: Iterable[RecordedStep]) -> dict[str, float]:
    """Return the benchmark's four metrics and their mean, `combined`, as percentages. `steps` are in step order."""
    runs_by_source = defaultdict[str, defaultdict[str, list[RecordedStep]]](lambda: defaultdict(list))
    for step in steps:
        runs_by_source[step.source][step.run_id].append(step)
    totals = dict.fromkeys(("row_pass", "row_exact", "run_pass", "cost_save"), 0.0)
    row_count = 0
    for runs in runs_by_source.values():
        saving = baseline_cost = 0.0
        for run in runs.values():
            tiers = _select_tiers(run)
            margins = [tier - step.required_tier for step, tier in zip(run, tiers, strict=True)]
            is_passing = min(margins) >= 0
            totals["row_pass"] += sum(margin >= 0 for margin in margins)
            totals["row_exact"] += margins.count(0)
            totals["run_pass"] += is_passing * len(run)
            top_tier_cost = _compute_run_cost(run, [_TOP_TIER] * len(run))
            baseline_cost += top_tier_cost
            saving += is_passing * top_tier_cost - _compute_run_cost(run, tiers)
        source_row_count = sum(map(len, runs.values()))
        totals["cost_save"] += source_row_count * saving / baseline_cost if baseline_cost else 0
        row_count += source_row_count
    metrics = {name: 100 * total / row_count for name, total in totals.items()}
    return metrics | {"combined": sum(metrics.values()) / len(metrics)}


def _select_tiers(run: Sequence[RecordedStep]) -> list[int]:
    """Return each step's benchmark tier: the previous step's in an open tool loop, else the one that it is labelled."""
    tiers: list[int] = []
    for step in run:
        sample = build_sample(step.prompt, Annotations(), streaming=False)
        tiers.append(tiers[-1] if tiers and sample.open_tool_loop else _BENCHMARK_TIERS[label_by_rules(sample).tier])
    return tiers


def _compute_run_cost(run: Sequence[RecordedStep], tiers: Sequence[int]) -> float:
    """Return the cost in micro-dollars. A step reads the prompt cache only if it keeps the previous step's tier."""
    cost = 0.0
    for step, tier, previous_tier in zip(run, tiers, [None, *tiers], strict=False):
        prices, cached_tokens = _PRICES[tier], step.prefix_tokens if tier == previous_tier else 0
        cost += cached_tokens * prices.cache_read + (step.input_tokens - cached_tokens) * prices.cache_write
        cost += step.output_tokens * prices.output
    return cost
