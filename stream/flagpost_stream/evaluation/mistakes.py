"""Collects the misclassified posts with the most confident scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flagpost import Verdicts
from flagpost.io.labels import LabelledRow
from flagpost.verdict import SCORE_DECIMALS

MAX_MISTAKES = 15


@dataclass(frozen=True)
class Mistake:
    line: int
    id: str | None
    score: float
    text: str


class MistakeCollector:
    """Keeps at most `MAX_MISTAKES` posts per category and error type; no other text stays in memory."""

    def __init__(self, category_names: Sequence[str]) -> None:
        self.false_positives: dict[str, list[Mistake]] = {name: [] for name in category_names}
        self.false_negatives: dict[str, list[Mistake]] = {name: [] for name in category_names}

    def add_batch(
        self, rows: Sequence[LabelledRow], true_labels: NDArray[np.int8], verdicts: Verdicts
    ) -> None:
        for column, category in enumerate(verdicts.category_names):
            scores = verdicts.scores[:, column].astype(float).round(SCORE_DECIMALS)
            for true_label, mistakes in enumerate(
                (self.false_positives[category], self.false_negatives[category])
            ):
                is_wrong = (true_labels[:, column] == true_label) & (verdicts.labels[:, column] != true_label)
                mistakes += [
                    Mistake(rows[index].line, rows[index].id, scores.item(index), rows[index].text)
                    for index in np.flatnonzero(is_wrong & np.isfinite(scores)).tolist()
                ]
                mistakes.sort(key=lambda mistake: mistake.score, reverse=true_label == 0)
                del mistakes[MAX_MISTAKES:]
