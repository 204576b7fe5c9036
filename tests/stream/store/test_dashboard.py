import time

import pytest
from support.store_fixture import build_statistics

from flagpost_stream.messages.label import Retraction
from flagpost_stream.store import audit, dashboard, labels


def get_daily_metrics(store):
    return store.run_transaction(dashboard.get_timeline, "day", time.time()).cumulative[-1]


def test_replayed_statistics_are_counted_once(store):
    first_statistics = build_statistics(100, 10)
    store.apply_events(
        first_statistics, first_statistics, build_statistics(100, 20, sequence=2), first_statistics
    )
    metrics = get_daily_metrics(store)
    assert (metrics.sum_counters("posts"), metrics.flag_rate) == (200, 0.15)


def test_recall_extrapolates_weighted_samples_of_any_language_and_excludes_reports(store):
    posts = {"en": 600, "es": 500, "unsupported_language": 300, "empty": 5}
    store.apply_events(
        build_statistics(0, 0, posts=posts, flagged={"en": 60, "es": 40, "unsupported_language": 7})
    )
    for index in range(5):
        store.add_item(f"flag-{index}")
        store.record_label(f"flag-{index}", offensive=index < 4)
    store.add_report("reported")
    store.record_label("reported", hate=True)
    for index in range(19):
        store.add_item(f"sample-{index}", origin="audit", sampling_probability=0.1)
        store.record_label(f"sample-{index}", offensive=False)
    assert get_daily_metrics(store).recall is None

    store.add_item("missed", origin="audit", sampling_probability=0.025)
    label_id = store.record_label("missed", offensive=True)
    recall = get_daily_metrics(store).recall
    assert get_daily_metrics(store).precision == 0.8
    # The missed sample represents 40 of the 230 posts that all samples represent.
    assert recall.value == pytest.approx(80 / (80 + 1000 * 40 / 230))
    assert recall.low < recall.value < recall.high < 1

    store.run_transaction(labels.retract_label, Retraction(retracts=label_id), "api")
    assert get_daily_metrics(store).recall is None


def test_violation_counts_as_confirmed_flag(store):
    for post_id, choice in [("a", "spam"), ("b", "fine")]:
        store.add_item(post_id, category="spam")
        store.resolve_claim(store.claim_item(), choice)
    metrics = get_daily_metrics(store)
    assert (metrics.precision, metrics["decisions.violation"]) == (0.5, 1)


def test_audit_samples_stay_within_hourly_budget(store):
    assert store.run_transaction(audit.compute_audit_rate, 30) == audit.MAX_AUDIT_RATE
    store.apply_events(build_statistics(100_000, 0))
    assert 15 < store.run_transaction(audit.compute_audit_rate, 30) * 600_000 <= 30
    for batch_index in range(2):
        insertions = [store.build_insertion(f"{batch_index}-{index}", origin="audit") for index in range(20)]
        store.apply_events(*insertions, audits_per_hour=30)
    assert store.count_open_items() == 30
