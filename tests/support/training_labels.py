"""Labelled sentences for the learner. Their invented words are in no bundle's vocabulary."""

import json
import random
import shutil
from contextlib import closing
from dataclasses import replace

from flagpost.bundle import DEFAULT_DIRECTORY, MANIFEST_FILE, Bundle
from flagpost_stream.learning.bundle_store import REGISTRY_DIRECTORY, BundleStore
from flagpost_stream.settings import Settings
from flagpost_stream.store import label_log, registry
from flagpost_stream.store.database import Store
from flagpost_stream.store.label_log import LabelledPost

TRAINING_TEMPLATES = [
    "look at that {} over there",
    "you are such a {}",
    "another {} moved in next door",
    "typical {} behaviour again",
    "we do not want any {} here",
    "my boss is a real {}",
    "spot the {} in this photo",
    "only a {} would say so",
    "that {} is on the news again",
    "he talks like a {}",
]
HELD_OUT_TEMPLATES = [
    "the {} came to the meeting today",
    "I met a {} at the station",
    "they hired a {} last week",
]
NEUTRAL_NOUNS = "teacher neighbour doctor driver singer farmer student painter cousin visitor".split()  # noqa: SIM905
OFFENSIVE_LABELS = {"offensive": True, "hate": False}
CLEAN_LABELS = {"offensive": False}


def fill_templates(templates, word):
    return [template.format(word) for template in templates]


def build_labels(texts, category_values, language="en"):
    return renumber_labels([LabelledPost(0, text, language, category_values) for text in texts])


def renumber_labels(labels):
    return [replace(label, seq=seq) for seq, label in enumerate(labels, 1)]


def generate_slang_labels(count, seed=0):
    """Each post has a new word. The offensive half share a prefix, which only a retrain can learn."""
    generator = random.Random(seed)

    def generate_label(is_offensive):
        prefix = "zorblatz" if is_offensive else generator.choice(NEUTRAL_NOUNS)
        word = prefix + "".join(generator.choices("bdgklmnprstaeiou", k=5))
        text = generator.choice(TRAINING_TEMPLATES).format(word)
        return LabelledPost(0, text, "en", OFFENSIVE_LABELS if is_offensive else CLEAN_LABELS)

    return renumber_labels([generate_label(index % 2) for index in range(count)])


def register_bundle_copy(data_dir, version, source_directory=DEFAULT_DIRECTORY, **manifest_changes):
    """Registers a copy of a bundle as if retrained on every label so far, and returns its directory."""
    bundle_store = BundleStore(data_dir / REGISTRY_DIRECTORY, Settings())
    with closing(Store(data_dir)) as store, bundle_store.create_draft() as draft_directory:
        record = store.run_transaction(
            lambda db: registry.begin_retrain(db, "request", label_log.list_training_labels(db))
        )
        shutil.copytree(source_directory, draft_directory)
        manifest_path = draft_directory / MANIFEST_FILE
        manifest = json.loads(manifest_path.read_text())
        manifest_path.write_text(json.dumps(manifest | {"version": version} | manifest_changes))
        digest = Bundle(draft_directory).digest
        store.run_transaction(registry.set_bundle_identity, record, version, digest)
        bundle_store.add_bundle(draft_directory, digest)
        store.run_transaction(registry.update_bundle_status, record, "waiting", "")
    return bundle_store.get_path(digest)
