"""The feature weights of an online logistic regression on top of the cascade's logit.

A weight is the hyperbolic sine of a dual parameter that AdaGrad updates, as in the hypentropy update of
Ghai, Hazan and Singer. A single label, which may be wrong, therefore changes a weight little, and each
further consistent label changes it more than the previous one.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Hashable

from river import optim

from flagpost.correction import MAX_LOGIT_SHIFT
from flagpost_stream.learning.features import WindowFeatures

HYPENTROPY_SCALE = 0.12
"""A weight grows linearly below this magnitude, and exponentially above it."""
LEARNING_RATE = 1.2
ADAGRAD_EPSILON = 10.0
"""A feature's step size starts to decay when its squared gradients sum to about this."""
SHRINKAGE_THRESHOLD = 0.06
"""Smaller weights are set to zero, so that a few labels change only the features that they share."""
MAX_TOTAL_SCALE = 6.0
"""Caps the sum of a window's feature scales, so that a long post has no more effect than a short one."""
STRONG_WEIGHT = 2.0
"""A weight of this magnitude changes verdicts on its own."""


class ResidualModel:
    """The weights of one language and category, by feature index."""

    def __init__(self) -> None:
        self.weights: dict[int, float] = {}
        self._dual_weights: dict[Hashable, float] = defaultdict(float)
        self._optimiser = optim.AdaGrad(LEARNING_RATE * math.sqrt(ADAGRAD_EPSILON), eps=ADAGRAD_EPSILON)

    def compute_shift(self, windows: list[WindowFeatures]) -> float:
        """Returns the highest sum of weights among `windows`, clipped to `MAX_LOGIT_SHIFT`."""
        if not self.weights:
            return 0
        return min(max(max(map(self._sum_weights, windows), default=0), -MAX_LOGIT_SHIFT), MAX_LOGIT_SHIFT)

    def update_weights(self, windows: list[WindowFeatures], gradient: float) -> list[int]:
        """Takes one step on the highest-scoring window, and returns the feature indices that it updated.

        `gradient` is the derivative of the log loss with respect to the logit.
        """
        if not windows:
            return []
        window = max(windows, key=self._sum_weights) if len(windows) > 1 else windows[0]
        feature_indices: list[int] = window.feature_indices.tolist()
        scales = window.feature_scales.tolist()
        gradient *= min(1, MAX_TOTAL_SCALE / sum(scales))
        gradients: dict[Hashable, float] = {
            index: gradient * scale for index, scale in zip(feature_indices, scales, strict=True)
        }
        self._optimiser.step(self._dual_weights, gradients)
        for index, scale, has_identity_term in zip(
            feature_indices, scales, window.has_identity_term.tolist(), strict=True
        ):
            limit = math.asinh(MAX_LOGIT_SHIFT * scale / HYPENTROPY_SCALE)
            dual_weight = min(max(self._dual_weights[index], -limit), 0 if has_identity_term else limit)
            self._dual_weights[index] = dual_weight
            self.weights[index] = _shrink_weight(HYPENTROPY_SCALE * math.sinh(dual_weight), scale)
        return feature_indices

    def copy_strong_weights(self) -> ResidualModel:
        """Returns a new model with only the weights whose magnitude is at least `STRONG_WEIGHT`."""
        model = ResidualModel()
        model.weights = {
            index: weight for index, weight in self.weights.items() if abs(weight) >= STRONG_WEIGHT
        }
        model._dual_weights.update({index: self._dual_weights[index] for index in model.weights})
        return model

    def get_importance(self, feature_index: int) -> float:
        """Returns the magnitude of the feature's dual weight, which ranks features for pruning."""
        return abs(self._dual_weights.get(feature_index, 0))

    def remove_features(self, feature_indices: Collection[int]) -> None:
        for table in (self.weights, self._dual_weights, self._optimiser.g2):
            for index in feature_indices:
                table.pop(index, None)

    def _sum_weights(self, window: WindowFeatures) -> float:
        return sum(filter(None, map(self.weights.get, window.feature_indices.tolist())))


def _shrink_weight(weight: float, feature_scale: float) -> float:
    """Applies the non-negative garrote, which barely changes large weights and those of rare words."""
    threshold = SHRINKAGE_THRESHOLD * (1 - feature_scale)
    return weight - threshold**2 / weight if abs(weight) > threshold else 0
