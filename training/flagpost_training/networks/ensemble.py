"""The ensemble of Fagni et al. 2019, with Corazza's network and the screen as further members."""

from collections.abc import Callable, Mapping, Sequence
from typing import Self

import torch
from torch import Tensor, nn

from flagpost.names import TARGETS
from flagpost_training.networks.cnn import Cnn
from flagpost_training.networks.gru import CnnGru, Gru
from flagpost_training.networks.rnn import Rnn

_HIDDEN_SIZE = 64
# Brings the screen's logits to the range of the members' outputs.
_SCREEN_SCALE = 0.25


class Ensemble(nn.Module):
    """Returns the logits of the categories, then those of the targets."""

    def __init__(
        self,
        dimensions: int,
        units: int,
        filters: int,
        category_count: int,
        member_names: Sequence[str] = ("rnn", "cnn", "gru", "cnn_gru"),
        dropout: float = 0.1,
    ) -> None:
        super().__init__()
        self.dimensions = dimensions
        factories: dict[str, Callable[[], Rnn | Cnn | Gru | CnnGru]] = {
            "rnn": lambda: Rnn(dimensions, units),
            "cnn": lambda: Cnn(dimensions, filters),
            "gru": lambda: Gru(dimensions, units),
            "cnn_gru": lambda: CnnGru(dimensions, units),
        }
        members = {name: factories[name]() for name in member_names}
        self.widths = {name: member.width for name, member in members.items()} | {"screen": category_count}
        self.members = nn.ModuleDict(members)
        self.dropout = nn.Dropout(dropout)
        self.layer = nn.Linear(sum(self.widths.values()), _HIDDEN_SIZE)
        self.heads = nn.Linear(_HIDDEN_SIZE, category_count + len(TARGETS))
        self.shortcut = nn.Parameter(torch.eye(category_count, self.heads.out_features) / 2)

    @classmethod
    def from_weights(cls, weights: Mapping[str, Tensor]) -> Self:
        filters, dimensions, _ = weights["members.cnn.filters.weight"].shape
        units = weights["members.gru.gru.weight_hh_l0"].shape[1]
        ensemble = cls(dimensions, units, filters, len(weights["shortcut"]))
        ensemble.load_state_dict(weights)
        return ensemble.eval()

    def forward(self, vectors: Tensor, lengths: Tensor, features: Tensor, screen: Tensor) -> Tensor:
        return self.combine_outputs(self.run_members(vectors, lengths, features) | {"screen": screen})

    def run_members(self, vectors: Tensor, lengths: Tensor, features: Tensor) -> dict[str, Tensor]:
        return {name: member(vectors, lengths, features) for name, member in self.members.items()}

    def combine_outputs(self, outputs: Mapping[str, Tensor]) -> Tensor:
        """Apply the ensemble layer to the members' outputs and the screen's logits."""
        members = self.dropout(torch.cat([outputs[name] for name in self.members], 1))
        hidden = torch.relu(self.layer(torch.cat([members, outputs["screen"] * _SCREEN_SCALE], 1)))
        logits: Tensor = self.heads(hidden) + outputs["screen"] @ self.shortcut
        return logits
