"""Locates and fingerprints the words of a whole batch without creating a string per word."""

import secrets
from collections.abc import Sequence
from itertools import repeat

import numpy as np

from flagpost.arrays import Ints, Ragged, concatenate_ranges
from flagpost.text.normalise import WHITESPACE, join_spaced_letters

_IS_WHITESPACE = bytes(chr(byte) in WHITESPACE for byte in range(256))
# By first byte, the UTF-8 length of a character that can be a spaced-out letter, and 0 for any other.
_LETTER_BYTE_COUNTS = np.repeat([1, 2, 3, 4], [0xC0, 0x20, 0x10, 0x10])
_LETTER_BYTE_COUNTS[:128] = [chr(byte).isalnum() or chr(byte) in "@$!" for byte in range(128)]
_LOW_BYTE_MASKS = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)
# Random keys prevent crafted collisions. A chance collision affects one lookup in 2**64.
_KEY, _KEY_STEP = (np.uint64(secrets.randbits(64) | 1) for _ in range(2))
_SPLITMIX_MULTIPLIERS = (np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB))


class WordIndex:
    """The whitespace-separated words of `texts`, in one UTF-8 buffer. Spaced-out letters are one word.

    Word `i` is `lengths[i]` bytes from offset `starts[i]`. Text `j` begins with word `first_words[j]`.
    """

    def __init__(self, texts: Sequence[str]) -> None:
        encoded_texts = list(map(str.encode, texts, repeat("utf-8"), repeat("ignore")))
        self._locate_words(encoded_texts)
        joined = {index: join_spaced_letters(texts[index]) for index in self._find_texts_with_lone_letters()}
        if changed_indices := [index for index, text in joined.items() if text != texts[index]]:
            for index in changed_indices:
                encoded_texts[index] = joined[index].encode("utf-8", "ignore")
            self._locate_words(encoded_texts)

    def _locate_words(self, encoded_texts: list[bytes]) -> None:
        self._buffer = b"\n".join([b"", *encoded_texts, b" " * 8])
        self._bytes = np.frombuffer(self._buffer, np.uint8)
        is_whitespace = np.frombuffer(self._buffer.translate(_IS_WHITESPACE), np.bool_)
        edges = np.flatnonzero(is_whitespace[1:] != is_whitespace[:-1])
        self.starts: Ints = edges[::2] + 1
        self.lengths: Ints = edges[1::2] - edges[::2]
        sizes = np.fromiter(map(len, encoded_texts), np.intp, len(encoded_texts)) + 1
        self.first_words: Ints = self.starts.searchsorted(sizes.cumsum() - sizes)

    def _find_texts_with_lone_letters(self) -> set[int]:
        """Returns the indices of texts with two consecutive one-character words."""
        is_lone = self.lengths == _LETTER_BYTE_COUNTS.take(self._bytes.take(self.starts))
        word_indices = np.flatnonzero(is_lone[1:] & is_lone[:-1])
        return set((self.first_words.searchsorted(word_indices, "right") - 1).tolist())

    def compute_fingerprints(self) -> Ints:
        """Returns a 64-bit fingerprint per word: the sum of the keyed hashes of its 8-byte blocks."""
        fingerprints = self._hash_blocks(self.starts, self.lengths, _KEY)
        if len(long_words := np.flatnonzero(self.lengths > 8)):
            block_counts = (self.lengths[long_words] - 1) >> 3
            blocks = Ragged(concatenate_ranges(np.ones_like(block_counts), block_counts), block_counts)
            word_indices, offsets = long_words.repeat(block_counts), blocks.values << 3
            keys = blocks.values.astype(np.uint64) * _KEY_STEP + _KEY
            hashes = self._hash_blocks(
                self.starts[word_indices] + offsets, self.lengths[word_indices] - offsets, keys
            )
            fingerprints[long_words] += np.add.reduceat(hashes, blocks.starts)
        return fingerprints

    def _hash_blocks(self, starts: Ints, lengths: Ints, keys: Ints | np.uint64) -> Ints:
        """Applies SplitMix64's finaliser to `keys` plus the first `min(lengths, 8)` bytes at `starts`."""
        hashes: Ints = np.ndarray(len(self._buffer) - 7, "<u8", self._buffer, strides=1)[starts]
        hashes &= _LOW_BYTE_MASKS.take(lengths, mode="clip")
        hashes += keys
        for multiplier in _SPLITMIX_MULTIPLIERS:
            hashes ^= hashes >> np.uint64(29)
            hashes *= multiplier
        hashes ^= hashes >> np.uint64(31)
        return hashes

    def decode_words(self, word_indices: Ints) -> list[str]:
        """Returns the words at `word_indices` as strings."""
        lengths = self.lengths[word_indices] + 1
        lines = self._bytes.take(concatenate_ranges(self.starts[word_indices], lengths))
        lines[lengths.cumsum() - 1] = ord("\n")
        return lines.tobytes().decode().split("\n")[:-1]
