"""The public API for reading files of posts: JSON, CSV, TSV, Excel, Parquet, exports and plain text."""

from collections.abc import Mapping, Sequence
from functools import cache

from flagpost.io.formats import FORMATS, Format
from flagpost.io.labels import LabelledRow, read_labels
from flagpost.io.reader import read_posts
from flagpost.io.records import Rejected, Row

__all__ = ["FORMATS", "Format", "LabelledRow", "Rejected", "Row", "labelled", "read_posts"]


def labelled(
    row: Row | Rejected, columns: Mapping[str, str] | None = None, *, categories: Sequence[str] | None = None
) -> LabelledRow | Rejected:
    """Return `row` with its labels, or a rejection if a label is invalid.

    `categories` names the labels to read, and defaults to the default bundle's categories. `columns` maps a
    category to its column or dotted path, where that is not the category's name.

    >>> labelled(Row(1, "hello", {"offensive": "No"})).labels
    {'offensive': False}
    """
    return read_labels(row, _load_default_categories() if categories is None else categories, columns)


@cache
def _load_default_categories() -> tuple[str, ...]:
    # Imported late so that `read_posts` does not need NumPy.
    from flagpost.bundle import Bundle

    return Bundle().manifest.category_names
