import asyncio

import numpy as np
from support.harness import INSULT
from support.toy_bundle import CLEAN_POSTS, TRIGGER_WORDS
from support.training_labels import (
    TRAINING_TEMPLATES,
    build_labels,
    fill_templates,
    generate_slang_labels,
    renumber_labels,
)

from flagpost import Classifier, Policy
from flagpost_stream.learning import gate
from flagpost_stream.learning.examples import FeatureCache
from flagpost_stream.learning.gate import MAX_GATE_LABELS, MAX_P_VALUE, MIN_GATE_LABELS
from flagpost_stream.learning.learner_state import LearnerState


def run_gate(base_classifier, candidate, labels, policy=None, live=None, is_learning_enabled=True):
    cache = FeatureCache(base_classifier)
    states = LearnerState(cache, live), LearnerState(cache, candidate)
    return asyncio.run(
        gate.evaluate_candidate(
            base_classifier, *states, labels, policy or Policy(), is_learning_enabled=is_learning_enabled
        )
    )


def copy_with_thresholds(training, version, thresholds):
    """Returns the base bundle with `thresholds` in every language, and 1 for the other categories."""
    classifier = training.trainer.base_classifier
    by_language = dict.fromkeys(classifier.languages, dict.fromkeys(classifier.categories, 1) | thresholds)
    return Classifier(training.register_bundle(version, thresholds=by_language), "fast")


def test_gate_waits_for_labels_and_rejects_tie(base_classifier):
    result = run_gate(base_classifier, base_classifier, generate_slang_labels(MIN_GATE_LABELS - 50))
    assert (result.outcome, result.awaited_label_count) == ("waiting", 50)
    result = run_gate(base_classifier, base_classifier, generate_slang_labels(MIN_GATE_LABELS))
    assert result.outcome == "rejected"


def test_gate_rejects_candidate_that_fails_behaviour_checks(training, base_classifier):
    result = run_gate(base_classifier, copy_with_thresholds(training, "lenient", {}), [])
    assert result.outcome == "rejected"
    assert "behaviour checks" in result.note


def test_gate_requires_significant_difference_at_policy_thresholds(training, base_classifier, monkeypatch):
    """The candidate differs from the live bundle only by a lower threshold."""
    monkeypatch.setattr(gate, "list_behaviour_checks", lambda manifest: [])
    texts = fill_templates(TRAINING_TEMPLATES, "zorblat")
    (min_score, clean_text), *_, (max_score, missed_text) = sorted(
        zip(base_classifier.classify(texts, "en").scores[:, 0].tolist(), texts, strict=True)
    )
    live_threshold = (max_score + 1) / 2
    live = copy_with_thresholds(training, "live", {"offensive": live_threshold})
    candidate = copy_with_thresholds(training, "candidate", {"offensive": (min_score + max_score) / 2})

    def run_comparison(miss_count, label_count, policy=None):
        labels = build_labels([missed_text] * miss_count + [INSULT] * 20, {"offensive": True})
        labels += build_labels([clean_text] * (label_count - len(labels)), {"offensive": False})
        return run_gate(live, candidate, renumber_labels(labels), policy, is_learning_enabled=False)

    assert run_comparison(10, MIN_GATE_LABELS).outcome == "passed"
    result = run_comparison(3, MIN_GATE_LABELS)
    assert (result.outcome, result.awaited_label_count) == ("waiting", MIN_GATE_LABELS)
    assert run_comparison(3, MAX_GATE_LABELS).outcome == "rejected"
    policy = Policy(thresholds={"en": {"offensive": live_threshold}})
    assert run_comparison(10, MIN_GATE_LABELS, policy).outcome == "rejected"


def test_gate_counts_category_that_only_candidate_has(toy_classifier, base_classifier):
    spam_text = f"{CLEAN_POSTS['en']} {TRIGGER_WORDS['spam']}"
    labels = renumber_labels(
        build_labels([spam_text] * 20, {"spam": True})
        + build_labels([CLEAN_POSTS["en"]] * MIN_GATE_LABELS, {"spam": False})
    )
    assert run_gate(toy_classifier, toy_classifier, labels, live=base_classifier).outcome == "passed"
    policy = Policy(ignored_categories=["spam"])
    assert (
        run_gate(toy_classifier, toy_classifier, labels, policy, live=base_classifier).outcome == "rejected"
    )


def test_permutation_test_rarely_separates_equal_models():
    generator, higher_count, significant_count = np.random.default_rng(0), 0, 0
    for _ in range(40):
        true_labels = generator.random((200, 2)) < 0.4
        weights = generator.choice([1, 10], 200, p=[0.8, 0.2])
        predictions = true_labels ^ (generator.random((2, 200, 2)) < 0.1)
        result = gate.run_permutation_test(true_labels * 1.0, weights, *predictions)
        higher_count += result.candidate_f1 > result.live_f1
        significant_count += result.p_value <= MAX_P_VALUE
    assert significant_count <= 3 < 12 < higher_count
