"""Erasure and retention, also across steps of the clock."""

import asyncio
import sqlite3
import time
from contextlib import closing

import pytest

from flagpost_stream.messages.message import hash_text
from flagpost_stream.messages.review import Deletion
from flagpost_stream.settings import Settings
from flagpost_stream.store import counters, maintenance
from flagpost_stream.store.clock import get_clock_step
from flagpost_stream.store.counters import DAY, HOUR
from flagpost_stream.store.erasure import erase_posts

YEAR = 366 * DAY


def run_maintenance(store, clock=None, seconds=0):
    """Runs retention now, and then every minute for `seconds` on `clock`."""
    settings = Settings()
    for index in range(seconds // 60 + 1):
        if index:
            clock.advance_time(60)
        while store.run_transaction(maintenance.run_retention_step, settings):
            pass


@pytest.mark.parametrize("is_label_first", [False, True])
def test_erasure_finds_author_that_only_label_names(store, is_label_first):
    steps = [lambda: store.add_item("a", "secret"), lambda: store.record_label("a", hate=True, author="kim")]
    for run_step in reversed(steps) if is_label_first else steps:
        run_step()
    store.run_transaction(erase_posts, None, "kim", "admin")
    assert "secret" not in store.dump_rows()


def test_erasure_reaches_authors_notes_and_hashes_of_decisions_and_parent_posts(store):
    store.add_item("a", "secret text", author="kimberly", site="forum")
    store.record_label("a", site="forum", hate=True, note="secret note")
    parents = [{"id": "a"}, {"author": "kimberly", "text": "secret other"}, {}]
    replies = [
        store.build_insertion(f"reply-{index}", site="forum", parent_post={"text": "secret text"} | parent)
        for index, parent in enumerate(parents)
    ]
    store.apply_events(*replies)
    store.add_item("unrelated", parent_post={"id": "a", "text": "public"})

    store.run_transaction(erase_posts, None, "kimberly", "admin")
    store.add_item("late", site="forum", parent_post={"id": "a", "text": "secret text"})
    dump = store.dump_rows()
    assert [value for value in ("secret", "kimberly", hash_text("secret text")) if value in dump] == []
    assert (store.count_open_items(), "public" in dump) == (5, True)


def test_erasure_on_one_site_spares_namesake_on_another(store):
    for site in ("forum", "blog"):
        store.add_item("a", author="kim", site=site)
    assert store.run_transaction(erase_posts, "a", None, "admin").items == 0
    assert store.run_transaction(erase_posts, None, "kim", "admin", "forum").items == 1
    assert store.get_item("a", "blog").status == "open"


def test_post_received_before_erasure_and_scored_after_it_is_not_stored(store):
    received_at = time.time()
    store.run_transaction(erase_posts, None, "kim", "admin")
    store.apply_events(store.build_insertion("a", author="kim")._replace(received_at=received_at))
    assert store.count_rows("items") == 0


def test_new_text_under_erased_id_is_queued_but_erased_text_is_not(store):
    store.add_item("a", "secret")
    store.run_transaction(erase_posts, "a", None, "admin")
    store.add_item("a", "secret")
    assert store.count_open_items() == 0
    store.add_item("a", "a new threat")
    assert store.list_open_post_ids() == ["a"]


def test_posts_are_queued_after_clock_steps_back(store, clock):
    store.add_item("a", "harmless")
    store.record_label("a", offensive=False)
    store.add_item("older")
    old_insertion = store.build_insertion("in-flight", author="kim")
    store.run_transaction(erase_posts, None, "kim", "admin")
    clock.step_wall_clock(-60)
    store.add_item("a", "a threat", category="threat")
    store.add_item("new", author="kim")
    store.apply_events(old_insertion)
    assert store.list_open_post_ids() == ["a", "older", "new"]


def test_erasure_under_clock_that_is_behind_covers_earlier_posts_only(store, clock):
    insertions = [
        store.build_insertion(post_id, "secret", author="kim") for post_id in ("edited", "in-flight")
    ]
    store.apply_events(insertions[0], store.build_insertion("edited", "other words", author="kim"))
    run_maintenance(store)
    clock.step_wall_clock(-YEAR)
    store.run_transaction(erase_posts, None, "kim", "admin")
    store.apply_events(*insertions, store.build_insertion("new", author="kim"))
    assert store.list_open_post_ids() == ["new"]


def test_erasure_succeeds_while_another_program_reads(store):
    store.add_item("a", "secret")
    wal_path = store.store.path.with_name("flagpost.db-wal")
    with closing(sqlite3.connect(store.store.path, isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM items").fetchall()
        assert store.run_transaction(erase_posts, "a", None, "admin").items == 1
        assert asyncio.run(store.store.truncate_wal()) is False
    asyncio.run(maintenance.maintain_store(store.store, Settings()))
    assert b"secret" not in wal_path.read_bytes() + store.store.path.read_bytes()


@pytest.mark.parametrize("step_seconds", [YEAR, -YEAR])
def test_retention_pauses_during_brief_clock_step(store, clock, caplog, step_seconds):
    def add_rows(name):
        store.add_item(f"open {name}")
        store.record_label(f"judged {name}", hate=True, text=name)

    add_rows("before")
    run_maintenance(store)
    clock.step_wall_clock(step_seconds)
    run_maintenance(store, clock, 120)
    add_rows("during")
    assert store.run_transaction(get_clock_step) == pytest.approx(step_seconds)
    assert caplog.text.count("retention is paused") == 1
    clock.step_wall_clock(-step_seconds)
    run_maintenance(store)
    assert store.run_transaction(get_clock_step) == 0
    assert (store.count_open_items(), len(store.list_exported_labels()), len(store.list_decisions())) == (
        2,
        2,
        2,
    )


def test_retention_resumes_after_long_downtime(store, clock):
    store.add_item("a")
    run_maintenance(store)
    clock.advance_time(8 * DAY)
    run_maintenance(store, clock, HOUR)
    assert store.get_item("a").status == "open"
    run_maintenance(store, clock, HOUR)
    assert store.get_item("a").status == "expired"


def test_deleted_post_judged_fine_goes_with_retention_of_posts(store):
    for post_id, is_offensive in [("fine", False), ("offensive", True), ("kept", False)]:
        store.add_item(post_id)
        store.record_label(post_id, offensive=is_offensive)
    store.apply_events(*(Deletion(post_id=post_id) for post_id in ("fine", "offensive", "late")))
    store.record_label("late", offensive=False, text="words of late")
    store.apply_retention(29)
    assert len(store.list_exported_labels()) == 4
    store.apply_retention(31)
    assert [label.post_id for label in store.list_exported_labels()] == ["offensive", "kept"]
    assert "words of fine" not in store.dump_rows()


def test_reversal_is_kept_as_long_as_decision_that_it_reverses(store):
    store.record_label("a", hate=True)
    store.record_label("a", offensive=False)
    store.apply_retention(31)
    assert store.list_outcomes() == [("a", "hate"), ("a", "fine")]


@pytest.mark.parametrize("limits", [{"queue_limit": 2}, {"elapsed_days": 8}])
def test_threats_and_reported_posts_outlast_other_items_and_expiry_is_counted(store, limits):
    store.add_item("threat", category="threat")
    store.add_report("reported")
    store.add_item("hate", category="hate")
    store.apply_retention(**limits)
    assert store.list_open_post_ids() == ["threat", "reported"]
    store.apply_retention(29)
    totals = store.run_transaction(counters.get_totals)
    assert [totals[f"expired.{name}"] for name in ("threat", "hate", "high")] == [1, 1, 1]
