"""Scores posts with two classifiers and accumulates their differences, in constant memory."""

import heapq
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import get_args

import numpy as np

from flagpost import Classifier, Verdicts
from flagpost.arrays import Bools, Ints
from flagpost.names import ACTIONS, HIDE, UNSUPPORTED_LANGUAGE
from flagpost_stream.evaluation.compare.results import (
    UNSCORED,
    Change,
    ChangeKind,
    ChangeSummary,
    ComparisonResults,
    FlagCounts,
    SideSummary,
    SideVerdict,
    SliceCounts,
)
from flagpost_stream.messages.post import Post

MAX_EXAMPLES = 25
"""Per kind of change."""

_WARM_UP_POST_COUNT = 256


class _Side:
    """One classifier, with its totals."""

    def __init__(self, classifier: Classifier) -> None:
        self.classifier = classifier.apart()
        self._cpu_seconds = 0.0
        self._post_count = self._flagged_count = self._hidden_count = self._unsupported_count = 0

    def warm_up(self, posts: Sequence[Post]) -> None:
        """Loads the graphs that `posts` need, which is not part of the speed. The token cache stays cold."""
        _classify_posts(self.classifier.apart(), posts)

    def score_posts(self, posts: Sequence[Post]) -> Verdicts:
        started_at = time.process_time()
        verdicts = _classify_posts(self.classifier, posts)
        self._cpu_seconds += time.process_time() - started_at
        self._post_count += len(posts)
        self._flagged_count += int(verdicts.flagged.sum())
        self._hidden_count += int((verdicts.actions == HIDE).sum())
        self._unsupported_count += int((verdicts.statuses == UNSUPPORTED_LANGUAGE).sum())
        return verdicts

    def build_summary(self) -> SideSummary:
        return SideSummary(
            model=self.classifier.version,
            effort=self.classifier.effort,
            has_correction=self.classifier.correction is not None,
            flagged=self._flagged_count,
            hidden=self._hidden_count,
            unsupported_language=self._unsupported_count,
            posts_per_cpu_second=round(self._post_count / max(self._cpu_seconds, 1e-6)),
        )


class Comparator:
    """Compares the verdicts of `candidate` with those of `live`. Their categories may differ."""

    def __init__(self, live: Classifier, candidate: Classifier) -> None:
        self._live, self._candidate = _Side(live), _Side(candidate)
        self._categories = tuple(dict.fromkeys(live.categories + candidate.categories))
        self._is_shared = np.array(
            [name in live.categories and name in candidate.categories for name in self._categories]
        )
        self._batch_count = 0
        self._post_counts: Counter[str] = Counter()
        # By language: a row per field of `FlagCounts`; a column for any label, then one per category.
        self._flag_counts: dict[str, Ints] = defaultdict(
            lambda: np.zeros((4, 1 + len(self._categories)), np.int64)
        )
        self._change_counts: Counter[ChangeKind] = Counter()
        self._examples: dict[ChangeKind, list[Change]] = {kind: [] for kind in get_args(ChangeKind)}

    @property
    def post_count(self) -> int:
        return self._post_counts.total()

    def compare_posts(self, posts: Sequence[Post]) -> list[Change]:
        """Adds `posts` to the totals, and returns their changes. Deletions are skipped."""
        if not (posts := [post for post in posts if not post.get("deleted")]):
            return []
        live, candidate = self._score_posts(posts)
        live_labels, candidate_labels = self._align_labels(live), self._align_labels(candidate)
        languages = np.where(live.languages >= 0, _decode_languages(live), _decode_languages(candidate))
        cells = np.stack(
            [live_labels, candidate_labels, candidate_labels & ~live_labels, live_labels & ~candidate_labels]
        )
        for language in set(languages.tolist()):
            self._post_counts[language] += int((is_selected := languages == language).sum())
            self._flag_counts[language] += cells[:, is_selected].sum(1)
        has_other_labels = (live_labels != candidate_labels)[:, 1:][:, self._is_shared].any(1)
        changes = [
            _build_change(posts[index], live, candidate, index)
            for index in np.flatnonzero(has_other_labels | (live.actions != candidate.actions)).tolist()
        ]
        self._change_counts.update(change.kind for change in changes)
        for kind, examples in self._examples.items():
            examples += (change for change in changes if change.kind == kind)
            examples[:] = heapq.nlargest(MAX_EXAMPLES, examples, key=_rank_change)
        return changes

    def build_results(self, source: str, live_origin: str, rejected_count: int) -> ComparisonResults:
        """Returns the totals. At least one post must have been compared."""
        return ComparisonResults(
            source=source,
            live_origin=live_origin,
            rejected=rejected_count,
            live=self._live.build_summary(),
            candidate=self._candidate.build_summary(),
            overall=self._build_slice(self.post_count, np.sum(list(self._flag_counts.values()), 0)),
            languages={
                language: self._build_slice(self._post_counts[language], self._flag_counts[language])
                for language in sorted(
                    self._post_counts, key=lambda name: (name == UNSCORED, -self._post_counts[name], name)
                )
            },
            changes={
                kind: ChangeSummary(self._change_counts[kind], list(examples))
                for kind, examples in self._examples.items()
            },
        )

    def _score_posts(self, posts: Sequence[Post]) -> tuple[Verdicts, Verdicts]:
        sides = [self._live, self._candidate]
        if not self._batch_count:
            for side in sides:
                side.warm_up(posts[:_WARM_UP_POST_COUNT])
        self._batch_count += 1
        # Classifiers of one bundle share a cache of word vectors, so the order alternates.
        verdicts = {side: side.score_posts(posts) for side in sides[:: 1 if self._batch_count % 2 else -1]}
        return verdicts[self._live], verdicts[self._candidate]

    def _align_labels(self, verdicts: Verdicts) -> Bools:
        """Returns a column for any label, and then one for each category of either side."""
        labels = np.zeros((len(verdicts), 1 + len(self._categories)), np.bool_)
        labels[:, 0] = verdicts.flagged
        labels[:, [1 + self._categories.index(name) for name in verdicts.category_names]] = verdicts.labels
        return labels

    def _build_slice(self, post_count: int, flag_counts: Ints) -> SliceCounts:
        flagged_counts, *category_counts = flag_counts.T.tolist()
        categories = {
            name: FlagCounts(
                live_count if name in self._live.classifier.categories else None,
                candidate_count if name in self._candidate.classifier.categories else None,
                added_count,
                removed_count,
            )
            for name, (live_count, candidate_count, added_count, removed_count) in zip(
                self._categories, category_counts, strict=True
            )
        }
        return SliceCounts(post_count, FlagCounts(*flagged_counts), categories)


def _classify_posts(classifier: Classifier, posts: Sequence[Post]) -> Verdicts:
    return classifier.classify(
        [post["text"] for post in posts],
        [post.get("lang") for post in posts],
        community=[post.get("community") for post in posts],
    )


def _decode_languages(verdicts: Verdicts) -> np.ndarray:
    names: np.ndarray = np.array([*verdicts.language_names, UNSCORED])[verdicts.languages]
    return names


def _build_change(post: Post, live: Verdicts, candidate: Verdicts, index: int) -> Change:
    live_verdict, candidate_verdict = live[index], candidate[index]
    kind: ChangeKind = "relabelled"
    if live_verdict.flagged != candidate_verdict.flagged:
        kind = "newly_flagged" if candidate_verdict.flagged else "no_longer_flagged"
    live_side, candidate_side = (
        SideVerdict(ACTIONS[actions.item(index)], verdict.labels, verdict.scores, verdict.matched_terms)
        for verdict, actions in ((live_verdict, live.actions), (candidate_verdict, candidate.actions))
    )
    language = live_verdict.language or candidate_verdict.language
    return Change(
        kind,
        post["id"],
        post.get("site"),
        post.get("community"),
        language,
        post["text"],
        live_side,
        candidate_side,
    )


def _rank_change(change: Change) -> tuple[float, float]:
    live_score, candidate_score = (
        max(side.scores.values(), default=0) for side in (change.live, change.candidate)
    )
    return abs(candidate_score - live_score), max(live_score, candidate_score)
