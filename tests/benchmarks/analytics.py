"""The figures in docs/speed.md: `python -m tests.benchmarks.analytics ingest|fill|reports|whatif DIRECTORY`."""

import os
import random
import resource
import sys
import time
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

from steproute.admin.v1.state_pb2 import State
from steproute.events.v1.events_pb2 import EventBatch
from steproute_services.analytics import calls, health, holdout, runs, steps, usage
from steproute_services.analytics.engines import open_engine
from steproute_services.analytics.filters import CallFilter
from steproute_services.analytics.replay import Replayer
from steproute_services.analytics.store import Store
from steproute_services.analytics.whatif import compute_what_if
from steproute_services.common.snapshot import Snapshot
from steproute_services.config.compiler import compile_state
from steproute_services.config.loader import from_document
from steproute_services.routing.statistics import Statistics
from tests.analytics import records
from tests.analytics.reporting import make_config

UNUSED_URL = "http://provider.invalid/v1"
CALLS = 10_000_000
CALL_INTERVAL_MICROS = 30 * records.DAY // CALLS
# Runs of five calls by 20 agents with 10 steps each, for 20,000 users; a tenth of the runs are under a rollout.
FILL = f"""
INSERT INTO call_records (
    workspace, time, call_id, finished, status, key, team, agent, user, run_id, step_id, requested_model, cohort,
        task_type,
    complexity, graded_tier, classifier, thinking_source, estimated_input_tokens, prompt_size, model, provider, reason,
    attempts, attempt_count, troubled, duration_ms, input_tokens, cache_read_tokens, output_tokens, priced,
    cost_nano_usd, overhead_nano_usd, saving_nano_usd
)
WITH intDiv(number, 5) AS run, cityHash64(run) AS of_run, cityHash64(number, 1) AS of_call, of_call % 100 = 0 AS fell,
    toUInt32(exp2(5 + cityHash64(number, 2) % 1000 / 100)) AS tokens, 1 + cityHash64(number, 3) % 5 AS grade,
    [1, 1, 2, 3, 3][grade] AS pool, ['small', 'mid', 'large'][pool] AS served, of_run % 70 < 7 AS mapped
SELECT
    'acme', fromUnixTimestamp64Micro(toInt64({records.NOON} + number * {CALL_INTERVAL_MICROS})),
    concat('call_', lower(hex(number + 0x1000000000000000)), lower(hex(of_call))), 1, if(of_call % 200 = 0, 'failed',
        'answered'),
    if(mapped, 'legacy', 'app'), concat('team-', of_run % 5), concat('agent-', of_run % 20), concat('user-', of_run %
        20000),
    concat('run_', lower(hex(of_run)), lower(hex(cityHash64(run, 1)))), concat('step-', of_call % 10),
    if(mapped, 'large', 'auto'), if(mapped, if(intHash32(run) % 2, 'routed', 'holdout'), ''),
    ['summarization', 'extraction', 'classification', 'code', 'translation', 'reasoning', 'chat', 'generation'][1 +
        intHash32(number) % 8],
    grade, pool, 'heuristic', 'default', tokens, if(tokens < 1000, 'under 1k','1k to 10k'), served, 'local',
        concat(served, ': the only match'),
    arrayConcat(if(fell, [('mid', 'local', 'provider_failed', 'It failed.', 503, 20, 0, false)], []), [(served,
        'local', '', '', 200, of_call % 5000, 90, false)]),
    1 + fell, fell, of_call % 5000, tokens, intDiv(tokens, 2) * (of_call % 3 = 0), of_call % 700, true,
    (tokens + of_call % 700 * 4) * 1000 * pool, of_call % 7 * 1000, (tokens + of_call % 700 * 4) * 1000 * (10 - pool)
FROM numbers({{start:UInt64}}, 200000)
"""
OUTCOMES = """
INSERT INTO outcome_records (workspace, time, outcome_id, call_id, retried)
SELECT workspace, time, concat('outcome_', call_id), call_id, call_hash % 170 = 0 FROM call_records WHERE call_hash %
        10 = 0
"""
EXPLORATIONS = """
INSERT INTO exploration_records
SELECT workspace, time, call_id, agent, step_id, call_id, 'judge', 'large', false, 5000 FROM call_records WHERE
        call_hash % 200 = 0
"""
FINDINGS = """
INSERT INTO finding_records
SELECT workspace, min(time), concat(agent, step_id), agent, step_id, 'small', 'confirmed', 5000000 FROM call_records
GROUP BY workspace, agent, step_id
"""


@contextmanager
def print_duration(name):
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    print(f"{name:34} {time.perf_counter() - wall:6.2f} s, {time.process_time() - cpu:6.2f} s of CPU")


def measure_ingest(directory, insert_count=30, calls_per_insert=5000):
    """Print the CPU cost of ingesting a start and a final record per call, including background merges."""
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    rng, deliveries = random.Random(1), []
    for _ in range(insert_count):
        finals = [
            records.make_call(cost=rng.randrange(10**7), tokens=(rng.randrange(9000), rng.randrange(900)))
            for _ in range(calls_per_insert)
        ]
        events = [event for final in finals for event in (records.make_start_record(final), final)]
        deliveries.append(
            [EventBatch(events=events[offset : offset + 8]).SerializeToString() for offset in range(0, len(events), 8)]
        )
    with closing(Store(directory, "")) as store:
        start_time = time.process_time()
        for batches in deliveries:
            store.ingest(batches)
        time.sleep(5)
        seconds, count = time.process_time() - start_time, insert_count * calls_per_insert
        assert store.query_rows("SELECT count() AS n FROM calls WHERE finished") == [{"n": count}]
    print(f"{2 * count / seconds:,.0f} events a second of CPU; {seconds / count * 1e6:.1f} µs a call")


def fill_tables(directory):
    Store(directory, "").close()
    with open_engine(directory, "") as connect, closing(connect()) as client, print_duration("fill"):
        for start in range(0, CALLS, 200_000):
            client.command(FILL, {"start": start})
        client.command(OUTCOMES)
        client.command(EXPLORATIONS)
        client.command(FINDINGS)


def measure_reports(directory, *only):
    unfiltered = CallFilter("acme", {})
    filtered = CallFilter("acme", {"task_type": "code", "agent": "agent-7"})
    with closing(Store(directory, "")) as store:
        (oldest,) = store.query_rows(
            "SELECT call_id, run_id FROM call_records WHERE workspace = 'acme' ORDER BY time LIMIT 1"
        )
        for name, report, *arguments in (
            ("calls", calls.list_calls, unfiltered, 50, calls.Cursor()),
            ("calls, filtered", calls.list_calls, filtered, 50, calls.Cursor()),
            ("calls of one user", calls.list_calls, CallFilter("acme", {"user": "user-9"}), 50, calls.Cursor()),
            ("one call", calls.get_call, unfiltered, oldest["call_id"]),
            ("runs", runs.list_runs, unfiltered, 50, calls.Cursor()),
            ("one run", runs.get_run, CallFilter("acme", {"run_id": oldest["run_id"]})),
            ("usage by model", usage.get_usage, unfiltered, "model", 50),
            ("usage by user", usage.get_usage, unfiltered, "user", 50),
            ("usage, filtered", usage.get_usage, filtered, "team", 50),
            ("health", health.get_health, unfiltered),
            ("steps", steps.list_steps, unfiltered, 50),
            ("holdout", holdout.get_holdout, unfiltered),
        ):
            if not only or name.split()[0].strip(",") in only:
                with print_duration(name):
                    report(store, *arguments)


def measure_what_if(directory):
    policies = [
        {"name": "cheap-code", "when": {"task_type": "code"}, "prefer": "cost"},
        {"name": "ceiling", "max_cost_usd": 0.1},
    ]
    current, draft = (
        Replayer(
            Snapshot(compile_state(State(config=from_document(document)), datetime.now(UTC))).get_workspace("acme"),
            Statistics(),
        )
        for document in (make_config(UNUSED_URL), make_config(UNUSED_URL, policies=policies))
    )
    with closing(Store(directory, "")) as store, print_duration("whatif"):
        report = compute_what_if(
            store, CallFilter("acme", {}, 0, records.NOON + 10**6 * CALL_INTERVAL_MICROS), current, draft
        )
    print(f"{report.calls:,} calls, {report.changed_calls:,} changed")


if __name__ == "__main__":
    command, directory, *rest = sys.argv[1:]
    {"ingest": measure_ingest, "fill": fill_tables, "reports": measure_reports, "whatif": measure_what_if}[command](
        Path(directory), *rest
    )
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:,.0f} MB")
