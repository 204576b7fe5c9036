"""The interface that delivers batches of messages to a topic, and its in-process implementation."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

from flagpost_stream.messages.topics import Topic

type Rejections = Mapping[int, str] | None
"""The reason for each rejected message, by its index in the batch."""

type BatchHandler[T] = Callable[[Sequence[T]], Awaitable[Rejections]]


class SourceRecord(Protocol):
    """The Kafka record that a message was read from, or derives from."""

    offset: int
    timestamp: int
    """Unix time in milliseconds."""
    headers: Sequence[tuple[str, bytes | None]]


class SourcedBatch[T](list[T]):
    """Messages with the record of each in `source_records`. Kafka's transport passes trace headers on."""

    def __init__(self, messages: Iterable[T] = (), source_records: Iterable[SourceRecord] = ()) -> None:
        super().__init__(messages)
        self.source_records = list(source_records)


class Transport(Protocol):
    async def send[T](self, topic: Topic[T], messages: Sequence[T]) -> None:
        """Return once the broker has acknowledged all `messages`, or the subscriber has handled them."""


class MemoryTransport:
    """Passes each batch directly to its topic's only subscriber. A topic without one discards the batch."""

    def __init__(self) -> None:
        self._subscribers: dict[Topic[Any], BatchHandler[Any]] = {}

    def subscribe[T](self, topic: Topic[T], handle_batch: BatchHandler[T]) -> None:
        self._subscribers[topic] = handle_batch

    async def send[T](self, topic: Topic[T], messages: Sequence[T]) -> None:
        if messages and (handle_batch := self._subscribers.get(topic)):
            await handle_batch(messages)
