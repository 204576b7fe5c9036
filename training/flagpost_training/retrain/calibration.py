"""Recalibrates the exits of the frozen encoder, so that they include the retrained ensemble's logits."""

from collections.abc import Collection, Sequence

from flagpost.manifest import Manifest
from flagpost.scorer import Scorer
from flagpost_training.export.calibration import fit_calibration
from flagpost_training.export.stage_outputs import Window, run_stages
from flagpost_training.retrain.soft_targets import compute_soft_targets

MIN_ENSEMBLE_WEIGHT = 0.3
"""The minimum weight of the ensemble's logit in an exit's logit, in a category that has labels."""


def recalibrate_exits(
    manifest: Manifest,
    base: Scorer,
    retrained: Scorer,
    language: str,
    windows: Sequence[Window],
    labelled_categories: Collection[str],
) -> None:
    """Replace the calibration of `labelled_categories` at each encoder exit of `manifest`, in place.

    Without labels in `windows`, a calibration that gives the ensemble `MIN_ENSEMBLE_WEIGHT` is not changed.
    """
    categories, has_labels = manifest.category_names, any(post.labels for post, _ in windows)
    retrained_outputs = run_stages(retrained, language, windows)
    first_exit, previous_logits = len(retrained_outputs), retrained_outputs[-1].logits
    exits = manifest.stages[first_exit:]
    base_outputs = run_stages(base, language, windows, with_encoder=True)[first_exit:]
    for stage, (outputs, base_logits) in zip(exits, base_outputs, strict=True):
        soft_targets = compute_soft_targets(windows, categories, base_logits)
        calibrations = dict(stage.models[language].calibration)
        for category in labelled_categories:
            if has_labels or calibrations[category].previous < MIN_ENSEMBLE_WEIGHT:
                column = categories.index(category)
                calibrations[category] = fit_calibration(
                    outputs[:, column],
                    previous_logits[:, column],
                    soft_targets[:, column],
                    prior=calibrations[category],
                    prior_strength=1,
                    min_previous=MIN_ENSEMBLE_WEIGHT,
                )
        stage.models[language] = stage.models[language].model_copy(update={"calibration": calibrations})
