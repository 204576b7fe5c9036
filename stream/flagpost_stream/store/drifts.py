"""The log of detected drifts."""

import time
from collections.abc import Sequence
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field

from flagpost_stream.store.counters import increment_counters
from flagpost_stream.store.database import Db
from flagpost_stream.store.retrain_requests import request_retrain_after_drift

DriftSignal = Literal["disagreement", "flag_rate", "unknown_words"]

_MAX_TEXT_CHARACTERS = 1000


class Drift(NamedTuple):
    """A change in the mean of `signal`, from `before` to `after`."""

    language: str
    signal: DriftSignal
    before: float
    after: float


class DriftEvent(BaseModel):
    at: float = Field(description="In Unix seconds.")
    language: str
    signal: DriftSignal
    before: float
    after: float
    terms: list[str] = Field(
        description="The words whose frequency rose most among queued or labelled posts."
    )


def list_recent_texts(db: Db, drift: Drift, limit: int) -> list[str]:
    """Returns the truncated texts of the newest `limit` posts that may explain `drift`, newest first.

    Call `record_drift` in the same transaction, so that no term of a post is stored after its erasure.
    """
    table = "labelled_posts" if drift.signal == "disagreement" else "items"
    rows = db.execute(
        f"""SELECT substr(text, 1, {_MAX_TEXT_CHARACTERS}) FROM {table}
        WHERE coalesce(language, ?1) = ?1 ORDER BY rowid DESC LIMIT ?2""",
        (drift.language, limit),
    )
    return [text for (text,) in rows]


def record_drift(db: Db, drift: Drift, terms: Sequence[str], min_label_count: int) -> None:
    """Logs `drift` with its `terms`, and requests a retrain after `min_label_count` more labels."""
    now = time.time()
    drift_id = db.execute(
        "INSERT INTO drifts (detected_at, language, signal, mean_before, mean_after) VALUES (?, ?, ?, ?, ?)",
        (now, *drift),
    ).lastrowid
    db.executemany(
        "INSERT INTO drift_terms (drift_id, term) VALUES (?, ?)", [(drift_id, term) for term in terms]
    )
    increment_counters(db, now, {f"drifts.{drift.language}.{drift.signal}": 1})
    request_retrain_after_drift(db, min_label_count)


def list_drifts(db: Db, limit: int) -> list[DriftEvent]:
    """Returns the newest `limit` drifts, newest first."""
    rows = db.execute(
        """SELECT id, detected_at AS at, language, signal, mean_before AS before, mean_after AS after
        FROM drifts ORDER BY id DESC LIMIT ?""",
        (limit,),
    ).fetchall()
    return [DriftEvent(**row, terms=_list_terms(db, row["id"])) for row in rows]


def _list_terms(db: Db, drift_id: int) -> list[str]:
    rows = db.execute("SELECT term FROM drift_terms WHERE drift_id = ? ORDER BY rowid", (drift_id,))
    return [term for (term,) in rows]
