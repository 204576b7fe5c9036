"""Applies scored posts and deletions to the queue. Applying an event twice changes nothing."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from flagpost_stream.messages.post import Post
from flagpost_stream.messages.review import Deletion, WorkerStatistics
from flagpost_stream.store import audit, counters, deletions, items, tombstones
from flagpost_stream.store.database import Db
from flagpost_stream.store.errors import ErasedError, NotFoundError
from flagpost_stream.store.identity import POST_CONDITION, PostKey, get_post_key
from flagpost_stream.store.insertions import QueueInsertion, apply_insertion
from flagpost_stream.store.items import Item
from flagpost_stream.store.reports import record_report
from flagpost_stream.store.worker_statistics import record_statistics

__all__ = [
    "QueueInsertion",
    "RescoreResult",
    "add_report",
    "apply_rescored_posts",
    "apply_review_events",
    "find_known_posts",
    "report_stored_post",
]


class RescoreResult(NamedTuple):
    new_flags: list[QueueInsertion]
    updated_count: int
    """The number of open items that got new scores."""


def apply_review_events(
    db: Db, events: Sequence[QueueInsertion | Deletion | WorkerStatistics], audits_per_hour: int
) -> None:
    """Applies `events` in order. An audit sample beyond `audits_per_hour` only counts as an edit."""
    tombstones.record_repeated_time(db)
    audit_budget = audit.get_remaining_budget(db, audits_per_hour)
    new_flags = []
    for event in events:
        if isinstance(event, WorkerStatistics):
            record_statistics(db, event)
        elif isinstance(event, Deletion) and event.author:
            deletions.delete_author_posts(db, event.author, event.site or "")
        elif isinstance(event, Deletion):
            deletions.delete_post(db, PostKey(event.site or "", event.post_id), event.revision)
        elif event.origin == "audit" and audit_budget <= 0:
            apply_insertion(db, event._replace(origin="edit", sampling_probability=1))
        elif apply_insertion(db, event) == "inserted":
            if event.origin == "audit":
                audit.consume_budget(db)
                audit_budget -= 1
            elif not event.is_rescored:
                new_flags.append(event)
    _count_categories(db, new_flags)


def apply_rescored_posts(db: Db, insertions: Sequence[QueueInsertion]) -> RescoreResult:
    """Queues the new flags among `insertions`, and gives open items their new scores.

    It changes no closed item and no person's decision, and counts no post.
    """
    tombstones.record_repeated_time(db)
    new_flags, updated_count = [], 0
    for insertion in insertions:
        result = apply_insertion(db, insertion._replace(is_rescored=True))
        updated_count += result == "updated"
        if result == "inserted" and insertion.origin == "flag":
            new_flags.append(insertion)
    return RescoreResult(new_flags, updated_count)


def add_report(db: Db, insertion: QueueInsertion, reporter: str | None, reason: str | None) -> Item:
    """Queues the post of `insertion` as its current text, reports it, and returns its item."""
    if apply_insertion(db, insertion, is_report=True) == "inserted":
        _count_categories(db, [insertion])
    site, post_id = get_post_key(insertion.scored_post.post)
    if not (item := items.get_item_by_post(db, post_id, site)):
        raise ErasedError("post: it was deleted or erased")
    return record_report(db, item, reporter, reason)


def report_stored_post(
    db: Db, post_id: str, site: str | None, reporter: str | None, reason: str | None
) -> Item:
    """Reports the item of `post_id` and returns it. Raises `NotFoundError` if there is none."""
    if not (item := items.get_item_by_post(db, post_id, site)):
        raise NotFoundError("post_id: this post is not in the store; send the complete post as `post`")
    return record_report(db, item, reporter, reason)


def find_known_posts(db: Db, posts: Sequence[Post]) -> list[bool]:
    """Returns for each of `posts` whether the store has an item or a decision with its site and id."""
    statement = f"""SELECT EXISTS (SELECT 1 FROM items WHERE {POST_CONDITION})
        OR EXISTS (SELECT 1 FROM decisions WHERE {POST_CONDITION})"""
    return [bool(db.execute(statement, get_post_key(post) * 2).fetchone()[0]) for post in posts]


def _count_categories(db: Db, insertions: Sequence[QueueInsertion]) -> None:
    counts_by_minute: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for insertion in insertions:
        minute = counters.floor_time(insertion.scored_at, counters.MINUTE)
        counts_by_minute[minute].update(insertion.scored_post.labels)
    for minute, counts in counts_by_minute.items():
        counters.increment_counters(
            db, minute, {f"category_flags.{name}": count for name, count in counts.items()}
        )
