"""Reads the data directory, splits it, and excludes evaluation posts from training."""

import gzip
import hashlib
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from flagpost.errors import FlagpostError
from flagpost.names import OFFENSIVE, TARGETS
from flagpost_training.data.posts import Label, Post
from flagpost_training.data.templates import TemplateGenerator
from flagpost_training.recipe import CorpusSettings, Recipe

type Row = dict[str, Any]

TARGET_NAMES = {"IND": "individual", "GRP": "group", "OTH": "other"}

_IGNORED_IN_COMPARISON = re.compile(
    r"@\w+|https?://\S+|\b(?:url|http)\b|\|lbr\||<u\+\w+>|[\[<]user[\]>]|&\w+;|[\W\d_]"
)
_WORD = re.compile(r"[^\W\d_]+")
_BORDERLINE = 0.5


class Splits(NamedTuple):
    train: list[Post]
    dev: list[Post]


def get_corpus_path(data_directory: Path, corpus: str, file: str) -> Path:
    return data_directory / corpus / f"{file}.jsonl.gz"


def read_rows(path: Path) -> Iterator[Row]:
    try:
        with gzip.open(path, "rt", encoding="utf-8-sig") as lines:
            for line_number, line in enumerate(lines, 1):
                if line.strip():
                    yield _parse_row(line, f"{path}, line {line_number}")
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        raise FlagpostError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


def _parse_row(line: str, location: str) -> Row:
    try:
        row = json.loads(line)
    except ValueError as error:
        raise FlagpostError(f"{location}: not JSON") from error
    if not isinstance(row, dict) or not isinstance(row.get("text"), str):
        raise FlagpostError(f"{location}: no text")
    row = {"labels": {}, "meta": {}} | row
    if not isinstance(row["labels"], dict) or not isinstance(row["meta"], dict):
        raise FlagpostError(f"{location}: labels and meta must be objects")
    return dict(row)


def hash_data_directory(data_directory: Path) -> str:
    """Return a digest of every corpus file, since test files also determine what is trained on."""
    digest = hashlib.sha256()
    for path in sorted(data_directory.glob("*/*/*.jsonl.gz")):
        digest.update(path.relative_to(data_directory).as_posix().encode() + path.read_bytes())
    return digest.hexdigest()


def is_in_everyday_feed(text: str) -> bool:
    """Select the fifth of an everyday corpus that is reserved for measuring speed and flag rate."""
    return zlib.crc32(text.encode()) % 5 == 0


def compute_comparison_key(text: str) -> str:
    """Return the letters of `text`, less mentions and links. A text without letters is its own key."""
    return _IGNORED_IN_COMPARISON.sub("", text.casefold()) or text.strip()


def load_splits(recipe: Recipe, data_directory: Path) -> Splits:
    """Return the recipe's corpora and templates. No training post matches a development or test post."""
    generators = {language: TemplateGenerator(language) for language in recipe.languages}
    excluded_keys = _load_test_keys(recipe, data_directory)
    train: list[tuple[str, Post]] = []
    dev: list[Post] = []
    for corpus, settings in recipe.corpora.items():
        profanities = generators[corpus.partition("/")[0]].profanities
        for file in [*settings.files, *filter(None, [settings.dev_file])]:
            path = get_corpus_path(data_directory, corpus, file)
            for row in read_rows(path):
                key = compute_comparison_key(row["text"])
                labels = _map_labels(row, settings, recipe.categories, profanities, path)
                post = Post(row["text"], corpus, labels, _map_target(row["labels"], settings))
                if file == settings.dev_file:
                    dev.append(post)
                elif row["meta"].get("in_test") or (settings.is_everyday and is_in_everyday_feed(post.text)):
                    excluded_keys.add(key)
                elif (
                    not settings.dev_file
                    and is_held_out(key, recipe.dev_fraction)
                    and key not in excluded_keys
                ):
                    dev.append(post)
                else:
                    train.append((key, post))
    for generator in generators.values():
        for template, post in generator.generate_posts(recipe.synthetic.posts_per_template, recipe.seed):
            if is_held_out(template, recipe.dev_fraction):
                dev.append(post)
            else:
                train.append((compute_comparison_key(post.text), post))
    excluded_keys.update(compute_comparison_key(post.text) for post in dev)
    return Splits([post for key, post in train if key not in excluded_keys], dev)


def is_held_out(key: str, dev_fraction: float) -> bool:
    """A hash puts a post that two corpora share in the same split of both."""
    return zlib.crc32(b"dev" + key.encode(errors="replace")) % 1000 < 1000 * dev_fraction


def _load_test_keys(recipe: Recipe, data_directory: Path) -> set[str]:
    training_paths = {
        get_corpus_path(data_directory, corpus, file)
        for corpus, settings in recipe.corpora.items()
        for file in settings.files
    }
    test_paths = set(data_directory.glob("*/*/test*.jsonl.gz")) - training_paths
    return {"", *(compute_comparison_key(row["text"]) for path in test_paths for row in read_rows(path))}


def _map_labels(
    row: Row, settings: CorpusSettings, categories: list[str], profanities: frozenset[str], path: Path
) -> dict[str, Label]:
    labels = {}
    for category in categories:
        if (value := row["labels"].get(category)) is None:
            continue
        if not isinstance(value, int | float) or not 0 <= value <= 1:
            raise FlagpostError(f"{path}: labels.{category} must be a number from 0 to 1, not {value!r}")
        labels[category] = Label(value, 0.5 if value == _BORDERLINE else 1)
    if not labels:
        labels = {category: Label(*label) for category, label in settings.default_labels.items()}
    may_be_profane = settings.excludes_profanity and labels.get(OFFENSIVE) == Label(0)
    if may_be_profane and not profanities.isdisjoint(_WORD.findall(row["text"].casefold())):
        del labels[OFFENSIVE]
    for rule in settings.metadata_labels:
        if rule.key in row["meta"]:
            label = Label(float(row["meta"][rule.key] in rule.values), rule.weight)
            labels[rule.category] = max(label, labels.get(rule.category, label))
    return labels


def _map_target(labels: Row, settings: CorpusSettings) -> int:
    """A corpus that excludes profanity has no untargeted posts, so its targets would skew the prior."""
    target = "untargeted" if labels.get("targeted") == 0 else TARGET_NAMES.get(labels.get("target", ""))
    return -1 if target is None or settings.excludes_profanity else TARGETS.index(target)
