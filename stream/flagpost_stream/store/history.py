"""Everything that the store knows about one post, and the earlier decisions on an author's posts."""

import json
from collections import Counter
from typing import Literal, NamedTuple

from pydantic import AwareDatetime, BaseModel, Field

from flagpost_stream.messages.decision import JUDGEMENTS, Decision, Judgement, Severity, SeverityName
from flagpost_stream.messages.flag import ScoredPost
from flagpost_stream.store import decisions, items
from flagpost_stream.store.database import Db
from flagpost_stream.store.errors import NotFoundError
from flagpost_stream.store.identity import POST_CONDITION, SUBJECT_CONDITION, PostKey
from flagpost_stream.store.items import Item, ItemStatus, Origin
from flagpost_stream.store.reports import summarise_reports

MAX_HISTORY_LENGTH = 1000
"""Only this many of the latest labels and decisions are read."""
_SHOWN_DECISION_COUNT = 5


class ItemHistory(BaseModel):
    """The post's current text in the queue."""

    status: ItemStatus
    origin: Origin
    severity: SeverityName
    text_sha256: str
    scored_at: AwareDatetime
    queued_at: AwareDatetime
    report_count: int
    report_reasons: list[str]
    verdict: ScoredPost


class LabelHistory(BaseModel):
    id: str
    revision: int
    text_sha256: str | None
    text: str | None = Field(description="The text that was judged, once it is known.")
    categories: dict[str, bool]
    judgement: Judgement | None
    note: str | None
    moderator: str
    labelled_at: AwareDatetime
    status: Literal["effective", "changed", "undone"]
    undone_by: str | None


class PostHistory(BaseModel):
    """Labels and decisions are listed oldest first."""

    post_id: str
    site: str | None
    item: ItemHistory | None = Field(
        description="Null if the post is not, or no longer, stored in the queue."
    )
    labels: list[LabelHistory]
    decisions: list[Decision]


class AuthorDecision(NamedTuple):
    decision: Decision
    text: str | None


class AuthorHistory(NamedTuple):
    outcome_counts: dict[str, int]
    """The number of the author's posts by their last judgement."""
    decisions: list[AuthorDecision]
    """The newest of those judgements, newest first."""


def get_post_history(db: Db, post_id: str, site: str | None = None) -> PostHistory:
    """Returns the item, labels and decisions of `post_id`. Raises `NotFoundError` if it has none."""
    post_key = PostKey(site or "", post_id)
    item = items.get_item_by_post(db, post_id, site)
    label_rows = db.execute(
        f"""SELECT id, revision, text_sha256, text, categories_json, judgement, note, moderator, labelled_at,
            (SELECT moderator FROM labels AS retraction WHERE retracted_id = labels.id) AS undone_by,
            CASE
                WHEN EXISTS (SELECT 1 FROM effective_labels WHERE seq = labels.seq) THEN 'effective'
                WHEN EXISTS (SELECT 1 FROM unretracted_labels WHERE seq = labels.seq) THEN 'changed'
                ELSE 'undone'
            END AS status
        FROM labels LEFT JOIN labelled_posts USING (seq) WHERE {POST_CONDITION} ORDER BY seq DESC LIMIT ?""",
        (*post_key, MAX_HISTORY_LENGTH),
    ).fetchall()
    decision_rows = db.execute(
        f"SELECT * FROM decisions WHERE {POST_CONDITION} ORDER BY id DESC LIMIT ?",
        (*post_key, MAX_HISTORY_LENGTH),
    ).fetchall()
    if not (item or label_rows or decision_rows):
        raise NotFoundError(
            "post_id: not in the store, which keeps only flagged, sampled, reported and labelled posts"
        )
    return PostHistory(
        post_id=post_id,
        site=site or None,
        item=_build_item_history(db, item) if item else None,
        labels=[
            LabelHistory(**row, categories=json.loads(row["categories_json"])) for row in reversed(label_rows)
        ],
        decisions=list(map(decisions.parse_decision, reversed(decision_rows))),
    )


def get_author_history(db: Db, author: str | None, site: str | None, excluded_post_id: str) -> AuthorHistory:
    """Returns the last judgement of each post by `author` on `site`, other than `excluded_post_id`.

    A judgement that a person undid is left out. One whose post was edited or deleted afterwards is not.
    """
    rows = db.execute(
        """SELECT * FROM decisions WHERE author = ? AND site = ? AND post_id <> ?
            AND outcome NOT IN ('expired', 'withdrawn') AND cause IS NULL
        ORDER BY id DESC LIMIT ?""",
        (author, site or "", excluded_post_id, MAX_HISTORY_LENGTH),
    ).fetchall()
    last_rows = {row["post_id"]: row for row in reversed(rows)}
    judged_rows = [row for row in rows if row is last_rows[row["post_id"]] and row["outcome"] in JUDGEMENTS]
    author_decisions = []
    for row in judged_rows[:_SHOWN_DECISION_COUNT]:
        text_row = db.execute(
            f"""SELECT text FROM items WHERE {SUBJECT_CONDITION}
            UNION ALL SELECT text FROM labels JOIN labelled_posts USING (seq) WHERE {SUBJECT_CONDITION}
            LIMIT 1""",
            decisions.get_subject(row) * 2,
        ).fetchone()
        author_decisions.append(
            AuthorDecision(decisions.parse_decision(row), text_row[0] if text_row else None)
        )
    return AuthorHistory(dict(Counter(row["outcome"] for row in judged_rows)), author_decisions)


def _build_item_history(db: Db, item: Item) -> ItemHistory:
    reports = summarise_reports(db, item.id)
    return ItemHistory.model_validate(
        {
            "status": item.status,
            "origin": item.origin,
            "severity": Severity(item.severity).name.lower(),
            "text_sha256": item.text_sha256,
            "scored_at": item.scored_at,
            "queued_at": item.queued_at,
            "report_count": reports.count,
            "report_reasons": reports.reasons,
            "verdict": item.parse_scored_post(),
        }
    )
