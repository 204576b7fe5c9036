"""A damaged or missing store is reported in one line, and is never replaced silently."""

import asyncio
import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from flagpost import FlagpostError
from flagpost_stream.settings import Settings
from flagpost_stream.store.database import FILE_NAME, Store
from flagpost_stream.store.errors import StoreError
from flagpost_stream.store.maintenance import maintain_store


def zero_page(path):
    with closing(sqlite3.connect(path)) as db:
        (page_number,) = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'tokens'").fetchone()
    with path.open("r+b") as file:
        file.seek((page_number - 1) * 4096)
        file.write(bytes(4096))


@pytest.mark.parametrize(
    ("damage_store", "expected_cause"),
    [
        (zero_page, "damaged"),
        (lambda path: os.truncate(path, 0), "empty"),
        (lambda path: shutil.rmtree(path.parent), "removed"),
    ],
)
def test_damage_while_open_fails_maintenance_and_writes(store, damage_store, expected_cause):
    damage_store(store.store.path)
    with pytest.raises(StoreError, match=f"^the store .* the file (is|was) {expected_cause}.*backup$"):
        asyncio.run(maintain_store(store.store, Settings()))
    with pytest.raises(StoreError, match=expected_cause):
        store.record_label("a", hate=True)


def test_empty_file_is_not_taken_for_new_store(tmp_path):
    (tmp_path / FILE_NAME).touch()
    with pytest.raises(FlagpostError, match="the file is empty; restore a backup"):
        Store(tmp_path)
    assert (tmp_path / FILE_NAME).stat().st_size == 0


def test_old_sqlite_is_refused_with_version_needed(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 26, 0))
    with pytest.raises(FlagpostError, match=r"needs SQLite 3\.35 or later"):
        Store(tmp_path)


def test_opening_store_restricts_its_permissions(tmp_path):
    Store(tmp_path).close()
    (tmp_path / FILE_NAME).chmod(0o644)
    with closing(Store(tmp_path)):
        assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}
