"""Completes the `parent_post` of replies from the posts that precede them in a file."""

from collections import OrderedDict
from collections.abc import Iterable

from flagpost.io.platforms.fields import MAX_PARENT_CHARS
from flagpost.io.records import Record, Row

MAX_INDEXED_POSTS = 10_000
"""Bounds memory. A reply to an older post keeps only the id of its parent."""


class ReplyIndex:
    """Holds the text and the author of the posts that were most recently read or replied to."""

    def __init__(self) -> None:
        self._posts = OrderedDict[str, tuple[str, str | None]]()

    def link_replies[Records: Iterable[Record]](self, records: Records) -> Records:
        """Index `records`, fill each `parent_post` that has only an id in place, and return `records`."""
        posts = self._posts
        unlinked_parents = []
        for record in records:
            if type(record) is Row:
                fields = record.fields
                if (parent := fields.get("parent_post")) and not self._complete_parent(parent):
                    unlinked_parents.append(parent)
                if post_id := fields.get("id"):
                    posts[post_id] = (record.text[:MAX_PARENT_CHARS], fields.get("author"))
        # Some exports list the newest post first.
        for parent in unlinked_parents:
            self._complete_parent(parent)
        while len(posts) > MAX_INDEXED_POSTS:
            posts.popitem(last=False)
        return records

    def _complete_parent(self, parent: object) -> bool:
        """Add the text and the author to `parent`. Return False if it needs a post that is not indexed."""
        if not isinstance(parent, dict) or "text" in parent or not isinstance(parent.get("id"), str):
            return True
        if (entry := self._posts.get(parent["id"])) is None:
            return False
        self._posts.move_to_end(parent["id"])
        parent["text"], parent["author"] = entry
        return True
