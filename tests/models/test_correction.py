import numpy as np
import pytest
from pydantic import ValidationError
from support.toy_bundle import CLEAN_POSTS

from flagpost import Correction, FlagpostError, Policy
from flagpost.correction import FEATURE_COUNT, MAX_CORRECTION_BYTES, LanguageWeights, compute_max_entry_count
from flagpost.manifest import MAX_NAME_COUNT
from flagpost.names import ACTIONS

LONGEST_BIAS = -1.2345678901234567e-100


def build_full_weights(category_count, entry_count):
    weights = np.ones((entry_count, category_count))
    return LanguageWeights.from_arrays([LONGEST_BIAS] * category_count, np.arange(entry_count), weights)


def build_word_correction(classifier, language, word, weights):
    (window,) = classifier.extract_windows(word)
    language_weights = LanguageWeights.from_arrays(
        [0] * len(weights), window.word_indices, np.array([weights])
    )
    return Correction(bundle=classifier.digest, languages={language: language_weights})


def test_correction_shifts_one_category_in_one_language(toy_classifier):
    correction = build_word_correction(toy_classifier, "es", "gratis", [0, 10, 0])
    policy = Policy(auto_hide_thresholds={"spam": 0.9})
    classifier = toy_classifier.with_correction(correction).with_policy(policy)
    texts = [f"{CLEAN_POSTS['es']} gratis", f"{CLEAN_POSTS['en']} gratis", CLEAN_POSTS["es"]]
    verdicts = classifier.classify(texts)
    assert [verdict.labels for verdict in verdicts] == [("spam",), (), ()]
    assert ACTIONS[verdicts.actions[0]] == "flag"
    np.testing.assert_array_equal(verdicts.uncorrected_scores, toy_classifier.classify(texts).scores)
    assert [texts[0][span.start : span.end] for span in classifier.explain(texts[0])] == ["gratis"]


def test_corrected_offensive_score_is_no_lower_than_a_category_that_implies_it(classifier):
    weights = [12 * (category == "hate") for category in classifier.categories]
    corrected = classifier.with_correction(build_word_correction(classifier, "en", "river", weights))
    scores = corrected.classify(["Lovely walk by the river this morning"])[0].scores
    assert scores["offensive"] == scores["hate"] > 0.9


def test_correction_that_does_not_match_the_bundle_is_rejected(toy_classifier):
    with pytest.raises(FlagpostError, match="another bundle"):
        toy_classifier.with_correction(Correction(bundle="0" * 64, languages={}))
    with pytest.raises(FlagpostError, match="2 categories for 'es', but the bundle has 3"):
        toy_classifier.with_correction(build_word_correction(toy_classifier, "es", "gratis", [1, 1]))
    with pytest.raises(FlagpostError, match="for 'fr'"):
        toy_classifier.with_correction(build_word_correction(toy_classifier, "fr", "gratis", [1, 1, 1]))


@pytest.mark.parametrize(
    ("category_count", "language_count"), [(1, 1), (2, 3), (6, 3), (7, 4), (30, 20), (MAX_NAME_COUNT,) * 2]
)
def test_full_correction_fits_the_byte_limit(category_count, language_count):
    entry_count = compute_max_entry_count(category_count, language_count)
    weights = build_full_weights(category_count, entry_count)
    correction = Correction(
        bundle="0" * 64, languages={f"{index:03}": weights for index in range(language_count)}
    )
    assert entry_count > 0
    assert len(correction.model_dump_json()) <= MAX_CORRECTION_BYTES
    assert Correction.model_validate_json(correction.model_dump_json()).version == correction.version


def test_oversized_correction_is_rejected():
    weights = build_full_weights(6, compute_max_entry_count(6, 3))
    with pytest.raises(ValidationError, match="at most 530,000 fit"):
        Correction(bundle="0" * 64, languages=dict.fromkeys(["en", "it", "de", "es"], weights))
    with pytest.raises(ValidationError, match="feature index"):
        LanguageWeights.from_arrays([0], np.array([FEATURE_COUNT]), np.ones((1, 1)))


def test_correction_json_of_the_previous_release_keeps_its_weights_and_version():
    correction_json = '{"bundle":"abc","languages":{"de":{"bias":[0.25,-0.5],"entries":"BwAAAAAIAPA="}}}'
    correction = Correction.model_validate_json(correction_json)
    feature_indices, weights = correction.languages["de"].decode_entries()
    assert (feature_indices.tolist(), weights.tolist()) == ([7], [[1, -2]])
    assert correction.model_dump_json() == correction_json
