"""Sources of posts: files and live feeds."""

FEED_SYNTAX = "bluesky, bluesky:ADDRESS, mastodon:ADDRESS or demo"


def is_live_feed(source: str) -> bool:
    """Return whether `source` names a feed, not a file. A bare URL counts, so that it gets a feed's error."""
    return source == "demo" or source.partition(":")[0] in ("bluesky", "mastodon") or "://" in source
