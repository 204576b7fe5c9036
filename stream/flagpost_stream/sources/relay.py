"""The service that forwards a live feed to the `posts` topic."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from flagpost_stream.errors import retry_while_unavailable
from flagpost_stream.lifecycle import Service
from flagpost_stream.messages.topics import POSTS
from flagpost_stream.messages.transport import Transport
from flagpost_stream.sources.cursor import Cursor
from flagpost_stream.sources.feed import Feed, FeedEvent

type RelayFactory = Callable[[Transport], FeedRelay]

MAX_QUEUED_EVENTS = 10_000
"""Reading pauses while this many events await delivery."""

DRAIN_TIMEOUT_SECONDS = 5

log = logging.getLogger(__name__)


class FeedRelay(Service):
    """Sends the posts of `feed` to `transport`, in batches of `batch_size` events, and advances `cursor`."""

    def __init__(self, feed: Feed, transport: Transport, cursor: Cursor, batch_size: int) -> None:
        super().__init__()
        self._feed = feed
        self._transport = transport
        self._cursor = cursor
        self._batch_size = batch_size
        self._queue = asyncio.Queue[FeedEvent](MAX_QUEUED_EVENTS)
        self._delivery_task: asyncio.Future[None] | None = None

    async def on_start(self) -> None:
        self._delivery_task = self.add_future(self._deliver_events())

    async def on_stop(self) -> None:
        """Deliver the queued events first, because not every feed can resume."""
        self._queue.shutdown()
        if self._delivery_task:
            _, pending = await asyncio.wait([self._delivery_task], timeout=DRAIN_TIMEOUT_SECONDS)
            if pending:
                log.warning("%s: stopped before all that was read had been delivered", self._feed.name)

    @Service.task
    async def _read_events(self) -> None:
        with suppress(asyncio.QueueShutDown):
            async for event in self._feed.read_events(self._cursor.load_position()):
                await self._queue.put(event)

    async def _deliver_events(self) -> None:
        """Send batches until the queue is shut down and empty. The cursor follows acknowledgements."""
        queue = self._queue
        try:
            while True:
                events = [await queue.get()]
                events += [queue.get_nowait() for _ in range(min(queue.qsize(), self._batch_size - 1))]
                posts = [post for event in events for post in event.posts]
                await retry_while_unavailable(partial(self._transport.send, POSTS, posts))
                if positions := [event.position for event in events if event.position is not None]:
                    await self._cursor.advance_position(positions[-1])
        except asyncio.QueueShutDown:
            return
        finally:
            self._cursor.save_position()
