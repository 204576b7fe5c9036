"""Renders results as one self-contained HTML page without scripts."""

from base64 import b64encode

from flagpost_stream.evaluation import plots, tables
from flagpost_stream.evaluation.results import EvaluationResults
from flagpost_stream.evaluation.sample import ScoredSample
from flagpost_stream.evaluation.slices import METRIC_TITLES
from flagpost_stream.evaluation.templating import render_template


def render_report(results: EvaluationResults, sample: ScoredSample) -> str:
    return render_template(
        "report.html",
        results=results,
        tables=tables,
        metric_titles=METRIC_TITLES,
        plot_urls={
            category: _build_plot_urls(sample, category) if category_results.thresholds else []
            for category, category_results in results.heads.items()
        },
    )


def _build_plot_urls(sample: ScoredSample, category: str) -> list[str]:
    images = plots.plot_precision_recall(sample, category), plots.plot_calibration(sample, category)
    return [f"data:image/svg+xml;base64,{b64encode(image).decode()}" for image in images]
