"""One worker's Prometheus metrics."""

import time
from collections.abc import Iterator, Sequence

from prometheus_client import REGISTRY, Histogram, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from flagpost_stream.kafka.consumer_metrics import ConsumerMetrics
from flagpost_stream.messages.flag import Flag
from flagpost_stream.messages.review import UNSCORED_GROUPS
from flagpost_stream.messages.transport import SourcedBatch
from flagpost_stream.worker.scoring import ScoringService
from flagpost_stream.worker.synchronizer import StateSynchronizer


class WorkerMetrics(Collector):
    """Counters start at zero for each language of the bundle in use, and outlive a change of bundle."""

    def __init__(self, scoring_service: ScoringService, synchronizer: StateSynchronizer) -> None:
        self._scoring_service = scoring_service
        self._synchronizer = synchronizer
        self.batch_seconds = Histogram(
            "flagpost_worker_batch_seconds",
            "Time to score a batch and have its flags acknowledged.",
            buckets=(0.005, 0.02, 0.05, 0.2, 0.5, 1, 2, 5, 20),
            registry=None,
        )
        self.consumer_metrics = ConsumerMetrics()
        self._flag_latency_seconds = Histogram(
            "flagpost_flag_latency_seconds",
            "Time from the timestamp of a post's record to the acknowledgement of its flag.",
            buckets=(0.02, 0.05, 0.1, 0.25, 0.5, 1, 2, 5, 15, 60, 300, 3600),
            registry=None,
        )

    def observe_flag_latencies(self, flags: Sequence[Flag]) -> None:
        """Record the latency of each of `flags`, which the broker has just acknowledged."""
        now = time.time()
        for record in flags.source_records if isinstance(flags, SourcedBatch) else ():
            if record.timestamp >= 0:
                self._flag_latency_seconds.observe(max(0, now - record.timestamp / 1000))

    def collect(self) -> Iterator[Metric]:
        classifier = self._scoring_service.snapshot.classifier
        totals = self._scoring_service.statistics.get_totals()
        posts = CounterMetricFamily("flagpost_worker_posts", "Posts processed.", labels=["language"])
        flagged = CounterMetricFamily("flagpost_worker_flagged", "Posts flagged.", labels=["language"])
        for group in dict.fromkeys([*classifier.languages, *UNSCORED_GROUPS, *totals.posts]):
            posts.add_metric([group], totals.posts[group])
            flagged.add_metric([group], totals.flagged[group])
        model = GaugeMetricFamily("flagpost_worker_model", "The bundle in use.", labels=["version"])
        model.add_metric([classifier.version], 1)
        yield from (posts, flagged, model, *self.batch_seconds.collect())
        yield from (*self._flag_latency_seconds.collect(), *self.consumer_metrics.collect())
        yield GaugeMetricFamily(
            "flagpost_worker_behind", "1 while it is not on serve's bundle.", self._synchronizer.is_behind
        )

    def render_exposition(self) -> bytes:
        """Return these metrics and those of the process in Prometheus's text format."""
        return generate_latest(self) + generate_latest(REGISTRY)
