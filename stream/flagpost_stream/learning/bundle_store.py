"""Bundles on disk, each in a directory named after its digest."""

import re
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from flagpost import BundleError, Classifier
from flagpost_stream.settings import Settings

REGISTRY_DIRECTORY = "bundles"
"""The server's bundle store, relative to the data directory."""

_DIGEST_PATTERN = re.compile("[0-9a-f]{64}")
_DRAFT_PREFIX = "draft-"


class BundleStore:
    def __init__(self, directory: Path, settings: Settings) -> None:
        self.directory = directory
        self._settings = settings

    def get_path(self, digest: str) -> Path:
        if not _DIGEST_PATTERN.fullmatch(digest):
            raise BundleError(f"the bundle digest {digest[:64]!r} is not a SHA-256")
        return self.directory / digest

    def load_classifier(self, digest: str) -> Classifier:
        """Verifies the bundle and copies its files, so that later changes on disk do not affect it."""
        path = self.get_path(digest)
        classifier = Classifier(path, self._settings.effort, self._settings.threads)
        if classifier.digest != digest:
            raise BundleError(f"the bundle {path} is damaged: its manifest's digest is {classifier.digest}")
        classifier.bundle.copy_files_privately()
        return classifier

    @contextmanager
    def create_draft(self) -> Iterator[Path]:
        """Yields a temporary path for a new bundle, which `add_bundle` moves into the store atomically."""
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=_DRAFT_PREFIX, dir=self.directory) as parent_directory:
            yield Path(parent_directory, "bundle")

    def add_bundle(self, draft_directory: Path, digest: str) -> None:
        shutil.rmtree(self.get_path(digest), ignore_errors=True)
        draft_directory.rename(self.get_path(digest))

    def delete_drafts(self) -> None:
        """Deletes the drafts that a crashed process left behind."""
        for path in self.directory.glob(f"{_DRAFT_PREFIX}*"):
            shutil.rmtree(path, ignore_errors=True)

    def prune_bundles(self, retained_digests: Collection[str]) -> None:
        """Deletes every bundle whose digest is not in `retained_digests`."""
        for path in self.directory.glob("*"):
            if _DIGEST_PATTERN.fullmatch(path.name) and path.name not in retained_digests:
                shutil.rmtree(path, ignore_errors=True)
