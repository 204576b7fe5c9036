"""Finds the posts that may contain a term, in time that does not depend on the number of terms.

It compares skeletons: folded text without separators or repeated letters, and with leetspeak decoded.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from flagpost.arrays import Ints
from flagpost.term_syntax import LEET_BY_LETTER, ParsedTerm, fold_case

_MAX_KEY_BYTES = 6
_TABLE_BITS = 20
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
# With the preceding character, on which a combining accent depends.
_NON_ASCII_RUN = re.compile(r"[a-zA-Z]?[^\x00-\x7f]+")
_IS_WORD_BYTE = bytes(chr(byte).isalnum() and byte < 128 for byte in range(256))
_MAX_CACHED_RUN_LENGTH = 16


def _build_skeleton_table() -> bytes:
    """Returns a `bytes.translate` table that maps each byte to its skeleton's, or to 0 for a separator."""
    table = bytearray(byte if byte >= 128 or _IS_WORD_BYTE[byte] else 0 for byte in range(256))
    for letter, variants in LEET_BY_LETTER.items():
        for character in letter + variants:
            # "1" and "|" stand for either.
            table[ord(character)] = ord("i" if letter == "l" else letter)
    return bytes(table)


_SKELETON_TABLE = _build_skeleton_table()
_fold_short_run = lru_cache(1 << 14)(fold_case)


class TermIndex:
    """Indexes `terms` by the start of the skeleton of their first word. Immutable."""

    def __init__(self, terms: Sequence[ParsedTerm]) -> None:
        self._term_indices_by_key: dict[bytes, list[int]] = defaultdict(list)
        self._wordless_terms: list[tuple[int, bytes]] = []
        for term_index, term in enumerate(terms):
            if term.words:
                skeleton, _, _ = _compute_skeleton(term.words[0].encode())
                self._term_indices_by_key[skeleton.tobytes()[:_MAX_KEY_BYTES]].append(term_index)
            else:
                self._wordless_terms.append((term_index, term.folded_text.split()[0].encode()))
        self._key_lengths = sorted({len(key) for key in self._term_indices_by_key})
        self._has_key = np.zeros(1 << _TABLE_BITS, np.bool_)
        keys = np.array([int.from_bytes(key, "little") for key in self._term_indices_by_key], np.uint64)
        self._has_key[_hash_keys(keys)] = True

    def find_candidates(self, texts: Sequence[str]) -> dict[int, set[int]]:
        """Returns, by index into `texts`, the indices of the terms whose pattern may match."""
        encoded_texts = [fold_text(text).encode() for text in texts]
        buffer = b"\n".join(encoded_texts)
        text_ends = (np.fromiter(map(len, encoded_texts), np.intp, len(texts)) + 1).cumsum()
        skeleton, skeleton_offsets, buffer_offsets = _compute_skeleton(buffer)
        padded_skeleton = skeleton.tobytes() + bytes(8)
        blocks = np.ndarray(len(skeleton), "<u8", padded_skeleton, strides=1)[skeleton_offsets]
        candidates: dict[int, set[int]] = defaultdict(set)
        for length in self._key_lengths:
            hits = np.flatnonzero(self._has_key.take(_hash_keys(blocks & np.uint64((1 << 8 * length) - 1))))
            text_indices = text_ends.searchsorted(buffer_offsets[hits], "right")
            for text_index, offset in zip(
                text_indices.tolist(), skeleton_offsets[hits].tolist(), strict=True
            ):
                if term_indices := self._term_indices_by_key.get(padded_skeleton[offset : offset + length]):
                    candidates[text_index].update(term_indices)
        for term_index, symbols in self._wordless_terms:
            if symbols in buffer:
                for text_index, encoded_text in enumerate(encoded_texts):
                    if symbols in encoded_text:
                        candidates[text_index].add(term_index)
        return candidates


def fold_text(text: str) -> str:
    """Returns `fold_case` of `text`, but keeps ASCII control characters, which is faster."""
    return (text if text.isascii() else _NON_ASCII_RUN.sub(_fold_run, text)).lower()


def compute_source_offsets(text: str) -> Sequence[int]:
    """Returns the offset in `text` of each character of `fold_text(text)`, and then the length of `text`."""
    if text.isascii():
        return range(len(text) + 1)
    offsets: list[int] = []
    position = 0
    for run in _NON_ASCII_RUN.finditer(text):
        offsets += range(position, run.start())
        run_offsets = [offset for offset in range(*run.span()) for _ in _fold_short_run(text[offset])]
        # Composing an accent with its letter shortens the run.
        length = len(_fold_run(run))
        offsets += (run_offsets + [run.end() - 1] * length)[:length]
        position = run.end()
    return [*offsets, *range(position, len(text) + 1)]


def _fold_run(run: re.Match[str]) -> str:
    return _fold_short_run(run[0]) if len(run[0]) <= _MAX_CACHED_RUN_LENGTH else fold_case(run[0])


def _compute_skeleton(buffer: bytes) -> tuple[Ints, Ints, Ints]:
    """Returns the skeleton of `buffer`, and each possible word start's offset in it and in `buffer`."""
    letters = np.frombuffer(buffer.translate(_SKELETON_TABLE), np.uint8)
    follows_word = np.frombuffer((b" " + buffer).translate(_IS_WORD_BYTE), np.bool_)[:-1]
    letter_offsets = np.flatnonzero(letters != 0)
    letters = letters.take(letter_offsets)
    is_new_letter = np.ones(len(letters), np.bool_)
    is_new_letter[1:] = letters[1:] != letters[:-1]
    starts = np.flatnonzero(~follows_word.take(letter_offsets))
    return letters[is_new_letter], is_new_letter.cumsum().take(starts) - 1, letter_offsets.take(starts)


def _hash_keys(keys: Ints) -> Ints:
    return ((keys * _HASH_MULTIPLIER) >> np.uint64(64 - _TABLE_BITS)).astype(np.intp)
