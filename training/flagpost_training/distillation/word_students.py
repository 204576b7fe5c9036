"""Distills one language's screen and ensemble from its transfer set."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from flagpost_training.distillation.losses import compute_distillation_loss
from flagpost_training.distillation.transfer_set import TransferSet
from flagpost_training.loop import train_network
from flagpost_training.networks.word_students import TokenTables, WordStudents
from flagpost_training.recipe import WordStudentSettings
from flagpost_training.tensors import DEVICE, count_tokens, sample_indices

_BATCHES_SORTED_TOGETHER = 4


def batch_by_length(lengths: Tensor, indices: Tensor, batch_size: int) -> list[Tensor]:
    """Split `indices` into batches of similar `lengths`, which reduces padding, in random order."""
    groups = torch.arange(len(indices), device=indices.device) // (batch_size * _BATCHES_SORTED_TOGETHER)
    batches = torch.split(
        indices[(groups * (lengths.max() + 1) + lengths[indices]).argsort(stable=True)], batch_size
    )
    return [batches[index] for index in torch.randperm(len(batches)).tolist()]


def distill_word_students(
    students: WordStudents,
    tables: TokenTables,
    transfer_set: TransferSet,
    settings: WordStudentSettings,
    checkpoint_path: Path,
) -> None:
    """Train both networks in one pass. The ensemble reads the screen's logits but does not update it."""
    token_ids, features, soft_targets = (
        tensor.to(DEVICE)
        for tensor in (transfer_set["token_ids"], transfer_set["features"], transfer_set["soft_targets"])
    )

    def compute_loss(indices: Tensor) -> Tensor:
        screen_logits, logits = students(token_ids[indices], features[indices], tables)
        expected, category_count = soft_targets[indices], screen_logits.shape[1]
        ensemble_loss = compute_distillation_loss(
            logits[:, :category_count], logits[:, category_count:], expected
        )
        return compute_distillation_loss(screen_logits, None, expected) + ensemble_loss / settings.batch_size

    screen = students.screen
    ensemble_groups: list[dict[str, Any]] = [
        {"params": students.ensemble.parameters()},
        {"params": [students.table], "lr": settings.embedding_learning_rate},
    ]
    screen_groups: list[dict[str, Any]] = [
        {"params": [screen.tokens, screen.pairs]},
        {"params": [screen.worst, screen.bias], "lr": settings.screen_learning_rate / 4},
    ]
    ensemble_optimizer = torch.optim.AdamW(ensemble_groups, settings.ensemble_learning_rate, fused=True)
    # The initial accumulator keeps a feature that occurs once or twice from taking a full step.
    screen_optimizer = torch.optim.Adagrad(
        screen_groups, settings.screen_learning_rate, initial_accumulator_value=0.3
    )
    indices = sample_indices(settings.epochs * transfer_set["sampling_weights"].to(DEVICE))
    batches = batch_by_length(count_tokens(token_ids), indices, settings.batch_size)
    train_network(
        students,
        [ensemble_optimizer, screen_optimizer],
        batches,
        compute_loss,
        checkpoint_path,
        settings.max_seconds,
    )
