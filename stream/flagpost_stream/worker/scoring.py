"""Scoring batches of posts under the current bundle, correction and policy."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from flagpost import Classifier
from flagpost_stream.messages.flag import Flag
from flagpost_stream.messages.post import Post
from flagpost_stream.messages.review import ReviewEvent
from flagpost_stream.messages.state import State
from flagpost_stream.messages.verdict import VerdictMessage
from flagpost_stream.worker.classified_batch import ClassifiedBatch
from flagpost_stream.worker.snapshot import ScoringSnapshot
from flagpost_stream.worker.statistics import StatisticsCollector

__all__ = ["ScoredBatch", "ScoringService", "ScoringSnapshot"]


class ScoredBatch(NamedTuple):
    flags: list[Flag]
    review_events: list[ReviewEvent]
    verdicts: list[VerdictMessage]


class ScoringService:
    """Turns posts into flags and statistics and, as its parameters say, into review events and verdicts."""

    def __init__(
        self, classifier: Classifier, emits_review_events: bool = True, emits_verdicts: bool = False
    ) -> None:
        self.emits_verdicts = emits_verdicts
        self.snapshot = ScoringSnapshot(classifier)
        self.emits_review_events = emits_review_events
        self.statistics = StatisticsCollector(keeps_samples=emits_review_events)

    def apply_state(self, state: State, classifier: Classifier | None = None) -> None:
        """Switch to `state`, and to the bundle of `classifier` if given.

        A correction for another bundle is ignored, as are policy entries for categories or languages that
        the bundle lacks.
        """
        classifier = classifier or self.snapshot.classifier
        if state.policy != classifier.policy:
            classifier = classifier.with_policy(state.policy, ignore_unknown=True)
        correction = (
            state.correction if state.correction and state.correction.bundle == classifier.digest else None
        )
        if correction != classifier.correction:
            classifier = classifier.with_correction(correction)
        self.snapshot = ScoringSnapshot(classifier, state.number, state.audit_rate)

    def score_batch(self, batch: Sequence[Post], known_indices: Collection[int] = ()) -> ScoredBatch:
        """Classify the posts in `batch`, which may include deletions. Blocks during inference.

        The posts at `known_indices` may already be queued, so they are edits even without a revision.
        """
        classified = ClassifiedBatch(self.snapshot, batch)
        self.statistics.record_batch(classified.snapshot.classifier, classified.posts, classified.verdicts)
        return ScoredBatch(
            classified.build_flags(),
            classified.build_review_events(known_indices) if self.emits_review_events else [],
            classified.build_verdict_messages() if self.emits_verdicts else [],
        )
