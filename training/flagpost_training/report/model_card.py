"""Writes a bundle's model card."""

from importlib.resources import files
from pathlib import Path

import jinja2

from flagpost.metrics import Estimate
from flagpost_training.export.bundle_writer import write_manifest
from flagpost_training.loop import show_progress
from flagpost_training.report import benchmarks, categories, robustness, stages
from flagpost_training.report.evaluator import Evaluator

MODEL_CARD_FILE = "README.md"

_HEADLINE_MEASUREMENTS = (
    categories.measure_everyday_precision,
    categories.measure_categories,
    categories.measure_efforts,
    benchmarks.measure_benchmarks,
    benchmarks.measure_hatecheck,
)
"""These are also stored in the manifest."""
_OTHER_MEASUREMENTS = (
    stages.measure_everyday_feed,
    robustness.measure_robustness,
    benchmarks.measure_targets,
    benchmarks.measure_spans,
    stages.measure_stages,
    stages.measure_ensemble_members,
    benchmarks.measure_identity_bias,
)


def format_cell(cell: float | int | Estimate) -> str:
    if isinstance(cell, Estimate):
        return f"{cell.value:.3f} [{cell.low:.2f}, {cell.high:.2f}]"
    return f"{cell:,}" if isinstance(cell, int) else f"{cell:.3f}"


def write_model_card(bundle_directory: Path, data_directory: Path) -> Path:
    evaluator = Evaluator(bundle_directory, data_directory)
    tables = [
        measure(evaluator)
        for measure in show_progress(_HEADLINE_MEASUREMENTS + _OTHER_MEASUREMENTS, "report")
    ]
    metrics = {
        f"{row}, {column}": round(float(cell.value if isinstance(cell, Estimate) else cell), 4)
        for table in tables[: len(_HEADLINE_MEASUREMENTS)]
        for row, cells in table.rows.items()
        for column, cell in cells.items()
    }
    manifest = evaluator.bundle.manifest.model_copy(update={"metrics": metrics})
    write_manifest(bundle_directory, manifest)
    source = files(__package__).joinpath("model_card.md.jinja").read_text("utf-8")
    template = jinja2.Template(source, trim_blocks=True, keep_trailing_newline=True)
    path = bundle_directory / MODEL_CARD_FILE
    path.write_text(template.render(manifest=manifest, tables=tables, format_cell=format_cell), "utf-8")
    return path
