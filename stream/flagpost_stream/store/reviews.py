"""Reviews. A review is one action of a moderator, which labels a post or a whole raid."""

import json
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from flagpost.manifest import Category
from flagpost_stream.messages.decision import Judgement
from flagpost_stream.messages.label import Label, Retraction
from flagpost_stream.messages.post import MAX_REVISION
from flagpost_stream.store import items, judgements, labels
from flagpost_stream.store.database import Db
from flagpost_stream.store.decisions import get_subject
from flagpost_stream.store.errors import ConflictError, NotFoundError
from flagpost_stream.store.identity import Subject

_MAX_UNDO_DEPTH = 50


class ReviewSummary(NamedTuple):
    """A review with its first post. `text` is None until that post arrives."""

    review_id: int
    post_id: str
    judgement: Judgement | None
    category_values: dict[str, bool]
    moderator: str
    logged_at: float
    post_count: int
    language: str | None
    text: str | None
    status: Literal["effective", "changed", "undone"]
    site: str | None
    community: str | None
    author: str | None
    note: str | None
    undone_by: str | None
    is_current: bool
    """False if every post of the review has been edited or deleted since."""


def record_review(
    db: Db,
    subjects: Iterable[Subject],
    category_values: Mapping[str, bool],
    categories: Sequence[Category],
    moderator: str,
    note: str | None = None,
) -> int:
    """Labels each of `subjects` with `category_values` and `note`, and returns the review's id."""
    review_id = labels.get_next_review_id(db)
    for site, post_id, revision, text_sha256 in subjects:
        label = Label(
            site=site or None,
            post_id=post_id,
            revision=revision,
            text_sha256=text_sha256,
            categories=dict(category_values),
            note=note,
        )
        labels.record_label(db, label, categories, moderator, review_id)
    return review_id


def change_review(
    db: Db,
    review_id: int,
    category_values: Mapping[str, bool],
    categories: Sequence[Category],
    moderator: str,
    note: str | None = None,
) -> int:
    """Supersedes the effective labels of `review_id`, which stay in the log. Returns the new review's id.

    Raises `ConflictError` if none of them is effective and concerns a current text.
    """
    subjects = map(get_subject, _get_effective_rows(db, review_id))
    if not (current_subjects := [subject for subject in subjects if judgements.is_current(db, subject)]):
        raise ConflictError("review: the post was edited or deleted since, so nothing changed")
    return record_review(db, current_subjects, category_values, categories, moderator, note)


def undo_review(db: Db, review_id: int, moderator: str) -> int | None:
    """Retracts the labels of `review_id`, and returns the id of the first of its items that is open again.

    Raises `ConflictError` if none of the labels is effective.
    """
    subjects = list(map(get_subject, _get_effective_rows(db, review_id)))
    for (label_id,) in db.execute("SELECT id FROM labels WHERE review_id = ?", (review_id,)).fetchall():
        labels.retract_label(db, Retraction(retracts=label_id), moderator)
    for subject in subjects:
        item = items.get_item_by_post(db, subject.post_id, subject.site)
        if item and item.subject == subject and item.status == "open":
            return item.id
    return None


def list_reviews(db: Db, before_id: int, moderator: str | None, limit: int) -> list[ReviewSummary]:
    """Returns up to `limit` reviews with ids below `before_id`, newest first, optionally by `moderator`."""
    rows = db.execute(
        f"""WITH page AS (
            SELECT min(seq) AS seq, count(*) AS post_count FROM labels
            WHERE review_id < :before_id {"AND moderator = :moderator" if moderator else ""}
            GROUP BY review_id ORDER BY review_id DESC LIMIT :limit
        )
        SELECT review_id, post_id, judgement, categories_json, moderator, logged_at,
            post_count, language, text,
            CASE
                WHEN EXISTS (SELECT 1 FROM effective_labels WHERE review_id = labels.review_id)
                    THEN 'effective'
                WHEN EXISTS (SELECT 1 FROM unretracted_labels WHERE review_id = labels.review_id)
                    THEN 'changed'
                ELSE 'undone'
            END AS status,
            nullif(site, '') AS site, coalesce(labelled_posts.community, labels.community) AS community,
            coalesce(labelled_posts.author, labels.author) AS author, note,
            (SELECT moderator FROM labels AS retraction WHERE retracted_id = labels.id) AS undone_by
        FROM page JOIN labels USING (seq) LEFT JOIN labelled_posts USING (seq) ORDER BY review_id DESC""",
        {"before_id": before_id, "moderator": moderator, "limit": limit},
    ).fetchall()
    return [_build_summary(db, row) for row in rows]


def get_last_review(db: Db, moderator: str) -> ReviewSummary | None:
    """Returns the newest of the recent reviews by `moderator` that is still effective, or None."""
    recent_reviews = list_reviews(db, MAX_REVISION, moderator, _MAX_UNDO_DEPTH)
    return next((review for review in recent_reviews if review.status == "effective"), None)


def _build_summary(db: Db, row: sqlite3.Row) -> ReviewSummary:
    columns = dict(row)
    category_values = json.loads(columns.pop("categories_json"))
    label_rows = db.execute("SELECT * FROM labels WHERE review_id = ?", (row["review_id"],))
    is_current = any(judgements.is_current(db, get_subject(label_row)) for label_row in label_rows)
    return ReviewSummary(**columns, category_values=category_values, is_current=is_current)


def _get_effective_rows(db: Db, review_id: int) -> list[sqlite3.Row]:
    """Returns the effective labels of `review_id`, or raises an error that says why there is none."""
    if rows := db.execute(
        "SELECT * FROM effective_labels WHERE review_id = ? ORDER BY seq", (review_id,)
    ).fetchall():
        return rows
    if db.execute("SELECT 1 FROM unretracted_labels WHERE review_id = ?", (review_id,)).fetchone():
        raise ConflictError("review: a later decision has replaced it, so nothing changed")
    if db.execute("SELECT 1 FROM labels WHERE review_id = ?", (review_id,)).fetchone():
        raise ConflictError("review: it has already been undone, so nothing changed")
    raise NotFoundError("review: there is none with this number")
