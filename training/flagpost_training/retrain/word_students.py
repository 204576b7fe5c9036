"""Fine-tunes one language's screen and ensemble."""

from collections.abc import Sequence
from pathlib import Path

import torch

from flagpost.bundle import Bundle
from flagpost.cascade import constrain_logits
from flagpost.names import TARGETS
from flagpost.scorer import Scorer
from flagpost.text.windows import WINDOW_SIZE
from flagpost_training.data.posts import Post
from flagpost_training.data.tokenization import select_windows, tokenize_posts
from flagpost_training.distillation.transfer_set import TransferSet
from flagpost_training.distillation.word_students import distill_word_students
from flagpost_training.export.stage_outputs import run_stages
from flagpost_training.export.word_students import (
    export_ensemble,
    export_word_students,
    restore_word_students,
)
from flagpost_training.networks.word_students import WordStudents
from flagpost_training.recipe import WordStudentSettings
from flagpost_training.retrain.noisy_or import NoisyOrHeads, has_noisy_or_heads
from flagpost_training.retrain.soft_targets import compute_soft_targets
from flagpost_training.tensors import DEVICE, RaggedTensor

_SCREEN_SETTINGS = WordStudentSettings(epochs=4, screen_learning_rate=0.5)
_ENSEMBLE_SETTINGS = WordStudentSettings(
    epochs=3, batch_size=160, ensemble_learning_rate=1e-3, embedding_learning_rate=5e-3
)


def load_word_students(bundle: Bundle, language: str) -> WordStudents:
    students = WordStudents.from_state(restore_word_students(bundle, language))
    if has_noisy_or_heads(bundle.read_bytes(bundle.manifest.stages[1].models[language].files["graph"])):
        students.ensemble.add_module("heads", NoisyOrHeads(students.ensemble.heads))
    return students


def fine_tune_word_students(
    base: Scorer, language: str, posts: Sequence[Post], work_directory: Path
) -> dict[str, bytes]:
    """Train on `posts`, and return the contents of the files that replace those of `base`, by name."""
    manifest, categories = base.bundle.manifest, base.categories
    students = load_word_students(base.bundle, language)
    tokenized = tokenize_posts(posts, base.vocabulary, language, categories)
    # The tokens after the last one that occurs are only for augmentation.
    token_count = int(tokenized["token_ids"].max()) + 1
    tables = students.build_token_tables(
        tokenized["tokens"].split("\n")[:token_count],
        [line.split() for line in tokenized["expansions"].split("\n")[:token_count]],
    )
    rows = RaggedTensor(tokenized["token_ids"].to(DEVICE), tokenized["lengths"].to(DEVICE).long())
    windows = list(select_windows(posts, base.vocabulary))
    screen_outputs, ensemble_outputs, *_ = (
        output.network_outputs for output in run_stages(base, language, windows)
    )
    target_probabilities = torch.from_numpy(ensemble_outputs[:, -len(TARGETS) :]).softmax(1)

    # Each network's soft targets come from its own base outputs, so each needs its own pass.
    for name, base_outputs, settings in (
        ("screen", screen_outputs, _SCREEN_SETTINGS),
        ("ensemble", ensemble_outputs, _ENSEMBLE_SETTINGS),
    ):
        base_logits = constrain_logits(base_outputs[:, : len(categories)], manifest.implying_indices)
        probabilities = torch.from_numpy(compute_soft_targets(windows, categories, base_logits))
        transfer_set = TransferSet(
            token_ids=rows.pad_rows(WINDOW_SIZE),
            features=tokenized["features"].float(),
            soft_targets=torch.cat([probabilities, target_probabilities], 1),
            sampling_weights=torch.ones(len(windows)),
        )
        students.requires_grad_(name != "screen").screen.requires_grad_(name == "screen")
        distill_word_students(students, tables, transfer_set, settings, work_directory / f"{name}-{language}")

    contents = export_word_students(students.get_state())
    if isinstance(students.ensemble.get_submodule("heads"), NoisyOrHeads):
        contents["graph"] = export_ensemble(students.ensemble)
    screen_files, ensemble_files = (stage.models[language].files for stage in manifest.stages[:2])
    file_names = screen_files | ensemble_files
    return {file_names[role]: content for role, content in contents.items()}
