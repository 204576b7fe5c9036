"""Calibrates one language's stages, and sets its thresholds and exit rules, from development posts."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from flagpost.arrays import Bools, Floats, sigmoid
from flagpost.cascade import MAX_LOGIT, constrain_logits
from flagpost.errors import FlagpostError
from flagpost.manifest import Calibration, Manifest, StageModel
from flagpost.names import TARGETS, Effort
from flagpost_training.export.dev_outputs import DevOutputs
from flagpost_training.export.exit_rules import choose_exit_rule
from flagpost_training.export.thresholds import choose_target_bias, choose_threshold
from flagpost_training.recipe import CalibrationSettings

_IDENTITY = Calibration()
_MAX_FAST_LIFT = 1.0


class _StageFit(NamedTuple):
    calibrations: list[Calibration]
    logits: Floats


def fit_calibration(
    own_logits: Floats,
    previous_logits: Floats,
    expected: Floats | Bools,
    *,
    prior: Calibration = _IDENTITY,
    prior_strength: float = 10,
    min_previous: float = 0,
) -> Calibration:
    """Platt scaling of a blend of the two logits, against the probabilities or labels `expected`.

    An L2 penalty keeps the result near `prior` for a category with few positives.
    """
    features = np.column_stack([own_logits, previous_logits, np.ones(len(own_logits))])
    prior_parameters = np.array([prior.own, prior.previous, prior.bias])

    def compute_loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        logits, offsets = features @ parameters, parameters - prior_parameters
        loss = (np.logaddexp(0, logits) - expected * logits).sum() + prior_strength / 2 * offsets @ offsets
        return loss, features.T @ (expit(logits) - expected) + prior_strength * offsets

    bounds = [(0, None), (min_previous, None), (None, None)]
    result = minimize(compute_loss_and_gradient, prior_parameters, jac=True, bounds=bounds)
    own, previous, bias = result.x.round(4).tolist()
    return Calibration(own=own, previous=previous, bias=bias)


def _apply_calibrations(
    calibrations: list[Calibration], outputs: Floats, previous_logits: Floats, manifest: Manifest
) -> _StageFit:
    own, previous, bias = np.array([(item.own, item.previous, item.bias) for item in calibrations]).T
    return _StageFit(
        calibrations,
        constrain_logits(
            own * outputs[:, : len(own)] + previous * previous_logits + bias, manifest.implying_indices
        ),
    )


def calibrate_language(
    manifest: Manifest, language: str, dev: DevOutputs, settings: CalibrationSettings
) -> None:
    """Update `manifest` in place. The last stage is fitted to the labels, and the others to it."""
    names = manifest.category_names
    for column, name in enumerate(names):
        if len(np.unique(dev.labels[dev.is_labelled[:, column], column])) < 2:
            raise FlagpostError(
                f"the reference corpora of {language} need development posts with and without {name}"
            )
    screen_outputs, ensemble_outputs, *exit_outputs = dev.stage_outputs

    def fit_stage(
        outputs: Floats, previous_logits: Floats, expected: Floats | Bools, is_used: Bools
    ) -> _StageFit:
        calibrations = [
            fit_calibration(outputs[rows, column], previous_logits[rows, column], expected[rows, column])
            for column, rows in enumerate(is_used.T)
        ]
        return _apply_calibrations(calibrations, outputs, previous_logits, manifest)

    # The ensemble was trained on the screen's logits as they are.
    zeros, all_posts = np.zeros(dev.labels.shape), np.ones_like(dev.labels)
    screen = _apply_calibrations([_IDENTITY] * len(names), screen_outputs, zeros, manifest)
    # The last exit is blended with the ensemble, so the ensemble is fitted to that exit alone.
    unblended = fit_stage(exit_outputs[-1], zeros, dev.labels, dev.is_labelled)
    ensemble = fit_stage(ensemble_outputs, screen.logits, sigmoid(unblended.logits), all_posts)
    final = fit_stage(exit_outputs[-1], ensemble.logits, dev.labels, dev.is_labelled)
    thresholds = _choose_thresholds(dev, final.logits, names, settings)
    lifted = _lift_recall(ensemble, sigmoid(final.logits) >= thresholds, thresholds, settings.min_fast_recall)
    ensemble = _apply_calibrations(lifted, ensemble_outputs, screen.logits, manifest)
    final = fit_stage(exit_outputs[-1], ensemble.logits, dev.labels, dev.is_labelled)
    early_exits = [
        fit_stage(outputs, ensemble.logits, sigmoid(final.logits), all_posts) for outputs in exit_outputs[:-1]
    ]

    # A policy may lower a threshold, so a post that only nearly reaches one must not exit as clean either.
    lowest_thresholds = np.minimum(thresholds, settings.lowest_threshold)
    final_scores = sigmoid(final.logits)
    loss_scales = np.array([settings.loss_scales.get(name, 1) for name in names])
    for stage, fit, outputs in zip(
        manifest.stages, [screen, ensemble, *early_exits, final], dev.stage_outputs, strict=True
    ):
        model = stage.models[language].model_copy(
            update={"calibration": dict(zip(names, fit.calibrations, strict=True))}
        )
        if fit is not final:
            efforts: list[Effort] = ["fast", "balanced"] if fit is screen else ["balanced"]
            max_losses = {effort: settings.max_loss[effort] * loss_scales for effort in efforts}
            model = _add_exit_rules(
                model, fit.logits, outputs, final_scores, (lowest_thresholds, thresholds), max_losses
            )
        stage.models[language] = model
    manifest.thresholds[language] = dict(zip(names, thresholds.tolist(), strict=True))
    if (has_target := dev.targets >= 0).any():
        target_logits = exit_outputs[-1][has_target, len(names) : len(names) + len(TARGETS)]
        manifest.target_bias[language] = choose_target_bias(dev.targets[has_target], target_logits)


def _choose_thresholds(
    dev: DevOutputs, logits: Floats, names: Sequence[str], settings: CalibrationSettings
) -> Floats:
    """Most reference posts were selected for being abusive, so everyday posts weigh more.

    Their weight grows with their positives, so that one false flag does not decide for a rare category.
    """
    thresholds = []
    for column, (name, rows) in enumerate(zip(names, dev.is_labelled.T, strict=True)):
        labels, is_everyday = dev.labels[rows, column], dev.is_everyday[rows]
        everyday_weight = min(1 + 2 * (labels & is_everyday).sum(), settings.max_everyday_weight)
        weights = np.where(is_everyday, everyday_weight, 1.0)
        thresholds.append(
            choose_threshold(labels, logits[rows, column], weights, settings.miss_costs.get(name, 1))
        )
    return np.array(thresholds)


def _lift_recall(
    fit: _StageFit,
    final_labels: Bools,
    thresholds: Floats,
    min_recall: float,
) -> list[Calibration]:
    """Raise each category's bias until the stage flags `min_recall` of `final_labels`."""
    lifted = []
    for column, calibration in enumerate(fit.calibrations):
        positives = np.append(fit.logits[final_labels[:, column], column], MAX_LOGIT)
        shortfall = np.log(thresholds[column] / (1 - thresholds[column])) - np.quantile(
            positives, 1 - min_recall
        )
        bias = round(calibration.bias + float(np.clip(shortfall, 0, _MAX_FAST_LIFT)), 4)
        lifted.append(calibration.model_copy(update={"bias": bias}))
    return lifted


def _add_exit_rules(
    model: StageModel,
    logits: Floats,
    outputs: Floats,
    final_scores: Floats,
    threshold_range: tuple[Floats, Floats],
    max_losses: Mapping[Effort, Floats],
) -> StageModel:
    bands: dict[Effort, dict[str, tuple[float, float]]] = {
        "thorough": dict.fromkeys(model.calibration, (0.0, 1.0))
    }
    continuation_thresholds = {}
    continuation = sigmoid(outputs[:, -1]) if model.has_continuation else None
    for effort, losses in max_losses.items():
        lowest_rule, rule = (
            choose_exit_rule(sigmoid(logits), continuation, final_scores >= thresholds, thresholds, losses)
            for thresholds in threshold_range
        )
        lower_bounds = (
            np.minimum(rule.lower_bounds, lowest_rule.lower_bounds)
            if effort == "balanced"
            else rule.lower_bounds
        )
        bounds = zip(lower_bounds.tolist(), rule.upper_bounds.tolist(), strict=True)
        bands[effort] = dict(zip(model.calibration, bounds, strict=True))
        if rule.continuation_threshold is not None:
            continuation_thresholds[effort] = rule.continuation_threshold
    return model.model_copy(update={"bands": bands, "continuation_thresholds": continuation_thresholds})
