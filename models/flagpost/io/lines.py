"""Splits text chunks into lines for a line parser, and parses plain text with one post per line."""

from collections.abc import Iterable, Iterator
from typing import Protocol

from flagpost.io.records import Record, Rejected, build_row

MAX_RECORD_CHARS = 1024 * 1024
"""The maximum length of a record with all its fields. The longest text fits with every byte escaped."""

DECODING_ERROR = "its bytes do not decode; name the file's encoding with --encoding, such as cp1252"


class LineParser(Protocol):
    """An incremental parser from lines to records."""

    def parse_lines(self, first_line_number: int, lines: list[str]) -> list[Record]:
        """Return the records that `lines` complete."""
        ...

    def flush_records(self) -> list[Record]:
        """Return the records that are still buffered at the end of the file."""
        return []


class PlainTextParser(LineParser):
    """Parses each non-blank line as the text of one post."""

    def parse_lines(self, first_line_number: int, lines: list[str]) -> list[Record]:
        return [
            Rejected(line_number, error)
            if (error := find_record_error(line))
            else build_row(line_number, line, {})
            for line_number, line in enumerate(lines, first_line_number)
            if line.strip()
        ]


def parse_line_chunks(chunks: Iterable[str], parser: LineParser) -> Iterator[list[Record] | None]:
    """Yield the records that each of `chunks` completes, or None when the next read may block.

    An unfinished line is truncated to `MAX_RECORD_CHARS + 1` characters, which `find_record_error` reports.
    """
    line_number, partial_line = 1, ""
    for chunk in chunks:
        if not chunk:
            yield None
            continue
        lines = chunk.split("\n")
        lines[0] = partial_line + lines[0]
        partial_line = lines.pop()[: MAX_RECORD_CHARS + 1]
        yield parser.parse_lines(line_number, lines)
        line_number += len(lines)
    yield parser.parse_lines(line_number, [partial_line] if partial_line else [])
    yield parser.flush_records()


def find_record_error(record_text: str) -> str | None:
    """Return an error message if `record_text` is too long or has undecodable bytes, or else None."""
    if len(record_text) > MAX_RECORD_CHARS:
        return f"the record is over the limit of {MAX_RECORD_CHARS:,} characters"
    return None if record_text.isascii() else find_decoding_error(record_text)


def find_decoding_error(record_text: str) -> str | None:
    """Return an error message if `record_text` has the surrogates that replace undecodable bytes."""
    try:
        record_text.encode()
    except UnicodeEncodeError:
        return DECODING_ERROR
    return None
