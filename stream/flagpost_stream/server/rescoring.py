"""Scoring earlier posts again under the live bundle, correction and policy."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from pydantic import BaseModel, Field

from flagpost_stream.errors import retry_while_unavailable
from flagpost_stream.messages.flag import Flag
from flagpost_stream.messages.message import get_utc_now
from flagpost_stream.messages.post import Post
from flagpost_stream.messages.review import Deletion, ReviewCandidate
from flagpost_stream.messages.topics import FLAGGED
from flagpost_stream.server.batching import ClassifierInput, split_into_batches
from flagpost_stream.server.review_service import ReviewService
from flagpost_stream.store import intake
from flagpost_stream.store.database import Db
from flagpost_stream.store.intake import QueueInsertion
from flagpost_stream.worker.classified_batch import ClassifiedBatch
from flagpost_stream.worker.snapshot import ScoringSnapshot


class ReceivedPost(NamedTuple):
    post: Post
    received_at: datetime
    offset: int


class RescoreResult(BaseModel):
    scored: int
    new_flags: int = Field(description="Posts that were queued and published as flags for the first time.")
    updated: int = Field(description="Open items that got the live scores.")


async def rescore_posts(service: ReviewService, received_posts: Sequence[ReceivedPost]) -> RescoreResult:
    """Score `received_posts` at bulk priority, apply them to the store, and publish the new flags."""
    entries = [entry for entry in received_posts if not entry.post.get("deleted")]
    insertions: list[QueueInsertion] = []
    start = 0

    def build_insertions(snapshot: ScoringSnapshot, batch: Sequence[ReceivedPost]) -> list[QueueInsertion]:
        classified = ClassifiedBatch(snapshot, [entry.post for entry in batch])
        return [
            service.build_insertion(_build_candidate(classified, index, entry))
            for index, entry in enumerate(batch)
        ]

    for inputs in split_into_batches([ClassifierInput(entry.post["text"]) for entry in entries]):
        insertions += await service.batch_router.run_bulk_call(
            build_insertions, entries[start : start + len(inputs)]
        )
        start += len(inputs)
    deletions = [
        Deletion(post_id=post["id"], site=post.get("site"), revision=post.get("revision") or None)
        for post, _, _ in received_posts
        if post.get("deleted")
    ]
    flags, updated_count = await service.store.write(_apply_events, insertions, deletions)
    # A repeated request would find these posts already queued, and would not publish them.
    await retry_while_unavailable(lambda: service.transport.send(FLAGGED, flags))
    return RescoreResult(scored=len(entries), new_flags=len(flags), updated=updated_count)


def _build_candidate(classified: ClassifiedBatch, index: int, entry: ReceivedPost) -> ReviewCandidate:
    fields = classified.build_scored_post_fields(index)
    return ReviewCandidate(
        **fields,
        kind="flag" if fields["labels"] else "edit",
        at=get_utc_now(),
        received_at=entry.received_at,
        offset=entry.offset,
        is_rescored=True,
    )


def _apply_events(
    db: Db, insertions: Sequence[QueueInsertion], deletions: Sequence[Deletion]
) -> tuple[list[Flag], int]:
    """Apply `deletions` and `insertions`, and return the new flags and the number of updated items."""
    # Deletions come first, so that a post that has been deleted since is not published.
    intake.apply_review_events(db, deletions, 0)
    new_flags, updated_count = intake.apply_rescored_posts(db, insertions)
    flags = [
        Flag.model_validate(dict(flag.scored_post) | {"flagged_at": flag.scored_at}) for flag in new_flags
    ]
    return flags, updated_count
