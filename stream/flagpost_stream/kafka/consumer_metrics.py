"""Prometheus counters of the records that a process's consumers could not use."""

from collections.abc import Iterator

from prometheus_client import Counter, Metric
from prometheus_client.registry import Collector


class ConsumerMetrics(Collector):
    def __init__(self) -> None:
        self.lost_records = Counter(
            "flagpost_records_lost",
            "Records that were removed before they were read.",
            ["topic"],
            registry=None,
        )
        self.dead_letters = Counter(
            "flagpost_dead_letters", "Records that were sent to dead-letters.", ["topic"], registry=None
        )

    def add_topic(self, topic_name: str) -> None:
        """Export zeros for `topic_name`, so that Prometheus sees the first increase."""
        self.lost_records.labels(topic_name)
        self.dead_letters.labels(topic_name)

    def collect(self) -> Iterator[Metric]:
        yield from (*self.lost_records.collect(), *self.dead_letters.collect())
