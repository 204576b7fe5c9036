import hashlib
import json
import shutil

import pytest
from support.toy_bundle import SCREEN_FILE, write_toy_bundle

from flagpost import BundleError, Classifier
from flagpost.bundle import DEFAULT_DIRECTORY, MANIFEST_FILE, Bundle
from flagpost.names import EFFORTS


@pytest.fixture
def toy_directory(tmp_path):
    return write_toy_bundle(tmp_path / "bundle")


@pytest.fixture
def default_bundle_copy(tmp_path):
    yield shutil.copytree(DEFAULT_DIRECTORY, tmp_path / "bundle")
    shutil.rmtree(tmp_path)


def edit_manifest(directory, edit_fields):
    fields = json.loads((directory / MANIFEST_FILE).read_text())
    edit_fields(fields)
    (directory / MANIFEST_FILE).write_text(json.dumps(fields))


def get_screen_model(fields):
    return fields["stages"][0]["models"]["es"]


def assert_bundle_is_rejected(directory, message):
    with pytest.raises(BundleError, match=message) as exception_info:
        Classifier(directory)
    assert "\n" not in str(exception_info.value)


@pytest.mark.parametrize(
    ("damage_files", "message"),
    [
        (shutil.rmtree, "manifest.json: No such file"),
        (lambda directory: (directory / SCREEN_FILE).unlink(), "screen.npz: No such file"),
        (lambda directory: (directory / SCREEN_FILE).write_bytes(b"x"), "screen.npz does not match"),
        (lambda directory: (directory / MANIFEST_FILE).write_text("{"), "manifest.json is not JSON"),
        (lambda directory: (directory / MANIFEST_FILE).write_text("[]"), "manifest.json: Input should be"),
    ],
)
def test_damaged_files_are_rejected_on_opening(toy_directory, damage_files, message):
    damage_files(toy_directory)
    assert_bundle_is_rejected(toy_directory, message)


@pytest.mark.parametrize(
    ("edit_fields", "message"),
    [
        (lambda fields: fields.update(format=4), "format 4.*upgrade flagpost"),
        (lambda fields: fields.update(format=1), "format 1.*flagpost models retrain"),
        (lambda fields: fields.update(format=2, stages=[{}]), "not a valid format 2 manifest"),
        (lambda fields: fields["thresholds"].pop("it"), "thresholds must have the keys"),
        (lambda fields: fields["thresholds"]["it"].pop("spam"), "thresholds.it must have the keys"),
        (lambda fields: fields["stages"][0].update(kind="ensemble"), "must be a screen"),
        (lambda fields: fields["stages"][0]["models"].pop("es"), "stages.0.models must have the keys"),
        (lambda fields: fields["files"].pop(SCREEN_FILE), "no checksum"),
        (lambda fields: fields["files"].update({"../x": ""}), "outside"),
        (lambda fields: fields["categories"].reverse(), "first category must be offensive"),
        (lambda fields: fields["categories"].append({"name": "spam"}), "duplicate name"),
        (lambda fields: fields["categories"].append({"name": "<b>"}), "categories.3.name"),
        (lambda fields: fields["language_classes"].pop(), "language_classes must start with languages"),
        (lambda fields: fields["language_classes"].append("fr"), "5 columns for 6 language_classes"),
        (lambda fields: get_screen_model(fields).update(files={}), "files has no weights"),
        (
            lambda fields: get_screen_model(fields).update(bands={"fast": {"x": [0.0, 1.0]}}),
            "unknown category",
        ),
        (
            lambda fields: get_screen_model(fields).update(continuation_thresholds={"fast": 0.5}),
            "requires has_continuation",
        ),
    ],
)
def test_invalid_manifest_is_rejected_on_opening(toy_directory, edit_fields, message):
    edit_manifest(toy_directory, edit_fields)
    assert_bundle_is_rejected(toy_directory, message)


def test_graphs_are_verified_on_opening_and_again_on_loading(default_bundle_copy):
    bundle = Bundle(default_bundle_copy)
    graph_name = bundle.manifest.stages[1].models["de"].files["graph"]
    (default_bundle_copy / graph_name).write_bytes(b"x")
    assert_bundle_is_rejected(default_bundle_copy, f"{graph_name} does not match")
    with pytest.raises(BundleError, match=f"{graph_name} does not match"):
        bundle.get_session(graph_name)


def test_bundle_works_after_its_directory_is_renamed_and_deleted(default_bundle_copy):
    classifier = Classifier(default_bundle_copy, "thorough")
    renamed_directory = default_bundle_copy.rename(default_bundle_copy.with_name("renamed"))
    assert classifier.classify(["vaffanculo, stronzo"])[0].flagged
    shutil.rmtree(renamed_directory)
    assert classifier.classify(["you fucking idiot"])[0].flagged


def test_stages_come_from_the_manifest(default_bundle_copy):
    edit_manifest(default_bundle_copy, lambda fields: fields.update(stages=fields["stages"][:1]))
    verdicts = Classifier(default_bundle_copy, "thorough").classify(["you fucking idiot", "good morning"])
    assert (verdicts.flagged.tolist(), verdicts.depths.tolist()) == ([True, False], [1, 1])


def test_format_2_manifest_is_migrated_and_keeps_its_digest(tmp_path):
    def build_stage(kind, roles, max_windows):
        calibration = {"offensive": {"own": 0.5}, "hate": {"bias": 1.0}}
        model = {"files": {role: role for role in roles}, "calibration": calibration}
        return {"kind": kind, "models": dict.fromkeys(languages, model), "most_windows": max_windows}

    languages = ["en", "it", "de"]
    file_names = ["weights", "graph", "embeddings", "pieces", "trunk", "top"]
    for name in file_names:
        (tmp_path / name).touch()
    manifest_json = json.dumps(
        {
            "format": 2,
            "version": "old",
            "stages": [
                build_stage("screen", file_names[:1], None),
                build_stage("ensemble", file_names[1:3], 32),
                build_stage("transformer", file_names[3:], 3),
            ],
            "thresholds": {language: {"offensive": 0.5, "hate": 0.4} for language in languages},
            "files": dict.fromkeys(file_names, hashlib.sha256().hexdigest()),
            "figures": {"f1": 0.8},
        }
    ).encode()
    (tmp_path / MANIFEST_FILE).write_bytes(manifest_json)

    bundle = Bundle(tmp_path)
    manifest = bundle.manifest
    assert bundle.digest == hashlib.sha256(manifest_json).hexdigest()
    assert (tmp_path / MANIFEST_FILE).read_bytes() == manifest_json
    assert (manifest.format, manifest.languages, manifest.metrics) == (3, languages, {"f1": 0.8})
    assert (manifest.category_names, manifest.implying_indices) == (("offensive", "hate"), (1,))
    assert manifest.language_classes == [*languages, "es", "pt", "fr", "nl", "other"]
    assert [(stage.kind, stage.max_windows, stage.models["it"].has_targets) for stage in manifest.stages] == [
        ("screen", {}, False),
        ("ensemble", dict.fromkeys(EFFORTS, 32), True),
        ("encoder", dict.fromkeys(EFFORTS, 3), True),
    ]
    encoder = manifest.stages[2].models["it"]
    assert (encoder.files, encoder.graphs) == ({"subwords": "pieces"}, ["trunk", "top"])
    assert encoder.calibration["offensive"].own == 0.5


def test_default_bundle_lists_no_non_commercial_training_set():
    licences = [training_set.licence for training_set in Bundle().manifest.training_sets]
    assert licences
    assert not [licence for licence in licences if "NC" in licence or "non-commercial" in licence]


def test_default_bundle_has_only_its_listed_files_and_its_model_card():
    paths = (path for path in DEFAULT_DIRECTORY.rglob("*") if path.is_file())
    file_names = {path.relative_to(DEFAULT_DIRECTORY).as_posix() for path in paths}
    assert file_names == {*Bundle().manifest.files, MANIFEST_FILE, "README.md"}
