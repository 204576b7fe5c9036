"""The GRU and the CNN→GRU of Fagni et al. 2019."""

from torch import Tensor, nn

from flagpost_training.networks.cnn import Cnn
from flagpost_training.networks.masks import pool_maximum


class Gru(nn.Module):
    """Each unit is max-pooled over time, so that benign words at the end do not dilute abuse."""

    def __init__(self, dimensions: int, units: int) -> None:
        super().__init__()
        self.width = units
        self.gru = nn.GRU(dimensions, units, batch_first=True)

    def forward(self, vectors: Tensor, lengths: Tensor, features: Tensor) -> Tensor:
        return pool_maximum(self.gru(vectors)[0], lengths)


class CnnGru(nn.Module):
    def __init__(self, dimensions: int, units: int) -> None:
        super().__init__()
        self.width = units
        self.cnn = Cnn(dimensions, units)
        self.gru = Gru(units, units)

    def forward(self, vectors: Tensor, lengths: Tensor, features: Tensor) -> Tensor:
        states: Tensor = self.gru(self.cnn.compute_activations(vectors, lengths), lengths, features)
        return states
