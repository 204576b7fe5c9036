"""Adapter for Bluesky: the events of Jetstream, versions 1 and 2."""

import re
from collections.abc import Iterator

from flagpost.io.platforms.fields import (
    Fields,
    build_deletion,
    build_post,
    get_list,
    get_nested,
    require_string,
)

MARKER_KEYS = frozenset({"did", "$type"})
COLLECTION = "app.bsky.feed.post"
V2_METHOD = "network.bsky.jetstream.subscribeEvents"

_REUSED_KEY_MICROSECONDS = 60 * 10**6
"""A new post's key is the time of its creation. One that differs from its commit by more may be reused."""

_TID_TO_BASE32 = str.maketrans("234567abcdefghijklmnopqrstuvwxyz", "0123456789abcdefghijklmnopqrstuv")
_TID = re.compile("[2-7a-j][2-7a-z]{12}")


def adapt_record(event: Fields) -> list[Fields] | None:
    """Return the posts and deletions in `event`, or None if it is not a Jetstream event."""
    if "did" in event and "time_us" in event:
        return _convert_commit(event, event.get("commit"))
    if str(get_nested(event, "payload", "$type")).startswith(V2_METHOD):
        return _convert_commit(event["payload"], event["payload"])
    return [] if event.get("$type") == "error" and "error" in event else None


def get_commit_revision(event: Fields) -> int:
    """Return the revision of the commit in `event`, which is of either version."""
    return _parse_revision(get_nested(event, "commit", "rev") or get_nested(event, "payload", "rev"))


def _convert_commit(event: Fields, commit: object) -> list[Fields]:
    if get_nested(event, "account", "status") == "deleted":
        did = require_string(event, "did", "Bluesky")
        return [build_deletion(f"at://{did}") | {"author": did, "deletes_author": True}]
    if get_nested(commit, "collection") != COLLECTION:
        return []
    did, record_key = require_string(event, "did", "Bluesky"), require_string(commit, "rkey", "Bluesky")
    uri = f"at://{did}/{COLLECTION}/{record_key}"
    operation, record = get_nested(commit, "operation"), get_nested(commit, "record")
    if operation == "delete":
        return [build_deletion(uri) | {"revision": _parse_revision(get_nested(commit, "rev"))}]
    # A first version has no revision, because workers report every post with one to the review desk.
    is_first_version = operation != "update" and not _is_reused_key(record_key, get_nested(commit, "rev"))
    return [
        build_post(
            uri,
            require_string(record, "text", "Bluesky"),
            _extract_attachment_texts(record),
            revision=0 if is_first_version else _parse_revision(get_nested(commit, "rev")),
            lang=next(iter(get_list(record, "langs")), None),
            author=did,
            created_at=record.get("createdAt"),
            url=f"https://bsky.app/profile/{did}/post/{record_key}",
        )
    ]


def _is_reused_key(record_key: str, commit_tid: object) -> bool:
    # Equal prefixes mean times within 34 seconds, which spares most posts the parsing.
    if str(commit_tid)[:6] == record_key[:6] or not _TID.fullmatch(record_key):
        return False
    return abs(_parse_revision(commit_tid) - _parse_revision(record_key)) > _REUSED_KEY_MICROSECONDS


def _extract_attachment_texts(record: Fields) -> Iterator[object]:
    for embed in (record.get("embed"), get_nested(record, "embed", "media")):
        for image in get_list(embed, "images") + get_list(embed, "items"):
            yield get_nested(image, "alt")
        yield get_nested(embed, "alt")
        yield get_nested(embed, "external", "title")
        yield get_nested(embed, "external", "description")
    yield " ".join(f"#{tag}" for tag in get_list(record, "tags") if isinstance(tag, str))


def _parse_revision(tid: object) -> int:
    """Return the microseconds in a commit's `tid`, or 1 if it is invalid.

    They increase within a repository and are the same on every server.

    >>> _parse_revision("3l25zusnsfck2")
    1724171495793000
    """
    if not (isinstance(tid, str) and _TID.fullmatch(tid)):
        return 1
    return max(int(tid.translate(_TID_TO_BASE32), 32) >> 10, 1)
