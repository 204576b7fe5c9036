"""Batches of records that are bounded in memory and in processing time, and the offsets that follow them."""

import asyncio
from bisect import bisect_right
from collections.abc import Callable, Collection
from contextlib import suppress
from itertools import accumulate, chain
from typing import Any

from aiokafka.errors import IllegalStateError, NoOffsetForPartitionError, OffsetOutOfRangeError

from flagpost_stream.kafka.records import FETCH_STEP_RECORDS, MAX_BATCH_BYTES, measure_records

TARGET_BATCH_SECONDS = 1
"""A batch of this duration amortises its commit, and delays neither a shutdown nor a rebalance."""

_INITIAL_BATCH_BYTES = 64 << 10
_MAX_GROWTH_FACTOR = 4
_POLL_TIMEOUT_MS = 1000


class BatchFetcher:
    """Reads batches of up to `max_records` from an aiokafka `consumer` that has no offset reset policy.

    `on_out_of_range` is called with a partition, its invalid offset and the first offset that it holds.
    """

    def __init__(
        self, consumer: Any, max_records: int, on_out_of_range: Callable[[Any, int, int], None]
    ) -> None:
        self._consumer = consumer
        self._max_records = max_records
        self._on_out_of_range = on_out_of_range
        self._max_bytes = _INITIAL_BATCH_BYTES
        self._batch_bytes = 0
        self._buffer: list[Any] = []

    async def fill_buffer(self) -> None:
        """Fetch until the buffer holds a batch or nothing more has arrived. Waits only while it is empty."""
        byte_count = sum(measure_records(self._buffer))
        while byte_count < self._max_bytes and len(self._buffer) < self._max_records:
            try:
                fetched = await self._consumer.getmany(
                    timeout_ms=0 if self._buffer else _POLL_TIMEOUT_MS,
                    max_records=min(FETCH_STEP_RECORDS, self._max_records - len(self._buffer)),
                )
            except NoOffsetForPartitionError as error:
                await self._seek_to_start(error.args[0])
            except OffsetOutOfRangeError as error:
                for partition, offset in error.args[0].items():
                    self._on_out_of_range(partition, offset, await self._seek_to_start(partition))
            else:
                if not fetched:
                    return
                records = list(chain.from_iterable(fetched.values()))
                self._buffer += records
                byte_count += sum(measure_records(records))

    async def take_batch(self) -> tuple[list[Any], dict[Any, int]]:
        """Remove a batch from the buffer, and return it with the offsets to commit after it.

        The offsets are the consumer's positions, which also pass aborted records and transaction markers.
        """
        cumulative_sizes = list(accumulate(measure_records(self._buffer)))
        record_count = max(1, bisect_right(cumulative_sizes, self._max_bytes))
        batch, self._buffer = self._buffer[:record_count], self._buffer[record_count:]
        self._batch_bytes = cumulative_sizes[len(batch) - 1] if batch else 0
        buffered_offsets = {record.partition: record.offset for record in reversed(self._buffer)}
        offsets = {}
        for partition in self._consumer.assignment():
            if partition.partition in buffered_offsets:
                offsets[partition] = buffered_offsets[partition.partition]
            else:
                # `position` suspends only for a partition that has none yet.
                with suppress(TimeoutError, IllegalStateError):
                    async with asyncio.timeout(0):
                        offsets[partition] = await self._consumer.position(partition)
        return batch, offsets

    def adapt_batch_size(self, elapsed_seconds: float) -> None:
        """Size the next batches for `TARGET_BATCH_SECONDS`, given that the last took `elapsed_seconds`."""
        factor = min(TARGET_BATCH_SECONDS / max(elapsed_seconds, 1e-6), _MAX_GROWTH_FACTOR)
        byte_count = int(self._batch_bytes * factor)
        # A small batch that was quick says nothing about a larger one.
        self._max_bytes = max(byte_count, 1) if factor < 1 else max(byte_count, self._max_bytes)
        self._max_bytes = min(self._max_bytes, MAX_BATCH_BYTES)

    def clear_buffer(self) -> None:
        self._buffer = []

    async def rewind_partitions(self, partitions: Collection[Any]) -> None:
        """Continue at the start of each of `partitions`, without their buffered records."""
        for partition in partitions:
            await self._seek_to_start(partition)
            self._buffer = [record for record in self._buffer if record.partition != partition.partition]

    async def _seek_to_start(self, partition: Any) -> int:
        start_offset: int = (await self._consumer.beginning_offsets([partition]))[partition]
        if partition in self._consumer.assignment():
            self._consumer.seek(partition, start_offset)
        return start_offset
