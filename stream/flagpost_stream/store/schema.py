"""Creates the schema of a new store, and migrates a store of an earlier format."""

import json
import re
import sqlite3
from pathlib import Path

from flagpost.errors import FlagpostError
from flagpost.policy import migrate_policy
from flagpost_stream.messages.message import hash_text
from flagpost_stream.store.identity import fold_author, hash_identifier

APPLICATION_ID = int.from_bytes(b"flag")
FORMAT_VERSION = 3
MIN_SQLITE_VERSION = (3, 35)

_SCHEMA_PATH = Path(__file__).with_name("schema.sql")
_MIGRATION_PATH = Path(__file__).with_name("migrations") / "from_format_2.sql"
_DISCARDED_TABLES = ("backlog", "sketches", "score_bins")
"""The tables of format 2 that the migration does not copy."""


def check_sqlite_version() -> None:
    """Raises `FlagpostError` if the SQLite library is older than `MIN_SQLITE_VERSION`."""
    if sqlite3.sqlite_version_info < MIN_SQLITE_VERSION:
        raise FlagpostError(
            f"the store needs SQLite {'.'.join(map(str, MIN_SQLITE_VERSION))} or later,"
            f" but this Python has {sqlite3.sqlite_version}"
        )


def get_format_version(db: sqlite3.Connection) -> int:
    """Returns the format of `db`, or 0 if it is empty. Raises `FlagpostError` if it is not readable."""
    (stored_version,) = db.execute("PRAGMA user_version").fetchone()
    (application_id,) = db.execute("PRAGMA application_id").fetchone()
    if application_id != APPLICATION_ID and db.execute("SELECT 1 FROM sqlite_master").fetchone():
        raise FlagpostError("it is another program's database")
    if stored_version > FORMAT_VERSION:
        raise FlagpostError(
            f"a newer release wrote it, in format {stored_version}; this one reads up to {FORMAT_VERSION}"
        )
    return int(stored_version)


def migrate_schema(db: sqlite3.Connection) -> None:
    """Brings `db` to `FORMAT_VERSION` in one transaction, or raises `FlagpostError` if it is not a store."""
    stored_version = get_format_version(db)
    db.execute("PRAGMA journal_mode = WAL")
    if stored_version == FORMAT_VERSION:
        return
    script = _SCHEMA_PATH.read_text(encoding="utf-8")
    if stored_version:
        for function in (hash_text, fold_author, hash_identifier, migrate_policy_json):
            db.create_function(function.__name__, -1, function, deterministic=True)
        script = _build_migration_script(db, script)
    # With foreign keys on, dropping a table deletes its rows one by one and checks each.
    db.executescript(
        f"""PRAGMA foreign_keys = OFF;
        BEGIN IMMEDIATE;
        {script}
        PRAGMA application_id = {APPLICATION_ID};
        PRAGMA user_version = {FORMAT_VERSION};
        COMMIT;
        PRAGMA foreign_keys = ON;"""
    )


def migrate_policy_json(policy_json: str) -> str:
    """Returns the policy of format 2 in `policy_json` as one that is valid now."""
    return migrate_policy(json.loads(policy_json)).model_dump_json()


def _build_migration_script(db: sqlite3.Connection, schema_script: str) -> str:
    """Returns SQL that renames the tables of `db`, runs `schema_script`, copies the data and drops them."""
    objects = db.execute(
        "SELECT type, name FROM sqlite_master WHERE name NOT GLOB 'sqlite_*' ORDER BY type <> 'trigger'"
    ).fetchall()
    migration_script = _MIGRATION_PATH.read_text(encoding="utf-8")
    # A table that an operator added is in neither list, so it is left as it is.
    copied_tables = sorted(set(re.findall(r"FROM old_(\w+)", migration_script)))
    return "\n".join(
        [
            *(f"DROP {kind} {_quote_name(name)};" for kind, name in objects if kind != "table"),
            *(f"DROP TABLE IF EXISTS {table};" for table in _DISCARDED_TABLES),
            *(f"ALTER TABLE {table} RENAME TO old_{table};" for table in copied_tables),
            schema_script,
            migration_script,
            *(f"DROP TABLE old_{table};" for table in copied_tables),
        ]
    )


def _quote_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
