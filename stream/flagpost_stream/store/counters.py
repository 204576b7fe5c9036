"""Time-bucketed counters, which keep the dashboard's cost independent of the store's size."""

from collections.abc import Mapping

from flagpost_stream.messages.review import UNSCORED_GROUPS
from flagpost_stream.store.database import Db

MINUTE, HOUR, DAY = 60, 3600, 86_400


def increment_counters(db: Db, timestamp: float, increments: Mapping[str, float]) -> None:
    """Adds `increments`, by counter name, to the minute and hour of `timestamp` and to the all-time total."""
    minute, hour = floor_time(timestamp, MINUTE), floor_time(timestamp, HOUR)
    db.executemany(
        """INSERT INTO counters (interval_seconds, start_time, name, value)
        VALUES (0, 0, ?3, ?4), (60, ?1, ?3, ?4), (3600, ?2, ?3, ?4)
        ON CONFLICT (interval_seconds, start_time, name) DO UPDATE SET value = value + excluded.value""",
        [(minute, hour, name, increment) for name, increment in increments.items() if increment],
    )


def set_gauge(db: Db, timestamp: float, name: str, value: float) -> None:
    """Sets the counter `name` to `value` for the minute and hour of `timestamp`."""
    db.execute(
        """INSERT OR REPLACE INTO counters (interval_seconds, start_time, name, value)
        VALUES (60, ?1, ?3, ?4), (3600, ?2, ?3, ?4)""",
        (floor_time(timestamp, MINUTE), floor_time(timestamp, HOUR), name, value),
    )


def get_totals(db: Db, interval_seconds: int = 0, since: float = 0) -> dict[str, float]:
    """Returns each counter's all-time total, or its sum over the minutes or hours from that of `since`."""
    return dict(
        db.execute(
            """SELECT name, sum(value) FROM counters
            WHERE interval_seconds = ? AND start_time >= ? GROUP BY name""",
            (interval_seconds, floor_time(since, interval_seconds or 1)),
        )
    )


def sum_scored(totals: Mapping[str, float], prefix: str) -> float:
    """Returns the sum of the counters `prefix.LANGUAGE`, which excludes posts that were not scored.

    >>> sum_scored({"posts.fr": 5, "posts.empty": 2, "flagged.fr": 1}, "posts")
    5
    """
    return sum(
        value
        for name, value in totals.items()
        if name.startswith(f"{prefix}.") and name.removeprefix(f"{prefix}.") not in UNSCORED_GROUPS
    )


def floor_time(timestamp: float, interval_seconds: int) -> int:
    """Returns the start of the interval that contains `timestamp`."""
    return int(timestamp // interval_seconds * interval_seconds)
