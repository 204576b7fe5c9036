"""Adapter for the items of an X archive other than tweets: long posts and direct messages."""

from flagpost.io.platforms.fields import (
    Fields,
    build_post,
    get_list,
    get_nested,
    require_id,
    require_string,
    unescape_entities,
)

MARKER_KEYS = frozenset({"noteTweet", "dmConversation"})


def adapt_record(record: Fields) -> list[Fields] | None:
    """Return the posts in `record`, which has one of `MARKER_KEYS`."""
    if note := record.get("noteTweet"):
        text = require_string(get_nested(note, "core") or get_nested(note, "noteTweetResults"), "text", "X")
        post_id = str(note.get("tweetId") or require_string(note, "noteTweetId", "X"))
        return [build_post(post_id, unescape_entities(text), created_at=note.get("createdAt"))]
    events = get_list(record, "dmConversation", "messages")
    return [
        build_post(
            require_id(message, "X"),
            unescape_entities(require_string(message, "text", "X")),
            author=message.get("senderId"),
            created_at=message.get("createdAt"),
        )
        for event in events
        if (message := get_nested(event, "messageCreate"))
    ]
