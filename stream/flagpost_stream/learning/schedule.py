"""Decides when a retrain is due."""

import time

from flagpost_stream.learning.retraining import MIN_RETRAIN_LABELS
from flagpost_stream.store import label_log, registry, retrain_requests
from flagpost_stream.store.counters import HOUR
from flagpost_stream.store.database import Db
from flagpost_stream.store.retrain_requests import RetrainCause


def find_due_cause(db: Db, interval_hours: float) -> RetrainCause | None:
    """Returns the cause of a retrain that is due, if any.

    Only an admin's request starts one if `interval_hours` is 0, or while a candidate waits for the gate.
    """
    ready_causes = retrain_requests.list_ready_causes(db)
    if "request" in ready_causes:
        return "request"
    if not interval_hours or registry.get_bundle_by_status(db, "waiting"):
        return None
    if ready_causes and label_log.has_labels_after(db, 0, MIN_RETRAIN_LABELS):
        return ready_causes[0]
    newest_bundle = registry.get_newest_bundle(db)
    if time.time() - newest_bundle.created_at < interval_hours * HOUR:
        return None
    return "schedule" if label_log.has_labels_after(db, newest_bundle.cutoff, MIN_RETRAIN_LABELS) else None
