"""The dashboard's metrics, computed from the counters."""

import math
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal, NamedTuple

from flagpost_stream.store.counters import DAY, HOUR, MINUTE, floor_time, sum_scored
from flagpost_stream.store.database import Db

MIN_AUDIT_COUNT = 20
"""With fewer reviewed audit samples, recall is None."""

Period = Literal["hour", "day", "week", "month"]
PERIODS: dict[Period, tuple[int, int]] = {
    "hour": (MINUTE, 60),
    "day": (HOUR, 24),
    "week": (4 * HOUR, 42),
    "month": (DAY, 30),
}
"""Each period's seconds per step and step count."""


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


@dataclass
class DashboardMetrics:
    """The counters of one time range, and the rates derived from them. A missing counter reads as 0."""

    counters: dict[str, float]

    def __getitem__(self, name: str) -> float:
        return self.counters.get(name, 0)

    def __add__(self, other: DashboardMetrics) -> DashboardMetrics:
        names = self.counters.keys() | other.counters.keys()
        return DashboardMetrics({name: self[name] + other[name] for name in names})

    def sum_counters(self, prefix: str) -> float:
        """Returns the sum of the counters named `prefix.*`."""
        return sum(value for name, value in self.counters.items() if name.startswith(f"{prefix}."))

    def get_category_volume(self, category: str) -> float:
        """Returns the number of flags with the label `category`."""
        return self[f"category_flags.{category}"]

    def get_category_reviewed_count(self, category: str) -> float:
        return self[f"category_reviewed.{category}"]

    def get_category_precision(self, category: str) -> float | None:
        """Returns the share of the reviewed flags with the label `category` that moderators upheld."""
        return _compute_share(self[f"category_upheld.{category}"], self.get_category_reviewed_count(category))

    @property
    def flag_rate(self) -> float | None:
        return _compute_share(self.sum_counters("flagged"), self.sum_counters("posts"))

    @property
    def unsupported_rate(self) -> float | None:
        return _compute_share(self["posts.unsupported_language"], self.sum_counters("posts"))

    @property
    def precision(self) -> float | None:
        return _compute_share(self["flag.abusive"], self["flag.judged"])

    @property
    def recall(self) -> Estimate | None:
        """Extrapolates reviewed flags to all flagged posts, and reviewed audit samples to all unflagged ones.

        The bounds follow from Wilson's 95% interval for the share of audit samples that were confirmed.
        """
        audit_count = self["audit.reviewed"]
        miss_rate = _compute_share(self["audit.abusive"], self["audit.judged"])
        flagged_count = sum_scored(self.counters, "flagged")
        true_positives = (self.precision or 0) * flagged_count
        if audit_count < MIN_AUDIT_COUNT or miss_rate is None or not true_positives:
            return None
        unflagged_count = sum_scored(self.counters, "posts") - flagged_count
        scaled_z_squared = 1.96**2 / audit_count
        denominator = 1 + scaled_z_squared
        centre = (miss_rate + scaled_z_squared / 2) / denominator
        margin = (
            math.sqrt(scaled_z_squared * miss_rate * (1 - miss_rate) + scaled_z_squared**2 / 4) / denominator
        )
        miss_rates = (miss_rate, centre + margin, max(0, centre - margin))
        return Estimate(*(true_positives / (true_positives + rate * unflagged_count) for rate in miss_rates))


class Timeline(NamedTuple):
    steps: list[DashboardMetrics]
    cumulative: list[DashboardMetrics]
    """The sum of each step and all earlier steps."""


def get_timeline(db: Db, period: Period, now: float) -> Timeline:
    """Returns the metrics of each step of the `period` that ends at `now`, oldest first."""
    step_seconds, step_count = PERIODS[period]
    first_time = floor_time(now, step_seconds) - (step_count - 1) * step_seconds
    steps = [DashboardMetrics({}) for _ in range(step_count)]
    for step_index, name, value in db.execute(
        """SELECT (start_time - :first_time) / :step_seconds AS step_index, name,
            iif(name = 'backlog', max(value), sum(value))
        FROM counters WHERE interval_seconds = :interval_seconds AND start_time BETWEEN :first_time AND :now
        GROUP BY step_index, name""",
        {
            "first_time": first_time,
            "step_seconds": step_seconds,
            "interval_seconds": min(step_seconds, HOUR),
            "now": now,
        },
    ):
        steps[step_index].counters[name] = value
    return Timeline(steps, list(accumulate(steps)))


def _compute_share(numerator: float, denominator: float) -> float | None:
    # Retracting weighted labels can leave a rounding error instead of a denominator of 0.
    return min(1, max(0, numerator / denominator)) if denominator >= 0.5 else None
