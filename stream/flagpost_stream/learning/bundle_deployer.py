"""Runs due retrains and the gate, and changes the live bundle."""

import asyncio
import logging
import time
from collections.abc import Sequence
from typing import NamedTuple

from flagpost import BundleError, FlagpostError
from flagpost.bundle import Bundle
from flagpost_stream.errors import UnavailableError, describe_error, retry_while_unavailable
from flagpost_stream.learning import gate, retraining, schedule
from flagpost_stream.learning.online_trainer import OnlineTrainer, ServedModel
from flagpost_stream.store import label_log, policies, registry, retrain_requests
from flagpost_stream.store.counters import DAY
from flagpost_stream.store.database import Db
from flagpost_stream.store.errors import ConflictError
from flagpost_stream.store.label_log import LabelledPost
from flagpost_stream.store.registry import BundleRecord, BundleStatus
from flagpost_stream.store.retrain_requests import RetrainCause

POLL_INTERVAL_SECONDS = 1

_MAX_LABEL_AGE_SHARE = 0.9
"""Of `keep_labels_days`. A retrain excludes older labels, because their expiry would soon bar its bundle."""

logger = logging.getLogger(__name__)


class Deployment(NamedTuple):
    entry: BundleRecord
    served_model: ServedModel


class _GateDelay(NamedTuple):
    """The gate tests `bundle_id` again once `label_count` labels follow `last_seq`."""

    bundle_id: int
    last_seq: int
    label_count: int


class BundleDeployer:
    def __init__(self, trainer: OnlineTrainer) -> None:
        self._trainer, self._store, self._settings = trainer, trainer.store, trainer.settings
        self.can_retrain = retraining.is_retraining_available()
        self._gate_delay: _GateDelay | None = None

    async def run_step(self) -> ServedModel:
        """Runs a retrain if one is due, then the gate if it is due, and returns the model to serve."""
        if self.can_retrain and (
            cause := await self._store.read(schedule.find_due_cause, self._settings.retrain_hours)
        ):
            await self._run_retrain(*await self._store.write(self._begin_retrain, cause))
        if record := await self._store.read(self._find_candidate_to_test):
            await self._run_gate(record)
        return self._trainer.served_model

    async def request_retrain(self, actor: str) -> None:
        if not self.can_retrain:
            raise ConflictError(retraining.RETRAIN_DISABLED_MESSAGE)
        await self._store.write(retrain_requests.request_retrain, actor, retraining.MIN_RETRAIN_LABELS)

    async def promote_bundle(self, version: str, force: bool, actor: str) -> Deployment:
        """Makes `version` live. With `force`, it need not have passed the gate."""
        record = await self._store.read(registry.get_promotable_bundle, version, force)
        return await self._deploy_bundle(record, actor, is_rollback=False)

    async def roll_back_bundle(self, actor: str) -> Deployment:
        """Makes the previously live bundle live again."""
        record = await self._store.read(registry.get_previous_bundle)
        return await self._deploy_bundle(record, actor, is_rollback=True)

    async def _deploy_bundle(self, record: BundleRecord, actor: str, is_rollback: bool) -> Deployment:
        try:
            state = await asyncio.to_thread(self._trainer.load_state, record)
        except BundleError as error:
            if record.status != "live":
                await self._store.write(registry.update_bundle_status, record, "failed", str(error))
            raise ConflictError(f"{error}; the live model stays") from error
        await self._store.write(registry.promote_bundle, record, actor, record.note, is_rollback=is_rollback)
        # A client that disconnects must not cancel the learner in the middle of an update.
        await asyncio.shield(self._trainer.synchronize_with_store(state))
        return Deployment(record.model_copy(update={"status": "live"}), self._trainer.served_model)

    def _begin_retrain(self, db: Db, cause: RetrainCause) -> tuple[BundleRecord, Sequence[LabelledPost]]:
        """Reads the labels and registers the bundle atomically, so that removing a label bars the bundle."""
        logged_since = time.time() - _MAX_LABEL_AGE_SHARE * self._settings.keep_labels_days * DAY
        labels = retraining.exclude_gate_labels(label_log.list_training_labels(db, logged_since))
        retrain_requests.delete_ready_requests(db)
        return registry.begin_retrain(db, cause, labels), labels

    async def _run_retrain(self, record: BundleRecord, labels: Sequence[LabelledPost]) -> None:
        logger.info("retraining on %d labels (%s)", len(labels), record.cause)
        base_bundle, bundle_store = self._trainer.base_classifier.bundle, self._trainer.bundle_store
        status: BundleStatus = "waiting"
        note = ""
        try:
            with bundle_store.create_draft() as draft_directory:
                await retraining.retrain_bundle(base_bundle, labels, draft_directory, self._settings.threads)
                bundle = await asyncio.to_thread(Bundle, draft_directory)
                # The digest is registered first, or a concurrent prune could delete the new directory.
                await self._store.write(
                    registry.set_bundle_identity, record, bundle.manifest.version, bundle.digest
                )
                await asyncio.to_thread(bundle_store.add_bundle, draft_directory, bundle.digest)
        except (FlagpostError, OSError) as error:
            status, note = "failed", describe_error(error)
            logger.warning("%s", note)
        # Repeating the whole step would not update this record, which would stay in "training".
        await retry_while_unavailable(
            lambda: self._store.write(registry.update_bundle_status, record, status, note)
        )
        await self._trainer.prune_bundles()

    def _find_candidate_to_test(self, db: Db) -> BundleRecord | None:
        record, delay = registry.get_bundle_by_status(db, "waiting"), self._gate_delay
        if record and delay and delay.bundle_id == record.id:
            return record if label_log.has_labels_after(db, delay.last_seq, delay.label_count) else None
        return record

    async def _run_gate(self, record: BundleRecord) -> None:
        trainer, store = self._trainer, self._store
        last_seq = await store.read(label_log.get_last_seq)
        live = trainer.learner_state
        try:
            candidate = await asyncio.to_thread(trainer.load_state, record)
            labels = await store.read(label_log.list_training_labels)
            policy = (await store.write(policies.get_or_create_policy, self._settings.policy)).policy
            outcome, note, awaited_label_count = await gate.evaluate_candidate(
                trainer.base_classifier,
                live,
                candidate,
                labels,
                policy,
                is_learning_enabled=self._settings.learn,
            )
            if trainer.learner_state is not live:
                return
            logger.info("model %s %s: %s", record.version, outcome, note)
            if outcome == "passed":
                await store.write(registry.promote_bundle, record, registry.SERVER_ACTOR, note)
                await trainer.synchronize_with_store(candidate)
            else:
                await store.write(registry.update_bundle_status, record, outcome, note)
            self._gate_delay = _GateDelay(record.id, last_seq, awaited_label_count)
        except UnavailableError:
            raise
        except FlagpostError as error:
            logger.warning("%s", error)
            await store.write(registry.update_bundle_status, record, "failed", str(error))
        await trainer.prune_bundles()
