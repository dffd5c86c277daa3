"""One suite for the event log, read locally and through Kafka."""

import asyncio
import itertools
from contextlib import asynccontextmanager

import pytest

from steproute.common.v1.errors_pb2 import ERROR_REASON_OVERLOADED
from steproute.events.v1.events_pb2 import Event
from steproute_services.common.errors import StartupError, SteprouteError
from steproute_services.events.consumer import Consumer, start_consumer
from steproute_services.events.log import EventLog
from steproute_services.events.sqlite_log import ANALYTICS_GROUP, LogFile, connect_sqlite
from steproute_services.mesh.node import Node
from steproute_services.mesh.settings import Settings
from tests.harness import wait_until

_event_ids = itertools.count()


def build_events(count, text=""):
    return [Event(id=f"event_{next(_event_ids)}", call={"prompt_text": text}) for _ in range(count)]


def get_ids(events):
    return {event.id for event in events}


def build_kafka_settings(kafka):
    return {"kafka": kafka.hosts, "kafka_topic_prefix": kafka.topic_prefix}


@asynccontextmanager
async def open_node(directory, **settings):
    directory.mkdir(exist_ok=True)
    node = Node(Settings(data_dir=directory, service_token="unused", **settings))
    async with node.resources:
        yield node, await node.get_shared(EventLog.open)


def collect_events(node, group=ANALYTICS_GROUP, **options):
    received = []

    async def handle_events(events):
        received.extend(events)

    start_consumer(node, group, handle_events, **options)
    return received


@pytest.fixture(params=["local", "kafka"])
def start_node(request, tmp_path):
    settings = build_kafka_settings(request.getfixturevalue("kafka")) if request.param == "kafka" else {}
    return lambda **overrides: open_node(tmp_path, **settings, **overrides)


async def test_each_group_gets_every_event(start_node):
    async with start_node() as (node, log):
        first, second = collect_events(node), collect_events(node, "other")
        await log.append_all(sent := build_events(3000, "x" * 1000))
        await wait_until(lambda: get_ids(first) == get_ids(second) == get_ids(sent))
        assert sorted(first, key=lambda event: event.id) == sorted(sent, key=lambda event: event.id)


async def test_group_resumes_from_its_committed_position(start_node):
    handled = []

    async def handle_events(batches):
        handled.extend(batches)

    async with start_node() as (node, log):
        consumer = Consumer(node, ANALYTICS_GROUP, handle_events, interval_seconds=600)
        await log.append_all(build_events(5))
        await consumer.wait_until_caught_up(60)
        assert handled
        assert (await consumer.get_lag()).batches == 0
    async with start_node() as (node, log):
        await log.append_all(later := build_events(5))
    async with start_node() as (node, log):
        received = collect_events(node)
        await wait_until(lambda: get_ids(received) == get_ids(later))


async def test_events_are_redelivered_until_the_handler_succeeds(start_node):
    deliveries = []

    async def fail_handler(events):
        deliveries.append(events)
        raise SteprouteError(ERROR_REASON_OVERLOADED, "Not now.")

    async with start_node() as (node, log):
        consumer = Consumer(node, ANALYTICS_GROUP, fail_handler)
        await log.append_all(sent := build_events(5))
        await wait_until(lambda: len(deliveries) >= 2)
        assert ((await consumer.get_lag()).batches, consumer.error_message) == (1, "Not now.")
    async with start_node() as (node, log):
        received = collect_events(node)
        await wait_until(lambda: get_ids(received) == get_ids(sent))


async def test_replicas_share_a_group_and_one_takes_over(start_node):
    async with start_node() as (node, log):
        async with start_node() as (replica, _):
            stopped_replica_events = collect_events(replica)
            await log.append_all(sent := build_events(5))
            await wait_until(lambda: stopped_replica_events)
            surviving_replica_events = collect_events(node)
        for event in build_events(30):
            sent.append(event)
            await log.append(event)
        await wait_until(lambda: get_ids(stopped_replica_events) | get_ids(surviving_replica_events) == get_ids(sent))


async def test_a_tail_gets_only_later_events(start_node):
    async with start_node() as (node, log):
        durable = collect_events(node)
        await log.append_all(earlier := build_events(5))
        await wait_until(lambda: durable)
        tail = collect_events(node, "tail", durable=False)

        async def append_and_get_tail():
            await log.append_all(build_events(1))
            return tail

        assert not get_ids(await wait_until(append_and_get_tail)) & get_ids(earlier)


async def test_oversized_event_is_truncated_and_corrupt_batch_is_skipped(start_node, tmp_path):
    async with start_node() as (node, log):
        received = collect_events(node)
        await log.append_all(sent := build_events(1))
        connect_sqlite(tmp_path / "events.db").execute("INSERT INTO batches VALUES (NULL, 0, x'0aff')")
        await log.append_all(later := build_events(1) + build_events(1, "é" * 3_000_000))
        await wait_until(lambda: get_ids(received) == get_ids(sent + later))
        assert 100_000 < max(len(event.call.prompt_text) for event in received) < 500_000


async def test_full_log_rejects_new_calls_until_it_is_consumed(start_node):
    def has_capacity():
        try:
            log.check_capacity()
        except SteprouteError as error:
            return error.reason != ERROR_REASON_OVERLOADED
        return True

    async with start_node(event_log_mb=2) as (node, log):
        await log.append_all(sent := build_events(4000, "x" * 1000))
        assert not has_capacity()
        await log.append_all(in_progress_events := build_events(1))
        received = collect_events(node)
        await wait_until(lambda: get_ids(received) == get_ids(sent + in_progress_events) and has_capacity())


async def test_events_are_retained_during_a_kafka_outage_and_then_published(kafka, tmp_path):
    brokers = await asyncio.start_server(lambda _, writer: writer.close(), "127.0.0.1", 0)
    async with (
        brokers,
        open_node(tmp_path / "a", kafka=f"127.0.0.1:{brokers.sockets[0].getsockname()[1]}") as (node, log),
    ):
        consumer = Consumer(node, ANALYTICS_GROUP, asyncio.sleep)
        await log.append_all(sent := build_events(20))
        await wait_until(lambda: log.backlog_seconds > 0 and "Kafka at" in consumer.error_message)
    async with (
        open_node(tmp_path / "a", **build_kafka_settings(kafka)) as (_, log),
        open_node(tmp_path / "b", **build_kafka_settings(kafka)) as (node, _),
    ):
        received = collect_events(node)
        await wait_until(lambda: get_ids(received) == get_ids(sent) and log.backlog_seconds == 0)


def test_newer_log_format_is_rejected(tmp_path):
    connect_sqlite(tmp_path / "events.db").execute("PRAGMA user_version = 99")
    with pytest.raises(StartupError, match="newer Steproute"):
        LogFile(tmp_path)
