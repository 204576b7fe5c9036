"""Reads the labels that the learner and retrains train on."""

import json
from dataclasses import dataclass, field
from typing import NamedTuple

from flagpost_stream.store.database import Db

MAX_TRAINING_LABELS = 20_000
"""Only the latest labels are used, which bounds the duration of a replay and of a retrain."""
EVICTION_BATCH_SIZE = 5_000
"""Old labels are evicted this many at a time, because each eviction costs a replay."""


@dataclass(frozen=True, slots=True)
class LabelledPost:
    seq: int
    """The label's sequence number in the log."""
    text: str
    language: str | None
    category_values: dict[str, bool] = field(hash=False)
    """An omitted category is unknown, unless `complete_category_values` can infer it."""
    sampling_probability: float | None = 1
    """The probability that such a post reaches a moderator. None for a report or an edit."""
    is_sampled: bool = False
    """Whether it was a flag or an audit sample. Any other post may have been selected for its content."""
    community: str | None = None


class LogUpdate(NamedTuple):
    log_version: int
    labels: list[LabelledPost]
    is_complete: bool
    """True if `labels` replace the learner's labels, and False if they follow them."""


def get_log_update(db: Db, log_version: int | None, last_seq: int, learned_count: int) -> LogUpdate:
    """Returns the update for a learner that has `learned_count` labels of `log_version`, up to `last_seq`."""
    (current_version,) = db.execute("SELECT version FROM label_log_version").fetchone()
    if current_version == log_version:
        remaining_capacity = MAX_TRAINING_LABELS + EVICTION_BATCH_SIZE - learned_count
        if len(new_labels := _select_labels(db, last_seq, remaining_capacity, 0)) < remaining_capacity:
            return LogUpdate(current_version, new_labels, is_complete=False)
    return LogUpdate(current_version, list_training_labels(db), is_complete=True)


def list_training_labels(db: Db, logged_since: float = 0) -> list[LabelledPost]:
    """Returns the latest training labels that were logged at or after `logged_since`, oldest first."""
    (label_count,) = db.execute("SELECT count(*) FROM training_labels").fetchone()
    row = db.execute(
        "SELECT seq FROM labels WHERE +logged_at >= ? ORDER BY seq LIMIT 1", (logged_since,)
    ).fetchone()
    if row is None:
        return []
    evicted_count = max(0, label_count - MAX_TRAINING_LABELS) // EVICTION_BATCH_SIZE * EVICTION_BATCH_SIZE
    return [label for label in _select_labels(db, 0, -1, evicted_count) if label.seq >= row["seq"]]


def get_last_seq(db: Db) -> int:
    """Returns the `seq` of the last label or retraction, or 0 if the log is empty."""
    return int(db.execute("SELECT coalesce(max(seq), 0) FROM labels").fetchone()[0])


def has_labels_after(db: Db, seq: int, label_count: int) -> bool:
    """Returns whether at least `label_count` training labels follow `seq`."""
    cursor = db.execute(
        "SELECT count(*) FROM (SELECT 1 FROM training_labels WHERE seq > ? LIMIT ?)", (seq, label_count)
    )
    return bool(cursor.fetchone()[0] == label_count)


def _select_labels(db: Db, after_seq: int, limit: int, offset: int) -> list[LabelledPost]:
    rows = db.execute(
        """SELECT seq, text, language, community, categories_json,
            iif(origin IN ('report', 'edit', 'language', 'rescore'), NULL, coalesce(sampling_probability, 1)),
            origin IN ('flag', 'audit')
        FROM training_labels WHERE seq > ? ORDER BY seq LIMIT ? OFFSET ?""",
        (after_seq, limit, offset),
    )
    return [
        LabelledPost(seq, text, language, json.loads(values_json), probability, bool(is_sampled), community)
        for seq, text, language, community, values_json, probability, is_sampled in rows
    ]
