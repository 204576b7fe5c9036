"""Requests for a retrain, at most one per cause."""

from typing import Literal

from flagpost_stream.store import label_log
from flagpost_stream.store.activity_log import log_activity
from flagpost_stream.store.database import Db
from flagpost_stream.store.errors import ConflictError

RetrainCause = Literal["request", "removal", "drift", "schedule"]


def request_retrain(db: Db, actor: str, min_label_count: int) -> None:
    """Adds an admin's request. Raises `ConflictError` with fewer than `min_label_count` training labels."""
    if not label_log.has_labels_after(db, 0, min_label_count):
        raise ConflictError(f"a retrain needs at least {min_label_count} labels")
    add_request(db, "request")
    log_activity(db, actor, "asked for a retrained model")


def request_retrain_after_drift(db: Db, min_label_count: int) -> None:
    """Adds a request that waits for `min_label_count` more labels, since older ones predate the drift."""
    add_request(db, "drift", label_log.get_last_seq(db), min_label_count)


def add_request(db: Db, cause: RetrainCause, after_seq: int = 0, min_label_count: int = 0) -> None:
    """Adds a request that waits for `min_label_count` labels after `after_seq`, unless `cause` has one."""
    db.execute(
        "INSERT OR IGNORE INTO retrain_requests (cause, after_seq, min_label_count) VALUES (?, ?, ?)",
        (cause, after_seq, min_label_count),
    )


def list_pending_causes(db: Db) -> list[RetrainCause]:
    return [cause for (cause,) in db.execute("SELECT cause FROM retrain_requests")]


def list_ready_causes(db: Db) -> list[RetrainCause]:
    """Returns the causes of the requests that have enough labels, oldest first."""
    rows = db.execute(
        "SELECT cause, after_seq, min_label_count FROM retrain_requests ORDER BY rowid"
    ).fetchall()
    return [
        cause
        for cause, after_seq, min_label_count in rows
        if label_log.has_labels_after(db, after_seq, min_label_count)
    ]


def delete_ready_requests(db: Db) -> None:
    """Deletes every ready request, because one retrain satisfies them all."""
    db.executemany(
        "DELETE FROM retrain_requests WHERE cause = ?", [(cause,) for cause in list_ready_causes(db)]
    )
