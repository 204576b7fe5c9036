"""Converts a JSON object to records: a post, a deletion, a platform's record, an export or a list wrapper."""

from functools import lru_cache
from typing import Any

from flagpost.errors import FlagpostError
from flagpost.io import platforms
from flagpost.io.columns import check_unique_names, find_text_column, get_field, normalise_column_name
from flagpost.io.exports import documents
from flagpost.io.exports.yt_dlp import check_has_comments
from flagpost.io.platforms.fields import Fields, build_parent_post, get_list
from flagpost.io.records import Record, Rejected, Row, build_deletion_record, build_row
from flagpost.io.replies import ReplyIndex

_MARKER_KEYS = platforms.MARKER_KEYS | documents.MARKER_KEYS
_REPLY_KEYS = ("replies", "comments")


class ObjectConverter:
    """Converts the objects of one file. `text_path`, the text's field or dotted path, disables adapters."""

    def __init__(self, text_path: str | None) -> None:
        self._text_path = text_path
        self._adapts_exports = not text_path or documents.selects_export_text(text_path)
        self._reply_index = ReplyIndex()

    def convert_object(self, line: int, value: Any) -> list[Record]:
        """Return the records in `value`, or a rejection that says why it has none."""
        if type(value) is not dict:
            return [Rejected(line, "not a JSON object")]
        try:
            if (
                not _MARKER_KEYS.isdisjoint(value)
                and (records := self._adapt_object(line, value)) is not None
            ):
                return records
            fields, text_column, text = self._extract_text(value)
            if type(text) is str:
                if text_column == "message" and _is_status_message(text_column, fields):
                    return self._unwrap_list(line, fields) or [build_row(line, text, fields)]
                row = build_row(line, text, fields)
                if "replies" in fields or "comments" in fields:
                    return [row, *self._convert_replies(row, fields)]
                return [row]
            if text is None and fields.get("deleted") is True and "id" in fields:
                return [build_deletion_record(line, fields)]
            if text_column or text is not None:
                return [Rejected(line, f"{text_column or self._text_path!r} is not a string")]
            if (records := self._unwrap_list(line, fields)) is not None:
                return records
            check_has_comments(value)
        except FlagpostError as error:
            return [Rejected(line, str(error))]
        text_name = self._text_path or "text"
        return [Rejected(line, f"no {text_name!r} field; name the text's field with --text-column")]

    def convert_fragment(self, line: int, fragment: Fields) -> list[Record] | None:
        """Return the records in `fragment` of a large object, or None if it is not recognised."""
        try:
            if (records := self._adapt_object(line, fragment, is_fragment=True)) is not None:
                return records
            fields, text_column, text = self._extract_text(dict(fragment))
            if type(text) is str and not _is_status_message(text_column, fields):
                return [build_row(line, text, fields)]
            return self._unwrap_list(line, fields)
        except FlagpostError as error:
            return [Rejected(line, str(error))]

    def _adapt_object(self, line: int, value: Fields, is_fragment: bool = False) -> list[Record] | None:
        """Return the records of a platform or an export in `value`, or None if no adapter recognises it."""
        posts = None
        if self._adapts_exports and not documents.MARKER_KEYS.isdisjoint(value):
            posts = documents.adapt_export(value)
        if posts is None and not self._text_path:
            posts = platforms.adapt_record(value)
        if posts is None:
            return None
        platform_fields = value if len(posts) == 1 and not is_fragment else {}
        return self._reply_index.link_replies([_convert_post(line, post, platform_fields) for post in posts])

    def _extract_text(self, value: Fields) -> tuple[Fields, str | None, Any]:
        """Return the normalised fields of `value` without the text, the text's column, and the text."""
        text_path = self._text_path
        names, text_column = _resolve_keys(tuple(value), text_path)
        fields = dict(zip(names, value.values(), strict=True)) if names else value
        text = fields.pop(text_column) if text_column else text_path and get_field(fields, text_path)
        return fields, text_column, text

    def _convert_items(self, line: int, items: list[Any]) -> list[Record] | None:
        """Return the records in `items`, or None if they are not posts."""
        if not any(isinstance(item, dict) for item in items):
            return None
        records = [
            record
            for item_number, item in enumerate(items, 1)
            for record in annotate_rejections(self.convert_object(line, item), item_number)
        ]
        return None if records and all(type(record) is Rejected for record in records) else records

    def _convert_replies(self, parent: Record, fields: Fields) -> list[Record]:
        """Return the posts that are nested in `fields` of `parent`, and remove them from `fields`."""
        replies: list[Record] = []
        for key in _REPLY_KEYS:
            items = (
                get_list(fields, key) or get_list(fields, key, "data") or get_list(fields, key, "comments")
            )
            if records := self._convert_items(parent.line, items):
                replies += records
                del fields[key]
        if type(parent) is Row:
            parent_post = build_parent_post(fields | {"text": parent.text})
            for reply in replies:
                if type(reply) is Row:
                    reply.fields.setdefault("parent_post", parent_post)
        return replies

    def _unwrap_list(self, line: int, fields: Fields) -> list[Record] | None:
        """Return the records in a wrapper such as `{"count": 2, "comments": [...]}`, or None."""
        records_by_key = {
            key: records
            for key, value in fields.items()
            # An object with an id is a post without a text, and its other lists are its attachments.
            if isinstance(value, list) and ("id" not in fields or key in (*_REPLY_KEYS, "messages", "posts"))
            if (records := self._convert_items(line, value)) is not None
        }
        if any(records_by_key.values()):
            records_by_key = {key: records for key, records in records_by_key.items() if records}
        if len(records_by_key) > 1 and any(records_by_key.values()):
            keys = " or ".join(repr(key[:40]) for key in list(records_by_key)[:5])
            raise FlagpostError(f"the posts could be in {keys}; extract one list, as with jq .NAME")
        return records_by_key.popitem()[1] if records_by_key else None


def annotate_rejections(records: list[Record], item_number: int) -> list[Record]:
    """Prefix the rejections in `records` with `item_number`, because a whole array may be on one line."""
    for record in records:
        if type(record) is Rejected and not record.reason.startswith("item "):
            record.reason = f"item {item_number}: {record.reason}"
    return records


def _is_status_message(text_column: str | None, fields: Fields) -> bool:
    """Return whether the text is an API's status beside its results: `{"message": "ok", "data": [...]}`."""
    has_results = any(isinstance(fields.get(key), list) for key in ("data", "items", "results"))
    return text_column == "message" and has_results and "id" not in fields


def _convert_post(line: int, post: Fields, platform_fields: Fields) -> Record:
    if post.get("deleted"):
        return build_deletion_record(line, post)
    # Users add labels and groups beside a platform's own fields.
    fields = {normalise_column_name(key): value for key, value in platform_fields.items()} | post
    text = fields.pop("text")
    return build_row(line, text, {name: value for name, value in fields.items() if value is not None})


@lru_cache(maxsize=16)
def _resolve_keys(keys: tuple[str, ...], text_path: str | None) -> tuple[tuple[str, ...] | None, str | None]:
    """Return the normalised `keys` (None if normalising changes nothing) and the text column."""
    names = tuple(map(normalise_column_name, keys))
    check_unique_names(names)
    return (None if names == keys else names), find_text_column(names, text_path)
