"""The papers' networks with their output layers. Each takes vectors, lengths and features."""

import torch
from torch import Tensor, nn

from flagpost_training.networks.attention import HierarchicalAttention
from flagpost_training.networks.cnn import Cnn
from flagpost_training.networks.ensemble import Ensemble
from flagpost_training.networks.rnn import Rnn
from flagpost_training.papers.recipe import Settings

_HIDDEN_SIZE = 128
_SCREEN_WIDTH = 2
"""Of the ensemble's unused screen input. Another width changes the weights that a seed initializes."""


def build_classifier(settings: Settings, dimensions: int, feature_count: int, class_count: int) -> nn.Module:
    """Return the network of `settings.system`. Its first `class_count` outputs are the classes' logits."""
    match settings.system:
        case "rnn":
            return RnnClassifier(settings, dimensions, feature_count, class_count)
        case "ensemble":
            return EnsembleClassifier(settings, dimensions, class_count)
        case "attention":
            return HierarchicalAttention(dimensions, settings.units, class_count, settings.dropout)
        case _:
            return SentenceCnnClassifier(settings, dimensions, feature_count, class_count)


def create_cpu_autocast(is_enabled: bool = True) -> torch.autocast:
    """Use bfloat16 only if the CPU supports it natively, because emulation is slower than float32."""
    is_supported = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.autocast("cpu", torch.bfloat16, enabled=is_enabled and is_supported)


class RnnClassifier(nn.Module):
    """Corazza et al. 2020."""

    def __init__(self, settings: Settings, dimensions: int, feature_count: int, class_count: int) -> None:
        super().__init__()
        # Torch's recurrent layers have no recurrent dropout, so one mask drops the same inputs at each step.
        self.dropout = nn.Dropout1d(settings.dropout)
        self.rnn = Rnn(dimensions, settings.units, settings.cell, feature_count)
        self.output = nn.Linear(self.rnn.width, class_count)

    def forward(self, vectors: Tensor, lengths: Tensor, features: Tensor) -> Tensor:
        vectors = self.dropout(vectors.transpose(1, 2)).transpose(1, 2)
        logits: Tensor = self.output(self.rnn(vectors, lengths, features))
        return logits


class EnsembleClassifier(nn.Module):
    """Fagni et al. 2019: a bundle's ensemble without the RNN, and with zeros as the screen's logits."""

    def __init__(self, settings: Settings, dimensions: int, class_count: int) -> None:
        super().__init__()
        self.class_count = class_count
        self.dropout = nn.Dropout(settings.dropout)
        self.ensemble = Ensemble(
            dimensions, settings.units, settings.filters, _SCREEN_WIDTH, settings.members, settings.dropout
        )

    def forward(self, vectors: Tensor, lengths: Tensor, features: Tensor) -> Tensor:
        screen_logits = torch.zeros_like(vectors[:, 0, :_SCREEN_WIDTH])
        logits: Tensor = self.ensemble(self.dropout(vectors), lengths, features, screen_logits)
        # The target outputs, which follow the categories', serve as the softmax layer.
        return logits[:, _SCREEN_WIDTH : _SCREEN_WIDTH + self.class_count]


class SentenceCnnClassifier(nn.Module):
    """The HatEval abstract: a CNN over word features, concatenated with a sentence vector."""

    def __init__(self, settings: Settings, dimensions: int, feature_count: int, class_count: int) -> None:
        super().__init__()
        self.cnn = Cnn(dimensions, settings.filters)
        self.output = nn.Sequential(
            nn.Dropout(settings.dropout),
            nn.Linear(settings.filters + feature_count, _HIDDEN_SIZE),
            nn.ReLU(),
            nn.Linear(_HIDDEN_SIZE, class_count),
        )

    def forward(self, vectors: Tensor, lengths: Tensor, features: Tensor) -> Tensor:
        logits: Tensor = self.output(torch.cat([self.cnn(vectors, lengths, features), features], 1))
        return logits
