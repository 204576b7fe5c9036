"""Copies a store and its retrained bundles into files that only their owner can read."""

import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from flagpost.errors import FlagpostError
from flagpost_stream.errors import describe_error
from flagpost_stream.store.database import FILE_NAME, find_damage
from flagpost_stream.store.schema import check_sqlite_version, get_format_version

BUNDLE_DIRECTORY = "bundles"
"""Holds the retrained bundles, in a data directory and in a backup."""

_BUNDLE_PATTERN = "[0-9a-f]" * 64


def create_backup(data_directory: Path, backup_directory: Path) -> None:
    """Writes a snapshot of the store in `data_directory` to `backup_directory`, which must be new or empty.

    It never blocks a writer, and does not migrate the store. A failure leaves no part of a backup.
    """
    if not (data_directory / FILE_NAME).exists():
        raise FlagpostError(f"there is no store in {data_directory}; name its directory with --data-dir")
    if backup_directory.exists() and (not backup_directory.is_dir() or any(backup_directory.iterdir())):
        raise FlagpostError(f"{backup_directory} exists and is not an empty directory; name a new one")
    try:
        backup_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".draft-", dir=backup_directory) as draft_name:
            draft_directory = Path(draft_name)
            copy_database(data_directory / FILE_NAME, draft_directory / FILE_NAME)
            # A bundle's files precede its row, so those that the snapshot names exist by now.
            copy_bundles(data_directory, draft_directory)
            if (draft_directory / BUNDLE_DIRECTORY).exists():
                (draft_directory / BUNDLE_DIRECTORY).rename(backup_directory / BUNDLE_DIRECTORY)
            (draft_directory / FILE_NAME).rename(backup_directory / FILE_NAME)
        flush_path(backup_directory)
    except (OSError, sqlite3.Error, FlagpostError) as error:
        raise FlagpostError(
            f"cannot back up {data_directory} to {backup_directory}: {describe_error(error)}"
        ) from error


def copy_database(source_path: Path, target_path: Path) -> None:
    """Writes a verified snapshot of the store at `source_path` to the new file `target_path`."""
    check_sqlite_version()
    target_path.touch(mode=0o600, exist_ok=False)
    with closing(sqlite3.connect(source_path, isolation_level=None)) as db:
        if not get_format_version(db):
            raise FlagpostError(f"{source_path} is empty")
        # It reads one snapshot, whereas SQLite's backup interface starts again after every write.
        db.execute("VACUUM INTO ?", (os.fspath(target_path.absolute()),))
    with closing(sqlite3.connect(target_path)) as db:
        if damage := find_damage(db):
            raise FlagpostError(damage)
    flush_path(target_path)


def copy_bundles(source_directory: Path, target_directory: Path) -> None:
    """Copies the bundles of `source_directory` to `target_directory`. Their names are their digests."""
    for source_path in (source_directory / BUNDLE_DIRECTORY).glob(_BUNDLE_PATTERN):
        (target_directory / BUNDLE_DIRECTORY).mkdir(mode=0o700, exist_ok=True)
        target_path = target_directory / BUNDLE_DIRECTORY / source_path.name
        shutil.copytree(source_path, target_path, dirs_exist_ok=True)
        for path in (target_path, *target_path.rglob("*")):
            path.chmod(0o700 if path.is_dir() else 0o600)
            flush_path(path)


def flush_path(path: Path) -> None:
    """Returns once the file or directory `path` is on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
