"""One membership of a consumer group: its assignment, its positions and its commits."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener
from aiokafka.errors import CommitFailedError, IllegalStateError

from flagpost_stream.kafka.async_clients import connect_client, translate_broker_errors
from flagpost_stream.kafka.fetcher import BatchFetcher
from flagpost_stream.kafka.offsets import (
    TopicIdentity,
    build_commit_metadata,
    get_committed_offsets,
    is_stale_commit,
)
from flagpost_stream.kafka.producer import KafkaTransport

log = logging.getLogger(__name__)


class GroupMember(ConsumerRebalanceListener):  # type: ignore[misc]
    """Reads the unprefixed `topic_name` in its group. A rebalance waits until `wait_for_batch` returns."""

    def __init__(
        self,
        transport: KafkaTransport,
        topic_name: str,
        batch_size: int,
        client_id: str,
        wait_for_batch: Callable[[], Awaitable[None]],
    ) -> None:
        self._transport = transport
        self._cluster = cluster = transport.cluster
        self._topic_name = topic_name
        self._topic = cluster.get_topic_name(topic_name)
        self._group = cluster.get_group_name(topic_name)
        self._wait_for_batch = wait_for_batch
        self._commit_metadata = ""
        self._committed_offsets: dict[Any, int] = {}
        self._is_assigned = False
        self._assignment_count = self._checked_assignment_count = 0
        self._consumer = AIOKafkaConsumer(
            **cluster.build_async_client_options() | {"client_id": client_id},
            group_id=self._group,
            enable_auto_commit=False,
            # The fetcher resets offsets itself, so that it can report the records that were lost.
            auto_offset_reset="none",
            isolation_level="read_committed",
            heartbeat_interval_ms=1000,
            rebalance_timeout_ms=60_000,
            # A batch may be slow, or wait for the broker or the disk. Heartbeats detect a dead process.
            max_poll_interval_ms=3_600_000,
            # A drained partition is fetched again only after the previous fetch request returns.
            fetch_max_wait_ms=10,
        )
        self.fetcher = BatchFetcher(self._consumer, batch_size, self._report_invalid_offset)

    @asynccontextmanager
    async def join_group(self, identity: TopicIdentity) -> AsyncIterator[None]:
        """Be a member for the duration of the context. The commits are tied to the topic `identity`."""
        self._consumer.subscribe([self._topic], listener=self)
        async with connect_client(self._consumer, self._cluster):
            self._commit_metadata = await self._transport.admin.run_query(build_commit_metadata, identity)
            yield

    async def fetch_batch(self) -> tuple[list[Any], dict[Any, int]]:
        """Return the next records, of which there may be none, and the offsets to commit after them."""
        with translate_broker_errors(self._cluster):
            await self.fetcher.fill_buffer()
            while self._checked_assignment_count != (assignment_count := self._assignment_count):
                await self._rewind_stale_partitions()
                self._checked_assignment_count = assignment_count
            # After a revocation, the positions are past the buffered records that were dropped.
            return await self.fetcher.take_batch() if self._is_assigned else ([], {})

    async def commit_offsets(self, offsets: dict[Any, int]) -> None:
        """Commit those of `offsets` that have changed."""
        commits = {
            partition: (offset, self._commit_metadata)
            for partition, offset in offsets.items()
            if offset != self._committed_offsets.get(partition)
        }
        if not commits:
            return
        with translate_broker_errors(self._cluster):
            try:
                await self._consumer.commit(commits)
            except CommitFailedError, IllegalStateError:
                log.warning("partitions of %s moved before a commit; a batch will repeat", self._topic)
            else:
                self._committed_offsets |= offsets

    async def on_partitions_revoked(self, revoked: Collection[Any]) -> None:
        """Finish the current batch. The next owner repeats what is not committed."""
        self._is_assigned = False
        self.fetcher.clear_buffer()
        await self._wait_for_batch()

    async def on_partitions_assigned(self, assigned: Collection[Any]) -> None:
        self._is_assigned = True
        self._assignment_count += 1
        self._committed_offsets = {}
        indices = sorted(partition.partition for partition in assigned)
        log.info(
            "assigned partitions %s of %s in the group %s",
            indices,
            self._topic,
            self._group,
            extra={"topic": self._topic, "group": self._group, "partitions": indices},
        )

    async def _rewind_stale_partitions(self) -> None:
        """Rewind the partitions whose offsets a member committed for a deleted topic of the same name."""
        commits = await self._transport.admin.run_query(get_committed_offsets, self._group)
        stale_partitions = [
            partition
            for partition in self._consumer.assignment()
            if partition in commits and is_stale_commit(commits[partition].metadata, self._commit_metadata)
        ]
        if stale_partitions:
            log.warning("the group's offsets belong to a deleted %s; reading from the start", self._topic)
            await self.fetcher.rewind_partitions(stale_partitions)

    def _report_invalid_offset(self, partition: Any, offset: int, start_offset: int) -> None:
        if (lost_count := start_offset - offset) <= 0:
            log.warning(
                "partition %d of %s now ends before offset %d; reading it from the start",
                partition.partition,
                self._topic,
                offset,
            )
            return
        self._transport.metrics.lost_records.labels(self._topic_name).inc(lost_count)
        log.error(
            "%d records of %s were removed before they were read: partition %d, offsets %d to %d",
            lost_count,
            self._topic,
            partition.partition,
            offset,
            start_offset - 1,
            extra={"topic": self._topic, "partition": partition.partition, "record_count": lost_count},
        )
