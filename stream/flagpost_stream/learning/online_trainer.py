"""Synchronises the live bundle's learner with the label log and the registry."""

import asyncio
import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from flagpost import BundleError, Classifier, Correction
from flagpost.bundle import MANIFEST_FILE
from flagpost_stream.learning.bundle_store import REGISTRY_DIRECTORY, BundleStore
from flagpost_stream.learning.correction_file import load_correction, save_correction
from flagpost_stream.learning.drift import FeedMonitor, find_rising_terms
from flagpost_stream.learning.examples import FeatureCache
from flagpost_stream.learning.learner import LearnerProgress
from flagpost_stream.learning.learner_state import LearnerState
from flagpost_stream.learning.retraining import MIN_RETRAIN_LABELS
from flagpost_stream.messages.review import WorkerStatistics
from flagpost_stream.settings import Settings
from flagpost_stream.store import label_log, registry
from flagpost_stream.store.database import Db, Store
from flagpost_stream.store.drifts import Drift, list_recent_texts, record_drift
from flagpost_stream.store.errors import NotFoundError
from flagpost_stream.store.registry import BundleRecord

SYNCHRONIZE_INTERVAL_SECONDS = 0.5
"""The minimum between synchronizations, because every worker must load each new correction."""

_STOP_WORD_FREQUENCY = 700_000
"""Occurrences per billion words. Words at least this frequent are not reported as rising terms."""
_RECENT_POST_COUNT = 100
_EARLIER_POST_COUNT = 400

logger = logging.getLogger(__name__)


class ServedModel(NamedTuple):
    """The live bundle's classifier, with no policy or correction applied, and the correction for it."""

    classifier: Classifier
    correction: Correction | None


class OnlineTrainer:
    """Registers `base_classifier`, which has no policy, and trains the live bundle's learner."""

    def __init__(self, settings: Settings, store: Store, base_classifier: Classifier) -> None:
        self.settings, self.store, self.base_classifier = settings, store, base_classifier
        self.bundle_store = BundleStore(settings.data_dir / REGISTRY_DIRECTORY, settings)
        self._base_cache = FeatureCache(base_classifier)
        self._lock = asyncio.Lock()
        self._log_version: int | None = None
        self._is_first_build = True
        store.run_transaction(registry.register_base_bundle, base_classifier.version, base_classifier.digest)
        self.learner_state = self._load_live_state()
        classifier = self.learner_state.classifier
        self._feed_monitor = FeedMonitor(classifier)
        saved_correction = load_correction(settings.data_dir, classifier.digest) if settings.learn else None
        self.served_model = ServedModel(classifier, saved_correction)
        self.bundle_store.prune_bundles(store.run_transaction(registry.prune_bundles))
        self.bundle_store.delete_drafts()

    @property
    def learned_count(self) -> int:
        return self.learner_state.learned_count

    def get_progress(self) -> list[LearnerProgress]:
        return self.learner_state.learner.get_progress()

    def load_state(self, record: BundleRecord) -> LearnerState:
        """Returns an untrained state for the bundle of `record`. Raises `BundleError` if it is damaged."""
        if record.cause == "base":
            return LearnerState(self._base_cache)
        classifier = self.bundle_store.load_classifier(record.digest or "")
        return LearnerState(self._base_cache, classifier, record.cutoff)

    async def synchronize_with_store(self, promoted_state: LearnerState | None = None) -> ServedModel:
        """Applies the changes in the label log and the registry, and returns the model to serve.

        `promoted_state` avoids loading a bundle again that the caller has just loaded and promoted.
        """
        async with self._lock:
            state = await self._resolve_live_state(promoted_state)
            is_new_bundle = state is not self.learner_state
            log_version, labels, is_complete = await self.store.read(
                label_log.get_log_update,
                None if is_new_bundle else self._log_version,
                state.last_seq,
                state.learned_count,
            )
            if not (labels or is_complete):
                return self.served_model
            drifts = await (state.replace_labels if is_complete else state.append_labels)(labels)
            correction = (
                await asyncio.to_thread(state.learner.export_correction) if self.settings.learn else None
            )
            await asyncio.to_thread(save_correction, self.settings.data_dir, correction)
            # The first build for a bundle detects again the drifts that were recorded when they occurred.
            new_drifts = [] if self._is_first_build or is_new_bundle else drifts
            if is_new_bundle:
                self._feed_monitor = FeedMonitor(state.classifier)
            self.learner_state, self._log_version, self._is_first_build = state, log_version, False
            self.served_model = ServedModel(state.classifier, correction)
            await self._report_drifts(new_drifts)
            if is_complete:
                await self.prune_bundles()
            return self.served_model

    async def monitor_feed(self, statistics: Sequence[WorkerStatistics]) -> None:
        """Records the drifts in the score samples of the workers that use the live bundle."""
        digest = self.learner_state.classifier.digest
        samples = [sample for message in statistics if message.bundle == digest for sample in message.samples]
        await self._report_drifts(self._feed_monitor.observe_samples(samples))

    async def prune_bundles(self) -> None:
        """Deletes the files of the bundles that the registry no longer retains."""
        retained_digests = await self.store.write(registry.prune_bundles)
        await asyncio.to_thread(self.bundle_store.prune_bundles, retained_digests)

    async def find_bundle_file(self, digest: str, file_name: str) -> Path:
        """Returns the path of a usable bundle's manifest, or of a file that the manifest lists."""
        record = await self.store.read(registry.get_bundle_by_digest, digest)
        is_base = record.cause == "base"
        directory = self.base_classifier.bundle.directory if is_base else self.bundle_store.get_path(digest)
        if not await asyncio.to_thread(_is_bundle_file, directory, file_name):
            raise NotFoundError("the bundle has no such file")
        return directory / file_name

    async def _resolve_live_state(self, promoted_state: LearnerState | None) -> LearnerState:
        record = await self.store.read(registry.get_bundle_by_status, "live")
        for state in (self.learner_state, promoted_state):
            if record and state and record.digest == state.classifier.digest:
                return state
        return await asyncio.to_thread(self._load_live_state)

    def _load_live_state(self) -> LearnerState:
        """Marks each damaged live bundle as failed and falls back to the previous one, down to the base."""
        while True:
            record = self.store.run_transaction(registry.ensure_live_bundle)
            try:
                return self.load_state(record)
            except BundleError as error:
                logger.warning("%s", error)
                self.store.run_transaction(registry.update_bundle_status, record, "failed", str(error))

    async def _report_drifts(self, drifts: Sequence[Drift]) -> None:
        for drift in drifts:
            logger.warning("drift in %s: %s went from %.3f to %.3f", *drift)
        if drifts:
            await self.store.write(record_drifts_with_terms, drifts, self.base_classifier)


def record_drifts_with_terms(db: Db, drifts: Sequence[Drift], classifier: Classifier) -> None:
    """Stores each drift with its rising terms, in one transaction so that no erasure comes between."""
    word_frequencies = classifier.vocabulary.known
    for drift in drifts:
        posts = [
            [
                token
                for token in classifier.tokens(text)
                if word_frequencies.get(token, 0) < _STOP_WORD_FREQUENCY
            ]
            for text in list_recent_texts(db, drift, _RECENT_POST_COUNT + _EARLIER_POST_COUNT)
        ]
        recent_count = min(_RECENT_POST_COUNT, len(posts) // 2)
        record_drift(
            db, drift, find_rising_terms(posts[recent_count:], posts[:recent_count]), MIN_RETRAIN_LABELS
        )


def _is_bundle_file(directory: Path, file_name: str) -> bool:
    with suppress(OSError, ValueError, KeyError):
        listed_names = json.loads((directory / MANIFEST_FILE).read_bytes())["files"]
        path = directory / file_name
        is_inside = ".." not in path.relative_to(directory).parts
        return file_name in (MANIFEST_FILE, *listed_names) and is_inside and path.is_file()
    return False
