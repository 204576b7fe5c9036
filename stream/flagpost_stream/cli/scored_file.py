"""Writes `classify --output`: the input table with verdict columns appended, or JSON Lines."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from flagpost import Verdict, Verdicts
from flagpost.errors import FlagpostError
from flagpost.io.formats import FORMAT_BY_SUFFIX, Format
from flagpost.io.reader import PostReader
from flagpost.io.records import Deletion, Record, Rejected, Row
from flagpost.io.writing import RowWriter, open_csv_writer, open_workbook_writer
from flagpost_stream.cli.output_file import open_output_path
from flagpost_stream.cli.verdict_output import VerdictWriter, print_verdict_lines, select_rows
from flagpost_stream.settings import Settings

_LEADING_SCORE_COUNT = 2
"""Scores that precede `labels`. The rest follow `target`, so adding categories moves no column."""
_CONTEXT_FIELDS = ("author", "created_at")
"""Appended after the verdict columns, if the input is no table and its first batch has them."""


def list_verdict_columns(category_names: Sequence[str]) -> list[str]:
    """Return the names of the appended columns. The prefix distinguishes them from the file's own labels."""
    leading, trailing = category_names[:_LEADING_SCORE_COUNT], category_names[_LEADING_SCORE_COUNT:]
    names = ("status", "language", *leading, "labels", "flagged", "target", *trailing)
    return [f"flagpost_{name}" for name in names]


def _build_verdict_cells(verdict: Verdict, category_names: Sequence[str]) -> list[Any]:
    scores = list(map(verdict.scores.get, category_names))
    return [
        verdict.status,
        verdict.language,
        *scores[:_LEADING_SCORE_COUNT],
        " ".join(verdict.labels),
        verdict.flagged,
        verdict.target,
        *scores[_LEADING_SCORE_COUNT:],
    ]


@contextmanager
def open_scored_file(path: Path, reader: PostReader, settings: Settings) -> Iterator[VerdictWriter]:
    """Yield a writer for the records of `reader`. `path` is replaced atomically if the block succeeds."""
    format = FORMAT_BY_SUFFIX.get(path.suffix.lower())
    if format not in ("csv", "tsv", "xlsx", "parquet", "jsonl"):
        raise FlagpostError(
            f"--output needs a name that ends in .csv, .tsv, .xlsx, .parquet or .jsonl, not {path.name!r}"
        )
    with open_output_path(path) as temporary_path, ExitStack() as exit_stack:
        if format == "jsonl":
            yield partial(print_verdict_lines, file=exit_stack.enter_context(temporary_path.open("wb")))
        else:
            table = _ScoredTable(temporary_path, format, reader, exit_stack)
            yield table.write_verdicts
            if not table.is_open:
                # An input without records still gets a header, whose score columns depend on the bundle.
                table.write_verdicts([], settings.load_classifier().classify([]))


class _ScoredTable:
    """Opens its file at the first batch, when the input's header and the bundle's categories are known."""

    def __init__(self, path: Path, format: Format, reader: PostReader, exit_stack: ExitStack) -> None:
        self._path, self._format, self._reader, self._exit_stack = path, format, reader, exit_stack
        self._write_rows: RowWriter | None = None
        self._context_fields: list[str] = []

    @property
    def is_open(self) -> bool:
        return self._write_rows is not None

    def write_verdicts(self, records: Sequence[Record], verdicts: Verdicts) -> None:
        """Write each of `records` with its verdict. Rejected rows are kept; deletions are skipped."""
        header, verdict_columns = self._reader.header, list_verdict_columns(verdicts.category_names)
        names, raw_names = (header.names, header.raw_names) if header else (["id", "text"],) * 2
        # Scoring a table again replaces its verdict columns.
        copied_indices = [index for index, name in enumerate(names) if name not in verdict_columns]
        rows: list[tuple[list[Any], list[Any]]] = []
        if not self._write_rows:
            self._write_rows = self._open_writer(verdicts.category_names)
            if not header:
                first_rows = select_rows(records)
                self._context_fields = [
                    name for name in _CONTEXT_FIELDS if any(row.fields.get(name) for row in first_rows)
                ]
            rows.append((raw_names, verdict_columns + self._context_fields))
        scored_cells = (_build_verdict_cells(verdict, verdicts.category_names) for verdict in verdicts)
        rejected_cells = ["rejected", *[None] * (len(verdict_columns) - 1)]
        rows += [
            (
                self._build_input_cells(record),
                (next(scored_cells) if type(record) is Row else rejected_cells)
                + self._build_context_cells(record),
            )
            for record in records
            if not isinstance(record, Deletion)
        ]
        self._write_rows(
            [*(input_cells[index] for index in copied_indices), *verdict_cells]
            for input_cells, verdict_cells in rows
        )

    def _build_input_cells(self, record: Row | Rejected) -> list[Any]:
        """Return one cell per input column. Excess cells of a rejected row are joined into the last one."""
        if not (header := self._reader.header):
            return [record.id, record.text] if isinstance(record, Row) else [None, None]
        cells, column_count = list(record.cells), len(header.names)
        if any(cell not in (None, "") for cell in cells[column_count:]):
            excess_cells = ("" if cell is None else str(cell) for cell in cells[column_count - 1 :])
            cells[column_count - 1 :] = [(self._reader.separator or ",").join(excess_cells)]
        return cells + [None] * (column_count - len(cells))

    def _build_context_cells(self, record: Row | Rejected) -> list[str | None]:
        fields = record.fields if isinstance(record, Row) else {}
        return [None if fields.get(name) is None else str(fields[name]) for name in self._context_fields]

    def _open_writer(self, category_names: Sequence[str]) -> RowWriter:
        if self._format == "parquet":
            from flagpost.io.parquet import open_parquet_writer

            header = self._reader.header
            column_types = dict(zip(header.raw_names, header.column_types, strict=False)) if header else {}
            column_types |= {f"flagpost_{name}": float for name in category_names}
            column_types["flagpost_flagged"] = bool
            return self._exit_stack.enter_context(open_parquet_writer(self._path, column_types))
        if self._format == "xlsx":
            return self._exit_stack.enter_context(open_workbook_writer(self._path))
        reader = self._reader
        separator = "\t" if self._format == "tsv" else (reader.separator or ",").replace("\t", ",")
        if reader.separator:
            encoding, has_byte_order_mark = reader.encoding, reader.has_byte_order_mark
        else:
            # Excel decodes CSV as UTF-8 only if it has a byte-order mark.
            encoding, has_byte_order_mark = "utf-8", reader.header is not None
        return self._exit_stack.enter_context(
            open_csv_writer(self._path, separator, encoding, has_byte_order_mark)
        )
