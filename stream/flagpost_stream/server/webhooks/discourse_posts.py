"""Converts the posts of Discourse's webhooks and API."""

import re
from datetime import datetime

from flagpost.io.markup import strip_html
from flagpost.io.platforms.fields import Fields, build_post, get_nested, require_id, require_string

_REGULAR, _MODERATOR_ACTION = 1, 2
_IMAGE_WITH_ALT_TEXT = re.compile(r'<img\b[^<>]*?\salt="([^"<>]*)"[^<>]*>', re.IGNORECASE)


def is_private_post(record: object) -> bool:
    """Return whether `record` is in a personal message, or is a whisper or a notice such as "closed"."""
    is_public_type = get_nested(record, "post_type") in (_REGULAR, _MODERATOR_ACTION, None)
    return get_nested(record, "topic_archetype") == "private_message" or not is_public_type


def convert_post(record: Fields, base_url: str, revision: int = 0) -> Fields:
    """Return the post in `record` of the forum at `base_url`. Raises `FlagpostError` without id or text."""
    post_id = require_id(record, "Discourse")
    # `cooked` is what readers see: markup in `raw` could split a word invisibly.
    text = strip_html(_IMAGE_WITH_ALT_TEXT.sub(r" \1 ", require_string(record, "cooked", "Discourse")))
    if record.get("post_number") == 1 and (title := record.get("topic_title")):
        text = f"{title}\n{text}"
    return build_post(
        post_id,
        text,
        revision=revision,
        author=record.get("username"),
        created_at=record.get("created_at"),
        url=f"{base_url}/p/{post_id}",
        community=record.get("category_slug"),
    )


def parse_revision(timestamp: object) -> int:
    """Return the ISO 8601 `timestamp` in Unix milliseconds, or 0 if it is missing or invalid.

    A post's `version` cannot be its revision, because an edit in the first minutes does not raise it.
    """
    try:
        return max(round(datetime.fromisoformat(str(timestamp)).timestamp() * 1000), 0)
    except ValueError, OverflowError:
        return 0
