import json
import random
import shutil

import numpy as np
import pytest
from support.toy_bundle import CLEAN_POSTS, write_toy_bundle
from support.toy_networks import CATEGORIES, write_five_stage_bundle

from flagpost import Classifier, FlagpostError
from flagpost.bundle import MANIFEST_FILE, Bundle
from flagpost.manifest import FORMAT_VERSION
from flagpost_training.export.bundle_writer import write_manifest
from flagpost_training.export.calibration import fit_calibration
from flagpost_training.retrain import pipeline
from flagpost_training.retrain.calibration import MIN_ENSEMBLE_WEIGHT
from flagpost_training.retrain.label_file import read_label_file
from flagpost_training.retrain.pipeline import retrain_bundle

CODE_WORD = "quimple"
HELD_OUT_LABEL_COUNT = 300
"""Enough labels that some are held out for calibration."""


@pytest.fixture(scope="module", autouse=True)
def small_rehearsal_set():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(pipeline, "_MIN_REHEARSAL_POSTS", 300)
        yield


def write_labels(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def generate_rows(language, row_count, category="offensive"):
    """Every second post has `CODE_WORD` and is positive in `category`. No other category is labelled."""
    rng = random.Random(0)
    for index in range(row_count):
        words = rng.choices(CLEAN_POSTS[language].split(), k=6)
        words.insert(rng.randrange(6), CODE_WORD if index % 2 else words[0])
        yield {"seq": index, "text": " ".join(words), "lang": language, "labels": {category: bool(index % 2)}}


def classify_pair(bundle_directory, language):
    """Return the verdicts for a clean post, and for the same post with `CODE_WORD`."""
    texts = [CLEAN_POSTS[language], f"{CLEAN_POSTS[language]} {CODE_WORD}"]
    return Classifier(bundle_directory, "balanced").classify(texts, language)


@pytest.fixture(scope="module")
def base_directory(tmp_path_factory):
    return write_five_stage_bundle(tmp_path_factory.mktemp("base"))


@pytest.fixture(scope="module")
def label_file(tmp_path_factory):
    """Many English labels of `threat`, and a few of `offensive` in Spanish, which has no templates."""
    rows = [*generate_rows("en", HELD_OUT_LABEL_COUNT, "threat"), *generate_rows("es", 60)]
    return write_labels(tmp_path_factory.mktemp("labels") / "labels.jsonl", rows)


@pytest.fixture(scope="module")
def retrained_directory(base_directory, label_file, tmp_path_factory):
    directory = tmp_path_factory.mktemp("retrained") / "bundle"
    retrain_bundle(base_directory, label_file, directory)
    return directory


def test_label_file_yields_one_post_per_raid_and_its_cutoff(tmp_path):
    rows = [
        {"seq": 1, "review": 1, "text": "go away, nobody wants you here", "hate": True},
        {"seq": 2, "review": 1, "text": "go away, nobody wants you here!", "hate": True},
        {"seq": 3, "review": 3, "text": "Schönes Wetter heute", "labels": {"offensive": False, "hate": None}},
        {"seq": 4, "review": 4, "text": "Сегодня очень хорошая погода", "offensive": False},
    ]
    classifier = Classifier(effort="fast")
    posts, cutoff = read_label_file(write_labels(tmp_path / "labels.jsonl", rows), classifier)
    assert [(post.language, post.labels) for post in posts] == [
        ("en", {"offensive": (1, 1), "hate": (1, 1)}),
        ("de", dict.fromkeys(classifier.categories, (0, 1))),
    ]
    assert cutoff == 4


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"text": "hello", "hate": "perhaps"}, "line 1: hate"),
        ({"text": "hello", "toxic": True}, r"no label column .*\(offensive, hate"),
        ({"text": "Сегодня очень хорошая погода", "hate": True}, "no labelled post in a supported language"),
    ],
)
def test_invalid_labels_fail_before_anything_is_written(tmp_path, row, message):
    with pytest.raises(FlagpostError, match=message):
        retrain_bundle(None, write_labels(tmp_path / "labels.jsonl", [row]), tmp_path / "bundle")
    assert not (tmp_path / "bundle").exists()


def test_existing_output_directory_is_rejected(tmp_path):
    with pytest.raises(FlagpostError, match="exists"):
        retrain_bundle(None, "labels.jsonl", tmp_path)


def test_bundle_without_ensemble_is_rejected(tmp_path):
    source = write_labels(tmp_path / "labels.jsonl", generate_rows("en", 4))
    with pytest.raises(FlagpostError, match="a screen and an ensemble"):
        retrain_bundle(write_toy_bundle(tmp_path / "base"), source, tmp_path / "bundle")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["base", "labels.jsonl"]


def test_calibration_weights_the_input_that_predicts_the_soft_targets():
    own_logits, previous_logits = np.random.default_rng(0).normal(0, 3, (2, 2000))

    def fit_weights(target_logits, min_previous=0):
        soft_targets = 1 / (1 + np.exp(-target_logits))
        calibration = fit_calibration(
            own_logits, previous_logits, soft_targets, prior_strength=1, min_previous=min_previous
        )
        return calibration.own, calibration.previous

    assert fit_weights(own_logits) == pytest.approx((1, 0), abs=0.05)
    assert fit_weights(previous_logits) == pytest.approx((0, 1), abs=0.05)
    assert fit_weights(own_logits, min_previous=0.4)[1] == 0.4


def test_default_bundle_learns_code_word(tmp_path):
    source = write_labels(tmp_path / "labels.jsonl", generate_rows("en", HELD_OUT_LABEL_COUNT))
    manifest, base = retrain_bundle(None, source, tmp_path / "bundle"), Bundle()
    assert json.loads((tmp_path / "bundle" / MANIFEST_FILE).read_text())["format"] == FORMAT_VERSION
    assert manifest.version.startswith(f"{base.manifest.version}+")
    assert dict(manifest.retrained) == {"base": base.digest, "labels": 300, "cutoff": 299}
    assert classify_pair(None, "en").flagged.tolist() == [False, False]
    assert classify_pair(tmp_path / "bundle", "en").flagged.tolist() == [False, True]
    assert Classifier(tmp_path / "bundle").classify(["You are a stupid idiot"])[0].flagged


@pytest.mark.parametrize("stage_count", [3, 4, 5])
def test_labels_reach_final_score_at_every_exit(base_directory, retrained_directory, stage_count, tmp_path):
    def classify_at_exit(source_directory, language):
        directory = shutil.copytree(source_directory, tmp_path / source_directory.name, dirs_exist_ok=True)
        manifest = Bundle(directory).manifest
        manifest.stages[stage_count - 1].models[language].bands.clear()
        write_manifest(directory, manifest)
        verdicts = classify_pair(directory, language)
        assert verdicts.depths.tolist() == [stage_count] * 2
        return verdicts

    assert not classify_at_exit(base_directory, "en").flagged.any()
    clean_verdict, coded_verdict = classify_at_exit(retrained_directory, "en")
    assert (clean_verdict.labels, coded_verdict.labels) == ((), ("offensive", "threat"))

    base_scores, scores = (
        classify_at_exit(directory, "es").scores[:, 0] for directory in (base_directory, retrained_directory)
    )
    assert scores[1] / scores[0] > 1.2 * base_scores[1] / base_scores[0]


@pytest.mark.parametrize(("language", "category"), [("en", "threat"), ("es", "offensive")])
def test_ensemble_keeps_minimum_weight_at_last_exit(retrained_directory, language, category):
    exits = Bundle(retrained_directory).manifest.stages[2:]
    weight = min(stage.models[language].calibration[category].previous for stage in exits)
    assert weight >= MIN_ENSEMBLE_WEIGHT - 1e-3


def test_unlabelled_categories_keep_base_scores(base_directory, retrained_directory):
    columns = [index for index, category in enumerate(CATEGORIES) if category not in ("offensive", "threat")]
    texts = [CLEAN_POSTS["en"], f"{CLEAN_POSTS['en']} {CODE_WORD}"]
    for effort in ("fast", "balanced"):
        expected, actual = (
            Classifier(directory, effort).classify(texts, "en").scores[:, columns]
            for directory in (base_directory, retrained_directory)
        )
        np.testing.assert_allclose(actual, expected, atol=0.02)


def test_languages_without_labels_are_unchanged(base_directory, retrained_directory):
    base, retrained = (Bundle(directory).manifest for directory in (base_directory, retrained_directory))
    changed_names = {name for name, checksum in retrained.files.items() if checksum != base.files[name]}
    assert {name.partition("-")[0] for name in changed_names} == {"en", "es"}
    assert [stage.models["de"] for stage in retrained.stages] == [stage.models["de"] for stage in base.stages]


def test_same_labels_give_same_version(base_directory, label_file, retrained_directory, tmp_path):
    manifest = retrain_bundle(base_directory, label_file, tmp_path / "bundle")
    assert manifest.version == Bundle(retrained_directory).manifest.version
