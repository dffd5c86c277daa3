"""The router's Prometheus metrics. A call only increments numbers; the series are built on each scrape."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import accumulate

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from steproute.common.v1.errors_pb2 import ERROR_REASON_UNSPECIFIED, ErrorReason
from steproute.events.v1.events_pb2 import CallStatus
from steproute_services.common.enum_codec import CLASSIFIER_SOURCE, EnumCodec
from steproute_services.common.pricing import NANO
from steproute_services.router.call import Call

BUCKETS_MS = (5, 25, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 60_000, 300_000)
STATUS, REASON = EnumCodec(CallStatus), EnumCodec(ErrorReason)


class _ModelTotals:
    __slots__ = ("baseline_cost", "buckets", "cost", "duration_ms", "input_tokens", "output_tokens")

    def __init__(self) -> None:
        self.buckets = [0] * (len(BUCKETS_MS) + 1)
        self.duration_ms = self.input_tokens = self.output_tokens = self.cost = self.baseline_cost = 0


class Metrics(Collector):
    def __init__(self) -> None:
        self.rejection_count = 0
        self._gauges: Mapping[tuple[str, str], float] = {}
        self._call_counts: Counter[tuple[str, int, int, int]] = Counter()
        self._failed_attempt_counts: Counter[tuple[str, str]] = Counter()
        self._totals_by_model: defaultdict[tuple[str, str], _ModelTotals] = defaultdict(_ModelTotals)
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def record_call(self, call: Call) -> None:
        record, routing = call.record, call.routing
        reason = record.failure.reason if record.HasField("failure") else ERROR_REASON_UNSPECIFIED
        self._call_counts[record.door, record.status, reason, routing.labels.source] += 1
        if model := routing.model:
            totals, usage, duration_ms = (
                self._totals_by_model[routing.provider, model],
                routing.usage,
                record.duration_ms,
            )
            totals.buckets[bisect_left(BUCKETS_MS, duration_ms)] += 1
            totals.duration_ms += duration_ms
            totals.input_tokens += usage.input_tokens
            totals.output_tokens += usage.output_tokens
            totals.cost += routing.cost_nano_usd
            totals.baseline_cost += routing.receipt.baseline_cost_nano_usd
        if len(attempts := routing.attempts) > 1 or reason:
            self._failed_attempt_counts.update(
                (attempt.provider, attempt.model) for attempt in attempts if attempt.HasField("failure")
            )

    def render_exposition(self, gauges: Mapping[tuple[str, str], float]) -> bytes:
        """Return all metrics in Prometheus text format. `gauges` maps (name, description) to a current value."""
        self._gauges = gauges
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        calls = CounterMetricFamily(
            "steproute_calls", "Ended calls.", labels=["door", "status", "reason", "classifier"]
        )
        for (ingress, status, reason, source), count in self._call_counts.items():
            label_values = ingress, STATUS.names[status], REASON.names[reason], CLASSIFIER_SOURCE.names[source]
            calls.add_metric([value_name or "" for value_name in label_values], count)
        yield calls
        yield CounterMetricFamily(
            "steproute_refusals", "Calls refused at a bound, with no record.", self.rejection_count
        )
        yield from self._collect_model_metrics()
        for (name, description), value in self._gauges.items():
            yield GaugeMetricFamily(name, description, value)

    def _collect_model_metrics(self) -> Iterator[Metric]:
        labels = ["provider", "model"]
        durations = HistogramMetricFamily("steproute_call_seconds", "From arrival to the final record.", labels=labels)
        tokens = CounterMetricFamily("steproute_tokens", "Billed tokens.", labels=[*labels, "direction"])
        cost = CounterMetricFamily("steproute_cost_usd", "What answers cost.", labels=labels)
        baseline = CounterMetricFamily("steproute_baseline_cost_usd", "What they would have cost.", labels=labels)
        failed = CounterMetricFamily("steproute_failed_attempts", "Attempts that gave no answer.", labels=labels)
        for model, count in self._failed_attempt_counts.items():
            failed.add_metric(model, count)
        bounds = [*(str(bound / 1000) for bound in BUCKETS_MS), "+Inf"]
        for model, totals in self._totals_by_model.items():
            durations.add_metric(
                model, list(zip(bounds, accumulate(totals.buckets), strict=True)), totals.duration_ms / 1000
            )
            tokens.add_metric([*model, "input"], totals.input_tokens)
            tokens.add_metric([*model, "output"], totals.output_tokens)
            cost.add_metric(model, totals.cost / NANO)
            baseline.add_metric(model, totals.baseline_cost / NANO)
        yield from (durations, tokens, cost, baseline, failed)
