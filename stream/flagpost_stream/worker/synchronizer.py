"""Keeping a worker's `ScoringService` on the latest state and on the bundle that the state names."""

import asyncio
import logging
from contextlib import suppress

from flagpost import Classifier, FlagpostError
from flagpost_stream.errors import describe_error
from flagpost_stream.lifecycle import Service
from flagpost_stream.messages.state import State
from flagpost_stream.settings import Settings
from flagpost_stream.worker.bundle_fetcher import BundleFetcher
from flagpost_stream.worker.scoring import ScoringService

FETCH_RETRY_INTERVAL_SECONDS = 5

log = logging.getLogger(__name__)


class StateSynchronizer(Service):
    """Applies states to `scoring_service` in a thread, while posts are scored under the previous state.

    The start completes only once a state received before it, and that state's bundle, are in use.
    """

    def __init__(self, settings: Settings, scoring_service: ScoringService) -> None:
        super().__init__()
        self.latest_state: State | None = None
        self._scoring_service = scoring_service
        self._fetcher = (
            None if settings.model else BundleFetcher(settings, scoring_service.snapshot.classifier)
        )
        self._state_received = asyncio.Event()
        self.fetch_error: str | None = None

    @property
    def is_behind(self) -> bool:
        """Whether the latest state names a bundle other than the one in use."""
        digest = self._scoring_service.snapshot.classifier.digest
        return self.latest_state is not None and self.latest_state.bundle != digest

    def receive_state(self, state: State) -> None:
        self.latest_state = state
        self._state_received.set()

    async def on_start(self) -> None:
        await self._apply_latest_state()
        while self.fetch_error:
            await self._apply_next_state()

    @Service.task
    async def _apply_new_states(self) -> None:
        while not self.should_stop:
            await self._apply_next_state()

    async def _apply_next_state(self) -> None:
        """Wait for a new state or, if the last bundle could not be fetched, for the next attempt."""
        with suppress(TimeoutError):
            async with asyncio.timeout(FETCH_RETRY_INTERVAL_SECONDS if self.fetch_error else None):
                await self._state_received.wait()
        await self._apply_latest_state()

    async def _apply_latest_state(self) -> None:
        self._state_received.clear()
        if self.latest_state:
            await asyncio.to_thread(self._apply_state, self.latest_state)

    def _apply_state(self, state: State) -> None:
        """Apply `state`. If its bundle is unavailable, its policy applies to the bundle in use."""
        previous_snapshot, classifier, fetch_error = self._scoring_service.snapshot, None, None
        if state.bundle != previous_snapshot.classifier.digest:
            try:
                classifier = self._fetch_classifier(state.bundle)
            except (FlagpostError, OSError) as error:
                fetch_error = describe_error(error)
        if fetch_error and fetch_error != self.fetch_error:
            log.warning("this worker is not using serve's bundle, and is not ready: %s", fetch_error)
        self.fetch_error = fetch_error
        self._scoring_service.apply_state(state, classifier)
        if classifier:
            log.info("now using model %s", classifier.version, extra={"model": classifier.version})
        if state.number != previous_snapshot.state_number:
            log.info("following state %d: the policy changed", state.number, extra={"policy": state.number})

    def _fetch_classifier(self, digest: str) -> Classifier:
        if not self._fetcher:
            raise FlagpostError("--model pins another bundle")
        return self._fetcher.fetch_classifier(digest)
