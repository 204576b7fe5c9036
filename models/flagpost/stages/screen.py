"""The screen: a linear model over words, word pairs and character n-grams.

A window's logit is the sum of its weights divided by the square root of its length, plus a multiple of its
maximum token weight. The second term prevents many harmless words from cancelling one insult.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from flagpost.arrays import Floats, Ints, Ragged
from flagpost.stages.batch import WindowBatch

PAIR_HASH_MULTIPLIER = np.uint32(0x9E3779B1)


class WeightTable(NamedTuple):
    """A hashed embedding table with a column per category. Its row count is a power of two."""

    values: NDArray[Any]
    """float32, or int8 if there is a `scale`."""
    scale: Floats | None = None
    """The multiplier of each column of `values`."""

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]], name: str) -> Self:
        """Reads the table `name` and its optional `{name}_scale`, which is broadcast against it."""
        values, scale = arrays[name], arrays.get(f"{name}_scale")
        if scale is None:
            return cls(values.astype(np.float32))
        scale = scale.astype(np.float32)
        if scale.ndim == 2 and len(scale) > 1:
            return cls(values * scale)
        return cls(values, np.broadcast_to(scale.reshape(-1), values.shape[1]).copy())

    @classmethod
    def concatenate_columns(cls, tables: Sequence[WeightTable]) -> Self:
        """Joins `tables` side by side. A shorter table is tiled, which preserves its hash lookups."""
        row_count = max(len(table.values) for table in tables)
        values = np.hstack([np.resize(table.values, (row_count, table.values.shape[1])) for table in tables])
        if all(table.scale is None for table in tables):
            return cls(values)
        scales = [np.ones(table.values.shape[1]) if table.scale is None else table.scale for table in tables]
        return cls(values, np.concatenate(scales, dtype=np.float32))

    def get_weights(self, hashes: Ints) -> Floats:
        """Returns the float32 row of each of `hashes`."""
        rows: NDArray[Any] = self.values.take(hashes & (len(self.values) - 1), 0)
        if self.scale is None:
            return rows
        # NumPy broadcasts slowly over a short last axis, and a matrix product does not.
        weights: Floats = rows.astype(np.float32) @ np.diag(self.scale)
        return weights


class Screen:
    """`feature_name` is the token cache's feature that holds the result of `compute_token_weights`."""

    def __init__(self, arrays: Mapping[str, NDArray[Any]], feature_name: str) -> None:
        self._pair_table = WeightTable.from_arrays(arrays, "pairs")
        self._max_token_scale: Floats = arrays["worst"]
        self._bias: Floats = arrays["bias"]
        self._feature_name = feature_name

    def __call__(self, batch: WindowBatch, previous_logits: Floats) -> Floats:
        windows, token_cache = batch.windows, batch.token_cache
        token_weights = token_cache.features[self._feature_name].take(windows.values, 0)
        weights = self._pair_table.get_weights(hash_pairs(windows, token_cache.hashes.take(windows.values)))
        weights += token_weights
        norms = np.sqrt(windows.lengths, dtype=np.float32)[:, None]
        max_weights = windows.max_rows(token_weights)
        return windows.sum_rows(weights) / norms + self._max_token_scale * max_weights + self._bias


def compute_token_weights(table: WeightTable, hashes: Ints, ngrams: Ragged) -> Floats:
    """Returns each token's own weights plus the sum of its `ngrams`' weights over the root of their count."""
    norms = np.sqrt(ngrams.lengths, dtype=np.float32)[:, None]
    return table.get_weights(hashes) + ngrams.sum_rows(table.get_weights(ngrams.values)) / norms


def hash_pairs(windows: Ragged, hashes: Ints) -> Ints:
    """Combines each token's hash with the previous token's, or with 1 at the start of a window."""
    previous_hashes = np.empty_like(hashes)
    previous_hashes[1:] = hashes[:-1]
    previous_hashes[windows.starts] = 1
    return (previous_hashes * PAIR_HASH_MULTIPLIER) ^ hashes
