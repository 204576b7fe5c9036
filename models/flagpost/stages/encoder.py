"""An encoder stage: consecutive layers of a transformer, with the head of one early exit.

Every graph maps a sequence of tensors, one per window, to another. There is no padding, so with dynamic
quantisation a window's result still does not depend on the other windows.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flagpost.arrays import Floats
from flagpost.bundle import Bundle
from flagpost.manifest import StageModel
from flagpost.stages.batch import WindowBatch
from flagpost.text.token_expander import TokenExpander, is_emoji

type Tensor = NDArray[Any]

_MAX_EMOJI_PER_WINDOW = 12


class Encoder:
    """One encoder stage in one language. It keeps no state between calls, so threads can share it."""

    def __init__(self, bundle: Bundle, model: StageModel, expander: TokenExpander) -> None:
        self._bundle, self._model, self._expander = bundle, model, expander

    def tokenize_windows(self, batch: WindowBatch) -> Iterator[Tensor]:
        """Yields the subword ids of each window of `batch`: the input of the first encoder stage."""
        tokenizer = self._bundle.get_tokenizer(self._model.files["subwords"])
        for window_index, tokens in enumerate(batch.decode_tokens()):
            words = self._expander.expand_tokens(self._limit_emoji(tokens, batch, window_index))
            yield np.array(tokenizer.encode(words), np.int64)

    def run_graphs(
        self, tensors: list[Tensor], *, with_hidden_states: bool = False
    ) -> tuple[Floats, list[Tensor]]:
        """Runs the stage on `tensors`, which hold each window's subword ids or hidden states.

        Returns a row of logits per window, and each window's hidden states if `with_hidden_states` is set.
        """
        *inner_graphs, last_graph = self._model.graphs
        for name in inner_graphs:
            (tensors,) = self._run_graph(name, tensors, 1)
        logits, *other_outputs = self._run_graph(last_graph, tensors, 2 if with_hidden_states else 1)
        return np.concatenate(logits), other_outputs[0] if with_hidden_states else []

    def _run_graph(self, name: str, tensors: list[Tensor], output_count: int) -> list[list[Tensor]]:
        session = self._bundle.get_session(name)
        output_names = [output.name for output in session.get_outputs()[:output_count]]
        if len(output_names) < output_count:
            raise self._bundle.create_damage_error(f"{name} outputs no hidden states for the next stage")
        outputs: list[list[Tensor]] = session.run(output_names, {session.get_inputs()[0].name: tensors})
        return outputs

    def _limit_emoji(self, tokens: list[str], batch: WindowBatch, window_index: int) -> list[str]:
        """Keeps the emoji with the highest screen weights, since the names of many would fill the input."""
        emoji_indices = [index for index, token in enumerate(tokens) if is_emoji(token)]
        if len(emoji_indices) <= _MAX_EMOJI_PER_WINDOW:
            return tokens
        weights = batch.token_cache.features[self._expander.language][batch.windows[window_index]].max(1)
        dropped_indices = set(sorted(emoji_indices, key=weights.item)[:-_MAX_EMOJI_PER_WINDOW])
        return [token for index, token in enumerate(tokens) if index not in dropped_indices]
