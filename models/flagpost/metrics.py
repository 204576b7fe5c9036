"""Binary classification metrics for one category. An undefined metric is NaN.

A post is predicted positive when its score is at or over the threshold.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flagpost.arrays import Bools

type Doubles = NDArray[np.float64]

_TAIL_PROBABILITY = 0.025
_SCORE_BINS_PER_CLASS = 128


@dataclass(frozen=True)
class ConfusionMatrix:
    """Counts of posts. Each field may be an array, for many thresholds or resamples at once."""

    true_positives: Doubles
    false_positives: Doubles
    false_negatives: Doubles
    true_negatives: Doubles

    @classmethod
    def from_labels(cls, true_labels: ArrayLike, predicted_labels: ArrayLike) -> Self:
        labels, predictions = _validate_columns(true_labels, predicted_labels)
        counts = np.bincount(2 * labels + (predictions != 0), minlength=4).astype(np.float64)
        true_negatives, false_positives, false_negatives, true_positives = map(np.asarray, counts)
        return cls(true_positives, false_positives, false_negatives, true_negatives)

    @property
    def precision(self) -> Doubles:
        return _divide_counts(self.true_positives, self.true_positives + self.false_positives)

    @property
    def recall(self) -> Doubles:
        return _divide_counts(self.true_positives, self.true_positives + self.false_negatives)

    @property
    def false_positive_rate(self) -> Doubles:
        return _divide_counts(self.false_positives, self.false_positives + self.true_negatives)

    @property
    def macro_f1(self) -> Doubles:
        """The mean F1 of the classes that occur among the true or the predicted labels."""
        error_count = self.false_positives + self.false_negatives
        f1_by_class = np.array(
            [
                _divide_counts(2 * correct_count, 2 * correct_count + error_count)
                for correct_count in (self.true_positives, self.true_negatives)
            ]
        )
        return _divide_counts(
            np.nansum(f1_by_class, axis=0), np.isfinite(f1_by_class).sum(axis=0, dtype=np.float64)
        )


def compute_precision(true_labels: ArrayLike, predicted_labels: ArrayLike) -> float:
    return float(ConfusionMatrix.from_labels(true_labels, predicted_labels).precision)


def compute_recall(true_labels: ArrayLike, predicted_labels: ArrayLike) -> float:
    return float(ConfusionMatrix.from_labels(true_labels, predicted_labels).recall)


def compute_macro_f1(true_labels: ArrayLike, predicted_labels: ArrayLike) -> float:
    """Returns the mean of the positive and the negative class's F1.

    >>> round(compute_macro_f1([1, 1, 0, 0], [1, 0, 0, 0]), 3)
    0.733
    """
    return float(ConfusionMatrix.from_labels(true_labels, predicted_labels).macro_f1)


def compute_auc(true_labels: ArrayLike, scores: ArrayLike) -> float:
    """Returns the probability that a positive scores higher than a negative. A tie counts as half.

    >>> compute_auc([1, 1, 0, 0], [0.9, 0.3, 0.4, 0.1])
    0.75
    """
    _, negative_counts, positive_counts = _count_labels_by_score(true_labels, scores)
    return float(_compute_auc_from_counts(negative_counts, positive_counts))


def sweep_thresholds(true_labels: ArrayLike, scores: ArrayLike) -> tuple[Doubles, ConfusionMatrix]:
    """Returns the distinct `scores` in ascending order, and the confusion matrix at each as the threshold."""
    distinct_scores, negative_counts, positive_counts = _count_labels_by_score(true_labels, scores)
    true_positives = positive_counts[::-1].cumsum()[::-1]
    false_positives = negative_counts[::-1].cumsum()[::-1]
    return distinct_scores, ConfusionMatrix(
        true_positives,
        false_positives,
        positive_counts.sum() - true_positives,
        negative_counts.sum() - false_positives,
    )


def find_best_threshold(true_labels: ArrayLike, scores: ArrayLike) -> float:
    """Returns the threshold with the highest macro-F1, among those that flag at least one post.

    >>> find_best_threshold([0, 0, 1, 1], [0.1, 0.2, 0.6, 0.9])
    0.4
    """
    distinct_scores, confusion = sweep_thresholds(true_labels, scores)
    if not len(distinct_scores):
        return np.nan
    return _choose_threshold(distinct_scores, int(confusion.macro_f1.argmax()))


def find_threshold_for_precision(true_labels: ArrayLike, scores: ArrayLike, min_precision: float) -> float:
    """Returns the threshold with the highest recall among those that reach `min_precision`."""
    distinct_scores, confusion = sweep_thresholds(true_labels, scores)
    true_positives = np.where(confusion.precision >= min_precision, confusion.true_positives, 0)
    if not true_positives.any():
        return np.nan
    return _choose_threshold(distinct_scores, np.flatnonzero(true_positives == true_positives.max()).item(-1))


def find_threshold_for_recall(true_labels: ArrayLike, scores: ArrayLike, min_recall: float) -> float:
    """Returns the threshold that flags the fewest posts among those that reach `min_recall`."""
    distinct_scores, confusion = sweep_thresholds(true_labels, scores)
    eligible_indices = np.flatnonzero(confusion.recall >= min_recall)
    return _choose_threshold(distinct_scores, eligible_indices.item(-1)) if len(eligible_indices) else np.nan


@dataclass(frozen=True)
class Estimate:
    """A metric's `value`, with the bounds of its 95% confidence interval."""

    value: float
    low: float
    high: float


def estimate_metrics(
    true_labels: ArrayLike,
    predicted_labels: ArrayLike,
    scores: ArrayLike,
    *,
    resample_count: int = 1000,
    seed: int = 0,
) -> dict[str, Estimate]:
    """Returns `precision`, `recall`, `false_positive_rate`, `macro_f1` and `auc`, with bootstrap intervals.

    Resampling posts is equivalent to one multinomial draw over the cells of a contingency table, so the cost
    of a resample does not grow with the number of posts. The table has a few hundred bins of `scores`, which
    affects only the width of the AUC's interval.
    """
    labels, score_values = _validate_columns(true_labels, scores)
    observed = ConfusionMatrix.from_labels(labels, predicted_labels)
    table = _build_contingency_table(labels, np.asarray(predicted_labels, dtype=bool), score_values)
    is_occupied = table > 0
    resampled_tables = np.zeros((resample_count, *table.shape))
    if len(labels):
        resampled_tables[:, is_occupied] = np.random.default_rng(seed).multinomial(
            len(labels), table[is_occupied] / len(labels), resample_count
        )
    negative_rows, positive_rows = resampled_tables.sum(axis=3).transpose(1, 2, 0)
    (true_negatives, false_positives), (false_negatives, true_positives) = negative_rows, positive_rows
    resampled = ConfusionMatrix(true_positives, false_positives, false_negatives, true_negatives)
    auc = compute_auc(labels, score_values)
    binned_aucs = _compute_auc_from_counts(*resampled_tables.sum(axis=2).swapaxes(0, 1))
    resampled_aucs = binned_aucs + auc - _compute_auc_from_counts(*table.sum(axis=1))
    return {
        "precision": _estimate_proportion(
            observed.precision, resampled.precision, observed.true_positives + observed.false_positives
        ),
        "recall": _estimate_proportion(
            observed.recall, resampled.recall, observed.true_positives + observed.false_negatives
        ),
        "false_positive_rate": _estimate_proportion(
            observed.false_positive_rate,
            resampled.false_positive_rate,
            observed.false_positives + observed.true_negatives,
        ),
        "macro_f1": _estimate_interval(float(observed.macro_f1), resampled.macro_f1),
        "auc": _estimate_interval(auc, resampled_aucs.clip(0, 1)),
    }


def _build_contingency_table(labels: Bools, predictions: Bools, scores: Doubles) -> Doubles:
    """Returns counts of posts by true label, predicted label and score bin."""
    class_scores = [np.sort(scores[labels == label]) for label in (False, True)]
    bin_edges = np.unique(
        np.concatenate([values[:: len(values) // _SCORE_BINS_PER_CLASS + 1] for values in class_scores])
    )
    table = np.zeros((2, 2, len(bin_edges)))
    np.add.at(table, (labels * 1, predictions * 1, np.searchsorted(bin_edges, scores, side="right") - 1), 1)
    return table


def _estimate_interval(value: float, resampled_values: Doubles) -> Estimate:
    finite_values = resampled_values[np.isfinite(resampled_values)]
    if not len(finite_values):
        return Estimate(value, np.nan, np.nan)
    low, high = np.quantile(finite_values, [_TAIL_PROBABILITY, 1 - _TAIL_PROBABILITY])
    return Estimate(value, float(low), float(high))


def _estimate_proportion(value: Doubles, resampled_values: Doubles, sample_size: Doubles) -> Estimate:
    """Uses the exact binomial bound if `value` is 0 or 1, where a bootstrap interval has no width."""
    if value == 1:
        return Estimate(1.0, float(_TAIL_PROBABILITY ** (1 / sample_size)), 1.0)
    if value == 0:
        return Estimate(0.0, 0.0, float(1 - _TAIL_PROBABILITY ** (1 / sample_size)))
    return _estimate_interval(float(value), resampled_values)


def _validate_columns(true_labels: ArrayLike, values: ArrayLike) -> tuple[Bools, Doubles]:
    labels, numbers = np.asarray(true_labels), np.asarray(values, dtype=np.float64)
    if labels.ndim != 1 or labels.shape != numbers.shape:
        raise ValueError(f"expected two columns of one length, not shapes {labels.shape} and {numbers.shape}")
    if ((labels != 0) & (labels != 1)).any() or np.isnan(numbers).any():
        raise ValueError("exclude posts with an unknown label (not 0 or 1) or a NaN score")
    return labels.astype(bool), numbers


def _count_labels_by_score(true_labels: ArrayLike, scores: ArrayLike) -> tuple[Doubles, Doubles, Doubles]:
    """Returns the distinct `scores` in ascending order, with the negative and positive counts at each."""
    labels, score_values = _validate_columns(true_labels, scores)
    distinct_scores, score_indices = np.unique(score_values, return_inverse=True)
    negative_counts, positive_counts = (
        np.bincount(score_indices, mask).astype(np.float64) for mask in (~labels, labels)
    )
    return distinct_scores, negative_counts, positive_counts


def _compute_auc_from_counts(negative_counts: Doubles, positive_counts: Doubles) -> Doubles:
    """The last axis of both arguments is in ascending order of score."""
    lower_negative_counts = negative_counts.cumsum(axis=-1) - negative_counts / 2
    pair_count = positive_counts.sum(axis=-1) * negative_counts.sum(axis=-1)
    return _divide_counts((positive_counts * lower_negative_counts).sum(axis=-1), pair_count)


def _choose_threshold(distinct_scores: Doubles, index: int) -> float:
    """Returns a short decimal that separates the score at `index` from the next lower, in float32 too."""
    score = float(distinct_scores[index])
    lower_score = float(distinct_scores[index - 1]) if index else score - 0.01
    for digit_count in range(2, 8):
        threshold = round((lower_score + score) / 2, digit_count)
        representations = (threshold, float(np.float32(threshold)))
        if threshold * score > 0 and all(lower_score < value <= score for value in representations):
            return threshold
    return score


def _divide_counts(numerator: Doubles, denominator: Doubles) -> Doubles:
    with np.errstate(invalid="ignore"):
        return np.asarray(numerator / denominator, dtype=np.float64)
