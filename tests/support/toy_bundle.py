"""Writes a tiny format 3 bundle whose categories and languages differ from the default bundle's."""

import hashlib
import json
from pathlib import Path

import numpy as np

from flagpost.bundle import LANGUAGE_ID_FILE, MANIFEST_FILE, VOCABULARY_FILE
from flagpost.manifest import Calibration, Category, Manifest, Stage, StageModel
from flagpost.text.ngrams import hash_ngrams
from flagpost.text.token_cache import hash_tokens

TOY_CATEGORIES = ("offensive", "spam", "self_harm")
TOY_LANGUAGES = ("en", "it", "de", "es")
TRIGGER_WORDS = {"offensive": "zorblat", "spam": "quaxmire", "self_harm": "vintrop"}
"""The screen gives a post with one of these words, in any language, that category's label."""
CLEAN_POSTS = {
    "en": "the weather looks lovely this morning",
    "it": "oggi splende proprio bella giornata",
    "de": "heute scheint wieder schönes frühlingswetter",
    "es": "hoy hace muy buen tiempo amigos",
}
UNSUPPORTED_POST = "nous voyageons beaucoup avec plusieurs enfants"

TOY_THRESHOLD = 0.5
SCREEN_FILE = "screen.npz"

_TABLE_ROWS = 1 << 18


def write_toy_bundle(directory, *, version="toy-1"):
    """Writes a bundle that has only a screen to `directory`, and returns that as a `Path`."""
    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    _write_vocabulary(directory / VOCABULARY_FILE)
    _write_language_identifier(directory / LANGUAGE_ID_FILE)
    _write_screen(directory / SCREEN_FILE)
    write_toy_manifest(
        directory, [build_toy_stage("screen", files={"weights": SCREEN_FILE})], version=version
    )
    return directory


def build_toy_stage(kind, max_windows=None, **model_fields):
    """Returns a stage that has the same model, with `model_fields` and no calibration, in every language."""
    model = StageModel(calibration=dict.fromkeys(TOY_CATEGORIES, Calibration()), **model_fields)
    return Stage(kind=kind, models=dict.fromkeys(TOY_LANGUAGES, model), max_windows=max_windows or {})


def write_toy_manifest(directory, stages, **manifest_fields):
    """Writes a manifest with `stages` and the checksum of every other file in `directory`."""
    default_fields = {
        "version": "toy-1",
        "categories": [Category(name=name) for name in TOY_CATEGORIES],
        "languages": list(TOY_LANGUAGES),
        "language_classes": [*TOY_LANGUAGES, "other"],
        "thresholds": dict.fromkeys(TOY_LANGUAGES, dict.fromkeys(TOY_CATEGORIES, TOY_THRESHOLD)),
        "files": {
            path.name: hashlib.sha256(path.read_bytes()).hexdigest()
            for path in sorted(directory.iterdir())
            if path.name != MANIFEST_FILE
        },
    }
    manifest = Manifest(stages=stages, **default_fields | manifest_fields)
    (directory / MANIFEST_FILE).write_text(manifest.model_dump_json(indent=1))


def _write_vocabulary(path):
    counts = {language: dict.fromkeys(post.split(), 1_000_000) for language, post in CLEAN_POSTS.items()}
    path.write_text(json.dumps({"counts": counts, "abusive": [], "misspellings": {}}))


def _write_language_identifier(path):
    posts = [*(CLEAN_POSTS[language] for language in TOY_LANGUAGES), UNSUPPORTED_POST]
    logits = np.zeros((_TABLE_ROWS, len(posts)), np.int8)
    for class_index, post in enumerate(posts):
        logits[hash_ngrams(post.split()).values % _TABLE_ROWS, class_index] = 8
    np.savez_compressed(
        path,
        logits=logits,
        scale=np.ones((_TABLE_ROWS, 1), np.float16),
        end_of_line=np.zeros(len(posts), np.float32),
    )


def _write_screen(path):
    category_count = len(TOY_CATEGORIES)
    tokens = np.zeros((_TABLE_ROWS, category_count), np.int8)
    trigger_hashes = hash_tokens([TRIGGER_WORDS[category] for category in TOY_CATEGORIES])
    tokens[trigger_hashes % _TABLE_ROWS, range(category_count)] = 100
    scale = np.full(category_count, 0.05, np.float32)
    np.savez_compressed(
        path,
        tokens=tokens,
        tokens_scale=scale,
        pairs=np.zeros((16, category_count), np.int8),
        pairs_scale=scale,
        worst=np.ones(category_count, np.float32),
        bias=np.full(category_count, -4, np.float32),
    )
