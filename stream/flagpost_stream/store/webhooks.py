"""The outbox of webhooks and platforms, and the actions that are in force on platforms.

Triggers add a delivery in the transaction of its flag or decision. A delivery holds only a reference, so an
erasure changes or removes whatever has not been sent yet.
"""

from collections.abc import Sequence
from typing import NamedTuple

from flagpost_stream.messages.decision import ADVERSE_JUDGEMENTS, Decision
from flagpost_stream.messages.flag import Flag
from flagpost_stream.store import clock, decisions, items
from flagpost_stream.store.database import Db
from flagpost_stream.store.identity import POST_CONDITION, PostKey
from flagpost_stream.webhook_settings import PlatformAction


class Receiver(NamedTuple):
    """A webhook or, with `site`, a platform that gets the decisions on its own posts."""

    key: str
    name: str
    """For the console, logs and metrics. It holds no credential."""
    receives_flags: bool
    receives_decisions: bool
    site: str | None = None


class ReceiverStatus(NamedTuple):
    name: str
    pending_count: int
    oldest_pending_at: float | None
    delivered_count: int
    rejected_count: int
    """Actions that the platform refused for good."""
    failure_count: int
    """Failed attempts since the last success."""
    last_error: str | None
    last_delivered_at: float | None


class Delivery(NamedTuple):
    id: int
    source_id: int
    """The id of the item or decision."""
    message: Flag | Decision


class ActionRecord(NamedTuple):
    action: PlatformAction
    remote_id: str | None
    """The platform's id of the report, or the type of the flag. None until the platform confirms it."""


def register_receivers(db: Db, receivers: Sequence[Receiver]) -> list[int]:
    """Makes `receivers` the configured ones, and returns their ids. A new one gets only later events.

    If one webhook replaces another, it takes over the pending deliveries, so that a URL can be corrected.
    """
    rows = db.execute("SELECT key, site, removed_at FROM receivers").fetchall()
    added_keys = {receiver.key for receiver in receivers if not receiver.site} - {row["key"] for row in rows}
    removed_keys = {row["key"] for row in rows if not (row["site"] or row["removed_at"])}
    removed_keys -= {receiver.key for receiver in receivers}
    if len(added_keys) == len(removed_keys) == 1:
        db.execute("UPDATE receivers SET key = ? WHERE key = ?", (*added_keys, *removed_keys))
    db.execute("UPDATE receivers SET removed_at = ? WHERE removed_at IS NULL", (clock.get_time(db),))
    statement = """INSERT INTO receivers (key, name, receives_flags, receives_decisions, site)
        VALUES (?, ?, ?, ?, ?)
        ON CONFLICT (key) DO UPDATE SET name = excluded.name, receives_flags = excluded.receives_flags,
            receives_decisions = excluded.receives_decisions, removed_at = NULL
        RETURNING id"""
    receiver_ids = [db.execute(statement, receiver).fetchall()[0]["id"] for receiver in receivers]
    db.execute(
        """DELETE FROM deliveries WHERE id IN (
            SELECT deliveries.id FROM receivers JOIN deliveries ON receiver_id = receivers.id
            WHERE NOT (receives_flags AND receives_decisions)
                AND NOT iif(item_id IS NULL, receives_decisions, receives_flags)
        )"""
    )
    return receiver_ids


def get_next_delivery(db: Db, receiver_id: int) -> Delivery | None:
    """Returns the oldest pending delivery of `receiver_id`."""
    statement = "SELECT * FROM deliveries WHERE receiver_id = ? ORDER BY id LIMIT 1"
    row = db.execute(statement, (receiver_id,)).fetchone()
    if not row:
        return None
    if row["item_id"] and (item := items.get_item(db, row["item_id"])):
        flag = Flag.model_validate(item.parse_scored_post() | {"flagged_at": item.scored_at})
        return Delivery(row["id"], item.id, flag)
    (decision,) = decisions.list_decisions(db, row["decision_id"] - 1, 1)
    return Delivery(row["id"], decision.id, decision)


def complete_delivery(db: Db, receiver_id: int, delivery_id: int, rejection: str | None = None) -> None:
    """Removes `delivery_id`, and counts it for `receiver_id`. `rejection` is why it was refused for good."""
    db.execute("DELETE FROM deliveries WHERE id = ?", (delivery_id,))
    db.execute(
        """UPDATE receivers SET failure_count = 0, last_error = :rejection,
            delivered_count = delivered_count + (:rejection IS NULL),
            rejected_count = rejected_count + (:rejection IS NOT NULL),
            last_delivered_at = iif(:rejection IS NULL, :now, last_delivered_at)
        WHERE id = :id""",
        {"id": receiver_id, "rejection": rejection, "now": clock.get_time(db)},
    )


def record_failure(db: Db, receiver_id: int, error: str) -> None:
    """Counts a failed attempt of `receiver_id`, whose cause is `error`."""
    db.execute(
        "UPDATE receivers SET failure_count = failure_count + 1, last_error = ? WHERE id = ?",
        (error, receiver_id),
    )


def list_receivers(db: Db) -> list[ReceiverStatus]:
    """Returns the status of each configured receiver."""
    rows = db.execute(
        """SELECT name,
            (SELECT count(*) FROM deliveries WHERE receiver_id = receivers.id),
            (SELECT created_at FROM deliveries WHERE receiver_id = receivers.id ORDER BY id LIMIT 1),
            delivered_count, rejected_count, failure_count, last_error, last_delivered_at
        FROM receivers WHERE removed_at IS NULL ORDER BY name"""
    )
    return [ReceiverStatus(*row) for row in rows]


def get_last_delivered_id(db: Db) -> float:
    """Returns the decision id up to which no delivery is pending; infinity if none is."""
    (decision_id,) = db.execute(
        "SELECT min(decision_id) FROM deliveries WHERE decision_id IS NOT NULL"
    ).fetchone()
    return float("inf") if decision_id is None else int(decision_id) - 1


def get_action(db: Db, post_key: PostKey) -> ActionRecord | None:
    """Returns the action on `post_key` that has been started and not reversed."""
    row = db.execute(
        f"SELECT action, remote_id FROM platform_actions WHERE {POST_CONDITION}", post_key
    ).fetchone()
    return ActionRecord(*row) if row else None


def set_action(db: Db, post_key: PostKey, record: ActionRecord | None) -> None:
    """Replaces the action on `post_key` with `record`."""
    db.execute(f"DELETE FROM platform_actions WHERE {POST_CONDITION}", post_key)
    if record:
        db.execute(
            "INSERT INTO platform_actions (site, post_id, action, remote_id) VALUES (?, ?, ?, ?)",
            (*post_key, *record),
        )


def repeat_hiding(db: Db, post_key: PostKey) -> None:
    """Delivers the last decision against `post_key` to its platform again, if flagpost hid the post."""
    db.execute(
        f"""INSERT INTO deliveries (receiver_id, decision_id, created_at)
        SELECT receivers.id, decisions.id, ? FROM platform_actions
            JOIN receivers USING (site) JOIN decisions USING (site, post_id)
        WHERE {POST_CONDITION} AND action = 'hide' AND outcome IN {ADVERSE_JUDGEMENTS}
        ORDER BY decisions.id DESC LIMIT 1""",
        (clock.get_time(db), *post_key),
    )
