"""Adapter for Mastodon: a status, an event of the streaming API, or the body of an admin webhook."""

from datetime import datetime

from pydantic_core import from_json

from flagpost.errors import FlagpostError
from flagpost.io.markup import strip_html
from flagpost.io.platforms.fields import (
    Fields,
    build_deletion,
    build_parent_reference,
    build_post,
    get_list,
    get_nested,
    require_id,
    require_string,
)

MARKER_KEYS = frozenset({"event", "spoiler_text", "account"})

_STREAM_EVENTS = ("update", "status.update", "notification")
_WEBHOOK_STATUS_EVENTS = ("status.created", "status.updated")
_WEBHOOK_OTHER_EVENTS = (
    "account.approved",
    "account.created",
    "account.updated",
    "report.created",
    "report.updated",
)
_PRIVATE_VISIBILITIES = ("private", "direct", "limited")


def adapt_record(record: Fields) -> list[Fields] | None:
    """Return the posts and deletions in `record`, or None if it is not a Mastodon status or event.

    A private status in an event is dropped unread.
    """
    if _is_status(record):
        parent_post = build_parent_reference(record.get("in_reply_to_id"))
        return [convert_status(record) | ({"parent_post": parent_post} if parent_post else {})]
    event = record.get("event")
    if event in _WEBHOOK_STATUS_EVENTS and _is_status(record.get("object")):
        return _convert_public_status(record["object"])
    if event in _WEBHOOK_OTHER_EVENTS and {"object", "created_at"} <= record.keys():
        return []
    # Other feeds also have `event` and `payload`, and their records must not be skipped as empty events.
    if event is None or not isinstance(record.get("stream"), list):
        return None
    if event == "delete":
        return [build_deletion(require_string(record, "payload", "Mastodon"))]
    if event not in _STREAM_EVENTS:
        return []
    payload = record.get("payload")
    try:
        payload = from_json(payload) if isinstance(payload, str) else payload
    except ValueError as error:
        raise FlagpostError("it looks like Mastodon JSON, but its payload is not JSON") from error
    if event != "notification":
        return _convert_public_status(payload)
    # The status of a favourite or a boost is the recipient's own.
    is_addressed = get_nested(payload, "type") in ("mention", "quote")
    return _convert_public_status(get_nested(payload, "status")) if is_addressed else []


def is_private_status(status: object) -> bool:
    """Return whether `status` is a direct message or is limited to followers."""
    return get_nested(status, "visibility") in _PRIVATE_VISIBILITIES


def get_community(status: object) -> str | None:
    """Return the domain of the author of `status`, or "local" for an account of the instance itself."""
    return get_account_domain(get_nested(status, "account", "acct"))


def get_account_domain(acct: object) -> str | None:
    """Return the domain in the account name `acct`, or "local" if it has none."""
    return (acct.partition("@")[2].lower() or "local") if isinstance(acct, str) else None


def _is_status(value: object) -> bool:
    if not isinstance(value, dict) or "content" not in value:
        return False
    return "spoiler_text" in value or bool(get_nested(value, "account", "acct"))


def _convert_public_status(status: object) -> list[Fields]:
    return [] if is_private_status(status) else [convert_status(status)]


def convert_status(status: object) -> Fields:
    """Return the post in `status`, whatever its visibility. Raises `FlagpostError` without id or content."""
    original = get_nested(status, "reblog") or status
    text = strip_html(require_string(original, "content", "Mastodon"))
    if isinstance(content_warning := get_nested(original, "spoiler_text"), str) and content_warning:
        text = f"{content_warning}\n{text}"
    attachment_texts = [get_nested(option, "title") for option in get_list(original, "poll", "options")]
    attachment_texts += [
        get_nested(media, "description") for media in get_list(original, "media_attachments")
    ]
    return build_post(
        require_id(status, "Mastodon"),
        text,
        attachment_texts,
        revision=_parse_revision(get_nested(original, "edited_at")),
        lang=get_nested(original, "language"),
        author=get_nested(status, "account", "acct"),
        created_at=get_nested(status, "created_at"),
        url=get_nested(status, "url") or get_nested(status, "uri"),
    )


def _parse_revision(edited_at: object) -> int:
    """Return `edited_at` in Unix milliseconds: 0 if it is missing, and 1 if it is invalid."""
    if not edited_at:
        return 0
    try:
        return max(round(datetime.fromisoformat(str(edited_at)).timestamp() * 1000), 1)
    except ValueError, OverflowError:
        return 1
