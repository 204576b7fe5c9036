"""A feed's position, persisted in a file."""

import asyncio
import logging
import os
import time
from hashlib import blake2b
from pathlib import Path

from flagpost.errors import FlagpostError
from flagpost_stream.errors import describe_error

SAVE_INTERVAL_SECONDS = 1

log = logging.getLogger(__name__)


class Cursor:
    """The delivered position of `feed_name` at `destination`. A saved one is loaded only if `resume`."""

    def __init__(self, data_dir: Path, feed_name: str, destination: str, resume: bool = True) -> None:
        key = f"{feed_name}\0{destination}".encode(errors="replace")
        self.path = data_dir / "cursors" / blake2b(key, digest_size=8).hexdigest()
        self._resume = resume
        self._position: int | None = None
        self._saved_position: int | None = None
        self._next_save_at = 0.0

    def load_position(self) -> int | None:
        if not (self._resume and self.path.exists()):
            return None
        try:
            return int(self.path.read_bytes())
        except ValueError as error:
            raise FlagpostError(f"the cursor in {self.path} is damaged; delete it to start anew") from error

    async def advance_position(self, position: int) -> None:
        """Set `position`, and save it at most once per `SAVE_INTERVAL_SECONDS`, which a crash repeats."""
        self._position = position
        if time.monotonic() >= self._next_save_at:
            self._next_save_at = time.monotonic() + SAVE_INTERVAL_SECONDS
            await asyncio.to_thread(self.save_position)

    def save_position(self) -> None:
        """Write the position atomically. A failure raises `FlagpostError` only before the first success."""
        if (position := self._position) == self._saved_position:
            return
        temporary_path = self.path.with_suffix(f".{os.getpid()}")
        try:
            # The data directory may later hold the store, so only its owner may read it.
            self.path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.path.parent.mkdir(exist_ok=True)
            with temporary_path.open("w") as file:
                print(position, file=file, flush=True)
                os.fsync(file.fileno())
            temporary_path.replace(self.path)
        except OSError as error:
            message = f"cannot save the feed's position in {self.path}: {describe_error(error)}"
            # A full disk may recover, but with an unwritable directory every restart would lose posts.
            if self._saved_position is None:
                raise FlagpostError(f"{message}; choose another --data-dir") from error
            log.warning("%s", message)
        else:
            self._saved_position = position
