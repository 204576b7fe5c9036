"""Streams the posts of a file in batches."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from io import BufferedReader
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from flagpost.errors import FlagpostError
from flagpost.io.formats import Format, detect_text_format
from flagpost.io.header import Header
from flagpost.io.lines import MAX_RECORD_CHARS, PlainTextParser, parse_line_chunks
from flagpost.io.records import Deletion, Record, Rejected, Row
from flagpost.io.source import is_parquet_file, is_zip_file, open_source, read_text_chunks
from flagpost.io.table import TableParser

if TYPE_CHECKING:
    import zipfile

type _Batches = Iterator[list[Record] | None]
"""The records of each chunk, or None when the next read may block."""

_MAX_CHUNKS_PER_BATCH = 32
"""Bounds the memory of a batch of very long records."""

_BYTE_ORDER_MARK = "\ufeff"


def read_posts(
    source: str | Path,
    format: Format | None = None,
    *,
    encoding: str = "utf-8",
    text_column: str | None = None,
    sheet: str | None = None,
    batch_size: int = 2048,
) -> Iterator[list[Row | Rejected]]:
    """Yield the posts of the file `source`, or of standard input for "-", in order and in batches.

    A batch has at most `batch_size` records; from a pipe, it has those that have arrived. An invalid record
    is yielded as `Rejected`. An error that affects the whole file raises `FlagpostError`, after the records
    that precede it have been yielded.
    """
    for records in PostReader(source, format, encoding, text_column, sheet).read_batches(batch_size):
        if posts := [record for record in records if not isinstance(record, Deletion)]:
            yield posts


@dataclass
class PostReader:
    """Reads a file as `read_posts` does, including deletions, and records the layout of a table."""

    source: str | Path
    format: Format | None = None
    encoding: str = "utf-8"
    text_column: str | None = None
    sheet: str | None = None
    header: Header | None = field(default=None, init=False)
    """A table's header. It is set before the first batch is yielded."""
    separator: str | None = field(default=None, init=False)
    """The separator of a CSV or TSV file."""
    has_byte_order_mark: bool = field(default=False, init=False)

    @property
    def name(self) -> str:
        return "standard input" if self.source == "-" else str(self.source)

    def read_batches(self, batch_size: int) -> Iterator[list[Record]]:
        """Yield the file's records in order, at most `batch_size` at a time."""
        pending: list[Record] = []
        chunk_count = 0
        try:
            for records in self._parse_chunks():
                pending += records or ()
                chunk_count += 1
                should_flush = records is None or chunk_count >= _MAX_CHUNKS_PER_BATCH
                if ready_count := len(pending) if should_flush else len(pending) - len(pending) % batch_size:
                    for start in range(0, ready_count, batch_size):
                        yield pending[start : min(start + batch_size, ready_count)]
                    pending, chunk_count = pending[ready_count:], 0
        except FlagpostError as error:
            if pending:
                yield pending
            raise FlagpostError(f"cannot read {self.name}: {error}") from error
        if pending:
            yield pending

    def _parse_chunks(self) -> _Batches:
        # Parsers are imported late so that they do not delay `flagpost --help`.
        with open_source(self.source) as file:
            if is_zip_file(file):
                yield from self._parse_zip_file(file)
            elif is_parquet_file(file):
                from flagpost.io.parquet import read_parquet

                yield from read_parquet(file, self.text_column, self._set_header)
            else:
                directory = None if self.source == "-" else Path(self.source).parent
                yield from self._parse_text(file, self.name, directory)

    def _parse_zip_file(self, file: BufferedReader) -> _Batches:
        from flagpost.io.archive import open_export_members

        with open_export_members(file) as members:
            for member in members:
                # Typeshed declares only `PathLike` for the parent of a `zipfile.Path`.
                directory = cast("zipfile.Path", member.parent)
                try:
                    with member.open("rb") as member_file:
                        for records in self._parse_text(member_file, member.name, directory):
                            yield [_name_member(record, member.at) for record in records or ()]
                except FlagpostError as error:
                    raise FlagpostError(f"{member.at[:200]}: {error}") from error
        if not members:
            from flagpost.io.workbook import read_workbook

            yield from read_workbook(file, self.text_column, self.sheet, self._set_header)

    def _parse_text(self, file: Any, name: str, directory: Path | zipfile.Path | None) -> _Batches:
        """Parse the binary `file`. The other files of an X archive are looked up in `directory`."""
        from flagpost.io.exports.whatsapp import WhatsAppParser
        from flagpost.io.exports.x_archive import TWEETS_START, complete_tweets
        from flagpost.io.exports.xml_document import parse_xml
        from flagpost.io.json_document import parse_document
        from flagpost.io.json_lines import JsonLinesParser

        chunks = read_text_chunks(file, self.encoding)
        format, prefix = self._detect_format(name, chunks)
        # The empty chunk passes on the prefix's records before the next read.
        chunks = chain([prefix] if file.seekable() else [prefix, ""], chunks)
        match format:
            case "json" if TWEETS_START.match(prefix.lstrip()):
                text_column = None if (self.text_column or "").endswith("full_text") else self.text_column
                yield from complete_tweets(
                    parse_document(chunks, text_column), partial(self._read_siblings, directory)
                )
            case "json":
                yield from parse_document(chunks, self.text_column)
            case "jsonl":
                yield from parse_line_chunks(chunks, JsonLinesParser(self.text_column))
            case "xml":
                yield from parse_xml(chunks)
            case "whatsapp":
                yield from parse_line_chunks(chunks, WhatsAppParser())
            case "lines":
                yield from parse_line_chunks(chunks, PlainTextParser())
            case _:
                parser = TableParser("\t" if format == "tsv" else ",", self.text_column, self._set_header)
                yield from parse_line_chunks(chunks, parser)

    def _detect_format(self, name: str, chunks: Iterator[str]) -> tuple[Format, str]:
        """Consume `chunks` until they show the format. Return it with their text."""
        prefix = ""
        while True:
            chunk = next(chunks, None)
            prefix += chunk or ""
            if prefix.startswith(_BYTE_ORDER_MARK):
                self.has_byte_order_mark, prefix = True, prefix[1:]
            is_complete = chunk is None or len(prefix) > 2 * MAX_RECORD_CHARS
            content = prefix.lstrip()
            if (is_complete or "\n" in content) and (
                format := detect_text_format(name, content, self.format, self.text_column, is_complete)
            ):
                return format, prefix

    def _read_siblings(
        self, directory: Path | zipfile.Path | None, name_pattern: re.Pattern[str], text_column: str | None
    ) -> Iterator[Record]:
        """Yield the records of the JSON files in `directory` whose names match `name_pattern`."""
        from flagpost.io.json_document import parse_document

        for path in directory.iterdir() if directory else ():
            if name_pattern.fullmatch(path.name):
                try:
                    with path.open("rb") as file:
                        for records in parse_document(read_text_chunks(file, "utf-8-sig"), text_column):  # type: ignore[arg-type]
                            yield from records or ()
                except FlagpostError as error:
                    raise FlagpostError(f"{path.name} beside it: {error}") from error

    def _set_header(self, header: Header, separator: str | None = None) -> None:
        self.header, self.separator = header, separator


def _name_member(record: Record, member_name: str) -> Record:
    """Return `record`, with `member_name` in the reason if it is a rejection."""
    return (
        Rejected(record.line, f"in {member_name[:200]}: {record.reason}")
        if type(record) is Rejected
        else record
    )
