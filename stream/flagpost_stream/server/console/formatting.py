"""Functions that format values for the templates."""

import time
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import NamedTuple

import regex
from pydantic import TypeAdapter

from flagpost import Span

_DATETIME_ADAPTER = TypeAdapter(datetime)
_GRAPHEME_PATTERN = regex.compile(r"\X")
_MIN_POST_YEAR = 1971
"""A small number, such as a bare year, would otherwise be read as Unix seconds."""


class TextSegment(NamedTuple):
    text: str
    is_highlighted: bool


def format_age(timestamp: float) -> str:
    """Returns the time since the Unix `timestamp` in its largest whole unit, such as "3 min ago"."""
    age_seconds = max(0, time.time() - timestamp)
    for unit, unit_seconds in (("d", 86_400), ("h", 3600), ("min", 60)):
        if age_seconds >= unit_seconds:
            return f"{age_seconds // unit_seconds:.0f} {unit} ago"
    return "just now"


def format_utc_time(timestamp: float) -> str:
    return f"{datetime.fromtimestamp(timestamp, UTC):%Y-%m-%d %H:%M} UTC"


def format_post_date(created_at: str) -> str:
    """Formats a post's `created_at` in UTC, or returns it unchanged if it is in no known format.

    >>> [format_post_date(date) for date in ("2019-03-04T11:30:00+01:00", "1551695400", "2019")]
    ['2019-03-04 10:30 UTC', '2019-03-04 10:30 UTC', '2019']
    >>> format_post_date("Mon Mar 04 10:30:00 +0000 2019"), format_post_date("2019-03-04 10:30")
    ('2019-03-04 10:30 UTC', '2019-03-04 10:30')
    """
    for parse_date in (_DATETIME_ADAPTER.validate_python, parsedate_to_datetime):
        with suppress(ValueError, OverflowError):
            date = parse_date(created_at)
            if date.tzinfo and date.year >= _MIN_POST_YEAR:
                return format_utc_time(date.timestamp())
    return created_at


def format_count(count: float) -> str:
    return f"{count:,.0f}"


def format_times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"


def format_error(message: str) -> str:
    """Formats the error `message` as a sentence, without its leading field name.

    >>> format_error("item_id: another moderator has it")
    'Another moderator has it.'
    """
    sentence = regex.sub(r"^\w+: ", "", message).removesuffix(".")
    return f"{sentence[:1].upper()}{sentence[1:]}."


def format_percentage(share: float | None) -> str:
    """Formats `share` with one decimal below 10%, and None as a dash.

    >>> [format_percentage(share) for share in (None, 0, 0.0342, 0.5)]
    ['–', '0%', '3.4%', '50%']
    """
    if share is None:
        return "–"
    return f"{share:.1%}" if 0 < share < 0.1 else f"{share:.0%}"


def format_identifier(identifier: str) -> str:
    """Formats a snake_case `identifier` for display.

    >>> format_identifier("self_harm")
    'Self harm'
    """
    return identifier.replace("_", " ").capitalize()


def is_http_url(url: str | None) -> bool:
    return bool(url and url.lower().startswith(("https://", "http://")))


def highlight_spans(text: str, spans: Sequence[Span]) -> Iterator[TextSegment]:
    """Splits `text` into segments and highlights those within `spans`, which may overlap.

    A span is widened to whole grapheme clusters, because a browser draws a split emoji sequence in parts.
    """
    boundaries = [0, *(match.end() for match in _GRAPHEME_PATTERN.finditer(text))]
    offset = 0
    for span_start, span_end, _ in sorted(spans):
        start = max(boundaries[bisect_right(boundaries, span_start) - 1], offset)
        end = boundaries[bisect_left(boundaries, span_end)]
        if end > start:
            yield TextSegment(text[offset:start], False)
            yield TextSegment(text[start:end], True)
            offset = end
    yield TextSegment(text[offset:], False)


def highlight_added_words(text: str, original_text: str) -> Iterator[TextSegment]:
    """Splits `text` into words and highlights those that `original_text` lacks."""
    original_words = set(original_text.casefold().split())
    for word in text.split():
        yield TextSegment(word, word.casefold() not in original_words)
        yield TextSegment(" ", False)
