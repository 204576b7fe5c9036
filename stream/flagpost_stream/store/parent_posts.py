"""Indexes the parent posts inside items, so that an erasure reaches them."""

from collections.abc import Iterable

from flagpost_stream.messages.message import hash_text
from flagpost_stream.messages.post import Post
from flagpost_stream.store import tombstones
from flagpost_stream.store.database import Db
from flagpost_stream.store.identity import POST_CONDITION, PostKey


def is_parent_erased(db: Db, post: Post) -> bool:
    """Returns whether the parent of `post`, or its author, has been erased.

    A reply does not tell when its parent was written, so an erased author's later posts also count.
    """
    parent = post.get("parent_post")
    return parent is not None and tombstones.has_erasure_tombstone(
        db, post.get("site") or "", parent.get("id"), parent.get("author")
    )


def index_parent(db: Db, item_id: int, post: Post) -> None:
    """Records the parent of `post`, if it has one, as part of the item `item_id`."""
    if parent := post.get("parent_post"):
        db.execute(
            "INSERT INTO parent_posts (item_id, site, post_id, author, text_sha256) VALUES (?, ?, ?, ?, ?)",
            (
                item_id,
                post.get("site") or "",
                parent.get("id"),
                parent.get("author"),
                hash_text(parent["text"]),
            ),
        )


def erase_post_copies(db: Db, post_key: PostKey, text_hashes: Iterable[str | None]) -> None:
    """Removes the parents that are `post_key`, or that have no id and one of its `text_hashes`."""
    _erase_parents(db, POST_CONDITION, *post_key)
    for text_sha256 in text_hashes:
        _erase_parents(db, "post_id IS NULL AND text_sha256 = ? AND site = ?", text_sha256, post_key.site)


def erase_author_copies(db: Db, author: str, site: str) -> None:
    """Removes the parents by `author`. An empty `site` means every site."""
    _erase_parents(db, "author = ?1 AND ?2 IN ('', site)", author, site)


def _erase_parents(db: Db, condition: str, *parameters: object) -> None:
    item_ids = db.execute(
        f"DELETE FROM parent_posts WHERE {condition} RETURNING item_id", parameters
    ).fetchall()
    db.executemany(
        """UPDATE items SET scored_post_json = json_remove(scored_post_json, '$.post.parent_post')
        WHERE id = ?""",
        item_ids,
    )
