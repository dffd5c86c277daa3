"""Publishing of the local log to Kafka. A batch is deleted locally only after every in-sync replica has it."""

import asyncio

from aiokafka import AIOKafkaProducer

from steproute_services.events.consumer import Consumer
from steproute_services.events.kafka import (
    REQUEST_TIMEOUT_MS,
    build_client_options,
    ensure_topic,
    get_topic_name,
    translate_kafka_errors,
)
from steproute_services.events.serialization import merge_batches
from steproute_services.events.sqlite_log import RELAY_GROUP
from steproute_services.mesh.node import Node
from steproute_services.mesh.settings import Settings

FETCH_INTERVAL_SECONDS = 0.1
SHUTDOWN_FLUSH_SECONDS = 2.0


def start_relay(node: Node) -> None:
    """Start publishing the local log to Kafka. One process per data directory is active; the others stand by."""
    publisher = KafkaPublisher(node.settings)
    node.resources.push_async_callback(publisher.close)
    consumer = Consumer(node, RELAY_GROUP, publisher.publish, interval_seconds=FETCH_INTERVAL_SECONDS)
    node.resources.push_async_callback(consumer.wait_until_caught_up, SHUTDOWN_FLUSH_SECONDS)


class KafkaPublisher:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._producer: AIOKafkaProducer | None = None

    async def publish(self, batches: list[bytes]) -> None:
        topic = get_topic_name(self._settings)
        try:
            with translate_kafka_errors(self._settings):
                async with asyncio.timeout(2 * REQUEST_TIMEOUT_MS / 1000):
                    producer = self._producer or await self._connect()
                    acknowledgements = [await producer.send(topic, message) for message in merge_batches(batches)]
                    await asyncio.gather(*acknowledgements)
        except Exception:
            await self.close()
            raise

    async def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer:
            # Stopping flushes, which in an outage would wait; what is unsent is still in the local log.
            await asyncio.wait([asyncio.ensure_future(producer.stop())], timeout=1)

    async def _connect(self) -> AIOKafkaProducer:
        await ensure_topic(self._settings)
        producer = self._producer = AIOKafkaProducer(**build_client_options(self._settings), acks="all")
        await producer.start()
        return producer
