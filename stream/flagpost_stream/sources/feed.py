"""The interface of a live feed."""

from collections.abc import AsyncIterator
from typing import NamedTuple, Protocol

from flagpost_stream.messages.post import Post


class FeedEvent(NamedTuple):
    posts: list[Post]
    position: int | None = None
    """The position after which the feed can resume, or None if it cannot."""


class Feed(Protocol):
    name: str
    """Identifies the feed in logs and cursors. It contains no secret."""

    def read_events(self, after_position: int | None) -> AsyncIterator[FeedEvent]:
        """Yield the events after `after_position`, or only new ones if it is None, indefinitely."""
        ...
