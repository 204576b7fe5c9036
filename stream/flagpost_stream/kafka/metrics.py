"""Prometheus metrics of topic size and lag. `serve` exports them, so they exist while no worker runs."""

import asyncio
import logging
import time
from collections.abc import Iterator, Sequence

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from flagpost_stream.errors import describe_error
from flagpost_stream.kafka.admin import TOPIC_NAMES, TopicStatus, get_topic_statuses
from flagpost_stream.kafka.async_admin import run_in_daemon_thread
from flagpost_stream.kafka.cluster import Cluster

CACHE_TTL_SECONDS = 2
QUERY_TIMEOUT_SECONDS = 3
"""Well below the scrape timeout, so that an unresponsive broker does not fail the whole scrape."""

log = logging.getLogger(__name__)


class _TopicCollector(Collector):
    def __init__(self, statuses: Sequence[TopicStatus], cluster: Cluster) -> None:
        self._statuses = statuses
        self._names_by_topic = {cluster.get_topic_name(name): name for name in TOPIC_NAMES}

    def collect(self) -> Iterator[Metric]:
        records = GaugeMetricFamily("flagpost_topic_records", "Records that a topic holds.", labels=["topic"])
        lag = GaugeMetricFamily("flagpost_topic_lag", "Records that flagpost has not read.", labels=["topic"])
        lag_seconds = GaugeMetricFamily(
            "flagpost_topic_lag_seconds",
            "Age of the oldest record that flagpost has not read.",
            labels=["topic"],
        )
        for status in self._statuses:
            label_values = [self._names_by_topic[status.name]]
            records.add_metric(label_values, status.record_count)
            if status.lag is not None:
                lag.add_metric(label_values, status.lag)
                lag_seconds.add_metric(label_values, status.lag_seconds or 0)
        yield from (records, lag, lag_seconds)
        yield GaugeMetricFamily("flagpost_kafka_up", "1 if Kafka answered the query.", bool(self._statuses))


class TopicMonitor:
    """Queries `cluster` on demand. Concurrent scrapes share one query."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._query: asyncio.Future[list[TopicStatus]] | None = None
        self._expires_at = 0.0

    async def get_collector(self) -> Collector:
        """Return a collector of the topics' statuses. After a failure or a timeout it has none."""
        if not self._query or (self._query.done() and time.monotonic() > self._expires_at):
            self._query = run_in_daemon_thread(self._query_statuses)
            self._expires_at = time.monotonic() + CACHE_TTL_SECONDS
        done, _ = await asyncio.wait([self._query], timeout=QUERY_TIMEOUT_SECONDS)
        return _TopicCollector(done.pop().result() if done else [], self._cluster)

    def _query_statuses(self) -> list[TopicStatus]:
        try:
            return get_topic_statuses(self._cluster)
        except Exception as error:
            log.warning("cannot measure the topics' lag: %s", describe_error(error))
            return []
