"""The decision log, which is also the outbox of the `decisions` topic."""

import json
import time
from collections.abc import Mapping

from pydantic_core import to_json

from flagpost_stream.messages.decision import Decision, Outcome
from flagpost_stream.store.counters import increment_counters
from flagpost_stream.store.database import Db


def record_decision(
    db: Db,
    post_id: str,
    revision: int,
    outcome: Outcome,
    moderator: str | None = None,
    category_values: Mapping[str, bool] | None = None,
) -> None:
    """Appends a decision, unless the one in force has the same outcome and confirms the same categories.

    Call it in the transaction that causes the decision, so that a crash cannot separate the two.
    """
    category_values = category_values or {}
    previous = db.execute(
        """SELECT id, revision, outcome, categories_json FROM decisions WHERE post_id = ? AND revision <= ?
        ORDER BY revision DESC, id DESC LIMIT 1""",
        (post_id, revision),
    ).fetchone()
    if (
        previous
        and (previous["revision"], previous["outcome"]) == (revision, outcome)
        and get_confirmed_names(json.loads(previous["categories_json"]))
        == get_confirmed_names(category_values)
    ):
        return
    now = time.time()
    db.execute(
        """INSERT INTO decisions
            (post_id, revision, outcome, categories_json, supersedes, moderator, decided_at)
        VALUES (?, ?, ?, ?, ?, ?, ?)""",
        (
            post_id,
            revision,
            outcome,
            to_json(category_values).decode(),
            previous["id"] if previous else None,
            moderator,
            now,
        ),
    )
    increment_counters(db, now, {f"decisions.{outcome}": 1})


def get_confirmed_names(category_values: Mapping[str, bool]) -> set[str]:
    return {name for name, is_confirmed in category_values.items() if is_confirmed}


def list_decisions(db: Db, after_id: int, limit: int) -> list[Decision]:
    """Returns up to `limit` decisions with ids above `after_id`, oldest first."""
    rows = db.execute("SELECT * FROM decisions WHERE id > ? ORDER BY id LIMIT ?", (after_id, limit))
    return [Decision(**row, categories=json.loads(row["categories_json"])) for row in rows]


def get_last_published_id(db: Db) -> int:
    return int(db.execute("SELECT last_id FROM outbox_offsets WHERE topic = 'decisions'").fetchone()[0])


def list_unpublished_decisions(db: Db, limit: int) -> list[Decision]:
    return list_decisions(db, get_last_published_id(db), limit)


def count_unpublished_decisions(db: Db) -> int:
    last_id = get_last_published_id(db)
    return int(db.execute("SELECT count(*) FROM decisions WHERE id > ?", (last_id,)).fetchone()[0])


def mark_decisions_published(db: Db, last_id: int) -> None:
    """Records that Kafka has acknowledged every decision up to `last_id`."""
    db.execute("UPDATE outbox_offsets SET last_id = ? WHERE topic = 'decisions'", (last_id,))
