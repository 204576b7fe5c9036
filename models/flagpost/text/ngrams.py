"""Vectorised hashing of character n-grams, bit for bit as fastText hashes them."""

from collections.abc import Sequence

import numpy as np

from flagpost.arrays import Ints, Ragged

MIN_NGRAM_LENGTH, MAX_NGRAM_LENGTH = 3, 5

_FNV_OFFSET = np.uint32(2166136261)
_FNV_PRIME = np.uint32(16777619)
_PADDING = " " * 2 * MAX_NGRAM_LENGTH


def hash_ngrams(words: Sequence[str]) -> Ragged:
    """Returns one row per word, with the 32-bit FNV-1a hash of each n-gram of `<word>`.

    None of `words` may be empty.
    """
    word_lengths = np.fromiter(map(len, words), np.intp, len(words)) + 2
    # fastText sign-extends bytes, so they are read as int8. UTF-8 continuation bytes are then below -64.
    encoded = np.frombuffer(f"<{'><'.join(words)}>{_PADDING}".encode(), np.int8)
    character_starts = np.flatnonzero(encoded >= -64)
    byte_counts = character_starts[1:] - character_starts[:-1]
    leading_bytes = encoded.take(character_starts).astype(np.uint32)
    # For the second, third and fourth byte: the indices of the characters that have one, and its values.
    continuations: list[tuple[Ints, Ints]] = []
    indices: Ints = np.flatnonzero(byte_counts > 1)
    while len(indices):
        byte_offsets = character_starts[indices] + len(continuations) + 1
        continuations.append((indices, encoded[byte_offsets].astype(np.uint32)))
        indices = indices[byte_counts[indices] > len(continuations) + 1]

    character_count = len(character_starts) - len(_PADDING)
    hashes = np.empty((MAX_NGRAM_LENGTH - MIN_NGRAM_LENGTH + 1, character_count), np.uint32)
    # states[i] is the hash of the n-gram that starts at character i. Negative indices fall in its padding.
    states = np.full(character_count + MAX_NGRAM_LENGTH, _FNV_OFFSET)
    for offset in range(MAX_NGRAM_LENGTH):
        states ^= leading_bytes[offset : offset + len(states)]
        states *= _FNV_PRIME
        for indices, byte_values in continuations:
            ngram_starts = indices - offset
            states[ngram_starts] = (states[ngram_starts] ^ byte_values) * _FNV_PRIME
        if offset + 1 >= MIN_NGRAM_LENGTH:
            hashes[offset + 1 - MIN_NGRAM_LENGTH] = states[:character_count]

    remaining_lengths = word_lengths.cumsum().repeat(word_lengths) - np.arange(character_count)
    ngram_lengths = np.arange(MIN_NGRAM_LENGTH, MAX_NGRAM_LENGTH + 1)[:, None]
    ngram_counts = np.maximum(word_lengths - ngram_lengths + 1, 0).sum(0)
    return Ragged(hashes.T[(remaining_lengths >= ngram_lengths).T], ngram_counts)
