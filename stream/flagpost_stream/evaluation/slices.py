"""One category's metrics on a slice of the sample: all of it, a language or a group."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from flagpost.arrays import Bools, Floats, Ints
from flagpost.metrics import ConfusionMatrix, Estimate, estimate_metrics
from flagpost_stream.evaluation.sample import UNKNOWN_LABEL, ScoredSample

MAX_GROUPS = 60
"""The smallest groups of a column with more values than this are merged."""

METRIC_TITLES = {
    "precision": "Precision",
    "recall": "Recall",
    "false_positive_rate": "False pos. rate",
    "macro_f1": "Macro-F1",
    "auc": "AUC",
}


@dataclass(frozen=True)
class Predictions:
    """The scored posts that have a label for one category, and counts of the unscored ones."""

    true_labels: Bools
    predicted_labels: Bools
    scores: Floats
    unscored_count: int
    unscored_positive_count: int

    @classmethod
    def from_sample(cls, sample: ScoredSample, category: str, rows: Ints | slice = slice(None)) -> Self:
        cells = rows, sample.classifier.categories.index(category)
        true_labels, scores = sample.true_labels[cells], sample.scores[cells]
        is_unscored = (true_labels != UNKNOWN_LABEL) & np.isnan(scores)
        is_scored = (true_labels != UNKNOWN_LABEL) & ~is_unscored
        return cls(
            true_labels[is_scored] == 1,
            sample.predicted_labels[cells][is_scored],
            scores[is_scored],
            int(is_unscored.sum()),
            int(true_labels[is_unscored].sum()),
        )

    @property
    def labelled_count(self) -> int:
        return len(self.true_labels) + self.unscored_count

    @property
    def has_both_classes(self) -> bool:
        return bool(self.true_labels.any() and not self.true_labels.all())


@dataclass(frozen=True)
class SliceMetrics:
    """The fields are keys of the JSON output. A metric is None where it is undefined or misleading."""

    scored: int
    positives: int
    unscored: int
    unscored_positives: int
    false_alarms: int
    misses: int
    precision: Estimate | None
    recall: Estimate | None
    false_positive_rate: Estimate | None
    macro_f1: Estimate | None
    auc: Estimate | None


def compute_slice_metrics(predictions: Predictions) -> SliceMetrics:
    confusion = ConfusionMatrix.from_labels(predictions.true_labels, predictions.predicted_labels)
    estimates = estimate_metrics(predictions.true_labels, predictions.predicted_labels, predictions.scores)
    # With one class, precision is 0 or 1 whatever the classifier does, and macro-F1 is as misleading.
    reported_names = METRIC_TITLES if predictions.has_both_classes else ("recall", "false_positive_rate")
    return SliceMetrics(
        scored=len(predictions.true_labels),
        positives=int(predictions.true_labels.sum()),
        unscored=predictions.unscored_count,
        unscored_positives=predictions.unscored_positive_count,
        false_alarms=int(confusion.false_positives),
        misses=int(confusion.false_negatives),
        **{
            name: estimate if name in reported_names and np.isfinite(estimate.value) else None
            for name, estimate in estimates.items()
        },
    )


def split_by_language(sample: ScoredSample, category: str) -> dict[str, Predictions]:
    """Splits by the language that each post was scored in, because that language's threshold applied."""
    slices = {
        language: Predictions.from_sample(sample, category, np.flatnonzero(sample.language_indices == index))
        for index, language in enumerate(sample.classifier.languages)
    }
    return {language: predictions for language, predictions in slices.items() if len(predictions.true_labels)}


def split_by_column(sample: ScoredSample, category: str, column: str) -> dict[str, Predictions]:
    """Splits by the values of `column`, the largest group first."""
    groups = sorted(sample.groups[column].items(), key=lambda group: (-len(group[1]), group[0]))
    if len(groups) > MAX_GROUPS:
        smallest_groups = groups[MAX_GROUPS - 1 :]
        merged_rows = sorted({row for _, rows in smallest_groups for row in rows})
        groups[MAX_GROUPS - 1 :] = [(f"({len(smallest_groups):,} other values)", merged_rows)]
    slices = {value: Predictions.from_sample(sample, category, np.array(rows)) for value, rows in groups}
    return {value: predictions for value, predictions in slices.items() if predictions.labelled_count}
