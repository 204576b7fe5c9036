"""At-least-once delivery from a topic to an agent."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any

from flagpost_stream.errors import UnavailableError, retry_while_unavailable
from flagpost_stream.kafka.async_admin import run_in_daemon_thread
from flagpost_stream.kafka.cluster import CLIENT_ID
from flagpost_stream.kafka.dead_letters import DeadLetterSummary, build_dead_letter
from flagpost_stream.kafka.decoding import RecordDecoder, RejectedRecord
from flagpost_stream.kafka.group_member import GroupMember
from flagpost_stream.kafka.offsets import (
    TopicIdentity,
)
from flagpost_stream.kafka.producer import KafkaTransport
from flagpost_stream.lifecycle import Service
from flagpost_stream.messages.topics import DEAD_LETTERS, Topic
from flagpost_stream.messages.transport import BatchHandler

STOP_TIMEOUT_SECONDS = 5
DEAD_LETTER_LOG_INTERVAL_SECONDS = 5
_REVOKE_TIMEOUT_SECONDS = 10
"""Well below `rebalance_timeout_ms`, after which the group evicts the member."""

log = logging.getLogger(__name__)


class TopicConsumer[T](Service):
    """Consumes `topic` in batches of up to `batch_size` records and passes their messages to `submit_batch`.

    It joins its group in the background and then calls `on_joined`: after a crash the group first waits
    for the old member's session to expire, which must not delay the app's other services.
    """

    def __init__(
        self,
        transport: KafkaTransport,
        topic: Topic[T],
        submit_batch: BatchHandler[T],
        batch_size: int,
        on_joined: Callable[[], None] = lambda: None,
        client_id: str = CLIENT_ID,
    ) -> None:
        super().__init__()
        self.failing_part: str | None = "starting"
        """What keeps it from consuming: "starting", "topic", "registry" or "kafka"."""
        self._transport = transport
        self._cluster = cluster = transport.cluster
        self._topic = topic
        self._topic_name = cluster.get_topic_name(topic.name)
        self._submit_batch = submit_batch
        self._batch_size = batch_size
        self._on_joined = on_joined
        self._client_id = client_id
        self._decoder = RecordDecoder(topic, cluster.settings)
        self._dead_letter_summary = DeadLetterSummary(self._topic_name)
        self._current_batch: asyncio.Task[None] | None = None
        transport.metrics.add_topic(topic.name)

    async def on_stop(self) -> None:
        """Let the current batch finish and commit, so that it is not repeated."""
        await self._wait_for_current_batch(STOP_TIMEOUT_SECONDS)
        self._dead_letter_summary.flush_to_log()

    @Service.timer(DEAD_LETTER_LOG_INTERVAL_SECONDS)
    async def _log_dead_letters(self) -> None:
        self._dead_letter_summary.flush_to_log()

    @Service.task
    async def _follow_topic(self) -> None:
        await self._transport.admin.follow_topic(self._topic_name, self._consume_topic)

    async def _consume_topic(self, identity: TopicIdentity) -> None:
        """Join the group and process batches until cancelled."""
        member = GroupMember(
            self._transport,
            self._topic.name,
            self._batch_size,
            self._client_id,
            lambda: self._wait_for_current_batch(_REVOKE_TIMEOUT_SECONDS),
        )
        try:
            async with member.join_group(identity):
                self.failing_part = None
                self._on_joined()
                while True:
                    records, offsets = await self._retry_step("kafka", member.fetch_batch)
                    if self.should_stop:
                        await asyncio.Event().wait()
                    self._current_batch = asyncio.create_task(self._process_batch(member, records, offsets))
                    await self._current_batch
        finally:
            self.failing_part = "topic"

    async def _process_batch(self, member: GroupMember, records: list[Any], offsets: dict[Any, int]) -> None:
        """Produce, await, commit.

        1. The agent handles the messages and awaits the acknowledgement of its outputs.
        2. Dead letters are produced and acknowledged.
        3. The offsets are committed.

        Each step is retried during an outage. Any other error leaves the offsets uncommitted.
        """
        started_at = time.monotonic()
        if self._decoder.uses_registry and records:
            messages, rejected_records = await self._retry_step(
                "registry", lambda: run_in_daemon_thread(lambda: self._decoder.decode_records(records))
            )
        else:
            messages, rejected_records = self._decoder.decode_records(records)
        if messages and (rejections := await self._retry_step("kafka", lambda: self._submit_batch(messages))):
            rejected_records += [
                RejectedRecord(messages.source_records[index], reason) for index, reason in rejections.items()
            ]
        if rejected_records:
            await self._send_dead_letters(rejected_records)
        member.fetcher.adapt_batch_size(time.monotonic() - started_at)
        await self._retry_step("kafka", lambda: member.commit_offsets(offsets))

    async def _send_dead_letters(self, rejected_records: list[RejectedRecord]) -> None:
        dead_letters = [build_dead_letter(record, reason) for record, reason in rejected_records]
        await self._retry_step("kafka", lambda: self._transport.send_records(DEAD_LETTERS, dead_letters))
        self._transport.metrics.dead_letters.labels(self._topic.name).inc(len(dead_letters))
        self._dead_letter_summary.add_records(rejected_records)

    async def _retry_step[R](self, part: str, run_step: Callable[[], Awaitable[R]]) -> R:
        """Return the result of `run_step`. While it is retried, `failing_part` is `part`."""

        async def run_attempt() -> R:
            try:
                result = await run_step()
            except UnavailableError:
                self.failing_part = part
                raise
            self.failing_part = None
            return result

        return await retry_while_unavailable(run_attempt)

    async def _wait_for_current_batch(self, timeout_seconds: float) -> None:
        if self._current_batch:
            await asyncio.wait([self._current_batch], timeout=timeout_seconds)
