"""Distills the encoder with early exits from the transfer sets."""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from flagpost_training.distillation.batching import Bucket, build_batches, map_buckets
from flagpost_training.distillation.dataset import PostDataset
from flagpost_training.distillation.losses import (
    TOKENS_PER_POST,
    compute_continuation_loss,
    compute_distillation_loss,
    compute_marginal_logits,
)
from flagpost_training.distillation.transfer_set import TransferSet
from flagpost_training.loop import train_network
from flagpost_training.networks.encoder import Encoder
from flagpost_training.recipe import EncoderSettings
from flagpost_training.tensors import DEVICE, sample_indices

_MAX_EMBEDDING_SIZE = 96
_EARLY_EXIT_WEIGHT, _EMBEDDING_WEIGHT = 0.5, 0.4


def compute_embedding_targets(encoder: Encoder, subword_ids: Tensor) -> Tensor:
    """Return the principal components of `encoder`'s sentence embeddings."""
    encoder = deepcopy(encoder)
    encoder.prepare_for_inference()

    def embed_bucket(inputs: Tensor) -> Tensor:
        return encoder.pool_hidden_states([inputs])[-1]

    sample_ids = subword_ids[torch.randperm(len(subword_ids), device=DEVICE)[:100_000]]
    sample = map_buckets(embed_bucket, sample_ids, encoder.hidden_size, "principal components")
    mean = sample.mean(0)
    components = torch.linalg.eigh(sample.T.cov().cpu()).eigenvectors[:, -_MAX_EMBEDDING_SIZE:].to(DEVICE)
    return map_buckets(
        lambda inputs: (embed_bucket(inputs) - mean) @ components,
        subword_ids,
        components.shape[1],
        "embeddings",
    )


def distill_encoder(
    student: Encoder,
    datasets: Sequence[PostDataset],
    transfer_sets: Sequence[TransferSet],
    settings: EncoderSettings,
    checkpoint_path: Path,
) -> None:
    """Fit every exit to the soft targets.

    Each exit also predicts the initial sentence embedding, which keeps features for new categories.
    """
    subword_ids = torch.cat(
        [
            dataset.encode_subwords(rows["token_ids"].to(DEVICE))
            for dataset, rows in zip(datasets, transfer_sets, strict=True)
        ]
    )
    soft_targets = torch.cat([rows["soft_targets"] for rows in transfer_sets]).to(DEVICE)
    sampling_weights = torch.cat([rows["sampling_weights"] for rows in transfer_sets]).to(DEVICE)
    embedding_targets = compute_embedding_targets(student, subword_ids)
    projections = nn.ModuleList(
        nn.Linear(student.hidden_size, embedding_targets.shape[1], device=DEVICE) for _ in student.exit_layers
    )
    exit_weights = [*[_EARLY_EXIT_WEIGHT] * (len(projections) - 1), 1.0]

    def compute_loss(batch: Sequence[Bucket]) -> Tensor:
        indices = torch.cat([bucket.indices for bucket in batch])
        expected, expected_embeddings = soft_targets[indices], embedding_targets[indices]
        pooled = student.pool_hidden_states([bucket.gather_inputs(subword_ids) for bucket in batch])
        outputs = student.apply_heads(pooled)
        loss = compute_continuation_loss(outputs)
        for (category_logits, target_logits, _), states, projection, weight in zip(
            outputs, pooled, projections, exit_weights, strict=True
        ):
            embedding_loss = (1 - F.cosine_similarity(projection(states), expected_embeddings)).sum()
            distillation_loss = compute_distillation_loss(
                compute_marginal_logits(category_logits), target_logits, expected
            )
            loss = loss + weight * (distillation_loss + _EMBEDDING_WEIGHT * embedding_loss)
        return loss * TOKENS_PER_POST / settings.batch_tokens

    rate_scales = ((student.token_embeddings, 2.5), (student.layers, 1), (student.heads, 5), (projections, 5))
    groups = [
        {"params": module.parameters(), "lr": scale * settings.learning_rate} for module, scale in rate_scales
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98), eps=1e-6, fused=True)
    batches = build_batches(
        subword_ids, sample_indices(settings.epochs * sampling_weights), settings.batch_tokens
    )
    train_network(
        nn.ModuleList([student, projections]),
        [optimizer],
        batches,
        compute_loss,
        checkpoint_path,
        settings.max_seconds,
    )
