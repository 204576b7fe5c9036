"""Loads the bundle, correction and policy that production uses, and changes nothing there."""

import tempfile
from pathlib import Path
from typing import NamedTuple

from flagpost import BundleError, Classifier, Correction, FlagpostError, Policy
from flagpost_stream.cli.terminal import print_message
from flagpost_stream.client import call_api
from flagpost_stream.learning.bundle_store import REGISTRY_DIRECTORY, BundleStore
from flagpost_stream.learning.correction_file import load_correction
from flagpost_stream.messages.state import State
from flagpost_stream.settings import Settings
from flagpost_stream.store.deployment import read_deployment


class LiveClassifier(NamedTuple):
    classifier: Classifier
    origin: str
    """Where the policy and the correction come from, as a noun phrase."""


class _LiveState(NamedTuple):
    origin: str
    bundle_digest: str
    policy: Policy
    correction: Correction | None


def load_live_classifier(
    settings: Settings,
    *,
    use_desk: bool = True,
    prefers_url: bool = False,
    reads_state_topic: bool = False,
    keeps_model: bool = False,
) -> LiveClassifier:
    """Return the classifier of the desk, or that of `settings` if there is no desk, and say which.

    Args:
        settings: Locates the desk: by `data_dir`, or else by `url` and `token`.
        use_desk: If false, only `settings` count.
        prefers_url: Ask `url` even if `data_dir` has a store.
        reads_state_topic: If `data_dir` has no store, read the `state` topic as a worker does.
        keeps_model: Use `settings.model` even if another bundle is live.
    """
    state = _read_live_state(settings, prefers_url, reads_state_topic) if use_desk else None
    if not state:
        return LiveClassifier(settings.load_classifier(), "the settings")
    classifier = Classifier(settings.model, settings.effort, settings.threads)
    if classifier.digest != state.bundle_digest and not keeps_model:
        classifier = _load_bundle(settings, classifier, state)
    classifier = classifier.with_policy(state.policy, ignore_unknown=True)
    if state.correction and state.correction.bundle == classifier.digest:
        classifier = classifier.with_correction(state.correction)
    parts = "policy and the correction" if classifier.correction else "policy"
    print_message(f"Using model {classifier.version} with the {parts} of {state.origin}.")
    return LiveClassifier(classifier, state.origin)


def _read_live_state(settings: Settings, prefers_url: bool, reads_state_topic: bool) -> _LiveState | None:
    if not prefers_url and (deployment := read_deployment(settings.data_dir)):
        correction = load_correction(settings.data_dir, deployment.bundle_digest) if settings.learn else None
        return _LiveState(f"the desk in {settings.data_dir}", *deployment, correction)
    state: State | None = None
    if reads_state_topic and not prefers_url:
        from flagpost_stream.kafka.cluster import Cluster
        from flagpost_stream.kafka.state import read_latest_state

        origin, state = "the state topic", read_latest_state(Cluster(settings))
    elif prefers_url or (settings.url and settings.token):
        origin = f"the desk at {settings.get_console_url()}"
        state = State.model_validate(call_api(settings, "GET", "/v1/state", None))
    return _LiveState(origin, state.bundle, state.policy, state.correction) if state else None


def _load_bundle(settings: Settings, base_classifier: Classifier, state: _LiveState) -> Classifier:
    from flagpost_stream.worker.bundle_fetcher import BundleFetcher

    bundle_store = BundleStore(settings.data_dir / REGISTRY_DIRECTORY, settings)
    if bundle_store.get_path(state.bundle_digest).exists():
        return bundle_store.load_classifier(state.bundle_digest)
    if not settings.token:
        raise BundleError(
            f"the live bundle of {state.origin} is not on this machine:"
            " name its directory with --model, or set --url and FLAGPOST_TOKEN to download it"
        )
    # The fetcher prunes its directory, which a worker may share. The loaded bundle outlives the files.
    with tempfile.TemporaryDirectory() as directory:
        fetcher = BundleFetcher(settings.model_copy(update={"data_dir": Path(directory)}), base_classifier)
        try:
            return fetcher.fetch_classifier(state.bundle_digest)
        except FlagpostError as error:
            raise BundleError(f"cannot download the live bundle of {state.origin}: {error}") from error
