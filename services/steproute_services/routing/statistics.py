"""Estimates model latency and output length from a workspace's past calls."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import orjson

from steproute.common.v1 import labels_pb2 as pb
from steproute.common.v1.conversation_pb2 import FINISH_REASON_LENGTH
from steproute.events.v1.events_pb2 import CALL_STATUS_ANSWERED, RoutingRecord
from steproute_services.common.enum_codec import TASK_TYPE

INITIAL_OUTPUT_TOKENS = {
    pb.TASK_TYPE_SUMMARIZATION: 250,
    pb.TASK_TYPE_EXTRACTION: 200,
    pb.TASK_TYPE_CLASSIFICATION: 20,
    pb.TASK_TYPE_CODE: 800,
    pb.TASK_TYPE_TRANSLATION: 400,
    pb.TASK_TYPE_REASONING: 800,
    pb.TASK_TYPE_CHAT: 250,
}
FALLBACK_OUTPUT_TOKENS = 400
MIN_SAMPLES = 3
# About how many of the latest calls a mean reflects.
MEAN_WINDOW_SIZE = 20
# Every published change clears the routers' decision caches, so smaller changes are not published.
MIN_RELATIVE_CHANGE = 0.15
MIN_ABSOLUTE_CHANGE = 10
# Generating this many tokens takes about as long as the time to first token.
TOKENS_PER_FIRST_TOKEN_LATENCY = 200


@dataclass(frozen=True)
class Statistics:
    latency_ms: Mapping[str, int] = field(default_factory=dict)
    output_tokens: Mapping[str, int] = field(default_factory=dict)
    """Keyed by task type name."""

    def predict_output_tokens(self, task_type: pb.TaskType.ValueType) -> int:
        """Return the observed mean output tokens for `task_type`, or its initial value if there is none."""
        observed = self.output_tokens.get(TASK_TYPE.names.get(task_type) or "")
        return INITIAL_OUTPUT_TOKENS.get(task_type, FALLBACK_OUTPUT_TOKENS) if observed is None else observed


class _MovingMeans:
    """Moving means by name, and the values last published from them."""

    def __init__(self, published: dict[str, int]) -> None:
        self.published = published
        self._means = {name: (float(value), MIN_SAMPLES) for name, value in published.items()}

    def add(self, name: str, value: float, *, is_lower_bound: bool = False) -> None:
        """Add `value` to the mean of `name`. A censored value (`is_lower_bound`) counts only if it raises the mean."""
        mean, count = self._means.get(name, (0.0, 0))
        if not is_lower_bound or (count and value > mean):
            count = min(count + 1, MEAN_WINDOW_SIZE)
            self._means[name] = (mean + (value - mean) / count, count)

    def publish(self) -> bool:
        changed_means = {
            name: round(mean)
            for name, (mean, count) in self._means.items()
            if count >= MIN_SAMPLES and _is_significant_change(self.published.get(name), mean)
        }
        self.published.update(changed_means)
        return bool(changed_means)


class StatisticsCollector:
    def __init__(self, latency_ms: dict[str, int] | None = None, output_tokens: dict[str, int] | None = None) -> None:
        self._latency_means = _MovingMeans(latency_ms or {})
        self._output_means = _MovingMeans(output_tokens or {})
        self.statistics = Statistics(self._latency_means.published, self._output_means.published)

    @classmethod
    def from_bytes(cls, serialized: bytes) -> Self:
        return cls(*orjson.loads(serialized))

    def to_bytes(self) -> bytes:
        return orjson.dumps((self._latency_means.published, self._output_means.published))

    def observe(self, record: RoutingRecord) -> None:
        if record.status != CALL_STATUS_ANSWERED or record.door == "embeddings":
            return
        routing = record.routing
        output_tokens = routing.usage.output_tokens
        for attempt in routing.attempts:
            if attempt.HasField("failure"):
                self._latency_means.add(attempt.model, attempt.duration_ms, is_lower_bound=True)
            elif not record.platform:
                self._latency_means.add(
                    attempt.model, attempt.duration_ms / (1 + output_tokens / TOKENS_PER_FIRST_TOKEN_LATENCY)
                )
        if task_type := TASK_TYPE.names.get(routing.labels.task_type):
            self._output_means.add(
                task_type, output_tokens, is_lower_bound=record.finish_reason == FINISH_REASON_LENGTH
            )

    def publish(self) -> bool:
        """Update `statistics` where a mean has changed significantly, and return whether any has."""
        return self._latency_means.publish() | self._output_means.publish()


def _is_significant_change(published: int | None, mean: float) -> bool:
    return published is None or abs(mean - published) > max(published * MIN_RELATIVE_CHANGE, MIN_ABSOLUTE_CHANGE)
