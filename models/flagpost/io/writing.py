"""Writes CSV, TSV and Excel tables in which a spreadsheet evaluates no cell as a formula."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import count
from pathlib import Path
from typing import Any

from flagpost.errors import FlagpostError

type RowWriter = Callable[[Iterable[Sequence[Any]]], None]

# Excel's limits.
MAX_CELL_CHARS = 32_767
MAX_SHEET_ROWS = 1_048_576

_PLAIN_TYPES = frozenset({str, int, float, bool, type(None)})
_FORMULA_START = re.compile(r"(?![+-]\d[\d.,]*(?:[eE][+-]?\d+)?\Z)(?:[\t\r]|\s*[=+@-])")
_REQUIRES_XML_ESCAPE = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def format_cell(value: Any) -> Any:
    """Return `value`, as text if it is of a type that Parquet has and a spreadsheet lacks."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, datetime) and value.tzinfo:
        return value.isoformat()
    return value if isinstance(value, date | time | timedelta | Decimal) else str(value)


@contextmanager
def open_csv_writer(
    path: Path, separator: str, encoding: str, has_byte_order_mark: bool
) -> Iterator[RowWriter]:
    """Yield a function that writes rows to `path`.

    CSV has no cell types, so a cell that a spreadsheet would evaluate is prefixed with an apostrophe.
    """

    def write_rows(rows: Iterable[Sequence[Any]]) -> None:
        try:
            writer.writerows(
                [f"'{cell}" if type(cell) is str and _FORMULA_START.match(cell) else cell for cell in cells]
                for cells in (
                    row if _PLAIN_TYPES.issuperset(map(type, row)) else map(format_cell, row) for row in rows
                )
            )
        except UnicodeError as error:
            raise FlagpostError(f"a row cannot be written as {encoding}; write .xlsx instead") from error

    with path.open("w", encoding=encoding, errors="surrogateescape", newline="") as file:
        file.write("\ufeff" if has_byte_order_mark else "")
        writer = csv.writer(file, delimiter=separator)
        yield write_rows


@contextmanager
def open_workbook_writer(path: Path) -> Iterator[RowWriter]:
    """Yield a function that appends rows to a sheet, and save it to `path` if the block succeeds."""
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    workbook, row_numbers = Workbook(write_only=True), count(1)
    sheet = workbook.create_sheet("Posts")

    def create_text_cell(text: str) -> Any:
        text = _REQUIRES_XML_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", text)
        if len(text) > MAX_CELL_CHARS:
            raise FlagpostError(f"a workbook's cell holds at most {MAX_CELL_CHARS:,} characters; write .csv")
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = "s"
        return cell

    def write_rows(rows: Iterable[Sequence[Any]]) -> None:
        for row in rows:
            if next(row_numbers) > MAX_SHEET_ROWS:
                raise FlagpostError(f"a workbook's sheet holds at most {MAX_SHEET_ROWS:,} rows; write .csv")
            sheet.append(
                [
                    (create_text_cell(cell) if cell else None) if type(cell) is str else cell
                    for cell in map(format_cell, row)
                ]
            )

    try:
        yield write_rows
    except BaseException:
        sheet.close()
        raise
    workbook.save(path)
