"""The records that parsing a file produces: a row, a deletion or a rejection."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from flagpost.io.columns import get_field
from flagpost.names import MAX_TEXT_BYTES

_MAX_EXACT_FLOAT = 2**53
_DELETION_KEYS = ("site", "revision", "author", "deletes_author")
_ROUNDED_ID = re.compile(r"\d([.,]\d+)?[eE]\+\d+")


@dataclass(slots=True)
class Row:
    """One post. `line` is the 1-based line where its record starts; `fields` has every field but the text."""

    line: int
    text: str
    fields: dict[str, Any]
    cells: Sequence[Any] = field(default=(), compare=False, repr=False)
    """The original cell values, if the file is a table."""

    @property
    def id(self) -> str | None:
        value = self.fields.get("id")
        return value if isinstance(value, str) else None

    @property
    def lang(self) -> str | None:
        value = self.fields.get("lang")
        return value.lower() if isinstance(value, str) else None

    def get(self, path: str) -> Any:
        """Return the value of the column or dotted path `path`, or None.

        >>> Row(1, "hello", {"meta": {"Group": "women"}}).get("meta.group")
        'women'
        """
        return get_field(self.fields, path)


@dataclass(slots=True)
class Rejected:
    """An invalid record, with the line where it starts and the reason for its rejection."""

    line: int
    reason: str
    cells: Sequence[Any] = field(default=(), compare=False, repr=False)
    """The cell values that could be recovered, if the file is a table."""


@dataclass(slots=True)
class Deletion:
    """A record that deletes the post `id`. `fields` has its site, revision and author, if any."""

    line: int
    id: Any
    fields: dict[str, Any] = field(default_factory=dict)


type Record = Row | Rejected | Deletion


def build_row(line: int, text: str, fields: dict[str, Any], cells: Sequence[Any] = ()) -> Row | Rejected:
    """Return a row, or a rejection if `text` is too long or the id is rounded.

    A numeric `fields["id"]` is converted to a string in place.
    """
    # A character is at most four bytes, so most texts need not be encoded to be measured.
    if len(text) > MAX_TEXT_BYTES // 4 and (size := len(text.encode())) > MAX_TEXT_BYTES:
        return Rejected(line, f"the text is {size:,} bytes long, over the limit of {MAX_TEXT_BYTES:,}", cells)
    post_id = fields.get("id")
    if type(post_id) is int or type(post_id) is float:
        post_id = fields["id"] = _format_numeric_id(post_id)
    if type(post_id) is str and "+" in post_id and _ROUNDED_ID.fullmatch(post_id):
        # Rounded ids of different posts collide.
        return Rejected(line, f"the id {post_id[:40]} has been rounded; save the id column as text", cells)
    return Row(line, text, fields, cells)


def build_deletion_record(line: int, fields: dict[str, Any]) -> Deletion | Rejected:
    """Return the deletion of `fields["id"]`, which is converted as the id of a row is."""
    if isinstance(row := build_row(line, "", fields), Rejected):
        return row
    return Deletion(line, fields["id"], {key: fields[key] for key in _DELETION_KEYS if key in fields})


def strip_zero_fraction(cell: str) -> str:
    """Return the id in an untyped `cell`. A data frame writes a column of integers with gaps as floats.

    >>> strip_zero_fraction("12.0"), strip_zero_fraction("v1.0")
    ('12', 'v1.0')
    """
    return cell[:-2] if cell.endswith(".0") and cell[:-2].isdecimal() else cell


def _format_numeric_id(number: float) -> str | None:
    if isinstance(number, int):
        return str(number)
    # NaN, a data frame's missing value, is not equal to itself.
    if number != number:
        return None
    if abs(number) > _MAX_EXACT_FLOAT:
        return f"{number:e}"
    return str(int(number)) if number.is_integer() else str(number)
