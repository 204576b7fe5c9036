"""The learner's input for a post: one bundle's logits and hashed features, without the text."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from flagpost import Classifier
from flagpost.arrays import Bools, Floats, Ints
from flagpost.correction import CorrectionWindow
from flagpost_stream.learning.behaviour_checks import IDENTITY_TERMS

# Frequencies are occurrences per billion words.
_RARE_WORD_FREQUENCY = 30_000
_EMOJI_FREQUENCY = 100_000
_PUNCTUATION_FREQUENCY = 30_000_000
_COLLOCATION_FACTOR = 100
"""Adjacent words co-occur far more often than the product of their frequencies predicts."""
_PAIR_SCALE = 0.3
_SCALE_EXPONENT = 0.4
_BATCH_SIZE = 64
"""Small, because the server answers requests with the same classifier between batches."""


class WindowFeatures(NamedTuple):
    """The words and word pairs of one window, as parallel arrays."""

    feature_indices: Ints
    feature_scales: Floats
    """From 1 for a rare word to nearly 0 for a frequent one, whose weight would change many verdicts."""
    has_identity_term: Bools


class PostFeatures(NamedTuple):
    language_index: int
    """Into the bundle's languages."""
    logits: tuple[float, ...]
    """Uncorrected, one per category of the bundle."""
    windows: list[WindowFeatures]


def extract_features(
    classifier: Classifier, texts: Sequence[str], language_hints: Sequence[str | None]
) -> list[PostFeatures | None]:
    """Returns the features of each text, or None if it is empty or in an unsupported language."""
    word_frequencies = classifier.vocabulary.known
    features: list[PostFeatures | None] = []
    for start in range(0, len(texts), _BATCH_SIZE):
        batch = texts[start : start + _BATCH_SIZE]
        verdicts = classifier.classify(batch, language_hints[start : start + _BATCH_SIZE])
        for text, language_index, logits in zip(
            batch, verdicts.languages.tolist(), verdicts.uncorrected_logits.tolist(), strict=True
        ):
            if language_index < 0:
                features.append(None)
                continue
            windows = [
                _encode_window(window, word_frequencies) for window in classifier.extract_windows(text)
            ]
            features.append(PostFeatures(language_index, tuple(logits), windows))
    return features


def _encode_window(window: CorrectionWindow, word_frequencies: Mapping[str, int]) -> WindowFeatures:
    frequencies = np.array([_get_frequency(token, word_frequencies) for token in window.tokens], np.float64)
    previous_frequencies = np.append(_PUNCTUATION_FREQUENCY, frequencies[:-1])
    pair_frequencies = np.minimum(
        np.minimum(frequencies, previous_frequencies),
        frequencies * previous_frequencies * _COLLOCATION_FACTOR / 1e9,
    )
    scales = np.concatenate([_compute_scales(frequencies), _PAIR_SCALE * _compute_scales(pair_frequencies)])
    is_identity_term = np.array([token.lstrip("#") in IDENTITY_TERMS for token in window.tokens])
    return WindowFeatures(
        np.concatenate([window.word_indices, window.pair_indices]),
        scales.astype(np.float32),
        np.concatenate([is_identity_term, is_identity_term | np.append(False, is_identity_term[:-1])]),
    )


def _get_frequency(token: str, word_frequencies: Mapping[str, int]) -> int:
    if token in word_frequencies:
        return word_frequencies[token]
    if any(map(str.isalpha, token)) and token[0] != "<":
        return 0
    return _PUNCTUATION_FREQUENCY if token.isascii() else _EMOJI_FREQUENCY


def _compute_scales(frequencies: Floats) -> Floats:
    return (1 + frequencies / _RARE_WORD_FREQUENCY) ** -_SCALE_EXPONENT
