"""Explains a verdict, and attributes a score to the words of the post.

A word's weight is the mean of two effects on one category's score: the drop when the word is removed, and the
score of the word alone. The first finds words that matter only in context. The second finds each of several
insults, where removing one changes little.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from flagpost.arrays import Floats, Ints, Ragged, sigmoid
from flagpost.manifest import StageKind
from flagpost.names import Action, Effort
from flagpost.scorer import Scorer
from flagpost.text.language import DetectedLanguages
from flagpost.text.normalise import Token
from flagpost.text.token_expander import is_emoji
from flagpost.text.windows import cut_windows

_MAX_CANDIDATES = 8
_MAX_WINDOWS = 3
_MIN_RELATIVE_WEIGHT = 0.6


class Span(NamedTuple):
    """The slice `text[start:end]`, with a `weight` between 0 and 1. A blocked term has weight 1."""

    start: int
    end: int
    weight: float


@dataclass(frozen=True)
class Word:
    """A span with its text."""

    text: str
    start: int
    end: int
    weight: float


@dataclass(frozen=True)
class Explanation:
    """Why a post got its verdict. The mappings are by category, and empty unless the post was scored."""

    category: str | None
    """The category that `words` account for: the highest label, or else the nearest to its threshold."""
    words: list[Word]
    stage: StageKind | None
    """The kind of the last stage that scored the post."""
    depth: int
    """The number of stages that scored the post, out of `stage_count`."""
    stage_count: int
    effort: Effort
    action: Action
    thresholds: dict[str, float]
    uncorrected_scores: dict[str, float]
    learner_share: dict[str, float]
    """The score minus the uncorrected score."""
    allowed_terms: list[str]
    """The policy's allowed terms that were hidden from the models."""

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)


def build_spans(
    text: str, tokens: Sequence[Token], weights: Floats, term_spans: Sequence[Span] = ()
) -> list[Span]:
    """Returns `term_spans` and the spans of the `tokens` with the highest `weights`, merged if adjacent."""
    min_weight = _MIN_RELATIVE_WEIGHT * (1 if term_spans else weights.max(initial=0))
    token_spans = [
        Span(tokens[index].start, tokens[index].end, round(float(weights[index]), 3))
        for index in np.flatnonzero((weights > 0) & (weights >= min_weight)).tolist()
    ]
    spans: list[Span] = []
    # Tokens are in reading order, which differs from text order in reversed text, and they may overlap.
    for span in sorted([*token_spans, *term_spans]):
        if spans and not text[spans[-1].end : span.start].strip():
            previous_span = spans.pop()
            end, weight = max(previous_span.end, span.end), max(previous_span.weight, span.weight)
            span = Span(previous_span.start, end, weight)
        spans.append(span)
    return spans


def compute_attributions(
    scorer: Scorer, post: Ragged, text: str, detected: DetectedLanguages, effort: Effort, category_index: int
) -> Floats:
    """Returns each token's weight for the category at `category_index`. `post` is the one row of `text`."""
    if not detected.plausible.any():
        return np.zeros(len(post.values))
    token_cache = scorer.token_cache

    def score_variants(rows: list[list[int]]) -> Floats:
        variants = Ragged.from_rows([row or [token_cache.NEUTRAL_ID] for row in rows])
        languages = DetectedLanguages._make(column.repeat(len(rows), 0) for column in detected)
        post_scores = scorer.score_posts(variants, [text] * len(rows), languages, effort)
        return sigmoid(post_scores.logits[:, category_index])

    priorities = _compute_priorities(scorer, post, detected, category_index)
    index_windows, _ = cut_windows(Ragged(np.arange(len(post.values)), post.lengths))
    window_priorities = index_windows.max_rows(priorities[index_windows.values])
    weight_by_token: dict[int, float] = {}
    for window_index in _argsort_descending(window_priorities)[:_MAX_WINDOWS]:
        token_indices = index_windows[window_index]
        window = post.values[token_indices].tolist()
        ranked_ids = post.values[token_indices[_argsort_descending(priorities[token_indices])]].tolist()
        candidates = [
            token_id
            for token_id in dict.fromkeys(ranked_ids)
            if not token_cache.is_symbol[token_id] or is_emoji(token_cache.tokens[token_id])
        ][:_MAX_CANDIDATES]
        ablations = [[token_id for token_id in window if token_id != removed_id] for removed_id in candidates]
        window_score, *scores = score_variants([window, *ablations, *([id_] for id_ in candidates)]).tolist()
        for token_id, score_without, score_alone in zip(
            candidates, scores[: len(candidates)], scores[len(candidates) :], strict=True
        ):
            weight = (max(window_score - score_without, 0) + min(score_alone, window_score)) / 2
            weight_by_token[token_id] = max(weight_by_token.get(token_id, 0), weight)
    return np.array([weight_by_token.get(token_id, 0) for token_id in post.values.tolist()], np.float64)


def _compute_priorities(
    scorer: Scorer, post: Ragged, detected: DetectedLanguages, category_index: int
) -> Floats:
    """Returns each token's screen and correction weight, which selects the tokens that are worth testing."""
    screen_weights = [
        scorer.token_cache.features[language][post.values, category_index]
        for language, is_plausible in zip(scorer.languages, detected.plausible[0], strict=True)
        if is_plausible
    ]
    priorities: Floats = np.max(screen_weights, 0)
    if scorer.correction:
        columns = [category_index] if category_index else [0, *scorer.bundle.manifest.implying_indices]
        weights = scorer.correction.compute_token_weights(post, scorer.token_cache, detected.likeliest)
        priorities += weights[:, columns].max(1)
    return priorities


def _argsort_descending(values: Floats) -> Ints:
    return (-values).argsort(kind="stable")
