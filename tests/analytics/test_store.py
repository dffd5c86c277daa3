"""The store across restarts, outages, retention changes and corrupt events."""

import time
from contextlib import ExitStack, closing, suppress
from importlib.resources import files

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steproute.analytics.v1.analytics_pb2 import GetHealthRequest, GetUsageRequest
from steproute.analytics.v1.analytics_pb2_grpc import AnalyticsServiceStub
from steproute.events.v1.events_pb2 import EventBatch
from steproute_services.analytics.engines import open_engine
from steproute_services.analytics.store import Store
from steproute_services.common.errors import StartupError, SteprouteError
from steproute_services.events.sqlite_log import LogFile, connect_sqlite
from steproute_services.supervisor.ports import reserve_port
from tests.analytics.records import DAY, make_call, make_exploration, make_outcome
from tests.analytics.reporting import ReportClient, make_config
from tests.harness import run_steproute, start_mesh, wait_until


def serialize_batch(*events):
    return EventBatch(events=events).SerializeToString()


def count_rows(store, view="calls"):
    return store.query_rows(f"SELECT count() AS n FROM {view}")[0]["n"]


def test_corrupt_batch_neither_blocks_ingest_nor_drops_other_batches(tmp_path):
    call_event = make_call("other")
    valid_batch = serialize_batch(call_event, make_outcome(call_event, retried=True), make_exploration(call_event, 1))
    edits = st.lists(st.tuples(st.integers(0, len(valid_batch) - 1), st.binary(max_size=3)), min_size=1, max_size=3)
    valid_calls = []

    @settings(max_examples=settings().max_examples // 5)
    @given(st.lists(edits, min_size=60, max_size=60))
    def ingest_corrupted(corruptions):
        batches = []
        for corruption in corruptions:
            corrupted = bytearray(valid_batch)
            for position, replacement in corruption:
                corrupted[position : position + 1] = replacement
            valid_calls.append(make_call())
            batches += [bytes(corrupted), serialize_batch(valid_calls[-1])]
        store.ingest(batches)

    with closing(Store(tmp_path, "")) as store:
        ingest_corrupted()
        assert count_rows(store, "calls WHERE workspace = 'acme'") == len(valid_calls)
        assert count_rows(store, "dead_letters") > 0


def test_extreme_values_are_stored(tmp_path):
    usage = {"input_tokens": 2**64 - 1, "cache_read_tokens": 2**63}
    routing = {
        "usage": usage,
        "tier": -7,
        "basis": 2**31 - 1,
        "labels": {"complexity": 2**32 - 1, "capabilities": [99]},
    }
    with closing(Store(tmp_path, "")) as store:
        store.ingest(
            [
                serialize_batch(
                    make_call(cost=-(2**61), routing=routing, rates={"input": 2**63 - 1}, warm_tokens=2**32 - 1)
                )
            ]
        )
        assert store.query_rows("SELECT cost_nano_usd, tier FROM calls") == [{"cost_nano_usd": -(2**61), "tier": ""}]


def test_ingest_recovers_from_a_truncated_schema_file(tmp_path):
    with closing(Store(tmp_path, "")) as store:
        store.ingest([serialize_batch(make_call())])
    (cached,) = tmp_path.rglob("*.proto")
    cached.write_text("")
    with closing(Store(tmp_path, "")) as store:
        with suppress(SteprouteError):
            store.ingest([retried := serialize_batch(make_call())])
        store.ingest([retried])
        assert count_rows(store) == 2


async def test_retention_deletes_old_records_until_disabled(tmp_path):
    now = time.time_ns() // 1000
    with closing(Store(tmp_path, "", 0)) as store:
        store.ingest([serialize_batch(make_call(at=now - 40 * DAY), make_call(at=now - 20 * DAY))])
    with closing(Store(tmp_path, "", 30)) as store:
        await wait_until(lambda: count_rows(store) == 1)
    for days, expiring in ((None, 4), (0, 0)):
        with closing(Store(tmp_path, "", days)) as store:
            assert (
                count_rows(store, "system.tables WHERE database = 'default' AND engine_full LIKE '% TTL %'") == expiring
            )


def test_migrations_are_idempotent_and_newer_schema_is_rejected(tmp_path):
    def reopen_after(statement):
        with open_engine(tmp_path, "") as open_client, closing(open_client()) as client:
            client.command(statement)
        return closing(Store(tmp_path, ""))

    with closing(Store(tmp_path, "")) as store:
        store.ingest([serialize_batch(make_call())])
    with reopen_after("TRUNCATE migrations") as store:
        assert count_rows(store) == 1
    with pytest.raises(StartupError, match="newer Steproute"):
        reopen_after("INSERT INTO migrations (version) VALUES (999)")


def test_attempts_stored_before_deployments_remain_readable(tmp_path):
    scripts = sorted(files("steproute_services.analytics").joinpath("migrations").iterdir(), key=str)[:4]
    with open_engine(tmp_path, "") as open_client, closing(open_client()) as client:
        for script in scripts:
            for statement in script.read_text().removesuffix(";\n").split(";\n"):
                client.command(statement)
        client.command(
            "INSERT INTO call_records (workspace, time, call_id, attempts) "
            "SELECT 'acme', now(), 'old', [('luna', 'openai', '', '', 200, 5, 5, false)]"
        )
    with closing(Store(tmp_path, "")) as store:
        assert store.query_rows("SELECT provider, deployment FROM attempts") == [
            {"provider": "openai", "deployment": ""}
        ]
        assert store.query_rows("SELECT call_id, deployment FROM calls") == [{"call_id": "old", "deployment": ""}]


async def test_clickhouse_outage_fails_no_call_and_loses_no_record(tmp_path, provider):
    with ExitStack() as ports:
        unreachable_url = f"http://steproute:hunter2@127.0.0.1:{reserve_port(ports)}/records"
        async with start_mesh(make_config(provider), tmp_path, clickhouse=unreachable_url) as gateway:
            assert (await gateway.post_chat("Hello.")).status_code == 200
            analytics = gateway.create_stub(AnalyticsServiceStub)
            with pytest.raises(SteprouteError, match="ClickHouse is unavailable") as raised:
                await analytics.GetUsage(GetUsageRequest())
            pipeline = (await analytics.GetHealth(GetHealthRequest())).pipeline
            assert pipeline.pending_batches > 0 < pipeline.lag_seconds
            assert "hunter2" not in pipeline.problem + str(raised.value)
    async with start_mesh(make_config(provider), tmp_path) as gateway:
        assert (await gateway.post_chat("Hello again.")).status_code == 200
    assert await gateway.run_sql("SELECT status FROM calls") == [{"status": "answered"}] * 2


async def test_offline_sql_includes_events_pending_in_the_log(tmp_path):
    Store(tmp_path, "").close()
    with closing(LogFile(tmp_path)) as log, closing(connect_sqlite(log.path)) as appender:
        appender.execute("INSERT INTO batches VALUES (NULL, 0, ?)", [serialize_batch(make_call(cost=1))])
    result = await run_steproute(
        "sql", "-", "--data-dir", tmp_path, stdin="\ufeffSELECT model, cost_usd\r\nFROM calls;"
    )
    assert result.stdout.split() == ["model", "cost_usd", "small", "0.000000001"]


async def test_a_call_and_its_outcome_arrive_through_kafka(tmp_path, provider, kafka):
    async with start_mesh(make_config(provider), tmp_path, kafka=kafka) as gateway:
        call_id = (await gateway.post_chat("Hello.")).json()["id"]
        for _ in range(2):
            assert (await gateway.http.post("/v1/outcomes", json={"call_id": call_id, "retried": True})).is_success
        reports = ReportClient(gateway, gateway.create_stub(AnalyticsServiceStub), "acme")
        graded = await wait_until(lambda: reports.read_view("call_outcomes", "call_id, grade"))
        assert (graded, len(await reports.read_view("outcomes"))) == ([{"call_id": call_id, "grade": "retried"}], 1)
