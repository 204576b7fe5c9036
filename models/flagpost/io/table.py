"""Parses CSV and TSV: optional title lines, a header, then one post per row."""

from collections.abc import Callable

from flagpost.errors import FlagpostError
from flagpost.io.cells import CellSplitter, Dialect, SplitResult, matches_column_count
from flagpost.io.header import (
    MAX_TITLE_LINES,
    Header,
    build_missing_header_error,
    parse_header,
    split_line_leniently,
)
from flagpost.io.lines import LineParser, find_record_error
from flagpost.io.records import Record, Rejected


class TableParser(LineParser):
    """Finds the header, calls `on_header` with it and the separator, and parses the rows that follow."""

    def __init__(
        self, default_separator: str, text_column: str | None, on_header: Callable[[Header, str], None]
    ) -> None:
        self._default_separator = default_separator
        self._text_column = text_column
        self._on_header = on_header
        self._preceding_lines: list[tuple[int, str]] = []
        self._body_parser: _BodyParser | None = None

    def parse_lines(self, first_line_number: int, lines: list[str]) -> list[Record]:
        if self._body_parser:
            return self._body_parser.parse_lines(first_line_number, lines)
        for index, line in enumerate(lines):
            if not line.strip(' \t,;|"') or line.startswith("sep="):
                continue
            line_number = first_line_number + index
            if header_and_dialect := parse_header(line, self._default_separator, self._text_column):
                if error := find_record_error(line):
                    raise FlagpostError(f"the header on line {line_number}: {error}")
                rejections = self._start_body(line_number, *header_and_dialect)
                return [*rejections, *self.parse_lines(line_number + 1, lines[index + 1 :])]
            self._preceding_lines.append((line_number, line))
            if len(self._preceding_lines) > MAX_TITLE_LINES:
                raise build_missing_header_error(self._preceding_lines[0][1], self._text_column)
        return []

    def flush_records(self) -> list[Record]:
        if self._body_parser:
            return self._body_parser.flush_records()
        if self._preceding_lines:
            raise build_missing_header_error(self._preceding_lines[0][1], self._text_column)
        return []

    def _start_body(self, header_line_number: int, header: Header, dialect: Dialect) -> list[Rejected]:
        """Create the body parser, and return the rejections of the lines above `header`."""
        self._on_header(header, dialect.separator)
        self._body_parser = _BodyParser(header, dialect)
        preceding_rows = [
            (line_number, split_line_leniently(line, dialect.separator))
            for line_number, line in self._preceding_lines
        ]
        return header.reject_preceding_rows(header_line_number, preceding_rows)


class _BodyParser(LineParser):
    def __init__(self, header: Header, dialect: Dialect) -> None:
        self._header = header
        self._separator = dialect.separator
        self._splitter = CellSplitter(dialect, len(header.names))

    def parse_lines(self, first_line_number: int, lines: list[str]) -> list[Record]:
        return self._build_records(self._splitter.split_lines(first_line_number, lines))

    def flush_records(self) -> list[Record]:
        return self._build_records(self._splitter.flush_buffer())

    def _build_records(self, results: list[SplitResult]) -> list[Record]:
        header, has_single_column = self._header, len(self._header.names) == 1
        records: list[Record] = []
        for result in results:
            if isinstance(result, Rejected):
                records.append(result)
                continue
            line_number, cells = result
            if cells and (cells[0].strip() or any(map(str.strip, cells))):
                if has_single_column and not matches_column_count(cells, 1):
                    cells = [self._separator.join(cells)]
                records.append(header.parse_row(line_number, cells, cells))
        return records
