"""Reads which bundle and policy a store has in force, without changing or migrating it."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from flagpost import FlagpostError, Policy
from flagpost_stream.store import policies, registry
from flagpost_stream.store.database import FILE_NAME
from flagpost_stream.store.schema import FORMAT_VERSION


class Deployment(NamedTuple):
    bundle_digest: str
    policy: Policy


def read_deployment(directory: Path) -> Deployment | None:
    """Returns what the store in `directory` has in force, or None if no `serve` has run there."""
    if not (path := directory / FILE_NAME).exists():
        return None
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as db:
            db.row_factory = sqlite3.Row
            db.execute("BEGIN")
            if (stored_version := db.execute("PRAGMA user_version").fetchone()[0]) != FORMAT_VERSION:
                raise FlagpostError(
                    f"the store {path} has format {stored_version}, and this release reads {FORMAT_VERSION}:"
                    " upgrade its `serve` first"
                )
            if not (record := registry.get_bundle_by_status(db, "live")):
                return None
            return Deployment(record.digest or "", policies.get_or_create_policy(db, Policy()).policy)
    except sqlite3.Error as error:
        raise FlagpostError(f"cannot read the store {path}: {error}") from error
