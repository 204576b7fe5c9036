"""The correction: logit shifts that the learner adds to the cascade's, from hashed words and word pairs."""

import base64
import hashlib
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from flagpost.arrays import Floats, Ints, Ragged
from flagpost.cascade import constrain_logits
from flagpost.errors import FlagpostError
from flagpost.manifest import MAX_NAME_COUNT, Manifest
from flagpost.stages.batch import WindowBatch
from flagpost.stages.screen import hash_pairs
from flagpost.text.token_cache import TokenCache

FEATURE_COUNT = 1 << 19
"""The size of the hash space of words and word pairs."""
MAX_LOGIT_SHIFT = 12.0
"""The maximum shift by a post's words, which is enough to cross a threshold from either clipping bound."""
MAX_BIAS = 1.5
MAX_CORRECTION_BYTES = 530_000
"""The maximum size of a correction's JSON, so that it fits in one Kafka record together with a policy."""

_MAX_ENTRIES_PER_LANGUAGE = 16_384
_WEIGHT_UNIT = 1 / 2048
# Upper bounds on the JSON that surrounds the entries.
_BYTES_PER_CORRECTION, _BYTES_PER_LANGUAGE, _BYTES_PER_BIAS = 128, 64, 26

Bias = Annotated[float, Field(ge=-MAX_BIAS, le=MAX_BIAS)]


class CorrectionWindow(NamedTuple):
    """One window of a text, with the features that a correction reads."""

    tokens: list[str]
    word_indices: Ints
    """Each token's feature index."""
    pair_indices: Ints
    """The feature index of each token paired with the previous one."""


def compute_feature_indices(windows: Ragged, token_cache: TokenCache) -> tuple[Ints, Ints]:
    """Returns the feature indices of the words and of the word pairs, aligned with `windows.values`."""
    hashes = token_cache.hashes.take(windows.values)
    return hashes & (FEATURE_COUNT - 1), hash_pairs(windows, hashes) & (FEATURE_COUNT - 1)


def compute_max_entry_count(category_count: int, language_count: int) -> int:
    """Returns the number of entries per language that keeps a correction within `MAX_CORRECTION_BYTES`.

    >>> compute_max_entry_count(category_count=2, language_count=3)
    16384
    """
    language_bytes = (MAX_CORRECTION_BYTES - _BYTES_PER_CORRECTION) // language_count
    base64_bytes = language_bytes - _BYTES_PER_LANGUAGE - _BYTES_PER_BIAS * category_count
    entry_count = base64_bytes // 4 * 3 // _create_entry_dtype(category_count).itemsize
    return min(entry_count, _MAX_ENTRIES_PER_LANGUAGE)


def _create_entry_dtype(category_count: int) -> np.dtype[np.void]:
    return np.dtype([("feature_index", "<u4"), ("weights", "<i2", (category_count,))])


class LanguageWeights(BaseModel):
    """One language's correction, with one column per category of the bundle, in the manifest's order."""

    model_config = ConfigDict(frozen=True)

    bias: tuple[Bias, ...] = Field(min_length=1, max_length=MAX_NAME_COUNT)
    entries: str = Field(
        description="Base64 of little-endian entries: a uint32 feature index,"
        " then one int16 weight per category in units of 1/2048."
    )

    @classmethod
    def from_arrays(cls, bias: Sequence[float], feature_indices: Ints, weights: Floats) -> Self:
        """Quantises `weights`, which has a row for each of `feature_indices`, and drops rows of zeros."""
        entries = np.zeros(len(feature_indices), _create_entry_dtype(len(bias)))
        entries["feature_index"] = feature_indices
        entries["weights"] = (weights.clip(-MAX_LOGIT_SHIFT, MAX_LOGIT_SHIFT) / _WEIGHT_UNIT).round()
        encoded = base64.b64encode(entries[entries["weights"].any(1)].tobytes())
        return cls(bias=tuple(bias), entries=encoded.decode())

    def decode_entries(self) -> tuple[Ints, Floats]:
        """Returns the feature indices, and a row of weights for each."""
        entry_bytes = base64.b64decode(self.entries, validate=True)
        entries = np.frombuffer(entry_bytes, _create_entry_dtype(len(self.bias)))
        return entries["feature_index"], entries["weights"] * np.float32(_WEIGHT_UNIT)

    @model_validator(mode="after")
    def _validate_entries(self) -> Self:
        feature_indices, _ = self.decode_entries()
        if len(feature_indices) > _MAX_ENTRIES_PER_LANGUAGE:
            raise ValueError(
                f"{len(feature_indices):,} entries, but at most {_MAX_ENTRIES_PER_LANGUAGE:,} fit"
            )
        if (max_index := feature_indices.max(initial=0)) >= FEATURE_COUNT:
            raise ValueError(f"feature index {max_index:,} is not below {FEATURE_COUNT:,}")
        return self


class Correction(BaseModel):
    """The learner's weights. Immutable, and valid only for the bundle that they were learned on."""

    model_config = ConfigDict(frozen=True)

    bundle: str = Field(description="The bundle's SHA-256.")
    languages: dict[str, LanguageWeights]

    @cached_property
    def version(self) -> str:
        """A hash of the content, so that the same labels always give the same version."""
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:12]

    @model_validator(mode="after")
    def _validate_size(self) -> Self:
        if (byte_count := len(self.model_dump_json().encode())) > MAX_CORRECTION_BYTES:
            raise ValueError(
                f"the correction has {byte_count:,} bytes, but at most {MAX_CORRECTION_BYTES:,} fit"
            )
        return self


class CorrectionTable:
    """`correction` as lookup tables for the categories and languages of `manifest`."""

    def __init__(self, correction: Correction, manifest: Manifest) -> None:
        languages, category_count = manifest.languages, len(manifest.categories)
        self._implying_indices = manifest.implying_indices
        self._biases = np.zeros((len(languages), category_count), np.float32)
        # Few features have weights, so each maps to a row of a compact table whose row 0 is zeros.
        row_indices = np.zeros((len(languages), FEATURE_COUNT), np.int32)
        weight_blocks: list[Floats] = [np.zeros((1, category_count), np.float32)]
        for language, language_weights in correction.languages.items():
            if language not in languages or len(language_weights.bias) != category_count:
                raise FlagpostError(
                    f"the correction has {len(language_weights.bias)} categories for {language!r},"
                    f" but the bundle has {category_count} for {', '.join(languages)}"
                )
            feature_indices, weights = language_weights.decode_entries()
            first_row = sum(map(len, weight_blocks))
            row_indices[languages.index(language), feature_indices] = first_row + np.arange(len(weights))
            self._biases[languages.index(language)] = language_weights.bias
            weight_blocks.append(weights)
        self._row_indices = row_indices.reshape(-1)
        self._weights = np.concatenate(weight_blocks)

    def compute_token_weights(
        self, windows: Ragged, token_cache: TokenCache, language_indices: Ints
    ) -> Floats:
        """Returns word plus pair weights, aligned with `windows.values`. `language_indices` is per window."""
        offsets = (language_indices.astype(np.intp) * FEATURE_COUNT).repeat(windows.lengths)
        word_weights, pair_weights = (
            self._weights.take(self._row_indices.take(offsets + feature_indices), 0)
            for feature_indices in compute_feature_indices(windows, token_cache)
        )
        weights: Floats = word_weights + pair_weights
        return weights

    def correct_logits(self, logits: Floats, batch: WindowBatch, language_indices: Ints) -> Floats:
        """Adds each post's maximum window shift to `logits`. `logits` and `language_indices` are per post."""
        window_languages = language_indices[batch.post_indices]
        token_weights = self.compute_token_weights(batch.windows, batch.token_cache, window_languages)
        shifts = batch.windows.sum_rows(token_weights)
        if len(shifts) > len(logits):
            shifts = np.maximum.reduceat(shifts, batch.post_indices.searchsorted(np.arange(len(logits))))
        shifts = shifts.clip(-MAX_LOGIT_SHIFT, MAX_LOGIT_SHIFT)
        return constrain_logits(
            logits + shifts + self._biases.take(language_indices, 0), self._implying_indices
        )
