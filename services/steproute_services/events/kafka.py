"""The event log's topic. Each message is an `EventBatch`, with no key: order is never relied on."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import KafkaError, TopicAlreadyExistsError, for_code

from steproute_services.common.errors import build_unavailable_error
from steproute_services.events.source import MAX_FETCH_BYTES, BatchSource
from steproute_services.mesh.settings import Settings

PARTITIONS = 6
MAX_REPLICAS = 3
REQUEST_TIMEOUT_MS = 15_000
# How long a killed consumer keeps its partitions: the minimum that a broker allows by default.
SESSION_TIMEOUT_MS = 6_000
OFFSET_TIMEOUT_SECONDS = 2.0

# In an outage aiokafka logs every retry; the jobs that use it report each cause once.
logging.getLogger("aiokafka").setLevel(logging.CRITICAL)


def get_topic_name(settings: Settings) -> str:
    return f"{settings.kafka_topic_prefix}.events.v1"


def build_client_options(settings: Settings) -> dict[str, Any]:
    return {"bootstrap_servers": settings.kafka, "client_id": "steproute", "request_timeout_ms": REQUEST_TIMEOUT_MS}


@contextmanager
def translate_kafka_errors(settings: Settings) -> Iterator[None]:
    """Re-raise Kafka and socket errors as UNAVAILABLE."""
    try:
        yield
    except (KafkaError, OSError) as error:
        raise build_unavailable_error(
            f"Kafka at {settings.kafka} is unavailable: {str(error) or 'timed out'}."
        ) from error


async def ensure_topic(settings: Settings) -> list[TopicPartition]:
    """Create the events topic unless it exists, and return its partitions."""
    admin = AIOKafkaAdminClient(**build_client_options(settings))
    try:
        await admin.start()
        if get_topic_name(settings) not in await admin.list_topics():
            replication_factor = min(len((await admin.describe_cluster())["brokers"]), MAX_REPLICAS)
            response: Any = await admin.create_topics(
                [NewTopic(get_topic_name(settings), PARTITIONS, replication_factor)]
            )
            for _, code, *message in response.topic_errors:
                if code not in (0, TopicAlreadyExistsError.errno):
                    raise for_code(code)(*message)
        # A new topic's metadata reaches the brokers shortly after the controller creates it.
        async with asyncio.timeout(REQUEST_TIMEOUT_MS / 1000):
            while get_topic_name(settings) not in await admin.list_topics():  # noqa: ASYNC110
                await asyncio.sleep(0.05)
        (topic,) = await admin.describe_topics([get_topic_name(settings)])
        return sorted(TopicPartition(topic["topic"], partition["partition"]) for partition in topic["partitions"])
    finally:
        await admin.close()


def _create_consumer(settings: Settings, group: str | None) -> AIOKafkaConsumer:
    return AIOKafkaConsumer(
        **build_client_options(settings),
        group_id=f"{settings.kafka_topic_prefix}.{group}" if group else None,
        auto_offset_reset="earliest" if group else "latest",
        enable_auto_commit=False,
        session_timeout_ms=SESSION_TIMEOUT_MS,
        heartbeat_interval_ms=SESSION_TIMEOUT_MS // 6,
        max_partition_fetch_bytes=MAX_FETCH_BYTES // 4,
        fetch_max_bytes=MAX_FETCH_BYTES,
    )


class KafkaSource:
    def __init__(self, consumer: AIOKafkaConsumer, *, durable: bool) -> None:
        self._consumer = consumer
        self._durable = durable
        self._next_offsets: dict[TopicPartition, int] = {}

    async def fetch(self) -> list[bytes]:
        batches: list[bytes] = []
        size, wait_ms = 0, 0
        while size < MAX_FETCH_BYTES and (messages_by_partition := await self._consumer.getmany(timeout_ms=wait_ms)):
            for partition, messages in messages_by_partition.items():
                batches += [message.value or b"" for message in messages]
                self._next_offsets[partition] = messages[-1].offset + 1
            # The client prefetches only once, so messages from a long interval need a second poll.
            size, wait_ms = sum(map(len, batches)), 20
        return batches

    async def commit(self) -> None:
        next_offsets, self._next_offsets = self._next_offsets, {}
        # A partition that has moved to another replica meanwhile is read again there.
        assigned_offsets = {
            partition: next_offsets[partition] for partition in self._consumer.assignment() & next_offsets.keys()
        }
        if self._durable and assigned_offsets:
            await self._consumer.commit(assigned_offsets)


@asynccontextmanager
async def open_kafka_source(settings: Settings, group: str | None) -> AsyncIterator[BatchSource]:
    """Yield a source for consumer `group`. With no `group`, it reads only new messages, from every partition."""
    with translate_kafka_errors(settings):
        await ensure_topic(settings)
        consumer = _create_consumer(settings, group)
        try:
            consumer.subscribe([get_topic_name(settings)])
            await consumer.start()
            yield KafkaSource(consumer, durable=group is not None)
        finally:
            await consumer.stop()


class KafkaOffsetReader:
    """Reads a group's offsets over separate connections, because long polls occupy the consumer's."""

    def __init__(self, settings: Settings, group: str) -> None:
        self._settings = settings
        self._group = group
        self._client: AIOKafkaConsumer | None = None
        self._partitions: list[TopicPartition] = []
        self._lock = asyncio.Lock()

    async def get_end_offsets(self) -> Sequence[int]:
        async with self._acquire_client() as client:
            offsets = await client.end_offsets(self._partitions)
            return [offsets[partition] for partition in self._partitions]

    async def get_committed_offsets(self) -> Sequence[int]:
        async with self._acquire_client() as client:
            # Messages deleted by retention do not count as lag.
            start_offsets = await client.beginning_offsets(self._partitions)
            offsets = await asyncio.gather(*map(client.committed, self._partitions))
            return [
                max(offset or 0, start_offsets[partition])
                for partition, offset in zip(self._partitions, offsets, strict=True)
            ]

    async def close(self) -> None:
        client, self._client = self._client, None
        if client:
            await client.stop()

    @asynccontextmanager
    async def _acquire_client(self) -> AsyncIterator[AIOKafkaConsumer]:
        with translate_kafka_errors(self._settings):
            async with asyncio.timeout(OFFSET_TIMEOUT_SECONDS), self._lock:
                try:
                    yield self._client or await self._connect()
                except BaseException:
                    await self.close()
                    raise

    async def _connect(self) -> AIOKafkaConsumer:
        self._partitions = await ensure_topic(self._settings)
        client = self._client = _create_consumer(self._settings, self._group)
        await client.start()
        return client
