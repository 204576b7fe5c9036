"""Erases a post, or all posts of an author, from everything that the store holds."""

from pydantic import BaseModel

from flagpost_stream.store import deletions, labels, parent_posts, tombstones
from flagpost_stream.store.activity_log import log_activity
from flagpost_stream.store.database import Db
from flagpost_stream.store.decisions import get_subject
from flagpost_stream.store.identity import POST_CONDITION, PostKey, Subject


class ErasureResult(BaseModel):
    """The numbers of erased items and labels."""

    items: int = 0
    labels: int = 0


def erase_posts(
    db: Db, post_id: str | None, author: str | None, actor: str, site: str | None = None
) -> ErasureResult:
    """Erases the post `post_id` and every post of `author`, and adds tombstones that block their replay.

    Without `site`, `post_id` is a post that has none, and `author` is erased on every site.
    """
    result = ErasureResult()
    if post_id:
        erase_post(db, PostKey(site or "", post_id), actor, result)
    if author:
        erase_author(db, author, site or "", actor, result)
    subject = "an author" if author else "a post"
    log_activity(db, actor, "erased", f"{subject}: {result.items} items, {result.labels} labels")
    return result


def erase_author(db: Db, author: str, site: str, actor: str, result: ErasureResult) -> None:
    """Erases the posts of `author` on `site`, or on every site if it is empty, and adds them to `result`."""
    tombstones.add_author_tombstone(db, author, site)
    for post_key in deletions.list_author_posts(db, author):
        if site in ("", post_key.site):
            erase_post(db, post_key, actor, result)
    parent_posts.erase_author_copies(db, author, site)


def erase_post(db: Db, post_key: PostKey, actor: str, result: ErasureResult) -> None:
    """Erases `post_key`, and adds it to `result`. Its decisions stay, without author, note and text hash."""
    _delete_drift_terms(db, post_key)
    item = deletions.withdraw_item(db, post_key)
    label_rows = db.execute(f"SELECT * FROM labels WHERE {POST_CONDITION}", post_key).fetchall()
    decision_rows = db.execute(f"SELECT * FROM decisions WHERE {POST_CONDITION}", post_key).fetchall()
    # A retraction tells the log's readers that a label is gone, and holds nothing of the post.
    for row in label_rows:
        labels.append_retraction(db, row["id"], actor, actor)
    db.execute(f"DELETE FROM labels WHERE {POST_CONDITION}", post_key)
    db.execute(f"DELETE FROM deleted_posts WHERE {POST_CONDITION}", post_key)
    db.execute(
        f"UPDATE decisions SET author = NULL, note = NULL, text_sha256 = NULL WHERE {POST_CONDITION}",
        post_key,
    )
    subjects = {*map(get_subject, label_rows + decision_rows), *([item.subject] if item else [])}
    text_hashes = {subject.text_sha256 for subject in subjects}
    parent_posts.erase_post_copies(db, post_key, text_hashes)
    last_revision = max((subject.revision for subject in subjects), default=0)
    # Another text of the last revision may be a later edit, which must be reviewed. If no text is known,
    # none can be told from the erased one.
    tombstones.add_post_tombstone(db, "erased", post_key, last_revision - bool(text_hashes - {None}))
    for text_sha256 in text_hashes | {None}:
        tombstones.add_text_tombstone(db, Subject(*post_key, last_revision, text_sha256))
    result.items += item is not None
    result.labels += len(label_rows)


def _delete_drift_terms(db: Db, post_key: PostKey) -> None:
    """Deletes the drift terms that occur in any stored text of `post_key`."""
    db.execute(
        f"""DELETE FROM drift_terms WHERE EXISTS (SELECT 1 FROM (
            SELECT text FROM items WHERE {POST_CONDITION}
            UNION ALL SELECT text FROM labels JOIN labelled_posts USING (seq) WHERE {POST_CONDITION}
        ) WHERE instr(casefold(text), term))""",
        post_key * 2,
    )
