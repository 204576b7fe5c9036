"""The store's identity, the address of its server, and its id sequences."""

import time
from collections.abc import Mapping

from flagpost_stream.store.database import Db

_FEED_TABLES = ("decisions", "items")
"""The tables whose ids subscribers use as cursors."""


def get_store_id(db: Db) -> str:
    """Returns the random id that the store got when it was created. A backup has the same."""
    return str(db.execute("SELECT store_id FROM metadata").fetchone()[0])


def set_console_url(db: Db, url: str) -> None:
    db.execute("UPDATE metadata SET console_url = ?", (url,))


def get_console_url(db: Db) -> str | None:
    """Returns the URL at which `serve` last ran, or None if it never has."""
    url: str | None = db.execute("SELECT console_url FROM metadata").fetchone()[0]
    return url


def get_sequences(db: Db) -> dict[str, int]:
    """Returns the highest id that each table has ever used, by its name."""
    return dict(db.execute("SELECT name, seq FROM sqlite_sequence"))


def advance_sequences(db: Db, replaced_sequences: Mapping[str, int] | None = None) -> None:
    """Makes the ids of this store follow those of a store that it replaces.

    Each sequence continues above `replaced_sequences`. Those of decisions and flags also continue above the
    Unix time in milliseconds, which covers a replaced store that is lost.
    """
    sequences = get_sequences(db)
    min_ids = [
        *(replaced_sequences or {}).items(),
        *((name, int(time.time() * 1000)) for name in _FEED_TABLES),
    ]
    for name, min_id in min_ids:
        sequences[name] = max(sequences.get(name, 0), min_id)
    db.execute("DELETE FROM sqlite_sequence")
    db.executemany("INSERT INTO sqlite_sequence (name, seq) VALUES (?, ?)", sequences.items())
    db.execute("UPDATE metadata SET restored_decision_id = ?", (sequences["decisions"],))
