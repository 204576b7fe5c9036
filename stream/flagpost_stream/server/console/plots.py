"""The dashboard's plots, as coordinates in a 100 by 100 viewBox that the template draws in SVG."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from flagpost_stream.store.dashboard import DashboardMetrics, Timeline


class Bar(NamedTuple):
    """One segment of a stacked bar. `language` is None for posts outside the bundle's languages."""

    language: str | None
    x: float
    y: float
    width: float
    height: float
    value: float


@dataclass
class Plot:
    title: str
    subtitle: str
    axis_max: float
    is_percentage: bool = False
    bars: Sequence[Bar] = ()
    lines: Sequence[list[tuple[float, float]]] = ()
    """One polyline for each run of consecutive steps that have a value."""


def build_dashboard_plots(timeline: Timeline, languages: Sequence[str]) -> list[Plot]:
    """Returns the plots of `timeline`. The volume plot has a series for each of `languages`."""
    steps, cumulative = timeline
    backlog_sizes = [step.counters.get("backlog") for step in steps]
    unsupported_rates = [step.unsupported_rate for step in steps]
    precisions = [metrics.precision for metrics in cumulative]
    recalls = [estimate.value if (estimate := metrics.recall) else None for metrics in cumulative]
    return [
        _build_volume_plot(steps, languages),
        _build_line_plot("Backlog", "Items waiting", backlog_sizes, is_percentage=False),
        _build_line_plot("Flag rate", "Of all posts", [step.flag_rate for step in steps]),
        _build_line_plot("Unsupported languages", "Not screened by the model", unsupported_rates),
        _build_line_plot("Precision", "Confirmed share of reviewed flags, by the post's arrival", precisions),
        _build_line_plot("Recall", "Estimated from the audit sample, so far", recalls),
    ]


def _build_volume_plot(steps: Sequence[DashboardMetrics], languages: Sequence[str]) -> Plot:
    axis_max = _compute_axis_max(max(step.sum_counters("posts") for step in steps))
    return Plot("Volume", "Posts screened", axis_max, bars=list(_stack_bars(steps, languages, axis_max)))


def _stack_bars(
    steps: Sequence[DashboardMetrics], languages: Sequence[str], axis_max: float
) -> Iterator[Bar]:
    step_width = 100 / len(steps)
    for index, step in enumerate(steps):
        post_counts: dict[str | None, float] = {language: step[f"posts.{language}"] for language in languages}
        post_counts[None] = step.sum_counters("posts") - sum(post_counts.values())
        y = 100.0
        for language, post_count in post_counts.items():
            if post_count:
                height = 100 * post_count / axis_max
                y -= height
                yield Bar(language, (index + 0.1) * step_width, y, 0.8 * step_width, height, post_count)


def _build_line_plot(
    title: str, subtitle: str, values: Sequence[float | None], is_percentage: bool = True
) -> Plot:
    max_value = max((value for value in values if value is not None), default=0)
    axis_max = (
        min(1, _compute_axis_max(100 * max_value) / 100) if is_percentage else _compute_axis_max(max_value)
    )
    lines = [
        [(100 * (index + 0.5) / len(values), 100 - 100 * (value or 0) / axis_max) for index, value in run]
        for is_missing, run in groupby(enumerate(values), lambda point: point[1] is None)
        if not is_missing
    ]
    return Plot(title, subtitle, axis_max, is_percentage, lines=lines)


def _compute_axis_max(max_value: float) -> float:
    """Rounds `max_value` up so that the axis's maximum and its midpoint have one significant digit.

    >>> [_compute_axis_max(max_value) for max_value in (0, 7, 130, 1000)]
    [2, 8, 200, 1000]
    """
    magnitude: int = 10 ** int(math.log10(max(max_value, 1)))
    candidates = (factor * magnitude for factor in (1, 2, 4, 6, 8, 10))
    return next(candidate for candidate in candidates if candidate >= max(max_value, 2))
