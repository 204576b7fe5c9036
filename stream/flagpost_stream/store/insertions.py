"""Decides whether a scored post creates, replaces or updates an item, and writes that item."""

from typing import Any, Literal, NamedTuple, Self

from pydantic_core import to_json

from flagpost.names import OFFENSIVE
from flagpost_stream.messages.decision import CATEGORY_SEVERITIES, Severity
from flagpost_stream.messages.flag import ScoredPost
from flagpost_stream.messages.review import ReviewCandidate
from flagpost_stream.store import (
    clock,
    decisions,
    items,
    judgements,
    labelled_posts,
    parent_posts,
    tombstones,
)
from flagpost_stream.store.database import Db
from flagpost_stream.store.identity import Subject, build_subject, fold_author
from flagpost_stream.store.items import Item, Origin
from flagpost_stream.store.raids import DuplicateKeys

HIGH_SEVERITY_SCORE = 0.9

type InsertionResult = Literal["inserted", "updated", "ignored"]

_CANDIDATE_FIELDS = dict.fromkeys(ReviewCandidate.model_fields.keys() - ScoredPost.model_fields.keys(), True)
_EXCLUDED_FIELDS: dict[str, Any] = _CANDIDATE_FIELDS | {"post": {"text"}}
_EXCLUDED_WITH_PARENT: dict[str, Any] = _CANDIDATE_FIELDS | {"post": {"text", "parent_post"}}


class QueueInsertion(NamedTuple):
    scored_post: ScoredPost
    origin: Origin
    scored_at: float
    sampling_probability: float = 1
    duplicate_keys: DuplicateKeys = DuplicateKeys()
    received_at: float | None = None
    """The timestamp of the post's record. By default, `scored_at`."""
    offset: int = 0
    is_rescored: bool = False

    @classmethod
    def from_candidate(cls, candidate: ReviewCandidate, duplicate_keys: DuplicateKeys) -> Self:
        return cls(
            candidate,
            candidate.kind,
            candidate.at.timestamp(),
            candidate.chance,
            duplicate_keys,
            candidate.received_at.timestamp() if candidate.received_at else None,
            candidate.offset,
            candidate.is_rescored,
        )

    @property
    def record(self) -> tuple[float, int]:
        """The timestamp and the offset of the post's record, which a replay repeats."""
        return self.scored_at if self.received_at is None else self.received_at, self.offset


def apply_insertion(db: Db, insertion: QueueInsertion, *, is_report: bool = False) -> InsertionResult:
    """Applies `insertion`. With `is_report`, it comes from a request, so it cannot be a replay."""
    post = insertion.scored_post.post
    subject = build_subject(post)
    if insertion.origin != "edit" and not _is_known(db, subject, post.get("author")):
        item_id = _write_item(db, insertion, subject, None)
        if insertion.scored_post.action == "hide" and (new_item := items.get_item(db, item_id)):
            judgements.hide_item(db, new_item)
        return "inserted"
    item = items.get_item_by_post(db, subject.post_id, subject.site)
    if item and item.subject == subject:
        return _apply_same_text(db, insertion, item, is_report)
    if item and not _is_newer(insertion, subject, item):
        return "ignored"
    if not is_report and tombstones.has_record_tombstone(db, subject, *insertion.record):
        return "ignored"
    received_at = None if is_report else insertion.record[0]
    tombstone_kinds = tombstones.find_tombstones(db, subject, post.get("author"), received_at)
    if tombstone_kinds - ({"superseded"} if is_report else set()):
        return "ignored"
    if item is None:
        if insertion.is_rescored and _is_other_text_decided(db, subject):
            return "ignored"
        if insertion.origin == "edit" and not _apply_unqueued_edit(db, subject):
            return "ignored"
    elif item.revision == subject.revision:
        tombstones.add_record_tombstone(db, item.subject, item.received_at, item.record_offset)
    _replace_item(db, insertion, subject, item)
    return "inserted"


def _is_known(db: Db, subject: Subject, author: str | None) -> bool:
    """Returns whether any row concerns the post of `subject` or `author`. For most posts none does."""
    digests = tombstones.list_post_digests(subject.post_key) + tombstones.list_author_digests(
        author, subject.site
    )
    row = db.execute(
        f"""SELECT 1 FROM items WHERE site = ?1 AND post_id = ?2
        UNION ALL SELECT 1 FROM labels WHERE site = ?1 AND post_id = ?2
        UNION ALL SELECT 1 FROM decisions WHERE site = ?1 AND post_id = ?2
        {"UNION ALL SELECT 1 FROM tombstones WHERE digest = ? " * len(digests)}""",
        (subject.site, subject.post_id, *digests),
    ).fetchone()
    return row is not None


def _is_newer(insertion: QueueInsertion, subject: Subject, item: Item) -> bool:
    """Returns whether `subject`, which `insertion` delivers, follows the different subject of `item`."""
    if subject.revision != item.revision:
        return subject.revision > item.revision
    # Some platforms do not number edits. Then the order of arrival counts, because clocks can step.
    return not insertion.is_rescored or insertion.record > (item.received_at, item.record_offset)


def _apply_same_text(db: Db, insertion: QueueInsertion, item: Item, is_report: bool) -> InsertionResult:
    """Applies `insertion`, which has the subject of `item`. A closed item never changes."""
    if not is_report and insertion.record != (item.received_at, item.record_offset):
        tombstones.add_record_tombstone(db, item.subject, *insertion.record)
    if item.status != "open" or is_report:
        return "ignored"
    if insertion.origin == "flag" and item.origin != "flag":
        tombstones.add_record_tombstone(db, item.subject, item.received_at, item.record_offset)
        _replace_item(db, insertion, item.subject, item)
        return "inserted"
    if not insertion.is_rescored:
        return "ignored"
    _update_scores(db, insertion, item)
    return "updated"


def _is_other_text_decided(db: Db, subject: Subject) -> bool:
    decision = decisions.get_last_decision(db, subject.post_key)
    return (
        decision is not None
        and decision.revision >= subject.revision
        and (decision.revision, decision.text_sha256) != (subject.revision, subject.text_sha256)
    )


def _apply_unqueued_edit(db: Db, subject: Subject) -> bool:
    """Records that the unflagged `subject` is current. Returns whether it needs an item all the same."""
    if subject.revision:
        tombstones.add_post_tombstone(db, "superseded", subject.post_key, subject.revision - 1)
    decision = decisions.get_last_decision(db, subject.post_key)
    if decision is None or decision.revision > subject.revision:
        return False
    if (decision.revision, decision.text_sha256) == (subject.revision, subject.text_sha256):
        return False
    # Only a person can reverse an action against the post, and a waiting label needs the text.
    if decisions.is_action_in_force(db, subject.post_key) or labelled_posts.has_waiting_labels(db, subject):
        return True
    decisions.undo_replaced_text(db, subject)
    return False


def _replace_item(db: Db, insertion: QueueInsertion, subject: Subject, old_item: Item | None) -> None:
    """Writes the item of `insertion` in place of `old_item`, and applies the post's labels and decisions."""
    if item := items.get_item(db, _write_item(db, insertion, subject, old_item)):
        judgements.judge_new_item(db, item)
        if insertion.scored_post.action == "hide":
            judgements.hide_item(db, item)


def _write_item(db: Db, insertion: QueueInsertion, subject: Subject, old_item: Item | None) -> int:
    """Inserts the item of `insertion` with the reports and the priority of `old_item`, and returns its id."""
    scored_post, post = insertion.scored_post, insertion.scored_post.post
    is_parent_erased = parent_posts.is_parent_erased(db, post)
    excluded_fields = _EXCLUDED_WITH_PARENT if is_parent_erased else _EXCLUDED_FIELDS
    author, community = post.get("author") or None, post.get("community") or ""
    origin, severity, position, queued_at = insertion.origin, _compute_severity(insertion), None, None
    reports, automatic_json = [], None
    if old_item:
        author, community = author or old_item.author, community or old_item.community
        automatic_json = old_item.automatic_json if old_item.subject == subject else None
        if old_item.status == "open":
            # An author must not be able to move a post down the queue, or shed its reports, by editing it.
            severity = max(severity, old_item.severity)
            position, queued_at = old_item.position, old_item.queued_at
            origin = "report" if (old_item.origin, origin) == ("report", "edit") else origin
        reports = db.execute(
            "SELECT reporter_hash, reason FROM reports WHERE item_id = ? ORDER BY rowid", (old_item.id,)
        ).fetchall()
        db.execute("DELETE FROM items WHERE id = ?", (old_item.id,))
    item_id = (
        db.execute(
            """INSERT INTO items (
            site, post_id, revision, text_sha256, community, author, folded_author, origin,
            sampling_probability, severity, language, labels_json, automatic_json, is_reported,
            raid_id, text_hash, received_at, record_offset, scored_at, queued_at, scored_post_json, text,
            status, position
        ) VALUES (
            ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 'open',
            coalesce(?, (SELECT seq + 1 FROM sqlite_sequence WHERE name = 'items'), 1)
        )""",
            (
                *(*subject, community, author, fold_author(author), origin, insertion.sampling_probability),
                *(
                    severity,
                    scored_post.language,
                    to_json(scored_post.labels).decode(),
                    automatic_json,
                    bool(reports),
                ),
                *(
                    *insertion.duplicate_keys,
                    *insertion.record,
                    insertion.scored_at,
                    queued_at or clock.get_time(db),
                ),
                *(scored_post.model_dump_json(exclude=excluded_fields), post["text"], position),
            ),
        ).lastrowid
        or 0
    )
    if reports:
        db.executemany(
            "INSERT INTO reports (item_id, reporter_hash, reason) VALUES (?, ?, ?)",
            [(item_id, *report) for report in reports],
        )
    if not is_parent_erased:
        parent_posts.index_parent(db, item_id, post)
    return item_id


def _update_scores(db: Db, insertion: QueueInsertion, item: Item) -> None:
    """Gives the open `item` the verdict of `insertion`. Its id, position, claim and decision stay."""
    scored_post = insertion.scored_post
    origin = "rescore" if item.origin == "flag" and insertion.origin != "flag" else item.origin
    severity = _compute_severity(insertion._replace(origin=origin))
    verdict_json = scored_post.model_dump_json(exclude=_CANDIDATE_FIELDS | {"post": True})
    item.labels_json = to_json(scored_post.labels).decode()
    db.execute(
        """UPDATE items SET origin = ?, severity = ?, language = ?, labels_json = ?,
            scored_post_json = json_set(?, '$.post', json_extract(scored_post_json, '$.post'))
        WHERE id = ?""",
        (
            *(origin, max(severity, Severity.HIGH) if item.is_reported else severity),
            *(scored_post.language, item.labels_json, verdict_json, item.id),
        ),
    )
    if scored_post.action == "hide":
        judgements.hide_item(db, item)


def _compute_severity(insertion: QueueInsertion) -> int:
    scored_post = insertion.scored_post
    if severities := [
        CATEGORY_SEVERITIES[name] for name in scored_post.labels if name in CATEGORY_SEVERITIES
    ]:
        return max(severities)
    if scored_post.reason == "term":
        return Severity.HIGH
    if scored_post.labels and scored_post.scores.get(OFFENSIVE, 0) >= HIGH_SEVERITY_SCORE:
        return Severity.HIGH
    return Severity.AUDIT if insertion.origin == "audit" else Severity.LOW
