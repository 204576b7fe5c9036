"""Turns the labels of a subject into its item's status and a decision.

A decision is published only about a post's current text. A person's judgement takes precedence over an
automatic one, and only a person's action reverses a decision against the post.
"""

import json
import sqlite3

from flagpost_stream.messages.decision import FINE, JUDGEMENTS, derive_judgement
from flagpost_stream.store import decisions, items, labelled_posts, tombstones
from flagpost_stream.store.database import Db
from flagpost_stream.store.decisions import record_decision
from flagpost_stream.store.identity import SUBJECT_CONDITION, Subject
from flagpost_stream.store.items import Item


def get_effective_label(db: Db, subject: Subject) -> sqlite3.Row | None:
    """Returns the row of the label whose judgement is in force for `subject`, or None."""
    row: sqlite3.Row | None = db.execute(
        f"SELECT * FROM effective_labels WHERE {SUBJECT_CONDITION} AND judgement IS NOT NULL", subject
    ).fetchone()
    return row


def is_current(db: Db, subject: Subject, *, may_be_new_text: bool = False) -> bool:
    """Returns whether `subject` is the current text of a post that still exists, as far as the store knows.

    Without an item, the last decision names the current text. With `may_be_new_text`, another text of that
    revision counts as its successor.
    """
    item = items.get_item_by_post(db, subject.post_id, subject.site)
    if item and item.revision >= subject.revision:
        return item.subject == subject
    if tombstones.find_tombstones(db, subject):
        return False
    decision = decisions.get_last_decision(db, subject.post_key)
    if decision is None or decision.revision != subject.revision:
        return decision is None or decision.revision < subject.revision
    return may_be_new_text or (decision.text_sha256 == subject.text_sha256 and decision.cause is None)


def apply_judgement(db: Db, subject: Subject, moderator: str) -> None:
    """Publishes what is in force for `subject`, a current text, after `moderator` has changed its labels."""
    item = items.get_item_by_post(db, subject.post_id, subject.site)
    if item and item.subject != subject:
        item = None
    if label := get_effective_label(db, subject):
        _apply_label(db, item, label, moderator)
        return
    if item:
        was_judged = item.status in JUDGEMENTS
        items.set_item_status(db, item, "open")
        if item.automatic_json:
            record_automatic_decision(db, item)
        elif was_judged:
            record_decision(db, decisions.describe_item(item), "undone", moderator)
    else:
        record_decision(db, labelled_posts.describe_subject(db, subject), "undone", moderator)


def judge_new_item(db: Db, item: Item) -> None:
    """Undoes a decision on the text that `item` replaces, and applies the labels that `item` already has."""
    labelled_posts.attach_item(db, item)
    decisions.undo_replaced_text(db, item.subject)
    label = get_effective_label(db, item.subject)
    # Otherwise an author could unhide a post by changing it back to a text that was once judged fine.
    if label and not (label["judgement"] == FINE and decisions.is_action_in_force(db, item.subject.post_key)):
        _apply_label(db, item, label, label["moderator"])


def hide_item(db: Db, item: Item) -> None:
    """Decides against `item` by the categories that flag it, unless a person has judged its text."""
    if item.automatic_json is None and item.labels and not get_effective_label(db, item.subject):
        item.automatic_json = item.labels_json
        db.execute("UPDATE items SET automatic_json = labels_json WHERE id = ?", (item.id,))
        record_automatic_decision(db, item)


def record_automatic_decision(db: Db, item: Item) -> None:
    category_values = dict.fromkeys(json.loads(item.automatic_json or "[]"), True)
    if judgement := derive_judgement(category_values):
        record_decision(
            db, decisions.describe_item(item), judgement, None, category_values, is_automatic=True
        )


def _apply_label(db: Db, item: Item | None, label: sqlite3.Row, moderator: str) -> None:
    """Resolves `item`, if there is one, by `label`, and records the decision in the name of `moderator`."""
    category_values = json.loads(label["categories_json"])
    if item:
        items.set_item_status(db, item, label["judgement"], category_values)
        post = decisions.describe_item(item)
    else:
        post = labelled_posts.describe_subject(db, decisions.get_subject(label))
    post = post._replace(
        community=post.community or label["community"], author=post.author or label["author"]
    )
    record_decision(db, post, label["judgement"], moderator, category_values, note=label["note"])
