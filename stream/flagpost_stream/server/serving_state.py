"""The live bundle, correction and policy."""

import asyncio
import logging
from collections.abc import Sequence

from flagpost import Classifier, Correction, Policy, PolicyError
from flagpost.errors import FlagpostError
from flagpost.manifest import Category
from flagpost.policy import ResolvedPolicy, resolve_policy
from flagpost_stream.errors import retry_while_unavailable
from flagpost_stream.messages.label import Label, LabelEvent
from flagpost_stream.messages.state import State
from flagpost_stream.messages.topics import STATE
from flagpost_stream.messages.transport import Transport
from flagpost_stream.server.policy_names import check_policy_names
from flagpost_stream.settings import Settings
from flagpost_stream.store import audit, metadata, policies
from flagpost_stream.store.database import Store
from flagpost_stream.store.policies import NumberedPolicy
from flagpost_stream.worker.scoring import ScoringService

log = logging.getLogger(__name__)


class UnknownNameError(FlagpostError):
    """A request names a category or a language that the live bundle lacks."""


class ServingState:
    """The only holder of the live bundle, correction and policy, and the only publisher of `state`.

    It starts with `classifier`, `correction` and the latest policy in `store`. `server_id` identifies
    its data directory in `state`. The constructor blocks.
    """

    def __init__(
        self,
        settings: Settings,
        store: Store,
        classifier: Classifier,
        correction: Correction | None,
        server_id: str | None = None,
    ) -> None:
        stored_policy = store.run_transaction(policies.get_or_create_policy, settings.policy)
        if settings.policy not in (Policy(), stored_policy.policy):
            log.warning(
                "using the store's policy number %d, not the one in the settings", stored_policy.number
            )
        self._store = store
        self._state = State(
            number=stored_policy.number,
            bundle=classifier.digest,
            correction=correction,
            policy=stored_policy.policy,
            audit_rate=store.run_transaction(audit.compute_audit_rate, settings.audit_per_hour),
            store_id=store.run_transaction(metadata.get_store_id),
            server_id=server_id,
        )
        self._update_lock = asyncio.Lock()
        self._has_unpublished_state = asyncio.Event()
        self._has_unpublished_state.set()
        self.scoring_service = ScoringService(classifier)
        """Scores posts under `state`. Only this class applies a state to it."""
        self.scoring_service.apply_state(self._state)

    @property
    def state(self) -> State:
        return self._state

    @property
    def classifier(self) -> Classifier:
        """The live bundle's classifier, with the correction and the policy."""
        return self.scoring_service.snapshot.classifier

    @property
    def categories(self) -> Sequence[Category]:
        return self.classifier.bundle.manifest.categories

    @property
    def default_thresholds(self) -> dict[str, dict[str, float]]:
        """The live bundle's thresholds, by language and category."""
        return self.classifier.bundle.manifest.thresholds

    def resolve_policy(self, policy: Policy, classifier: Classifier | None = None) -> ResolvedPolicy:
        """Resolve `policy` against the manifest of `classifier`, by default the live one.

        Raise `UnknownNameError` for a name that neither the manifest nor the live policy has.
        """
        manifest = (classifier or self.classifier).bundle.manifest
        try:
            check_policy_names(policy, self._state.policy, manifest)
        except PolicyError as error:
            raise UnknownNameError(str(error)) from error
        return resolve_policy(policy, manifest, ignore_unknown=True)

    def check_label_event(self, event: LabelEvent) -> None:
        """Raise `UnknownNameError` if `event` is a label for a category that the live bundle lacks."""
        if isinstance(event, Label):
            for name in event.category_values:
                field_name = f"categories.{name}" if name in event.categories else name
                _check_name(field_name, name, "category", self.classifier.categories)

    def check_language(self, language: str | None) -> None:
        """Raise `UnknownNameError` unless the filter value `language` is empty or in the live bundle."""
        if language:
            _check_name("language", language, "language", self.classifier.languages)

    async def replace_policy(self, policy: Policy, expected_number: int | None, actor: str) -> NumberedPolicy:
        """Validate, store and apply `policy`. `expected_number`, if given, must be the live policy's."""
        await asyncio.to_thread(self.resolve_policy, policy)
        return await self._save_policy(policy, expected_number, actor)

    async def restore_policy(self, number: int, expected_number: int | None, actor: str) -> NumberedPolicy:
        """Save the earlier policy `number` as a new one. `expected_number` is as in `replace_policy`."""
        version = await self._store.read(policies.get_policy_version, number)
        return await self._save_policy(version.policy, expected_number, actor)

    async def set_model(self, classifier: Classifier, correction: Correction | None) -> None:
        """Make the bundle of `classifier` live together with its `correction`."""
        async with self._update_lock:
            new_classifier = classifier if classifier.digest != self._state.bundle else None
            previous_version = self.classifier.version
            await self._update_state(new_classifier, bundle=classifier.digest, correction=correction)
        if new_classifier:
            log.info(
                "model %s is live, replacing %s",
                *(classifier.version, previous_version),
                extra={"event": "model_changed", "model": classifier.version},
            )

    async def set_audit_rate(self, audit_rate: float) -> None:
        """Set the share of unflagged posts that are sampled for review."""
        async with self._update_lock:
            await self._update_state(audit_rate=audit_rate)

    async def publish_next_state(self, transport: Transport) -> None:
        """Wait until `state` has an unpublished change, then send it through `transport`."""
        await self._has_unpublished_state.wait()
        self._has_unpublished_state.clear()
        await retry_while_unavailable(lambda: transport.send(STATE, [self._state]))

    def request_publication(self) -> None:
        """Make `publish_next_state` send `state` again."""
        self._has_unpublished_state.set()

    async def _save_policy(self, policy: Policy, expected_number: int | None, actor: str) -> NumberedPolicy:
        async with self._update_lock:
            previous_number = self._state.number
            stored_policy = await self._store.write(policies.replace_policy, policy, expected_number, actor)
            await self._update_state(number=stored_policy.number, policy=stored_policy.policy)
        if stored_policy.number != previous_number:
            log.info(
                "policy %d is live, saved by %r",
                *(stored_policy.number, actor),
                extra={"event": "policy_changed", "policy": stored_policy.number, "actor": actor},
            )
        return stored_policy

    async def _update_state(self, new_classifier: Classifier | None = None, **changes: object) -> None:
        if (state := self._state.model_copy(update=changes)) != self._state:
            await asyncio.to_thread(self.scoring_service.apply_state, state, new_classifier)
            self._state = state
            self._has_unpublished_state.set()


def _check_name(field_name: str, name: str, kind: str, known_names: Sequence[str]) -> None:
    if name not in known_names:
        raise UnknownNameError(
            f"{field_name}: unknown {kind} {name!r}; the bundle has {', '.join(known_names)}"
        )
