"""The Faust agent that scores posts, and the timer that publishes its statistics."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Executor
from contextlib import suppress

from flagpost_stream.errors import UnavailableError
from flagpost_stream.lifecycle import ProcessApp, Service
from flagpost_stream.messages.flag import Flag
from flagpost_stream.messages.post import Post
from flagpost_stream.messages.topics import FLAGGED, REVIEW, VERDICTS
from flagpost_stream.messages.transport import BatchHandler, Transport
from flagpost_stream.worker.scoring import ScoringService
from flagpost_stream.worker.statistics import StatisticsCollector

type KnownPostFinder = Callable[[Sequence[Post]], Awaitable[Sequence[bool]]]

STATISTICS_INTERVAL_SECONDS = 2
FLUSH_TIMEOUT_SECONDS = 2

log = logging.getLogger(__name__)


def add_scoring_agent(
    app: ProcessApp,
    scoring_service: ScoringService,
    transport: Transport,
    *,
    find_known_posts: KnownPostFinder | None = None,
    on_flags_sent: Callable[[Sequence[Flag]], None] = lambda flags: None,
    executor: Executor | None = None,
) -> BatchHandler[Post]:
    """Register the agent on `app`, and return the function that submits a batch of posts to it.

    Add the services that submit posts afterwards, so that they stop before the last statistics are sent.

    Args:
        find_known_posts: Tells which posts the store holds, so that an edit needs no revision.
        on_flags_sent: Is called with each batch's flags once they are acknowledged.
        executor: Runs the scoring, so that the event loop keeps serving heartbeats and requests.
    """

    async def score_posts(posts: Sequence[Post]) -> None:
        known_indices = (
            _select_known_indices(posts, await find_known_posts(posts)) if find_known_posts else ()
        )
        flags, review_events, verdicts = await app.loop.run_in_executor(
            executor, scoring_service.score_batch, posts, known_indices
        )
        await asyncio.gather(
            transport.send(FLAGGED, flags),
            transport.send(REVIEW, review_events),
            transport.send(VERDICTS, verdicts),
        )
        on_flags_sent(flags)

    if scoring_service.emits_review_events:
        app.add_dependency(_StatisticsPublisher(scoring_service.statistics, transport))
    return app.add_batch_agent("score", score_posts)


def _select_known_indices(posts: Sequence[Post], is_stored: Sequence[bool]) -> set[int]:
    """Return the indices of the `posts` that are stored, or that have an earlier version in `posts`."""
    first_indices: dict[tuple[str | None, str], int] = {}
    return {
        index
        for index, post in enumerate(posts)
        if first_indices.setdefault((post.get("site"), post["id"]), index) < index or is_stored[index]
    }


class _StatisticsPublisher(Service):
    """Sends the statistics to the `review` topic periodically, and once more when it stops."""

    def __init__(self, collector: StatisticsCollector, transport: Transport) -> None:
        super().__init__()
        self._collector = collector
        self._transport = transport
        self._publish_lock = asyncio.Lock()

    async def on_stop(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._publish_statistics(), FLUSH_TIMEOUT_SECONDS)

    @Service.timer(STATISTICS_INTERVAL_SECONDS)
    async def _publish_periodically(self) -> None:
        await self._publish_statistics()

    async def _publish_statistics(self) -> None:
        # The lock makes `on_stop` wait for a periodic send, which would otherwise be cancelled.
        async with self._publish_lock:
            statistics = await asyncio.to_thread(self._collector.take_statistics)
            if statistics.posts:
                try:
                    await self._transport.send(REVIEW, [statistics])
                except UnavailableError as error:
                    log.warning("the dashboard may miss some counts: %s", error)
