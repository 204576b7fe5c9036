"""Reads the labelled posts of a retrain."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from flagpost import Classifier, FlagpostError
from flagpost.io.labels import LabelledRow, read_labels
from flagpost.io.reader import read_posts
from flagpost.io.records import Rejected
from flagpost_training.data.posts import Label, Post

_CORPUS_NAME = "labels"
_EXPORT_FIELDS = ("seq", "review", "text", "lang")


class LabelFile(NamedTuple):
    posts: list[Post]
    cutoff: int | None
    """The highest `seq`, if the rows have that field."""


def read_label_file(source: str, classifier: Classifier) -> LabelFile:
    """Read the labels of `classifier`'s categories from `source`. Posts that it cannot score are skipped."""
    categories = classifier.bundle.manifest.categories
    posts, offsets, has_labels = [], [], False
    for rows in _iter_labelled_batches(source, classifier.categories):
        has_labels = True
        offsets += [int(offset) for row in rows if (offset := str(row.get("seq"))).isdecimal()]
        verdicts = classifier.classify([row.text for row in rows], [str(row.get("lang")) for row in rows])
        for row, verdict in zip(rows, verdicts, strict=True):
            if verdict.language:
                values = zip(classifier.categories, row.infer_labels(categories), strict=True)
                labels = {category: Label(value) for category, value in values if value is not None}
                posts.append(Post(row.text, f"{verdict.language}/{_CORPUS_NAME}", labels))
    if not has_labels:
        raise FlagpostError(
            f"{source} has no label column with a value: name one after a category of the bundle"
            f" ({', '.join(classifier.categories)})"
        )
    if not posts:
        raise FlagpostError(
            f"{source} has no labelled post in a supported language ({', '.join(classifier.languages)})"
        )
    return LabelFile(posts, max(offsets, default=None))


def _iter_labelled_batches(source: str, categories: Sequence[str]) -> Iterator[list[LabelledRow]]:
    """Yield non-empty batches of labelled rows. Only the first post of a `review` (a raid) is kept."""
    columns = {category: f"labels.{category}" for category in categories if category in _EXPORT_FIELDS}
    seen_reviews = set()
    for records in read_posts(source):
        rows = []
        for record in records:
            row = read_labels(record, categories, columns)
            if isinstance(row, Rejected):
                raise FlagpostError(f"{source}, line {row.line}: {row.reason}")
            review = str(row.get("review") or "")
            if row.labels and not (review and review in seen_reviews):
                rows.append(row)
                seen_reviews.add(review)
        if rows:
            yield rows
