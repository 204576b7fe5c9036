"""The log of logins, exports, erasures and changes of policy, access or model. Labels have their own log."""

from typing import NamedTuple

from flagpost_stream.store import clock
from flagpost_stream.store.database import Db

_SELECT = "SELECT id, logged_at, actor, action, detail FROM activity_log"


class Activity(NamedTuple):
    id: int
    at: float
    actor: str
    action: str
    detail: str


def log_activity(db: Db, actor: str, action: str, detail: str = "") -> None:
    db.execute(
        "INSERT INTO activity_log (logged_at, actor, action, detail) VALUES (?, ?, ?, ?)",
        (clock.get_time(db), actor, action, detail),
    )


def list_activity(db: Db, before_id: int, limit: int) -> list[Activity]:
    """Returns up to `limit` entries with ids below `before_id`, newest first."""
    rows = db.execute(f"{_SELECT} WHERE id < ? ORDER BY id DESC LIMIT ?", (before_id, limit))
    return [Activity(*row) for row in rows]


def list_model_activity(db: Db, limit: int) -> list[Activity]:
    """Returns up to `limit` retrain requests, promotions, rollbacks and rejections, newest first."""
    rows = db.execute(f"{_SELECT} WHERE action LIKE '% model' ORDER BY id DESC LIMIT ?", (limit,))
    return [Activity(*row) for row in rows]
