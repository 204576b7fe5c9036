"""Score vectors for the policy preview: a bounded sample of recent posts, and the latest labelled posts.

Workers send uniform samples of different volumes, so each vector has a weight: the number of posts that it
represents. Priority sampling (Duffield, Lund and Thorup 2007) bounds each stratum, which is one hour of one
language, and keeps the weighted sum over any subset of posts an unbiased estimate of that subset's size.
"""

import json
import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic_core import from_json

from flagpost.manifest import Category
from flagpost_stream.messages.label import complete_category_values
from flagpost_stream.messages.review import UNSCORED_GROUPS, WorkerStatistics
from flagpost_stream.store.counters import DAY, HOUR, floor_time
from flagpost_stream.store.database import Db

STRATUM_SIZE = 500
"""A stratum keeps one more row than this. A full stratum's lowest priority is its threshold."""

_MAX_LABEL_COUNT = 5000
_STRATUM_CONDITION = "(start_time, category_names_json, language) = (?, ?, ?)"


class ScoreMatrix(NamedTuple):
    """The arguments of `apply_policy` for a set of posts, with one row per post."""

    scores: NDArray[np.float32]
    uncorrected_scores: NDArray[np.float32]
    language_indices: NDArray[np.intp]
    communities: list[str | None]
    weights: NDArray[np.float64]
    """The number of posts that each row represents."""


def add_samples(db: Db, statistics: WorkerStatistics) -> None:
    """Adds the samples of `statistics`, and evicts each stratum's lowest priorities."""
    scored_count = sum(count for group, count in statistics.posts.items() if group not in UNSCORED_GROUPS)
    if not statistics.samples or not scored_count:
        return
    weight = scored_count / len(statistics.samples)
    hour, names_json = floor_time(statistics.at.timestamp(), HOUR), json.dumps(statistics.categories)
    db.executemany(
        """INSERT INTO score_samples
            (start_time, category_names_json, language, priority, weight, community, scores)
        VALUES (?, ?, ?, ?, ?, ?, ?)""",
        [
            (
                *(
                    hour,
                    names_json,
                    sample.language,
                    weight / (1 - random.random()),
                    weight,
                    sample.community,
                ),
                np.array(sample.scores + sample.uncorrected_scores, "<f4").tobytes(),
            )
            for sample in statistics.samples
        ],
    )
    db.executemany(
        f"""DELETE FROM score_samples WHERE id IN (
            SELECT id FROM score_samples WHERE {_STRATUM_CONDITION} ORDER BY priority DESC LIMIT -1 OFFSET ?
        )""",
        [
            (hour, names_json, language, STRATUM_SIZE + 1)
            for language in {sample.language for sample in statistics.samples}
        ],
    )


def get_recent_scores(
    db: Db, category_names: Sequence[str], language_names: Sequence[str], now: float
) -> ScoreMatrix:
    """Returns a weighted sample of the posts of the 24 clock hours up to `now`.

    It holds only posts in `language_names` that a bundle with exactly `category_names` scored.
    """
    names_json, last_hour = json.dumps(list(category_names)), floor_time(now, HOUR)
    vectors: list[bytes] = []
    language_indices: list[int] = []
    communities: list[str | None] = []
    weights: list[float] = []
    for hour in range(last_hour, last_hour - DAY, -HOUR):
        for language_index, language in enumerate(language_names):
            rows = db.execute(
                f"""SELECT priority, weight, community, scores FROM score_samples
                WHERE {_STRATUM_CONDITION} ORDER BY priority DESC""",
                (hour, names_json, language),
            ).fetchall()
            threshold = rows.pop()["priority"] if len(rows) > STRATUM_SIZE else 0
            language_indices += [language_index] * len(rows)
            for _, weight, community, vector in rows:
                vectors.append(vector)
                communities.append(community)
                weights.append(max(weight, threshold))
    scores = np.frombuffer(b"".join(vectors), "<f4").astype(np.float32).reshape(-1, 2, len(category_names))
    return ScoreMatrix(
        scores[:, 0],
        scores[:, 1],
        np.array(language_indices, np.intp),
        communities,
        np.array(weights, np.float64),
    )


def get_labelled_scores(
    db: Db, categories: Sequence[Category], language_names: Sequence[str]
) -> tuple[ScoreMatrix, NDArray[np.int8]]:
    """Returns the scores with which the latest labelled posts were queued, and their true labels.

    A true label is 1, 0, or -1 if it is unknown. A category that the scoring bundle lacked has the score 0
    and an unknown label.
    """
    names = [category.name for category in categories]
    rows = db.execute(
        """SELECT language, labelled_posts.community, categories_json, scores_json,
            coalesce(uncorrected_scores_json, scores_json)
        FROM effective_labels JOIN labelled_posts USING (seq)
        WHERE seq > coalesce((SELECT seq FROM labels ORDER BY seq DESC LIMIT 1 OFFSET ?), 0)
            AND scores_json IS NOT NULL""",
        (_MAX_LABEL_COUNT,),
    )
    language_indices, communities, score_rows, label_rows = [], [], [], []
    for language, community, categories_json, *score_jsons in rows:
        if language in language_names:
            scores, uncorrected_scores = map(from_json, score_jsons)
            category_values = complete_category_values(from_json(categories_json), categories)
            language_indices.append(language_names.index(language))
            communities.append(community)
            score_rows.append(
                [[vector.get(name, 0) for name in names] for vector in (scores, uncorrected_scores)]
            )
            label_rows.append([category_values.get(name, -1) if name in scores else -1 for name in names])
    score_array = np.array(score_rows, np.float32).reshape(-1, 2, len(names))
    matrix = ScoreMatrix(
        score_array[:, 0],
        score_array[:, 1],
        np.array(language_indices, np.intp),
        communities,
        np.ones(len(communities)),
    )
    return matrix, np.array(label_rows, np.int8).reshape(-1, len(names))
