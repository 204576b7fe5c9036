"""Replaces a store with a backup, without bringing back what was erased, deleted or revoked since."""

import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from flagpost.errors import FlagpostError
from flagpost_stream.errors import describe_error
from flagpost_stream.messages.flag import ScoredPost
from flagpost_stream.store import decisions, deletions, erasure, items, metadata
from flagpost_stream.store.activity_log import log_activity
from flagpost_stream.store.backup import copy_bundles, copy_database, flush_path
from flagpost_stream.store.database import (
    FILE_NAME,
    FILE_NAMES,
    Db,
    Store,
    acquire_migration_lock,
    acquire_server_lock,
)
from flagpost_stream.store.errors import StoreError
from flagpost_stream.store.identity import PostKey, hash_identifier
from flagpost_stream.store.insertions import QueueInsertion, apply_insertion
from flagpost_stream.store.raids import DuplicateKeys

ACTOR = "command line"

_TOMBSTONE_COLUMNS = "digest, kind, revision, nonce, created_at, repeated_from, repeated_until"


class _LaterState(NamedTuple):
    """What a restore keeps of the store that it replaces."""

    store_id: str
    sequences: dict[str, int]
    tombstones: list[sqlite3.Row]
    revoked_tokens: list[sqlite3.Row]
    login_digests: set[bytes]
    last_published_id: int
    pending_delivery_ids: set[int]
    platform_actions: list[sqlite3.Row]


def restore_backup(backup_path: Path, data_directory: Path) -> Path | None:
    """Replaces the store in `data_directory` with `backup_path`, a backup's directory or its database file.

    A failure leaves the store as it was. If that store cannot be read, it is moved to the returned path.
    """
    database_path = backup_path / FILE_NAME if backup_path.is_dir() else backup_path
    if not database_path.is_file():
        raise FlagpostError(f"there is no backup at {backup_path}: {database_path} does not exist")
    try:
        data_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (
            acquire_server_lock(data_directory),
            tempfile.TemporaryDirectory(prefix=".restore-", dir=data_directory) as draft_name,
        ):
            draft_directory = Path(draft_name)
            copy_database(database_path, draft_directory / FILE_NAME)
            with closing(Store(draft_directory)) as draft:
                is_damaged = not _merge_replaced_store(draft, data_directory)
                draft.run_transaction(log_activity, ACTOR, "restored a backup")
            if database_path.parent.resolve() != data_directory.resolve():
                copy_bundles(database_path.parent, data_directory)
            return _swap_files(draft_directory, data_directory, is_damaged)
    except (OSError, sqlite3.Error, FlagpostError) as error:
        raise FlagpostError(f"cannot restore {backup_path}: {describe_error(error)}") from error


def _merge_replaced_store(draft: Store, data_directory: Path) -> bool:
    """Gives `draft` what it keeps of the store in `data_directory`. Returns False if that is damaged."""
    last_decision_id = draft.run_transaction(metadata.get_sequences).get("decisions", 0)
    draft.run_transaction(metadata.advance_sequences)
    draft.run_transaction(lambda db: db.execute("DELETE FROM claims"))
    if not (data_directory / FILE_NAME).exists():
        return True
    try:
        replaced = Store(data_directory)
    except FlagpostError:
        return False
    with closing(replaced):
        try:
            later_state = replaced.run_transaction(_read_later_state)
        except StoreError:
            return False
        draft.run_transaction(_apply_later_state, later_state)
        # Damaged items are a usual reason for a restore, and Kafka can deliver the edits again.
        with suppress(sqlite3.DatabaseError):
            draft.run_transaction(_apply_later_edits, replaced.get_connection(), last_decision_id)
    return True


def _read_later_state(db: Db) -> _LaterState:
    return _LaterState(
        metadata.get_store_id(db),
        metadata.get_sequences(db),
        db.execute(
            f"SELECT {_TOMBSTONE_COLUMNS} FROM tombstones WHERE kind NOT IN ('record', 'superseded')"
        ).fetchall(),
        db.execute("SELECT revoked_at, digest FROM tokens WHERE revoked_at IS NOT NULL").fetchall(),
        {digest for (digest,) in db.execute("SELECT digest FROM logins")},
        decisions.get_last_published_id(db),
        {delivery_id for (delivery_id,) in db.execute("SELECT id FROM deliveries")},
        db.execute("SELECT site, post_id, action, remote_id FROM platform_actions").fetchall(),
    )


def _apply_later_state(db: Db, state: _LaterState) -> None:
    metadata.advance_sequences(db, state.sequences)
    db.execute("UPDATE metadata SET store_id = ?", (state.store_id,))
    db.executemany("UPDATE tokens SET revoked_at = ? WHERE digest = ?", state.revoked_tokens)
    ended_logins = [
        row for row in db.execute("SELECT digest FROM logins") if row[0] not in state.login_digests
    ]
    db.executemany("DELETE FROM logins WHERE digest = ?", ended_logins)
    _keep_delivery_state(db, state)

    nonces = dict(db.execute("SELECT digest, nonce FROM tombstones"))
    new_tombstones = {
        row["digest"]: row for row in state.tombstones if nonces.get(row["digest"]) != row["nonce"]
    }
    if new_tombstones:
        _apply_tombstones(db, new_tombstones)
    # The original times replace those of the repeated erasures, which would also cover later posts.
    db.executemany(
        f"INSERT OR REPLACE INTO tombstones ({_TOMBSTONE_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?)",
        new_tombstones.values(),
    )


def _keep_delivery_state(db: Db, state: _LaterState) -> None:
    """Keeps a decision that has been sent from being sent again, after the later ones that replaced it."""
    decisions.mark_decisions_published(db, max(state.last_published_id, decisions.get_last_published_id(db)))
    delivered = [
        row for row in db.execute("SELECT id FROM deliveries") if row[0] not in state.pending_delivery_ids
    ]
    db.executemany("DELETE FROM deliveries WHERE id = ?", delivered)
    db.execute("DELETE FROM platform_actions")
    db.executemany(
        "INSERT INTO platform_actions (site, post_id, action, remote_id) VALUES (?, ?, ?, ?)",
        state.platform_actions,
    )


def _apply_tombstones(db: Db, tombstones: dict[bytes, sqlite3.Row]) -> None:
    """Repeats the erasures and deletions of `tombstones`. They are hashes, so every identifier is tried."""
    result = erasure.ErasureResult()
    for site, author in _list_distinct_values(db, "author"):
        for scope in {"", site}:
            if hash_identifier("author", author, scope) in tombstones:
                erasure.erase_author(db, author, scope, ACTOR, result)
    for site, post_id in _list_distinct_values(db, "post_id"):
        if hash_identifier("erased", post_id, site) in tombstones:
            erasure.erase_post(db, PostKey(site, post_id), ACTOR, result)
        if tombstone := tombstones.get(hash_identifier("deleted", post_id, site)):
            deletions.delete_post(db, PostKey(site, post_id), tombstone["revision"])


def _list_distinct_values(db: Db, column: str) -> list[sqlite3.Row]:
    """Returns each pair of site and `column`, which is "author" or "post_id", anywhere in the store."""
    queries = [
        f"SELECT site, {column} FROM {table}" for table in ("items", "labels", "decisions", "parent_posts")
    ]
    if column == "author":
        queries.append("SELECT site, labelled_posts.author FROM labels JOIN labelled_posts USING (seq)")
    return db.execute(f"SELECT * FROM ({' UNION '.join(queries)}) WHERE {column} IS NOT NULL").fetchall()


def _apply_later_edits(db: Db, replaced_db: Db, last_decision_id: int) -> None:
    """Gives each post of `db` the text that it has in `replaced_db`, so that no stale text is judged.

    `last_decision_id` is that of the backup.
    """
    for item_id in _iterate_edited_item_ids(db, replaced_db):
        if item := items.get_item(replaced_db, item_id):
            insertion = QueueInsertion(
                ScoredPost(**item.parse_scored_post()),
                item.origin,
                item.scored_at,
                item.sampling_probability,
                DuplicateKeys(item.raid_id, item.text_hash),
                item.received_at,
                item.record_offset,
            )
            apply_insertion(db, insertion, is_report=True)
    # For a post without an item, only its last decision tells that the text has changed.
    for row in replaced_db.execute(
        """SELECT max(id), * FROM decisions AS decision WHERE id > ? AND NOT EXISTS (
            SELECT 1 FROM items WHERE post_id = decision.post_id AND site = decision.site
        ) GROUP BY site, post_id, revision""",
        (last_decision_id,),
    ):
        subject = decisions.get_subject(row)
        if subject.text_sha256 and not items.get_item_by_post(db, subject.post_id, subject.site):
            decisions.undo_replaced_text(db, subject._replace(text_sha256="") if row["cause"] else subject)


def _iterate_edited_item_ids(db: Db, replaced_db: Db) -> Iterator[int]:
    for row in replaced_db.execute("SELECT id, site, post_id, revision, text_sha256 FROM items ORDER BY id"):
        known_version = db.execute(
            """SELECT revision, text_sha256 FROM items WHERE site = ?1 AND post_id = ?2
            UNION ALL SELECT * FROM (
                SELECT revision, text_sha256 FROM decisions WHERE site = ?1 AND post_id = ?2 ORDER BY id DESC
            ) LIMIT 1""",
            row[1:3],
        ).fetchone()
        if known_version and tuple(known_version) != row[3:]:
            yield row["id"]


def _swap_files(draft_directory: Path, data_directory: Path, is_damaged: bool) -> Path | None:
    """Moves the store of `draft_directory` into `data_directory`. Returns the new path of a damaged store."""
    damaged_path = data_directory / f"damaged-{int(time.time())}.db" if is_damaged else None
    with acquire_migration_lock(data_directory):
        if damaged_path:
            for name in FILE_NAMES:
                with suppress(FileNotFoundError):
                    (data_directory / name).rename(
                        damaged_path.with_name(name.replace(FILE_NAME, damaged_path.name))
                    )
        # SQLite would apply the replaced store's log to the restored file.
        for name in FILE_NAMES[1:]:
            (data_directory / name).unlink(missing_ok=True)
        (draft_directory / FILE_NAME).replace(data_directory / FILE_NAME)
        flush_path(data_directory)
    return damaged_path
