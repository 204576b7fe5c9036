"""Tombstones: hashes of deleted, erased or replaced posts and of erased authors, which block their replay."""

import time
from typing import Literal

from flagpost_stream.messages.post import MAX_REVISION
from flagpost_stream.store import clock
from flagpost_stream.store.database import Db
from flagpost_stream.store.identity import PostKey, Subject, hash_identifier

type TombstoneKind = Literal["deleted", "superseded", "record", "erased", "erased_text", "author"]
"""`superseded`: a higher revision has arrived. `record`: the record of a post has been applied."""

ERASURE_KINDS: frozenset[TombstoneKind] = frozenset(("erased", "erased_text", "author"))

_TIMED_KINDS = ("erased", "author")
"""These also cover any revision that was received before they were created."""
_STEP_MARGIN_SECONDS = 10
"""The clock may have stepped this long before `record_repeated_time` notices it."""


def add_post_tombstone(
    db: Db, kind: Literal["deleted", "superseded", "erased"], post_key: PostKey, revision: int
) -> None:
    """Adds or renews a tombstone that covers the revisions of `post_key` up to `revision`."""
    _add_tombstone(db, kind, hash_identifier(kind, post_key.post_id, post_key.site), revision)


def add_text_tombstone(db: Db, subject: Subject) -> None:
    """Adds a tombstone that covers only the text of `subject`, up to its revision."""
    _add_tombstone(db, "erased_text", _hash_text_identity(subject), subject.revision)


def add_author_tombstone(db: Db, author: str, site: str) -> None:
    """Adds or renews a tombstone that covers the posts of `author` so far. An empty `site` means all."""
    _add_tombstone(db, "author", hash_identifier("author", author, site), -1)


def add_record_tombstone(db: Db, subject: Subject, received_at: float, offset: int) -> None:
    """Marks the record that delivered `subject` as applied."""
    _add_tombstone(db, "record", _hash_record(subject, received_at, offset), MAX_REVISION)


def has_record_tombstone(db: Db, subject: Subject, received_at: float, offset: int) -> bool:
    return _has_digest(db, _hash_record(subject, received_at, offset))


def has_erasure_tombstone(db: Db, site: str, post_id: str | None, author: str | None) -> bool:
    """Returns whether `post_id` or `author` of `site` has ever been erased."""
    digests = [hash_identifier("erased", post_id, site)] if post_id else []
    return any(_has_digest(db, digest) for digest in digests + list_author_digests(author, site))


def find_tombstones(
    db: Db, subject: Subject, author: str | None = None, received_at: float | None = None
) -> set[TombstoneKind]:
    """Returns the kinds of the tombstones that cover `subject` by `author`.

    An erasure covers only the texts that it found and the records up to its time, so that it exempts no later
    post from review. A `received_at` of None means a request of this moment, which follows every erasure.
    """
    digests = [
        *list_post_digests(subject.post_key),
        _hash_text_identity(subject),
        *list_author_digests(author, subject.site),
    ]
    rows = db.execute(
        f"""SELECT kind, revision, created_at, repeated_from, repeated_until FROM tombstones
        WHERE digest IN ({", ".join("?" * len(digests))})""",
        digests,
    )
    return {
        kind
        for kind, revision, created_at, repeated_from, repeated_until in rows
        if revision >= subject.revision
        or (
            kind in _TIMED_KINDS
            and received_at is not None
            and received_at <= created_at
            and not (repeated_from is not None and repeated_from < received_at <= repeated_until)
        )
    }


def record_repeated_time(db: Db) -> None:
    """Exempts the present from the erasures that lie in the future, because the clock has stepped back.

    A record with such a timestamp may be a new post, and must not escape review.
    """
    db.execute(
        f"""UPDATE tombstones
        SET repeated_from = iif(repeated_from <= ?1, repeated_from, ?1 - ?2), repeated_until = ?1 + ?2
        WHERE kind IN {_TIMED_KINDS} AND created_at > ?1""",
        (time.time(), _STEP_MARGIN_SECONDS),
    )


def list_post_digests(post_key: PostKey) -> list[bytes]:
    """Returns the digests of the tombstones that would cover whole revisions of `post_key`.

    A post without an item has a tombstone for one of its texts or records only beside one of these.
    """
    return [
        hash_identifier(kind, post_key.post_id, post_key.site) for kind in ("deleted", "superseded", "erased")
    ]


def list_author_digests(author: str | None, site: str) -> list[bytes]:
    """Returns the digests of the tombstones that would cover `author` on `site`."""
    return [hash_identifier("author", author, scope) for scope in {"", site}] if author else []


def _add_tombstone(db: Db, kind: TombstoneKind, digest: bytes, revision: int) -> None:
    created_at, now = clock.get_time(db), time.time()
    repeated_time = now if now < created_at else None
    db.execute(
        """INSERT INTO tombstones (digest, kind, revision, nonce, created_at, repeated_from, repeated_until)
        VALUES (?1, ?2, ?3, random(), ?4, ?5, ?5)
        ON CONFLICT (digest) DO UPDATE SET revision = max(revision, ?3), nonce = random(), created_at = ?4,
            repeated_from = ?5, repeated_until = ?5""",
        (digest, kind, revision, created_at, repeated_time),
    )


def _has_digest(db: Db, digest: bytes) -> bool:
    return bool(db.execute("SELECT 1 FROM tombstones WHERE digest = ?", (digest,)).fetchone())


def _hash_text_identity(subject: Subject) -> bytes:
    return hash_identifier("erased_text", f"{subject.text_sha256} {subject.post_id}", subject.site)


def _hash_record(subject: Subject, received_at: float, offset: int) -> bytes:
    identifier = f"{received_at:.6f} {offset} {subject.revision} {subject.text_sha256} {subject.post_id}"
    return hash_identifier("record", identifier, subject.site)
