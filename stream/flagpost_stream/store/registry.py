"""The registry of bundles, which records the live one."""

import time
from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, Field

from flagpost_stream.store.activity_log import log_activity
from flagpost_stream.store.database import Db
from flagpost_stream.store.errors import ConflictError, NotFoundError
from flagpost_stream.store.label_log import LabelledPost
from flagpost_stream.store.retrain_requests import RetrainCause, add_request

BundleStatus = Literal[
    "training", "waiting", "rejected", "live", "retired", "rolled_back", "barred", "failed", "dropped"
]

SERVER_ACTOR = "serve"
_RETAINED_BUNDLE_COUNT = 3
"""This many formerly live bundles keep their files, and so do this many rejected ones."""

_COLUMNS = "id, version, digest, status, cause, note, label_count AS labels, cutoff_seq AS cutoff, created_at"


class BundleRecord(BaseModel):
    id: int
    version: str | None
    digest: str | None = Field(description="The SHA-256 of its manifest.")
    status: BundleStatus
    cause: Literal["base", "import", RetrainCause]
    note: str
    labels: int = Field(description="The number of labels that it was retrained on.")
    cutoff: int = Field(description="The sequence number of the last of those labels.")
    created_at: float = Field(description="In Unix seconds.")


def get_bundle_by_status(db: Db, status: BundleStatus) -> BundleRecord | None:
    return _find_bundle(db, "bundles WHERE status = ?", status)


def get_bundle_by_digest(db: Db, digest: str) -> BundleRecord:
    """Returns the usable bundle with `digest`, or raises `NotFoundError`."""
    return _get_bundle(db, "usable_bundles WHERE digest = ?", digest)


def get_newest_bundle(db: Db) -> BundleRecord:
    """Returns the last registered bundle, whatever its status."""
    return _get_bundle(db, "bundles ORDER BY id DESC")


def list_bundles(db: Db, limit: int) -> list[BundleRecord]:
    """Returns the newest `limit` bundles and every older one that is still usable, newest first."""
    rows = db.execute(
        f"""SELECT {_COLUMNS} FROM bundles WHERE id IN (SELECT id FROM usable_bundles)
            OR id IN (SELECT id FROM bundles ORDER BY id DESC LIMIT ?) ORDER BY id DESC""",
        (limit,),
    )
    return [BundleRecord(**row) for row in rows]


def register_base_bundle(db: Db, version: str, digest: str) -> None:
    """Prepares the registry at start-up, and requests again a retrain that was interrupted.

    A new `digest` becomes the live bundle, and the previous base is dropped. Retrained bundles stay usable.
    """
    for (cause,) in db.execute("SELECT cause FROM bundles WHERE status = 'training'").fetchall():
        add_request(db, cause)
    db.execute("UPDATE bundles SET status = 'failed', note = 'It was interrupted.' WHERE status = 'training'")
    if _find_bundle(db, "usable_bundles WHERE cause = 'base' AND digest = ?", digest):
        return
    db.execute(
        """UPDATE bundles SET status = 'dropped', note = 'The base model has changed.'
        WHERE id IN (SELECT id FROM usable_bundles WHERE cause = 'base')"""
    )
    db.execute(
        "UPDATE bundles SET status = 'retired', note = 'The base model has changed.' WHERE status = 'live'"
    )
    db.execute(
        """INSERT INTO bundles (version, digest, status, cause, created_at, promoted_at)
        VALUES (?1, ?2, 'live', 'base', ?3, ?3)""",
        (version, digest, time.time()),
    )


def begin_retrain(db: Db, cause: RetrainCause, labels: Sequence[LabelledPost]) -> BundleRecord:
    """Registers a bundle that is being trained on `labels`, and drops a waiting one.

    Call it in the transaction that read `labels`, so that removing one during the retrain bars the bundle.
    """
    _drop_waiting_bundle(db)
    db.execute(
        """INSERT INTO bundles (status, cause, label_count, first_seq, cutoff_seq, created_at)
        VALUES ('training', ?, ?, ?, ?, ?)""",
        (cause, len(labels), labels[0].seq if labels else 0, labels[-1].seq if labels else 0, time.time()),
    )
    return get_newest_bundle(db)


def register_imported_bundle(db: Db, version: str, digest: str, actor: str) -> BundleRecord:
    """Registers a bundle that was built elsewhere as waiting for the gate, and drops another waiting one.

    Raises `ConflictError` if a usable bundle has `version` or `digest`, or if a retrain is running.
    """
    if record := _find_bundle(db, "usable_bundles WHERE version = ? OR digest = ?", version, digest):
        raise ConflictError(f"version: {record.version} is already registered, with status {record.status}")
    if get_bundle_by_status(db, "training"):
        raise ConflictError("a retrain is running; import the bundle when it has finished")
    _drop_waiting_bundle(db)
    db.execute(
        """INSERT INTO bundles (version, digest, status, cause, created_at)
        VALUES (?, ?, 'waiting', 'import', ?)""",
        (version, digest, time.time()),
    )
    log_activity(db, actor, "imported a model", version)
    return get_newest_bundle(db)


def set_bundle_identity(db: Db, record: BundleRecord, version: str, digest: str) -> None:
    db.execute("UPDATE bundles SET version = ?, digest = ? WHERE id = ?", (version, digest, record.id))


def update_bundle_status(db: Db, record: BundleRecord, status: BundleStatus, note: str) -> bool:
    """Sets `status` and `note`. Returns False, and changes nothing, if `record.status` is stale."""
    is_updated = db.execute(
        "UPDATE bundles SET status = ?, note = ? WHERE id = ? AND status = ?",
        (status, note, record.id, record.status),
    ).rowcount
    if is_updated and status in ("rejected", "failed"):
        log_activity(db, SERVER_ACTOR, "turned down a model", f"{record.version or 'Unfinished'}: {note}")
    return bool(is_updated)


def get_promotable_bundle(db: Db, version: str, force: bool) -> BundleRecord:
    """Returns the newest bundle of `version`. One that has not passed the gate needs `force`."""
    if not (record := _find_bundle(db, "bundles WHERE version = ? ORDER BY id DESC", version)):
        raise NotFoundError("version: there is no such model")
    if record.status in ("waiting", "rejected") and not force:
        raise ConflictError(f"version: it has not passed the gate, so it needs force. {record.note}".strip())
    if record.status in ("barred", "failed", "dropped"):
        raise ConflictError(f"version: it cannot be used. {record.note}")
    return record


def get_previous_bundle(db: Db) -> BundleRecord:
    """Returns the target of a rollback: the last retired bundle, or else the base."""
    if record := _find_bundle(
        db,
        """usable_bundles WHERE status = 'retired' OR (cause = 'base' AND status <> 'live')
        ORDER BY status = 'retired' DESC, promoted_at DESC""",
    ):
        return record
    raise ConflictError("there is no earlier model to go back to")


def promote_bundle(db: Db, record: BundleRecord, actor: str, note: str, *, is_rollback: bool = False) -> None:
    """Makes `record` the live bundle. Raises `ConflictError` if `record.status` is stale."""
    if record.status == "live":
        return
    db.execute(
        "UPDATE bundles SET status = ? WHERE status = 'live'", ("rolled_back" if is_rollback else "retired",)
    )
    if not update_bundle_status(db, record, "live", note):
        raise ConflictError("version: its status has changed meanwhile")
    db.execute("UPDATE bundles SET promoted_at = ? WHERE id = ?", (time.time(), record.id))
    log_activity(
        db, actor, "went back to a model" if is_rollback else "promoted a model", record.version or ""
    )


def ensure_live_bundle(db: Db) -> BundleRecord:
    """Returns the live bundle. If that was barred or has failed, the previous one is promoted first."""
    if not get_bundle_by_status(db, "live"):
        record = get_previous_bundle(db)
        promote_bundle(db, record, SERVER_ACTOR, record.note, is_rollback=True)
    return _get_bundle(db, "bundles WHERE status = 'live'")


def prune_bundles(db: Db) -> set[str]:
    """Drops the oldest retrained bundles that are not live, and returns the digests that are still usable."""
    for statuses in ("'retired', 'rolled_back'", "'rejected'"):
        db.execute(
            f"""UPDATE bundles SET status = 'dropped' WHERE id IN (
                SELECT id FROM bundles WHERE status IN ({statuses}) AND cause <> 'base'
                ORDER BY id DESC LIMIT -1 OFFSET {_RETAINED_BUNDLE_COUNT}
            )"""
        )
    return {digest for (digest,) in db.execute("SELECT digest FROM usable_bundles WHERE digest IS NOT NULL")}


def _drop_waiting_bundle(db: Db) -> None:
    db.execute(
        "UPDATE bundles SET status = 'dropped', note = 'A later one replaced it.' WHERE status = 'waiting'"
    )


def _find_bundle(db: Db, clause: str, *parameters: object) -> BundleRecord | None:
    """Returns the first row of `SELECT ... FROM {clause}`, or None."""
    row = db.execute(f"SELECT {_COLUMNS} FROM {clause} LIMIT 1", parameters).fetchone()
    return BundleRecord(**row) if row else None


def _get_bundle(db: Db, clause: str, *parameters: object) -> BundleRecord:
    if record := _find_bundle(db, clause, *parameters):
        return record
    raise NotFoundError("there is no such bundle")
