"""Users' reports of queued posts."""

from typing import NamedTuple

from flagpost_stream.messages.decision import Severity
from flagpost_stream.store import clock, items
from flagpost_stream.store.database import Db
from flagpost_stream.store.identity import hash_identifier
from flagpost_stream.store.items import Item

MAX_REASON_COUNT = 5


class ReportSummary(NamedTuple):
    count: int  # type: ignore[assignment]
    reasons: list[str]
    """Up to `MAX_REASON_COUNT` distinct reasons."""


def record_report(db: Db, item: Item, reporter: str | None, reason: str | None) -> Item:
    """Adds a report to `item`, raises it to at least high severity, and returns it as updated.

    A report never reopens a judged item, because repeated reports could then harass its author.
    """
    db.execute(
        "INSERT OR IGNORE INTO reports (item_id, reporter_hash, reason) VALUES (?, ?, ?)",
        (item.id, hash_identifier("reporter", reporter) if reporter else None, reason),
    )
    db.execute(
        "UPDATE items SET severity = max(severity, ?), is_reported = 1 WHERE id = ?", (Severity.HIGH, item.id)
    )
    if item.status == "expired":
        items.set_item_status(db, item, "open")
        db.execute("UPDATE items SET queued_at = ? WHERE id = ?", (clock.get_time(db), item.id))
    return items.get_item(db, item.id) or item


def summarise_reports(db: Db, item_id: int) -> ReportSummary:
    (report_count,) = db.execute("SELECT count(*) FROM reports WHERE item_id = ?", (item_id,)).fetchone()
    reasons = db.execute(
        "SELECT DISTINCT reason FROM reports WHERE item_id = ? AND reason <> '' LIMIT ?",
        (item_id, MAX_REASON_COUNT),
    )
    return ReportSummary(report_count, [reason for (reason,) in reasons])
