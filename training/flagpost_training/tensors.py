"""Rows of uneven length on the training device."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from flagpost.arrays import Ragged

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PADDING = 0
"""Fills the end of each row in a matrix of token ids. No token has this id."""

type Weights = dict[str, Tensor]

_ROWS_PER_CHUNK = 200_000


@dataclass
class RaggedTensor:
    """Row `i` is `lengths[i]` consecutive `values`."""

    values: Tensor
    lengths: Tensor

    def __post_init__(self) -> None:
        self.starts = self.lengths.cumsum(0) - self.lengths

    @classmethod
    def from_ragged(cls, ragged: Ragged) -> Self:
        return cls(
            *(torch.from_numpy(part.astype(np.int64)).to(DEVICE) for part in (ragged.values, ragged.lengths))
        )

    @classmethod
    def from_rows(cls, rows: Sequence[Sequence[int]]) -> Self:
        return cls.from_ragged(Ragged.from_rows(rows))

    def take_rows(self, indices: Tensor) -> Self:
        lengths = self.lengths[indices]
        offsets = (self.starts[indices] - lengths.cumsum(0) + lengths).repeat_interleave(lengths)
        return type(self)(self.values[offsets + torch.arange(len(offsets), device=DEVICE)], lengths)

    def pad_rows(self, width: int, dtype: torch.dtype = torch.int32) -> Tensor:
        """Return a matrix of `width` columns. Longer rows are truncated."""
        columns = torch.arange(width, device=DEVICE)
        values = torch.nn.functional.pad(self.values, (0, 1), value=PADDING)
        indices = torch.where(
            columns < self.lengths[:, None], self.starts[:, None] + columns, len(self.values)
        )
        return values[indices].to(dtype)

    def expand_matrix(self, indices: Tensor, width: int, dtype: torch.dtype = torch.int32) -> Tensor:
        """Replace each entry of the matrix `indices` by the row that it selects, and pad to `width`."""
        chunks = []
        for chunk in torch.split(indices, _ROWS_PER_CHUNK):
            rows = self.take_rows(chunk.flatten().long())
            chunks.append(
                RaggedTensor(rows.values, rows.lengths.view(chunk.shape).sum(1)).pad_rows(width, dtype)
            )
        return torch.cat(chunks)


def count_tokens(token_ids: Tensor) -> Tensor:
    return (token_ids != PADDING).sum(1)


def sample_indices(expected_counts: Tensor) -> Tensor:
    """Return shuffled indices, each repeated its expected count, rounded stochastically."""
    indices = torch.repeat_interleave((expected_counts + torch.rand_like(expected_counts)).long())
    return indices[torch.randperm(len(indices), device=DEVICE)]


def sample_with_replacement(weights: Tensor, count: int) -> Tensor:
    """Unlike `torch.multinomial`, this accepts more than 2**24 weights."""
    bounds = weights.double().cumsum(0)
    draws = torch.rand(count, dtype=torch.float64, device=DEVICE) * bounds[-1]
    return torch.searchsorted(bounds, draws, right=True).clamp_max(len(weights) - 1)
