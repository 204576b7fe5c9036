"""Adapter for YouTube's Data API: comment threads with their replies, comments, and pages of either."""

from flagpost.io.markup import strip_html
from flagpost.io.platforms.fields import (
    Fields,
    build_parent_post,
    build_parent_reference,
    build_post,
    get_list,
    get_nested,
    require_string,
)

MARKER_KEYS = frozenset({"kind", "snippet", "items"})

_PAGE_KINDS = ("youtube#commentThreadListResponse", "youtube#commentListResponse")
_COMMENT_KEYS = ("topLevelComment", "textOriginal", "textDisplay")


def adapt_record(record: Fields) -> list[Fields] | None:
    """Return the comments in `record`, or None if it is not YouTube's."""
    if _is_comment_resource(record):
        return _convert_resource(record)
    # A request with the `fields` parameter omits `kind`.
    resources = get_list(record, "items")
    if record.get("kind") in _PAGE_KINDS or (resources and _is_comment_resource(resources[0])):
        return [post for resource in resources for post in _convert_resource(resource)]
    return None


def build_comment_url(video_id: object, comment_id: str) -> str | None:
    return f"https://www.youtube.com/watch?v={video_id}&lc={comment_id}" if video_id else None


def _is_comment_resource(resource: object) -> bool:
    return any(get_nested(resource, "snippet", key) is not None for key in _COMMENT_KEYS)


def _convert_resource(resource: object) -> list[Fields]:
    if (top_comment := get_nested(resource, "snippet", "topLevelComment")) is None:
        return [_convert_comment(resource, None, None)]
    video_id = get_nested(resource, "snippet", "videoId")
    parent = _convert_comment(top_comment, video_id, None, get_nested(resource, "id"))
    replies = get_list(resource, "replies", "comments")
    return [parent, *(_convert_comment(reply, video_id, parent) for reply in replies)]


def _convert_comment(
    comment: object, video_id: object, parent: Fields | None, thread_id: object = None
) -> Fields:
    snippet = get_nested(comment, "snippet")
    comment_id = require_string({"id": get_nested(comment, "id") or thread_id}, "id", "YouTube")
    if not isinstance(text := get_nested(snippet, "textOriginal"), str):
        text = strip_html(require_string(snippet, "textDisplay", "YouTube"))
    return build_post(
        comment_id,
        text,
        author=snippet.get("authorDisplayName") or get_nested(snippet, "authorChannelId", "value"),
        created_at=snippet.get("publishedAt"),
        url=build_comment_url(snippet.get("videoId") or video_id, comment_id),
        parent_post=build_parent_post(parent) if parent else build_parent_reference(snippet.get("parentId")),
    )
