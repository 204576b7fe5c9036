"""The Prometheus metrics of `serve`, most of which are read from the store when it is scraped."""

import time
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import get_args

from prometheus_client import REGISTRY, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from flagpost_stream.kafka.producer import KafkaTransport
from flagpost_stream.learning.learner import LearnerProgress
from flagpost_stream.messages.decision import OUTCOMES, Severity
from flagpost_stream.messages.review import UNSCORED_GROUPS
from flagpost_stream.server.review_service import ReviewService
from flagpost_stream.store import clock, counters, decisions, items, registry, webhooks
from flagpost_stream.store.database import Db
from flagpost_stream.store.drifts import DriftSignal

_BUNDLE_COUNT = 5

_LEARNER_GAUGES: tuple[tuple[str, str, Callable[[LearnerProgress], float]], ...] = (
    ("labels", "Labels that the learner has trained on.", lambda progress: progress.labels),
    ("error", "Recent prequential error rate with the correction.", lambda progress: progress.error),
    ("base_error", "Recent error rate without the correction.", lambda progress: progress.base_error),
    ("paused", "1 while the correction is not applied.", lambda progress: progress.is_paused),
)


class _MetricSnapshot(Collector):
    def __init__(self, metrics: Sequence[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> Sequence[Metric]:
        return self._metrics


async def render_metrics(service: ReviewService, *other_collectors: Collector) -> bytes:
    """Return the metrics of `service` and `other_collectors` in the Prometheus text format."""
    topic_collector = await service.topic_monitor.get_collector() if service.topic_monitor else None
    learner_metrics = list(_collect_learner_metrics(service.trainer.get_progress()))
    languages = service.serving_state.classifier.languages

    def render_collectors(db: Db) -> bytes:
        metrics = [*_collect_store_metrics(db, languages), *_collect_webhook_metrics(db), *learner_metrics]
        is_store_up = "store" not in service.health_errors
        metrics.append(GaugeMetricFamily("flagpost_store_up", "0 while the store is failing.", is_store_up))
        if isinstance(service.transport, KafkaTransport):
            metrics += service.transport.metrics.collect()
            description = "Decisions that Kafka has not acknowledged."
            metrics.append(
                GaugeMetricFamily("flagpost_outbox", description, decisions.count_unpublished_decisions(db))
            )
        collectors = (_MetricSnapshot(metrics), topic_collector, *other_collectors, REGISTRY)
        return b"".join(generate_latest(collector) for collector in collectors if collector)

    return await service.store.read(render_collectors)


def _collect_store_metrics(db: Db, languages: Sequence[str]) -> Iterator[Metric]:
    totals = counters.get_totals(db)
    groups, severity_names = (*languages, *UNSCORED_GROUPS), [severity.name.lower() for severity in Severity]
    for name, label_name, initial_values, description in (
        ("posts", "language", groups, "Posts screened, by language or else by status."),
        ("flagged", "language", groups, "Posts flagged, by language or else by status."),
        ("decisions", "outcome", OUTCOMES, "Decisions, including withdrawals and expiries."),
        ("expired", "severity", severity_names, "Items that left the queue unreviewed."),
    ):
        counter = CounterMetricFamily(f"flagpost_{name}", description, labels=[label_name])
        stored_values = [key.removeprefix(f"{name}.") for key in totals if key.startswith(f"{name}.")]
        # Each series starts at zero, because Prometheus does not count a first sample as an increase.
        for label_value in dict.fromkeys([*initial_values, *stored_values]):
            counter.add_metric([label_value], totals.get(f"{name}.{label_value}", 0))
        yield counter

    backlog = GaugeMetricFamily("flagpost_backlog", "Items waiting for a moderator.", labels=["severity"])
    for severity, item_count in items.count_open_items(db).items():
        backlog.add_metric([severity.name.lower()], item_count)
    yield backlog

    description = "How long the oldest open item has waited; 0 if there is none."
    ages = GaugeMetricFamily("flagpost_oldest_item_age_seconds", description, labels=["severity"])
    queued_times, now = items.get_oldest_queued_times(db), time.time()
    for severity in Severity:
        ages.add_metric([severity.name.lower()], max(0, now - queued_times.get(severity, now)))
    yield ages

    description = "The clock step that pauses retention; otherwise 0."
    yield GaugeMetricFamily("flagpost_clock_step_seconds", description, clock.get_clock_step(db))

    drifts = CounterMetricFamily("flagpost_drifts", "Drifts detected.", labels=["language", "signal"])
    for language, signal in product(languages, get_args(DriftSignal)):
        drifts.add_metric([language, signal], totals.get(f"drifts.{language}.{signal}", 0))
    yield drifts

    bundles = GaugeMetricFamily("flagpost_bundle", "The latest bundles.", labels=["version", "status"])
    for version, status in {
        (record.version, record.status) for record in registry.list_bundles(db, _BUNDLE_COUNT)
    }:
        bundles.add_metric([version or "", status], 1)
    yield bundles

    has_failed = registry.get_newest_bundle(db).status == "failed"
    yield GaugeMetricFamily("flagpost_retrain_failed", "1 if the newest bundle has failed.", has_failed)


def _collect_webhook_metrics(db: Db) -> Iterator[Metric]:
    receivers, now = webhooks.list_receivers(db), time.time()
    ages = [max(0, now - (receiver.oldest_pending_at or now)) for receiver in receivers]
    for family_type, name, description, values in (
        (
            GaugeMetricFamily,
            "pending",
            "Events not yet delivered.",
            [entry.pending_count for entry in receivers],
        ),
        (GaugeMetricFamily, "oldest_pending_seconds", "The age of the oldest of those events.", ages),
        (
            GaugeMetricFamily,
            "failures",
            "Failed attempts in a row.",
            [entry.failure_count for entry in receivers],
        ),
        (
            CounterMetricFamily,
            "delivered",
            "Events delivered.",
            [entry.delivered_count for entry in receivers],
        ),
        (
            CounterMetricFamily,
            "rejected",
            "Actions refused permanently.",
            [entry.rejected_count for entry in receivers],
        ),
    ):
        family = family_type(f"flagpost_webhook_{name}", description, labels=["receiver"])
        for receiver, value in zip(receivers, values, strict=True):
            family.add_metric([receiver.name], value)
        yield family


def _collect_learner_metrics(all_progress: Sequence[LearnerProgress]) -> Iterator[Metric]:
    for name, description, get_value in _LEARNER_GAUGES:
        gauge = GaugeMetricFamily(f"flagpost_learner_{name}", description, labels=["language", "head"])
        for progress in all_progress:
            gauge.add_metric([progress.language, progress.head], get_value(progress))
        yield gauge
