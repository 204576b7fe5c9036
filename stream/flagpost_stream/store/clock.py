"""Detects steps of the wall clock, so that retention never acts on a time that is briefly wrong."""

import logging
import time

from flagpost_stream.store.counters import DAY, HOUR
from flagpost_stream.store.database import Db

TOLERANCE_SECONDS = HOUR
"""A smaller step, or a shorter downtime, is accepted at once."""
MAX_PAUSE_SECONDS = DAY
_PAUSE_PER_STEP_SECOND = 0.01
_MAX_ELAPSED_SECONDS = 60
"""Checks are seconds apart. A longer monotonic interval spans a downtime, and may come from another boot."""

log = logging.getLogger(__name__)


def get_time(db: Db) -> float:
    """Returns the timestamp for a new row. A clock that is behind would shorten the row's retention."""
    (trusted_time,) = db.execute("SELECT trusted_time FROM metadata").fetchone()
    return float(max(time.time(), trusted_time or 0))


def get_clock_step(db: Db) -> float:
    """Returns the seconds by which the wall clock has stepped while retention is paused, or else 0."""
    return float(db.execute("SELECT clock_step FROM metadata").fetchone()[0])


def check_clock(db: Db) -> float | None:
    """Returns the wall time, or None while it is not trusted. Call it every few seconds.

    A step is trusted once it has lasted a hundredth of its size, or `MAX_PAUSE_SECONDS`.
    """
    now, monotonic_now = time.time(), time.monotonic()
    trusted_time, monotonic_time, previous_step, step_age = db.execute(
        "SELECT trusted_time, monotonic_time, clock_step, clock_step_age FROM metadata"
    ).fetchone()
    elapsed_seconds = min(max(monotonic_now - monotonic_time, 0), _MAX_ELAPSED_SECONDS)
    expected_time = now if trusted_time is None else trusted_time + elapsed_seconds
    step = now - expected_time
    is_same_step = bool(previous_step) and abs(step - previous_step) <= TOLERANCE_SECONDS
    step_age = step_age + elapsed_seconds if is_same_step else 0
    pause_seconds = min(abs(step) * _PAUSE_PER_STEP_SECOND, MAX_PAUSE_SECONDS)
    is_trusted = abs(step) <= TOLERANCE_SECONDS or step_age >= pause_seconds
    if is_trusted and previous_step:
        log.info("retention has resumed")
    elif not is_trusted and not is_same_step:
        log.warning(
            "retention is paused for %.0f minutes: the clock has stepped by %+.1f hours since its last check",
            pause_seconds / 60,
            step / HOUR,
        )
    db.execute(
        "UPDATE metadata SET trusted_time = ?, monotonic_time = ?, clock_step = ?, clock_step_age = ?",
        (now, monotonic_now, 0, 0) if is_trusted else (expected_time, monotonic_now, step, step_age),
    )
    return now if is_trusted else None
