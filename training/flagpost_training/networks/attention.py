"""The network of Ghosh et al. 2020: BiGRUs with attention over words, then sentences (Yang et al. 2016)."""

import torch
from torch import Tensor, nn

from flagpost_training.networks.masks import build_step_mask, reverse_steps

_HIDDEN_SIZE = 100


class AttentiveGru(nn.Module):
    """A BiGRU with attention pooling over its states."""

    def __init__(self, dimensions: int, units: int) -> None:
        super().__init__()
        self.forward_gru = nn.GRU(dimensions, units, batch_first=True)
        self.backward_gru = nn.GRU(dimensions, units, batch_first=True)
        self.attention = nn.Sequential(
            nn.Linear(2 * units, _HIDDEN_SIZE), nn.Tanh(), nn.Linear(_HIDDEN_SIZE, 1, bias=False)
        )

    def forward(self, vectors: Tensor, lengths: Tensor) -> Tensor:
        backward_states = reverse_steps(self.backward_gru(reverse_steps(vectors, lengths))[0], lengths)
        states = torch.cat([self.forward_gru(vectors)[0], backward_states], 2)
        is_padding = build_step_mask(states, lengths) == 0
        scores: Tensor = self.attention(states).masked_fill(is_padding, -torch.inf)
        return (scores.softmax(1) * states).sum(1)


class HierarchicalAttention(nn.Module):
    """Returns the classes' logits, then the logit of the standard deviation of the annotators' scores."""

    def __init__(self, dimensions: int, units: int, class_count: int, dropout: float) -> None:
        super().__init__()
        self.word_encoder = AttentiveGru(dimensions, units)
        self.sentence_encoder = AttentiveGru(2 * units, units)
        self.dropout = nn.Dropout(dropout)
        self.heads = nn.ModuleList(
            nn.Sequential(
                nn.Linear(2 * units, _HIDDEN_SIZE),
                nn.ReLU(),
                self.dropout,
                nn.Linear(_HIDDEN_SIZE, output_size),
            )
            for output_size in (class_count, 1)
        )

    def forward(self, vectors: Tensor, lengths: Tensor, features: Tensor) -> Tensor:
        """`features` holds the lengths of each post's sentences, padded with zeros."""
        sentence_lengths = features.long()
        is_sentence = sentence_lengths > 0
        post_indices = is_sentence.nonzero()[:, :1]
        starts = (sentence_lengths.cumsum(1) - sentence_lengths)[is_sentence]
        steps = (starts[:, None] + torch.arange(int(sentence_lengths.max()))).clamp(max=vectors.shape[1] - 1)
        sentence_vectors = self.dropout(
            self.word_encoder(vectors[post_indices, steps], sentence_lengths[is_sentence])
        )
        sentence_counts = is_sentence.sum(1)
        sentences = nn.utils.rnn.pad_sequence(
            sentence_vectors.split(sentence_counts.tolist()), batch_first=True
        )
        post_vectors = self.dropout(self.sentence_encoder(sentences, sentence_counts))
        return torch.cat([head(post_vectors) for head in self.heads], 1)
