"""Array types, and ragged arrays that keep rows of different lengths in one flat buffer."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.floating[Any]]
type Ints = NDArray[np.integer[Any]]
type Bools = NDArray[np.bool_]


def concatenate_ranges(starts: Ints, lengths: Ints) -> Ints:
    """Returns `range(start, start + length)` for each pair of `starts` and `lengths`, concatenated."""
    ends = lengths.cumsum()
    indices: Ints = np.arange(ends[-1] if len(ends) else 0) + (starts - ends + lengths).repeat(lengths)
    return indices


@dataclass
class Ragged:
    """A ragged array: row `i` is the `lengths[i]` elements of `values` from `starts[i]` on."""

    values: Ints
    lengths: Ints

    @classmethod
    def from_rows(cls, rows: Sequence[Sequence[int]]) -> Self:
        return cls(np.fromiter(chain.from_iterable(rows), np.intp), np.fromiter(map(len, rows), np.intp))

    def __post_init__(self) -> None:
        self.starts: Ints = self.lengths.cumsum() - self.lengths

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, row_index: int) -> Ints:
        start = self.starts[row_index]
        return self.values[start : start + self.lengths[row_index]]

    def find_row_indices(self, value_indices: Ints) -> Ints:
        """Returns the index of the row that contains each of `value_indices`, which index `values`."""
        return self.starts.searchsorted(value_indices, "right") - 1

    def take(self, row_indices: Ints) -> Ragged:
        """Returns the rows at `row_indices`, like `ndarray.take`."""
        return self.take_slices(self.starts[row_indices], self.lengths[row_indices])

    def take_slices(self, starts: Ints, lengths: Ints) -> Ragged:
        """Returns one row `values[start : start + length]` for each pair of `starts` and `lengths`."""
        return Ragged(self.values[concatenate_ranges(starts, lengths)], lengths)

    def sum_rows(self, elements: Floats) -> Floats:
        """Sums `elements`, whose first axis is aligned with `values`, by row. No row may be empty."""
        if elements.dtype == np.float32 and elements.ndim == 2 and elements.shape[1] % 2 == 0:
            # `reduceat` makes one pass per row and column, so a complex view of column pairs halves its time.
            column_pairs = np.ascontiguousarray(elements).view(np.complex64)
            return np.add.reduceat(column_pairs, self.starts).view(np.float32)
        return np.add.reduceat(elements, self.starts)

    def max_rows(self, elements: Floats) -> Floats:
        """Returns each row's maximum of `elements`, which is aligned with `values`. No row may be empty."""
        return np.maximum.reduceat(elements, self.starts)

    def pad_rows(self, fill_value: int = 0) -> Ints:
        """Returns a matrix in which every row is padded with `fill_value` to the maximum length."""
        matrix = np.full((len(self), self.lengths.max()), fill_value, self.values.dtype)
        matrix[np.arange(matrix.shape[1]) < self.lengths[:, None]] = self.values
        return matrix


def sigmoid(logits: Floats) -> Floats:
    probabilities: Floats = 1 / (1 + np.exp(-logits))
    return probabilities
