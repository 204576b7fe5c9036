"""The trainer, the deployer and the schedule on a real store."""

import time

import pytest
from support.harness import INSULT
from support.store_fixture import build_statistics
from support.trainer_fixture import open_trainer_fixture
from support.training_labels import HELD_OUT_TEMPLATES, TRAINING_TEMPLATES, fill_templates

from flagpost_stream.learning.correction_file import load_correction
from flagpost_stream.learning.online_trainer import record_drifts_with_terms
from flagpost_stream.learning.schedule import find_due_cause
from flagpost_stream.messages.label import Retraction
from flagpost_stream.messages.review import ScoreSample
from flagpost_stream.store import drifts, erasure, label_log, labels, retention
from flagpost_stream.store.counters import DAY
from flagpost_stream.store.errors import ConflictError, NotFoundError

FLAG_RATE_DRIFT = drifts.Drift("en", "flag_rate", 0.1, 0.3)


def retract_labels(training):
    for index in range(len(TRAINING_TEMPLATES)):
        training.run_transaction(labels.retract_label, Retraction(retracts=f"quimple-{index}"), "ada")


def erase_author(training):
    training.run_transaction(erasure.erase_posts, None, "author", "ada")


def discard_moderator(training):
    assert training.run_transaction(labels.discard_labels, "mallory", "ada") == len(TRAINING_TEMPLATES)


def expire_labels(training):
    training.run_transaction(retention.apply_retention, training.settings, time.time() + 400 * DAY)


def classify_held_out(training, word):
    return training.served_classifier.classify(fill_templates(HELD_OUT_TEMPLATES, word)).flagged


@pytest.mark.parametrize("remove_labels", [retract_labels, erase_author, discard_moderator])
def test_removed_labels_have_no_effect_on_correction(training, base_classifier, tmp_path, remove_labels):
    training.label_word_offensive("zorblat")
    training.synchronize_correction()
    training.label_word_offensive("quimple", author="author", moderator="mallory")
    training.label_word_offensive("flarnish")
    training.synchronize_correction()
    assert classify_held_out(training, "quimple").all()
    remove_labels(training)
    with open_trainer_fixture(tmp_path / "control", base_classifier) as control:
        control.label_word_offensive("zorblat")
        control.label_word_offensive("flarnish")
        expected = control.synchronize_correction()
    assert training.synchronize_correction() == expected == load_correction(tmp_path, base_classifier.digest)
    assert not classify_held_out(training, "quimple").any()


def test_changed_and_late_labels_give_same_correction_as_restart(training):
    training.record_label("late", offensive=True)
    training.label_word_offensive("zorblat")
    first = training.synchronize_correction()
    training.add_item("late", "what a quimple")
    second = training.synchronize_correction()
    training.record_label("zorblat-3", offensive=False)
    third = training.synchronize_correction()
    assert first != second != third
    training.restart_trainer()
    assert training.trainer.served_model.correction == third == training.synchronize_correction()


def test_raid_resolved_by_one_review_is_one_training_label(training):
    for index in range(30):
        training.add_item(f"copy-{index}", "go away zorblat, nobody wants you here")
    training.resolve_claim(training.claim_item(), "offensive")
    training.synchronize_correction()
    assert (len(training.list_exported_labels()), training.trainer.learned_count) == (30, 1)


def test_only_latest_labels_are_learned_and_restart_agrees(training, monkeypatch):
    monkeypatch.setattr(label_log, "MAX_TRAINING_LABELS", 20)
    monkeypatch.setattr(label_log, "EVICTION_BATCH_SIZE", 10)
    for _ in range(7):
        training.import_labels(6)
        correction = training.synchronize_correction()
    assert training.trainer.learned_count == 22
    training.restart_trainer()
    assert training.synchronize_correction() == correction


def test_promotion_and_rollback_return_bundle_with_its_own_correction(training, base_classifier):
    training.label_word_offensive("zorblat")
    base_correction = training.synchronize_correction()
    training.register_bundle("next")
    with pytest.raises(ConflictError, match="has not passed the gate"):
        training.promote_bundle("next", force=False)
    record, (classifier, correction) = training.promote_bundle("next")
    assert (record.status, classifier.version, correction.bundle) == ("live", "next", record.digest)
    assert classify_held_out(training, "zorblat").all()
    assert training.roll_back_bundle().served_model == (base_classifier, base_correction)
    with pytest.raises(ConflictError, match="no earlier model"):
        training.roll_back_bundle()


@pytest.mark.parametrize("remove_labels", [retract_labels, erase_author, expire_labels])
def test_bundle_trained_on_removed_label_is_barred_deleted_and_retrained(
    training, base_classifier, remove_labels
):
    training.label_word_offensive("quimple", author="author")
    bundle_directory = training.register_bundle("next")
    training.promote_bundle("next")
    remove_labels(training)
    training.synchronize_correction()
    assert training.served_classifier.version == base_classifier.version
    assert training.get_retrained_statuses() == {"next": "barred"}
    assert not bundle_directory.exists()
    with pytest.raises(ConflictError, match="since been removed"):
        training.promote_bundle("next")
    training.import_labels(400)
    assert training.run_transaction(find_due_cause, 24) == "removal"


def test_removing_label_after_cutoff_leaves_bundle_live(training):
    training.label_word_offensive("zorblat")
    training.register_bundle("next")
    training.promote_bundle("next")
    training.label_word_offensive("quimple")
    retract_labels(training)
    assert training.get_retrained_statuses() == {"next": "live"}


def test_bundle_damaged_while_live_is_served_until_restart(training, base_classifier):
    bundle_directory = training.register_bundle("next")
    training.promote_bundle("next")
    for file_name in base_classifier.bundle.manifest.files:
        (bundle_directory / file_name).write_bytes(b"damaged")
    assert training.served_classifier.classify([INSULT])[0].flagged
    training.restart_trainer()
    training.synchronize_correction()
    assert training.served_classifier.version == base_classifier.version
    assert training.get_retrained_statuses() == {"next": "failed"}


def test_new_base_relearns_labels_and_keeps_retrained_bundles_promotable(
    tmp_path, toy_classifier, base_classifier
):
    with open_trainer_fixture(tmp_path, toy_classifier) as training:
        training.label_word_offensive("quimple")
        retrained = {"base": toy_classifier.digest, "labels": 10, "cutoff": 10}
        training.register_bundle("old-live", retrained=retrained)
        assert training.promote_bundle("old-live").served_model.correction
        training.register_bundle("old-waiting", retrained=retrained)

        training.restart_trainer(base_classifier)
        assert training.trainer.served_model == (base_classifier, None)
        assert training.synchronize_correction().bundle == base_classifier.digest
        assert classify_held_out(training, "quimple").all()
        assert training.run_coroutine(training.deployer.run_step()).classifier is base_classifier
        assert training.get_retrained_statuses() == {"old-live": "retired", "old-waiting": "rejected"}

        record, (classifier, correction) = training.promote_bundle("old-live", force=False)
        assert (classifier.categories, correction.bundle) == (toy_classifier.categories, record.digest)
        assert training.served_classifier.classify([INSULT]).category_names == toy_classifier.categories
        for file_name in classifier.bundle.manifest.files:
            assert training.run_coroutine(
                training.trainer.find_bundle_file(record.digest, file_name)
            ).is_file()
        assert training.roll_back_bundle().served_model.classifier is base_classifier


@pytest.mark.parametrize("file_name", ["unlisted.txt", "../../outside.txt", "{data_dir}/outside.txt", ""])
def test_file_that_manifest_does_not_list_is_not_found(training, file_name):
    bundle_directory = training.register_bundle("next")
    (bundle_directory / "unlisted.txt").touch()
    (training.settings.data_dir / "outside.txt").touch()
    file_name = file_name.format(data_dir=training.settings.data_dir)
    with pytest.raises(NotFoundError):
        training.run_coroutine(training.trainer.find_bundle_file(bundle_directory.name, file_name))


def test_retrain_is_due_on_schedule_and_400_labels_after_drift(training, base_classifier):
    training.deployer.can_retrain = True
    with pytest.raises(ConflictError, match="at least 400 labels"):
        training.run_coroutine(training.deployer.request_retrain("ada"))
    training.import_labels(400)
    assert [training.run_transaction(find_due_cause, hours) for hours in (24, 1e-9)] == [None, "schedule"]
    training.run_transaction(record_drifts_with_terms, [FLAG_RATE_DRIFT], base_classifier)
    assert training.run_transaction(find_due_cause, 24) is None
    training.import_labels(400)
    assert [training.run_transaction(find_due_cause, hours) for hours in (24, 0)] == ["drift", None]


def test_drift_lists_rising_terms_until_their_posts_are_erased(training, base_classifier):
    for index in range(40):
        text = f"the {'zorblat' if index > 25 else 'weather'} again"
        training.add_item(f"post-{index}", text, author=str(index))
    training.run_transaction(record_drifts_with_terms, [FLAG_RATE_DRIFT], base_classifier)
    assert training.run_transaction(drifts.list_drifts, 1)[0].terms == ["zorblat"]
    training.run_transaction(erasure.erase_posts, None, "30", "ada")
    assert training.run_transaction(drifts.list_drifts, 1)[0].terms == []


def test_only_samples_of_live_bundle_are_monitored(training, base_classifier):
    def monitor_flag_rate_change(digest):
        for score in (0.0, 0.999):
            scores = (score,) * len(base_classifier.categories)
            sample = ScoreSample(
                language="en", scores=scores, uncorrected_scores=scores, unknown_word_share=0
            )
            statistics = build_statistics(
                200, 0, bundle=digest, categories=base_classifier.categories, samples=[sample] * 200
            )
            training.run_coroutine(training.trainer.monitor_feed([statistics]))
        return [drift.signal for drift in training.run_transaction(drifts.list_drifts, 10)]

    assert monitor_flag_rate_change("0" * 64) == []
    assert monitor_flag_rate_change(base_classifier.digest) == ["flag_rate"]
