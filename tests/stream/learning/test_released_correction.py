"""`correction.json` as fe852e2 wrote it, with the weights and scores that fe852e2 computed from it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from flagpost import Correction
from flagpost.cascade import constrain_logits
from flagpost.correction import LanguageWeights
from flagpost.verdict import compute_scores
from flagpost_stream.learning.correction_file import CORRECTION_FILE, load_correction, save_correction

FIXTURE_DIRECTORY = Path(__file__).parents[2] / "support" / "fixtures"
CORRECTION_PATH = FIXTURE_DIRECTORY / "correction_fe852e2.json"
EXPECTED = json.loads((FIXTURE_DIRECTORY / "correction_fe852e2_expected.json").read_text())


@pytest.fixture
def released_correction(tmp_path):
    shutil.copyfile(CORRECTION_PATH, tmp_path / CORRECTION_FILE)
    return load_correction(tmp_path, EXPECTED["bundle"])


def test_released_correction_keeps_its_version_weights_and_bytes(released_correction, tmp_path):
    assert released_correction.version == EXPECTED["version"]
    assert released_correction.languages.keys() == EXPECTED["languages"].keys()
    for language, weights in released_correction.languages.items():
        feature_indices, values = weights.decode_entries()
        actual = {"bias": list(weights.bias), "indices": feature_indices.tolist(), "weights": values.tolist()}
        assert actual == EXPECTED["languages"][language]
    save_correction(tmp_path, released_correction)
    assert (tmp_path / CORRECTION_FILE).read_bytes() == CORRECTION_PATH.read_bytes()


def test_released_correction_shifts_logits_as_it_did(released_correction, base_classifier):
    """The digest is substituted, and the categories that fe852e2 lacked get zero weights."""
    added_count = len(base_classifier.categories) - 2
    padding = ((0, 0), (0, added_count))
    languages = {}
    for language, weights in released_correction.languages.items():
        feature_indices, values = weights.decode_entries()
        bias = (*weights.bias, *[0] * added_count)
        languages[language] = LanguageWeights.from_arrays(bias, feature_indices, np.pad(values, padding))
    classifier = base_classifier.with_correction(
        Correction(bundle=base_classifier.digest, languages=languages)
    )
    posts = EXPECTED["posts"]
    verdicts = classifier.classify([post["text"] for post in posts], [post["lang"] for post in posts])

    shifts = np.array([post["logit_shifts"] for post in posts], np.float32)
    logits = verdicts.uncorrected_logits + np.pad(shifts, padding)
    expected_scores = compute_scores(constrain_logits(logits, classifier.bundle.manifest.implying_indices))
    assert verdicts.scores == pytest.approx(expected_scores, abs=1.5e-4)

    released_logits = np.array([post["uncorrected_logits"] for post in posts], np.float32)
    released_scores = np.array([list(post["scores"].values()) for post in posts])
    assert compute_scores(constrain_logits(released_logits + shifts, [1])) == pytest.approx(
        released_scores, abs=1.5e-4
    )


def test_released_correction_is_replaced_under_another_base(released_correction, training, toy_classifier):
    training.label_word_offensive("quimple")
    training.restart_trainer(toy_classifier)
    assert training.trainer.served_model == (toy_classifier, None)
    correction = training.synchronize_correction()
    assert load_correction(training.settings.data_dir, toy_classifier.digest) == correction is not None
