"""The effect that a policy would have, computed by `apply_policy` on stored score vectors."""

import copy
import time
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from flagpost import Policy
from flagpost.arrays import Bools
from flagpost.names import HIDE
from flagpost.policy import PolicyResult, ResolvedPolicy, apply_policy
from flagpost_stream.server.review_service import ReviewService
from flagpost_stream.store import score_samples
from flagpost_stream.store.database import Db
from flagpost_stream.store.score_samples import ScoreMatrix

HISTOGRAM_BIN_COUNT = 100
TERMS_NOTE = "Blocked and allowed terms are left out: the sample has scores and no text."

type Share = Annotated[
    float | None, Field(description="Unrounded, from 0 to 1. Null if the sample is empty.")
]


class ReviewedPosts(BaseModel):
    count: int
    labelled_count: int = Field(description="How many of them the previewed policy gives this label.")


class Shares(BaseModel):
    """`share` is under the previewed policy, and `saved_share` under the live one."""

    share: Share
    saved_share: Share


class CategoryPreview(Shares):
    """The shares of a language's posts that get one label."""

    threshold: float = Field(
        description="The effective threshold under the previewed policy, for `community` or the top level."
    )
    histogram: list[int] = Field(description="The estimated number of posts in each of 100 equal score bins.")
    confirmed: ReviewedPosts = Field(description="Recent posts for which a moderator confirmed the category.")
    cleared: ReviewedPosts = Field(description="Recent posts for which a moderator denied it.")


class LanguagePreview(Shares):
    """The shares of one language's posts that are flagged."""

    sample_size: int
    categories: dict[str, CategoryPreview]


class CommunityPreview(Shares):
    """The shares of one community's posts that are flagged."""

    sample_size: int


class AutoHidePreview(BaseModel):
    """What one category's entries in `auto_hide_thresholds` would hide."""

    threshold: float | None = Field(description="For `community` or the top level. Null if it has none.")
    share: Share
    hidden_count: int = Field(description="Of the reviewed posts.")
    wrong_count: int = Field(description="Of the hidden posts, those that a moderator judged fine.")


class PolicyPreview(Shares):
    """The shares of the last day's scored posts, or of those of `community`, that are flagged."""

    note: str
    community: str | None
    sample_size: int
    languages: dict[str, LanguagePreview]
    communities: dict[str, CommunityPreview] = Field(description="Each community that has sampled posts.")
    hidden_share: Share
    reviewed_count: int
    auto_hide: dict[str, AutoHidePreview]


async def preview_policy(
    service: ReviewService, policy: Policy, community: str | None = None
) -> PolicyPreview:
    """Compare `policy` with the live one, on all posts or on those of `community`.

    Raise `UnknownNameError` for a name that the bundle lacks.
    """
    serving_state = service.serving_state

    def read_preview(db: Db) -> PolicyPreview:
        classifier = serving_state.classifier
        resolved_policy = serving_state.resolve_policy(policy, classifier)
        categories, languages = classifier.bundle.manifest.categories, classifier.languages
        sample = score_samples.get_recent_scores(db, classifier.categories, languages, time.time())
        reviewed_posts, true_labels = score_samples.get_labelled_scores(db, categories, languages)
        if community is not None:
            sample, _ = _select_community(sample, community)
            reviewed_posts, rows = _select_community(reviewed_posts, community)
            true_labels = true_labels[rows]
        return _compute_preview(
            resolved_policy, classifier.resolved_policy, community, sample, reviewed_posts, true_labels
        )

    return await service.store.read(read_preview)


def _select_community(matrix: ScoreMatrix, community: str) -> tuple[ScoreMatrix, list[int]]:
    """Return the rows of `matrix` that belong to `community`, and their indices."""
    rows = [row for row, name in enumerate(matrix.communities) if name == community]
    selection = ScoreMatrix(
        matrix.scores[rows],
        matrix.uncorrected_scores[rows],
        matrix.language_indices[rows],
        [community] * len(rows),
        matrix.weights[rows],
    )
    return selection, rows


def _compute_preview(
    policy: ResolvedPolicy,
    saved_policy: ResolvedPolicy,
    community: str | None,
    sample: ScoreMatrix,
    reviewed_posts: ScoreMatrix,
    true_labels: NDArray[np.int8],
) -> PolicyPreview:
    """`true_labels` has a row per reviewed post and a column per category: 1, 0, or -1 if unknown."""
    result, saved_result = _apply_to_matrix(policy, sample), _apply_to_matrix(saved_policy, sample)
    reviewed_labels = _apply_to_matrix(policy, reviewed_posts).labels
    thresholds = policy.get_thresholds(community)
    is_flagged, was_flagged = result.flagged, saved_result.flagged
    is_fine = (true_labels[:, 0] == 0) & ~(true_labels == 1).any(1)
    rows_by_community: dict[str, list[int]] = {}
    for row, name in enumerate(sample.communities):
        if name is not None:
            rows_by_community.setdefault(name, []).append(row)

    def preview_category(language_index: int, column: int) -> CategoryPreview:
        rows = sample.language_indices == language_index
        reviewed_rows = reviewed_posts.language_indices == language_index
        weights = sample.weights[rows]
        histogram, _ = np.histogram(sample.scores[rows, column], HISTOGRAM_BIN_COUNT, (0, 1), weights=weights)
        return CategoryPreview(
            share=_compute_share(result.labels[rows, column], weights),
            saved_share=_compute_share(saved_result.labels[rows, column], weights),
            threshold=thresholds[policy.languages[language_index]][policy.categories[column]],
            histogram=np.rint(histogram).astype(int).tolist(),
            confirmed=_count_reviewed(reviewed_labels[reviewed_rows & (true_labels[:, column] == 1), column]),
            cleared=_count_reviewed(reviewed_labels[reviewed_rows & (true_labels[:, column] == 0), column]),
        )

    def preview_language(language_index: int) -> LanguagePreview:
        rows = sample.language_indices == language_index
        return LanguagePreview(
            share=_compute_share(is_flagged[rows], sample.weights[rows]),
            saved_share=_compute_share(was_flagged[rows], sample.weights[rows]),
            sample_size=int(rows.sum()),
            categories={
                name: preview_category(language_index, column)
                for column, name in enumerate(policy.categories)
            },
        )

    def preview_community(rows: list[int]) -> CommunityPreview:
        weights = sample.weights[rows]
        return CommunityPreview(
            share=_compute_share(is_flagged[rows], weights),
            saved_share=_compute_share(was_flagged[rows], weights),
            sample_size=len(rows),
        )

    def preview_auto_hide(column: int) -> AutoHidePreview:
        category_policy = _restrict_auto_hide(policy, column)
        is_hidden = _apply_to_matrix(category_policy, reviewed_posts).actions == HIDE
        effective_policy = policy.effective_policies[int(policy.get_community_indices(community))]
        return AutoHidePreview(
            threshold=effective_policy.auto_hide_thresholds.get(policy.categories[column]),
            share=_compute_share(_apply_to_matrix(category_policy, sample).actions == HIDE, sample.weights),
            hidden_count=int(is_hidden.sum()),
            wrong_count=int((is_hidden & is_fine).sum()),
        )

    return PolicyPreview(
        share=_compute_share(is_flagged, sample.weights),
        saved_share=_compute_share(was_flagged, sample.weights),
        note=TERMS_NOTE,
        community=community,
        sample_size=len(sample.weights),
        languages={name: preview_language(index) for index, name in enumerate(policy.languages)},
        communities={name: preview_community(rows) for name, rows in sorted(rows_by_community.items())},
        hidden_share=_compute_share(result.actions == HIDE, sample.weights),
        reviewed_count=len(true_labels),
        auto_hide={name: preview_auto_hide(column) for column, name in enumerate(policy.categories)},
    )


def _restrict_auto_hide(policy: ResolvedPolicy, column: int) -> ResolvedPolicy:
    """Return a copy of `policy` that hides posts only by the category at `column`."""
    restricted_policy = copy.copy(policy)
    if policy.hide_thresholds is not None:
        is_category = np.arange(len(policy.categories)) == column
        restricted_policy.hide_thresholds = np.where(is_category, policy.hide_thresholds, np.inf)
    return restricted_policy


def _apply_to_matrix(policy: ResolvedPolicy, matrix: ScoreMatrix) -> PolicyResult:
    return apply_policy(
        policy,
        matrix.scores,
        matrix.language_indices,
        uncorrected_scores=matrix.uncorrected_scores,
        communities=matrix.communities,
    )


def _compute_share(is_selected: Bools, weights: NDArray[np.float64]) -> float | None:
    return float(weights[is_selected].sum() / weights.sum()) if len(weights) else None


def _count_reviewed(has_label: Bools) -> ReviewedPosts:
    return ReviewedPosts(count=len(has_label), labelled_count=int(has_label.sum()))
