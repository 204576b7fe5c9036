"""The steps from a base bundle and a label file to a retrained bundle."""

import hashlib
import random
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from flagpost import Classifier, FlagpostError
from flagpost.bundle import Bundle
from flagpost.manifest import Manifest, Retrained
from flagpost.scorer import Scorer
from flagpost.text.vocabulary import Vocabulary
from flagpost_training.data.posts import Post
from flagpost_training.data.tokenization import select_windows
from flagpost_training.export.bundle_writer import compute_checksums, write_bundle, write_manifest
from flagpost_training.retrain.calibration import recalibrate_exits
from flagpost_training.retrain.label_file import read_label_file
from flagpost_training.retrain.rehearsal import generate_rehearsal_posts
from flagpost_training.retrain.word_students import fine_tune_word_students

_SEED = 0
_REHEARSAL_POSTS_PER_LABEL = 3
_MIN_REHEARSAL_POSTS = 3000
_LABELS_PER_HELD_OUT_LABEL = 6
_MIN_HELD_OUT_LABELS, _MAX_HELD_OUT_LABELS = 25, 600
_UNLABELLED_CALIBRATION_POSTS = 200
"""The calibration set's size in a language that has too few labels to hold any out."""


def retrain_bundle(base_directory: Path | None, source: str, output_directory: Path) -> Manifest:
    """Fine-tune the bundle in `base_directory`, or the default bundle, on the labels in `source`.

    Languages without labels keep their files. `output_directory` is created atomically.
    """
    if output_directory.exists():
        raise FlagpostError(f"{output_directory} exists: choose another --output")
    classifier = Classifier(base_directory, "fast")
    bundle, manifest = classifier.bundle, classifier.bundle.manifest.model_copy(deep=True)
    posts, cutoff = read_label_file(source, classifier)
    base, has_encoder = Scorer(bundle), manifest.stages[-1].kind == "encoder"
    files = {name: bundle.read_bytes(name) for name in manifest.files}
    output_directory.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=output_directory.parent) as work_directory, torch.random.fork_rng():
        calibration_sets = {}
        for language in manifest.languages:
            if labelled_posts := [post for post in posts if post.language == language]:
                torch.manual_seed(_SEED)
                training_posts, calibration_posts = _split_posts(labelled_posts, base.vocabulary, has_encoder)
                files |= fine_tune_word_students(base, language, training_posts, Path(work_directory))
                labelled_categories = {category for post in labelled_posts for category in post.labels}
                calibration_sets[language] = calibration_posts, labelled_categories
        staging_directory = Path(work_directory, "bundle")
        write_bundle(staging_directory, manifest, files)
        if has_encoder:
            retrained = Scorer(Bundle(staging_directory))
            for language, (calibration_posts, labelled_categories) in calibration_sets.items():
                windows = list(select_windows(calibration_posts, base.vocabulary))
                recalibrate_exits(manifest, base, retrained, language, windows, labelled_categories)
        provenance = Retrained(base=bundle.digest, labels=len(posts), cutoff=cutoff)
        manifest = manifest.model_copy(
            update={"files": compute_checksums(files), "metrics": {}, "retrained": provenance}
        )
        digest = hashlib.sha256(manifest.model_dump_json().encode()).hexdigest()
        manifest = manifest.model_copy(update={"version": f"{manifest.version}+{digest[:8]}"})
        write_manifest(staging_directory, manifest)
        staging_directory.rename(output_directory)
    return manifest


def _split_posts(
    labelled_posts: Sequence[Post], vocabulary: Vocabulary, has_encoder: bool
) -> tuple[list[Post], list[Post]]:
    """Return (training_posts, calibration_posts), each with rehearsal posts added.

    They are disjoint, because calibration on its training posts would overestimate the ensemble.
    """
    rng = random.Random(_SEED)
    posts = rng.sample(labelled_posts, len(labelled_posts))
    held_out_count = min(len(posts) // _LABELS_PER_HELD_OUT_LABEL, _MAX_HELD_OUT_LABELS)
    if not has_encoder or held_out_count < _MIN_HELD_OUT_LABELS:
        held_out_count = 0
    training_count = max(_REHEARSAL_POSTS_PER_LABEL * len(posts), _MIN_REHEARSAL_POSTS)
    rehearsal_posts = generate_rehearsal_posts(
        posts[0].language, vocabulary, training_count + (held_out_count or _UNLABELLED_CALIBRATION_POSTS), rng
    )
    return (
        posts[held_out_count:] + rehearsal_posts[:training_count],
        posts[:held_out_count] + rehearsal_posts[training_count:],
    )
