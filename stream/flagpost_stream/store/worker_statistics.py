"""Records each statistics message of a worker exactly once."""

import time

from flagpost_stream.messages.review import WorkerStatistics
from flagpost_stream.store.counters import increment_counters
from flagpost_stream.store.database import Db
from flagpost_stream.store.score_samples import add_samples


def record_statistics(db: Db, statistics: WorkerStatistics) -> None:
    """Adds the counts and samples of `statistics`, unless its sequence number shows that it is a replay."""
    is_new = db.execute(
        """INSERT INTO workers (id, sequence, seen_at) VALUES (?1, ?2, ?3)
        ON CONFLICT (id) DO UPDATE SET sequence = ?2, seen_at = ?3 WHERE sequence < ?2""",
        (statistics.worker, statistics.sequence, time.time()),
    ).rowcount
    if not is_new:
        return
    timestamp = statistics.at.timestamp()
    increment_counters(db, timestamp, {f"posts.{group}": count for group, count in statistics.posts.items()})
    increment_counters(
        db, timestamp, {f"flagged.{group}": count for group, count in statistics.flagged.items()}
    )
    add_samples(db, statistics)
