"""The results of an evaluation. The dataclasses' fields are the keys of the JSON output."""

from collections.abc import Mapping
from dataclasses import dataclass

from flagpost.names import STATUSES
from flagpost_stream.evaluation.labelled_file import check_label_columns
from flagpost_stream.evaluation.mistakes import Mistake
from flagpost_stream.evaluation.sample import ScoredSample
from flagpost_stream.evaluation.slices import (
    Predictions,
    SliceMetrics,
    compute_slice_metrics,
    split_by_column,
    split_by_language,
)
from flagpost_stream.evaluation.thresholds import MetricTargets, OperatingPoint, ThresholdSearch


@dataclass(frozen=True)
class CategoryResults:
    overall: SliceMetrics
    languages: dict[str, SliceMetrics]
    groups: dict[str, dict[str, SliceMetrics]]
    thresholds: dict[str, dict[str, OperatingPoint | None]]
    worst_false_alarms: list[Mistake]
    worst_misses: list[Mistake]


@dataclass(frozen=True)
class EvaluationResults:
    file: str
    model: str
    effort: str
    policy_origin: str
    has_correction: bool
    community: str | None
    posts: dict[str, int]
    """Counts every record of the file once: under its status, `unlabelled` or `rejected`."""
    wanted: MetricTargets
    heads: dict[str, CategoryResults]
    """By category: those that the bundle has and the file labels."""


def compute_results(
    sample: ScoredSample,
    targets: MetricTargets,
    *,
    file_name: str,
    policy_origin: str,
    community: str | None,
    rejected_count: int,
    label_columns: Mapping[str, str],
) -> EvaluationResults:
    """Measures every labelled category. Raises if a column in `label_columns` has no label."""
    classifier = sample.classifier
    categories = [
        name for name in classifier.categories if Predictions.from_sample(sample, name).labelled_count
    ]
    check_label_columns(label_columns, categories)
    status_counts = {
        str(status): int((sample.statuses == index).sum()) for index, status in enumerate(STATUSES)
    }
    return EvaluationResults(
        file=file_name,
        model=classifier.version,
        effort=classifier.effort,
        policy_origin=policy_origin,
        has_correction=classifier.correction is not None,
        community=community,
        posts=status_counts | {"unlabelled": sample.unlabelled_count, "rejected": rejected_count},
        wanted=targets,
        heads={category: _compute_category_results(sample, category, targets) for category in categories},
    )


def _compute_category_results(sample: ScoredSample, category: str, targets: MetricTargets) -> CategoryResults:
    languages = split_by_language(sample, category)
    return CategoryResults(
        overall=compute_slice_metrics(Predictions.from_sample(sample, category)),
        languages={
            language: compute_slice_metrics(predictions) for language, predictions in languages.items()
        },
        groups={
            column: {
                value: compute_slice_metrics(predictions)
                for value, predictions in split_by_column(sample, category, column).items()
            }
            for column in sample.groups
        },
        thresholds={
            language: ThresholdSearch(sample, category, language).find_operating_points(targets)
            for language, predictions in languages.items()
            if predictions.has_both_classes
        },
        worst_false_alarms=sample.mistakes.false_positives[category],
        worst_misses=sample.mistakes.false_negatives[category],
    )
