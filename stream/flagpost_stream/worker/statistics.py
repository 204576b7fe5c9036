"""A worker's post counts and its sample of score vectors."""

import threading
import uuid
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flagpost import Classifier, Verdicts
from flagpost.arrays import Ints
from flagpost.names import SCORED, STATUSES
from flagpost.verdict import compute_scores
from flagpost_stream.learning.unknown_words import compute_unknown_word_share
from flagpost_stream.messages.message import get_utc_now
from flagpost_stream.messages.post import Post
from flagpost_stream.messages.review import ScoreSample, WorkerStatistics
from flagpost_stream.worker.reservoir import Reservoir

SAMPLE_SIZE = 64
"""Score vectors per `WorkerStatistics`, whatever the number of posts."""


class PostCounts(NamedTuple):
    """Counts by group: the language of a scored post, or the status of any other."""

    posts: Counter[str]
    flagged: Counter[str]


class _SampledPost(NamedTuple):
    text: str
    community: str | None
    language_index: int
    scores: list[float]
    uncorrected_scores: list[float]


class StatisticsCollector:
    """Counts posts and, if `keeps_samples`, samples their scores uniformly. Thread-safe."""

    def __init__(self, keeps_samples: bool = True) -> None:
        self._keeps_samples = keeps_samples
        self._worker_id = uuid.uuid4().hex
        self._sequence = 0
        self._lock = threading.Lock()
        self._totals = PostCounts(Counter(), Counter())
        self._reported_totals = PostCounts(Counter(), Counter())
        self._reservoir = Reservoir[_SampledPost](SAMPLE_SIZE)
        self._sampled_classifier: Classifier | None = None

    def record_batch(self, classifier: Classifier, posts: Sequence[Post], verdicts: Verdicts) -> None:
        """Record the `verdicts` that `classifier` gave for `posts`."""
        is_scored = verdicts.statuses == SCORED
        groups = (*STATUSES, *verdicts.language_names)
        group_indices = np.where(
            is_scored, verdicts.languages.astype(np.intp) + len(STATUSES), verdicts.statuses
        )
        post_counts = np.bincount(group_indices, minlength=len(groups)).tolist()
        flagged_counts = np.bincount(group_indices[verdicts.flagged], minlength=len(groups)).tolist()
        with self._lock:
            for group, post_count, flagged_count in zip(groups, post_counts, flagged_counts, strict=True):
                if post_count:
                    self._totals.posts[group] += post_count
                    self._totals.flagged[group] += flagged_count
            if self._keeps_samples:
                self._sample_posts(classifier, posts, verdicts, np.flatnonzero(is_scored))

    def get_totals(self) -> PostCounts:
        """Return the counts since the start, including the languages of earlier bundles."""
        with self._lock:
            return self._copy_totals()

    def take_statistics(self) -> WorkerStatistics:
        """Return the counts and the sample since the previous call. Blocks to tokenise the sampled posts."""
        with self._lock:
            previous_totals, totals = self._reported_totals, self._copy_totals()
            self._reported_totals = totals
            self._sequence = sequence = self._sequence + 1
            classifier, sampled_posts = self._sampled_classifier, self._reservoir.items
            self._sampled_classifier, self._reservoir = None, Reservoir(SAMPLE_SIZE)
        post_counts = totals.posts - previous_totals.posts
        return WorkerStatistics(
            worker=self._worker_id,
            sequence=sequence,
            at=get_utc_now(),
            posts=post_counts,
            flagged={group: totals.flagged[group] - previous_totals.flagged[group] for group in post_counts},
            bundle=classifier.digest if classifier else None,
            categories=classifier.categories if classifier else (),
            samples=[_build_score_sample(classifier, post) for post in sampled_posts] if classifier else [],
        )

    def _copy_totals(self) -> PostCounts:
        return PostCounts(self._totals.posts.copy(), self._totals.flagged.copy())

    def _sample_posts(
        self, classifier: Classifier, posts: Sequence[Post], verdicts: Verdicts, scored_indices: Ints
    ) -> None:
        def build_sampled_posts(retained_indices: Ints) -> list[_SampledPost]:
            indices = scored_indices[retained_indices]
            return list(
                map(
                    _SampledPost,
                    [posts[index]["text"] for index in indices.tolist()],
                    [posts[index].get("community") for index in indices.tolist()],
                    verdicts.languages[indices].tolist(),
                    verdicts.scores[indices].tolist(),
                    compute_scores(verdicts.uncorrected_logits[indices]).tolist(),
                    strict=True,
                )
            )

        # Scores of different bundles are not comparable, and their columns may differ.
        if self._sampled_classifier and self._sampled_classifier.digest != classifier.digest:
            self._reservoir = Reservoir(SAMPLE_SIZE)
        self._sampled_classifier = classifier
        self._reservoir.offer_batch(len(scored_indices), build_sampled_posts)


def _build_score_sample(classifier: Classifier, post: _SampledPost) -> ScoreSample:
    return ScoreSample(
        language=classifier.languages[post.language_index],
        community=post.community,
        scores=tuple(post.scores),
        uncorrected_scores=tuple(post.uncorrected_scores),
        unknown_word_share=compute_unknown_word_share(classifier, post.text),
    )
