"""Claims, which assign each item to one moderator at a time."""

import secrets
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from flagpost.manifest import Category
from flagpost_stream.messages.message import hash_text
from flagpost_stream.store import history, items, queue, reviews
from flagpost_stream.store.access import Caller
from flagpost_stream.store.database import Db
from flagpost_stream.store.errors import ConflictError
from flagpost_stream.store.history import AuthorHistory
from flagpost_stream.store.items import Item
from flagpost_stream.store.queue import QueueFilter
from flagpost_stream.store.reports import ReportSummary, summarise_reports

CLAIM_SECONDS = 300
SKIP_SECONDS = 3600
RETRY_SECONDS = 3600
"""For this long, repeating `resolve_claim` returns its first result."""

type ClaimStatus = Literal["valid", "removed", "decided", "reassigned"]

_CONFLICT_MESSAGES: dict[ClaimStatus, str] = {
    "removed": "item: the post was edited or deleted meanwhile",
    "decided": "item: the post was decided, or has expired, meanwhile",
    "reassigned": "item: the post was taken by another moderator, or in another tab",
}


@dataclass
class Claim:
    token: str
    variants: list[list[Item]]
    """The item and its near-duplicates, grouped by `text_hash`. The item is the first of the first group."""
    reports: dict[int, ReportSummary]
    """By item id, for the items that have been reported."""
    author_history: AuthorHistory

    @property
    def item(self) -> Item:
        return self.variants[0][0]

    @property
    def size(self) -> int:
        return sum(map(len, self.variants))

    @property
    def report_count(self) -> int:
        return self.reports.get(self.item.id, ReportSummary(0, [])).count

    @property
    def report_reasons(self) -> list[str]:
        return self.reports.get(self.item.id, ReportSummary(0, [])).reasons

    @property
    def excluded_text_hashes(self) -> set[int]:
        """The variants that an earlier review left out, unless it left out all of these."""
        text_hashes = {
            item.text_hash
            for variant in self.variants
            for item in variant
            if item.is_excluded and item.text_hash is not None
        }
        return text_hashes if len(text_hashes) < len(self.variants) else set()


def claim_item(
    db: Db,
    caller: Caller,
    queue_filter: QueueFilter,
    item_id: int | None,
    prefer_audit: bool,
    tab_id: str = "",
) -> Claim | None:
    """Releases the previous claim of `caller` in `tab_id`, and claims an item with its near-duplicates.

    The item is `item_id` if that is given, else an audit sample if `prefer_audit`, else the first that
    matches `queue_filter`. Returns None if there is none. Raises `ConflictError` if `item_id` is unavailable.
    """
    db.execute("DELETE FROM claims WHERE session_hash = ? AND tab_id = ?", (caller.session_hash, tab_id))
    item = None if item_id is None else _get_available_item(db, caller, item_id)
    if not item and prefer_audit and not queue_filter.severity:
        item = queue.find_next_item(db, queue_filter.model_copy(update={"severity": "audit"}), caller.name)
    if not (item := item or queue.find_next_item(db, queue_filter, caller.name)):
        return None
    members = [item, *queue.list_unclaimed_duplicates(db, item, queue_filter)]
    variants: dict[int | None, list[Item]] = {}
    for member in members:
        variants.setdefault(member.text_hash, []).append(member)
    claim_token, expires_at = secrets.token_hex(8), time.time() + CLAIM_SECONDS
    db.executemany(
        """INSERT OR REPLACE INTO claims (item_id, claim_token, session_hash, tab_id, expires_at)
        VALUES (?, ?, ?, ?, ?)""",
        [(member.id, claim_token, caller.session_hash, tab_id, expires_at) for member in members],
    )
    return Claim(
        claim_token,
        list(variants.values()),
        {member.id: summarise_reports(db, member.id) for member in members if member.is_reported},
        history.get_author_history(db, item.author, item.site, item.post_id),
    )


def get_claim_status(db: Db, claim_token: str, item_id: int) -> ClaimStatus:
    """Returns whether `claim_token` still holds `item_id`, or why not. "removed" means edited or deleted."""
    row = db.execute(
        "SELECT status, claim_token FROM items LEFT JOIN claims ON item_id = id WHERE id = ?", (item_id,)
    ).fetchone()
    if row is None:
        return "removed"
    if row["status"] != "open":
        return "decided"
    return "valid" if row["claim_token"] == claim_token else "reassigned"


def resolve_claim(
    db: Db,
    caller: Caller,
    claim_token: str,
    item_id: int,
    category_values: Mapping[str, bool],
    categories: Sequence[Category],
    excluded_text_hashes: Collection[int] = (),
    note: str | None = None,
) -> tuple[int, int]:
    """Labels the claimed items with `category_values` and `note`. Returns the review's id and its post count.

    Items with one of `excluded_text_hashes` stay open. An expired claim is still accepted, unless another
    moderator has claimed `item_id` since. Repeating a call returns the first result, and records nothing.
    """
    request = (
        caller.session_hash,
        item_id,
        sorted(category_values.items()),
        sorted(excluded_text_hashes),
        note,
    )
    request_sha256 = hash_text(repr(request))
    if row := db.execute(
        """SELECT review_id, post_count FROM resolved_claims WHERE claim_token = ? AND request_sha256 = ?
            AND EXISTS (SELECT 1 FROM unretracted_labels WHERE review_id = resolved_claims.review_id)""",
        (claim_token, request_sha256),
    ).fetchone():
        return row["review_id"], row["post_count"]
    claimed_items = items.select_items(
        db,
        "JOIN claims ON item_id = id WHERE claim_token = ? AND session_hash = ? ORDER BY id <> ?, id",
        claim_token,
        caller.session_hash,
        item_id,
    )
    if not claimed_items or claimed_items[0].id != item_id:
        status = get_claim_status(db, claim_token, item_id)
        raise ConflictError(_CONFLICT_MESSAGES.get(status, _CONFLICT_MESSAGES["reassigned"]))
    subjects = [item.subject for item in claimed_items if item.text_hash not in excluded_text_hashes]
    if not subjects:
        raise ConflictError("excluded_text_hashes: every post is left out, so there is nothing to decide")
    db.executemany(
        "UPDATE items SET is_excluded = NOT is_excluded WHERE id = ?",
        [
            (item.id,)
            for item in claimed_items
            if item.is_excluded != (item.text_hash in excluded_text_hashes)
        ],
    )
    release_claim(db, claim_token)
    review_id = reviews.record_review(db, subjects, category_values, categories, caller.name, note)
    db.execute(
        """INSERT INTO resolved_claims (claim_token, request_sha256, review_id, post_count, expires_at)
        VALUES (?, ?, ?, ?, ?)""",
        (claim_token, request_sha256, review_id, len(subjects), time.time() + RETRY_SECONDS),
    )
    return review_id, len(subjects)


def skip_claim(db: Db, caller: Caller, claim_token: str) -> None:
    """Releases a claim, and hides its items from `caller` for `SKIP_SECONDS`."""
    db.execute(
        """INSERT OR REPLACE INTO skips (item_id, moderator, expires_at)
        SELECT item_id, ?, ? FROM claims WHERE claim_token = ?""",
        (caller.name, time.time() + SKIP_SECONDS, claim_token),
    )
    release_claim(db, claim_token)


def clear_skips(db: Db, caller: Caller) -> None:
    db.execute("DELETE FROM skips WHERE moderator = ?", (caller.name,))


def release_claim(db: Db, claim_token: str) -> None:
    db.execute("DELETE FROM claims WHERE claim_token = ?", (claim_token,))


def _get_available_item(db: Db, caller: Caller, item_id: int) -> Item:
    """Returns the open item `item_id`, unless another session holds it. Raises `ConflictError` otherwise."""
    if not (item := items.get_item(db, item_id)):
        raise ConflictError(_CONFLICT_MESSAGES["removed"])
    if item.status != "open":
        raise ConflictError(_CONFLICT_MESSAGES["decided"])
    claim = db.execute(
        "SELECT * FROM claims WHERE item_id = ? AND expires_at > ?", (item_id, time.time())
    ).fetchone()
    if claim and claim["session_hash"] != caller.session_hash:
        raise ConflictError("item: the post was taken by another moderator")
    if claim:
        release_claim(db, claim["claim_token"])
    return item
