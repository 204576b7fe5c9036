"""A bundle's verdicts on the test sets, and tables of metrics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from flagpost import Classifier, Verdicts
from flagpost.arrays import Bools, Floats
from flagpost.metrics import Estimate
from flagpost.names import EFFORTS, Effort
from flagpost_training.data.corpus import Row, get_corpus_path, read_rows


class EvaluationSet(NamedTuple):
    corpus: str
    category: str


HATECHECK_SETS = tuple(EvaluationSet(f"{language}/hatecheck", "hate") for language in ("en", "it", "de"))
CATEGORY_CORPORA = ("en/categories", "it/categories", "it/categories_nc", "de/categories")


class Predictions(NamedTuple):
    true_labels: Bools
    predicted_labels: Bools
    scores: Floats


@dataclass
class Table:
    title: str
    method: str
    rows: dict[str, Mapping[str, float | int | Estimate]] = field(default_factory=dict)


class Evaluator:
    """Classifies each test set once per effort, with no language declared."""

    def __init__(self, bundle_directory: Path, data_directory: Path) -> None:
        self.classifiers = {effort: Classifier(bundle_directory, effort) for effort in EFFORTS}
        self.bundle, self.data_directory = self.classifiers["balanced"].bundle, data_directory
        self.load_rows = cache(self._load_rows)
        self.classify_corpus = cache(self._classify_corpus)

    def _load_rows(self, corpus: str, file: str = "test") -> list[Row]:
        return list(read_rows(get_corpus_path(self.data_directory, corpus, file)))

    def _classify_corpus(self, corpus: str, effort: Effort) -> Verdicts:
        return self.classifiers[effort].classify([row["text"] for row in self.load_rows(corpus)])

    def predict_set(self, evaluation_set: EvaluationSet, effort: Effort = "balanced") -> Predictions:
        corpus, category = evaluation_set
        return select_predictions(self.load_rows(corpus), self.classify_corpus(corpus, effort), category)


def select_predictions(rows: Sequence[Row], verdicts: Verdicts, category: str) -> Predictions:
    """Borderline posts are left out, and a post that was not scored counts as not flagged."""
    values, column = (
        np.array([row["labels"].get(category, 0) for row in rows]),
        verdicts.category_names.index(category),
    )
    is_clear = np.isin(values, (0, 1))
    return Predictions(
        values[is_clear] == 1,
        verdicts.labels[is_clear, column],
        np.nan_to_num(verdicts.scores[is_clear, column]),
    )
