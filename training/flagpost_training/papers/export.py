"""Exports a paper's networks as a copy of the default bundle, in which they alone score their languages."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import torch
from torch import Tensor, nn

from flagpost.bundle import Bundle
from flagpost.cascade import MAX_LOGIT
from flagpost.errors import FlagpostError
from flagpost.manifest import Calibration, Manifest, StageModel, TrainingSet
from flagpost.names import EFFORTS, OFFENSIVE
from flagpost_training.export.bundle_writer import compute_checksums, write_bundle
from flagpost_training.export.word_students import export_ensemble
from flagpost_training.networks.ensemble import Ensemble
from flagpost_training.papers.neural import get_or_train_model
from flagpost_training.papers.recipe import Paper
from flagpost_training.papers.reproduction import Reproduction
from flagpost_training.papers.run import Run
from flagpost_training.papers.word_vectors import build_embeddings_file

_CREDITS_AND_LICENCES = {
    "waseem": ("Waseem and Hovy 2016", "not stated"),
    "haspeede_tw": ("Bosco et al. 2018", "CC BY-NC-SA 4.0"),
    "haspeede_fb": ("Bosco et al. 2018; Del Vigna et al. 2017", "CC BY-NC-SA 4.0"),
    "germeval": ("Wiegand et al. 2018", "CC BY 4.0"),
    "offenseval_a": ("Rosenthal et al. 2021; model-labelled", "not stated"),
    "hateval": ("Basile et al. 2019", "CC BY-NC 4.0"),
}


class EnsembleAdapter(nn.Module):
    """Gives a binary classifier the interface of `Ensemble`, without targets.

    Its logit is that of `offensive` and of `task_category`. Other categories get the minimum logit.
    """

    def __init__(
        self, network: nn.Module, dimensions: int, categories: Sequence[str], task_category: str | None
    ) -> None:
        super().__init__()
        self.network, self.dimensions, self.widths = network, dimensions, {"screen": len(categories)}
        self._is_predicted = [category in (OFFENSIVE, task_category) for category in categories]

    def forward(self, vectors: Tensor, lengths: Tensor, features: Tensor, screen: Tensor) -> Tensor:
        class_logits = self.network(vectors, lengths, features[:, :0])
        # The ONNX exporter drops unused inputs, but the runtime passes all four.
        zeros = 0 * (features[:, :1] + screen[:, :1])
        logits = class_logits[:, 1:] - class_logits[:, :1] + zeros
        return torch.cat(
            [logits if is_predicted else zeros - MAX_LOGIT for is_predicted in self._is_predicted], 1
        )


def check_exportable(paper: Paper, output_directory: Path) -> None:
    """Raise the errors of `export_bundle` that can be detected before training."""
    if output_directory.exists() and (not output_directory.is_dir() or any(output_directory.iterdir())):
        raise FlagpostError(f"{output_directory} is not empty: --export needs a new directory")
    settings_by_row = {name: row.settings for name, row in paper.rows.items() if row.exported}
    if not settings_by_row:
        raise FlagpostError("none of the selected rows has exported = true")
    for name, settings in settings_by_row.items():
        if settings.system not in ("rnn", "ensemble") or settings.task not in _CREDITS_AND_LICENCES:
            raise FlagpostError(
                f"{name}: an exported row needs the system rnn or ensemble,"
                f" and one of the tasks {', '.join(_CREDITS_AND_LICENCES)}"
            )
        if settings.reading != "flagpost" or settings.features or settings.tune_vectors or settings.hint:
            raise FlagpostError(
                f'{name}: an exported row needs reading = "flagpost", and no features, tune_vectors or hint'
            )


def export_bundle(reproduction: Reproduction, output_directory: Path) -> str:
    """Write the first seed's network of each exported row, and return the bundle's version."""
    default_bundle = Bundle()
    manifest = default_bundle.manifest.model_copy(deep=True)
    runs: dict[str, Run] = {}
    for row in reproduction.paper.rows.values():
        if row.exported:
            run = reproduction.list_runs(row, seed=1)[0]
            if runs.setdefault(run.task.language, run) is not run:
                raise FlagpostError(f"two exported rows are in {run.task.language}: choose one with --row")
    files: dict[str, bytes] = {}
    for run in runs.values():
        files |= _replace_ensemble(manifest, run)
    unused_names = _list_model_files(default_bundle.manifest) - _list_model_files(manifest)
    files |= {name: default_bundle.read_bytes(name) for name in manifest.files.keys() - unused_names}
    version = f"paper-{hashlib.sha256(repr(compute_checksums(files)).encode()).hexdigest()[:8]}"
    write_bundle(output_directory, manifest.model_copy(update={"version": version, "metrics": {}}), files)
    return version


def _replace_ensemble(manifest: Manifest, run: Run) -> dict[str, bytes]:
    """Edit `manifest` so that every post in the run's language exits at its network. Return the new files."""
    language, categories = run.task.language, manifest.category_names
    model, _ = get_or_train_model(run)
    adapter = EnsembleAdapter(model.network, model.table.shape[1], categories, run.task.category)
    file_names = {"graph": f"{language}/paper.onnx", "embeddings": f"{language}/paper.npz"}
    screen_models, ensemble_models = (stage.models for stage in manifest.stages[:2])
    full_bands = dict.fromkeys(EFFORTS, dict.fromkeys(categories, (0.0, 1.0)))
    screen_models[language] = screen_models[language].model_copy(update={"bands": full_bands})
    ensemble_models[language] = StageModel(
        files=file_names, calibration=dict.fromkeys(categories, Calibration())
    )
    manifest.thresholds[language] = dict.fromkeys(categories, 0.5)
    manifest.target_bias.pop(language, None)
    credit, licence = _CREDITS_AND_LICENCES[run.settings.task]
    manifest.training_sets.append(
        TrainingSet(
            name=f"{language}/{run.settings.task}",
            credit=credit,
            licence=licence,
            rows=len(run.training_posts),
        )
    )
    return {
        file_names["graph"]: export_ensemble(cast("Ensemble", adapter)),
        file_names["embeddings"]: build_embeddings_file(run),
    }


def _list_model_files(manifest: Manifest) -> set[str]:
    return {
        name for stage in manifest.stages for model in stage.models.values() for name in model.files.values()
    }
