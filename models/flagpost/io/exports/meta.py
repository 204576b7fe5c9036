"""Adapter for the JSON downloads of Facebook, Messenger and Instagram: messages, comments and posts."""

import re
import unicodedata
from collections.abc import Iterator

from flagpost.io.exports.identifiers import derive_post_id
from flagpost.io.platforms.fields import Fields, build_post, format_timestamp, get_list, get_nested

MARKER_KEYS = frozenset({"messages", "sender_name", "timestamp", "string_map_data", "media"})

_MESSAGE_KEYS = (("sender_name", "timestamp_ms", "content"), ("senderName", "timestamp", "text"))
"""The keys of author, time and text in an account's download, and in that of end-to-end encrypted chats."""
_ACTIVITY_KEYS = frozenset({"timestamp", "data", "title", "attachments", "tags", "event"})
_INSTAGRAM_POST_KEYS = frozenset({"media", "title", "creation_timestamp"})
_NOTICE_TYPES = ("Call", "Subscribe", "Unsubscribe")
_REACTION_NOTICE = re.compile(r"Liked a message|Reacted \S{1,12} to your message ?")


def adapt_record(record: Fields) -> list[Fields] | None:
    """Return the posts in `record`, or None if it is not Meta's. An entry without text has no post."""
    messages = get_list(record, "messages") or [record]
    for author_key, time_key, text_key in _MESSAGE_KEYS:
        if any(isinstance(item, dict) and author_key in item and time_key in item for item in messages):
            # A flat record with these keys is Meta's only if it has no id.
            if messages[0] is record and ("id" in record or text_key == "text"):
                return None
            return [
                post
                for message in messages
                if isinstance(message, dict) and not _is_notice(message)
                for post in _convert_entry(
                    message.get(text_key), message.get(author_key), message.get(time_key)
                )
            ]
    if "timestamp" in record and len(record) > 1 and record.keys() <= _ACTIVITY_KEYS:
        return list(_extract_activity_posts(record)) if _is_activity(record) else None
    return _adapt_instagram_record(record)


def repair_encoding(text: str) -> str:
    """Decode `text` if it is UTF-8 with each byte as one character, which is how Meta escapes JSON.

    >>> repair_encoding("sch\\u00c3\\u00b6n"), repair_encoding("schön")
    ('schön', 'schön')
    """
    try:
        return unicodedata.normalize("NFC", text).encode("latin-1").decode()
    except UnicodeError:
        return text


def _is_notice(message: Fields) -> bool:
    if message.get("type") in _NOTICE_TYPES or "call_duration" in message:
        return True
    content = message.get("content")
    return isinstance(content, str) and _REACTION_NOTICE.fullmatch(content) is not None


def _is_activity(record: Fields) -> bool:
    """Return whether `record` is an entry of Facebook's activity log, whose `title` only describes it."""
    entries = record.get("data", [])
    return isinstance(entries, list) and all(isinstance(entry, dict) and len(entry) <= 1 for entry in entries)


def _extract_activity_posts(record: Fields) -> Iterator[Fields]:
    for entry in get_list(record, "data"):
        comment = entry.get("comment")
        yield from _convert_entry(
            get_nested(comment, "comment") or entry.get("post"),
            get_nested(comment, "author"),
            get_nested(comment, "timestamp") or record["timestamp"],
            community=get_nested(comment, "group"),
        )


def _adapt_instagram_record(record: Fields) -> list[Fields] | None:
    if isinstance(entries := record.get("string_map_data"), dict):
        # The keys are in the account's language.
        text_key = next((key for key in entries if key.lower().startswith(("comment", "komment"))), None)
        if text_key is None and not entries.keys() & {"Media Owner", "Medieninhaber"}:
            return None
        unix_time = next(filter(None, (get_nested(entry, "timestamp") for entry in entries.values())), None)
        return list(_convert_entry(get_nested(entries, text_key or "", "value"), None, unix_time))
    media = get_list(record, "media")
    if media and get_nested(media[0], "creation_timestamp") and record.keys() <= _INSTAGRAM_POST_KEYS:
        # The caption of a post with one picture is on the picture.
        caption = record.get("title") or get_nested(media[0], "title")
        return list(_convert_entry(caption, None, media[0]["creation_timestamp"]))
    return None


def _convert_entry(
    text: object, author: object, unix_time: object, community: object = None
) -> Iterator[Fields]:
    if isinstance(text, str) and text.strip():
        text = repair_encoding(text)
        author = repair_encoding(author) if isinstance(author, str) else None
        # Messages have milliseconds, and the rest seconds.
        created_at = format_timestamp(unix_time) or format_timestamp(unix_time, 1000)
        yield build_post(
            derive_post_id(created_at, author, text),
            text,
            author=author,
            created_at=created_at,
            community=repair_encoding(community) if isinstance(community, str) else None,
        )
