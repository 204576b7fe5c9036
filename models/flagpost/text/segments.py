"""Rewritten text as a list of segments, each of which records its offsets in the source text."""

from collections.abc import Iterable
from typing import NamedTuple


class Segment(NamedTuple):
    """Rewritten `text`, whose character `i` stands for `width` source characters from `offsets[i]`."""

    text: str
    offsets: range
    width: int = 1


class Edit(NamedTuple):
    """Replaces the source from `start` to `end` with `segments`."""

    start: int
    end: int
    segments: tuple[Segment, ...] = ()


def copy_segment(source: str, start: int, end: int) -> Segment:
    """Returns `source[start:end]` as a segment."""
    return Segment(source[start:end], range(start, end))


def create_replacement(start: int, end: int, text: str) -> Edit:
    """Returns an edit that replaces the source from `start` to `end` with `text`, which is no longer."""
    return Edit(start, end, (Segment(text, range(start, start + len(text))),))


def apply_edits(source: str, edits: Iterable[Edit]) -> list[Segment]:
    """Returns the segments of `source` after `edits`, which are ordered and do not overlap."""
    segments, offset = [], 0
    for edit in edits:
        segments += [copy_segment(source, offset, edit.start), *edit.segments]
        offset = edit.end
    return [*segments, copy_segment(source, offset, len(source))]
