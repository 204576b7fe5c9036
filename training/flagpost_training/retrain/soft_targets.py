"""The soft targets of a retrain: the labels, and otherwise the base bundle's scores."""

from collections.abc import Sequence

import numpy as np

from flagpost.arrays import Floats, sigmoid
from flagpost_training.data.posts import Label
from flagpost_training.export.stage_outputs import Window

_LABEL_WEIGHT = 0.98
"""A confirmed post must be able to pass a threshold of 0.8 or more."""


def compute_soft_targets(windows: Sequence[Window], categories: Sequence[str], base_logits: Floats) -> Floats:
    """Return probabilities that are close to the label where there is one, and otherwise the base's."""
    labels = np.array(
        [[post.labels.get(category, Label(0, 0)) for category in categories] for post, _ in windows],
        np.float32,
    )
    weights = _LABEL_WEIGHT * labels[..., 1]
    soft_targets: Floats = weights * labels[..., 0] + (1 - weights) * sigmoid(base_logits)
    return soft_targets
