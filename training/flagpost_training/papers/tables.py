"""Reads the publishers' CSV and TSV files."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from flagpost.errors import FlagpostError


def read_table(
    path: Path, columns: Sequence[str], *, has_header: bool = False, is_quoted: bool = True
) -> list[dict[str, str]]:
    """Return `columns` of each row. Without a header, `columns` names the leading columns.

    The delimiter is a comma in a .csv file, and otherwise a tab.
    """
    delimiter, delimiter_name = (",", "commas") if path.suffix == ".csv" else ("\t", "tabs")
    expectation = f"expected {', '.join(columns)}, separated by {delimiter_name}"
    rows = []
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE
            reader = csv.reader(file, delimiter=delimiter, quoting=quoting)
            lines = (cells for cells in reader if "".join(cells).strip())
            header = [name.strip().lower() for name in (next(lines, columns) if has_header else columns)]
            if missing := [column for column in columns if column.lower() not in header]:
                raise FlagpostError(f"{path}: the first line has no {missing[0]} column; {expectation}")
            for cells in lines:
                values = dict(zip(header, cells, strict=False))
                rows.append({column: values.get(column.lower(), "") for column in columns})
                if missing := [column for column, value in rows[-1].items() if not value.strip()]:
                    raise FlagpostError(f"{path}, line {reader.line_num}: no {missing[0]}; {expectation}")
    except UnicodeError as error:
        raise FlagpostError(f"{path} is not UTF-8") from error
    except csv.Error as error:
        raise FlagpostError(f"{path}, line {reader.line_num}: {error}") from error
    if not rows:
        raise FlagpostError(f"{path} has no rows")
    return rows
