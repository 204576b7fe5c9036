import asyncio

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.harness import HARMLESS, INSULT
from support.toy_bundle import CLEAN_POSTS, TOY_CATEGORIES, TRIGGER_WORDS, write_toy_bundle

from flagpost import Classifier, Policy
from flagpost_stream.lifecycle import ProcessApp
from flagpost_stream.messages.state import State
from flagpost_stream.messages.topics import REVIEW
from flagpost_stream.messages.transport import MemoryTransport
from flagpost_stream.settings import Settings
from flagpost_stream.worker.agent import add_scoring_agent
from flagpost_stream.worker.metrics import WorkerMetrics
from flagpost_stream.worker.reservoir import Reservoir
from flagpost_stream.worker.scoring import ScoringService
from flagpost_stream.worker.statistics import SAMPLE_SIZE
from flagpost_stream.worker.synchronizer import StateSynchronizer


@pytest.fixture(scope="module")
def classifier():
    return Classifier(effort="fast")


def build_posts(*texts):
    return [{"id": str(index), "text": text} for index, text in enumerate(texts)]


def get_post_counters(metrics):
    families = text_string_to_metric_families(metrics.render_exposition().decode())
    (family,) = (family for family in families if family.name == "flagpost_worker_posts")
    return {sample.labels["language"]: sample.value for sample in family.samples}


def test_audit_sample_has_stated_rate_and_is_independent_of_order(classifier):
    service = ScoringService(classifier)
    service.apply_state(State(number=1, bundle="", policy=Policy(), audit_rate=0.1))
    posts = build_posts(*[HARMLESS] * 3000)
    events = service.score_batch(posts).review_events
    assert 240 < len(events) < 360
    assert {(event.kind, event.chance) for event in events} == {("audit", 0.1)}
    reversed_events = service.score_batch(posts[::-1]).review_events
    assert [event.post for event in reversed_events] == [event.post for event in reversed(events)]


def test_reservoir_is_bounded_and_uniform_across_uneven_batches():
    inclusion_counts = np.zeros(40)
    for seed in range(2000):
        reservoir = Reservoir(10, seed)
        for batch in np.split(np.arange(40), [3, 3, 10, 11, 35]):
            reservoir.offer_batch(len(batch), lambda indices, batch=batch: batch[indices].tolist())
        assert len(reservoir.items) == len(set(reservoir.items)) == 10
        inclusion_counts[reservoir.items] += 1
    assert inclusion_counts / 2000 == pytest.approx(0.25, abs=0.04)


def test_statistics_count_all_posts_and_sample_only_scored_ones(classifier):
    service = ScoringService(classifier)
    service.score_batch(build_posts(*[HARMLESS] * 500, ""))
    service.score_batch(build_posts(*[INSULT] * 500))
    service.score_batch([{"id": "1", "deleted": True}])
    statistics = service.statistics.take_statistics()
    assert (statistics.posts, statistics.flagged) == ({"en": 1000, "empty": 1}, {"en": 500, "empty": 0})
    assert (statistics.bundle, statistics.categories) == (classifier.digest, classifier.categories)
    assert len(statistics.samples) == SAMPLE_SIZE
    expected_scores = classifier.classify([HARMLESS, INSULT]).scores
    sampled_scores = np.array([sample.scores for sample in statistics.samples])
    is_match = np.isclose(sampled_scores[:, None], expected_scores, atol=2e-4).all(2)
    assert is_match.any(1).all()
    assert is_match.any(0).all()
    assert all(sample.uncorrected_scores == sample.scores for sample in statistics.samples)
    assert "idiot" not in statistics.model_dump_json()

    next_statistics = service.statistics.take_statistics()
    assert (next_statistics.posts, next_statistics.samples) == ({}, [])
    assert next_statistics.sequence == statistics.sequence + 1


def test_statistics_and_metrics_follow_bundle_with_other_categories_and_languages(classifier, tmp_path):
    service = ScoringService(classifier)
    metrics = WorkerMetrics(service, StateSynchronizer(Settings(data_dir=tmp_path), service))
    assert get_post_counters(metrics) == dict.fromkeys(
        [*classifier.languages, "unsupported_language", "empty"], 0
    )
    service.score_batch(build_posts(INSULT))

    toy_classifier = Classifier(write_toy_bundle(tmp_path / "toy"))
    policy = Policy(thresholds={"en": {classifier.categories[1]: 0.9}})
    service.apply_state(State(number=1, bundle=toy_classifier.digest, policy=policy), toy_classifier)
    assert get_post_counters(metrics)["es"] == 0
    (flag,) = service.score_batch(build_posts(f"{CLEAN_POSTS['es']} {TRIGGER_WORDS['spam']}")).flags
    assert (flag.language, flag.labels) == ("es", ("spam",))
    statistics = service.statistics.take_statistics()
    assert statistics.posts == statistics.flagged == {"en": 1, "es": 1}
    assert (statistics.bundle, statistics.categories) == (toy_classifier.digest, TOY_CATEGORIES)
    assert [(sample.language, len(sample.scores)) for sample in statistics.samples] == [("es", 3)]

    service.apply_state(State(number=1, bundle=classifier.digest, policy=policy), classifier)
    assert get_post_counters(metrics)["es"] == 1


def test_last_statistics_are_sent_when_app_stops(classifier):
    transport, review_events, submit_functions = MemoryTransport(), [], []

    async def record_events(events):
        review_events.extend(events)

    async def configure_app(app):
        transport.subscribe(REVIEW, record_events)
        submit_functions.append(add_scoring_agent(app, ScoringService(classifier), transport))

    async def score_one_post():
        async with ProcessApp(configure_app):
            await submit_functions[0](build_posts(HARMLESS))

    asyncio.run(score_one_post())
    assert [event.posts for event in review_events] == [{"en": 1}]
