"""The losses of distillation. Each is summed over the batch."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from flagpost.names import TARGETS
from flagpost_training.networks.encoder import compute_probabilities

TOKENS_PER_POST = 30
"""Divides a batch's token budget into a constant, so that a post's weight does not depend on its length."""

_LOGIT_WEIGHT, _TARGET_WEIGHT = 0.03, 0.3


def compute_marginal_logits(conditional_logits: Tensor) -> Tensor:
    return compute_probabilities(conditional_logits).clamp(1e-7, 1 - 1e-6).logit()


def compute_distillation_loss(
    category_logits: Tensor, target_logits: Tensor | None, soft_targets: Tensor
) -> Tensor:
    """Cross-entropy, in which `offensive` counts twice, plus a term that preserves the order of low scores.

    `soft_targets` has the probabilities of the categories, then of the targets.
    """
    expected, expected_targets = soft_targets[:, : -len(TARGETS)], soft_targets[:, -len(TARGETS) :]
    entropy = F.binary_cross_entropy_with_logits(category_logits, expected, reduction="none")
    logit_loss = F.smooth_l1_loss(category_logits, expected.logit(3e-4), reduction="sum")
    loss = entropy.sum() + entropy[:, 0].sum() + _LOGIT_WEIGHT * logit_loss
    if target_logits is None:
        return loss
    target_loss = F.cross_entropy(target_logits, expected_targets, reduction="none") * expected[:, 0]
    return loss + _TARGET_WEIGHT * target_loss.sum()


def compute_continuation_loss(outputs: Sequence[Sequence[Tensor]]) -> Tensor:
    """Train each early exit to predict how far its probabilities are from those of the last exit."""
    *early, final = (compute_probabilities(category_logits.detach()) for category_logits, _, _ in outputs)
    loss = torch.zeros((), device=final.device)
    for probabilities, (_, _, continuation_logit) in zip(early, outputs[:-1], strict=True):
        disagreement = ((probabilities - final).abs().amax(1, keepdim=True) * 4 - 0.5).clamp(0, 1)
        loss = loss + F.binary_cross_entropy_with_logits(continuation_logit, disagreement, reduction="sum")
    return 0.3 * loss
