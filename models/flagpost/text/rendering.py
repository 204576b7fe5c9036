"""Rewrites a post as a reader sees it, before it is split into words.

Few posts need this, so a batch is gated by `compute_rendering_weight`, which is cached per word.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from flagpost.arrays import Ints
from flagpost.text import html_markup, lightweight_markup, post_obfuscation, separators
from flagpost.text.segments import Edit, Segment, apply_edits
from flagpost.text.vocabulary import Vocabulary

MIN_RENDERING_WEIGHT = 2
"""`render_text` changes no post whose words' weights add up to less."""

# Each pass reads the output of the one before it.
_PASSES: tuple[Callable[[str, Vocabulary], Iterable[Edit]], ...] = (
    html_markup.find_html_edits,
    html_markup.find_reference_edits,
    post_obfuscation.find_override_edits,
    post_obfuscation.find_indicator_edits,
    post_obfuscation.find_shortcode_edits,
    lightweight_markup.find_bbcode_edits,
    lightweight_markup.find_link_edits,
    lightweight_markup.find_emphasis_edits,
    separators.find_separator_edits,
    post_obfuscation.find_rotation_edits,
    post_obfuscation.find_mention_edits,
)
_NON_ASCII_TRIGGERS = (
    separators.SEPARATORS + post_obfuscation.RIGHT_TO_LEFT_OVERRIDE + post_obfuscation.ROTATED_LETTERS
)
_TRIGGER = re.compile(
    "|".join(
        [
            html_markup.TAG_START.pattern,
            html_markup.CHARACTER_REFERENCE.pattern,
            f"(?i:{lightweight_markup.BBCODE_TAG_START.pattern})",
            re.escape(lightweight_markup.LINK_JOINT),
            post_obfuscation.INDICATOR_SHORTCODE.pattern,
            f"[{_NON_ASCII_TRIGGERS}]",
        ]
    )
)
# Every word with a weight has one of these characters, and one character class is the fastest search.
_TRIGGER_CHARACTER = re.compile(rf"[<&\[\]*~`|_@🇦-🇿{_NON_ASCII_TRIGGERS}]")
_HANDLE = re.compile(r"@\w++[:,.]?")


class RenderedText(NamedTuple):
    """Character `i` of `text` stands for the original text from `starts[i]` to `ends[i]`."""

    text: str
    starts: Sequence[int]
    ends: Sequence[int]


def compute_rendering_weight(word: str, vocabulary: Vocabulary) -> int:
    """Returns how much `word` suggests that `render_text` changes its post, up to `MIN_RENDERING_WEIGHT`."""
    if not _TRIGGER_CHARACTER.search(word):
        return 0
    weight = post_obfuscation.compute_mention_weight(word, vocabulary)
    if word.isascii() and _HANDLE.fullmatch(word):
        return weight
    if _TRIGGER.search(word) or post_obfuscation.has_indicator_letters(word, vocabulary):
        return MIN_RENDERING_WEIGHT
    return min(weight + len(lightweight_markup.EMPHASIS_DELIMITER.findall(word)), MIN_RENDERING_WEIGHT)


def compute_rendering_weights(words: Sequence[str], vocabulary: Vocabulary) -> Ints:
    """Returns `compute_rendering_weight` of each of `words`. One search of them all excludes most."""
    weights = np.zeros(len(words), np.intp)
    if offsets := [match.start() for match in _TRIGGER_CHARACTER.finditer("".join(words))]:
        word_ends = np.fromiter(map(len, words), np.intp, len(words)).cumsum()
        for index in set(word_ends.searchsorted(offsets, "right").tolist()):
            weights[index] = compute_rendering_weight(words[index], vocabulary)
    return weights


def render_text(text: str, vocabulary: Vocabulary) -> str:
    """Returns `text` without markup, and with the obfuscation that spans words reversed."""
    for rendered_text, _ in _run_passes(text, vocabulary):
        text = rendered_text
    return text


def render_with_offsets(text: str, vocabulary: Vocabulary) -> RenderedText:
    """Returns the result of `render_text`, with the span in `text` of each of its characters."""
    rendered = RenderedText(text, range(len(text)), range(1, len(text) + 1))
    for rendered_text, segments in _run_passes(text, vocabulary):
        rendered = RenderedText(
            rendered_text,
            [rendered.starts[offset] for segment in segments for offset in segment.offsets],
            [rendered.ends[offset + segment.width - 1] for segment in segments for offset in segment.offsets],
        )
    return rendered


def _run_passes(text: str, vocabulary: Vocabulary) -> Iterator[tuple[str, list[Segment]]]:
    """Yields the output of each pass that edits the text, and its segments of that pass's input."""
    for find_edits in _PASSES:
        if edits := list(find_edits(text, vocabulary)):
            segments = apply_edits(text, edits)
            text = "".join([segment.text for segment in segments])
            yield text, segments
