"""Reading posts from a file. Rejected records are reported and counted, and reading continues."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from flagpost.io.columns import select_fields
from flagpost.io.formats import Format
from flagpost.io.reader import PostReader
from flagpost.io.records import Deletion, Record, Rejected, Row, build_row, strip_zero_fraction
from flagpost_stream.errors import describe_error
from flagpost_stream.messages.post import POST_ADAPTER, Post, assign_post_id


@dataclass
class PostFile:
    """The file `source`, or stdin for "-". `report_error` receives one line per rejected record."""

    source: str
    report_error: Callable[[str], None]
    format: Format | None = None
    encoding: str = "utf-8"
    text_column: str | None = None
    lang: str | None = None
    sheet: str | None = None
    field_paths: Mapping[Any, str] = field(default_factory=dict)
    """The column or dotted path of each post field that has another name in the file."""
    rejected_count: int = 0

    def __post_init__(self) -> None:
        text_column = self.text_column or self.field_paths.get("text")
        self.reader = PostReader(self.source, self.format, self.encoding, text_column, self.sheet)

    def read_records(self, batch_size: int) -> Iterator[list[Record]]:
        """Yield batches of all records with `field_paths` applied, including the rejected ones."""
        paths = {name: path for name, path in self.field_paths.items() if name not in ("text", "deleted")}
        unmatched_names = set(paths)
        for records in self.reader.read_batches(batch_size):
            for index, record in enumerate(records):
                if paths and isinstance(record, Row):
                    unmatched_names.difference_update(selected := select_fields(record.fields, paths))
                    if self.reader.separator and "id" in selected:
                        selected["id"] = strip_zero_fraction(selected["id"])
                    record = build_row(record.line, record.text, record.fields | selected, record.cells)
                    records[index] = record
                if type(record) is Rejected:
                    self.reject_record(record)
            yield records
        for name in sorted(unmatched_names):
            self.report_error(f"{self.reader.name}: no record has a value for the {name} at {paths[name]!r}")

    def read_rows(self, batch_size: int) -> Iterator[list[Row]]:
        """Yield non-empty batches of the records that have a text."""
        for records in self.read_records(batch_size):
            if rows := [record for record in records if type(record) is Row]:
                yield rows

    def read_posts(self, batch_size: int) -> Iterator[list[Post]]:
        """Yield batches of validated posts and deletions. A post without an id gets one from its origin."""
        validate_post = POST_ADAPTER.validator.validate_python
        format_origin = _OriginFormatter(Path(self.source).name).format_origin
        for records in self.read_records(batch_size):
            posts = []
            for record in records:
                if type(record) is Row:
                    fields = record.fields
                    fields["text"] = record.text
                    # In an export this column records a moderator's action; the text must still be scored.
                    fields.pop("deleted", None)
                    if self.lang and not fields.get("lang"):
                        fields["lang"] = self.lang
                elif type(record) is Deletion:
                    fields = record.fields | {"id": record.id, "deleted": True}
                else:
                    continue
                try:
                    post = validate_post(fields)
                except ValidationError as error:
                    self.reject_record(Rejected(record.line, describe_error(error)))
                else:
                    posts.append(post if "id" in post else assign_post_id(post, format_origin(record.line)))
            yield posts

    def reject_record(self, record: Rejected) -> None:
        self.rejected_count += 1
        self.report_error(f"{self.reader.name}, line {record.line}: {record.reason}")


@dataclass
class _OriginFormatter:
    """Gives each post a distinct origin, because one line of JSON can hold several posts with equal text."""

    file_name: str
    line: int = 0
    index_in_line: int = 0

    def format_origin(self, line: int) -> str:
        self.line, self.index_in_line = line, self.index_in_line + 1 if line == self.line else 0
        suffix = f"/{self.index_in_line}" if self.index_in_line else ""
        return f"{self.file_name}/{line}{suffix}"
