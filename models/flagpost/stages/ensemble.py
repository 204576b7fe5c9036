"""The ensemble: small recurrent and convolutional networks in one ONNX graph, run on padded batches."""

import threading
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from flagpost.arrays import Floats, Ragged
from flagpost.bundle import Bundle
from flagpost.manifest import StageModel
from flagpost.stages.batch import WindowBatch
from flagpost.text.embeddings import Embeddings
from flagpost.text.token_expander import TokenExpander, is_emoji

POST_FEATURES = ("hashtags", "mentions", "exclamation marks", "question marks", "emoji", "upper-case words")

_WINDOWS_PER_RUN = 16
_MAX_FEATURE_COUNT = 8
_MAX_COUNTED_CHARACTERS = 1000


class Ensemble:
    """The ensemble of one language. Thread-safe."""

    def __init__(self, bundle: Bundle, model: StageModel, expander: TokenExpander) -> None:
        self._bundle, self._files, self._expander = bundle, model.files, expander
        self._embeddings_lock = threading.Lock()

    @cached_property
    def _embeddings(self) -> Embeddings:
        return Embeddings(self._bundle.load_arrays(self._files["embeddings"]))

    def __call__(self, batch: WindowBatch, previous_logits: Floats) -> Floats:
        session, tokens = self._bundle.get_session(self._files["graph"]), batch.decode_tokens()
        features = compute_post_features(
            [batch.texts[index] for index in batch.post_indices.tolist()], tokens
        )
        words = [self._expander.expand_tokens(window) for window in tokens]
        with self._embeddings_lock:
            vectors = self._embeddings.embed_words([word for window in words for word in window])
        windows = Ragged(np.arange(len(vectors)), np.array([len(window) for window in words]))

        # Sorting by length minimises the padding in each run.
        order = windows.lengths.argsort()
        outputs = []
        for start in range(0, len(order), _WINDOWS_PER_RUN):
            window_indices = order[start : start + _WINDOWS_PER_RUN]
            inputs = {
                "vectors": vectors.take(windows.take(window_indices).pad_rows(), 0),
                "lengths": windows.lengths[window_indices].astype(np.int64),
                "features": features[window_indices],
                "screen": previous_logits[window_indices],
            }
            outputs.append(session.run(None, inputs)[0])
        logits = np.empty((len(order), outputs[0].shape[1]), np.float32)
        logits[order] = np.concatenate(outputs)
        return logits


def compute_post_features(texts: Sequence[str], windows: Sequence[Sequence[str]]) -> Floats:
    """Returns the `POST_FEATURES` (Corazza et al. 2020) of each pair of `texts` and `windows`.

    The counts are capped and on a log scale, so that those of long text stay in the training range.
    """
    counts = []
    for text, tokens in zip(texts, windows, strict=True):
        text = text[:_MAX_COUNTED_CHARACTERS]
        emoji_count = 0 if text.isascii() else sum(map(is_emoji, tokens))
        upper_case_count = sum(
            [len(word) > 1 and word[0] != "@" and word != "URL" for word in filter(str.isupper, text.split())]
        )
        counts.append((*map(text.count, "#@!?"), emoji_count, upper_case_count))
    features: Floats = np.log1p(np.minimum(counts, _MAX_FEATURE_COUNT), dtype=np.float32)
    return features
