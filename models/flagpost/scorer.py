"""Runs a bundle: converts posts to token ids, languages and logits. It applies no policy."""

import copy
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self
from weakref import WeakValueDictionary

import numpy as np

from flagpost.arrays import Bools, Floats, Ints, Ragged
from flagpost.bundle import LANGUAGE_ID_FILE, Bundle
from flagpost.cascade import Cascade, CascadeResult, CascadeStage, rank_windows, run_cascade
from flagpost.correction import CorrectionTable
from flagpost.names import Effort
from flagpost.stages.batch import BatchNetwork, WindowBatch
from flagpost.stages.encoder import Encoder
from flagpost.stages.ensemble import Ensemble
from flagpost.stages.screen import Screen, WeightTable, compute_token_weights
from flagpost.text.language import DetectedLanguages, LanguageIdentifier
from flagpost.text.ngrams import hash_ngrams
from flagpost.text.token_cache import TokenCache
from flagpost.text.token_expander import TokenExpander
from flagpost.text.windows import add_sentence_windows, cut_windows

_LANGUAGE_FEATURE = "language"


class PostScores(NamedTuple):
    """Per post, the maximum over its windows and its plausible languages."""

    logits: Floats
    """After the correction. Meaningless where `depths` is 0."""
    uncorrected_logits: Floats
    """Negative infinity where `depths` is 0."""
    targets: Ints
    """An index into `TARGETS`, or -1."""
    depths: Ints
    """The number of stages that scored the post: 0 if no language is plausible."""
    is_deferred: Bools


@dataclass(frozen=True)
class _TokenFeatures:
    """Computes what the token cache stores per token: language evidence, and screen weights per language.

    It is separate from `Scorer` because a cache that referred to its scorer would form a reference cycle,
    which keeps a discarded classifier's models in memory until a full garbage collection.
    """

    identifier: LanguageIdentifier
    screen_table: WeightTable
    """The token tables of `languages` side by side, so that an n-gram costs one memory access."""
    languages: Sequence[str]

    def __call__(self, tokens: list[str], hashes: Ints) -> Mapping[str, Floats]:
        ngrams = hash_ngrams(tokens)
        weights = compute_token_weights(self.screen_table, hashes, ngrams)
        weights_by_language = weights.reshape(len(tokens), len(self.languages), -1).swapaxes(0, 1)
        features = dict(zip(self.languages, weights_by_language, strict=True))
        return features | {_LANGUAGE_FEATURE: self.identifier.compute_evidence(tokens, ngrams)}


class Scorer:
    """Scores posts with `bundle`. Not thread-safe, because it owns a token cache."""

    def __init__(self, bundle: Bundle) -> None:
        manifest = bundle.manifest
        self.bundle = bundle
        self.categories, self.languages = manifest.category_names, tuple(manifest.languages)
        self.correction: CorrectionTable | None = None
        self.vocabulary = bundle.load_vocabulary()
        self._identifier = self._load_identifier()
        self.cascades: dict[str, Cascade] = {}
        token_tables = []
        for language in self.languages:
            arrays = bundle.load_arrays(manifest.stages[0].models[language].files["weights"])
            token_tables.append(WeightTable.from_arrays(arrays, "tokens"))
            if (column_count := token_tables[-1].values.shape[1]) != len(self.categories):
                raise bundle.create_damage_error(
                    f"the screen for {language} has {column_count} columns"
                    f" for {len(self.categories)} categories"
                )
            self.cascades[language] = self._build_cascade(language, Screen(arrays, language))
        screen_table = WeightTable.concatenate_columns(token_tables)
        self._token_features = _TokenFeatures(self._identifier, screen_table, self.languages)
        self.token_cache = TokenCache(self.vocabulary, self._token_features)

    def copy_with_new_cache(self) -> Self:
        """Returns a scorer for another thread, which shares everything but the token cache."""
        scorer = copy.copy(self)
        scorer.token_cache = TokenCache(self.vocabulary, self._token_features)
        return scorer

    def identify_languages(self, posts: Ragged, hints: Ints) -> DetectedLanguages:
        """Identifies the languages of `posts`. `hints` has an index into `languages`, or -1, per post."""
        evidence = self.token_cache.features[_LANGUAGE_FEATURE].take(posts.values, 0)
        return self._identifier.identify_languages(posts, evidence, hints)

    def score_posts(
        self,
        posts: Ragged,
        texts: Sequence[str],
        detected: DetectedLanguages,
        effort: Effort,
        defer: bool = False,
    ) -> PostScores:
        """Scores `posts`, the non-empty token ids of `texts`. With `defer`, no encoder stage runs."""
        logits = np.full((len(posts), len(self.categories)), -np.inf, np.float32)
        targets = np.full(len(posts), -1, np.int8)
        depths = np.zeros(len(posts), np.int8)
        is_deferred = np.zeros(len(posts), np.bool_)
        windows = cut_windows(posts)
        full_batch = WindowBatch(
            self.token_cache, *add_sentence_windows(posts, *windows, self.token_cache.hashes), texts
        )
        for language_index, language in enumerate(self.languages):
            is_plausible = detected.plausible[:, language_index][full_batch.post_indices]
            if not len(window_indices := np.flatnonzero(is_plausible)):
                continue
            batch = full_batch.take(window_indices)
            result = run_cascade(self.cascades[language], batch, effort, defer)
            for category_index in range(len(self.categories)):
                np.maximum.at(logits[:, category_index], batch.post_indices, result.logits[:, category_index])
            np.maximum.at(depths, batch.post_indices, result.depths)
            if defer:
                is_deferred[batch.post_indices[result.is_deferred]] = True
            if target_bias := self.bundle.manifest.target_bias.get(language):
                is_likeliest = detected.likeliest[batch.post_indices] == language_index
                top_windows = _find_target_windows(result, batch.post_indices, is_likeliest)
                target_logits = result.target_logits[top_windows] + target_bias
                targets[batch.post_indices[top_windows]] = target_logits.argmax(1)
        corrected_logits: Floats = logits
        if self.correction:
            # A correction is learned on the overlapping windows alone.
            batch = WindowBatch(self.token_cache, *windows, texts)
            corrected_logits = self.correction.correct_logits(logits, batch, detected.likeliest)
        return PostScores(corrected_logits, logits, targets, depths, is_deferred)

    def _load_identifier(self) -> LanguageIdentifier:
        arrays = self.bundle.load_arrays(LANGUAGE_ID_FILE)
        column_count, class_count = arrays["logits"].shape[1], len(self.bundle.manifest.language_classes)
        if column_count != class_count:
            raise self.bundle.create_damage_error(
                f"{LANGUAGE_ID_FILE} has {column_count} columns for {class_count} language_classes"
            )
        return LanguageIdentifier(arrays, self.languages, self.vocabulary)

    def _build_cascade(self, language: str, screen: Screen) -> Cascade:
        manifest, expander = self.bundle.manifest, TokenExpander(self.vocabulary, language)
        batch_stages: list[CascadeStage[BatchNetwork]] = []
        encoder_stages: list[CascadeStage[Encoder]] = []
        for stage in manifest.stages:
            model = stage.models[language]
            if stage.kind == "encoder":
                encoder = Encoder(self.bundle, model, expander)
                encoder_stages.append(CascadeStage(encoder, stage, language, manifest))
            else:
                network = screen if stage.kind == "screen" else Ensemble(self.bundle, model, expander)
                batch_stages.append(CascadeStage(network, stage, language, manifest))
        return Cascade(batch_stages, encoder_stages)


_loaded_scorers: WeakValueDictionary[tuple[Path, str, int], Scorer] = WeakValueDictionary()


def load_scorer(directory: str | os.PathLike[str], threads: int) -> Scorer:
    """Verifies the bundle in `directory`, and returns a scorer that is shared while a caller holds it.

    Callers score with its `copy_with_new_cache`.
    """
    bundle = Bundle(directory, threads)
    key = (bundle.directory, bundle.digest, threads)
    if (scorer := _loaded_scorers.get(key)) is None:
        scorer = _loaded_scorers[key] = Scorer(bundle)
    return scorer


def _find_target_windows(result: CascadeResult, post_indices: Ints, is_eligible: Bools) -> Ints:
    """Returns the index of each post's most offensive window among those eligible that have target logits."""
    window_indices = np.flatnonzero(is_eligible & ~np.isnan(result.target_logits[:, 0]))
    top_windows: Ints = window_indices[
        rank_windows(post_indices[window_indices], result.logits[window_indices, 0]) == 0
    ]
    return top_windows
