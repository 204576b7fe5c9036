import random
import time
from datetime import timedelta

import numpy as np
import pytest
from support.store_fixture import build_statistics

from flagpost.manifest import Category
from flagpost_stream.messages.message import get_utc_now
from flagpost_stream.messages.review import ScoreSample
from flagpost_stream.settings import Settings
from flagpost_stream.store import score_samples
from flagpost_stream.store.counters import DAY
from flagpost_stream.store.retention import apply_retention

CATEGORY_NAMES = ("offensive", "spam")
LANGUAGE_NAMES = ("en", "es")


def build_sampled_statistics(post_count, score, sample_count=64, language="en", **fields):
    sample = ScoreSample(
        language=language,
        community="gaming",
        scores=(score, 0.25),
        uncorrected_scores=(0.5, 0.125),
        unknown_word_share=0,
    )
    defaults = {"posts": {language: post_count, "empty": 9}, "categories": CATEGORY_NAMES}
    return build_statistics(post_count, 0, samples=[sample] * sample_count, **(defaults | fields))


def get_recent_scores(store):
    return store.run_transaction(score_samples.get_recent_scores, CATEGORY_NAMES, LANGUAGE_NAMES, time.time())


def test_samples_are_stored_once_with_their_weights(store):
    assert get_recent_scores(store).scores.shape == (0, 2)
    statistics = build_sampled_statistics(10, 0.75, sample_count=2, language="es")
    store.apply_events(statistics, statistics)
    matrix = get_recent_scores(store)
    assert matrix.scores.tolist() == [[0.75, 0.25]] * 2
    assert matrix.uncorrected_scores.tolist() == [[0.5, 0.125]] * 2
    assert (matrix.language_indices.tolist(), matrix.communities) == ([1, 1], ["gaming"] * 2)
    assert matrix.weights.tolist() == [5, 5]


def test_bounded_sample_is_unbiased_across_worker_volumes_and_arrival_order(store, monkeypatch):
    monkeypatch.setattr(score_samples, "random", random.Random(0))
    timestamp = get_utc_now()
    # The high-volume worker has 90% of the posts, and only its first half scores high.
    for sequence in range(60):
        store.apply_events(
            build_sampled_statistics(
                900, float(sequence < 30), worker="high", sequence=sequence, at=timestamp
            ),
            build_sampled_statistics(100, 0, worker="low", sequence=sequence, at=timestamp),
        )
    matrix = get_recent_scores(store)
    assert store.count_rows("score_samples") == score_samples.STRATUM_SIZE + 1
    assert matrix.weights.sum() == pytest.approx(60_000, rel=0.12)
    assert np.average(matrix.scores[:, 0], weights=matrix.weights) == pytest.approx(0.45, abs=0.06)


def test_sample_excludes_old_posts_and_other_categories_and_languages(store):
    store.apply_events(
        build_sampled_statistics(64, 1, worker="old", at=get_utc_now() - timedelta(hours=25)),
        build_sampled_statistics(64, 1, worker="categories", categories=("offensive", "hate")),
        build_sampled_statistics(64, 1, worker="language", language="fr"),
        build_sampled_statistics(64, 0, worker="current", at=get_utc_now() - timedelta(hours=22)),
    )
    assert get_recent_scores(store).scores[:, 0].tolist() == [0] * 64
    while store.run_transaction(apply_retention, Settings(), time.time() + DAY + 1):
        pass
    assert store.count_rows("score_samples") == 0


def test_labelled_scores_follow_callers_categories(store):
    store.add_item("a", score=0.75, lang="es")
    store.record_label("a", offensive=False)
    store.record_label("never-scored", text="words", lang="en", offensive=True)
    categories = [*store.categories[:2], store.categories[-1], Category(name="new", implies_offensive=True)]
    matrix, true_labels = store.run_transaction(score_samples.get_labelled_scores, categories, LANGUAGE_NAMES)
    assert matrix.scores.tolist() == [pytest.approx([0.75, 0.1, 0.1, 0])]
    assert (matrix.language_indices.tolist(), true_labels.tolist()) == ([1], [[0, 0, -1, -1]])
