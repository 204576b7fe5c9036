"""The components of `serve`, and the operations that involve more than one of them."""

import asyncio
import logging
import time
from collections.abc import Sequence
from itertools import count

from flagpost import Span
from flagpost.bundle import MANIFEST_FILE
from flagpost_stream.errors import UnavailableError
from flagpost_stream.kafka.cluster import Cluster
from flagpost_stream.kafka.metrics import TopicMonitor
from flagpost_stream.learning.bundle_deployer import BundleDeployer
from flagpost_stream.learning.online_trainer import OnlineTrainer
from flagpost_stream.messages.flag import ScoredPost
from flagpost_stream.messages.post import Post
from flagpost_stream.messages.review import Deletion, ReviewCandidate, ReviewEvent, WorkerStatistics
from flagpost_stream.messages.topics import POSTS
from flagpost_stream.messages.transport import Transport
from flagpost_stream.server.batching import BatchRouter, ClassifierInput
from flagpost_stream.server.serving_state import ServingState
from flagpost_stream.settings import Settings
from flagpost_stream.store import audit, claims, intake, items, maintenance, registry
from flagpost_stream.store.access import Caller
from flagpost_stream.store.database import Store
from flagpost_stream.store.errors import ConflictError
from flagpost_stream.store.intake import QueueInsertion
from flagpost_stream.store.queue import QueueFilter
from flagpost_stream.store.raids import DuplicateKeys, RaidDetector
from flagpost_stream.store.registry import BundleRecord
from flagpost_stream.worker.classified_batch import ClassifiedBatch

AUDIT_CLAIM_PERIOD = 10
"""One claim in this many prefers an audit sample, whose lowest severity would starve it under a backlog."""

log = logging.getLogger(__name__)


class ReviewService:
    """What the routes and the agents share."""

    def __init__(
        self,
        settings: Settings,
        store: Store,
        serving_state: ServingState,
        trainer: OnlineTrainer,
        transport: Transport,
    ) -> None:
        self.settings = settings
        self.store = store
        self.serving_state = serving_state
        self.trainer = trainer
        self.transport = transport
        self.deployer = BundleDeployer(trainer)
        self.batch_router = BatchRouter(serving_state)
        self.topic_monitor = TopicMonitor(Cluster(settings)) if settings.kafka else None
        self.health_errors: dict[str, str] = {}
        """The error message of each component that is failing."""
        self.is_stopping = False
        self._base_bundle = trainer.base_classifier.bundle
        self._base_manifest_json = (self._base_bundle.directory / MANIFEST_FILE).read_bytes()
        self._raid_detector = RaidDetector()
        self._claim_counter = count(1)

    async def enqueue_events(self, events: Sequence[ReviewEvent]) -> None:
        """Apply `events` to the store in one transaction, and pass their statistics to drift detection."""

        def prepare_events() -> list[QueueInsertion | Deletion | WorkerStatistics]:
            return [
                self.build_insertion(event) if isinstance(event, ReviewCandidate) else event
                for event in events
            ]

        prepared_events = await asyncio.to_thread(prepare_events)
        await self.store.write(intake.apply_review_events, prepared_events, self.settings.audit_per_hour)
        await self.trainer.monitor_feed([event for event in events if isinstance(event, WorkerStatistics)])

    async def submit_posts(self, posts: Sequence[Post]) -> None:
        """Return once Kafka has acknowledged `posts` or, without Kafka, once their flags are stored."""
        await self.transport.send(POSTS, posts)

    async def explain_text(self, text: str, lang: str | None, community: str | None) -> list[Span]:
        """Return the spans of `text` that account for its label under the live policy of `community`."""
        (spans,) = await self.batch_router.map_inputs(
            lambda snapshot, _: snapshot.classifier.explain(text, lang, community=community),
            [ClassifierInput(text, lang, community)],
        )
        return spans

    async def report_post(self, post: Post, reporter: str | None, reason: str | None) -> items.Item:
        """Score `post`, queue it regardless of the verdict, and return its item."""
        (fields,) = await self.batch_router.map_inputs(
            lambda snapshot, _: ClassifiedBatch(snapshot, [post]).build_scored_post_fields(0),
            [ClassifierInput(post["text"])],
        )
        insertion = QueueInsertion(
            ScoredPost(**fields),
            "flag" if fields["labels"] else "report",
            time.time(),
            duplicate_keys=await asyncio.to_thread(self._assign_duplicate_keys, post),
        )
        return await self.store.write(intake.add_report, insertion, reporter, reason)

    async def claim_item(
        self, caller: Caller, queue_filter: QueueFilter, item_id: int | None, tab_id: str
    ) -> claims.Claim | None:
        """Claim `item_id`, by default the next item of `queue_filter`, for the tab `tab_id` of `caller`."""
        self.serving_state.check_language(queue_filter.language)
        prefer_audit = next(self._claim_counter) % AUDIT_CLAIM_PERIOD == 0
        return await self.store.write(claims.claim_item, caller, queue_filter, item_id, prefer_audit, tab_id)

    async def read_base_bundle_file(self, digest: str, name: str) -> bytes | None:
        """Return the file `name` if `digest` is the base bundle's, whose directory may have been renamed."""
        bundle = self._base_bundle
        if digest != bundle.digest or name not in (MANIFEST_FILE, *bundle.manifest.files):
            return None
        return (
            self._base_manifest_json
            if name == MANIFEST_FILE
            else await asyncio.to_thread(bundle.read_bytes, name)
        )

    async def promote_bundle(self, version: str, force: bool, actor: str) -> BundleRecord:
        """Make the bundle `version` live. With `force`, it need not have passed the gate."""
        record, served_model = await self.deployer.promote_bundle(version, force, actor)
        await self.serving_state.set_model(*served_model)
        return record

    async def roll_back_bundle(self, actor: str, expected_version: str | None = None) -> BundleRecord:
        """Make the previous bundle live again. `expected_version`, if given, must be its version."""
        version = (await self.store.read(registry.get_previous_bundle)).version
        if expected_version not in (None, version):
            raise ConflictError(f"version: the previous model is now {version}, not {expected_version!r}")
        record, served_model = await self.deployer.roll_back_bundle(actor)
        await self.serving_state.set_model(*served_model)
        return record

    async def run_maintenance(self) -> None:
        """Maintain the store, and update the audit rate and the store's health."""
        try:
            await maintenance.maintain_store(self.store, self.settings)
            audit_rate = await self.store.read(audit.compute_audit_rate, self.settings.audit_per_hour)
        except UnavailableError as error:
            self.set_health_error("store", error)
        else:
            self.set_health_error("store", None)
            await self.serving_state.set_audit_rate(audit_rate)

    async def check_store_files(self) -> None:
        """Record a health error at once if the store's files are gone. `run_maintenance` clears it."""
        try:
            await asyncio.to_thread(self.store.check_files)
        except UnavailableError as error:
            self.set_health_error("store", error)

    def set_health_error(self, component: str, error: Exception | None) -> None:
        """Record that `component` fails with `error` or, if `error` is None, that it is healthy."""
        if error:
            if self.health_errors.get(component) != str(error):
                log.warning("%s", error)
            self.health_errors[component] = str(error)
        elif self.health_errors.pop(component, None):
            log.info("%s: working again", component)

    def close_event_streams(self) -> None:
        """End the server-sent event streams, which would otherwise delay a graceful shutdown."""
        self.is_stopping = True

    def build_insertion(self, candidate: ReviewCandidate) -> QueueInsertion:
        """Return the insertion of `candidate`, with its raid's keys. Blocks to tokenise its text."""
        # An audit sample represents the unflagged posts statistically, so it never joins a raid.
        is_audit = candidate.kind == "audit"
        duplicate_keys = DuplicateKeys() if is_audit else self._assign_duplicate_keys(candidate.post)
        return QueueInsertion.from_candidate(candidate, duplicate_keys)

    def _assign_duplicate_keys(self, post: Post) -> DuplicateKeys:
        return self._raid_detector.assign_keys(self.serving_state.classifier.tokens(post["text"]))
