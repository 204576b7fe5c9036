"""Splits a table's lines into cells, so that an unbalanced quote invalidates at most one row."""

import csv
from dataclasses import dataclass

from flagpost.io.lines import MAX_RECORD_CHARS, find_record_error
from flagpost.io.records import Rejected

type SplitResult = tuple[int, list[str]] | Rejected
"""The number of a record's first line with the record's cells, or a rejection."""


@dataclass(frozen=True)
class Dialect:
    """The separator and quoting conventions of a delimited text file."""

    separator: str
    is_padded: bool = False
    """A space follows each separator."""
    has_literal_quotes: bool = False
    """Quotes are literal text, as in most TSV, unless the row is only valid with quoting."""

    def split_record(self, record_text: str) -> list[str] | None:
        """Return the cells of `record_text`, or None if it ends inside quotes.

        Raises `csv.Error` for a misplaced quote.
        """
        if '"' not in record_text and not self.is_padded:
            return record_text.split(self.separator)
        # The reader consumes the second line only if `record_text` leaves a quote open.
        reader = csv.reader(
            (record_text, '"'), delimiter=self.separator, skipinitialspace=self.is_padded, strict=True
        )
        cells = next(reader)
        return cells if reader.line_num == 1 else None


def matches_column_count(cells: list[str], column_count: int) -> bool:
    """Return whether there are `column_count` cells, ignoring additional blank ones."""
    return len(cells) >= column_count and not any(map(str.strip, cells[column_count:]))


class CellSplitter:
    """Buffers the lines of a quoted cell until it closes, and re-parses them separately if it never does."""

    def __init__(self, dialect: Dialect, column_count: int) -> None:
        self._dialect = dialect
        self._column_count = column_count
        self._buffered_lines: list[tuple[int, str]] = []
        self._buffered_chars = 0
        self._buffer_starts_with_literal_row = False
        # The csv module's limit is process-wide, so it is never lowered.
        csv.field_size_limit(max(csv.field_size_limit(), 4 * MAX_RECORD_CHARS))

    def split_lines(self, first_line_number: int, lines: list[str]) -> list[SplitResult]:
        """Return the records that `lines` complete."""
        results: list[SplitResult] = []
        separator, is_padded = self._dialect.separator, self._dialect.is_padded
        for line_number, line in enumerate(lines, first_line_number):
            if self._buffered_lines or is_padded or '"' in line or find_record_error(line):
                results += self._consume_line(line_number, line)
            else:
                results.append((line_number, line.split(separator)))
        return results

    def flush_buffer(self) -> list[SplitResult]:
        """Split each buffered line separately.

        A quote that a later buffered line opens would fail at the same position, so none is buffered again.
        """
        buffered_lines, self._buffered_lines = self._buffered_lines, []
        return [
            self._split_single_line(line_number, line)
            or self._split_or_reject(line_number, line, "a quote mark is never closed")
            for line_number, line in buffered_lines
        ]

    def _consume_line(self, line_number: int, line: str) -> list[SplitResult]:
        if self._buffered_lines:
            return self._continue_record(line_number, line)
        if result := self._split_single_line(line_number, line):
            return [result]
        self._buffered_lines, self._buffered_chars = [(line_number, line)], len(line)
        self._buffer_starts_with_literal_row = self._is_literal_row(line)
        return []

    def _split_single_line(self, line_number: int, line: str) -> SplitResult | None:
        """Return the record on `line`, or None if `line` ends inside quotes."""
        if error := find_record_error(line):
            # A multi-line record with undecodable bytes is read to its end, so that it is rejected once.
            is_incomplete = len(line) <= MAX_RECORD_CHARS and self._has_open_quote(line)
            return None if is_incomplete else self._reject_line(line_number, error, line)
        try:
            cells = self._dialect.split_record(line)
        except csv.Error:
            return self._split_or_reject(
                line_number, line, "a quote mark inside a quoted cell is not doubled"
            )
        if cells is None:
            return None
        if self._dialect.has_literal_quotes and '"' in line and not self._requires_quoting(cells):
            return line_number, line.split(self._dialect.separator)
        return line_number, cells

    def _continue_record(self, line_number: int, line: str) -> list[SplitResult]:
        start_line_number = self._buffered_lines[0][0]
        self._buffered_chars += len(line) + 1
        is_separate_row = self._buffer_starts_with_literal_row and self._is_literal_row(line)
        if self._buffered_chars <= MAX_RECORD_CHARS and not is_separate_row:
            if self._has_open_quote('"' + line):
                self._buffered_lines.append((line_number, line))
                return []
            record_text = "\n".join([*(buffered for _, buffered in self._buffered_lines), line])
            if (cells := self._split_complete_record(record_text)) is not None:
                self._buffered_lines = []
                error = find_record_error(record_text)
                return [Rejected(start_line_number, error, cells) if error else (start_line_number, cells)]
        return self.flush_buffer() + self._consume_line(line_number, line)

    def _has_open_quote(self, line: str) -> bool:
        try:
            return self._dialect.split_record(line) is None
        except csv.Error:
            return False

    def _split_complete_record(self, record_text: str) -> list[str] | None:
        try:
            cells = self._dialect.split_record(record_text)
        except csv.Error:
            return None
        return cells if cells and matches_column_count(cells, self._column_count) else None

    def _requires_quoting(self, cells: list[str]) -> bool:
        separator = self._dialect.separator
        return matches_column_count(cells, self._column_count) and any(
            '"' in cell or separator in cell for cell in cells
        )

    def _is_literal_row(self, line: str) -> bool:
        """Return whether `line` is a complete row when its quotes are literal text."""
        return self._dialect.has_literal_quotes and matches_column_count(
            line.split(self._dialect.separator), self._column_count
        )

    def _split_or_reject(self, line_number: int, line: str, reason: str) -> SplitResult:
        """Split `line` with literal quotes if the dialect allows them, or else reject it with `reason`."""
        error = find_record_error(line)
        if self._dialect.has_literal_quotes and not error:
            return line_number, line.split(self._dialect.separator)
        return self._reject_line(line_number, error or reason, line)

    def _reject_line(self, line_number: int, reason: str, line: str) -> Rejected:
        return Rejected(line_number, reason, line.split(self._dialect.separator))
