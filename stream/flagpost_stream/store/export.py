"""Exports the effective labels with their posts, for training and evaluation."""

import csv
import io
import json
from collections.abc import Iterable, Sequence

from pydantic_core import to_json

from flagpost.manifest import Category
from flagpost_stream.messages.label import RELEASED_CATEGORIES, ExportedLabel, complete_category_values
from flagpost_stream.store.database import Db

_JSON_ONLY_FIELDS = ("site", "community", "note", "categories")
_FIXED_COLUMNS = [name for name in ExportedLabel.model_fields if name not in _JSON_ONLY_FIELDS]
_FORMULA_PREFIXES = tuple("=+-@＝＋－＠")


def list_exported_labels(db: Db, after_seq: int, limit: int) -> list[ExportedLabel]:
    """Returns up to `limit` effective labels after `after_seq` that have their post's text, oldest first."""
    rows = db.execute(
        """SELECT seq, id, review_id AS review, post_id, revision, text, language AS lang, origin,
            sampling_probability AS chance, moderator, labelled_at, categories_json,
            nullif(site, '') AS site, labelled_posts.community, note
        FROM effective_labels JOIN labelled_posts USING (seq) WHERE seq > ? ORDER BY seq LIMIT ?""",
        (after_seq, limit),
    )
    exported_labels = []
    for row in rows:
        category_values = json.loads(row["categories_json"])
        top_level = {name: category_values.get(name) for name in RELEASED_CATEGORIES}
        exported_labels.append(ExportedLabel(**row, **top_level, categories=category_values))
    return exported_labels


def format_json_lines(labels: Sequence[ExportedLabel], categories: Sequence[Category]) -> str:
    """Returns one JSON object per label, with the columns of the CSV export and the other fields."""
    return "".join(to_json(record).decode() + "\n" for record in _build_records(labels, categories))


def format_csv_header(categories: Sequence[Category]) -> str:
    """Returns the header line: the fixed columns, and then the remaining `categories`."""
    output = io.StringIO()
    csv.writer(output).writerow(map(_escape_formula, _list_columns(categories)))
    return output.getvalue()


def format_csv_rows(labels: Sequence[ExportedLabel], categories: Sequence[Category]) -> str:
    """Returns one line per label, in the columns of `format_csv_header(categories)`."""
    columns = _list_columns(categories)
    output = io.StringIO()
    # Every cell is quoted, so that a spreadsheet that splits on semicolons finds no formula inside a text.
    csv.writer(output, quoting=csv.QUOTE_ALL).writerows(
        [_escape_formula(record[column]) for column in columns]
        for record in _build_records(labels, categories)
    )
    return output.getvalue()


def _list_columns(categories: Sequence[Category]) -> list[str]:
    return [*_FIXED_COLUMNS, *_map_category_columns(categories)]


def _map_category_columns(categories: Sequence[Category]) -> dict[str, str]:
    """Returns category names by column name. A category that is named like a fixed field gets a prefix."""
    return {
        f"categories.{name}" if name in ExportedLabel.model_fields else name: name
        for name in (category.name for category in categories)
        if name not in RELEASED_CATEGORIES
    }


def _build_records(
    labels: Sequence[ExportedLabel], categories: Sequence[Category]
) -> Iterable[dict[str, object]]:
    category_columns = _map_category_columns(categories)
    for label in labels:
        # A label may be older than some of the bundle's categories.
        category_values = complete_category_values(label.categories, categories)
        yield (
            label.model_dump(mode="json")
            | {name: category_values.get(name) for name in RELEASED_CATEGORIES}
            | {"categories": category_values}
            | {column: category_values.get(name) for column, name in category_columns.items()}
        )


def _escape_formula(cell: object) -> object:
    """Prefixes an apostrophe to a `cell` that a spreadsheet would evaluate as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_PREFIXES) else cell
