"""Expires open items that exceed the queue's limits, and deletes rows past their retention period."""

from collections import Counter

from flagpost_stream.messages.decision import Severity
from flagpost_stream.settings import Settings
from flagpost_stream.store import counters, decisions, deletions, items, webhooks
from flagpost_stream.store.counters import DAY, HOUR, MINUTE
from flagpost_stream.store.database import Db
from flagpost_stream.store.items import Item

BATCH_SIZE = 250
"""Rows per transaction, which bounds how long a moderator's write waits."""
PRIORITY_AGE_FACTOR = 4
"""Threats and reported posts stay open for this many times `queue_days`."""

_EXPIRY_ORDER = sorted(
    ((severity, is_reported) for severity in Severity for is_reported in (False, True)),
    key=lambda group: (group[0] == Severity.THREAT, group[1], group[0]),
)
"""Pairs of severity and `is_reported`: other items first, then reported ones, then threats."""

_OLDEST_UNCLAIMED = """INDEXED BY items_expiry
    WHERE status = 'open' AND severity = ? AND is_reported = ? AND queued_at < ?
        AND NOT EXISTS (SELECT 1 FROM claims WHERE item_id = items.id AND expires_at > ?)
    ORDER BY queued_at LIMIT ?"""

# An item that expired under an automatic decision holds the only copy of that decision's text.
_OLD_ITEMS = """items WHERE id IN (
    SELECT id FROM items WHERE (status = 'expired' AND automatic_json IS NOT NULL) = {} AND closed_at < {}
    LIMIT :batch_size
)"""
# Deleting a decision before an earlier one would put that one back in force.
_OLD_DECISIONS = """decisions WHERE id IN (
    SELECT id FROM decisions AS decision INDEXED BY decisions_time
    WHERE has_label_retention = {0} AND decided_at < {1} AND id <= :last_published_id AND NOT EXISTS (
        SELECT 1 FROM decisions
        WHERE post_id = decision.post_id AND site = decision.site AND id < decision.id AND decided_at >= {1}
    ) ORDER BY decided_at LIMIT :batch_size
)"""
_DELETION_TARGETS = (
    _OLD_ITEMS.format(0, ":post_cutoff"),
    _OLD_ITEMS.format(1, ":adverse_cutoff"),
    _OLD_DECISIONS.format(0, ":post_cutoff"),
    _OLD_DECISIONS.format(1, ":adverse_cutoff"),
    # Likewise for a label, and for a retraction before its label.
    """labels WHERE seq IN (
        SELECT seq FROM labels AS label WHERE logged_at < :label_cutoff AND NOT EXISTS (
            SELECT 1 FROM labels WHERE id = label.retracted_id AND +logged_at >= :label_cutoff
        ) AND NOT EXISTS (
            SELECT 1 FROM labels
            WHERE post_id = label.post_id AND site = label.site AND seq < label.seq
                AND +logged_at >= :label_cutoff
        ) ORDER BY logged_at LIMIT :batch_size
    )""",
    """activity_log WHERE id IN
        (SELECT id FROM activity_log WHERE logged_at < :label_cutoff LIMIT :batch_size)""",
    """tombstones WHERE digest IN (
        SELECT digest FROM tombstones
        WHERE kind IN ('deleted', 'superseded', 'record') AND created_at < :replay_cutoff LIMIT :batch_size
    )""",
    "drifts WHERE detected_at < :post_cutoff",
    "workers WHERE seen_at < :replay_cutoff",
    f"receivers WHERE removed_at < :now - {7 * DAY}",
    "logins WHERE expires_at < :now",
    "skips WHERE expires_at < :now",
    "resolved_claims WHERE expires_at < :now",
    "open_item_counts WHERE item_count = 0",
    f"counters WHERE interval_seconds = {MINUTE} AND start_time < :now - {DAY}",
    f"counters WHERE interval_seconds = {HOUR} AND start_time < :now - {400 * DAY}",
    f"""score_samples WHERE id IN
        (SELECT id FROM score_samples WHERE start_time < :now - {DAY} LIMIT :batch_size)""",
)


def apply_retention(db: Db, settings: Settings, now: float) -> bool:
    """Processes one batch under the limits in `settings`. Returns whether more rows may remain.

    `now` must be a time that `clock.check_clock` trusts.
    """
    expiring_items = _list_expiring_items(db, settings, now)
    for item in expiring_items:
        items.set_item_status(db, item, "expired")
        if item.origin != "audit" and not item.is_auto_hidden:
            decisions.record_decision(db, decisions.describe_item(item), "expired")
    expired_counts = Counter(f"expired.{Severity(item.severity).name.lower()}" for item in expiring_items)
    counters.increment_counters(db, now, expired_counts)
    counters.set_gauge(db, now, "backlog", sum(items.count_open_items(db).values()))
    return _delete_old_rows(db, settings, now) or bool(expiring_items)


def _list_expiring_items(db: Db, settings: Settings, now: float) -> list[Item]:
    """Returns items that are too old, or else the excess over `queue_limit`, in `_EXPIRY_ORDER`."""
    for severity, is_reported in _EXPIRY_ORDER:
        age_factor = PRIORITY_AGE_FACTOR if is_reported or severity == Severity.THREAT else 1
        cutoff = now - settings.queue_days * age_factor * DAY
        if old_items := items.select_items(
            db, _OLDEST_UNCLAIMED, severity, is_reported, cutoff, now, BATCH_SIZE
        ):
            return old_items
    # Audit samples have their own budget, and would otherwise always expire first.
    item_counts = items.count_open_items(db)
    del item_counts[Severity.AUDIT]
    if (excess_count := sum(item_counts.values()) - settings.queue_limit) > 0:
        limit = min(excess_count, BATCH_SIZE)
        for severity, is_reported in _EXPIRY_ORDER:
            if severity in item_counts and (
                excess_items := items.select_items(
                    db, _OLDEST_UNCLAIMED, severity, is_reported, float("inf"), now, limit
                )
            ):
                return excess_items
    return []


def _delete_old_rows(db: Db, settings: Settings, now: float) -> bool:
    """Deletes one batch from each table, and returns whether any batch was full."""
    post_cutoff = now - settings.keep_posts_days * DAY
    last_published_id = decisions.get_last_published_id(db) if settings.kafka else float("inf")
    parameters = {
        "now": now,
        "post_cutoff": post_cutoff,
        "adverse_cutoff": now - max(settings.keep_posts_days, settings.keep_labels_days) * DAY,
        # Rounded to the hour, because every deletion of labels makes the learner replay the log.
        "label_cutoff": counters.floor_time(now - settings.keep_labels_days * DAY, HOUR),
        # Longer than Kafka retains a record, however short the other periods are.
        "replay_cutoff": now - max(settings.keep_posts_days, 30) * DAY,
        "last_published_id": min(last_published_id, webhooks.get_last_delivered_id(db)),
        "batch_size": BATCH_SIZE,
    }
    row_counts = [db.execute(f"DELETE FROM {target}", parameters).rowcount for target in _DELETION_TARGETS]
    return max(*row_counts, deletions.delete_scheduled_labels(db, post_cutoff, BATCH_SIZE)) >= BATCH_SIZE
