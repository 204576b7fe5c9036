"""Decision thresholds and the targets' bias, from development posts."""

from itertools import product

import numpy as np
from scipy.special import expit, logit
from sklearn.metrics import f1_score

from flagpost.arrays import Bools, Floats, Ints
from flagpost.metrics import ConfusionMatrix, compute_macro_f1
from flagpost.names import TARGETS

PRIOR_EXPONENTS = (0.0, 0.25, 0.5, 0.75, 1.0)
"""How far rare classes may be lifted towards equal priors."""

_BANDWIDTH = 0.35
"""In logits. Development sets have few positives, so a post near a threshold counts partly on each side."""


def sweep_smoothly(
    true_labels: Bools, logits: Floats, thresholds: Floats, weights: Floats | None = None
) -> ConfusionMatrix:
    """Return the expected confusion matrix at each of `thresholds`, which are probabilities."""
    predictions = expit((logits[:, None] - logit(thresholds)) / _BANDWIDTH)
    positives, negatives = (
        mask * (1.0 if weights is None else weights) for mask in (true_labels, ~true_labels)
    )
    return ConfusionMatrix(
        positives @ predictions,
        negatives @ predictions,
        positives @ (1 - predictions),
        negatives @ (1 - predictions),
    )


def choose_threshold(
    true_labels: Bools, logits: Floats, weights: Floats | None = None, miss_cost: float = 1
) -> float:
    """Return the threshold with the best F-score, in which each post counts by its entry in `weights`.

    A false negative costs `miss_cost` times as much as a false positive.
    """
    thresholds = np.arange(0.2, 0.86, 0.01).round(2)
    confusion = sweep_smoothly(true_labels, logits, thresholds, weights)
    errors = (confusion.false_positives + miss_cost * confusion.false_negatives) / (1 + miss_cost)
    return float(thresholds[(confusion.true_positives / (confusion.true_positives + errors)).argmax()])


def choose_target_bias(true_targets: Ints, logits: Floats) -> tuple[float, float, float, float]:
    """Lift rare targets towards equal priors, as far as that raises macro-F1 at OLID's levels B and C."""
    rarity = -np.log((np.bincount(true_targets, minlength=len(TARGETS)) + 1) / len(true_targets))
    untargeted = TARGETS.index("untargeted")
    is_targeted = true_targets != untargeted

    def compute_f1(bias: Floats) -> float:
        predicted, expected = (logits + bias).argmax(1), true_targets[is_targeted]
        level_c = f1_score(expected, predicted[is_targeted], labels=np.unique(expected), average="macro")
        return compute_macro_f1(is_targeted, predicted != untargeted) + float(level_c)

    is_untargeted_column = np.arange(len(TARGETS)) == untargeted
    biases = (rarity * np.where(is_untargeted_column, *pair) for pair in product(PRIOR_EXPONENTS, repeat=2))
    individual, group, other, nobody = max(biases, key=compute_f1).round(3).tolist()
    return individual, group, other, nobody
