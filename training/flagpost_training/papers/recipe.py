"""A paper's recipe: the rows of its table, each with a task, a system and its settings."""

import tomllib
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, ValidationError, model_validator

from flagpost.errors import FlagpostError
from flagpost_training.networks.rnn import Cell
from flagpost_training.recipe import Section

RECIPE_DIRECTORY = Path(__file__).parent / "recipes"
TASK_LANGUAGES = ("en", "it", "de")
BUILT_IN_VECTORS = ("generic", "tweets")

type TaskName = Literal[
    "waseem", "haspeede_tw", "haspeede_fb", "germeval",
    "offenseval_a", "offenseval_b", "offenseval_c", "hateval",
]  # fmt: skip
type PostFeature = Literal["unigrams", "bigrams", "social", "emolex", "hurtlex"]
type WordFeature = Literal["lexicon", "pos", "upper", "punctuation", "ratio", "emoji2vec"]


class Settings(Section):
    """Everything that determines a run's scores. Its non-default values are part of the cache key."""

    task: TaskName
    system: Literal["svm", "rnn", "ensemble", "attention", "sentence_cnn", "flagpost"]
    posts: PositiveInt | None = None
    """The size of a sample of the training split to train on."""
    positive_share: float | None = Field(default=None, gt=0, lt=1)
    """The fraction of class 1 in that sample."""
    undersample: bool = False

    reading: Literal["corazza", "fagni", "ghosh", "characters", "flagpost"] = "corazza"
    """The preprocessing and tokenization."""
    hashtags: Literal["split", "whole", "dropped"] = "split"
    emoji: Literal["kept", "dropped", "transcribed", "embedded"] = "kept"
    hint: tuple[str, str] | tuple[()] = ()
    """A word to append to each test post: the first if its sentiment is positive, otherwise the second."""

    vectors: tuple[str, ...] = ()
    """The word vectors to concatenate: `generic`, `tweets`, or a file."""
    encoder: str | None = None
    """The pretrained model for generic vectors, sentence vectors or the `flagpost` system."""
    dimensions: PositiveInt = 300
    """The size of generic vectors."""
    subwords: bool = True
    """Whether a word outside fastText's vocabulary gets a vector from its n-grams."""
    tune_vectors: bool = False
    features: tuple[PostFeature, ...] = ()
    word_features: tuple[WordFeature, ...] = ()

    cell: Cell = "lstm"
    members: tuple[Literal["cnn", "gru", "cnn_gru"], ...] = Field(
        default=("cnn", "gru", "cnn_gru"), min_length=1
    )
    units: PositiveInt = 200
    filters: PositiveInt = 128
    dropout: float = Field(default=0.2, ge=0, lt=1)
    multitask: bool = False
    batch: PositiveInt = 32
    learning_rate: PositiveFloat = 1e-3
    epochs: PositiveFloat = 20
    patience: PositiveInt = 4
    """Training stops after this many epochs without a better validation score."""

    def get_encoder(self) -> str:
        if not self.encoder:
            raise FlagpostError("the row needs `encoder`: the name or directory of a pretrained model")
        return self.encoder


class Row(Section):
    settings: Settings
    published: float | None = None
    seeds: PositiveInt = 1
    flag_as_in_training: bool = False
    """Set the threshold so that the positive rate on the test posts equals that of the training labels."""
    tested_without: tuple[str, ...] = ()
    """Exclude the test posts that contain any of these strings, ignoring case."""
    exported: bool = False

    @model_validator(mode="after")
    def _check_class_count(self) -> Self:
        if self.settings.task == "offenseval_c" and (
            self.flag_as_in_training or self.settings.positive_share
        ):
            raise ValueError("flag_as_in_training and positive_share need a task with two classes")
        return self


class Paper(Section):
    title: str
    metric: Literal["macro", "weighted"] = "macro"
    timed: bool = False
    rows: dict[str, Row] = Field(min_length=1)


def load_paper(name: str) -> Paper:
    """`name` is a built-in recipe or the path of a TOML file."""
    built_in_paths = {path.stem: path for path in sorted(RECIPE_DIRECTORY.glob("*.toml"))}
    path = built_in_paths.get(name, Path(name))
    if not path.is_file():
        raise FlagpostError(f"{name} is neither a recipe file nor one of {', '.join(built_in_paths)}")
    try:
        fields = tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise FlagpostError(f"{path} is not TOML: {error}") from error
    try:
        return Paper.model_validate(fields | {"rows": _resolve_inheritance(fields.get("rows", {}), path)})
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(str(part) for part in first_error["loc"] if part != "settings")
        raise FlagpostError(f"{path}: {location}: {first_error['msg']}") from error


def select_rows(paper: Paper, patterns: Sequence[str]) -> Paper:
    """Keep the rows whose names match any of `patterns`, or all rows if `patterns` is empty."""
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in paper.rows):
            raise FlagpostError(f"no row name matches {pattern!r}; the rows are: {'; '.join(paper.rows)}")
    rows = {
        name: row
        for name, row in paper.rows.items()
        if any(fnmatchcase(name, pattern) for pattern in patterns)
    }
    return paper.model_copy(update={"rows": rows or paper.rows})


def parse_vector_options(options: Sequence[str]) -> dict[str, Path]:
    """Parse options such as `de:generic=FILE` into the path that replaces each source of vectors."""
    sources = [f"{language}:{source}" for language in TASK_LANGUAGES for source in BUILT_IN_VECTORS]
    paths = {}
    for option in options:
        source, _, filename = option.partition("=")
        if source not in sources or not filename:
            raise FlagpostError(f"--vectors takes SOURCE=FILE, where SOURCE is one of {', '.join(sources)}")
        paths[source] = Path(filename).expanduser().resolve()
        if not paths[source].is_file():
            raise FlagpostError(f"--vectors: there is no file {filename}")
    return paths


def _resolve_inheritance(tables: Any, path: Path) -> dict[str, dict[str, Any]]:
    """Separate each row's `settings` from its other fields. The row named by `like` gives the defaults."""
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise FlagpostError(f"{path}: rows must be a table of tables")
    rows: dict[str, dict[str, Any]] = {}
    for name, table in tables.items():
        parent = table.pop("like", None)
        if parent is not None and str(parent) not in rows:
            raise FlagpostError(f"{path}: rows.{name}.like: no earlier row is named {parent!r}")
        row_fields = {key: table.pop(key) for key in (Row.model_fields.keys() - {"settings"}) & table.keys()}
        inherited_settings = {} if parent is None else rows[str(parent)]["settings"]
        rows[name] = row_fields | {"settings": inherited_settings | table}
    return rows
