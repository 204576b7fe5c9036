"""The RNN of Corazza et al. 2020, "A Multilingual Evaluation for Online Hate Speech Detection"."""

from typing import Literal

import torch
from torch import Tensor, nn

from flagpost.stages.ensemble import POST_FEATURES
from flagpost_training.networks.masks import pool_last_step, reverse_steps

Cell = Literal["lstm", "gru", "bilstm"]


class Rnn(nn.Module):
    """A recurrent layer's last state joins the post features in one hidden layer of 100 units."""

    width = 100

    def __init__(
        self, dimensions: int, units: int, cell: Cell = "lstm", features: int = len(POST_FEATURES)
    ) -> None:
        super().__init__()
        # Torch's own bidirectional layer would start backwards in the padding.
        self._layers = ["lstm", "backward_lstm"] if cell == "bilstm" else [cell]
        for name in self._layers:
            self.add_module(name, (nn.GRU if cell == "gru" else nn.LSTM)(dimensions, units, batch_first=True))
        self.hidden = nn.Linear(len(self._layers) * units + features, self.width)

    def forward(self, vectors: Tensor, lengths: Tensor, features: Tensor) -> Tensor:
        states = [
            pool_last_step(
                self.get_submodule(name)(reverse_steps(vectors, lengths) if is_reversed else vectors)[0],
                lengths,
            )
            for is_reversed, name in enumerate(self._layers)
        ]
        return torch.relu(self.hidden(torch.cat([*states, features], 1)))
