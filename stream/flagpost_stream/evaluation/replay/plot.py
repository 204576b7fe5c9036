"""Plots each model's macro-F1 over the course of a replay."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from flagpost_stream.evaluation.plots import TEXT_COLOUR, style_axes
from flagpost_stream.evaluation.replay.comparison import Comparison

_MODEL_COLOURS = {
    "frozen": TEXT_COLOUR,
    "threshold only": "#e69f00",
    "learner": "#0072b2",
    "learner and retrain": "#009e73",
}
_DRIFT_COLOUR = "#d55e00"
_POINT_COUNT = 200
_MIN_WINDOW_SIZE = 200


def plot_comparison(comparison: Comparison, path: Path) -> None:
    """Writes one panel per evaluated category to `path`, whose suffix selects the format."""
    post_count, categories = comparison.post_count, comparison.evaluated_categories
    window_size = min(max(post_count // 8, _MIN_WINDOW_SIZE), post_count)
    window_ends = np.linspace(window_size, post_count, _POINT_COUNT).astype(int).tolist()
    figure = Figure(figsize=(9, 0.8 + 3 * len(categories)), layout="constrained")
    panels = figure.subplots(len(categories), squeeze=False, sharex=True)[:, 0]
    for category, axes in zip(categories, panels, strict=True):
        for name in comparison.runs:
            scores = [
                comparison.compute_macro_f1(name, category, end - window_size, end) for end in window_ends
            ]
            axes.plot(window_ends, scores, color=_MODEL_COLOURS[name], label=name.capitalize())
        for alarm in comparison.alarms:
            axes.axvline(alarm.post_index, color=_DRIFT_COLOUR, linestyle=":", label="Drift")
        for seq, result in comparison.gate_events:
            if result.outcome == "passed":
                axes.axvline(
                    seq, color=_MODEL_COLOURS["learner and retrain"], linestyle="--", label="Promotion"
                )
        title = f"{category.capitalize()}: macro-F1 over the last {window_size:,} posts"
        axes.set(xlim=(0, post_count), title=title)
        style_axes(axes)
    panels[-1].set_xlabel("Posts")
    handles, titles = panels[0].get_legend_handles_labels()
    legend = dict(zip(titles, handles, strict=True))
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=len(legend), frameon=False)
    figure.savefig(path, dpi=130)
