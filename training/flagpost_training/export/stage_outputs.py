"""Runs every stage of a bundle on windows, as in serving but regardless of the exit rules."""

from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np

from flagpost.arrays import Floats
from flagpost.scorer import Scorer
from flagpost.stages.batch import WindowBatch
from flagpost_training.data.posts import Post

type Window = tuple[Post, list[str]]
"""A post and the tokens of its selected window."""

_WINDOWS_PER_RUN = 32


class StageOutput(NamedTuple):
    network_outputs: Floats
    logits: Floats
    """The categories' logits after calibration."""


def run_stages(
    scorer: Scorer, language: str, windows: Sequence[Window], *, with_encoder: bool = False
) -> list[StageOutput]:
    cascade, texts = scorer.cascades[language], [post.text for post, _ in windows]
    token_ids = scorer.token_cache.encode_tokens([tokens for _, tokens in windows])
    batch = WindowBatch(scorer.token_cache, token_ids, np.arange(len(windows)), texts)
    logits: Floats = np.zeros((len(windows), len(scorer.categories)), np.float32)
    results = []
    for stage in cascade.batch_stages:
        outputs = stage.network(batch, logits)
        logits = stage.calibrate_logits(outputs, logits)
        results.append(StageOutput(outputs, logits))
    if not (exits := cascade.encoder_stages if with_encoder else ()):
        return results
    chunks_by_exit: list[list[Floats]] = [[] for _ in exits]
    for subword_ids in batched(exits[0].network.tokenize_windows(batch), _WINDOWS_PER_RUN, strict=False):
        tensors = list(subword_ids)
        for exit_stage, chunks in zip(exits, chunks_by_exit, strict=True):
            outputs, tensors = exit_stage.network.run_graphs(
                tensors, with_hidden_states=exit_stage is not exits[-1]
            )
            chunks.append(outputs)
    for exit_stage, outputs in zip(exits, map(np.concatenate, chunks_by_exit), strict=True):
        results.append(StageOutput(outputs, exit_stage.calibrate_logits(outputs, logits)))
    return results
