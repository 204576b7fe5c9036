"""Registering a bundle that was built elsewhere, from a tar archive."""

import asyncio
import tarfile
from collections.abc import AsyncIterator
from pathlib import Path

from flagpost import BundleError, Classifier
from flagpost.errors import FlagpostError
from flagpost_stream.errors import describe_error
from flagpost_stream.server.review_service import ReviewService
from flagpost_stream.store import registry
from flagpost_stream.store.database import Db
from flagpost_stream.store.errors import StoreError
from flagpost_stream.store.registry import BundleRecord

MAX_ARCHIVE_BYTES = 2 * 1024**3
MAX_MEMBER_COUNT = 1000


class InvalidArchiveError(FlagpostError):
    """The archive does not hold a usable bundle."""


async def import_bundle(service: ReviewService, chunks: AsyncIterator[bytes], actor: str) -> BundleRecord:
    """Verify the bundle in the archive that `chunks` make up, and register it as the gate's candidate."""
    bundle_store = service.trainer.bundle_store

    def register_bundle(db: Db, directory: Path, version: str, digest: str) -> BundleRecord:
        # In one transaction, so that the gate never finds the record without its files.
        record = registry.register_imported_bundle(db, version, digest, actor)
        bundle_store.add_bundle(directory, digest)
        return record

    try:
        with bundle_store.create_draft() as directory:
            with (archive_path := directory.with_name("bundle.tar")).open("wb") as archive_file:
                async for chunk in chunks:
                    await asyncio.to_thread(archive_file.write, chunk)
            version, digest = await asyncio.to_thread(_extract_bundle, archive_path, directory)
            return await service.store.write(register_bundle, directory, version, digest)
    except OSError as error:
        raise StoreError(f"cannot store the bundle: {describe_error(error)}") from error


def _extract_bundle(archive_path: Path, directory: Path) -> tuple[str, str]:
    """Move the contents of `archive_path` into `directory`, and return the bundle's version and digest."""
    try:
        with tarfile.open(archive_path, "r:") as archive:
            for member_count, member in enumerate(archive, 1):
                if member_count > MAX_MEMBER_COUNT:
                    raise InvalidArchiveError(f"body: the archive has over {MAX_MEMBER_COUNT:,} members")
                if member.issparse() or not (member.isfile() or member.isdir()):
                    raise InvalidArchiveError(
                        f"body: {member.name[:100]!r} is not a plain file or a directory"
                    )
                archive.extract(member, directory, filter="data")
        archive_path.unlink()
        classifier = Classifier(directory)
    except tarfile.TarError as error:
        raise InvalidArchiveError(f"body: not a usable, uncompressed tar archive: {error}") from error
    except BundleError as error:
        raise InvalidArchiveError(f"body: {str(error).replace(str(directory), 'in the archive')}") from error
    return classifier.version, classifier.digest
