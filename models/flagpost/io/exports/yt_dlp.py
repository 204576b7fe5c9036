"""Adapter for the `.info.json` that yt-dlp writes with `--write-comments`."""

from flagpost.errors import FlagpostError
from flagpost.io.platforms.fields import (
    Fields,
    build_parent_reference,
    build_post,
    format_timestamp,
    get_list,
    get_nested,
    require_id,
    require_string,
)
from flagpost.io.platforms.youtube import build_comment_url

MARKER_KEYS = frozenset({"formats", "extractor", "extractor_key", "webpage_url"})


def adapt_record(record: Fields) -> list[Fields] | None:
    """Return the comments of the video or playlist `record`, or None if it has no list of them."""
    videos = [video for video in (record, *get_list(record, "entries")) if isinstance(video, dict)]
    videos = [video for video in videos if isinstance(video.get("comments"), list)]
    if not videos or "text" in record:
        return None
    return [_convert_comment(comment, video) for video in videos for comment in video["comments"]]


def check_has_comments(record: Fields) -> None:
    """Raise `FlagpostError` if `record` is a video's metadata, for a caller that found no post in it."""
    if "formats" in record or "extractor" in record:
        raise FlagpostError("it is yt-dlp's metadata without comments; download with --write-comments")


def _convert_comment(comment: object, video: Fields) -> Fields:
    comment_id = require_id(comment, "yt-dlp")
    parent_id = get_nested(comment, "parent")
    is_youtube = "youtube.com/" in str(video.get("webpage_url"))
    return build_post(
        comment_id,
        "" if get_nested(comment, "text") is None else require_string(comment, "text", "yt-dlp"),
        author=get_nested(comment, "author") or get_nested(comment, "author_id"),
        created_at=format_timestamp(get_nested(comment, "timestamp")),
        url=build_comment_url(video.get("id"), comment_id) if is_youtube else video.get("webpage_url"),
        parent_post=None if parent_id in (None, "root") else build_parent_reference(str(parent_id)),
    )
