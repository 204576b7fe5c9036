"""Opens a store that the last release of format 2 wrote, and compares it with what that release read."""

import json
import sqlite3
from compression import zstd
from contextlib import closing
from dataclasses import astuple
from pathlib import Path

import pytest
from support.store_fixture import CATEGORIES, StoreFixture, build_statistics

from flagpost import FlagpostError, Policy
from flagpost_stream.messages.flag import ScoredPost
from flagpost_stream.messages.label import Retraction, complete_category_values
from flagpost_stream.messages.message import hash_text
from flagpost_stream.store import (
    access,
    activity_log,
    counters,
    decisions,
    drifts,
    export,
    items,
    label_log,
    labels,
    policies,
    registry,
    retrain_requests,
    reviews,
    schema,
    score_samples,
)
from flagpost_stream.store.database import FILE_NAME, Store

FIXTURE_DIRECTORY = Path(__file__).parents[2] / "support" / "fixtures"
EXPECTED = json.loads(zstd.decompress((FIXTURE_DIRECTORY / "store_format_2_expected.json.zst").read_bytes()))
FORMAT_2_CATEGORIES = CATEGORIES[:2]

DOWNGRADE_TO_FORMAT_1 = """
DROP TRIGGER sketch_on_insert; DROP TRIGGER sketch_on_delete; DROP TRIGGER sketch_on_update;
DROP TABLE sketches; PRAGMA user_version = 1;
"""


def write_fixture_store(directory, setup_script=""):
    path = directory / FILE_NAME
    path.write_bytes(zstd.decompress((FIXTURE_DIRECTORY / "store_format_2.db.zst").read_bytes()))
    with closing(sqlite3.connect(path)) as db:
        db.executescript(setup_script)
    return path


def dump_database(path):
    with closing(sqlite3.connect(path)) as db:
        return list(db.iterdump())


def select_rows(db, statement):
    return [tuple(row) for row in db.execute(statement)]


@pytest.fixture(params=["", DOWNGRADE_TO_FORMAT_1], ids=["format 2", "format 1"])
def migrated(request, tmp_path):
    write_fixture_store(tmp_path, request.param)
    with closing(Store(tmp_path)) as database:
        yield StoreFixture(database, FORMAT_2_CATEGORIES)


def test_migrated_store_has_schema_of_new_store(migrated, store):
    for statement in (
        "SELECT type, name, tbl_name, sql FROM sqlite_master ORDER BY name",
        "PRAGMA user_version",
        "PRAGMA foreign_keys",
        "PRAGMA foreign_key_check",
        "PRAGMA integrity_check",
    ):
        assert migrated.run_transaction(select_rows, statement) == store.run_transaction(
            select_rows, statement
        )


def test_migration_keeps_queue(migrated):
    all_items = migrated.run_transaction(items.select_items, "ORDER BY id")
    assert [list(astuple(item))[: len(EXPECTED["items"][0])] for item in all_items] == EXPECTED["items"]
    assert all(ScoredPost(**item.parse_scored_post()).post["text"] == item.text for item in all_items)
    assert all(item.text_sha256 == hash_text(item.text) for item in all_items)
    assert migrated.list_open_post_ids() == EXPECTED["open_post_ids"]
    assert migrated.count_open_items() == sum(item.status == "open" for item in all_items)
    assert migrated.list_open_post_ids(search="clown") == ["open-hate", "open-raid-0"]
    assert [migrated.count_rows(table) for table in ("reports", "claims", "skips", "logins")] == [2, 1, 1, 2]
    assert migrated.claim_item(origin="report").report_reasons == ["rude"]


def test_migration_keeps_labels(migrated):
    lines = export.format_json_lines(migrated.list_exported_labels(), FORMAT_2_CATEGORIES).splitlines()
    records = [json.loads(line) for line in lines]
    for record in records:
        del record["categories"]
        assert [record.pop(name) for name in ("site", "community", "note")] == [None] * 3
    assert records == EXPECTED["export"]
    assert export.format_csv_header(FORMAT_2_CATEGORIES) == EXPECTED["export_csv_header"]

    history = migrated.run_transaction(reviews.list_reviews, 10**6, None, 100)
    assert [[*review[:3], *review[4:10]] for review in history] == [
        [*row[:-1], row[-1].replace("stands", "effective")] for row in EXPECTED["reviews"]
    ]
    assert [
        [
            label.seq,
            label.text,
            label.language,
            [label.category_values.get(category.name) for category in FORMAT_2_CATEGORIES],
            label.sampling_probability,
            label.is_sampled,
        ]
        for label in migrated.run_transaction(label_log.list_training_labels)
    ] == EXPECTED["training_labels"]
    matrix, _ = migrated.run_transaction(score_samples.get_labelled_scores, FORMAT_2_CATEGORIES, ["it"])
    assert matrix.scores.tolist() == [pytest.approx([0.7, 0.1])]


def test_old_fine_label_denies_new_categories_that_imply_offensive(migrated):
    (label,) = [
        label for label in migrated.run_transaction(label_log.list_training_labels) if label.language == "it"
    ]
    assert complete_category_values(label.category_values, CATEGORIES) == {
        category.name: False for category in CATEGORIES if category.name != "spam"
    }


def test_migration_keeps_decisions_and_outbox(migrated):
    all_decisions = migrated.list_decisions()
    assert [
        decision.model_dump(mode="json", include=set(EXPECTED["decisions"][0])) for decision in all_decisions
    ] == EXPECTED["decisions"]
    assert all(
        decision.categories.get("hate", False) == (decision.outcome == "hate") for decision in all_decisions
    )
    assert migrated.run_transaction(decisions.list_unpublished_decisions, 100) == all_decisions[5:]


def test_migrated_decisions_name_their_text_and_are_undone_when_it_changes(migrated):
    texts = {label.post_id: label.text for label in migrated.list_exported_labels()}
    last_decisions = {decision.post_id: decision for decision in migrated.list_decisions()}
    decision = last_decisions["raid-0"]
    assert decision.text_sha256 == hash_text(texts["raid-0"])
    migrated.add_item("raid-0", "another text")
    undone = migrated.list_decisions()[-1]
    assert (undone.outcome, undone.cause, undone.supersedes) == ("undone", "text_changed", decision.id)


def test_migration_keeps_policy_access_and_activity(migrated):
    assert [
        list(entry) for entry in migrated.run_transaction(activity_log.list_activity, 10**6, 100)
    ] == EXPECTED["activity"]
    policy = Policy(thresholds={"de": {"hate": 0.6}}, blocked=["free crypto"], allowed=["scunthorpe"])
    assert migrated.run_transaction(policies.get_or_create_policy, Policy()) == policies.NumberedPolicy(
        number=2, policy=policy
    )
    assert (
        migrated.run_transaction(access.authenticate_caller, "fp_fixture-ada", is_session=False).name == "ada"
    )
    assert (
        migrated.run_transaction(access.authenticate_caller, "fp_fixture-revoked", is_session=False) is None
    )
    assert migrated.run_transaction(access.create_owner_link) is None


def test_migration_keeps_counters_registry_and_drifts(migrated):
    migrated.apply_events(build_statistics(5, 5, worker="w"))
    assert migrated.run_transaction(counters.get_totals) == EXPECTED["counters"]
    assert [
        record.model_dump() for record in migrated.run_transaction(registry.list_bundles, 10)
    ] == EXPECTED["bundles"]
    assert [event.model_dump() for event in migrated.run_transaction(drifts.list_drifts, 10)] == EXPECTED[
        "drifts"
    ]
    assert migrated.run_transaction(retrain_requests.list_pending_causes) == ["drift"]


def test_migration_keeps_tombstones_and_pending_labels(migrated):
    for post_id in ("deleted", "erased", "not-arrived"):
        migrated.add_item(post_id)
    migrated.add_item("in-flight", author="eve", scored_at=1)
    migrated.record_label("retracted", id="label-not-arrived", offensive=True)
    assert [migrated.get_item(post_id) for post_id in ("deleted", "erased", "in-flight")] == [None] * 3
    assert migrated.get_item("not-arrived").status == "offensive"
    assert len(migrated.list_decisions()) == len(EXPECTED["decisions"])


def test_retraction_after_migration_bars_retrained_bundle(migrated):
    migrated.run_transaction(labels.retract_label, Retraction(retracts="label-with-text"), "api")
    assert migrated.run_transaction(registry.get_newest_bundle).status == "barred"


def test_ids_continue_after_migration(tmp_path):
    with closing(
        sqlite3.connect(write_fixture_store(tmp_path, "DELETE FROM decisions; DELETE FROM trail"))
    ) as db:
        last_ids = dict(db.execute("SELECT name, seq FROM sqlite_sequence"))
    last_ids["activity_log"] = last_ids.pop("trail")
    with closing(Store(tmp_path)) as database:
        store = StoreFixture(database)
        assert store.run_transaction(
            select_rows, "SELECT name, seq FROM sqlite_sequence WHERE seq ORDER BY name"
        ) == sorted(last_ids.items())
        store.add_item("new")
        store.record_label("new", hate=True)
        assert store.get_item("new").id == last_ids["items"] + 1
        assert store.list_exported_labels()[-1].seq == last_ids["labels"] + 1
        assert store.list_decisions()[-1].id == last_ids["decisions"] + 1


def test_failed_migration_leaves_store_unchanged(tmp_path):
    path = write_fixture_store(tmp_path, "ALTER TABLE drift_terms RENAME COLUMN term TO unexpected")
    expected_dump = dump_database(path)
    with pytest.raises(FlagpostError, match="cannot open the store"):
        Store(tmp_path)
    assert dump_database(path) == expected_dump


def test_store_of_newer_format_is_rejected(tmp_path):
    write_fixture_store(tmp_path, f"PRAGMA user_version = {schema.FORMAT_VERSION + 1}")
    with pytest.raises(FlagpostError, match="a newer release wrote it"):
        Store(tmp_path)


def test_new_base_bundle_becomes_live_and_retrained_bundle_stays_promotable(migrated):
    migrated.run_transaction(registry.register_base_bundle, "2028.0", "c" * 64)
    assert [record.status for record in migrated.run_transaction(registry.list_bundles, 10)] == [
        "live",
        "retired",
        "dropped",
    ]
    assert (
        migrated.run_transaction(registry.get_promotable_bundle, "2027.0+1", force=False).digest == "b" * 64
    )
