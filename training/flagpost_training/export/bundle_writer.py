"""Writes a bundle's directory."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from flagpost.bundle import MANIFEST_FILE
from flagpost.manifest import Manifest


def compute_checksums(files: Mapping[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(content).hexdigest() for name, content in sorted(files.items())}


def write_bundle(directory: Path, manifest: Manifest, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    write_manifest(directory, manifest.model_copy(update={"files": compute_checksums(files)}))


def write_manifest(directory: Path, manifest: Manifest) -> None:
    (directory / MANIFEST_FILE).write_text(manifest.model_dump_json(indent=1) + "\n", "utf-8")
