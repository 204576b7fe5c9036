"""The only path by which labels and retractions enter the log, resolve items and become decisions."""

import json
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress

from pydantic_core import to_json

from flagpost.errors import FlagpostError
from flagpost.manifest import Category
from flagpost.names import OFFENSIVE
from flagpost_stream.messages.decision import Judgement, derive_judgement
from flagpost_stream.messages.label import Label, LabelEvent, Retraction, complete_category_values
from flagpost_stream.store import items
from flagpost_stream.store.activity_log import log_activity
from flagpost_stream.store.database import Db
from flagpost_stream.store.decisions import get_confirmed_names, record_decision
from flagpost_stream.store.errors import ConflictError, ErasedError, NotFoundError
from flagpost_stream.store.items import Item
from flagpost_stream.store.tombstones import find_tombstones

_POST_COLUMNS = "author, language, origin, sampling_probability, model, scores_json, text"


def record_label(
    db: Db, label: Label, categories: Sequence[Category], source: str, review_id: int | None = None
) -> str:
    """Appends `label` to the log, resolves its item, records the decision, and returns the label's id.

    `categories` are the live bundle's. `source` names the token or topic that delivered the label.
    Labels of one review share `review_id`, which by default is a new one.
    """
    label_id, now = label.id or uuid.uuid4().hex, time.time()
    category_values = complete_category_values(label.category_values, categories)
    _check_implications(category_values, categories)
    if label.id and _is_duplicate(db, label, category_values):
        return label_id
    item = items.get_item_by_post(db, label.post_id)
    revision = label.revision if label.revision is not None else item.revision if item else 0
    labelled_at = label.labelled_at.timestamp() if label.labelled_at else now
    tombstone_kinds = find_tombstones(db, label.post_id, revision, label.author, labelled_at)
    if tombstone_kinds - {"deleted"}:
        raise ErasedError("post_id: the post was erased")
    moderator, judgement = label.moderator or source, derive_judgement(category_values)
    seq = db.execute(
        """INSERT INTO labels (
            id, review_id, post_id, revision, categories_json, judgement,
            moderator, source, labelled_at, logged_at
        ) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)""",
        (
            *(label_id, review_id or get_next_review_id(db), label.post_id, revision),
            *(to_json(category_values).decode(), judgement, moderator, source, labelled_at, now),
        ),
    ).lastrowid
    if item and item.revision == revision:
        _copy_post_from_item(db, item)
    else:
        _copy_post_from_labels(db, seq, label, revision, item.author if item else None)
    if judgement and not tombstone_kinds:
        _apply_judgement(db, item, label.post_id, revision, judgement, category_values, moderator)
    return label_id


def retract_label(db: Db, retraction: Retraction, source: str) -> None:
    """Appends `retraction`. The previous label becomes effective again, or else the item is reopened."""
    moderator = retraction.moderator or source
    row = db.execute(
        "SELECT post_id, revision, judgement FROM labels WHERE id = ?", (retraction.retracts,)
    ).fetchone()
    if not append_retraction(db, retraction.retracts, moderator, source) or not row or not row["judgement"]:
        return
    post_id, revision = row["post_id"], row["revision"]
    if not find_tombstones(db, post_id, revision, None, time.time()):
        judgement, category_values = _get_effective_judgement(db, post_id, revision)
        item = items.get_item_by_post(db, post_id)
        _apply_judgement(db, item, post_id, revision, judgement, category_values, moderator)


def discard_labels(db: Db, moderator: str, actor: str) -> int:
    """Retracts every label whose moderator or source is `moderator`, and returns their count.

    The source also matches, because a token's holder can put any moderator's name on a label.
    """
    rows = db.execute(
        "SELECT id FROM unretracted_labels WHERE ? IN (moderator, source) ORDER BY seq", (moderator,)
    ).fetchall()
    if not rows:
        raise NotFoundError("moderator: there is no label under this name")
    for (label_id,) in rows:
        retract_label(db, Retraction(retracts=label_id), actor)
    log_activity(db, actor, "discarded labels", f"{len(rows)} by {moderator}")
    return len(rows)


def submit_label_event(db: Db, event: LabelEvent, categories: Sequence[Category], source: str) -> str:
    """Applies a request's `event` and returns the label's id. Retracting an unknown id is an error."""
    if isinstance(event, Label):
        return record_label(db, event, categories, source)
    if not db.execute("SELECT 1 FROM labels WHERE id = ?", (event.retracts,)).fetchone():
        raise NotFoundError("retracts: there is no label with this id")
    retract_label(db, event, source)
    return event.retracts


def apply_label_events(
    db: Db, events: Sequence[LabelEvent], categories: Sequence[Category], source: str
) -> dict[int, str]:
    """Applies a topic's `events`, in which a retraction may precede its label.

    Returns the reason for each rejected event by its index.
    """
    rejections = {}
    for index, event in enumerate(events):
        try:
            # A dead letter would be another copy of the erased text.
            with suppress(ErasedError):
                if isinstance(event, Label):
                    record_label(db, event, categories, source)
                else:
                    retract_label(db, event, source)
        except FlagpostError as error:
            rejections[index] = str(error)
    return rejections


def apply_pending_labels(db: Db, post_id: str, revision: int) -> None:
    """Gives a newly queued post to the labels that arrived before it, and resolves its item by them."""
    labels = db.execute("SELECT 1 FROM labels WHERE post_id = ? AND revision = ?", (post_id, revision))
    if labels.fetchone() and (item := items.get_item_by_post(db, post_id)):
        _copy_post_from_item(db, item)
        judgement, _ = _get_effective_judgement(db, post_id, revision)
        items.set_item_status(db, item, judgement or "open")


def get_next_review_id(db: Db) -> int:
    """Returns the `seq` of the next label, which is never reused."""
    row = db.execute("SELECT seq FROM sqlite_sequence WHERE name = 'labels'").fetchone()
    return int(row[0]) + 1 if row else 1


def append_retraction(db: Db, label_id: str, moderator: str, source: str) -> bool:
    """Appends a retraction without resolving any item. Returns False if `label_id` is already retracted."""
    cursor = db.execute(
        """INSERT OR IGNORE INTO labels (retracted_id, moderator, source, labelled_at, logged_at)
        VALUES (?1, ?2, ?3, ?4, ?4)""",
        (label_id, moderator, source, time.time()),
    )
    return bool(cursor.rowcount)


def _check_implications(category_values: Mapping[str, bool], categories: Sequence[Category]) -> None:
    if category_values.get(OFFENSIVE) is False:
        for category in categories:
            if category.implies_offensive and category_values.get(category.name):
                raise ConflictError(f"offensive: cannot be false when {category.name} is true")


def _is_duplicate(db: Db, label: Label, category_values: Mapping[str, bool]) -> bool:
    """Returns whether the id of `label` is logged or retracted. Raises if a different label has that id."""
    rows = db.execute(
        "SELECT id, post_id, judgement, categories_json FROM labels WHERE id = ?1 OR retracted_id = ?1",
        (label.id,),
    ).fetchall()
    content = label.post_id, derive_judgement(category_values), get_confirmed_names(category_values)
    for logged_id, post_id, judgement, categories_json in rows:
        if logged_id and content != (post_id, judgement, get_confirmed_names(json.loads(categories_json))):
            raise ConflictError("id: a different label already has it")
    return bool(rows)


def _get_effective_judgement(db: Db, post_id: str, revision: int) -> tuple[Judgement | None, dict[str, bool]]:
    """Returns the judgement in force for a revision, and its category values."""
    row = db.execute(
        """SELECT judgement, categories_json FROM effective_labels
        WHERE post_id = ? AND revision = ? AND judgement IS NOT NULL""",
        (post_id, revision),
    ).fetchone()
    return (row["judgement"], json.loads(row["categories_json"])) if row else (None, {})


def _apply_judgement(
    db: Db,
    item: Item | None,
    post_id: str,
    revision: int,
    judgement: Judgement | None,
    category_values: Mapping[str, bool],
    moderator: str,
) -> None:
    """Sets the item's status and records the decision. A `judgement` of None reopens the item."""
    if item and item.revision == revision:
        items.set_item_status(db, item, judgement or "open")
    record_decision(db, post_id, revision, judgement or "undone", moderator, category_values)


def _copy_post_from_item(db: Db, item: Item) -> None:
    """Copies the post of `item` to each label of its revision that has no copy from a queued item yet."""
    db.execute(
        f"""INSERT OR REPLACE INTO labelled_posts (seq, {_POST_COLUMNS})
        SELECT seq, author, language, origin, sampling_probability, json_extract(scored_post_json, '$.model'),
            nullif(json_extract(scored_post_json, '$.scores'), '{{}}'), text
        FROM items JOIN labels USING (post_id, revision)
        WHERE items.id = ?
            AND (SELECT origin FROM labelled_posts WHERE labelled_posts.seq = labels.seq) IS NULL""",
        (item.id,),
    )


def _copy_post_from_labels(db: Db, seq: int | None, label: Label, revision: int, author: str | None) -> None:
    """Gives the label `seq` the post of an earlier label of its revision, or else the one in `label`."""
    is_copied = db.execute(
        f"""INSERT INTO labelled_posts (seq, {_POST_COLUMNS})
        SELECT ?, {_POST_COLUMNS} FROM labels JOIN labelled_posts USING (seq)
        WHERE post_id = ? AND revision = ? LIMIT 1""",
        (seq, label.post_id, revision),
    ).rowcount
    if not is_copied and label.text is not None:
        db.execute(
            "INSERT INTO labelled_posts (seq, author, language, text) VALUES (?, ?, ?, ?)",
            (seq, label.author or author, label.lang, label.text),
        )
