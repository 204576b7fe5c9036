"""Draws the report's plots as SVG."""

import io
from collections.abc import Iterator
from itertools import cycle

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from flagpost.metrics import ConfusionMatrix, sweep_thresholds
from flagpost_stream.evaluation.language_names import get_language_name
from flagpost_stream.evaluation.sample import ScoredSample
from flagpost_stream.evaluation.slices import Predictions, split_by_language
from flagpost_stream.evaluation.thresholds import ThresholdSearch

TEXT_COLOUR = "#57606a"

_GRID_COLOUR = "#e4e7eb"
# Okabe and Ito's palette, which colour-blind readers can distinguish.
_LANGUAGE_COLOURS = ("#0072b2", "#009e73", "#d55e00", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_MAX_CURVE_POINTS = 500
_CALIBRATION_BIN_COUNT = 10


def plot_precision_recall(sample: ScoredSample, category: str) -> bytes:
    figure, axes = _create_unit_axes("Recall", "Precision")
    for language, predictions, colour in _iterate_languages(sample, category):
        search = ThresholdSearch(sample, category, language)
        _, curve = sweep_thresholds(search.true_labels, search.compute_effective_scores())
        step = len(curve.true_positives) // _MAX_CURVE_POINTS + 1
        axes.plot(
            curve.recall[::step], curve.precision[::step], color=colour, label=get_language_name(language)
        )
        current = ConfusionMatrix.from_labels(predictions.true_labels, predictions.predicted_labels)
        axes.plot(current.recall, current.precision, "o", color=colour, markersize=9, markeredgecolor="white")
    axes.legend(loc="lower left", frameon=False)
    return _render_svg(figure)


def plot_calibration(sample: ScoredSample, category: str) -> bytes:
    figure, axes = _create_unit_axes("Mean score", "Share labelled positive")
    axes.plot([0, 1], [0, 1], color=TEXT_COLOUR, linestyle=":", linewidth=1)
    for language, predictions, colour in _iterate_languages(sample, category):
        bins = np.minimum(
            (predictions.scores * _CALIBRATION_BIN_COUNT).astype(int), _CALIBRATION_BIN_COUNT - 1
        )
        counts = np.bincount(bins)
        mean_scores, positive_shares = (
            np.bincount(bins, values)[counts > 0] / counts[counts > 0]
            for values in (predictions.scores, predictions.true_labels)
        )
        axes.plot(mean_scores, positive_shares, color=colour, label=get_language_name(language))
        marker_sizes = 8 + 120 * counts[counts > 0] / counts.max()
        axes.scatter(mean_scores, positive_shares, marker_sizes, color=colour, zorder=3)
    axes.legend(loc="lower right", frameon=False)
    return _render_svg(figure)


def style_axes(axes: Axes) -> None:
    axes.set_axisbelow(True)
    axes.grid(color=_GRID_COLOUR)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0, labelcolor=TEXT_COLOUR)


def _iterate_languages(sample: ScoredSample, category: str) -> Iterator[tuple[str, Predictions, str]]:
    """Yields each language that has both classes, with its predictions and its colour."""
    colours = dict(zip(sample.classifier.languages, cycle(_LANGUAGE_COLOURS), strict=False))
    for language, predictions in split_by_language(sample, category).items():
        if predictions.has_both_classes:
            yield language, predictions, colours[language]


def _create_unit_axes(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(4.8, 3.8), layout="constrained")
    axes = figure.subplots()
    axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03), xlabel=x_label, ylabel=y_label)
    style_axes(axes)
    return figure, axes


def _render_svg(figure: Figure) -> bytes:
    image = io.BytesIO()
    # A fixed salt and no date make the report reproducible.
    with matplotlib.rc_context({"svg.hashsalt": "flagpost"}):
        figure.savefig(image, format="svg", metadata={"Date": None})
    return image.getvalue()
