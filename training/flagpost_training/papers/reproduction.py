"""Runs a paper's rows, and formats their metrics beside the published ones."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from pathlib import Path

import numpy as np
from transformers import logging

from flagpost.errors import FlagpostError
from flagpost.metrics import compute_auc
from flagpost_training.papers.flagpost_system import run_flagpost_system
from flagpost_training.papers.neural import run_network
from flagpost_training.papers.recipe import Paper, Row
from flagpost_training.papers.run import Run, compute_f1
from flagpost_training.papers.svm import run_svm
from flagpost_training.papers.tasks import load_task
from flagpost_training.step_cache import StepCache

_SYSTEMS = {"svm": run_svm, "flagpost": run_flagpost_system}
_DECIMALS_BY_METRIC = (3, 3, 3, 1, 2)


class Reproduction:
    """Loads every row's task on construction, so that a missing file is reported before any training."""

    def __init__(
        self, paper: Paper, data_directory: Path, work_directory: Path, vector_paths: Mapping[str, Path]
    ) -> None:
        self.paper, self._data_directory, self._vector_paths = paper, data_directory, vector_paths
        task_names = dict.fromkeys(row.settings.task for row in paper.rows.values())
        self._tasks = {name: load_task(name, data_directory) for name in task_names}
        self._cache = StepCache(work_directory)
        # Loading a pretrained model would log its unused weights between the lines of the table.
        logging.set_verbosity_error()  # type: ignore[no-untyped-call]
        logging.disable_progress_bar()  # type: ignore[no-untyped-call]

    def list_runs(self, row: Row, seed: int) -> list[Run]:
        """Return one run per split of the row's task."""
        task = self._tasks[row.settings.task]
        sources = tuple(
            str(self._vector_paths.get(f"{task.language}:{source}", source))
            for source in row.settings.vectors
        )
        settings = row.settings.model_copy(update={"vectors": sources})
        return [Run(settings, task, split, seed, self._data_directory, self._cache) for split in task.splits]

    def iter_table_lines(self) -> Iterator[str]:
        """Yield a Markdown table, each line as soon as its row has run."""
        columns = [self.paper.title, "Published", f"Test, {self.paper.metric} F1", "Validation", "Test AUC"]
        columns += ["Training, CPU s", "Prediction, CPU s"] if self.paper.timed else []
        yield _format_line(columns)
        yield "|---" * len(columns) + "|"
        for name, row in self.paper.rows.items():
            try:
                metrics_by_seed = np.array(
                    [
                        np.mean([self._compute_metrics(row, run) for run in self.list_runs(row, seed)], 0)
                        for seed in range(1, row.seeds + 1)
                    ]
                )
            except FlagpostError as error:
                raise FlagpostError(f"{name}: {error}") from error
            test_f1, *other_cells = (
                "" if np.isnan(mean) else f"{mean:.{decimals}f}"
                for mean, decimals in zip(metrics_by_seed.mean(0), _DECIMALS_BY_METRIC, strict=True)
            )
            deviation = f" ± {metrics_by_seed[:, 0].std(ddof=1):.3f}" if row.seeds > 1 else ""
            published = f"{row.published:.4f}".removesuffix("0") if row.published else ""
            yield _format_line([name, published, test_f1 + deviation, *other_cells][: len(columns)])

    def _compute_metrics(self, row: Row, run: Run) -> list[float]:
        """Return the test F1, validation F1, test AUC, training seconds and prediction seconds."""
        is_included = [
            not any(text.lower() in post.text.lower() for text in row.tested_without)
            for post in run.split.test
        ]
        if not any(is_included):
            raise FlagpostError("tested_without excludes every test post")
        result = run.get_or_compute_result(_SYSTEMS.get(run.settings.system, run_network))
        test_labels = [post.label for post in compress(run.split.test, is_included)]
        scores = result.test_scores[is_included]
        margins = scores[:, 1] - scores[:, 0]
        if row.flag_as_in_training:
            threshold = np.quantile(margins, np.mean([post.label == 0 for post in run.training_posts]))
            scores = np.column_stack([np.full_like(margins, threshold), margins])
        return [
            compute_f1(test_labels, scores, self.paper.metric),
            compute_f1([post.label for post in run.split.dev], result.dev_scores, self.paper.metric),
            compute_auc(test_labels, margins) if run.task.class_count == 2 else np.nan,
            result.training_seconds,
            result.prediction_seconds,
        ]


def _format_line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"
