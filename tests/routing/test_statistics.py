from steproute.common.v1.conversation_pb2 import FINISH_REASON_LENGTH
from steproute.common.v1.errors_pb2 import ERROR_REASON_PROVIDER_FAILED
from steproute.common.v1.labels_pb2 import TASK_TYPE_CHAT, TASK_TYPE_CODE
from steproute.events.v1.events_pb2 import CALL_STATUS_ANSWERED, RoutingRecord
from steproute_services.routing.statistics import StatisticsCollector


def build_record(tokens, duration_ms=1000, failed_first_ms=None, **fields):
    record = RoutingRecord(status=CALL_STATUS_ANSWERED, **fields)
    record.routing.labels.task_type = TASK_TYPE_CODE
    record.routing.usage.output_tokens = tokens
    if failed_first_ms is not None:
        record.routing.attempts.add(
            model="a", duration_ms=failed_first_ms
        ).failure.reason = ERROR_REASON_PROVIDER_FAILED
    record.routing.attempts.add(model="a" if failed_first_ms is None else "b", duration_ms=duration_ms)
    return record


def collect_statistics(*records):
    collector = StatisticsCollector()
    for record in records:
        collector.observe(record)
    collector.publish()
    return collector


def test_predicted_output_is_the_mean_of_its_task_type():
    assert (
        collect_statistics(build_record(100), build_record(200)).statistics.predict_output_tokens(TASK_TYPE_CODE) == 800
    )

    statistics = collect_statistics(build_record(100), build_record(200), build_record(300)).statistics

    assert statistics.predict_output_tokens(TASK_TYPE_CODE) == 200
    assert statistics.predict_output_tokens(TASK_TYPE_CHAT) == 250


def test_truncated_completions_do_not_lower_predicted_output():
    truncated_record = build_record(10, finish_reason=FINISH_REASON_LENGTH)

    assert (
        collect_statistics(*[build_record(500)] * 3, *[truncated_record] * 20).statistics.predict_output_tokens(
            TASK_TYPE_CODE
        )
        == 500
    )


def test_latency_is_normalized_by_output_length():
    short, long = (
        collect_statistics(*[build_record(200, 1000)] * 3),
        collect_statistics(*[build_record(1800, 5000)] * 3),
    )

    assert short.statistics.latency_ms == long.statistics.latency_ms == {"a": 500}


def test_failed_attempt_can_only_raise_latency():
    baseline_records = [build_record(0, 1000)] * 3

    assert collect_statistics(*baseline_records, build_record(0, failed_first_ms=5)).statistics.latency_ms == {
        "a": 1000
    }
    assert collect_statistics(*baseline_records, build_record(0, failed_first_ms=9000)).statistics.latency_ms == {
        "a": 3000
    }


def test_only_significant_change_is_published():
    collector = StatisticsCollector.from_bytes(collect_statistics(*[build_record(500)] * 3).to_bytes())

    collector.observe(build_record(520))
    assert not collector.publish()
    collector.observe(build_record(2000))
    assert collector.publish()
