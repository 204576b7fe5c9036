"""Scores labelled posts, and keeps only what the metrics need: arrays, groups and the worst mistakes."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flagpost import Classifier, FlagpostError
from flagpost.arrays import Bools, Floats, Ints
from flagpost.io.labels import LabelledRow
from flagpost_stream.communities import parse_community
from flagpost_stream.evaluation.mistakes import MistakeCollector
from flagpost_stream.evaluation.policy_inputs import PolicyInputExtractor, PolicyInputs

UNKNOWN_LABEL = -1
NO_VALUE = "(no value)"


@dataclass(frozen=True)
class ScoredSample:
    """One row per labelled post. The two-dimensional arrays have a column per category of `classifier`."""

    classifier: Classifier
    true_labels: NDArray[np.int8]
    predicted_labels: Bools
    scores: Floats
    statuses: Ints
    language_indices: Ints
    policy_inputs: PolicyInputs
    groups: dict[str, dict[str, list[int]]]
    """The row indices, by group column and value."""
    mistakes: MistakeCollector
    unlabelled_count: int


def score_sample(
    batches: Iterable[list[LabelledRow]],
    classifier: Classifier,
    group_columns: Sequence[str],
    lang: str | None = None,
) -> ScoredSample:
    """Classifies the rows that have a label. `lang` is the hint for posts that declare no language."""
    groups: dict[str, dict[str, list[int]]] = {column: defaultdict(list) for column in group_columns}
    mistakes, extractor = MistakeCollector(classifier.categories), PolicyInputExtractor(classifier)
    array_batches, input_batches = [], []
    labelled_count = unlabelled_count = 0
    for batch in batches:
        rows = [row for row in batch if row.labels]
        unlabelled_count += len(batch) - len(rows)
        if not rows:
            continue
        texts, language_hints = [row.text for row in rows], [row.lang or lang for row in rows]
        communities = [parse_community(row.get("community")) for row in rows]
        verdicts = classifier.classify(texts, language_hints, community=communities)
        true_labels = np.array(
            [[row.labels.get(name, UNKNOWN_LABEL) for name in classifier.categories] for row in rows], np.int8
        )
        array_batches.append(
            (true_labels, verdicts.labels, verdicts.scores, verdicts.statuses, verdicts.languages)
        )
        input_batches.append(extractor.extract_inputs(texts, language_hints, communities, verdicts))
        mistakes.add_batch(rows, true_labels, verdicts)
        for column, rows_by_value in groups.items():
            for index, row in enumerate(rows, labelled_count):
                for value in _parse_group_values(row.get(column)):
                    rows_by_value[value].append(index)
        labelled_count += len(rows)
    if not labelled_count and not unlabelled_count:
        raise FlagpostError("the file has no posts that can be read")
    if not labelled_count:
        raise FlagpostError(
            f"no post has a label: add a column named after a category ({', '.join(classifier.categories)}),"
            " or name yours with --label-column CATEGORY=COLUMN"
        )
    for column, rows_by_value in groups.items():
        if set(rows_by_value) == {NO_VALUE}:
            raise FlagpostError(f"no labelled post has a value for --by {column!r}")
    true_labels, predicted_labels, scores, statuses, language_indices = map(
        np.concatenate, zip(*array_batches, strict=True)
    )
    return ScoredSample(
        classifier,
        true_labels,
        predicted_labels,
        scores,
        statuses,
        language_indices,
        PolicyInputs(*map(np.concatenate, zip(*input_batches, strict=True))),
        groups,
        mistakes,
        unlabelled_count,
    )


def _parse_group_values(value: object) -> set[str]:
    """Returns the groups of a post whose group column holds `value`. A list gives one per item."""
    items = value if isinstance(value, list) else [value]
    names = {
        item.strip() if isinstance(item, str) else json.dumps(item, ensure_ascii=False)
        for item in items
        if item is not None
    }
    return names - {""} or {NO_VALUE}
