"""Writes a command's output file, so that no failure or signal leaves a partial one."""

import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from flagpost.atomic import replace_atomically

TERMINATION_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def open_output_path(path: Path, mode: int | None = None) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` on success. SIGTERM and SIGHUP delete it too."""
    with ExitStack() as exit_stack:
        for signal_number in TERMINATION_SIGNALS:
            # `nohup` ignores SIGHUP.
            if signal.getsignal(signal_number) == signal.SIG_DFL:
                signal.signal(signal_number, lambda number, _: sys.exit(128 + number))
                exit_stack.callback(signal.signal, signal_number, signal.SIG_DFL)
        yield exit_stack.enter_context(replace_atomically(path, mode))


def write_text_file(path: Path, text: str, mode: int | None = None) -> None:
    """Replace `path` atomically with `text` in UTF-8."""
    with open_output_path(path, mode) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", errors="replace")
