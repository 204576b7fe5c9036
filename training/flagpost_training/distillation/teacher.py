"""Fine-tunes the teacher on the corpora's labels."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from flagpost_training.distillation.batching import Bucket, build_batches
from flagpost_training.distillation.dataset import PostDataset
from flagpost_training.distillation.losses import (
    TOKENS_PER_POST,
    compute_continuation_loss,
    compute_distillation_loss,
    compute_marginal_logits,
)
from flagpost_training.distillation.transfer_set import sample_context_posts
from flagpost_training.loop import train_network
from flagpost_training.networks.encoder import Encoder, compute_probabilities
from flagpost_training.recipe import TeacherSettings
from flagpost_training.tensors import DEVICE, sample_indices

_EARLY_EXIT_WEIGHT = 0.3


class LabelledRows(NamedTuple):
    subword_ids: Tensor
    labels: Tensor
    label_weights: Tensor
    targets: Tensor
    bias_indices: Tensor
    """The row of the corpus's logit bias. Row 0, that of the reference corpora, stays zero."""


def sample_labelled_rows(
    dataset: PostDataset, settings: TeacherSettings, first_bias_index: int
) -> LabelledRows:
    """Draw each post its corpus's number of epochs, and add posts with benign context."""
    indices = sample_indices(settings.epoch_scale * dataset.map_corpora(lambda corpus: corpus.epochs))
    token_ids, indices = dataset.token_ids[indices], dataset.original_indices[indices]
    is_benign = dataset.is_reference & (dataset.label_weights[:, 0] > 0) & (dataset.labels[:, 0] == 0)
    context_count = int(settings.context_fraction * len(indices))
    context_ids, rows = sample_context_posts(
        dataset, token_ids, dataset.labels[indices], is_benign, context_count
    )
    indices = torch.cat([indices, indices[rows]])
    return LabelledRows(
        dataset.encode_subwords(torch.cat([token_ids, context_ids])),
        dataset.labels[indices].clamp(0.001, 0.99),
        dataset.label_weights[indices],
        dataset.targets[indices],
        (first_bias_index + dataset.corpus_indices[indices]) * ~dataset.is_reference[indices],
    )


def fine_tune_teacher(
    teacher: Encoder, datasets: Sequence[PostDataset], settings: TeacherSettings, checkpoint_path: Path
) -> None:
    """Fit the last exit to the labels, and distill it into any earlier exits.

    Corpora define abuse differently, so each that is not a reference corpus learns its own logit bias.
    """
    parts, bias_count = [], 1
    for dataset in datasets:
        parts.append(sample_labelled_rows(dataset, settings, bias_count))
        bias_count += len(dataset.corpora)
    rows = LabelledRows(*map(torch.cat, zip(*parts, strict=True)))
    corpus_bias = nn.Embedding.from_pretrained(  # type: ignore[no-untyped-call]
        torch.zeros(bias_count, rows.labels.shape[1], device=DEVICE), freeze=False, padding_idx=0
    )

    def compute_loss(batch: Sequence[Bucket]) -> Tensor:
        indices = torch.cat([bucket.indices for bucket in batch])
        outputs = teacher([bucket.gather_inputs(rows.subword_ids) for bucket in batch], settings.dropout)
        category_logits, target_logits, _ = outputs[-1]
        logits = compute_marginal_logits(category_logits + corpus_bias(rows.bias_indices[indices]))
        loss = F.binary_cross_entropy_with_logits(
            logits, rows.labels[indices], rows.label_weights[indices], reduction="sum"
        )
        loss = loss + 0.5 * F.cross_entropy(
            target_logits, rows.targets[indices], ignore_index=-1, reduction="sum"
        )
        soft_targets = torch.cat(
            [compute_probabilities(category_logits), target_logits.softmax(1)], 1
        ).detach()
        for early_logits, early_target_logits, _ in outputs[:-1]:
            early_loss = compute_distillation_loss(
                compute_marginal_logits(early_logits), early_target_logits, soft_targets
            )
            loss = loss + _EARLY_EXIT_WEIGHT * early_loss
        return (loss + compute_continuation_loss(outputs)) * TOKENS_PER_POST / settings.batch_tokens

    # A step on labels alone would move the few subwords that it sees away from all the others.
    teacher.token_embeddings.requires_grad_(False)
    rate = settings.learning_rate
    groups: list[dict[str, Any]] = [
        {"params": layer.parameters(), "lr": rate * settings.layer_decay**depth}
        for depth, layer in enumerate(reversed(teacher.layers))
    ]
    groups += [
        {"params": teacher.heads.parameters(), "lr": 10 * rate},
        {"params": corpus_bias.parameters(), "lr": 5e-3},
    ]
    is_useful = (rows.label_weights.sum(1) > 0) | (len(teacher.exit_layers) > 1)
    indices = sample_indices(is_useful.float())
    batches = build_batches(rows.subword_ids, indices, settings.batch_tokens)
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98), eps=1e-6, fused=True)
    train_network(
        nn.ModuleList([teacher, corpus_bias]),
        [optimizer],
        batches,
        compute_loss,
        checkpoint_path,
        settings.max_seconds,
    )
