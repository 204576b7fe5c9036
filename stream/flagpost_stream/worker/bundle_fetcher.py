"""Obtaining the bundle that a state names, from the local disk or from `serve`."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from flagpost import BundleError, Classifier
from flagpost.bundle import MANIFEST_FILE
from flagpost_stream.client import download_file
from flagpost_stream.learning.bundle_store import REGISTRY_DIRECTORY, BundleStore
from flagpost_stream.settings import Settings


class BundleFetcher:
    """Downloads only the files that differ from those of `base_classifier`, the installed bundle."""

    def __init__(self, settings: Settings, base_classifier: Classifier) -> None:
        self._settings = settings
        self._base_classifier = base_classifier
        self._download_store = BundleStore(settings.data_dir / "fetched", settings)
        self._server_store = BundleStore(settings.data_dir / REGISTRY_DIRECTORY, settings)
        self._download_store.delete_drafts()

    def fetch_classifier(self, digest: str) -> Classifier:
        """Load the bundle `digest`, and delete the other downloads, which may have learned erased posts."""
        classifier = self._find_local_classifier(digest) or self._download_bundle(digest)
        self._download_store.prune_bundles([digest])
        return classifier

    def _find_local_classifier(self, digest: str) -> Classifier | None:
        if digest == self._base_classifier.digest:
            return self._base_classifier
        for bundle_store in (self._server_store, self._download_store):
            with suppress(BundleError):
                return bundle_store.load_classifier(digest)
        return None

    def _download_bundle(self, digest: str) -> Classifier:
        manifest_json = self._download_verified_file(digest, MANIFEST_FILE, checksum=digest)
        base_bundle = self._base_classifier.bundle
        with self._download_store.create_draft() as draft_directory:
            _write_bundle_file(draft_directory, MANIFEST_FILE, manifest_json)
            for file_name, checksum in json.loads(manifest_json)["files"].items():
                if base_bundle.manifest.files.get(file_name) == checksum:
                    content = base_bundle.read_bytes(file_name)
                else:
                    content = self._download_verified_file(digest, file_name, checksum)
                _write_bundle_file(draft_directory, file_name, content)
            self._download_store.add_bundle(draft_directory, digest)
        return self._download_store.load_classifier(digest)

    def _download_verified_file(self, digest: str, file_name: str, checksum: str) -> bytes:
        content = download_file(self._settings, f"/v1/bundles/{digest}/{quote(file_name)}")
        if hashlib.sha256(content).hexdigest() != checksum:
            raise BundleError(
                f"the bundle that serve sent is damaged: {file_name} does not match its checksum"
            )
        return content


def _write_bundle_file(directory: Path, file_name: str, content: bytes) -> None:
    if not (path := (directory / file_name).resolve()).is_relative_to(directory.resolve()):
        raise BundleError(f"the bundle that serve sent is damaged: {file_name} is outside its directory")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
