"""The transport that produces batches to Kafka."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import aclosing, asynccontextmanager
from functools import lru_cache
from typing import Any

from aiokafka import AIOKafkaProducer
from aiokafka.partitioner import murmur2

from flagpost_stream.kafka.async_admin import AsyncAdmin
from flagpost_stream.kafka.async_clients import connect_client, translate_broker_errors
from flagpost_stream.kafka.cluster import CONNECT_TIMEOUT_SECONDS, Cluster
from flagpost_stream.kafka.consumer_metrics import ConsumerMetrics
from flagpost_stream.kafka.records import MAX_RECORD_BYTES, OutgoingRecord, select_trace_headers
from flagpost_stream.messages.topics import Topic
from flagpost_stream.messages.transport import SourcedBatch

ACKNOWLEDGEMENT_TIMEOUT_SECONDS = 10

# A flag goes to two topics under one key, and murmur2 is pure Python.
_hash_key = lru_cache(maxsize=4096)(murmur2)


class KafkaTransport:
    """A `Transport` over a started aiokafka `producer`. Raises `UnavailableError` during an outage."""

    def __init__(self, cluster: Cluster, producer: Any) -> None:
        self.cluster = cluster
        self.admin = AsyncAdmin(cluster)
        self.metrics = ConsumerMetrics()
        self._producer = producer

    async def send[T](self, topic: Topic[T], messages: Sequence[T]) -> None:
        get_key, serialize = topic.get_key, topic.adapter.serializer.to_json
        records = [
            OutgoingRecord((get_key(message) or "").encode(), serialize(message)) for message in messages
        ]
        if isinstance(messages, SourcedBatch):
            for index, source_record in enumerate(messages.source_records):
                if headers := select_trace_headers(source_record.headers):
                    records[index] = records[index]._replace(headers=headers)
        await self.send_records(topic.name, records)

    async def send_records(self, topic_name: str, records: Sequence[OutgoingRecord]) -> None:
        """Produce `records` to the unprefixed `topic_name`, and wait for every acknowledgement."""
        if not records:
            return
        topic = self.cluster.get_topic_name(topic_name)
        with translate_broker_errors(self.cluster):
            async with asyncio.timeout(ACKNOWLEDGEMENT_TIMEOUT_SECONDS):
                partition_count = len(await self._producer.partitions_for(topic))
                by_partition = defaultdict(list)
                for record in records:
                    # The Java client's partitioner, so that every producer maps a key to the same partition.
                    by_partition[(_hash_key(record.key or b"") & 0x7FFFFFFF) % partition_count].append(record)
                deliveries = [
                    await self._producer.send_batch(batch, topic, partition=partition)
                    for partition, partition_records in by_partition.items()
                    for batch in self._build_batches(partition_records)
                ]
                await asyncio.gather(*deliveries)

    async def check_connection(self) -> None:
        """Raise `UnavailableError` unless a broker answers a metadata request."""
        with translate_broker_errors(self.cluster):
            async with asyncio.timeout(CONNECT_TIMEOUT_SECONDS):
                if not await self._producer.client.force_metadata_update():
                    raise TimeoutError

    def _build_batches(self, records: Sequence[OutgoingRecord]) -> Iterator[Any]:
        """Pack `records` into Kafka batches, which need one future each; `send` needs one per record."""
        batch = self._producer.create_batch()
        for key, value, headers in records:
            while batch.append(timestamp=None, key=key, value=value, headers=list(headers)) is None:
                yield batch
                batch = self._producer.create_batch()
        yield batch


@asynccontextmanager
async def open_kafka_transport(cluster: Cluster) -> AsyncIterator[KafkaTransport]:
    """Connect an idempotent producer to `cluster` for the duration of the context."""
    producer = AIOKafkaProducer(
        **cluster.build_async_client_options(), enable_idempotence=True, max_batch_size=MAX_RECORD_BYTES
    )
    transport = KafkaTransport(cluster, producer)
    async with connect_client(producer, cluster), aclosing(transport.admin):
        yield transport
