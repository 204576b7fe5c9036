"""Resolves characters that may or may not separate words: blank letters, and gaps left by inline markup.

Either can replace the spaces of a sentence or split a word, so a unigram model decides each case.
"""

import math
import re
from collections.abc import Iterator

from flagpost.text.characters import ACCENTS, BLANK_LETTERS, fold_characters
from flagpost.text.obfuscation import deobfuscate_word
from flagpost.text.segments import Edit, create_replacement
from flagpost.text.vocabulary import Vocabulary

MARKUP_GAP = "\u2063"
"""INVISIBLE SEPARATOR, which the markup readers substitute for inline markup."""
SEPARATORS = BLANK_LETTERS + MARKUP_GAP

_SEPARATOR_RUN = re.compile(f"[{SEPARATORS}]+")
# The Hangul fillers count as letters for `\w`.
_FRAGMENT = re.compile(rf"(?:[^\W_{SEPARATORS}]|[{ACCENTS}])++")
_FRAGMENT_CHAIN = re.compile(
    rf"{_FRAGMENT.pattern}(?:[{SEPARATORS}]++{_FRAGMENT.pattern})*+|[{SEPARATORS}]++"
)
_MAX_JOINED_LENGTH = 30
_MIN_ONE_LETTER_WORD_COUNT = 1_000_000
# Costs are negative log-probabilities.
_UNKNOWN_WORD_COST = 17.0
_UNKNOWN_LETTER_COST = 2.3
_JOIN_COST = 5.0  # Keeps "are a" from becoming "area".


def find_separator_edits(text: str, vocabulary: Vocabulary) -> Iterator[Edit]:
    """Yields edits that replace each run of `SEPARATORS` in `text` with a space or with nothing."""
    if text.isascii() or not _SEPARATOR_RUN.search(text):
        return
    for chain in _FRAGMENT_CHAIN.finditer(text):
        if not (gaps := list(_SEPARATOR_RUN.finditer(text, *chain.span()))):
            continue
        is_blank = [bool(gap[0].strip(MARKUP_GAP)) for gap in gaps]
        fragments = [fold_characters(fragment).casefold() for fragment in _FRAGMENT.findall(chain[0])]
        is_space = _find_word_boundaries(fragments, is_blank, vocabulary) if fragments else is_blank
        for gap, gap_is_space in zip(gaps, is_space, strict=True):
            yield create_replacement(*gap.span(), " " if gap_is_space else "")


def _find_word_boundaries(fragments: list[str], is_blank: list[bool], vocabulary: Vocabulary) -> list[bool]:
    """Returns whether a word ends at each gap between `fragments`, by the Viterbi algorithm.

    A gap with `is_blank` looks like a space, so it is closed only to form a known word.
    """
    whole_word = "".join(fragments)
    is_short = len(whole_word) <= _MAX_JOINED_LENGTH
    if is_short and deobfuscate_word(whole_word, vocabulary) in vocabulary.abusive_set:
        return [False] * len(is_blank)
    if vocabulary.is_common_word(whole_word) and not any(is_blank):
        return [False] * len(is_blank)
    # Per prefix of `fragments`: its lowest cost, and the index at which its last word starts.
    best_paths = [(0.0, 0)]
    is_abusive = [fragment in vocabulary.abusive_set for fragment in fragments]
    for end in range(1, len(fragments) + 1):
        word, has_blank = fragments[end - 1], False
        has_abusive_part = is_abusive[end - 1]
        candidates = [(best_paths[end - 1][0] + _compute_word_cost(word, vocabulary), end - 1)]
        for start in range(end - 2, max(end - _MAX_JOINED_LENGTH, 0) - 1, -1):
            word, has_blank = fragments[start] + word, has_blank or is_blank[start]
            if len(word) > _MAX_JOINED_LENGTH:
                break
            has_abusive_part |= is_abusive[start]
            if has_abusive_part and word not in vocabulary.known:  # An unknown word would hide that part.
                continue
            if word in vocabulary.abusive_set:
                join_cost = 0.0
            elif vocabulary.is_common_word(word):
                join_cost = _JOIN_COST
            else:
                join_cost = math.inf if has_blank else 0.0
            candidates.append(
                (best_paths[start][0] + _compute_word_cost(word, vocabulary) + join_cost, start)
            )
        best_paths.append(min(candidates))
    is_boundary = [False] * len(is_blank)
    start = len(fragments)
    while start := best_paths[start][1]:
        is_boundary[start - 1] = True
    return is_boundary


def _compute_word_cost(word: str, vocabulary: Vocabulary) -> float:
    count = vocabulary.known.get(word, 1)
    is_word = count >= _MIN_ONE_LETTER_WORD_COUNT if len(word) == 1 else vocabulary.is_common_word(word)
    if is_word or word in vocabulary.abusive_set:
        return math.log(1e9 / count)
    return _UNKNOWN_WORD_COST + _UNKNOWN_LETTER_COST * len(word)
