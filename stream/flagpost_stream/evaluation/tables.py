"""Formats results as tables of text, for the terminal and the HTML report."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from flagpost.metrics import Estimate
from flagpost_stream.evaluation.language_names import get_language_name
from flagpost_stream.evaluation.results import CategoryResults, EvaluationResults
from flagpost_stream.evaluation.sample import NO_VALUE
from flagpost_stream.evaluation.slices import METRIC_TITLES, SliceMetrics
from flagpost_stream.evaluation.thresholds import MetricTargets, OperatingPoint

NOTES = (
    "Ranges are 95% intervals. A dash means that the metric is undefined, as when all posts have the same "
    "label. Suggested thresholds are fitted to this file, so expect slightly lower values on new posts, and "
    "lower precision where abuse is rarer than here."
)
_UNDEFINED = "–"
_MAX_NAME_CHARS = 60
_POST_COUNT_DESCRIPTIONS = {
    "scored": "scored",
    "unsupported_language": "in an unsupported language",
    "empty": "empty",
    "unlabelled": "without a label",
    "rejected": "rejected",
}


class Cell(NamedTuple):
    text: str
    note: str = ""


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[str]
    rows: list[list[Cell]]


def describe_policy(results: EvaluationResults) -> str:
    parts = "policy and the learner's correction are those" if results.has_correction else "policy is that"
    community = f", for the community {results.community}" if results.community else ""
    return f"The {parts} of {results.policy_origin}{community}."


def describe_posts(results: EvaluationResults) -> str:
    counts = (f"{count:,} {_POST_COUNT_DESCRIPTIONS[key]}" for key, count in results.posts.items() if count)
    return f"Posts: {', '.join(counts)}."


def describe_unscored(overall: SliceMetrics) -> str | None:
    if not overall.unscored:
        return None
    return (
        f"Not scored, and so excluded from these metrics: {overall.unscored:,} of the labelled posts, "
        f"including {overall.unscored_positives:,} labelled positive."
    )


def build_quality_tables(results: CategoryResults) -> list[Table]:
    """Returns a table of metrics by language, and one for each group column that has values."""
    languages = {get_language_name(language): metrics for language, metrics in results.languages.items()}
    groups = {column: slices for column, slices in results.groups.items() if set(slices) != {NO_VALUE}}
    return [
        _build_quality_table("By language", "Language", {"All": results.overall} | languages),
        *(_build_quality_table(f"By {column}", "Value", slices) for column, slices in groups.items()),
    ]


def build_threshold_tables(results: CategoryResults, targets: MetricTargets) -> list[Table]:
    """Returns a table of operating points for each language."""
    goal_titles = {
        "current": "In use",
        "best_macro_f1": "Best macro-F1",
        "precision": f"Precision of {targets.precision:g}",
        "recall": f"Recall of {targets.recall:g}",
    }
    return [
        Table(
            f"Thresholds for {get_language_name(language)}",
            ["Goal", "Threshold", "Precision", "Recall", "Macro-F1", "Flagged"],
            [
                [Cell(goal_titles[goal]), *map(Cell, _format_operating_point(point))]
                for goal, point in points.items()
            ],
        )
        for language, points in results.thresholds.items()
    ]


def format_estimate(estimate: Estimate | None) -> Cell:
    if estimate is None:
        return Cell(_UNDEFINED)
    return Cell(f"{estimate.value:.3f}", f"{estimate.low:.2f}–{estimate.high:.2f}")


def _build_quality_table(title: str, first_column: str, slices: Mapping[str, SliceMetrics]) -> Table:
    rows = [
        [
            Cell(_truncate_name(name), f"{metrics.unscored:,} unscored" if metrics.unscored else ""),
            Cell(f"{metrics.scored:,}", f"({metrics.positives:,} pos.)"),
            *(format_estimate(getattr(metrics, metric_name)) for metric_name in METRIC_TITLES),
        ]
        for name, metrics in slices.items()
    ]
    return Table(title, [first_column, "Scored", *METRIC_TITLES.values()], rows)


def _truncate_name(name: str) -> str:
    return name if len(name) <= _MAX_NAME_CHARS else f"{name[: _MAX_NAME_CHARS - 1]}…"


def _format_operating_point(point: OperatingPoint | None) -> list[str]:
    if point is None:
        return ["out of reach", *[_UNDEFINED] * 4]
    return [
        f"{point.threshold:.7g}",
        _UNDEFINED if point.precision is None else f"{point.precision:.3f}",
        f"{point.recall:.3f}",
        f"{point.macro_f1:.3f}",
        f"{point.flagged:.1%}",
    ]
