"""Reading the compacted `state` topic, which carries the model and the policy to every worker."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition
from pydantic import ValidationError
from pydantic_core import from_json

from flagpost.policy import migrate_policy
from flagpost_stream.errors import UnavailableError, describe_error, retry_while_unavailable
from flagpost_stream.kafka.async_admin import POLL_INTERVAL_SECONDS
from flagpost_stream.kafka.async_clients import connect_client, translate_broker_errors
from flagpost_stream.kafka.clients import assign_topic, open_consumer, poll_batches
from flagpost_stream.kafka.cluster import Cluster
from flagpost_stream.kafka.offsets import TopicIdentity, describe_topic, resolve_offsets
from flagpost_stream.kafka.producer import KafkaTransport
from flagpost_stream.lifecycle import Service
from flagpost_stream.messages.state import State
from flagpost_stream.messages.topics import STATE

_TAIL_RECORD_COUNT = 8
"""Many large states may await compaction. Only the last few are read, in case the latest is invalid."""

log = logging.getLogger(__name__)


def read_latest_state(cluster: Cluster) -> State | None:
    """Return the latest valid state, or None if the topic is missing or holds none. Blocks."""
    with open_consumer(cluster) as consumer:
        if not (partitions := assign_topic(consumer, cluster.get_topic_name(STATE.name))):
            return None
        end_offsets = consumer.end_offsets(partitions)
        for partition, start_offset in consumer.beginning_offsets(partitions).items():
            consumer.seek(partition, max(start_offset, end_offsets[partition] - _TAIL_RECORD_COUNT))
        return _parse_latest_state(list(chain.from_iterable(poll_batches(consumer, end_offsets))))


def _parse_latest_state(records: Sequence[Any]) -> State | None:
    for record in reversed(records):
        try:
            return _parse_state(record.value or b"")
        except ValidationError as error:
            log.warning("ignoring an unreadable state at offset %d: %s", record.offset, describe_error(error))
    return None


def _parse_state(value: bytes) -> State:
    """Parse `value`. A state without `store_id` may have terms and a correction of an earlier format."""
    try:
        return STATE.adapter.validate_json(value)
    except ValidationError:
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            if "store_id" not in (fields := from_json(value)):
                return State(**fields | {"policy": migrate_policy(fields["policy"]), "correction": None})
        raise


class StateConsumer(Service):
    """Calls `on_state` with the latest valid state before its start completes, and then with each new one."""

    def __init__(self, transport: KafkaTransport, on_state: Callable[[State], None]) -> None:
        super().__init__()
        self._transport = transport
        self._cluster = transport.cluster
        self._on_state = on_state
        self._has_caught_up = asyncio.Event()

    async def on_start(self) -> None:
        topic = self._cluster.get_topic_name(STATE.name)
        follow_task = self.add_future(self._transport.admin.follow_topic(topic, self._consume_states))
        catch_up_task = self.add_future(self._has_caught_up.wait())
        await asyncio.wait([follow_task, catch_up_task], return_when=asyncio.FIRST_COMPLETED)
        if follow_task.done():
            follow_task.result()

    async def _consume_states(self, identity: TopicIdentity) -> None:
        consumer = AIOKafkaConsumer(
            **self._cluster.build_async_client_options(), auto_offset_reset="earliest"
        )
        partitions = [TopicPartition(*partition) for partition in identity.partitions]
        async with connect_client(consumer, self._cluster):
            with translate_broker_errors(self._cluster):
                consumer.assign(partitions)
                for partition, end_offset in (await consumer.end_offsets(partitions)).items():
                    if await consumer.position(partition) < end_offset - _TAIL_RECORD_COUNT:
                        consumer.seek(partition, end_offset - _TAIL_RECORD_COUNT)
                    while await consumer.position(partition) < end_offset:
                        await self._poll_state(consumer)
            self._has_caught_up.set()
            while True:
                await retry_while_unavailable(lambda: self._poll_state(consumer))

    async def _poll_state(self, consumer: Any) -> None:
        """Fetch once, and pass the newest valid record, if any, to `on_state`."""
        with translate_broker_errors(self._cluster):
            fetched = await consumer.getmany(timeout_ms=1000)
        if state := _parse_latest_state(list(chain.from_iterable(fetched.values()))):
            self._on_state(state)


class StateTopicWatcher(Service):
    """Calls `on_empty` whenever it finds that the topic holds no record, so that `serve` sends one again."""

    def __init__(self, transport: KafkaTransport, on_empty: Callable[[], None]) -> None:
        super().__init__()
        self._transport = transport
        self._on_empty = on_empty

    @Service.timer(POLL_INTERVAL_SECONDS)
    async def _check_topic(self) -> None:
        topic = self._transport.cluster.get_topic_name(STATE.name)
        with suppress(UnavailableError):
            if await self._transport.admin.run_query(_is_empty, topic):
                log.warning("the topic %s is empty; sending the state again", topic)
                self._on_empty()


def _is_empty(admin: Any, topic: str) -> bool:
    if not (identity := describe_topic(admin, topic)):
        return False
    partitions = identity.partitions
    return resolve_offsets(admin, partitions, "earliest") == resolve_offsets(admin, partitions, "latest")
