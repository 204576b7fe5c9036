"""Keeps the audit sample, a random sample of unflagged posts, within its hourly budget."""

import math
import time

from flagpost_stream.store import counters
from flagpost_stream.store.counters import HOUR, MINUTE
from flagpost_stream.store.database import Db

MAX_AUDIT_RATE = 1 / 8
_WINDOW_MINUTES = 10


def compute_audit_rate(db: Db, audits_per_hour: int) -> float:
    """Returns the share of unflagged posts to sample. It is a power of two, so that it seldom changes."""
    if not audits_per_hour:
        return 0
    totals = counters.get_totals(db, MINUTE, time.time() - _WINDOW_MINUTES * MINUTE)
    unflagged_count = counters.sum_scored(totals, "posts") - counters.sum_scored(totals, "flagged")
    unflagged_count += totals.get("posts.unsupported_language", 0) - totals.get(
        "flagged.unsupported_language", 0
    )
    unflagged_per_hour = unflagged_count * 60 / _WINDOW_MINUTES
    return min(MAX_AUDIT_RATE, 2.0 ** math.floor(math.log2(audits_per_hour / max(unflagged_per_hour, 1))))


def get_remaining_budget(db: Db, audits_per_hour: int) -> float:
    """Returns how many more audit samples the current hour admits."""
    return audits_per_hour - counters.get_totals(db, HOUR, time.time()).get("audit.drawn", 0)


def consume_budget(db: Db) -> None:
    counters.increment_counters(db, time.time(), {"audit.drawn": 1})
