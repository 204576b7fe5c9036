import shutil

import pytest
import torch
from support.toy_training import WORDS, write_corpus, write_toy_encoder
from typer.testing import CliRunner

from flagpost import Classifier, FlagpostError
from flagpost.bundle import Bundle
from flagpost.names import EFFORTS
from flagpost_training import loop
from flagpost_training.cli import app
from flagpost_training.pipeline import fit_bundle
from flagpost_training.recipe import load_recipe

RECIPE = """
version = "toy"
categories = ["offensive", "hate"]
vocabulary_size = 1000
dev_fraction = 0.15
exit_layers = [1, 2]
synthetic = {{ posts_per_template = 0, posts_per_abusive_word = 0, perturbed_posts = 50 }}
teacher = {{ pretrained_model = "{model}", learning_rate = 2e-3, batch_tokens = 400 }}
encoder = {{ pretrained_model = "{model}", learning_rate = 2e-3, batch_tokens = 500, epochs = 4 }}
augmentation = {{ posts = 300, context_posts = 100 }}
embeddings = {{ dimensions = 10, buckets = 50_000, epochs = 1 }}
word_students = {{ screen_buckets = 4096, units = 8, filters = 8, epochs = 6, batch_size = 64 }}
language_id = {{ buckets = 65_536, words_per_language = 20_000 }}
"""
CORPUS = """
[corpora."{}/toy"]
credit = "generated"
licence = "none"
epochs = 4
is_reference = true
"""
EXPECTED_LABELS = {
    "we walk near the river today": (),
    "the idiot is near the house": ("offensive",),
    "oggi andiamo parassiti vicino al fiume": ("offensive", "hate"),
    "wir gehen trottel heute dorthin": ("offensive",),
}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("fit")
    write_toy_encoder(directory / "model")
    (directory / "recipe.toml").write_text(
        RECIPE.format(model=directory / "model") + "".join(map(CORPUS.format, WORDS))
    )
    return directory


@pytest.fixture(scope="module")
def recipe(directory):
    return load_recipe(directory / "recipe.toml")


@pytest.fixture(scope="module")
def bundle(directory, toy_data):
    options = ["--data", toy_data, "--work", directory / "work", "--output", directory / "bundle"]
    CliRunner().invoke(
        app, list(map(str, ["fit", directory / "recipe.toml", *options])), catch_exceptions=False
    )
    return directory / "bundle"


def classify_labels(bundle, effort="balanced"):
    return {
        text: verdict.labels
        for text, verdict in zip(
            EXPECTED_LABELS, Classifier(bundle, effort).classify(EXPECTED_LABELS), strict=True
        )
    }


def list_steps(work_directory):
    return {path.name: path.stat().st_mtime_ns for path in work_directory.iterdir()}


@pytest.mark.parametrize("effort", EFFORTS)
def test_fitted_bundle_learns_its_task(bundle, effort):
    verdicts = Classifier(bundle, effort).classify(EXPECTED_LABELS)
    assert [verdict.labels for verdict in verdicts] == list(EXPECTED_LABELS.values())
    assert [verdict.language for verdict in verdicts] == ["en", "en", "it", "de"]
    assert [verdict.target for verdict in verdicts] == [None, "individual", None, None]


def test_second_fit_trains_nothing_again(bundle, recipe, directory, toy_data):
    steps = list_steps(directory / "work")
    fit_bundle(recipe, toy_data, directory / "work", directory / "again")
    assert list_steps(directory / "work") == steps
    assert Bundle(directory / "again").digest == Bundle(bundle).digest


def test_interrupted_fit_resumes_to_the_same_bundle(
    bundle, recipe, directory, toy_data, tmp_path, monkeypatch
):
    work_directory = shutil.copytree(directory / "work", tmp_path / "work")
    next(work_directory.glob("encoder.*")).unlink()
    save_checkpoint = loop.save_atomically

    def interrupt_after_saving(checkpoint, path):
        if checkpoint["next_step"] == 20:
            save_checkpoint(checkpoint, path)
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "CHECKPOINT_INTERVAL_SECONDS", 0)
        patch.setattr(loop, "save_atomically", interrupt_after_saving)
        fit_bundle(recipe, toy_data, work_directory, tmp_path / "bundle")
    (checkpoint_path,) = work_directory.glob("*.checkpoint")
    assert torch.load(checkpoint_path)["next_step"] == 20
    assert fit_bundle(recipe, toy_data, work_directory, tmp_path / "bundle") == Bundle(bundle).manifest
    assert not checkpoint_path.exists()


def test_fit_in_an_empty_work_directory_gives_the_same_bundle(bundle, recipe, toy_data, tmp_path):
    assert fit_bundle(recipe, toy_data, tmp_path / "work", tmp_path / "bundle") == Bundle(bundle).manifest


def test_teacher_is_shipped_if_the_recipe_has_no_student_encoder(
    bundle, recipe, directory, toy_data, tmp_path
):
    work_directory = shutil.copytree(directory / "work", tmp_path / "work")
    manifest = fit_bundle(
        recipe.model_copy(update={"encoder": None}), toy_data, work_directory, tmp_path / "bundle"
    )
    assert [stage.kind for stage in manifest.stages] == ["screen", "ensemble", "encoder", "encoder"]
    assert "The teacher itself is the encoder" in manifest.provenance
    assert classify_labels(tmp_path / "bundle") == EXPECTED_LABELS


def test_fine_tuning_a_base_bundle_changes_only_the_languages_with_a_corpus(
    bundle, recipe, toy_data, tmp_path
):
    update = {
        "base_bundle": str(bundle),
        "corpora": {"it/toy": recipe.corpora["it/toy"]},
        "teacher": recipe.teacher.model_copy(
            update={"pretrained_model": None, "learning_rate": 1e-4, "epoch_scale": 0.2}
        ),
        "encoder": None,
    }
    manifest, base = (
        fit_bundle(recipe.model_copy(update=update), toy_data, tmp_path / "work", tmp_path / "bundle"),
        Bundle(bundle).manifest,
    )
    changed_files = {name for name, digest in manifest.files.items() if base.files.get(name) != digest}
    assert {name.partition("/")[0] for name in changed_files} == {"it", "encoder-it"}
    assert [stage.models["de"] for stage in manifest.stages] == [stage.models["de"] for stage in base.stages]
    assert classify_labels(tmp_path / "bundle") == EXPECTED_LABELS


def test_changed_vocabulary_size_or_corpus_contents_invalidate_the_trained_steps(recipe, toy_data, tmp_path):
    from flagpost_training.data.corpus import hash_data_directory
    from flagpost_training.data.steps import DataSteps
    from flagpost_training.distillation.steps import DistillationSteps
    from flagpost_training.step_cache import StepCache

    def get_step_paths(recipe, data_directory):
        cache = StepCache(tmp_path / "work")
        data = DataSteps(recipe, data_directory, hash_data_directory(data_directory), cache, None)
        steps = DistillationSteps(recipe, data, cache, None)
        return {step.path for step in (steps.encoder, *steps.word_students.values())}

    changed_data = shutil.copytree(toy_data, tmp_path / "data")
    paths = get_step_paths(recipe, toy_data)
    assert get_step_paths(recipe, changed_data) == paths
    write_corpus(changed_data / "de/toy/train.jsonl.gz", [{"text": "ein anderer text"}])
    assert get_step_paths(recipe, changed_data).isdisjoint(paths)
    assert get_step_paths(recipe.model_copy(update={"vocabulary_size": 999}), toy_data).isdisjoint(paths)


def test_directory_that_is_not_a_bundle_is_not_overwritten(recipe, directory, toy_data):
    with pytest.raises(FlagpostError, match="is not a bundle"):
        fit_bundle(recipe, toy_data, directory / "work", directory / "model")
