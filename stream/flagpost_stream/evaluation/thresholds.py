"""Suggests thresholds, and measures each by applying the policy that a user gets by adopting it."""

from dataclasses import dataclass

import numpy as np

from flagpost import metrics
from flagpost.arrays import Bools, Floats
from flagpost.policy import PolicyResult, apply_policy, resolve_policy
from flagpost_stream.evaluation.sample import UNKNOWN_LABEL, ScoredSample

_THRESHOLD_GRID = [step / 100 for step in range(1, 100)]


@dataclass(frozen=True)
class MetricTargets:
    precision: float
    recall: float


@dataclass(frozen=True)
class OperatingPoint:
    """A threshold and its metrics. The fields are keys of the JSON output."""

    threshold: float
    precision: float | None
    recall: float
    macro_f1: float
    flagged: float
    """The share of the scored posts that get the label."""


class ThresholdSearch:
    """Varies the threshold of `category` in `language`, and keeps the rest of the sample's policy."""

    def __init__(self, sample: ScoredSample, category: str, language: str) -> None:
        self._classifier, self._category, self._language = sample.classifier, category, language
        self._column = sample.classifier.categories.index(category)
        true_labels = sample.true_labels[:, self._column]
        is_in_language = sample.policy_inputs.language_indices == sample.classifier.languages.index(language)
        rows = is_in_language & (true_labels != UNKNOWN_LABEL)
        self._inputs = sample.policy_inputs.select_rows(rows)
        self.true_labels: Bools = true_labels[rows] == 1

    def compute_effective_scores(self) -> Floats:
        """Returns for each post the highest threshold at which it gets the label.

        That is 1 for a post that another category or a blocked term labels at every threshold, and 0 for
        one that is never labelled.
        """
        scores = np.where(self._predict_labels(0.0)[0], self._inputs.scores[:, self._column], 0)
        return np.where(self._predict_labels(1.0)[0], 1, scores)

    def find_operating_points(self, targets: MetricTargets) -> dict[str, OperatingPoint | None]:
        """Returns the current point and the best one for each goal, or None where no threshold reaches it."""
        scores = self.compute_effective_scores()
        best_f1_points = self._measure_thresholds(metrics.find_best_threshold(self.true_labels, scores))
        precision_points = self._measure_thresholds(
            metrics.find_threshold_for_precision(self.true_labels, scores, targets.precision)
        )
        recall_points = self._measure_thresholds(
            metrics.find_threshold_for_recall(self.true_labels, scores, targets.recall)
        )
        # With ignored categories, labels are not monotonic in the threshold, which those searches assume.
        grid_points = (
            self._measure_thresholds(*_THRESHOLD_GRID) if self._classifier.policy.ignored_categories else []
        )
        current_threshold = self._classifier.thresholds[self._language][self._category]
        return {
            "current": next(iter(self._measure_thresholds(current_threshold)), None),
            "best_macro_f1": max(
                best_f1_points + grid_points, key=lambda point: point.macro_f1, default=None
            ),
            "precision": max(
                (
                    point
                    for point in precision_points + grid_points
                    if (point.precision or 0) >= targets.precision
                ),
                key=lambda point: point.recall,
                default=None,
            ),
            "recall": min(
                (point for point in recall_points + grid_points if point.recall >= targets.recall),
                key=lambda point: point.flagged,
                default=None,
            ),
        }

    def _measure_thresholds(self, *thresholds: float) -> list[OperatingPoint]:
        """Skips NaN, and a threshold at which no positive post counts as scored."""
        points = []
        for threshold in thresholds:
            if np.isnan(threshold):
                continue
            labels, is_scored = self._predict_labels(threshold)
            true_labels, predicted_labels = self.true_labels[is_scored], labels[is_scored]
            if true_labels.any():
                confusion = metrics.ConfusionMatrix.from_labels(true_labels, predicted_labels)
                precision = float(confusion.precision) if predicted_labels.any() else None
                recall, macro_f1 = float(confusion.recall), float(confusion.macro_f1)
                points.append(
                    OperatingPoint(threshold, precision, recall, macro_f1, float(predicted_labels.mean()))
                )
        return points

    def _predict_labels(self, threshold: float) -> tuple[Bools, Bools]:
        """Returns which posts get the label at `threshold`, and which count as scored."""
        result = self._apply_threshold(threshold)
        is_scored = ~self._inputs.is_foreign | result.is_flagged_by_model
        return result.labels[:, self._column] & is_scored, is_scored

    def _apply_threshold(self, threshold: float) -> PolicyResult:
        policy, inputs = self._classifier.policy, self._inputs
        overrides = policy.thresholds.get(self._language, {}) | {self._category: threshold}
        policy = policy.model_copy(update={"thresholds": policy.thresholds | {self._language: overrides}})
        return apply_policy(
            resolve_policy(policy, self._classifier.bundle.manifest, ignore_unknown=True),
            inputs.scores,
            inputs.language_indices,
            communities=inputs.communities.tolist() if policy.communities else None,
            has_blocked_term=inputs.has_blocked_term,
            is_foreign=inputs.is_foreign,
        )
