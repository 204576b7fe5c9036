"""A trainer and a deployer on a real store, without a server."""

import asyncio
from contextlib import closing, contextmanager
from itertools import count

from support.store_fixture import StoreFixture
from support.training_labels import (
    TRAINING_TEMPLATES,
    fill_templates,
    generate_slang_labels,
    register_bundle_copy,
)

from flagpost_stream.learning.bundle_deployer import BundleDeployer
from flagpost_stream.learning.online_trainer import OnlineTrainer
from flagpost_stream.messages.label import Label
from flagpost_stream.settings import Settings
from flagpost_stream.store import labels, registry
from flagpost_stream.store.database import Store


class TrainerFixture(StoreFixture):
    def __init__(self, store, base_classifier, runner):
        super().__init__(store, base_classifier.bundle.manifest.categories)
        self.store, self.run_coroutine = store, runner.run
        self.settings = Settings(data_dir=store.path.parent, effort="fast")
        self._post_numbers = count()
        self.restart_trainer(base_classifier)

    @property
    def served_classifier(self):
        classifier, correction = self.trainer.served_model
        return classifier.with_correction(correction)

    def restart_trainer(self, base_classifier=None):
        self.trainer = OnlineTrainer(
            self.settings, self.store, base_classifier or self.trainer.base_classifier
        )
        self.deployer = BundleDeployer(self.trainer)

    def synchronize_correction(self):
        return self.run_coroutine(self.trainer.synchronize_with_store()).correction

    def label_word_offensive(self, word, **fields):
        for index, text in enumerate(fill_templates(TRAINING_TEMPLATES, word)):
            self.record_label(f"{word}-{index}", id=f"{word}-{index}", text=text, offensive=True, **fields)

    def import_labels(self, label_count):
        categories = self.trainer.base_classifier.bundle.manifest.categories

        def record_labels(db):
            for post in generate_slang_labels(label_count):
                post_id, is_offensive = (
                    f"imported-{next(self._post_numbers)}",
                    post.category_values["offensive"],
                )
                label = Label(post_id=post_id, text=post.text, offensive=is_offensive)
                labels.record_label(db, label, categories, "api")

        self.run_transaction(record_labels)

    def register_bundle(self, version, **manifest_changes):
        source_directory = self.trainer.base_classifier.bundle.directory
        return register_bundle_copy(self.settings.data_dir, version, source_directory, **manifest_changes)

    def promote_bundle(self, version, force=True):
        return self.run_coroutine(self.deployer.promote_bundle(version, force, "ada"))

    def roll_back_bundle(self):
        return self.run_coroutine(self.deployer.roll_back_bundle("ada"))

    def get_retrained_statuses(self):
        records = self.run_transaction(registry.list_bundles, 10)
        return {record.version: record.status for record in records if record.cause != "base"}


@contextmanager
def open_trainer_fixture(data_directory, base_classifier):
    with closing(Store(data_directory)) as store, asyncio.Runner() as runner:
        yield TrainerFixture(store, base_classifier, runner)
