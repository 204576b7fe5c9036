"""The transfer set: one language's real and augmented posts, with the teacher's soft targets."""

from collections.abc import Callable
from functools import partial
from typing import TypedDict

import torch
from torch import Tensor
from torch.nn import functional as F

from flagpost_training.distillation import splicing
from flagpost_training.distillation.batching import predict_soft_targets
from flagpost_training.distillation.dataset import PostDataset
from flagpost_training.distillation.substitution import MaskedLanguageModel, NeighborSubstitution
from flagpost_training.networks.encoder import Encoder
from flagpost_training.networks.word_students import WordEmbeddings
from flagpost_training.recipe import AugmentationSettings
from flagpost_training.tensors import count_tokens, sample_with_replacement

type Transform = Callable[[Tensor, Tensor], Tensor]

_REFERENCE_LABEL_SHARE = 0.3
_MAX_BENIGN_PROBABILITY = 0.03
_REAL_POST_WEIGHT = 2.0


class TransferSet(TypedDict):
    token_ids: Tensor
    features: Tensor
    soft_targets: Tensor
    """The probabilities of the categories, then of the targets."""
    sampling_weights: Tensor
    """How often a student sees each row per epoch."""


def compute_abuse_weights(probabilities: Tensor) -> Tensor:
    """Return sampling weights with a mean of 1, which favor abusive posts and rare categories most."""
    weights = (probabilities / (probabilities.mean(0) + 1e-3) ** 0.6).sum(1) ** 0.8 + 1e-6
    return weights / weights.mean()


def sample_context_posts(
    dataset: PostDataset, token_ids: Tensor, probabilities: Tensor, is_benign: Tensor, count: int
) -> tuple[Tensor, Tensor]:
    """Join `count` rows of `token_ids` with benign posts. Return (token_ids, source_rows)."""
    post_weights = ((count_tokens(token_ids) < 45) + 1e-6) * (0.5 + compute_abuse_weights(probabilities))
    # The favored corpora cover game and work vocabulary, which would otherwise lower a threat's score.
    context_weights = dataset.map_corpora(lambda corpus: corpus.augmentation_weight**2) * dataset.is_original
    context_weights = context_weights * (dataset.lengths < 35) * is_benign + 1e-12
    rows = sample_with_replacement(post_weights, count if is_benign.any() else 0)
    return splicing.add_benign_context(token_ids[rows], dataset.token_ids, context_weights), rows


def _augment_posts(
    dataset: PostDataset, probabilities: Tensor, transforms: dict[Transform, float], count: int
) -> tuple[Tensor, Tensor]:
    """Return (token_ids, source_indices). A transform may change the labels, so none are returned."""
    weights = dataset.map_corpora(lambda corpus: corpus.augmentation_weight) * dataset.is_original
    weights = weights * (dataset.lengths / 24).clamp_min(1) ** -1.5
    weights = F.normalize(weights, 1, 0) + F.normalize(weights * compute_abuse_weights(probabilities), 1, 0)
    token_ids, source_indices = [], []
    for transform, share in transforms.items():
        row_count = max(1, int(count * share / sum(transforms.values())))
        first, second = (sample_with_replacement(weights, row_count) for _ in range(2))
        token_ids.append(transform(dataset.token_ids[first], dataset.token_ids[second]))
        source_indices.append(first)
    return torch.cat(token_ids), torch.cat(source_indices)


def build_transfer_set(
    dataset: PostDataset,
    teacher: Encoder,
    embeddings: WordEmbeddings,
    language_model: MaskedLanguageModel | None,
    settings: AugmentationSettings,
) -> TransferSet:
    category_count = dataset.labels.shape[1]
    original_ids = dataset.token_ids[dataset.is_original]
    # A perturbed copy takes the soft targets of its original.
    original_rows = (dataset.is_original.cumsum(0) - 1)[dataset.original_indices]
    real_targets = predict_soft_targets(teacher, dataset.encode_subwords(original_ids))[original_rows]
    label_shares = _REFERENCE_LABEL_SHARE * dataset.label_weights * dataset.is_reference[:, None]
    real_targets[:, :category_count].lerp_(dataset.labels, label_shares)
    real_targets = real_targets[dataset.original_indices]

    transforms: dict[Transform, float] = {
        NeighborSubstitution(dataset, embeddings): 0.22,
        splicing.replace_span: 0.24,
        splicing.replace_suffix: 0.12,
        splicing.crop_span: 0.1,
    }
    if language_model:
        replace_tokens = partial(language_model.replace_tokens, dataset)
        transforms[lambda first, _: replace_tokens(first)] = 0.32
    augmented_ids, sources = _augment_posts(
        dataset, real_targets[:, :category_count], transforms, settings.posts
    )
    token_ids = torch.cat([dataset.token_ids, augmented_ids])
    soft_targets = torch.cat(
        [real_targets, predict_soft_targets(teacher, dataset.encode_subwords(augmented_ids))]
    )
    features = torch.cat([dataset.features, dataset.features[sources]])

    is_benign = real_targets[:, 0] < _MAX_BENIGN_PROBABILITY
    # Context is added to real posts as often as to augmented ones, however many of those there are.
    candidates = torch.cat([torch.arange(len(dataset)), torch.randint(len(token_ids), (len(dataset),))]).to(
        token_ids.device
    )
    context_ids, rows = sample_context_posts(
        dataset,
        token_ids[candidates],
        soft_targets[candidates, :category_count],
        is_benign,
        settings.context_posts,
    )
    rows = candidates[rows]
    soft_targets = torch.cat([soft_targets, soft_targets[rows]])
    real_weights = torch.where(dataset.is_original, _REAL_POST_WEIGHT * (1 + dataset.is_reference), 1.0)
    weights = F.pad(real_weights, (0, len(soft_targets) - len(dataset)), value=1.0)
    weights = weights * (1 + 2 * soft_targets[:, 0] * (1 - soft_targets[:, 0]))
    return TransferSet(
        token_ids=torch.cat([token_ids, context_ids]),
        features=torch.cat([features, features[rows]]),
        soft_targets=soft_targets.clamp(0, 1),
        sampling_weights=weights / weights.mean(),
    )
