"""From a recipe to a bundle."""

import tempfile
from pathlib import Path

from flagpost.bundle import DEFAULT_DIRECTORY, MANIFEST_FILE, Bundle
from flagpost.errors import FlagpostError
from flagpost.manifest import Manifest
from flagpost.scorer import Scorer
from flagpost_training.data.corpus import hash_data_directory
from flagpost_training.data.steps import DataSteps
from flagpost_training.distillation.steps import DistillationSteps
from flagpost_training.export.bundle_writer import write_bundle
from flagpost_training.export.calibration import calibrate_language
from flagpost_training.export.dev_outputs import compute_dev_outputs, sample_dev_posts
from flagpost_training.export.draft import assemble_draft
from flagpost_training.recipe import DEFAULT_BUNDLE, Recipe
from flagpost_training.step_cache import StepCache


def fit_bundle(
    recipe: Recipe, data_directory: Path, work_directory: Path, output_directory: Path
) -> Manifest:
    """Run the steps that `work_directory` does not hold yet, and write the bundle to `output_directory`."""
    _check_output_directory(output_directory)
    base, cache = _open_base_bundle(recipe), StepCache(work_directory)
    data = DataSteps(recipe, data_directory, hash_data_directory(data_directory), cache, base)
    manifest, files = assemble_draft(recipe, data, DistillationSteps(recipe, data, cache, base), base)
    dev_posts = sample_dev_posts(data.splits.dev, recipe.calibration.max_posts_per_corpus, recipe.seed)
    with tempfile.TemporaryDirectory(dir=work_directory) as draft_directory:
        write_bundle(Path(draft_directory), manifest, files)
        scorer = Scorer(Bundle(draft_directory))
        for language in recipe.languages:
            if not (posts := [post for post in dev_posts if post.language == language]):
                raise FlagpostError(f"the language {language!r} has no development post")
            calibrate_language(
                manifest, language, compute_dev_outputs(scorer, posts, data.corpora), recipe.calibration
            )
    write_bundle(output_directory, manifest, files)
    return manifest


def _check_output_directory(path: Path) -> None:
    if path.exists() and not (path.is_dir() and ((path / MANIFEST_FILE).exists() or not any(path.iterdir()))):
        raise FlagpostError(f"{path} exists and is not a bundle: choose another --output")


def _open_base_bundle(recipe: Recipe) -> Bundle | None:
    if not recipe.base_bundle:
        return None
    base = Bundle(DEFAULT_DIRECTORY if recipe.base_bundle == DEFAULT_BUNDLE else recipe.base_bundle)
    manifest = base.manifest
    if list(manifest.category_names) != recipe.categories:
        raise FlagpostError(f"categories must be those of base_bundle: {', '.join(manifest.category_names)}")
    if unknown := set(recipe.languages) - set(manifest.languages):
        raise FlagpostError(f"base_bundle lacks the language {min(unknown)!r}")
    if (exit_count := sum(stage.kind == "encoder" for stage in manifest.stages)) != len(recipe.exit_layers):
        raise FlagpostError(f"exit_layers is {recipe.exit_layers}, but base_bundle has {exit_count} exits")
    return base
