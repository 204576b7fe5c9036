"""The CNN of Fagni et al. 2019, "Six Things I Hate About You (in Italian)"."""

import torch
from torch import Tensor, nn

from flagpost_training.networks.masks import build_step_mask, pool_maximum


class Cnn(nn.Module):
    """Filters over three words, each max-pooled over time."""

    def __init__(self, dimensions: int, filters: int) -> None:
        super().__init__()
        self.width = filters
        self.filters = nn.Conv1d(dimensions, filters, 3, padding=1)

    def compute_activations(self, vectors: Tensor, lengths: Tensor) -> Tensor:
        words = vectors * build_step_mask(vectors, lengths)
        return torch.relu(self.filters(words.transpose(1, 2))).transpose(1, 2)

    def forward(self, vectors: Tensor, lengths: Tensor, features: Tensor) -> Tensor:
        return pool_maximum(self.compute_activations(vectors, lengths), lengths)
