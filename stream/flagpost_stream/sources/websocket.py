"""The base class of WebSocket feeds, which reconnect with exponential backoff."""

import asyncio
import logging
import random
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from http.client import HTTPException
from typing import Any

from pydantic import ValidationError
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus, WebSocketException

from flagpost.errors import FlagpostError
from flagpost_stream.errors import describe_error
from flagpost_stream.messages.parsing import extract_posts, parse_object
from flagpost_stream.messages.post import Post
from flagpost_stream.sources.feed import FeedEvent

MIN_BACKOFF_SECONDS = 0.5
MAX_BACKOFF_SECONDS = 60
BACKOFF_RESET_SECONDS = 30
"""A connection that lasts this long resets the backoff."""

MAX_FRAME_BYTES = 16 * 1024 * 1024
"""Far above any platform's limit, because a rejected frame would be replayed after every reconnection."""


log = logging.getLogger(__name__)


class WebSocketFeed(ABC):
    name: str
    rejection_hint = "check its address"
    """Appended to the error when the server rejects the first connection."""

    @abstractmethod
    async def build_request(self, after_position: int | None) -> tuple[str, dict[str, str]]:
        """Return the URL and the headers of a connection that resumes after `after_position`."""

    @abstractmethod
    def convert_frame(self, frame: dict[str, Any], after_position: int | None) -> FeedEvent:
        """Return the posts and the position in `frame`, and handle any control message in it."""

    async def read_missed_events(self, after_position: int | None) -> AsyncIterator[FeedEvent]:
        """Yield the events after `after_position` that a connection which has just opened will not send."""
        events: tuple[FeedEvent, ...] = ()
        for event in events:
            yield event

    def get_fallback_position(self, response_body: bytes) -> int | None:
        """Return another position to request if `response_body` says that the last one is unavailable."""
        return None

    async def read_events(self, after_position: int | None) -> AsyncIterator[FeedEvent]:
        """Yield events indefinitely. Only a client error before the first connection is raised."""
        backoff_seconds, has_connected = MIN_BACKOFF_SECONDS, False
        while True:
            connected_at = None
            try:
                url, headers = await self.build_request(after_position)
                async with connect(
                    url,
                    additional_headers=headers,
                    user_agent_header="flagpost",
                    max_size=MAX_FRAME_BYTES,
                    close_timeout=1,
                ) as connection:
                    log.info("following %s", self.name)
                    has_connected, connected_at = True, time.monotonic()
                    async for event in self.read_missed_events(after_position):
                        yield event
                        after_position = event.position or after_position
                    replayed_position = after_position
                    async for frame in connection:
                        event = self._parse_frame(frame, after_position)
                        # A replay starts with the cursor's own event.
                        if event.position is None or event.position != replayed_position:
                            yield event
                        if event.position is not None:
                            after_position, replayed_position = event.position, None
                cause = "the server closed the connection"
            except InvalidStatus as error:
                status = error.response.status_code
                cause = f"the server answered HTTP {status}"
                if fallback_position := self.get_fallback_position(bytes(error.response.body)):
                    after_position = fallback_position
                elif not has_connected and not is_retriable_status(status):
                    raise FlagpostError(f"{self.name}: {cause}; {self.rejection_hint}") from error
            except (OSError, HTTPException, WebSocketException) as error:
                cause = describe_error(error)[:200]
            if connected_at and time.monotonic() - connected_at > BACKOFF_RESET_SECONDS:
                backoff_seconds = MIN_BACKOFF_SECONDS
            log.warning("%s: %s; trying again", self.name, cause)
            await asyncio.sleep(backoff_seconds * random.uniform(0.5, 1))
            backoff_seconds = min(backoff_seconds * 2, MAX_BACKOFF_SECONDS)

    def extract_frame_posts(self, frame: dict[str, Any]) -> list[Post]:
        """Return the posts in `frame`. An invalid frame is logged and has none."""
        try:
            return [post for post in extract_posts(frame) if "id" in post]
        except (FlagpostError, ValidationError) as error:
            self._log_skipped_event(error)
            return []

    def _parse_frame(self, frame: str | bytes, after_position: int | None) -> FeedEvent:
        try:
            record = parse_object(frame)
        except FlagpostError as error:
            self._log_skipped_event(error)
            return FeedEvent([])
        return self.convert_frame(record, after_position)

    def _log_skipped_event(self, error: Exception) -> None:
        log.warning("%s: an event was skipped: %s", self.name, describe_error(error))


def is_retriable_status(http_status: int) -> bool:
    return http_status >= 500 or http_status in (408, 429)
