"""Parses a JSON document of any size in bounded memory.

A value within `MAX_ITEM_CHARS` is converted whole. A larger object is converted as fragments of the same
shape, each with a slice of one of its lists, so that adapters need not know about streaming.
"""

import re
from collections.abc import Callable, Generator, Iterator
from typing import Any

from pydantic_core import from_json

from flagpost.errors import FlagpostError
from flagpost.io.json_lines import describe_parse_error, parse_json_records
from flagpost.io.json_objects import ObjectConverter, annotate_rejections
from flagpost.io.json_scanner import JsonScanner
from flagpost.io.records import Record, Rejected

MAX_ITEM_CHARS = 4 * 1024 * 1024
"""The maximum length of a value, unless it is an array or an object that wraps posts."""

MAX_SKIPPED_VALUES = 50_000
MAX_SKIPPED_CHARS = 32 * 1024 * 1024
"""Limits on consecutive data that is not posts, in a value over `MAX_ITEM_CHARS`."""

MAX_WRAPPER_DEPTH = 8

_SLICE_CHARS = 64 * 1024
_MAX_CONTEXT_MEMBERS = 1000
# An X archive assigns each array to a variable.
_ITEM_DELIMITERS = re.compile(r"(?:[\s,;\[\]]+|(?:(?:var|let|const) )?[A-Za-z_$][\w$.]{0,70} ?=)*+")
_MEMBER_DELIMITERS = re.compile(r"[\s,:]*")

type _Steps[Result] = Generator[list[Record] | None, None, Result]
type _Wrapper = Callable[[Any], Any]
"""Returns the document that has its argument in place of the value being read."""


def parse_document(chunks: Iterator[str], text_column: str | None) -> Iterator[list[Record] | None]:
    """Yield the records that each of `chunks` completes, or None when the next read may block."""
    return _DocumentParser(chunks, text_column).parse_items()


class _DocumentParser:
    def __init__(self, chunks: Iterator[str], text_column: str | None) -> None:
        self._scanner = JsonScanner(chunks, MAX_ITEM_CHARS)
        self._converter = ObjectConverter(text_column)
        self._records: list[Record] = []
        self._item_line = 1
        self._has_posts = False
        self._skipped_values = self._skipped_chars = 0

    def parse_items(self) -> Iterator[list[Record] | None]:
        """Yield the records, then raise any syntax error, which is unrecoverable."""
        try:
            yield from self._parse_top_level()
        except FlagpostError:
            yield self._records
            raise
        yield self._records

    def _parse_top_level(self) -> _Steps[None]:
        scanner, array_depth, item_number = self._scanner, 0, 0
        while True:
            delimiters = scanner.consume_match(_ITEM_DELIMITERS)
            if "[" in delimiters or "]" in delimiters:
                array_depth += delimiters.count("[") - delimiters.count("]")
            self._item_line = scanner.line_number
            if item := scanner.scan_value():
                # An array of strings is a list of texts.
                if item[0] == '"':
                    records = parse_json_records(self._item_line, f'{{"text":{item}}}', ObjectConverter(None))
                else:
                    records = parse_json_records(self._item_line, item, self._converter)
                self._records += annotate_rejections(records, item_number := item_number + 1)
            elif scanner.is_value_too_long:
                item_number += 1
                self._has_posts = False
                yield from self._stream_value(lambda value: value, 1)
                if not self._has_posts:
                    raise self._build_limit_error()
            elif not (yield from self._fill_buffer()):
                break
        if array_depth > 0:
            raise FlagpostError("the JSON array is never closed, so the file may be truncated")

    def _fill_buffer(self) -> _Steps[bool]:
        records, self._records = self._records, []
        yield records
        return (yield from self._scanner.fill_buffer())

    def _read_value(self, closing_char: str) -> _Steps[str | None]:
        """Return the next value's text, "" after `closing_char`, or None if the value is over the limit."""
        scanner = self._scanner
        while True:
            self._skipped_chars += len(scanner.consume_match(_MEMBER_DELIMITERS))
            if self._skipped_values > MAX_SKIPPED_VALUES or self._skipped_chars > MAX_SKIPPED_CHARS:
                raise self._build_limit_error()
            if scanner.next_char == closing_char:
                scanner.consume_bracket()
                return ""
            if text := scanner.scan_value():
                self._skipped_values += 1
                self._skipped_chars += len(text)
                return text
            if scanner.is_value_too_long:
                return None
            if not (yield from self._fill_buffer()):
                raise FlagpostError("the JSON object is never closed, so the file may be truncated")

    def _stream_value(self, wrap: _Wrapper, depth: int) -> _Steps[Any]:
        """Convert the posts in the next value, which is over the limit. Return an empty value of its type."""
        opening_char = self._scanner.consume_bracket()
        if opening_char not in "[{" or depth > MAX_WRAPPER_DEPTH:
            raise self._build_limit_error()
        if opening_char == "[":
            yield from self._stream_array(wrap, depth)
            return []
        yield from self._stream_object(wrap, depth)
        return {}

    def _stream_array(self, wrap: _Wrapper, depth: int) -> _Steps[None]:
        items: list[Any] = []
        slice_chars, slice_line = 0, self._scanner.line_number
        unrecognised_slices: list[Record] = []
        has_posts = False
        while True:
            try:
                text = yield from self._read_value("]")
            except FlagpostError:
                self._convert_fragment(slice_line, wrap(items))
                raise
            if text:
                if not items:
                    slice_line = self._scanner.line_number - text.count("\n")
                items += self._parse_value(text)
                slice_chars += len(text)
            if items and (not text or slice_chars >= _SLICE_CHARS):
                if self._convert_fragment(slice_line, wrap(items)):
                    has_posts = True
                else:
                    reason = f"{len(items):,} items from this line on have no text"
                    unrecognised_slices.append(Rejected(slice_line, reason))
                # A list without any post is metadata.
                if has_posts:
                    self._records += unrecognised_slices
                    unrecognised_slices = []
                items, slice_chars = [], 0
            if text is None:
                yield from self._stream_value(lambda value: wrap([value]), depth + 1)
            elif not text:
                return

    def _stream_object(self, wrap: _Wrapper, depth: int) -> _Steps[None]:
        # `context` has each member's key, but only scalar values, so that no post is converted twice.
        context: dict[str, Any] = {}
        while (key_text := (yield from self._read_value("}"))) != "":
            if key_text is None or len(context) > _MAX_CONTEXT_MEMBERS:
                raise self._build_limit_error()
            line_number = self._scanner.line_number
            if key_text[0] != '"' or (text := (yield from self._read_value("}"))) == "":
                raise FlagpostError(f"line {line_number} is not valid JSON: Expecting a name and a value")
            key = "".join(self._parse_value(key_text))

            def wrap_member(value: Any, key: str = key) -> Any:
                return wrap(context | {key: value})

            if text is None:
                if key == "text":
                    raise self._build_limit_error()
                self._check_is_wrapper(wrap_member([] if self._scanner.next_char == "[" else {}))
                context[key] = yield from self._stream_value(wrap_member, depth + 1)
                continue
            for value in self._parse_value(text):
                if isinstance(value, list | dict):
                    self._check_is_wrapper(wrap_member(type(value)()))
                    self._convert_fragment(line_number, wrap_member(value))
                    value = type(value)()
                context[key] = value[:_SLICE_CHARS] if isinstance(value, str) else value
        self._check_is_wrapper(wrap(context))

    def _check_is_wrapper(self, document: dict[str, Any]) -> None:
        """Raise `FlagpostError` if `document`, which has only scalar members, is itself a post."""
        if self._converter.convert_fragment(self._item_line, document):
            raise self._build_limit_error()

    def _parse_value(self, text: str) -> list[Any]:
        """Return the value of `text` in a list, or record a rejection and return an empty list."""
        try:
            return [from_json(text, cache_strings="keys")]
        except (ValueError, TypeError) as error:
            line_number = self._scanner.line_number - text.count("\n")
            self._records.append(Rejected(line_number, describe_parse_error(text, error)))
            return []

    def _convert_fragment(self, line_number: int, fragment: dict[str, Any]) -> bool:
        """Append the records in `fragment`, and return whether it is recognised."""
        if (records := self._converter.convert_fragment(line_number, fragment)) is None:
            return False
        self._records += records
        self._has_posts = True
        self._skipped_values = self._skipped_chars = 0
        return True

    def _build_limit_error(self) -> FlagpostError:
        return FlagpostError(
            f"the item on line {self._item_line} is over the limit of {MAX_ITEM_CHARS:,} characters, "
            "and is not a list of posts with a known text field (see --text-column)"
        )
