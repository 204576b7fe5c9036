"""Adapter for Reddit: the API's listings and things, and the unwrapped objects of data dumps."""

from collections.abc import Iterator

from flagpost.io.platforms.fields import (
    Fields,
    build_deletion,
    build_parent_post,
    build_parent_reference,
    build_post,
    format_timestamp,
    get_list,
    get_nested,
    require_string,
    unescape_entities,
)

_DUMP_MARKER_KEYS = frozenset({"subreddit", "link_id", "selftext"})
MARKER_KEYS = _DUMP_MARKER_KEYS | {"kind", "json"}

_PLACEHOLDERS = ("[deleted]", "[removed]")


def adapt_record(record: Fields) -> list[Fields] | None:
    """Return the posts and deletions in `record`, or None if it is not Reddit's."""
    if record.get("kind") in ("Listing", "t1", "t3", "more") and isinstance(record.get("data"), dict):
        return list(_extract_posts(record))
    # The response of `morechildren`.
    if isinstance(things := get_nested(record, "json", "data", "things"), list):
        return [post for thing in things for post in _extract_posts(thing)]
    has_post_fields = isinstance(record.get("id"), str) and (
        "body" in record or {"title", "selftext"} <= record.keys()
    )
    return [_convert_post(record)] if has_post_fields and not _DUMP_MARKER_KEYS.isdisjoint(record) else None


def _extract_posts(thing: object, parent: Fields | None = None) -> Iterator[Fields]:
    """Yield the posts in `thing`, Reddit's term for a `kind` and `data` pair, with all nested replies."""
    kind, data = get_nested(thing, "kind"), get_nested(thing, "data")
    if kind == "Listing":
        for child in get_list(data, "children"):
            yield from _extract_posts(child, parent)
    elif kind in ("t1", "t3"):
        yield (post := _convert_post(data, parent))
        yield from _extract_posts(get_nested(data, "replies"), post if "text" in post else None)


def _convert_post(data: object, parent: Fields | None = None) -> Fields:
    is_comment = get_nested(data, "body") is not None
    # A comment and a submission can have the same unprefixed id.
    post_id = f"{'t1' if is_comment else 't3'}_{require_string(data, 'id', 'Reddit')}"
    text = require_string(data, "body" if is_comment else "title", "Reddit")
    if is_comment and text in _PLACEHOLDERS:
        return build_deletion(post_id)
    if isinstance(selftext := get_nested(data, "selftext"), str) and selftext not in ("", *_PLACEHOLDERS):
        text = f"{text}\n{selftext}"
    author, permalink = get_nested(data, "author"), get_nested(data, "permalink")
    edited_at = get_nested(data, "edited")
    parent_id = get_nested(data, "parent_id")
    return build_post(
        post_id,
        unescape_entities(text),
        revision=int(edited_at) if isinstance(edited_at, int | float) and 0 < edited_at < 2**53 else 0,
        author=None if author in _PLACEHOLDERS else author,
        created_at=format_timestamp(get_nested(data, "created_utc")),
        url=f"https://www.reddit.com{permalink}" if str(permalink).startswith("/") else None,
        parent_post=build_parent_post(parent) if parent else build_parent_reference(parent_id),
    )
