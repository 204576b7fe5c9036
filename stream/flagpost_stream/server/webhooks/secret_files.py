"""Reads the secrets and tokens that the settings name."""

from pathlib import Path

from flagpost.errors import FlagpostError
from flagpost_stream.errors import describe_error


def read_secret_file(path: Path, setting_name: str) -> str:
    """Return the one line in the file at `path`, or raise a `FlagpostError` that names `setting_name`."""
    try:
        secret = path.read_text(encoding="utf-8-sig").strip()
    except UnicodeError as error:
        raise FlagpostError(f"{setting_name}: {path} is not UTF-8") from error
    except OSError as error:
        raise FlagpostError(f"{setting_name}: cannot read {path}: {describe_error(error)}") from error
    if not secret or not secret.isprintable():
        raise FlagpostError(f"{setting_name}: {path} must hold the secret on one line")
    return secret
