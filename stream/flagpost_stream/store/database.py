"""The SQLite database, with one writer thread and several reader threads."""

import asyncio
import fcntl
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Concatenate

from flagpost.errors import FlagpostError
from flagpost_stream.errors import describe_error
from flagpost_stream.store.errors import StoreError
from flagpost_stream.store.schema import check_sqlite_version, migrate_schema

Db = sqlite3.Connection
type Operation[**P, T] = Callable[Concatenate[Db, P], T]

FILE_NAME = "flagpost.db"
FILE_NAMES = (FILE_NAME, f"{FILE_NAME}-wal", f"{FILE_NAME}-shm")

_BUSY_TIMEOUT_SECONDS = 10
_CHECKPOINT_TIMEOUT_SECONDS = 0.1
"""A checkpoint that waits for a reader delays every write."""
_MAX_INTEGRITY_CHECK_SHARE = 0.005
"""The share of the time that may be spent reading the whole store for damaged pages."""


class ChangeEvent:
    """Fires once, when the next write has committed."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def notify_waiters(self) -> None:
        self._event.set()

    async def wait(self, timeout: float) -> None:
        """Returns after the change, or after `timeout` seconds."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._event.wait()


class Store:
    """Opens, creates or migrates the database in `directory`, and runs operations as transactions."""

    def __init__(self, directory: Path) -> None:
        self.path = directory / FILE_NAME
        self.next_change = ChangeEvent()
        """Fired and replaced by the next `write`. Get it before reading, or a change may be missed."""
        self._thread_state = threading.local()
        self._connections: list[Db] = []
        self._writer = ThreadPoolExecutor(1, "store-writer")
        self._readers = ThreadPoolExecutor(4, "store-reader")
        self._damage: str | None = None
        self._next_integrity_check = 0.0
        self._integrity_connection: Db | None = None
        # An earlier process may have stopped before it could truncate the log.
        self._is_truncation_pending = True
        try:
            check_sqlite_version()
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            with acquire_migration_lock(directory):
                if not self.path.exists():
                    _create_database(self.path)
                self._inode = self.path.stat().st_ino
                if cause := self._find_file_error():
                    raise FlagpostError(f"{cause}; restore a backup, or remove the file for a new store")
                _restrict_permissions(directory)
                migrate_schema(self.get_connection())
        except (OSError, sqlite3.Error, FlagpostError) as error:
            self.close()
            raise FlagpostError(f"cannot open the store {self.path}: {describe_error(error)}") from error

    def get_connection(self) -> Db:
        """Returns the calling thread's connection, and opens it on first use."""
        db: Db | None = getattr(self._thread_state, "db", None)
        if db is None:
            db = sqlite3.connect(
                self.path, timeout=_BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
            )
            self._connections.append(db)
            db.row_factory = sqlite3.Row
            db.create_function("casefold", 1, str.casefold, deterministic=True)
            db.executescript(
                "PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON;"
                "PRAGMA temp_store = MEMORY; PRAGMA cache_size = -32000; PRAGMA journal_size_limit = 67108864"
            )
            self._thread_state.db = db
        return db

    def run_transaction[**P, T](self, operation: Operation[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Runs `operation` in a write transaction on the calling thread. It is durable on return."""
        return self._run_transaction("BEGIN IMMEDIATE", lambda db: operation(db, *args, **kwargs))

    async def write[**P, T](self, operation: Operation[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Runs `operation` in a write transaction on the writer thread, and then fires `next_change`."""
        call = partial(self.run_transaction, operation, *args, **kwargs)
        result = await asyncio.get_running_loop().run_in_executor(self._writer, call)
        change, self.next_change = self.next_change, ChangeEvent()
        change.notify_waiters()
        return result

    async def read[**P, T](self, operation: Operation[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Runs `operation` on a snapshot, on a reader thread. It never waits for the writer."""
        call = partial(self._run_transaction, "BEGIN", lambda db: operation(db, *args, **kwargs))
        return await asyncio.get_running_loop().run_in_executor(self._readers, call)

    async def truncate_wal(self) -> bool:
        """Empties the write-ahead log, which still holds the pages of deleted rows.

        Returns False if a reader prevents it. `finish_wal_truncation` then tries again.
        """

        def run_checkpoint() -> bool:
            with (
                self._translate_errors(),
                closing(sqlite3.connect(self.path, timeout=_CHECKPOINT_TIMEOUT_SECONDS)) as db,
            ):
                self._is_truncation_pending = bool(
                    db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
                )
            return not self._is_truncation_pending

        return await asyncio.get_running_loop().run_in_executor(self._writer, run_checkpoint)

    async def finish_wal_truncation(self) -> None:
        """Repeats the last `truncate_wal` if a reader prevented it."""
        if self._is_truncation_pending:
            await self.truncate_wal()

    def check_files(self) -> None:
        """Raises `StoreError` if the file was removed, replaced or emptied, or has been found damaged."""
        if cause := self._find_file_error() or self._damage:
            raise StoreError(f"the store {self.path} cannot be used: {cause}; stop, and restore a backup")

    async def check_health(self) -> None:
        """Runs `check_files` and, as often as the store's size allows, looks for damaged pages."""

        def run_integrity_check() -> None:
            start_time = time.monotonic()
            # A new connection has no cached pages, which would hide the damage.
            with self._translate_errors(), closing(sqlite3.connect(self.path, check_same_thread=False)) as db:
                self._integrity_connection = db
                self._damage = self._damage or find_damage(db)
            duration = time.monotonic() - start_time
            self._next_integrity_check = start_time + duration / _MAX_INTEGRITY_CHECK_SHARE

        if time.monotonic() >= self._next_integrity_check:
            await asyncio.get_running_loop().run_in_executor(self._readers, run_integrity_check)
        self.check_files()

    def close(self) -> None:
        if self._integrity_connection:
            # It raises if the check has finished.
            with suppress(sqlite3.ProgrammingError):
                self._integrity_connection.interrupt()
        self._writer.shutdown()
        self._readers.shutdown()
        for db in self._connections:
            db.close()

    def _find_file_error(self) -> str | None:
        try:
            file_status = self.path.stat()
        except FileNotFoundError:
            return "the file was removed"
        except OSError as error:
            return describe_error(error)
        if file_status.st_ino != self._inode:
            return "the file was replaced"
        return None if file_status.st_size else "the file is empty"

    def _run_transaction[T](self, begin_statement: str, operation: Callable[[Db], T]) -> T:
        with self._translate_errors(), self.get_connection() as db:
            db.execute(begin_statement)
            return operation(db)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Checks the files first, and raises `StoreError` for the SQLite errors that are not the caller's."""
        self.check_files()
        try:
            yield
        except sqlite3.DatabaseError as error:
            primary_code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF
            if primary_code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                self._damage = f"the file is damaged ({error})"
                self.check_files()
            # SQLITE_ERROR means an invalid statement, which no retry resolves.
            if primary_code == sqlite3.SQLITE_ERROR or not isinstance(error, sqlite3.OperationalError):
                raise
            raise StoreError(f"the store failed: {error}") from error


def find_damage(db: Db) -> str | None:
    """Reads every page of `db`, and describes the first damage in one line. Returns None if there is none."""
    (result,) = db.execute("PRAGMA quick_check(1)").fetchone()
    return None if result == "ok" else f"the file is damaged ({result.splitlines()[-1]})"


@contextmanager
def acquire_server_lock(store: Store | Path) -> Iterator[None]:
    """Excludes other servers from `store`, or from that data directory, until the block or process ends."""
    directory = store.path.parent if isinstance(store, Store) else store
    try:
        with _acquire_file_lock(directory / "serve.lock", fcntl.LOCK_EX | fcntl.LOCK_NB):
            yield
    except BlockingIOError as error:
        raise FlagpostError(f"another `flagpost serve` is using {directory}") from error


@contextmanager
def acquire_migration_lock(directory: Path) -> Iterator[None]:
    """Keeps other processes from opening the store in `directory`."""
    with _acquire_file_lock(directory / "migrate.lock", fcntl.LOCK_EX):
        yield


def _create_database(path: Path) -> None:
    """Creates a store at `path` atomically, so that an empty file there always means damage."""
    temporary_path = path.with_suffix(".new")
    for name in FILE_NAMES:
        path.with_name(name).unlink(missing_ok=True)
    temporary_path.unlink(missing_ok=True)
    temporary_path.touch(mode=0o600)
    with closing(sqlite3.connect(temporary_path, isolation_level=None)) as db:
        migrate_schema(db)
    temporary_path.rename(path)


def _restrict_permissions(directory: Path) -> None:
    """Removes other accounts' access to the store's files, as far as this account owns them."""
    for name in FILE_NAMES:
        with suppress(FileNotFoundError, PermissionError):
            (directory / name).chmod(0o600)


@contextmanager
def _acquire_file_lock(path: Path, mode: int) -> Iterator[None]:
    descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
    try:
        fcntl.flock(descriptor, mode)
        yield
    finally:
        os.close(descriptor)
