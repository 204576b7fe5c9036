"""Adapter for X: API version 2's stream lines, pages and posts, and version 1.1's tweets and deletions."""

from flagpost.io.platforms.fields import (
    Fields,
    build_deletion,
    build_parent_post,
    build_parent_reference,
    build_post,
    get_list,
    get_nested,
    require_id,
    require_string,
    unescape_entities,
)

# X's 2026 schema uses "post" in the keys where its guides use "tweet".
_EDIT_HISTORY_KEYS = ("edit_history_tweet_ids", "edit_history_post_ids")
_LONG_TEXT_KEYS = ("note_tweet", "note_post")
_V2_MARKER_KEYS = frozenset(_EDIT_HISTORY_KEYS + _LONG_TEXT_KEYS)

_PAGE_KEYS = frozenset({"meta", "data", "errors", "includes", "__twarc"})
# Stream and compliance messages that hold no post.
_NOTICE_KEYS = frozenset(
    {"disconnect", "drop", "errors", "limit", "scrub_geo", "status_withheld", "tweet_edit", "undrop"}
    | {"user_delete", "user_profile_modification", "user_protect", "user_suspend", "user_undelete"}
    | {"user_unprotect", "user_unsuspend", "user_withheld", "warning", "withheld"}
)

MARKER_KEYS = (
    _V2_MARKER_KEYS
    | _NOTICE_KEYS
    | {"data", "id_str", "delete", "tweet", "meta", "statuses", "author_id", "action"}
)


def adapt_record(record: Fields) -> list[Fields] | None:
    """Return the posts and deletions in `record`, or None if it is not X's."""
    if not _V2_MARKER_KEYS.isdisjoint(record) or _is_flattened_post(record):
        return [_convert_v2_post(record, {})]
    if "id_str" in record and "author" not in record and ("text" in record or "full_text" in record):
        return [_convert_v1_tweet(record)]
    if "text" in record:
        return None
    if get_nested(record, "tweet", "id_str"):
        return [_convert_v1_tweet(record["tweet"])]
    if deleted_status := get_nested(record, "delete", "status"):
        return [build_deletion(require_string(deleted_status, "id_str", "X"))]
    if deleted_post := get_nested(record, "data", "delete", "tweet"):
        return [build_deletion(require_id(deleted_post, "X"))]
    # A line of a batch compliance job's results.
    if record.get("action") == "delete" and {"id", "reason", "created_at"} <= record.keys():
        return [build_deletion(require_id(record, "X"))]
    tweets = get_list(record, "statuses")
    if ("statuses" in record and "search_metadata" in record) or (tweets and get_nested(tweets[0], "id_str")):
        return [_convert_v1_tweet(tweet) for tweet in tweets]
    posts = get_list(record, "data") or [record.get("data")]
    if _is_v2_response(record, posts[0]):
        included_posts = get_list(record, "includes", "tweets") + get_list(record, "includes", "posts")
        included_by_id = {str(get_nested(post, "id")): post for post in included_posts}
        return [_convert_v2_post(post, included_by_id) for post in posts]
    is_empty_page = get_nested(record, "meta", "result_count") == 0 and record.keys() <= _PAGE_KEYS
    return [] if is_empty_page or _is_notice(record) or _is_notice(record.get("data")) else None


def _is_flattened_post(record: Fields) -> bool:
    """Return whether `record` is a post into which twarc has merged the objects of `includes`."""
    return isinstance(record.get("author"), dict) and {"id", "text", "author_id"} <= record.keys()


def _is_notice(message: object) -> bool:
    if not isinstance(message, dict) or len(message) != 1:
        return False
    ((key, value),) = message.items()
    return key in _NOTICE_KEYS and isinstance(value, dict | list)


def _is_v2_response(record: Fields, first_post: object) -> bool:
    if not isinstance(first_post, dict) or not {"id", "text"} <= first_post.keys():
        return False
    return (
        "matching_rules" in record or "author_id" in first_post or not _V2_MARKER_KEYS.isdisjoint(first_post)
    )


def _convert_v2_post(post: Fields, included_by_id: Fields) -> Fields:
    version_id = require_id(post, "X")
    # Each edit has a new id, so the first id in the history identifies the post.
    history = [str(version) for key in _EDIT_HISTORY_KEYS for version in get_list(post, key)] or [version_id]
    original, parent_post = post, None
    for reference in get_list(post, "referenced_tweets") + get_list(post, "referenced_posts"):
        referenced_id = get_nested(reference, "id")
        # twarc merges the referenced post into the reference.
        referenced = included_by_id.get(str(referenced_id), reference)
        has_text = isinstance(get_nested(referenced, "text"), str)
        if get_nested(reference, "type") == "retweeted" and has_text:
            original = referenced
        elif get_nested(reference, "type") == "replied_to":
            parent_post = build_parent_reference(referenced_id)
            if parent_post and has_text:
                parent_fields = {"text": _extract_v2_text(referenced), "author": referenced.get("author_id")}
                parent_post = build_parent_post(parent_post | parent_fields)
    return build_post(
        history[0],
        _extract_v2_text(original),
        revision=history.index(version_id) if version_id in history else len(history),
        lang=post.get("lang"),
        author=post.get("author_id") or get_nested(post, "author", "id"),
        created_at=post.get("created_at"),
        url=_build_url(version_id),
        parent_post=parent_post,
    )


def _extract_v2_text(post: Fields) -> str:
    untruncated = next((post[key] for key in _LONG_TEXT_KEYS if get_nested(post, key, "text")), post)
    return unescape_entities(require_string(untruncated, "text", "X"))


def _convert_v1_tweet(tweet: Fields) -> Fields:
    tweet_id = require_string(tweet, "id_str", "X")
    original = tweet.get("retweeted_status") or tweet
    untruncated = get_nested(original, "extended_tweet") or original
    text_key = "full_text" if get_nested(untruncated, "full_text") else "text"
    return build_post(
        tweet_id,
        unescape_entities(require_string(untruncated, text_key, "X")),
        lang=tweet.get("lang"),
        author=get_nested(tweet, "user", "id_str"),
        created_at=tweet.get("created_at"),
        url=_build_url(tweet_id),
        parent_post=build_parent_reference(tweet.get("in_reply_to_status_id_str")),
    )


def _build_url(post_id: str) -> str:
    return f"https://x.com/i/status/{post_id}"
