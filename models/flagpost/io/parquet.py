"""Reads and writes Parquet, a batch of rows at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import date, time
from decimal import Decimal
from pathlib import Path
from typing import IO, Any
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq

from flagpost.errors import FlagpostError
from flagpost.io.columns import get_field, normalise_column_name
from flagpost.io.header import Header, build_header, build_missing_header_error
from flagpost.io.lines import MAX_RECORD_CHARS
from flagpost.io.records import Record, Rejected, build_row
from flagpost.io.writing import RowWriter, format_cell

MAX_ROW_BYTES = MAX_RECORD_CHARS
"""The maximum mean size of the rows of a batch or a row group."""
MAX_ROW_VALUES = 100_000
MAX_COMPRESSION_RATIO = 200

_UNCHECKED_COLUMN_BYTES = 16 * 1024 * 1024
_MAX_BATCH_BYTES = 128 * 1024 * 1024
_MAX_BATCH_ROWS = 1024
_ROW_GROUP_ROWS = 16_384
_ARROW_TYPES = {float: pa.float64(), bool: pa.bool_(), str: pa.string()}


def read_parquet(
    file: IO[bytes], text_column: str | None, on_header: Callable[[Header], None]
) -> Iterator[list[Record]]:
    """Yield the rows of `file`, numbered from 1. `text_column` may be a dotted path into a struct."""
    if not file.seekable():
        raise FlagpostError("Parquet cannot be read from a pipe; give its file's name")
    try:
        # Without a buffer size, each column of a row group is read whole.
        table = pq.ParquetFile(file, buffer_size=1024 * 1024, pre_buffer=False)
        header = _build_table_header(table.schema_arrow, text_column)
        on_header(header)
        text_path = text_column if text_column and "." in text_column else header.text_column
        row_number = 1
        for index in range(table.num_row_groups):
            batch_size = _choose_batch_size(table.metadata.row_group(index))
            for batch in table.iter_batches(batch_size, [index], use_threads=False):
                if batch.nbytes > max(MAX_ROW_BYTES * batch.num_rows, _UNCHECKED_COLUMN_BYTES):
                    raise _build_limit_error()
                rows = zip(*(column.to_pylist() for column in batch.columns), strict=True)
                yield [_build_record(header, text_path, *row) for row in enumerate(rows, row_number)]
                row_number += batch.num_rows
    except (pa.ArrowException, ValueError, OverflowError) as error:
        if isinstance(error, FlagpostError):
            raise
        raise FlagpostError(f"it is not valid Parquet: {str(error)[:200]}") from error


def _build_table_header(schema: Any, text_column: str | None) -> Header:
    header = build_header(schema.names, text_column)
    if not header and text_column:
        header = build_header(schema.names, text_column.partition(".")[0])
    if not header:
        raise build_missing_header_error(",".join(schema.names), text_column)
    return Header(header.raw_names, header.names, header.text_column, schema.types)


def _choose_batch_size(row_group: Any) -> int:
    """Return a number of rows that fits in memory. Raises `FlagpostError` if `row_group` is over a limit."""
    row_count, max_row_bytes = max(row_group.num_rows, 1), 1.0
    for column in map(row_group.column, range(row_group.num_columns)):
        size = column.total_uncompressed_size
        ratio = size / max(column.total_compressed_size, 1)
        is_oversized = size > MAX_ROW_BYTES * row_count or ratio > MAX_COMPRESSION_RATIO
        if (
            size > _UNCHECKED_COLUMN_BYTES and is_oversized
        ) or column.num_values > MAX_ROW_VALUES * row_count:
            raise _build_limit_error()
        # Every row may repeat one dictionary entry, which may be as large as the dictionary.
        if column.has_dictionary_page:
            max_row_bytes = max(
                max_row_bytes, (column.data_page_offset - column.dictionary_page_offset) * ratio
            )
    return max(1, min(int(_MAX_BATCH_BYTES / max_row_bytes), _MAX_BATCH_ROWS))


def _build_limit_error() -> FlagpostError:
    return FlagpostError(
        f"its rows are over the limit of {MAX_ROW_BYTES:,} bytes or {MAX_ROW_VALUES:,} values, or a large "
        f"column is compressed over {MAX_COMPRESSION_RATIO} times; save only the columns of the posts"
    )


def _build_record(header: Header, text_path: str, row_number: int, values: Sequence[Any]) -> Record:
    fields = {
        name: value if type(value) is str else _convert_value(value)
        for name, value in zip(header.names, values, strict=True)
        # NaN, a data frame's missing value, is not equal to itself.
        if value is not None and value == value
    }
    is_column = normalise_column_name(text_path) == header.text_column
    text = fields.pop(header.text_column, None) if is_column else get_field(fields, text_path)
    if not isinstance(text, str | None):
        return Rejected(row_number, f"{text_path!r} is not a string", values)
    return build_row(row_number, text or "", fields, values)


def _convert_value(value: Any) -> Any:
    """Return `value` in the type that it would have in JSON. Older writers store text as bytes."""
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return value
    return str(value) if isinstance(value, Decimal | UUID) else value


@contextmanager
def open_parquet_writer(path: Path, column_types: Mapping[str, Any]) -> Iterator[RowWriter]:
    """Yield a function that writes rows to `path`. The first row has the names of the columns.

    `column_types` maps a name to `float`, `bool` or an Arrow type. Any other column is written as strings.
    """
    pending_rows: list[Sequence[Any]] = []
    writer: Any = None

    def write_row_group() -> None:
        arrays = [
            _build_array([row[index] for row in pending_rows], data_type)
            for index, data_type in enumerate(writer.schema.types)
        ]
        writer.write_table(pa.Table.from_arrays(arrays, schema=writer.schema))
        pending_rows.clear()

    def write_rows(rows: Iterable[Sequence[Any]]) -> None:
        nonlocal writer
        for row in rows:
            if writer is None:
                types = (column_types.get(name, str) for name in row)
                fields = zip(row, (_ARROW_TYPES.get(value, value) for value in types), strict=True)
                writer = stack.enter_context(pq.ParquetWriter(path, pa.schema(list(fields))))
            else:
                pending_rows.append(row)
        if len(pending_rows) >= _ROW_GROUP_ROWS:
            write_row_group()

    with ExitStack() as stack:
        yield write_rows
        if pending_rows:
            write_row_group()


def _build_array(values: list[Any], data_type: Any) -> Any:
    if data_type == pa.string():
        # A rejected row may have the surrogates that replace undecodable bytes.
        values = [
            None if value is None else str(format_cell(value)).encode(errors="replace") for value in values
        ]
    return pa.array(values, data_type)
