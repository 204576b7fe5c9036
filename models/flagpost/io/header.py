"""Detects a table's header, and from it the dialect of a delimited text file."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from flagpost.errors import FlagpostError
from flagpost.io.cells import Dialect, matches_column_count
from flagpost.io.columns import check_unique_names, find_text_column, normalise_column_name
from flagpost.io.records import Rejected, Row, build_row, strip_zero_fraction

SEPARATORS = ",;\t|"
MAX_TITLE_LINES = 20


@dataclass(frozen=True)
class Header:
    """A table's column names, as written (`raw_names`) and normalised (`names`)."""

    raw_names: list[str]
    names: list[str]
    text_column: str
    column_types: Sequence[Any] = ()
    """The Arrow type of each column of a Parquet file."""

    @cached_property
    def text_index(self) -> int:
        return self.names.index(self.text_column)

    def parse_row(self, line_number: int, cells: list[str], raw_values: Sequence[Any]) -> Row | Rejected:
        """Return the post in `cells`. The result keeps `raw_values` for writing the table back."""
        if len(cells) != len(self.names) and not matches_column_count(cells, len(self.names)):
            reason = f"the header has {len(self.names)} cells and this row has {len(cells)}"
            return Rejected(line_number, reason, raw_values)
        fields = {
            name: value for name, cell in zip(self.names, cells, strict=False) if (value := cell.strip())
        }
        fields.pop(self.text_column, None)
        # A workbook's values have types, so "7.0" stays there if it is a string.
        if "id" in fields and (raw_values is cells or type(raw_values[self.names.index("id")]) is float):
            fields["id"] = strip_zero_fraction(fields["id"])
        return build_row(line_number, cells[self.text_index], fields, raw_values)

    def reject_preceding_rows(
        self, header_line_number: int, preceding_rows: list[tuple[int, list[str]]]
    ) -> list[Rejected]:
        """Reject the `preceding_rows` that may be posts: a title has fewer cells than the header."""
        return [
            Rejected(line_number, f"it is above the header on line {header_line_number}", cells)
            for line_number, cells in preceding_rows
            if len(cells) >= len(self.names)
        ]


def build_header(cells: list[str], requested_text_column: str | None) -> Header | None:
    """Return `cells` as a header, or None if none of them names the text column."""
    names = [normalise_column_name(cell) or f"column_{position}" for position, cell in enumerate(cells, 1)]
    if text_column := find_text_column(names, requested_text_column):
        check_unique_names(names)
        return Header(cells, names, text_column)
    return None


def parse_header(
    line: str, default_separator: str, requested_text_column: str | None
) -> tuple[Header, Dialect] | None:
    """Return the header on `line` and its dialect, or None.

    The separator that gives the most columns is tried first, and `default_separator` breaks a tie.
    """
    candidates = {
        separator: split_line_leniently(line, separator) for separator in default_separator + SEPARATORS
    }
    for separator, cells in sorted(candidates.items(), key=lambda candidate: -len(candidate[1])):
        if header := build_header(cells, requested_text_column):
            is_padded = line.count(separator + " ") == line.count(separator) > 0
            has_literal_quotes = separator == "\t" and '"' not in line
            return header, Dialect(separator, is_padded, has_literal_quotes)
    return None


def build_missing_header_error(first_line: str, requested_text_column: str | None) -> FlagpostError:
    return FlagpostError(
        f"no {requested_text_column or 'text'!r} column in {first_line[:120]!r}; "
        "name the text's column with --text-column, or add a header"
    )


def split_line_leniently(line: str, separator: str) -> list[str]:
    """Return the cells of `line` without trailing blank ones, accepting invalid quoting."""
    try:
        return strip_trailing_blanks(next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
    except csv.Error:
        return [line]


def strip_trailing_blanks(cells: list[str]) -> list[str]:
    """Remove trailing blank cells from `cells` in place, and return it."""
    while cells and not cells[-1].strip():
        cells.pop()
    return cells
