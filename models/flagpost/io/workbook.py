"""Reads the sheet of an Excel workbook that has a text column."""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from itertools import islice
from typing import IO, Any, NamedTuple
from zipfile import ZipFile

from openpyxl import load_workbook
from openpyxl.utils.escape import unescape
from openpyxl.worksheet.formula import ArrayFormula, DataTableFormula

from flagpost.errors import FlagpostError
from flagpost.io.header import (
    MAX_TITLE_LINES,
    Header,
    build_header,
    build_missing_header_error,
    strip_trailing_blanks,
)
from flagpost.io.records import Record, Rejected
from flagpost.io.workbook_limits import check_part_sizes
from flagpost.io.writing import MAX_SHEET_ROWS

MAX_UNCOMPRESSED_BYTES = 2 * 1024**3

_SIGNIFICANT_DIGITS = 15
_ROWS_PER_CHUNK = 256
_ESCAPE_SEQUENCES = re.compile("(?:_x[0-9A-Fa-f]{4}_)+")

type _NumberedRows = Iterator[tuple[int, list[Any]]]
"""The number and the values of each non-empty row. The value of a formula cell is its source text."""


class _SheetTable(NamedTuple):
    title: str
    header: Header
    rejections: list[Rejected]
    rows: _NumberedRows


def read_workbook(
    file: IO[bytes], text_column: str | None, sheet_title: str | None, on_header: Callable[[Header], None]
) -> Iterator[list[Record]]:
    """Yield the records of the sheet `sheet_title`, or of the only visible sheet with a text column."""
    with _translate_errors(), closing(_open_workbook(file, data_only=False)) as workbook:
        if not (table := _find_table(workbook, text_column, sheet_title)):
            return
        on_header(table.header)
        yield list(table.rejections)
        resolver = _FormulaResolver(file, table.title, table.header.text_index)
        while rows := list(islice(table.rows, _ROWS_PER_CHUNK)):
            records = (
                _build_record(table.header, row_number, resolver.resolve_formulas(row_number, values))
                for row_number, values in rows
            )
            yield [record for record in records if record]


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except FlagpostError:
        raise
    # For a corrupt file, openpyxl propagates any exception of its zip and XML parsers.
    except Exception as error:
        raise FlagpostError(
            "it is a zip file, but not a valid .xlsx workbook; unpack it or save it again"
        ) from error


def _open_workbook(file: IO[bytes], data_only: bool) -> Any:
    archive = ZipFile(file)
    if sum(member.file_size for member in archive.infolist()) > MAX_UNCOMPRESSED_BYTES:
        raise FlagpostError(f"it unpacks to over {MAX_UNCOMPRESSED_BYTES:,} bytes; save it as CSV")
    check_part_sizes(archive)
    # openpyxl warns about styles and extensions that saving would lose, and the workbook is never saved.
    warnings.filterwarnings("ignore", module="openpyxl")
    return load_workbook(file, read_only=True, data_only=data_only, keep_links=False)


def _find_table(workbook: Any, text_column: str | None, sheet_title: str | None) -> _SheetTable | None:
    """Return the only sheet that has a text column, or None if all sheets are empty."""
    if sheet_title:
        sheets = [sheet for sheet in workbook.worksheets if sheet.title.lower() == sheet_title.lower()]
    else:
        sheets = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
    if not sheets:
        raise FlagpostError(f"choose one of its sheets with --sheet: {_format_titles(workbook.worksheets)}")
    tables, first_lines = [], []
    for sheet in sheets:
        rows = _read_nonempty_rows(sheet)
        preceding_rows: list[tuple[int, list[str]]] = []
        for row_number, values in islice(rows, MAX_TITLE_LINES + 1):
            if header := build_header(cells := _format_cells(values), text_column):
                rejections = header.reject_preceding_rows(row_number, preceding_rows)
                tables.append(_SheetTable(sheet.title, header, rejections, rows))
                break
            preceding_rows.append((row_number, cells))
        first_lines += [",".join(cells) for _, cells in preceding_rows[:1]]
    if len(tables) > 1:
        raise FlagpostError(f"several sheets hold posts; choose with --sheet: {_format_titles(tables)}")
    if not tables and first_lines:
        raise build_missing_header_error(first_lines[0], text_column)
    return tables[0] if tables else None


def _format_titles(sheets: list[Any]) -> str:
    return ", ".join(repr(sheet.title[:40]) for sheet in sheets[:20])


def _enumerate_rows(sheet: Any, values_only: bool) -> Iterator[tuple[int, Any]]:
    # Some programs declare wrong dimensions, and openpyxl would skip the rows outside them.
    sheet.reset_dimensions()
    return enumerate(sheet.iter_rows(values_only=values_only), 1)


def _read_nonempty_rows(sheet: Any) -> _NumberedRows:
    for row_number, row in _enumerate_rows(sheet, values_only=True):
        if row_number > MAX_SHEET_ROWS:
            raise FlagpostError(f"the sheet has more than {MAX_SHEET_ROWS:,} rows; save it as CSV")
        values = list(row)
        while values and values[-1] in (None, ""):
            values.pop()
        if values:
            yield row_number, [_unescape_value(value) for value in values]


def _unescape_value(value: Any) -> Any:
    """Decode escapes such as `_x000D_`, which store control characters and sometimes surrogate pairs."""
    if not isinstance(value, str):
        return value
    text = _ESCAPE_SEQUENCES.sub(
        lambda match: unescape(match[0]).encode("utf-16", "surrogatepass").decode("utf-16", "replace"), value
    )
    return text.replace("\r\n", "\n")


def _format_cells(values: list[Any]) -> list[str]:
    return strip_trailing_blanks(["" if value is None else str(value) for value in values])


def _build_record(header: Header, row_number: int, values: list[Any]) -> Record | None:
    if not (cells := _format_cells(values)):
        return None
    cells += [""] * (len(header.names) - len(cells))
    if "id" in header.names[: len(values)] and _is_rounded(values[id_index := header.names.index("id")]):
        # `build_row` rejects an id in scientific notation.
        digits = cells[id_index]
        cells[id_index] = f"{digits[0]}.{digits[1:_SIGNIFICANT_DIGITS]}E+{len(digits) - 1}"
    return header.parse_row(row_number, cells, values)


def _is_rounded(value: object) -> bool:
    """Return whether `value` has only zeros after the 15 significant digits that Excel stores."""
    return (
        type(value) is int
        and value >= 10**_SIGNIFICANT_DIGITS
        and not str(value)[_SIGNIFICANT_DIGITS:].strip("0")
    )


def _is_formula(value: object) -> bool:
    if isinstance(value, str):
        return value.startswith("=")
    return isinstance(value, ArrayFormula | DataTableFormula)


class _FormulaResolver:
    """Reads the cached values of formulas in a second pass, which starts only if the sheet has a formula."""

    def __init__(self, file: IO[bytes], sheet_title: str, text_index: int) -> None:
        self._file, self._sheet_title, self._text_index = file, sheet_title, text_index

    @cached_property
    def _value_rows(self) -> Iterator[tuple[int, Any]]:
        sheet = _open_workbook(self._file, data_only=True)[self._sheet_title]
        return _enumerate_rows(sheet, values_only=False)

    def resolve_formulas(self, row_number: int, values: list[Any]) -> list[Any]:
        """Replace the formulas in `values` in place. `row_number` must increase from call to call."""
        if formula_indices := [index for index, value in enumerate(values) if _is_formula(value)]:
            cells = next(cells for current_number, cells in self._value_rows if current_number == row_number)
            for index in formula_indices:
                # A post that starts with `=` may be stored as a formula, whose cached value is not a string.
                is_post_text = index == self._text_index and isinstance(values[index], str)
                if not is_post_text or cells[index].data_type in ("s", "str"):
                    values[index] = _unescape_value(cells[index].value)
        return values
