"""The scoring agent without a broker, for `flagpost run`."""

import asyncio
from collections.abc import Iterable, Sequence

from flagpost import Classifier
from flagpost_stream.gc_tuning import tune_garbage_collector
from flagpost_stream.lifecycle import ProcessApp, run_app
from flagpost_stream.messages.flag import Flag
from flagpost_stream.messages.post import Post
from flagpost_stream.messages.review import WorkerStatistics
from flagpost_stream.messages.topics import FLAGGED, POSTS
from flagpost_stream.messages.transport import BatchHandler, MemoryTransport
from flagpost_stream.sources.relay import RelayFactory
from flagpost_stream.worker.agent import add_scoring_agent
from flagpost_stream.worker.scoring import ScoringService


class Pipeline:
    """Scores posts with `classifier` in this process, and passes each batch's flags to `flag_handler`."""

    def __init__(self, classifier: Classifier, flag_handler: BatchHandler[Flag]) -> None:
        self._scoring_service = ScoringService(classifier, emits_review_events=False)
        self._transport = MemoryTransport()
        self._transport.subscribe(FLAGGED, flag_handler)

    def score_batches(self, batches: Iterable[Sequence[Post]]) -> WorkerStatistics:
        """Score all `batches`, and return the counts."""
        tune_garbage_collector()
        # Batches are read outside the event loop, so that Ctrl-C interrupts a blocking read of stdin.
        with asyncio.Runner() as runner:
            app = runner.run(self._start_app())
            try:
                for posts in batches:
                    runner.run(self._transport.send(POSTS, posts))
            finally:
                runner.run(app.stop())
        return self._scoring_service.statistics.take_statistics()

    def follow_feed(self, relay_factory: RelayFactory) -> WorkerStatistics:
        """Score the live feed of `relay_factory` until a signal, and return the counts."""

        async def configure_app(app: ProcessApp) -> None:
            await self._add_agent(app)
            app.add_dependency(relay_factory(self._transport))

        run_app(configure_app)
        return self._scoring_service.statistics.take_statistics()

    async def _start_app(self) -> ProcessApp:
        app = ProcessApp(self._add_agent)
        await app.start()
        return app

    async def _add_agent(self, app: ProcessApp) -> None:
        self._transport.subscribe(POSTS, add_scoring_agent(app, self._scoring_service, self._transport))
