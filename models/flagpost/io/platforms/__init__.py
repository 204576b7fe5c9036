"""Converts platforms' JSON to posts. The platform is detected per record, so a feed may mix platforms."""

from flagpost.io.platforms import bluesky, mastodon, reddit, x, youtube
from flagpost.io.platforms.fields import Fields

__all__ = ["MARKER_KEYS", "Fields", "adapt_record"]

_ADAPTERS = (
    bluesky.adapt_record,
    mastodon.adapt_record,
    reddit.adapt_record,
    x.adapt_record,
    youtube.adapt_record,
)

MARKER_KEYS = (
    bluesky.MARKER_KEYS | mastodon.MARKER_KEYS | reddit.MARKER_KEYS | x.MARKER_KEYS | youtube.MARKER_KEYS
)
"""Every platform's record has one of these keys, so a caller can skip `adapt_record` for other records."""


def adapt_record(record: Fields) -> list[Fields] | None:
    """Return the posts, edits and deletions in `record`, or None if it is not a platform's record.

    Raises `FlagpostError` if a platform's record lacks a required field.

    >>> adapt_record({"event": "delete", "stream": ["public"], "payload": "1101"})
    [{'id': '1101', 'deleted': True}]
    >>> adapt_record({"id": "1101", "text": "Hello"})
    """
    # Only X has a top-level `text`. Any other record with that key is already a post.
    for adapter in (x.adapt_record,) if "text" in record else _ADAPTERS:
        if (posts := adapter(record)) is not None:
            return posts
    return None
