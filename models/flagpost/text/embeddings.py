"""fastText embeddings (Bojanowski et al. 2017): a word's vector is the mean of its own and its n-grams'."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flagpost.arrays import Floats, Ragged
from flagpost.text.ngrams import hash_ngrams

_CACHE_SIZE = 60_000


def compute_embedding_rows(words: Sequence[str], word_rows: Mapping[str, int], bucket_count: int) -> Ragged:
    """Returns each word's rows in a table of `len(word_rows)` words followed by `bucket_count` n-grams."""
    ngrams = hash_ngrams(words)
    own_rows = np.array([word_rows.get(word, -1) for word in words])
    rows = np.insert(len(word_rows) + ngrams.values.astype(np.intp) % bucket_count, ngrams.starts, own_rows)
    return Ragged(rows[rows >= 0], ngrams.lengths + (own_rows >= 0))


class Embeddings:
    """An embedding table with a cache of word vectors. Not thread-safe.

    `arrays` holds `words` as UTF-8 lines, and the table as int8 `vectors` to be multiplied by `scales`.
    """

    def __init__(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        words = arrays["words"].tobytes().decode().split("\n")
        self.word_rows = {word: row for row, word in enumerate(words)}
        self.table: Floats = arrays["vectors"] * arrays["scales"].astype(np.float32)
        self._cache_rows: dict[str, int] = {}
        self._cache: Floats = np.empty((_CACHE_SIZE, self.table.shape[1]), np.float32)

    def embed_words(self, words: Sequence[str]) -> Floats:
        """Returns one vector for each of `words`."""
        distinct_words = set(words)
        if len(self._cache_rows) + len(distinct_words) > len(self._cache):
            self._cache_rows.clear()
            self._cache = np.empty((max(_CACHE_SIZE, len(distinct_words)), self.table.shape[1]), np.float32)
        if new_words := list(distinct_words.difference(self._cache_rows)):
            rows = compute_embedding_rows(new_words, self.word_rows, len(self.table) - len(self.word_rows))
            start, end = len(self._cache_rows), len(self._cache_rows) + len(new_words)
            # Vectors are written before their rows are registered, so an interrupt leaves the cache valid.
            self._cache[start:end] = rows.sum_rows(self.table.take(rows.values, 0)) / rows.lengths[:, None]
            self._cache_rows.update(zip(new_words, range(start, end), strict=True))
        return self._cache.take(np.fromiter(map(self._cache_rows.__getitem__, words), np.intp, len(words)), 0)
