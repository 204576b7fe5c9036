"""The cascade: each stage passes only its uncertain windows on to the next."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, groupby
from typing import NamedTuple

import numpy as np

from flagpost.arrays import Bools, Floats, Ints, sigmoid
from flagpost.errors import BundleError
from flagpost.manifest import Manifest, Stage
from flagpost.names import TARGETS, Effort
from flagpost.stages.batch import BatchNetwork, WindowBatch
from flagpost.stages.encoder import Encoder, Tensor

MAX_LOGIT = 8.0
"""Logits are clipped to this magnitude, so that a bounded correction can move any post across a threshold."""

_EMPTY_BAND = (np.inf, np.inf)
_WINDOWS_PER_ENCODER_RUN = 32

type _EncoderInput = tuple[int, Tensor]
"""A window's index in the batch, with its subword ids or hidden states."""


def constrain_logits(logits: Floats, implying_indices: Iterable[int]) -> Floats:
    """Clips `logits` to `MAX_LOGIT`, and raises `offensive` to the columns at `implying_indices`."""
    logits = logits.clip(-MAX_LOGIT, MAX_LOGIT)
    offensive_logits = logits[:, 0]
    for index in implying_indices:
        np.maximum(offensive_logits, logits[:, index], out=offensive_logits)
    return logits


class CascadeStage[Network]:
    """The `network` of `stage` in `language`, with its calibration and its exit rule."""

    def __init__(self, network: Network, stage: Stage, language: str, manifest: Manifest) -> None:
        self.network = network
        self.max_windows = stage.max_windows
        model, categories = stage.models[language], manifest.category_names
        self.category_count = len(categories)
        self._name = f"the {stage.kind} for {language}"
        self._has_targets = model.has_targets
        self._column_count = len(categories) + len(TARGETS) * model.has_targets + model.has_continuation
        self._continuation_thresholds = model.continuation_thresholds
        self._implying_indices = manifest.implying_indices
        calibrations = [model.calibration[category] for category in categories]
        self._own_weights, self._previous_weights, self._biases = np.array(
            [(calibration.own, calibration.previous, calibration.bias) for calibration in calibrations],
            np.float32,
        ).T
        self._bands = {
            effort: np.array([bands.get(category, _EMPTY_BAND) for category in categories]).T
            for effort, bands in model.bands.items()
        }

    def calibrate_logits(self, outputs: Floats, previous_logits: Floats) -> Floats:
        """Returns the categories' logits, from the network's `outputs` and the previous stage's logits."""
        if outputs.shape[1] != self._column_count:
            raise BundleError(
                f"{self._name} outputs {outputs.shape[1]} columns,"
                f" but the manifest describes {self._column_count}"
            )
        own_logits = outputs[:, : self.category_count]
        logits = self._own_weights * own_logits + self._previous_weights * previous_logits + self._biases
        return constrain_logits(logits, self._implying_indices)

    def get_target_logits(self, outputs: Floats) -> Floats | None:
        start = self.category_count
        return outputs[:, start : start + len(TARGETS)] if self._has_targets else None

    def can_continue(self, effort: Effort) -> bool:
        """Returns whether any window can continue to the next stage at `effort`."""
        return effort in self._bands or effort in self._continuation_thresholds

    def find_uncertain_windows(self, logits: Floats, outputs: Floats, effort: Effort) -> Bools:
        """Returns a mask of the windows that continue, from calibrated `logits` and raw `outputs`."""
        is_uncertain = np.zeros(len(logits), np.bool_)
        if effort in self._bands:
            lower_bounds, upper_bounds = self._bands[effort][:, :, None]
            # One row per category, because NumPy is slow on a short last axis.
            scores = sigmoid(np.ascontiguousarray(logits.T))
            is_uncertain |= ((lower_bounds <= scores) & (scores <= upper_bounds)).any(0)
        if effort in self._continuation_thresholds:
            # The lower bound only prevents an overflow in `exp`.
            is_uncertain |= sigmoid(outputs[:, -1].clip(min=-80)) >= self._continuation_thresholds[effort]
        return is_uncertain


class Cascade(NamedTuple):
    """The stages of one language, in order."""

    batch_stages: Sequence[CascadeStage[BatchNetwork]]
    """The screen and any ensembles."""
    encoder_stages: Sequence[CascadeStage[Encoder]]


class CascadeResult(NamedTuple):
    """Per window, the results of the last stage that scored it."""

    logits: Floats
    target_logits: Floats
    """NaN if no stage that scored the window has targets."""
    depths: Ints
    """The number of stages that scored the window."""
    is_deferred: Bools
    """The window needs an encoder stage, which `defer` skipped."""


def run_cascade(cascade: Cascade, batch: WindowBatch, effort: Effort, defer: bool = False) -> CascadeResult:
    """Scores `batch` at `effort`. With `defer`, stops before the first encoder stage."""
    run = _CascadeRun(batch, effort, cascade.batch_stages[0].category_count)
    window_indices: Ints = np.arange(len(batch.post_indices))
    for stage in cascade.batch_stages:
        window_indices = run.run_batch_stage(stage, window_indices)
        if not len(window_indices):
            return run.result
    if cascade.encoder_stages:
        if defer:
            run.result.is_deferred[window_indices] = True
        else:
            run.run_encoder_stages(cascade.encoder_stages, window_indices)
    return run.result


class _CascadeRun:
    """The state of one call of `run_cascade`. Stages are shared between threads, and hold none of it."""

    def __init__(self, batch: WindowBatch, effort: Effort, category_count: int) -> None:
        self._batch, self._effort = batch, effort
        window_count = len(batch.post_indices)
        self.result = CascadeResult(
            logits=np.zeros((window_count, category_count), np.float32),
            target_logits=np.full((window_count, len(TARGETS)), np.nan, np.float32),
            depths=np.zeros(window_count, np.int8),
            is_deferred=np.zeros(window_count, np.bool_),
        )

    def run_batch_stage(self, stage: CascadeStage[BatchNetwork], window_indices: Ints) -> Ints:
        """Scores the windows at `window_indices`, and returns the indices of those that continue."""
        window_indices = self._limit_windows(window_indices, stage.max_windows.get(self._effort))
        previous_logits = self.result.logits.take(window_indices, 0)
        outputs = stage.network(self._batch.take(window_indices), previous_logits)
        return window_indices[self._record_outputs(stage, window_indices, outputs, previous_logits)]

    def run_encoder_stages(self, stages: Sequence[CascadeStage[Encoder]], window_indices: Ints) -> None:
        """Scores the windows at `window_indices`, and passes hidden states from each stage to the next.

        The stages are chained as generators, so the hidden states in memory are at most those of a few runs
        and of one post's `max_windows` per stage, for a batch or a post of any size.
        """
        window_indices = self._limit_windows(window_indices, stages[0].max_windows.get(self._effort))
        subword_ids = stages[0].network.tokenize_windows(self._batch.take(window_indices))
        inputs: Iterator[_EncoderInput] = zip(window_indices.tolist(), subword_ids, strict=True)
        # Every exit is blended with the last stage before the encoder, whose errors differ most from its own.
        blended_logits = self.result.logits.copy()
        for index, stage in enumerate(stages):
            if index and (max_windows := stage.max_windows.get(self._effort)):
                inputs = self._limit_encoder_inputs(inputs, max_windows)
            inputs = self._run_encoder_stage(stage, inputs, blended_logits, is_last=index == len(stages) - 1)
        # The last stage yields nothing, so one step exhausts the chain.
        next(inputs, None)

    def _run_encoder_stage(
        self,
        stage: CascadeStage[Encoder],
        inputs: Iterator[_EncoderInput],
        blended_logits: Floats,
        is_last: bool,
    ) -> Iterator[_EncoderInput]:
        """Scores `inputs`, and yields the hidden states of the windows that continue."""
        can_continue = not is_last and stage.can_continue(self._effort)
        for chunk in batched(inputs, _WINDOWS_PER_ENCODER_RUN, strict=False):
            window_indices = np.array([window_index for window_index, _ in chunk])
            outputs, hidden_states = stage.network.run_graphs(
                [tensor for _, tensor in chunk], with_hidden_states=can_continue
            )
            previous_logits = blended_logits.take(window_indices, 0)
            is_uncertain = self._record_outputs(stage, window_indices, outputs, previous_logits)
            if can_continue:
                for index in np.flatnonzero(is_uncertain).tolist():
                    yield window_indices.item(index), hidden_states[index]

    def _record_outputs[Network](
        self, stage: CascadeStage[Network], window_indices: Ints, outputs: Floats, previous_logits: Floats
    ) -> Bools:
        """Stores the calibrated `outputs` in `result`, and returns a mask of the windows that continue."""
        self.result.logits[window_indices] = logits = stage.calibrate_logits(outputs, previous_logits)
        if (target_logits := stage.get_target_logits(outputs)) is not None:
            self.result.target_logits[window_indices] = target_logits
        self.result.depths[window_indices] += 1
        return stage.find_uncertain_windows(logits, outputs, self._effort)

    def _limit_windows(self, window_indices: Ints, max_windows: int | None) -> Ints:
        """Keeps each post's `max_windows` windows with the highest logit in any category."""
        if max_windows is None or len(window_indices) <= max_windows:
            return window_indices
        max_logits = self.result.logits[window_indices].max(1)
        return window_indices[
            rank_windows(self._batch.post_indices[window_indices], max_logits) < max_windows
        ]

    def _limit_encoder_inputs(
        self, inputs: Iterator[_EncoderInput], max_windows: int
    ) -> Iterator[_EncoderInput]:
        """The streaming form of `_limit_windows`. It holds at most `max_windows` inputs."""
        post_indices, logits = self._batch.post_indices, self.result.logits
        for _, post_inputs in groupby(inputs, lambda item: post_indices.item(item[0])):
            yield from heapq.nlargest(max_windows, post_inputs, key=lambda item: logits[item[0]].max())


def rank_windows(post_indices: Ints, logits: Floats) -> Ints:
    """Returns each window's rank within its post, 0 for the highest of `logits`. `post_indices` is sorted."""
    order = np.lexsort((-logits, post_indices))
    ranks = np.empty_like(post_indices)
    ranks[order] = np.arange(len(post_indices)) - post_indices.searchsorted(post_indices)
    return ranks
