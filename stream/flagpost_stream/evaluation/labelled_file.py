"""Reads a file of labelled posts."""

from collections.abc import Iterator, Mapping, Sequence

from flagpost import FlagpostError
from flagpost.io.labels import LabelledRow, read_labels
from flagpost.io.records import Rejected
from flagpost_stream.sources.file import PostFile


class LabelledFile(PostFile):
    def read_labelled_batches(
        self, batch_size: int, category_names: Sequence[str], label_columns: Mapping[str, str]
    ) -> Iterator[list[LabelledRow]]:
        """Yields rows with their labels for `category_names`, and rejects a row with an invalid label.

        `label_columns` maps a category to its column, where that has another name.
        """
        for category in label_columns:
            if category not in category_names:
                raise FlagpostError(
                    f"the model has no category {category!r}; its categories are {', '.join(category_names)}"
                )
        for rows in self.read_rows(batch_size):
            records = [read_labels(row, category_names, label_columns) for row in rows]
            for record in records:
                if isinstance(record, Rejected):
                    self.reject_record(record)
            yield [record for record in records if isinstance(record, LabelledRow)]


def check_label_columns(label_columns: Mapping[str, str], labelled_categories: Sequence[str]) -> None:
    """Raises if a category in `label_columns` is not among the `labelled_categories` of the file."""
    for category, column in label_columns.items():
        if category not in labelled_categories:
            raise FlagpostError(f"no post has a label in the column {column!r}")
