"""Trains the screen of the `flagpost` system, then the ensemble on the screen's out-of-fold logits."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from flagpost.cascade import MAX_LOGIT
from flagpost.stages.ensemble import compute_post_features
from flagpost.text.embeddings import compute_embedding_rows
from flagpost_training.data.embeddings import train_embeddings
from flagpost_training.distillation.word_students import batch_by_length
from flagpost_training.loop import train_network
from flagpost_training.networks.ensemble import Ensemble
from flagpost_training.networks.screen import Screen, TokenHashes
from flagpost_training.papers.preprocessing import index_words
from flagpost_training.papers.supervised_data import SupervisedData
from flagpost_training.recipe import EmbeddingSettings
from flagpost_training.tensors import DEVICE

_FOLD_COUNT = 4
_BATCH_SIZE = 256
_SCREEN_BUCKETS, _SCREEN_EPOCHS = 1 << 18, 3
_ENSEMBLE_UNITS, _ENSEMBLE_FILTERS, _ENSEMBLE_EPOCHS = 48, 64, 4
_ENSEMBLE_BATCH_WORDS = 2500
_WORD_DROPOUT = 0.05


def fit_and_predict_ensemble(data: SupervisedData, seed: int) -> Tensor:
    """Return the logits of `offensive` and of the targets, for each evaluation post."""
    torch.manual_seed(seed)
    with TemporaryDirectory() as directory:
        screen_logits = _fit_and_predict_screen(data, Path(directory, "screen"))
        return _fit_and_predict_network(data, screen_logits, Path(directory, "ensemble"))


def _fit_and_predict_screen(data: SupervisedData, checkpoint_path: Path) -> Tensor:
    """Return a column of logits for all posts. Those of the training posts are out of fold."""
    # The first row reserves id 0 for the padding.
    tokens, token_ids = index_words([[""], *data.tokens])
    hashes, post_indices = TokenHashes(tokens), torch.arange(len(data.tokens))
    # A screen's columns are independent models: column 0 trains on every fold, and each other excludes one.
    screen = Screen(_SCREEN_BUCKETS, 1 + _FOLD_COUNT).to(DEVICE)
    nn.init.constant_(screen.bias, -2)
    held_out_columns = torch.where(post_indices < data.training_count, 1 + post_indices % _FOLD_COUNT, 0)

    def compute_logits(indices: Tensor) -> Tensor:
        rows = torch.from_numpy(token_ids.take(indices.numpy() + 1).pad_rows())
        logits: Tensor = screen(rows.to(DEVICE), hashes)
        return logits.cpu()

    def compute_loss(indices: Tensor) -> Tensor:
        logits, losses = compute_logits(indices), []
        for column in range(1 + _FOLD_COUNT):
            is_included = held_out_columns[indices] != column
            losses.append(data.compute_loss(logits[is_included, column, None], indices[is_included]))
        return torch.stack(losses).sum()

    optimizers = [
        torch.optim.Adagrad(parameters, learning_rate, initial_accumulator_value=0.1)
        for parameters, learning_rate in (
            ([screen.worst, screen.bias], 0.05),
            ([screen.tokens, screen.pairs], 0.25),
        )
    ]
    batches = [
        batch
        for _ in range(_SCREEN_EPOCHS)
        for batch in torch.split(torch.randperm(data.training_count), _BATCH_SIZE)
    ]
    train_network(screen, optimizers, batches, compute_loss, checkpoint_path)
    with torch.no_grad():
        logits = torch.cat([compute_logits(batch) for batch in torch.split(post_indices, _BATCH_SIZE)])
    return logits.gather(1, held_out_columns[:, None]).clamp(-MAX_LOGIT, MAX_LOGIT)


def _fit_and_predict_network(data: SupervisedData, screen_logits: Tensor, checkpoint_path: Path) -> Tensor:
    frequent_words, initial_table = train_embeddings(data.words[: data.training_count], EmbeddingSettings())
    words, word_ids = index_words(data.words)
    word_rows = {word: row for row, word in enumerate(frequent_words)}
    embedding_rows = compute_embedding_rows(words, word_rows, len(initial_table) - len(word_rows))
    features = torch.from_numpy(compute_post_features(data.texts, data.tokens))
    lengths = torch.from_numpy(word_ids.lengths)
    ensemble = Ensemble(initial_table.shape[1], _ENSEMBLE_UNITS, _ENSEMBLE_FILTERS, category_count=1)
    table = nn.EmbeddingBag.from_pretrained(torch.tensor(initial_table), freeze=False)

    def compute_logits(indices: Tensor) -> Tensor:
        distinct_ids, inverse = np.unique(word_ids.take(indices.numpy()).pad_rows(), return_inverse=True)
        bags = embedding_rows.take(distinct_ids)
        word_vectors = table(torch.from_numpy(bags.values), torch.from_numpy(bags.starts))
        vectors = F.embedding(torch.from_numpy(inverse), word_vectors)
        if ensemble.training:
            vectors = vectors * (torch.rand(*inverse.shape, 1) > _WORD_DROPOUT)
        logits: Tensor = ensemble(vectors, lengths[indices], features[indices], screen_logits[indices])
        return logits

    batch_size = max(1, round(_ENSEMBLE_BATCH_WORDS / word_ids.lengths[: data.training_count].mean()))
    batches = [
        batch
        for _ in range(_ENSEMBLE_EPOCHS)
        for batch in batch_by_length(lengths, torch.randperm(data.training_count), batch_size)
    ]
    groups: list[dict[str, Any]] = [
        {"params": ensemble.parameters(), "lr": 4e-3},
        {"params": table.parameters(), "lr": 1e-2},
    ]
    train_network(
        nn.ModuleList([ensemble, table]),
        [torch.optim.AdamW(groups, fused=True)],
        batches,
        lambda indices: data.compute_loss(compute_logits(indices), indices) / 100,
        checkpoint_path,
    )
    with torch.no_grad():
        evaluation_indices = torch.arange(data.training_count, len(lengths))
        return torch.cat([compute_logits(batch) for batch in torch.split(evaluation_indices, _BATCH_SIZE)])
