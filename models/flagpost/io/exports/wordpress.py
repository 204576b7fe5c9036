"""Adapter for WordPress's export (WXR 1.0 to 1.2): comments, and the topics and replies of bbPress."""

from contextlib import suppress
from datetime import UTC, datetime

from flagpost.io.exports.xml_elements import Element
from flagpost.io.markup import strip_html
from flagpost.io.platforms.fields import Fields, build_parent_reference, build_post

_ITEM_PATH, _COMMENT_PATH = "rss/channel/item", "rss/channel/item/comment"
_COMMENT_KEYS = ("id", "author", "date", "date_gmt", "content", "approved", "type", "parent")

VALUE_PATHS = {
    # The first `encoded` is the content, and the second the excerpt.
    _ITEM_PATH: {"title", "link", "creator", "encoded"}
    | {f"post_{key}" for key in ("id", "date", "date_gmt", "type", "parent")},
    _COMMENT_PATH: {f"comment_{key}" for key in _COMMENT_KEYS},
}

_AUTOMATIC_COMMENT_TYPES = ("pingback", "trackback", "order_note", "action_log", "webhook_delivery")
_STATUS_BY_APPROVAL = {"0": "pending", "spam": "spam", "trash": "deleted", "post-trashed": "deleted"}


def convert_element(element: Element) -> Fields | None:
    """Return the post in `element`, or None for an article or an automatic comment."""
    values = element.values
    if element.path == _ITEM_PATH:
        return _convert_forum_post(values) if values.get("post_type") in ("topic", "reply") else None
    if values.get("comment_type") in _AUTOMATIC_COMMENT_TYPES:
        return None
    comment_id = values.get("comment_id", "")
    link = element.parent and element.parent.values.get("link")
    status = _STATUS_BY_APPROVAL.get(values.get("comment_approved", ""))
    return build_post(
        comment_id,
        strip_html(values.get("comment_content", "")),
        author=strip_html(values.get("comment_author", "")),
        created_at=_format_date(values, "comment"),
        url=link and f"{link}#comment-{comment_id}",
        parent_post=build_parent_reference(values.get("comment_parent", "").lstrip("0")),
        meta={"status": status} if status else None,
    )


def _convert_forum_post(values: dict[str, str]) -> Fields:
    is_reply = values["post_type"] == "reply"
    title = "" if is_reply else values.get("title", "")
    # Posts and comments are numbered separately.
    return build_post(
        f"post-{values.get('post_id')}",
        strip_html(f"{title}\n{values.get('encoded', '')}"),
        author=values.get("creator"),
        created_at=_format_date(values, "post"),
        url=values.get("link"),
        parent_post=build_parent_reference(f"post-{values.get('post_parent')}") if is_reply else None,
    )


def _format_date(values: dict[str, str], key_prefix: str) -> str | None:
    """Return the time in UTC, or the blog's local time if the former is missing or all zeros."""
    for key, zone in ((f"{key_prefix}_date_gmt", UTC), (f"{key_prefix}_date", None)):
        with suppress(ValueError):
            return datetime.fromisoformat(values.get(key, "")).replace(tzinfo=zone).isoformat()
    return None
