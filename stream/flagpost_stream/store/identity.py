"""The identities of posts, judged texts and authors."""

from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

from flagpost_stream.messages.message import hash_text
from flagpost_stream.messages.post import Post

POST_CONDITION = "site = ? AND post_id = ?"
"""An SQL condition whose parameters are a `PostKey`."""
SUBJECT_CONDITION = f"{POST_CONDITION} AND revision = ? AND text_sha256 IS ?"
"""An SQL condition whose parameters are a `Subject`."""


class PostKey(NamedTuple):
    site: str
    """Empty for a post without a site."""
    post_id: str


class Subject(NamedTuple):
    """What a label or a decision is about: one text of one revision of a post."""

    site: str
    post_id: str
    revision: int
    text_sha256: str | None
    """None while the text is unknown."""

    @property
    def post_key(self) -> PostKey:
        return PostKey(self.site, self.post_id)


def get_post_key(post: Post) -> PostKey:
    return PostKey(post.get("site") or "", post["id"])


def build_subject(post: Post) -> Subject:
    return Subject(*get_post_key(post), post.get("revision") or 0, hash_text(post["text"]))


def fold_author(author: str | None) -> str | None:
    """Returns the form in which a search compares `author`.

    >>> fold_author("@TrollKing")
    'trollking'
    """
    return author.casefold().removeprefix("@") if author else None


def hash_identifier(namespace: str, identifier: str, site: str = "") -> bytes:
    """Returns a digest of `identifier` that differs for each `namespace` and `site`."""
    hasher = _create_hasher(namespace, site).copy()
    hasher.update(identifier.encode())
    return hasher.digest()


@lru_cache(maxsize=256)
def _create_hasher(namespace: str, site: str) -> blake2b:
    # Copying a hasher is faster than creating one, and intake hashes several identifiers per post.
    salt = blake2b(site.encode(), digest_size=16).digest() if site else b""
    return blake2b(digest_size=16, person=namespace.encode(), salt=salt)
