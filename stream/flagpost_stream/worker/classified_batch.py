"""One batch of posts with its verdicts, and the messages that are built from them."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import Any
from zlib import crc32

import numpy as np

from flagpost import Verdict
from flagpost.arrays import Bools
from flagpost.names import ACTIONS, ALLOW, EMPTY, REVIEW
from flagpost.verdict import SCORE_DECIMALS
from flagpost_stream.messages.flag import Flag
from flagpost_stream.messages.message import get_utc_now, hash_text
from flagpost_stream.messages.post import Post
from flagpost_stream.messages.review import Deletion, ReviewCandidate, ReviewEvent
from flagpost_stream.messages.transport import SourcedBatch
from flagpost_stream.messages.verdict import VerdictMessage
from flagpost_stream.worker.snapshot import ScoringSnapshot

_MAX_TIMESTAMP_MS = datetime(9999, 1, 1, tzinfo=UTC).timestamp() * 1000


class ClassifiedBatch:
    """Classifies `batch` under `snapshot`. Indices refer to `posts`, which leaves out the deletions."""

    def __init__(self, snapshot: ScoringSnapshot, batch: Sequence[Post]) -> None:
        self.snapshot = snapshot
        self.posts = [post for post in batch if not post.get("deleted")]
        self.verdicts = snapshot.classify_posts(self.posts)
        self._batch = batch
        self._batch_indices: Sequence[int] = (
            range(len(batch))
            if len(self.posts) == len(batch)
            else [index for index, post in enumerate(batch) if not post.get("deleted")]
        )
        self._source_records = batch.source_records if isinstance(batch, SourcedBatch) else None
        self._scored_at = get_utc_now()
        self._fields_by_flagged_index = {
            index: self.build_scored_post_fields(index) for index in _list_indices(self.verdicts.flagged)
        }

    def build_scored_post_fields(self, index: int, verdict: Verdict | None = None) -> dict[str, Any]:
        """Return all fields of the `ScoredPost` at `index`. A given `verdict` is not built again."""
        verdict = verdict or self.verdicts[index]
        fields = self.snapshot.build_scored_post_fields(self.posts[index], verdict)
        fields["action"] = ACTIONS[self.verdicts.actions.item(index)]
        if self.snapshot.classifier.correction and verdict.scores:
            scores = self._uncorrected_scores[index].tolist()
            fields["uncorrected_scores"] = dict(zip(self.verdicts.category_names, scores, strict=True))
        return fields

    def build_flags(self) -> list[Flag]:
        flags = [
            Flag(**fields, flagged_at=self._scored_at, text_sha256=hash_text(fields["post"]["text"]))
            for fields in self._fields_by_flagged_index.values()
        ]
        return self._attach_source_records(flags, self._fields_by_flagged_index)

    def build_review_events(self, known_indices: Collection[int]) -> list[ReviewEvent]:
        """Return the events for the `review` topic. `known_indices` refer to the whole batch."""
        flagged_fields = self._fields_by_flagged_index
        events: list[ReviewEvent] = [self._build_candidate(index, "flag") for index in flagged_fields]
        events += [
            self._build_candidate(index, "language")
            for index in _list_indices(self.verdicts.actions == REVIEW)
        ]
        events += [
            self._build_candidate(index, "audit", self.snapshot.audit_rate)
            for index in self._select_audit_indices()
        ]
        # The store ignores an edit of a post that it has not seen, so edits and deletions come last.
        events += [
            self._build_candidate(index, "edit")
            for index, post in enumerate(self.posts)
            if (post.get("revision") or (known_indices and self._batch_indices[index] in known_indices))
            and index not in flagged_fields
        ]
        if len(self.posts) < len(self._batch):
            events += [
                Deletion(
                    post_id=post["id"],
                    site=post.get("site"),
                    revision=post.get("revision") or None,
                    author=post.get("author") if post.get("deletes_author") else None,
                )
                for post in self._batch
                if post.get("deleted")
            ]
        return events

    def build_verdict_messages(self) -> list[VerdictMessage]:
        """Return a message for every post, without its text."""
        messages = [
            VerdictMessage(
                **self.build_scored_post_fields(index, verdict),
                post_id=post["id"],
                site=post.get("site"),
                community=post.get("community"),
                revision=post.get("revision") or 0,
                text_sha256=hash_text(post["text"]),
                status=verdict.status,
                flagged=verdict.flagged,
                scored_at=self._scored_at,
            )
            for index, (post, verdict) in enumerate(zip(self.posts, self.verdicts, strict=True))
        ]
        return self._attach_source_records(messages, range(len(messages)))

    @cached_property
    def _uncorrected_scores(self) -> Any:
        return self.verdicts.uncorrected_scores.astype(np.float64).round(SCORE_DECIMALS)

    def _build_candidate(self, index: int, kind: Any, chance: float = 1) -> ReviewCandidate:
        fields = self._fields_by_flagged_index.get(index) or self.build_scored_post_fields(index)
        offset, received_at = self._batch_indices[index], None
        if self._source_records:
            record = self._source_records[offset]
            offset = record.offset
            # The producer chooses the timestamp, which is -1 if it gave none.
            if 0 <= record.timestamp < _MAX_TIMESTAMP_MS:
                received_at = datetime.fromtimestamp(record.timestamp / 1000, UTC)
        return ReviewCandidate(
            **fields, kind=kind, at=self._scored_at, chance=chance, received_at=received_at, offset=offset
        )

    def _select_audit_indices(self) -> list[int]:
        """Sample allowed posts of any language by their id's hash, so that a redelivery selects them too."""
        if not self.snapshot.audit_rate:
            return []
        hashes = np.array([crc32(post["id"].encode()) for post in self.posts], np.int64)
        is_eligible = (self.verdicts.actions == ALLOW) & (self.verdicts.statuses != EMPTY)
        return _list_indices((hashes < self.snapshot.audit_rate * 2**32) & is_eligible)

    def _attach_source_records[T](self, messages: list[T], indices: Collection[int]) -> list[T]:
        if not (records := self._source_records):
            return messages
        return SourcedBatch(messages, [records[self._batch_indices[index]] for index in indices])


def _list_indices(mask: Bools) -> list[int]:
    indices: list[int] = np.flatnonzero(mask).tolist()
    return indices
