import sqlite3
import threading
import time
from compression import zstd
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from support.store_fixture import StoreFixture
from typer.testing import CliRunner

from flagpost import FlagpostError
from flagpost_stream.cli import app
from flagpost_stream.messages.review import Deletion
from flagpost_stream.store import access, metadata
from flagpost_stream.store.backup import create_backup
from flagpost_stream.store.database import FILE_NAME, Store, acquire_server_lock
from flagpost_stream.store.erasure import erase_posts
from flagpost_stream.store.restore import restore_backup

FORMAT_2_PATH = Path(__file__).parents[2] / "support" / "fixtures" / "store_format_2.db.zst"


@pytest.fixture
def data_directory(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def backup_directory(tmp_path):
    return tmp_path / "backup"


@contextmanager
def open_store(directory):
    with closing(Store(directory)) as database:
        yield StoreFixture(database)


def test_commands_copy_store_and_bundles_for_owner_only(store, data_directory, backup_directory, tmp_path):
    store.add_item("a")
    bundle_path = Path("bundles", "a" * 64, "manifest.json")
    (data_directory / bundle_path).parent.mkdir(parents=True)
    (data_directory / bundle_path).write_text("{}")
    new_directory = tmp_path / "new"
    for command, directory in [("backup", data_directory), ("restore", new_directory)]:
        result = CliRunner().invoke(app, [command, str(backup_directory), "--data-dir", str(directory)])
        assert result.exit_code == 0, result.exception

    with open_store(new_directory) as restored:
        restored.record_label("a", hate=True)
        assert restored.run_transaction(metadata.get_store_id) == store.run_transaction(metadata.get_store_id)
        assert restored.list_decisions()[0].id > (time.time() - 3600) * 1000
        assert (new_directory / bundle_path).read_text() == "{}"
        for directory in (backup_directory, new_directory):
            assert [path for path in (directory, *directory.rglob("*")) if path.stat().st_mode & 0o077] == []


def test_backup_finishes_while_writes_continue(store, data_directory, backup_directory):
    store.apply_events(*(store.build_insertion(f"old-{index}") for index in range(500)))
    should_stop = threading.Event()

    def write_until_stopped():
        while not should_stop.is_set():
            store.add_item(f"new-{time.monotonic_ns()}")

    writer = threading.Thread(target=write_until_stopped)
    writer.start()
    try:
        create_backup(data_directory, backup_directory)
    finally:
        should_stop.set()
        writer.join()
    with open_store(backup_directory) as backup:
        assert backup.count_open_items() == backup.count_rows("items") >= 500


@pytest.mark.parametrize("restored_outcome", ["fine", "hate"])
def test_decision_after_restore_has_highest_id(data_directory, backup_directory, clock, restored_outcome):
    with open_store(data_directory) as store:
        store.run_transaction(metadata.advance_sequences)
        store.add_item("a")
        store.record_label("a", offensive=False)
        create_backup(data_directory, backup_directory)
        store.record_label("a", offensive=True)
        lost_id = store.list_decisions()[-1].id
    clock.step_wall_clock(-60)
    restore_backup(backup_directory, data_directory)
    with open_store(data_directory) as store:
        store.record_label("a", offensive=restored_outcome == "hate", hate=restored_outcome == "hate")
        decision = store.list_decisions()[-1]
        assert (decision.id, decision.outcome) == (lost_id + 1, restored_outcome)


def test_restore_keeps_later_erasures_deletions_edits_and_revocations(data_directory, backup_directory):
    with open_store(data_directory) as store:
        store.add_item("by-author", "secret one", author="kimberly")
        store.add_item("by-id", "secret two", site="forum")
        store.add_item("deleted", "secret three")
        store.add_item("edited", "secret four")
        store.record_label("by-author", hate=True, note="secret note")
        store.run_transaction(erase_posts, None, "lee", "admin")
        store.add_item("after-erasure", author="lee")
        secrets = {
            name: store.run_transaction(access.create_token, name, "moderator", "admin")
            for name in ("ada", "bo")
        }
        create_backup(data_directory, backup_directory)
        in_flight_insertion = store.build_insertion("in-flight", "secret five", author="kimberly")
        store.run_transaction(erase_posts, None, "kimberly", "admin")
        store.run_transaction(erase_posts, "by-id", None, "admin", "forum")
        store.apply_events(Deletion(post_id="deleted"), store.build_insertion("edited", "new text"))
        store.run_transaction(access.revoke_token, "bo", "admin")
        later_insertion = store.build_insertion("later", author="kimberly")

    assert restore_backup(backup_directory, data_directory) is None
    assert b"secret" not in b"".join(path.read_bytes() for path in data_directory.iterdir())
    with open_store(data_directory) as store:
        store.apply_events(in_flight_insertion, later_insertion)
        assert store.list_open_post_ids() == ["edited", "after-erasure", "later"]
        callers = [
            store.run_transaction(access.authenticate_caller, secret, is_session=False)
            for secret in secrets.values()
        ]
        assert [caller and caller.name for caller in callers] == ["ada", None]


def test_restore_over_damaged_store_moves_it_aside(data_directory, backup_directory):
    with open_store(data_directory) as store:
        store.add_item("a")
    create_backup(data_directory, backup_directory)
    (data_directory / FILE_NAME).write_bytes(b"damaged" * 1000)
    assert restore_backup(backup_directory, data_directory).read_bytes() == b"damaged" * 1000
    with open_store(data_directory) as store:
        assert store.list_open_post_ids() == ["a"]


def test_backup_keeps_format_of_older_store_and_restore_migrates_it(data_directory, backup_directory):
    data_directory.mkdir()
    (data_directory / FILE_NAME).write_bytes(zstd.decompress(FORMAT_2_PATH.read_bytes()))
    create_backup(data_directory, backup_directory)
    for directory in (data_directory, backup_directory):
        with closing(sqlite3.connect(directory / FILE_NAME)) as db:
            assert db.execute("PRAGMA user_version").fetchone() == (2,)
    restore_backup(backup_directory / FILE_NAME, data_directory)
    with open_store(data_directory) as store:
        assert "open-hate" in store.list_open_post_ids()


def test_refused_backup_or_restore_changes_nothing(store, data_directory, backup_directory, tmp_path):
    create_backup(data_directory, backup_directory)
    store.add_item("a")
    with pytest.raises(FlagpostError, match="not an empty directory"):
        create_backup(data_directory, backup_directory)
    with pytest.raises(FlagpostError, match="there is no store"):
        create_backup(tmp_path / "missing", tmp_path / "other")
    with acquire_server_lock(store.store), pytest.raises(FlagpostError, match="`flagpost serve` is using"):
        restore_backup(backup_directory, data_directory)
    content = (backup_directory / FILE_NAME).read_bytes()
    for damaged_content in (b"", b"not a database" * 100, content[: len(content) // 2]):
        (backup_directory / FILE_NAME).write_bytes(damaged_content)
        with pytest.raises(FlagpostError, match="cannot restore"):
            restore_backup(backup_directory, data_directory)
    assert store.list_open_post_ids() == ["a"]
    assert not list(data_directory.glob(".restore-*"))
