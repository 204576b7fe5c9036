"""The papers' data sets, read from the publishers' files and divided into the papers' splits."""

import math
import random
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from sklearn.model_selection import KFold, train_test_split

from flagpost.errors import FlagpostError
from flagpost.names import OFFENSIVE
from flagpost_training.data.corpus import read_rows
from flagpost_training.papers.recipe import Settings, TaskName
from flagpost_training.papers.tables import read_table

_SPLIT_SEED = 42
_FOLD_COUNT = 5
_MIN_POST_COUNT = 25
_BINARY_CLASSES = {"0": 0, "1": 1}
_TARGET_CLASSES = {"IND": 0, "GRP": 1, "OTH": 2}


class TaskPost(NamedTuple):
    text: str
    label: int
    score_deviation: float = math.nan
    """The standard deviation of the annotators' scores, if the data set has it."""


class Split(NamedTuple):
    train: list[TaskPost]
    dev: list[TaskPost]
    test: list[TaskPost]


class Task(NamedTuple):
    language: str
    category: str | None
    """The bundle category that corresponds to class 1, if any."""
    splits: list[Split]
    """One split, or the folds of a cross-validation."""

    @property
    def class_count(self) -> int:
        return 1 + max(post.label for post in self.splits[0].train)


def load_task(name: TaskName, data_directory: Path) -> Task:
    match name:
        case "waseem":
            posts = _read_waseem(data_directory / "en/waseem2016")
            train, held_out = train_test_split(posts, test_size=0.4, random_state=_SPLIT_SEED)
            dev, test = train_test_split(held_out, test_size=0.5, random_state=_SPLIT_SEED)
            return Task("en", "hate", [Split(train, dev, test)])
        case "haspeede_tw":
            directory = data_directory / "it/haspeede2018_tw/raw"
            train, dev, test = (
                _read_posts(directory / f"haspeede-TW_{part}.tsv", ["id", "label", "text"])
                for part in ("train", "dev", "test")
            )
            return Task("it", "hate", [_hold_out_dev(train + dev, test)])
        case "haspeede_fb":
            path = data_directory / "it/haspeede2018_fb/raw/haspeede_FB-train.tsv"
            posts = _read_posts(path, ["id", "text", "label"], is_quoted=False)
            folds = KFold(_FOLD_COUNT, shuffle=True, random_state=_SPLIT_SEED).split(posts)
            splits = [
                _hold_out_dev([posts[index] for index in train], [posts[index] for index in test], 0.1)
                for train, test in folds
            ]
            return Task("it", "hate", splits)
        case "germeval":
            directory, classes = data_directory / "de/germeval2018/raw", {"OTHER": 0, "OFFENSE": 1}
            train, test = (
                _read_posts(
                    directory / f"germeval2018.{part}.txt", ["text", "label"], classes, is_quoted=False
                )
                for part in ("training", "test")
            )
            return Task("de", OFFENSIVE, [_hold_out_dev(train, test)])
        case "hateval":
            directory = data_directory / "en/hateval2019/raw"
            train, dev, test = (
                _read_posts(
                    directory / filename, ["text", "HS"], has_header=True, is_quoted=".csv" in filename
                )
                for filename in ("train_en.tsv", "dev_en.tsv", "hateval2019_en_test.csv")
            )
            return Task("en", "hate", [Split(train, dev, test)])
        case "offenseval_a":
            test = _read_offenseval_test(data_directory, "a", {"NOT": 0, "OFF": 1})
            return Task(
                "en", OFFENSIVE, [_hold_out_dev(_read_solid(data_directory, "a", OFFENSIVE), test, 0.1)]
            )
        case "offenseval_b":
            test = _read_offenseval_test(data_directory, "b", {"UNT": 0, "TIN": 1})
            return Task("en", None, [_hold_out_dev(_read_solid(data_directory, "b", "targeted"), test, 0.04)])
        case "offenseval_c":
            path = data_directory / "en/olid/raw/olid-training-v1.0.tsv"
            rows = read_table(path, ["tweet", "subtask_c"], has_header=True)
            pairs = ((row["tweet"], row["subtask_c"]) for row in rows if row["subtask_c"] != "NULL")
            train = _build_posts(pairs, _TARGET_CLASSES, path)
            test = _read_offenseval_test(data_directory, "c", _TARGET_CLASSES)
            return Task("en", None, [_hold_out_dev(train, test)])


def sample_training_posts(posts: Sequence[TaskPost], settings: Settings, seed: int) -> list[TaskPost]:
    """Return a shuffled, stratified sample that follows `undersample`, `posts` and `positive_share`."""
    class_sizes: dict[int, int] = Counter(post.label for post in posts)
    if settings.undersample:
        class_sizes = dict.fromkeys(class_sizes, min(class_sizes.values()))
    total_size = sum(class_sizes.values())
    sample_size = min(settings.posts or total_size, total_size)
    fractions = {label: class_size / total_size for label, class_size in class_sizes.items()}
    if settings.positive_share:
        fractions = {0: 1 - settings.positive_share, 1: settings.positive_share}
    rng, sample = random.Random(seed), []
    for label, fraction in sorted(fractions.items()):
        class_posts = [post for post in posts if post.label == label]
        sample += rng.sample(class_posts, min(len(class_posts), math.ceil(round(fraction * sample_size, 6))))
    return rng.sample(sample, len(sample))


def _hold_out_dev(posts: list[TaskPost], test: list[TaskPost], dev_fraction: float = 0.2) -> Split:
    train, dev = train_test_split(posts, test_size=dev_fraction, random_state=_SPLIT_SEED)
    return Split(train, dev, test)


def _build_posts(pairs: Iterable[tuple[str, str]], classes: Mapping[str, int], path: Path) -> list[TaskPost]:
    """`pairs` holds (text, class name). `path` is for error messages."""
    posts = []
    for text, class_name in pairs:
        if (label := classes.get(class_name.strip().upper())) is None:
            raise FlagpostError(f"{path}: the label {class_name[:40]!r} is not one of {', '.join(classes)}")
        posts.append(TaskPost(text, label))
    if len(posts) < _MIN_POST_COUNT or {post.label for post in posts} != set(classes.values()):
        raise FlagpostError(f"{path} must have at least {_MIN_POST_COUNT} posts, and posts of every class")
    return posts


def _read_posts(
    path: Path, columns: list[str], classes: Mapping[str, int] = _BINARY_CLASSES, **table_options: bool
) -> list[TaskPost]:
    label_column = "label" if "label" in columns else columns[-1]
    rows = read_table(path, columns, **table_options)
    return _build_posts(((row["text"], row[label_column]) for row in rows), classes, path)


def _read_waseem(directory: Path) -> list[TaskPost]:
    """Join the published ids and labels with the texts. A duplicate id is positive if either line is."""
    path = directory / "raw/NAACL_SRW_2016.csv"
    texts = {str(row.get("id")): row["text"] for row in read_rows(directory / "all.jsonl.gz")}
    labels: dict[str, str] = {}
    for row in read_table(path, ["id", "label"]):
        if row["id"] in texts and labels.get(row["id"], "none") == "none":
            labels[row["id"]] = row["label"]
    pairs = ((texts[tweet_id], label) for tweet_id, label in labels.items())
    return _build_posts(pairs, {"NONE": 0, "RACISM": 1, "SEXISM": 1}, path)


def _read_solid(data_directory: Path, level: str, label_key: str) -> list[TaskPost]:
    path = data_directory / f"en/offenseval2020/solid_{level}_sample.jsonl.gz"
    rows = list(read_rows(path))
    posts = _build_posts(
        ((row["text"], str(row["labels"].get(label_key))) for row in rows), _BINARY_CLASSES, path
    )
    return [
        post._replace(score_deviation=row["meta"].get("std", math.nan))
        for post, row in zip(posts, rows, strict=True)
    ]


def _read_offenseval_test(data_directory: Path, level: str, classes: Mapping[str, int]) -> list[TaskPost]:
    directory = data_directory / "en/offenseval2020/raw"
    path = directory / f"english{level.upper()}-goldlabels.csv"
    labels = {row["id"]: row["label"] for row in read_table(path, ["id", "label"])}
    tweets = read_table(directory / f"test_{level}_tweets.tsv", ["id", "tweet"], has_header=True)
    if unlabelled_ids := [row["id"] for row in tweets if row["id"] not in labels]:
        raise FlagpostError(f"{path} has no label for the tweet {unlabelled_ids[0]!r}")
    return _build_posts(((row["tweet"], labels[row["id"]]) for row in tweets), classes, path)
