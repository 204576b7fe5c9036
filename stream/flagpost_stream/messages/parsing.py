"""Parses records into posts: flagpost's own shape, a platform's, Debezium's, or any other by dotted paths."""

from codecs import BOM_UTF8
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json

from flagpost.errors import FlagpostError
from flagpost.io.columns import select_fields
from flagpost.io.platforms import MARKER_KEYS, adapt_record, youtube
from flagpost_stream.messages.debezium import extract_changed_fields, is_change_event, unwrap_connect_envelope
from flagpost_stream.messages.post import POST_ADAPTER, Post, SimplePost

_validate_post: Callable[[Any], Post] = POST_ADAPTER.validator.validate_python
_parse_simple_post: Callable[[bytes], Post] = TypeAdapter(SimplePost).validator.validate_json
_SIMPLE_KEYS = frozenset(SimplePost.__annotations__)


def create_post_parser(field_paths: Mapping[Any, str]) -> Callable[[bytes], list[Post]]:
    """Returns a function that is equivalent to `parse_object` followed by `extract_posts`.

    It parses and validates a `SimplePost` in one pass, which takes half the time. A failed attempt costs
    more than that saves, so it is made only after a record of that kind.
    """
    expects_simple_post = False

    def parse_posts(value: bytes) -> list[Post]:
        nonlocal expects_simple_post
        if expects_simple_post:
            try:
                return [_parse_simple_post(value)]
            except ValidationError:
                expects_simple_post = False
        record = parse_object(value)
        posts = extract_posts(record, field_paths)
        expects_simple_post = not field_paths and record.keys() <= _SIMPLE_KEYS and posts == [record]
        return posts

    return parse_posts


def parse_object(value: bytes | str) -> dict[str, Any]:
    """Parses `value` as a JSON object, or raises `FlagpostError`."""
    try:
        record = from_json(value, cache_strings="keys")
    except ValueError as error:
        if isinstance(value, bytes) and value.startswith(BOM_UTF8):
            return parse_object(value.lstrip(BOM_UTF8))
        raise FlagpostError(f"Invalid JSON: {error}") from error
    if not isinstance(record, dict):
        raise FlagpostError("Input should be an object")
    return record


def extract_posts(record: dict[str, Any], field_paths: Mapping[Any, str] | None = None) -> list[Post]:
    """Returns the posts in `record`, or raises `FlagpostError` or `ValidationError`.

    `field_paths` maps a post's fields to dotted paths. A path that `record` lacks is ignored, so that posts
    from `produce` and from the API can share a topic with records of another shape.

    >>> extract_posts({"key": 7, "comment": {"body": "Hello"}}, {"id": "key", "text": "comment.body"})
    [{'id': '7', 'text': 'Hello'}]
    """
    if "text" not in record and isinstance(payload := unwrap_connect_envelope(record), dict):
        if is_change_event(payload):
            fields = extract_changed_fields(payload, field_paths or {})
            return [_validate_post(fields)] if fields else []
        if payload is not record:
            record = payload | {"payload": payload}
    # A path would select only the first comment of a thread, and drop its replies.
    if field_paths and "snippet" in record and (comments := youtube.adapt_record(record)) is not None:
        return list(map(_validate_post, comments))
    selected = select_fields(record, field_paths) if field_paths else {}
    if "text" in selected or MARKER_KEYS.isdisjoint(record) or (posts := adapt_record(record)) is None:
        return [_validate_post(record | selected if selected else record)]
    return [
        _validate_post({name: value for name, value in post.items() if value is not None} | selected)
        for post in posts
    ]


def extract_deletion(key: object, field_paths: Mapping[Any, str]) -> Post:
    """Returns the deletion for a tombstone's `key`: an id, or an object that holds one.

    >>> extract_deletion({"comment_id": 7}, {})
    {'id': '7', 'deleted': True}
    """
    fields: dict[str, Any] = {"id": key}
    if isinstance(key, dict):
        if not isinstance(payload := unwrap_connect_envelope(key), dict):
            return extract_deletion(payload, field_paths)
        fields = {"id": next(iter(payload.values()))} if len(payload) == 1 else {}
        fields |= payload | select_fields(payload, field_paths)
    return _validate_post(
        {name: fields[name] for name in ("id", "site") if name in fields} | {"deleted": True}
    )
