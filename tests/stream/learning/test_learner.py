import asyncio
import random

import numpy as np
import pytest
from pydantic import ValidationError
from support.harness import HARMLESS, INSULT
from support.toy_bundle import CLEAN_POSTS, TOY_CATEGORIES, TOY_LANGUAGES, TRIGGER_WORDS
from support.training_labels import (
    CLEAN_LABELS,
    HELD_OUT_TEMPLATES,
    NEUTRAL_NOUNS,
    OFFENSIVE_LABELS,
    TRAINING_TEMPLATES,
    build_labels,
    fill_templates,
    generate_slang_labels,
    renumber_labels,
)

from flagpost import Correction, FlagpostError, Policy
from flagpost.cascade import MAX_LOGIT
from flagpost.correction import FEATURE_COUNT, LanguageWeights, compute_max_entry_count
from flagpost.manifest import Category
from flagpost_stream.kafka.dead_letters import MAX_RECORD_BYTES
from flagpost_stream.learning import language_learner
from flagpost_stream.learning.behaviour_checks import list_behaviour_checks
from flagpost_stream.learning.calibration import compute_logit, compute_prior_probability
from flagpost_stream.learning.drift import FeedMonitor
from flagpost_stream.learning.examples import FeatureCache, TrainingExample
from flagpost_stream.learning.features import PostFeatures, extract_features
from flagpost_stream.learning.learner import OnlineLearner
from flagpost_stream.learning.true_labels import impute_soft_labels, infer_true_labels
from flagpost_stream.messages.review import ScoreSample
from flagpost_stream.messages.state import State
from flagpost_stream.server.api.policy import MAX_POLICY_BYTES

NEUTRAL_TEXTS = [text for noun in NEUTRAL_NOUNS for text in fill_templates(HELD_OUT_TEMPLATES, noun)]


def train_learner(classifier, labels):
    """Returns the learner, `classifier` with its correction, and the drifts."""
    learner = OnlineLearner(classifier)
    examples = asyncio.run(FeatureCache(classifier).build_examples(renumber_labels(labels)))
    drifts = list(learner.learn_examples(examples).values())
    return learner, classifier.with_correction(learner.export_correction()), drifts


def label_word(word, category_values=OFFENSIVE_LABELS):
    return build_labels(fill_templates(TRAINING_TEMPLATES, word), category_values)


def get_offensive_status(learner):
    (status,) = (
        progress.standing
        for progress in learner.get_progress()
        if (progress.language, progress.head) == ("en", "offensive")
    )
    return status


def test_learner_without_labels_has_no_correction(base_classifier):
    assert OnlineLearner(base_classifier).export_correction() is None


def test_invented_insult_is_learned_from_ten_labels_and_explained(base_classifier):
    _, corrected, _ = train_learner(base_classifier, label_word("zorblat"))
    held_out = fill_templates(HELD_OUT_TEMPLATES, "zorblat")
    assert not base_classifier.classify(held_out).flagged.any()
    assert [verdict.labels for verdict in corrected.classify(held_out)] == [("offensive",)] * len(held_out)
    assert (
        corrected.classify(NEUTRAL_TEXTS).flagged == base_classifier.classify(NEUTRAL_TEXTS).flagged
    ).all()
    text = f"{HARMLESS} and the children were playing football with their friends when the zorblat came"
    assert "zorblat" in [text[span.start : span.end] for span in corrected.explain(text)]


def test_wrongly_flagged_word_is_unlearned_from_ten_labels(base_classifier):
    _, corrected, _ = train_learner(base_classifier, label_word("bastard", CLEAN_LABELS))
    held_out = fill_templates(HELD_OUT_TEMPLATES, "bastard")
    assert base_classifier.classify(held_out).flagged.any()
    assert not corrected.classify(held_out).flagged.any()
    assert corrected.classify([INSULT])[0].flagged


def test_single_positive_label_does_not_flag_held_out_posts(base_classifier):
    _, corrected, _ = train_learner(base_classifier, label_word("zorblat")[:1])
    assert not corrected.classify(fill_templates(HELD_OUT_TEMPLATES, "zorblat")).flagged.any()


@pytest.mark.parametrize("policy", [Policy(), Policy(thresholds={"en": {"offensive": 0.97}})])
def test_learner_predicts_as_workers_do_for_any_batch_length_or_policy(base_classifier, policy):
    learner, corrected, _ = train_learner(base_classifier, label_word("zorblat") + generate_slang_labels(60))
    corrected = corrected.with_policy(policy)
    held_out = fill_templates(HELD_OUT_TEMPLATES, "zorblat")
    long_text = f"{HARMLESS}. " * 30 + held_out[0] + f". {HARMLESS}" * 30
    checks = list_behaviour_checks(base_classifier.bundle.manifest)
    texts = [*(check.text for check in checks), long_text, *held_out]
    verdicts = corrected.classify(texts)
    predictions = [
        learner.predict_labels(features, corrected.resolved_policy).tolist()
        for features in extract_features(base_classifier, texts, [None] * len(texts))
    ]
    assert predictions == verdicts.labels.tolist()
    assert (
        corrected.classify([long_text]).scores[0, 0] > 5 * base_classifier.classify([long_text]).scores[0, 0]
    )
    assert [corrected.classify([text])[0] for text in texts[-6:]] == verdicts[-6:]


def test_identity_term_gets_no_positive_weight(base_classifier):
    groups = ("lesbian", "Sikh", "refugee")
    texts = [template.format(group) for template in TRAINING_TEMPLATES for group in groups] * 2
    _, corrected, _ = train_learner(base_classifier, build_labels(texts, {"hate": True}))
    held_out = [text for group in groups for text in fill_templates(HELD_OUT_TEMPLATES, group)]
    assert corrected.classify(held_out).flagged.sum() == base_classifier.classify(held_out).flagged.sum()


def test_correction_that_clears_all_abuse_is_paused(base_classifier):
    checks = list_behaviour_checks(base_classifier.bundle.manifest)
    texts = [check.text for check in checks if check.language == "en" and check.expected_labels[0]]
    learner, corrected, _ = train_learner(base_classifier, build_labels(texts * 20, CLEAN_LABELS))
    assert get_offensive_status(learner) == "fails_probes"
    assert corrected.classify(texts).flagged.sum() == base_classifier.classify(texts).flagged.sum() > 0


def test_correction_is_paused_while_base_model_makes_fewer_errors(base_classifier):
    words = ["zorblat", "quimple", "flarnish", "drobbet", "snerkle", "blorvin"]
    earlier_labels = [label for word in words for label in label_word(word)]
    learner, _, _ = train_learner(base_classifier, earlier_labels)
    assert get_offensive_status(learner) == "on"
    # Many labels later, the same words are labelled harmless.
    reversed_texts = [TRAINING_TEMPLATES[index].format(word) for index in (1, 5) for word in words]
    later_labels = build_labels(NEUTRAL_TEXTS * 70 + reversed_texts, CLEAN_LABELS)
    learner, corrected, _ = train_learner(base_classifier, earlier_labels + later_labels)
    assert get_offensive_status(learner) == "worse_than_base"
    assert not corrected.classify(fill_templates(TRAINING_TEMPLATES[:1], "zorblat")).flagged.any()


def test_errors_of_one_category_do_not_pause_another(base_classifier):
    learner = OnlineLearner(base_classifier)
    checks = list_behaviour_checks(base_classifier.bundle.manifest)
    texts = [check.text for check in checks if check.language == "en" and not check.expected_labels[0]]
    examples = asyncio.run(
        FeatureCache(base_classifier).build_examples(build_labels(texts * 20, {"hate": True}))
    )
    learner.learn_examples(
        [example._replace(true_labels=(None, *example.true_labels[1:])) for example in examples]
    )
    learner.learn_examples(
        asyncio.run(
            FeatureCache(base_classifier).build_examples(label_word("zorblat", {"offensive": True}) * 2)
        )
    )
    paused = [(progress.language, progress.head) for progress in learner.get_progress() if progress.is_paused]
    assert paused == [("en", "hate")]


def test_result_does_not_depend_on_batch_size(base_classifier):
    labels = renumber_labels(build_labels(NEUTRAL_TEXTS * 10, CLEAN_LABELS) + generate_slang_labels(200))
    examples = asyncio.run(FeatureCache(base_classifier).build_examples(labels))
    batch_learner, single_learner = OnlineLearner(base_classifier), OnlineLearner(base_classifier)
    drifts = {}
    for example in examples:
        drifts |= single_learner.learn_examples([example])
    assert batch_learner.learn_examples(examples) == drifts != {}
    assert batch_learner.export_correction() == single_learner.export_correction()
    assert batch_learner.get_progress() == single_learner.get_progress()


def test_label_implies_only_what_the_manifest_declares():
    categories = [
        Category(name="offensive"),
        Category(name="insult", implies_offensive=True),
        Category(name="threat", implies_offensive=True),
        Category(name="spam"),
    ]
    assert infer_true_labels({"offensive": False}, categories) == (False, False, False, None)
    assert infer_true_labels({"offensive": True}, categories) == (True, None, None, None)
    assert infer_true_labels({"threat": True}, categories) == (True, None, True, None)
    assert infer_true_labels({"threat": False, "spam": True}, categories) == (None, None, False, True)


def test_unknown_labels_are_imputed_given_the_known_ones():
    probabilities = [0.8, 0.4, 0.2, 0.1]
    assert impute_soft_labels((True, None, True, None), probabilities, [1, 2]) == [1, 0.5, 1, 0.1]
    assert impute_soft_labels((None, None, None, True), probabilities, [1, 2]) == [0.8, 0.4, 0.2, 1]


def test_other_category_is_learned_in_language_without_behaviour_checks(toy_classifier):
    assert "es" not in {check.language for check in list_behaviour_checks(toy_classifier.bundle.manifest)}
    spam_text, clean_text = f"{CLEAN_POSTS['es']} flarnish", CLEAN_POSTS["es"]
    labels = build_labels([spam_text], {"spam": True}, "es") + build_labels(
        [clean_text], {"spam": False}, "es"
    )
    learner, corrected, _ = train_learner(toy_classifier, labels * 20)
    assert [verdict.labels for verdict in corrected.classify([spam_text, clean_text], "es")] == [
        ("spam",),
        (),
    ]
    progress = {(item.language, item.head): (item.labels, item.standing) for item in learner.get_progress()}
    untrained = {(language, name): (0, "on") for language in TOY_LANGUAGES for name in TOY_CATEGORIES}
    assert progress == untrained | {("es", "spam"): (40, "on")}


def test_not_offensive_does_not_unlearn_category_that_does_not_imply_offensive(toy_classifier):
    text = f"{CLEAN_POSTS['en']} {TRIGGER_WORDS['spam']}"
    _, corrected, _ = train_learner(toy_classifier, build_labels([text] * 40, CLEAN_LABELS))
    assert corrected.classify([text])[0].labels == ("spam",)


def test_label_with_only_categories_that_bundle_lacks_is_ignored(base_classifier):
    learner, _, _ = train_learner(base_classifier, label_word("zorblat", {"off_topic": True}))
    assert learner.export_correction() is None


def generate_margin_labels(count, offset, build_values=None, is_sampled=True):
    """Returns (margin, category values, is_sampled), labelled as if each logit were higher by `offset`."""
    build_values = build_values or (lambda is_positive: {"offensive": is_positive, "hate": False})
    generator = np.random.default_rng(0)
    return [
        (margin, build_values(generator.random() < compute_prior_probability(margin + offset)), is_sampled)
        for margin in generator.normal(0, 2, count).tolist()
    ]


def compute_learned_bias(classifier, margin_labels):
    learner, threshold_logit = (
        OnlineLearner(classifier),
        compute_logit(classifier.thresholds["en"]["offensive"]),
    )
    other_logits = [-MAX_LOGIT] * (len(classifier.categories) - 1)
    for seq, (margin, category_values, is_sampled) in enumerate(margin_labels, 1):
        features = PostFeatures(
            classifier.languages.index("en"), (threshold_logit + margin, *other_logits), []
        )
        true_labels = infer_true_labels(category_values, classifier.bundle.manifest.categories)
        learner.learn_examples([TrainingExample(seq, features, true_labels, 1, is_sampled)])
    return correction.languages["en"].bias[0] if (correction := learner.export_correction()) else 0


@pytest.mark.parametrize(("offset", "min_bias", "max_bias"), [(-1, -1, -0.5), (0, -0.1, 0.1), (1, 0.5, 1)])
def test_bias_corrects_only_a_miscalibrated_threshold(base_classifier, offset, min_bias, max_bias):
    """The bias stops at the near end of the estimate's confidence interval."""
    assert min_bias <= compute_learned_bias(base_classifier, generate_margin_labels(500, offset)) <= max_bias


def test_labels_without_information_on_threshold_leave_bias_at_zero(base_classifier):
    unsampled = generate_margin_labels(500, 1, is_sampled=False)
    only_hate = generate_margin_labels(500, -8, lambda is_positive: {"hate": is_positive})
    only_positive = [label for label in generate_margin_labels(500, 0) if label[1]["offensive"]]
    for margin_labels in (unsampled, only_hate, only_positive):
        assert compute_learned_bias(base_classifier, margin_labels) == 0


def test_successor_inherits_strong_word_weights(base_classifier):
    learner, _, _ = train_learner(base_classifier, label_word("zorblat"))
    correction = learner.create_successor(base_classifier).export_correction()
    feature_indices, _ = correction.languages["en"].decode_entries()
    assert feature_indices.tolist() == base_classifier.extract_windows("zorblat")[0].word_indices.tolist()
    assert base_classifier.with_correction(correction).classify(["you are such a zorblat"]).flagged.all()


def test_learner_at_capacity_prunes_least_important_features(base_classifier, monkeypatch):
    monkeypatch.setattr(language_learner, "compute_max_entry_count", lambda *counts: 30)
    learner, corrected, _ = train_learner(base_classifier, label_word("quimple") + generate_slang_labels(60))
    assert 0 < len(learner.export_correction().languages["en"].decode_entries()[0]) <= 30
    texts = fill_templates(HELD_OUT_TEMPLATES[:1], "quimple")
    assert corrected.classify(texts).scores[0, 0] > 5 * base_classifier.classify(texts).scores[0, 0]


def build_uniform_weights(classifier, feature_indices, weight):
    category_count = len(classifier.categories)
    weights = np.full((len(feature_indices), category_count), weight)
    return LanguageWeights.from_arrays((0,) * category_count, feature_indices, weights)


def test_largest_correction_is_bounded_and_fits_kafka_record(base_classifier):
    digest, languages = base_classifier.digest, base_classifier.languages
    feature_indices = np.unique(base_classifier.extract_windows(INSULT)[0].word_indices)
    extreme_weights = build_uniform_weights(base_classifier, feature_indices, 1e6)
    corrected = base_classifier.with_correction(Correction(bundle=digest, languages={"en": extreme_weights}))
    assert corrected.classify([INSULT]).scores.max() == pytest.approx(1 / (1 + np.exp(-MAX_LOGIT)), abs=1e-4)

    entry_count = compute_max_entry_count(len(base_classifier.categories), len(languages))
    full_weights = build_uniform_weights(base_classifier, np.arange(entry_count), 1.0)
    correction = Correction(bundle=digest, languages=dict.fromkeys(languages, full_weights))
    record = State(number=1, bundle=digest, policy=Policy(), correction=correction).model_dump_json()
    assert len(record) + MAX_POLICY_BYTES < MAX_RECORD_BYTES
    assert State.model_validate_json(record).correction.version == correction.version


def test_malformed_correction_or_one_for_another_bundle_is_rejected(base_classifier):
    with pytest.raises(ValidationError, match=f"{FEATURE_COUNT:,}"):
        build_uniform_weights(base_classifier, np.array([FEATURE_COUNT]), 1.0)
    for entries in ("not base64", "AAAA"):
        with pytest.raises(ValidationError):
            LanguageWeights(bias=(0, 0), entries=entries)
    with pytest.raises(FlagpostError, match=base_classifier.digest):
        base_classifier.with_correction(Correction(bundle="other", languages={}))


def test_rising_disagreement_is_drift_and_steady_labels_are_not(base_classifier):
    steady_labels = build_labels(NEUTRAL_TEXTS * 10, CLEAN_LABELS)
    assert train_learner(base_classifier, steady_labels)[2] == []
    (drift,) = train_learner(base_classifier, steady_labels + generate_slang_labels(200))[2]
    assert (drift.language, drift.signal) == ("en", "disagreement")
    assert drift.after > drift.before


@pytest.mark.parametrize(
    ("classifier_name", "language"), [("base_classifier", "de"), ("toy_classifier", "es")]
)
def test_feed_drift_is_detected_from_uncorrected_scores(request, classifier_name, language):
    classifier = request.getfixturevalue(classifier_name)
    generator, monitor = random.Random(0), FeedMonitor(classifier)
    clean_scores = (0.0,) * len(classifier.categories)
    flagged_scores = (*clean_scores[1:], 0.999)

    def observe_feed(post_count, flag_rate, max_unknown_share):
        samples = [
            ScoreSample(
                language=language,
                scores=clean_scores,
                uncorrected_scores=flagged_scores if generator.random() < flag_rate else clean_scores,
                unknown_word_share=max_unknown_share * generator.random(),
            )
            for _ in range(post_count)
        ]
        return [(drift.language, drift.signal) for drift in monitor.observe_samples(samples)]

    assert observe_feed(20_000, 0.05, 0.1) == []
    assert observe_feed(1000, 0.2, 0.1) == [(language, "flag_rate")]
    assert observe_feed(1000, 0.2, 0.5) == [(language, "unknown_words")]
