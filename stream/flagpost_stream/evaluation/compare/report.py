"""Renders a comparison as one self-contained HTML page without scripts."""

from flagpost_stream.evaluation.compare import tables
from flagpost_stream.evaluation.compare.results import ComparisonResults
from flagpost_stream.evaluation.templating import render_template


def render_report(results: ComparisonResults) -> str:
    return render_template("comparison.html", results=results, tables=tables)
