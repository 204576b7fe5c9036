"""Withdraws the posts that their authors have deleted."""

from flagpost_stream.messages.decision import ADVERSE_JUDGEMENTS
from flagpost_stream.messages.post import MAX_REVISION
from flagpost_stream.store import clock, decisions, items, tombstones
from flagpost_stream.store.database import Db
from flagpost_stream.store.identity import POST_CONDITION, PostKey, Subject, fold_author
from flagpost_stream.store.items import Item


def delete_post(db: Db, post_key: PostKey, revision: int | None) -> None:
    """Withdraws `post_key`. Only a revision above `revision`, if that is given, creates it again."""
    revision = MAX_REVISION if revision is None else revision
    if "deleted" in tombstones.find_tombstones(db, Subject(*post_key, revision, None)):
        return
    # A batch lists its deletions last, so a post that was created again may already be queued.
    item = items.get_item_by_post(db, post_key.post_id, post_key.site)
    if item and item.revision <= revision:
        withdraw_item(db, post_key)
    tombstones.add_post_tombstone(db, "deleted", post_key, revision)
    schedule_label_deletion(db, post_key, revision)


def delete_author_posts(db: Db, author: str, site: str) -> None:
    """Deletes every stored post of `author` on `site`. Most accounts have none, so they get no tombstone."""
    for post_key in list_author_posts(db, author):
        if post_key.site == site:
            delete_post(db, post_key, None)


def list_author_posts(db: Db, author: str) -> list[PostKey]:
    """Returns the posts, on every site, that any row attributes to `author`."""
    rows = db.execute(
        """SELECT site, post_id FROM items WHERE folded_author = ?2 AND author = ?1
        UNION SELECT site, post_id FROM labels WHERE author = ?1
        UNION SELECT site, post_id FROM labelled_posts JOIN labels USING (seq)
            WHERE labelled_posts.author = ?1
        UNION SELECT site, post_id FROM decisions WHERE author = ?1
        UNION SELECT site, post_id FROM parent_posts WHERE author = ?1 AND post_id IS NOT NULL""",
        (author, fold_author(author)),
    )
    return [PostKey(*row) for row in rows]


def withdraw_item(db: Db, post_key: PostKey) -> Item | None:
    """Deletes and returns the item of `post_key`. An open item gets the decision `withdrawn`."""
    if item := items.get_item_by_post(db, post_key.post_id, post_key.site):
        db.execute("DELETE FROM items WHERE id = ?", (item.id,))
        if item.status == "open":
            decisions.record_decision(db, decisions.describe_item(item), "withdrawn")
    return item


def schedule_label_deletion(db: Db, post_key: PostKey, revision: int) -> None:
    """Gives the labels of the deleted `post_key`, up to `revision`, the retention period of posts."""
    db.execute(
        f"""INSERT INTO deleted_posts (site, post_id, revision, deleted_at)
        SELECT site, post_id, ?, ? FROM labels WHERE {POST_CONDITION} LIMIT 1
        ON CONFLICT DO UPDATE SET revision = max(revision, excluded.revision)""",
        (revision, clock.get_time(db), *post_key),
    )


def delete_scheduled_labels(db: Db, cutoff: float, limit: int) -> int:
    """Deletes the labels of up to `limit` posts that were deleted before `cutoff`. Returns the post count.

    The labels of a text with a judgement against it stay, as the evidence for that decision.
    """
    rows = db.execute(
        "SELECT site, post_id, revision FROM deleted_posts WHERE deleted_at < ? LIMIT ?", (cutoff, limit)
    ).fetchall()
    for site, post_id, revision in rows:
        db.execute(
            f"""DELETE FROM labels WHERE {POST_CONDITION} AND revision <= ? AND NOT EXISTS (
                SELECT 1 FROM effective_labels AS label
                WHERE label.post_id = labels.post_id AND label.site = labels.site
                    AND label.revision = labels.revision AND label.text_sha256 IS labels.text_sha256
                    AND label.judgement IN {ADVERSE_JUDGEMENTS}
            )""",
            (site, post_id, revision),
        )
        db.execute(f"DELETE FROM deleted_posts WHERE {POST_CONDITION}", (site, post_id))
    return len(rows)
