"""Replaces a file atomically, so that a failed command leaves the previous content."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replace_atomically(path: Path, mode: int | None = None) -> Iterator[Path]:
    """Yields a temporary path, whose file replaces `path` if the block succeeds and is deleted otherwise.

    A symbolic link is followed. A device or a pipe, which cannot be replaced, is yielded itself.

    Args:
        path: The destination.
        mode: The permissions. By default those of the existing file, or else the umask's.
    """
    if path.exists() and not path.is_file():
        yield path
        return
    target = path.resolve()
    if mode is None and target.exists():
        mode = stat.S_IMODE(target.stat().st_mode)
    temporary_path = target.with_name(f".flagpost-{secrets.token_hex(6)}{path.suffix}")
    try:
        try:
            temporary_path.touch(0o666 if mode is None else mode | stat.S_IWUSR, exist_ok=False)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from None
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        if mode is not None:
            temporary_path.chmod(mode)
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)
