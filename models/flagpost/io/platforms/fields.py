"""Extracts fields from a platform's record and builds a post from them.

Authors control much of a record, so an invalid optional field is dropped: it must not prevent the text from
being scored.
"""

from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from flagpost.errors import FlagpostError
from flagpost.names import MAX_TEXT_BYTES

type Fields = dict[str, Any]

MAX_ID_CHARS = 512
MAX_LANG_CHARS = 35
MAX_DATE_CHARS = 64
MAX_URL_CHARS = 8192
MAX_PARENT_CHARS = 1000
"""A parent's text is only context, and every reply repeats it."""


def get_nested(value: object, *keys: str) -> Any:
    """Return the value at the path `keys` in nested dictionaries, or None."""
    for key in keys:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def get_list(value: object, *keys: str) -> list[Any]:
    """Return the list at the path `keys`, or an empty list if the value is missing or of another type."""
    nested_value = get_nested(value, *keys)
    return nested_value if isinstance(nested_value, list) else []


def require_string(record: object, key: str, platform: str) -> str:
    """Return the string `record[key]`, or raise a `FlagpostError` that names `platform`."""
    if not isinstance(value := get_nested(record, key), str):
        raise FlagpostError(f"it looks like {platform} JSON, but has no string {key!r}")
    return value


def require_id(record: object, platform: str) -> str:
    """Return `record["id"]` as a string, or raise a `FlagpostError` that names `platform`."""
    return format_id(get_nested(record, "id")) or require_string(record, "id", platform)


def format_id(value: object) -> str | None:
    """Return the id `value` as a string, or None. Client libraries and data frames convert ids to numbers."""
    if type(value) is int or (type(value) is float and value.is_integer() and abs(value) <= 2**53):
        return str(int(value))
    return value if isinstance(value, str) else None


def unescape_entities(text: str) -> str:
    """Decode the only three HTML entities that X and Reddit produce.

    >>> unescape_entities("&lt;3 &amp;lt; &copy;")
    '<3 &lt; &copy;'
    """
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def build_post(
    post_id: str,
    text: str,
    attachment_texts: Iterable[object] = (),
    *,
    revision: int = 0,
    lang: object = None,
    author: object = None,
    created_at: object = None,
    url: object = None,
    community: object = None,
    parent_post: Fields | None = None,
    meta: Fields | None = None,
) -> Fields:
    """Return a post's fields. Each string in `attachment_texts`, such as alt text, is appended as a line."""
    if suffix := "\n".join(part for part in attachment_texts if isinstance(part, str) and part.strip()):
        # Bluesky does not limit alt text, and padding it must not get the whole post rejected.
        remaining_bytes = max(MAX_TEXT_BYTES - len(text.encode()) - 1, 0)
        suffix = suffix.encode()[:remaining_bytes].decode(errors="ignore")
        text = "\n".join(filter(None, (text, suffix)))
    post: Fields = {
        "id": post_id,
        "text": text,
        "lang": _filter_string(lang, MAX_LANG_CHARS),
        "author": _filter_string(author, MAX_ID_CHARS),
        "created_at": _filter_string(created_at, MAX_DATE_CHARS),
        "url": _filter_string(url, MAX_URL_CHARS),
    }
    if revision:
        post["revision"] = revision
    if community:
        post["community"] = _filter_string(community, MAX_ID_CHARS)
    if parent_post:
        post["parent_post"] = parent_post
    if meta:
        post["meta"] = meta
    return post


def build_parent_post(parent: Fields) -> Fields:
    """Return the `parent_post` field for a reply to the post `parent`."""
    return {"id": parent.get("id"), "text": parent["text"][:MAX_PARENT_CHARS], "author": parent.get("author")}


def build_parent_reference(parent_id: object) -> Fields | None:
    """Return a `parent_post` with only `parent_id`, which `ReplyIndex` completes, or None without an id."""
    return {"id": parent_id} if _filter_string(parent_id, MAX_ID_CHARS) else None


def build_deletion(post_id: str) -> Fields:
    return {"id": post_id, "deleted": True}


def format_timestamp(unix_time: object, ticks_per_second: int = 1) -> str | None:
    """Return `unix_time`, a number or a numeric string, in ISO 8601, or None if it is invalid."""
    with suppress(ValueError, OverflowError, OSError):
        return datetime.fromtimestamp(float(str(unix_time)) / ticks_per_second, UTC).isoformat()
    return None


def _filter_string(value: object, max_chars: int) -> str | None:
    """Return `value` if it is a string of 1 to `max_chars` characters, or else None."""
    return value if isinstance(value, str) and 0 < len(value) <= max_chars else None
