"""Each label's copy of its post, which always has the text that the label judged."""

from flagpost_stream.messages.label import Label
from flagpost_stream.store.database import Db
from flagpost_stream.store.decisions import DecidedPost
from flagpost_stream.store.identity import SUBJECT_CONDITION, Subject
from flagpost_stream.store.items import Item

_COLUMNS = "language, origin, sampling_probability, model, scores_json, uncorrected_scores_json, text"


def has_waiting_labels(db: Db, subject: Subject) -> bool:
    """Returns whether the revision of `subject` has a label that names no text."""
    labels = db.execute(f"SELECT 1 FROM labels WHERE {SUBJECT_CONDITION}", subject._replace(text_sha256=None))
    return bool(labels.fetchone())


def attach_item(db: Db, item: Item) -> None:
    """Gives the text of a new `item` to the labels of its revision that name none, and to their decisions."""
    unknown_subject = item.subject._replace(text_sha256=None)
    if db.execute(
        f"UPDATE labels SET text_sha256 = ? WHERE {SUBJECT_CONDITION}", (item.text_sha256, *unknown_subject)
    ).rowcount:
        db.execute(
            f"UPDATE decisions SET text_sha256 = ?, author = coalesce(author, ?) WHERE {SUBJECT_CONDITION}",
            (item.text_sha256, item.author, *unknown_subject),
        )
    copy_item(db, item)


def copy_item(db: Db, item: Item) -> None:
    """Copies the post of `item` to each label of its subject that has no copy from a queued item yet."""
    db.execute(
        f"""INSERT OR REPLACE INTO labelled_posts (seq, author, community, {_COLUMNS})
        SELECT seq, coalesce(items.author, labels.author),
            coalesce(nullif(items.community, ''), labels.community),
            language, origin, sampling_probability, json_extract(scored_post_json, '$.model'),
            nullif(json_extract(scored_post_json, '$.scores'), '{{}}'),
            json_extract(scored_post_json, '$.uncorrected_scores'), text
        FROM items JOIN labels USING (site, post_id, revision, text_sha256)
        WHERE items.id = ?
            AND (SELECT origin FROM labelled_posts WHERE labelled_posts.seq = labels.seq) IS NULL""",
        (item.id,),
    )


def copy_label(db: Db, seq: int | None, label: Label, subject: Subject, author: str | None) -> None:
    """Gives the label `seq` the post of an earlier label of `subject`, or else the one in `label`.

    `author` is the post's author if neither names one.
    """
    is_copied = db.execute(
        f"""INSERT INTO labelled_posts (seq, author, community, {_COLUMNS})
        SELECT ?, coalesce(labelled_posts.author, ?), coalesce(labelled_posts.community, ?), {_COLUMNS}
        FROM labels JOIN labelled_posts USING (seq) WHERE {SUBJECT_CONDITION} LIMIT 1""",
        (seq, label.author or author, label.community, *subject),
    ).rowcount
    if not is_copied and label.text is not None:
        db.execute(
            "INSERT INTO labelled_posts (seq, author, community, language, text) VALUES (?, ?, ?, ?, ?)",
            (seq, label.author or author, label.community, label.lang, label.text),
        )


def describe_subject(db: Db, subject: Subject) -> DecidedPost:
    """Returns what the labels of `subject` record about its post."""
    row = db.execute(
        f"""SELECT max(coalesce(labelled_posts.community, labels.community)),
            max(coalesce(labelled_posts.author, labels.author)), max(language)
        FROM labels LEFT JOIN labelled_posts USING (seq) WHERE {SUBJECT_CONDITION}""",
        subject,
    ).fetchone()
    return DecidedPost(subject, *row)
