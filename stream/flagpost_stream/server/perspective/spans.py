"""Spans of a comment. Perspective's offsets count UTF-16 code units, whereas Python's count code points."""

import re
from itertools import pairwise
from typing import NamedTuple

from flagpost_stream.server.perspective.errors import PerspectiveError

MAX_SPANS = 256

# A full stop after a digit is more often an ordinal ("3. Mai") or a list marker than the end of a sentence.
_SENTENCE_END = re.compile(r"""(?:(?<!\d)\.|[!?…])["'”’»«)\]]{0,3}(?=\s)|\n""")


class Span(NamedTuple):
    begin: int
    end: int
    text: str


def build_full_span(text: str) -> Span:
    """Return the span that covers all of `text`."""
    return Span(0, _count_code_units(text), text)


def split_sentences(text: str) -> list[Span]:
    """Return a span per sentence of `text`. Adjacent sentences are merged to stay within `MAX_SPANS`.

    >>> split_sentences("Hi 🙂. You clown.")
    [Span(begin=0, end=6, text='Hi 🙂.'), Span(begin=7, end=17, text='You clown.')]
    """
    boundaries = [0, *(match.end() for match in _SENTENCE_END.finditer(text))]
    stride = 1 + (len(boundaries) - 1) // MAX_SPANS
    spans, offset = [], 0
    for start, stop in pairwise([*boundaries[::stride], len(text)]):
        segment = text[start:stop]
        if sentence := segment.strip():
            begin = offset + len(segment) - len(segment.lstrip())
            spans.append(Span(begin, begin + _count_code_units(sentence), sentence))
        offset += _count_code_units(segment)
    return spans


def extract_span_text(text: str, begin: int, end: int) -> str:
    """Return the part of `text` between the UTF-16 offsets `begin` and `end`.

    >>> extract_span_text("Hi 🙂. You clown.", 7, 17)
    'You clown.'
    """
    encoded_text = text.encode("utf-16-le")
    if not begin < end <= len(encoded_text) // 2:
        raise PerspectiveError(f"Span {begin} to {end} is not within the comment")
    try:
        return encoded_text[2 * begin : 2 * end].decode("utf-16-le")
    except UnicodeDecodeError as error:
        raise PerspectiveError(f"Span {begin} to {end} splits a character") from error


def _count_code_units(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2
