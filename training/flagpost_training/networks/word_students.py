"""One language's stages that read words: the screen, and the ensemble with its embeddings."""

from collections.abc import Sequence
from typing import NamedTuple, Self, TypedDict

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from flagpost.cascade import MAX_LOGIT
from flagpost.text.embeddings import compute_embedding_rows
from flagpost_training.networks.ensemble import Ensemble
from flagpost_training.networks.screen import Screen, TokenHashes
from flagpost_training.recipe import WordStudentSettings
from flagpost_training.tensors import DEVICE, RaggedTensor, Weights, count_tokens

_MAX_WORDS = 96
_WORD_DROPOUT = 0.02
_SCREEN_NOISE_PROBABILITY = 0.5


class WordEmbeddings(TypedDict):
    words: list[str]
    table: Tensor
    """The rows of `words`, then the n-gram buckets."""


class WordStudentsState(TypedDict):
    embeddings: WordEmbeddings
    screen: Weights
    ensemble: Weights


class TokenTables(NamedTuple):
    hashes: TokenHashes
    word_ids: RaggedTensor
    """By token id."""
    embedding_rows: RaggedTensor
    """By word id."""


class WordStudents(nn.Module):
    def __init__(self, embeddings: WordEmbeddings, screen: Screen, ensemble: Ensemble) -> None:
        super().__init__()
        self.words = embeddings["words"]
        self.table = nn.Parameter(embeddings["table"].float().clone())
        self.screen, self.ensemble = screen, ensemble
        self.to(DEVICE)

    @classmethod
    def from_embeddings(
        cls, embeddings: WordEmbeddings, settings: WordStudentSettings, category_count: int
    ) -> Self:
        ensemble = Ensemble(embeddings["table"].shape[1], settings.units, settings.filters, category_count)
        return cls(embeddings, Screen(settings.screen_buckets, category_count), ensemble)

    @classmethod
    def from_state(cls, state: WordStudentsState) -> Self:
        screen = Screen(*state["screen"]["tokens"].shape)
        screen.load_state_dict(state["screen"])
        return cls(state["embeddings"], screen, Ensemble.from_weights(state["ensemble"])).eval()

    def get_state(self) -> WordStudentsState:
        screen, ensemble = (
            {name: tensor.cpu().clone() for name, tensor in module.state_dict().items()}
            for module in (self.screen, self.ensemble)
        )
        embeddings = WordEmbeddings(words=self.words, table=self.table.detach().cpu())
        return WordStudentsState(embeddings=embeddings, screen=screen, ensemble=ensemble)

    def build_token_tables(self, tokens: Sequence[str], expansions: Sequence[Sequence[str]]) -> TokenTables:
        """`tokens` and `expansions` are indexed by token id."""
        word_ids = {" ": 0}
        rows = [[word_ids.setdefault(word, len(word_ids)) for word in words] for words in expansions]
        word_rows = {word: row for row, word in enumerate(self.words)}
        embedding_rows = compute_embedding_rows(list(word_ids), word_rows, len(self.table) - len(word_rows))
        return TokenTables(
            TokenHashes(tokens), RaggedTensor.from_rows(rows), RaggedTensor.from_ragged(embedding_rows)
        )

    def forward(self, token_ids: Tensor, features: Tensor, tables: TokenTables) -> tuple[Tensor, Tensor]:
        """Return the logits of the screen and of the ensemble, for padded rows of `token_ids`."""
        token_ids = token_ids[:, : int(count_tokens(token_ids).max())].long()
        screen_logits = self.screen(token_ids, tables.hashes)
        word_ids = tables.word_ids.expand_matrix(token_ids, _MAX_WORDS, torch.long)
        lengths = count_tokens(word_ids)
        distinct_ids, inverse = torch.unique(word_ids[:, : int(lengths.max())], return_inverse=True)
        rows = tables.embedding_rows.take_rows(distinct_ids)
        vectors = F.embedding(inverse, F.embedding_bag(rows.values, self.table, rows.starts))
        screen_inputs = screen_logits.detach().clamp(-MAX_LOGIT, MAX_LOGIT)
        if self.training:
            vectors = vectors * (torch.rand(*inverse.shape, 1, device=DEVICE) > _WORD_DROPOUT)
            # The screen fits its training posts better than new ones, so the ensemble must distrust it.
            is_noisy = torch.rand(len(token_ids), 1, device=DEVICE) < _SCREEN_NOISE_PROBABILITY
            screen_inputs = screen_inputs + is_noisy * torch.randn(len(token_ids), 1, device=DEVICE)
        return screen_logits, self.ensemble(vectors, lengths, features, screen_inputs)
