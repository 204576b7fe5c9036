"""`correction.json`: the latest correction, which is served after a restart until the learner is rebuilt."""

import logging
from pathlib import Path

from pydantic import ValidationError

from flagpost import Correction
from flagpost_stream.errors import describe_error

CORRECTION_FILE = "correction.json"

logger = logging.getLogger(__name__)


def load_correction(data_directory: Path, bundle_digest: str) -> Correction | None:
    """Returns the saved correction, or None if it is missing, invalid or not for `bundle_digest`."""
    try:
        correction = Correction.model_validate_json((data_directory / CORRECTION_FILE).read_bytes())
    except OSError, ValidationError:
        return None
    return correction if correction.bundle == bundle_digest else None


def save_correction(data_directory: Path, correction: Correction | None) -> None:
    """Replaces the file atomically, or deletes it if `correction` is None. A failure is only logged."""
    path = data_directory / CORRECTION_FILE
    try:
        if correction is None:
            path.unlink(missing_ok=True)
            return
        temporary_path = path.with_suffix(".draft")
        temporary_path.touch(mode=0o600)
        temporary_path.write_text(correction.model_dump_json(), "utf-8")
        temporary_path.replace(path)
    except OSError as error:
        logger.warning("cannot save the correction: %s", describe_error(error))
