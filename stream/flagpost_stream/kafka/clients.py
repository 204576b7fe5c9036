"""Synchronous kafka-python clients. Their errors are raised as one-line `FlagpostError`s."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, OffsetAndMetadata, TopicPartition
from kafka.errors import KafkaError, KafkaTimeoutError

from flagpost.errors import FlagpostError
from flagpost_stream.kafka.cluster import CONNECT_TIMEOUT_SECONDS, Cluster
from flagpost_stream.kafka.records import FETCH_STEP_RECORDS, MAX_BATCH_BYTES, Headers, measure_records

DELIVERY_TIMEOUT_SECONDS = 15
_MAX_BATCH_RECORDS = 2000


def open_admin_client(cluster: Cluster) -> AbstractContextManager[Any]:
    return _open_client(cluster, KafkaAdminClient)


def open_consumer(cluster: Cluster, group: str | None = None) -> AbstractContextManager[Any]:
    """Open a consumer in `group` that starts at the earliest offset and never commits automatically."""
    return _open_client(
        cluster,
        KafkaConsumer,
        group_id=group,
        enable_auto_commit=False,
        auto_offset_reset="earliest",
        allow_auto_create_topics=False,
        isolation_level="read_committed",
    )


def open_producer(cluster: Cluster) -> AbstractContextManager[Any]:
    return _open_client(
        cluster,
        KafkaProducer,
        batch_size=256 * 1024,
        linger_ms=5,
        metrics_enabled=False,
        request_timeout_ms=DELIVERY_TIMEOUT_SECONDS * 500,
        max_block_ms=DELIVERY_TIMEOUT_SECONDS * 1000,
        delivery_timeout_ms=DELIVERY_TIMEOUT_SECONDS * 1000,
    )


def deliver_records(
    producer: Any, records: Iterable[tuple[str, bytes | None, bytes | None, *tuple[Headers, ...]]]
) -> None:
    """Send (topic, key, value, optional headers) `records`, and wait until all are acknowledged."""
    deliveries = [
        producer.send(topic, value, key, *map(list, headers)) for topic, key, value, *headers in records
    ]
    producer.flush(timeout=DELIVERY_TIMEOUT_SECONDS * 2)
    for delivery in deliveries:
        if not delivery.succeeded():
            raise delivery.exception


def assign_topic(consumer: Any, topic: str) -> list[Any]:
    """Assign all partitions of `topic` to `consumer`, and return them."""
    partitions = [TopicPartition(topic, index) for index in consumer.partitions_for_topic(topic) or ()]
    consumer.assign(partitions)
    return partitions


def seek_offsets(consumer: Any, offsets: dict[Any, int]) -> None:
    """Assign the partitions in `offsets` to `consumer`, and move it to those offsets."""
    consumer.assign(list(offsets))
    for partition, offset in offsets.items():
        consumer.seek(partition, offset)


def poll_batches(consumer: Any, end_offsets: dict[Any, int] | None) -> Iterator[list[Any]]:
    """Yield batches of records up to each partition's offset in `end_offsets`, or forever if it is None."""
    while end_offsets is None or any(
        consumer.position(partition) < end_offset for partition, end_offset in end_offsets.items()
    ):
        batch: list[Any] = []
        record_count = byte_count = 0
        while record_count < _MAX_BATCH_RECORDS and byte_count < MAX_BATCH_BYTES:
            fetched = consumer.poll(timeout_ms=0 if record_count else 500, max_records=FETCH_STEP_RECORDS)
            if not fetched:
                break
            for partition, records in fetched.items():
                record_count += len(records)
                byte_count += sum(measure_records(records))
                batch += [
                    record for record in records if not end_offsets or record.offset < end_offsets[partition]
                ]
        yield batch


def commit_records(consumer: Any, records: Iterable[Any]) -> None:
    """Commit the offset after the last of `records` in each partition."""
    offsets = {
        TopicPartition(record.topic, record.partition): OffsetAndMetadata(record.offset + 1, "", -1)
        for record in records
    }
    if offsets:
        consumer.commit(offsets, timeout_ms=DELIVERY_TIMEOUT_SECONDS * 1000)


@contextmanager
def _open_client(cluster: Cluster, client_class: Any, **options: object) -> Iterator[Any]:
    cluster.check_reachable()
    try:
        try:
            client = client_class(
                **cluster.build_client_options(),
                **options,
                bootstrap_timeout_ms=CONNECT_TIMEOUT_SECONDS * 1000,
            )
        except KafkaTimeoutError as error:
            raise FlagpostError(
                f"Kafka at {cluster.address} did not complete the handshake; check the address and the "
                "settings for TLS and SASL"
            ) from error
        with client:
            yield client
    except KafkaError as error:
        raise FlagpostError(f"Kafka at {cluster.address}: {error}") from error
