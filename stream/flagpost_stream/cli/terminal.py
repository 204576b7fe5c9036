"""Prints untrusted text with its control characters escaped, so that none reaches a terminal."""

import codecs
import io
import json
import os
import re
import sys
from collections.abc import Iterable
from typing import BinaryIO

EXIT_REJECTED = 3

_CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# One pattern per leading byte: searching for a literal prefix is many times faster than for an alternation.
_CONTROL_CHARACTERS_IN_JSON = [
    re.compile(pattern)
    for pattern in (rb"\x7f", rb"\xc2[\x80-\x9f]", rb"\xe2(?:\x80[\xa8-\xae]|\x81[\xa6-\xa9])")
]
_NON_ASCII_RUN = re.compile(rb"[\x80-\xff]+")


def configure_standard_streams() -> None:
    """Escape the characters that standard output cannot encode, and replace the streams that are closed.

    Writing to a closed standard output raises `OSError`. The other two become the null device.
    """
    # In order, so that each gets its own descriptor, which the next file to be opened would otherwise get.
    sys.stdin = sys.stdin or os.fdopen(os.open(os.devnull, os.O_RDONLY), encoding="utf-8")
    sys.stdout = sys.stdout or os.fdopen(os.open(os.devnull, os.O_RDONLY), "w", encoding="utf-8")
    sys.stderr = sys.stderr or os.fdopen(os.open(os.devnull, os.O_WRONLY), "w", encoding="utf-8")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def escape_control_characters(text: str) -> str:
    r"""Replace control, bidirectional and surrogate characters in `text` with `\uXXXX`."""
    return _CONTROL_CHARACTER.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def print_json_lines(lines: Iterable[bytes], file: BinaryIO | None = None) -> None:
    """Write `lines` to `file` or standard output, escaping the control characters that JSON leaves raw."""
    if output := b"\n".join(lines):
        for pattern in _CONTROL_CHARACTERS_IN_JSON:
            output = pattern.sub(lambda match: escape_control_characters(match[0].decode()).encode(), output)
        if not file and sys.stdout.isatty() and codecs.lookup(sys.stdout.encoding).name != "utf-8":
            # Such a terminal would take some bytes of UTF-8 for control characters.
            output = _NON_ASCII_RUN.sub(lambda match: json.dumps(match[0].decode())[1:-1].encode(), output)
        file = file or sys.stdout.buffer
        file.write(output + b"\n")
        file.flush()


def print_message(message: str) -> None:
    """Print `message` as one line on standard error. Standard output is reserved for data."""
    print(escape_control_characters(message), file=sys.stderr, flush=True)


def exit_if_rejected(rejected_count: int) -> None:
    """Report a non-zero `rejected_count` and exit with `EXIT_REJECTED`."""
    if rejected_count:
        subject = "record was" if rejected_count == 1 else "records were"
        print_message(f"flagpost: {rejected_count:,} {subject} rejected")
        sys.exit(EXIT_REJECTED)


def discard_stdout() -> None:
    """Redirect standard output to the null device, so that the flush at exit cannot fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
