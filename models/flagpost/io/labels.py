"""Reads a row's label for each category, from a column or from a `labels` object."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from flagpost.io.records import Rejected, Row
from flagpost.names import OFFENSIVE

if TYPE_CHECKING:
    from flagpost.manifest import Category

_POSITIVE_SPELLINGS = ("1", "true", "t", "yes", "y", "ja", "wahr", "sì", "si", "vero")
_NEGATIVE_SPELLINGS = ("0", "false", "f", "no", "n", "nein", "falsch", "falso")
_UNKNOWN_SPELLINGS = ("", "none", "null", "nan", "na", "n/a")
_LABEL_BY_SPELLING = (
    dict.fromkeys(_POSITIVE_SPELLINGS, True)
    | dict.fromkeys(_NEGATIVE_SPELLINGS, False)
    | dict.fromkeys(_UNKNOWN_SPELLINGS)
)
_NUMERIC_SUFFIX = re.compile(r"(?<=^[01])([.,]0+)?(e\+0+)?$")


@dataclass(slots=True)
class LabelledRow(Row):
    """A post with its labels. A category that is absent from `labels` is unknown, not false."""

    labels: dict[str, bool] = field(kw_only=True)

    def infer_labels(self, categories: Sequence[Category]) -> tuple[bool | None, ...]:
        """Return a label for each of `categories`, or None where it is unknown.

        A positive label of a category that implies `offensive` makes `offensive` positive, and a negative
        `offensive` makes those categories negative.
        """
        labels = self.labels
        implying_names = [category.name for category in categories if category.implies_offensive]
        if any(labels.get(name) for name in implying_names):
            labels = labels | {OFFENSIVE: True}
        elif labels.get(OFFENSIVE) is False:
            labels = labels | dict.fromkeys(implying_names, False)
        return tuple(labels.get(category.name) for category in categories)


def read_labels(
    row: Row | Rejected, category_names: Iterable[str], columns: Mapping[str, str] | None = None
) -> LabelledRow | Rejected:
    """Return `row` with its labels for `category_names`, or a rejection if a label is invalid.

    `columns` maps a category to its column or dotted path. The default is `NAME` or `labels.NAME`.

    >>> read_labels(Row(1, "hello", {"offensive": "No", "spam": ""}), ["offensive", "spam"]).labels
    {'offensive': False}
    """
    if isinstance(row, Rejected):
        return row
    labels: dict[str, bool] = {}
    for name in category_names:
        for path in (columns[name],) if columns and name in columns else (name, f"labels.{name}"):
            if (value := row.get(path)) is None:
                continue
            spelling = _NUMERIC_SUFFIX.sub("", str(value).strip().lower())
            if spelling not in _LABEL_BY_SPELLING:
                return Rejected(row.line, f"{path} is {str(value)[:40]!r}; use 1 or 0, yes or no, or nothing")
            label = _LABEL_BY_SPELLING[spelling]
            if label is not None and labels.setdefault(name, label) != label:
                return Rejected(row.line, f"{name} and labels.{name} disagree")
    return LabelledRow(row.line, row.text, row.fields, labels=labels)
