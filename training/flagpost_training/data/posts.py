"""A training post and its labels."""

from collections.abc import Mapping
from typing import NamedTuple

from flagpost.names import OFFENSIVE


class Label(NamedTuple):
    value: float
    weight: float = 1


class Post(NamedTuple):
    text: str
    corpus: str
    """`LANGUAGE/NAME`."""
    labels: Mapping[str, Label] = {}
    """By category. A missing category is unknown."""
    target: int = -1
    """An index into `TARGETS`, or -1."""
    original_text: str | None = None
    """For a perturbed copy, the text of the post whose labels it shares."""

    @property
    def language(self) -> str:
        return self.corpus.partition("/")[0]

    @property
    def is_benign(self) -> bool:
        return OFFENSIVE in self.labels and self.labels[OFFENSIVE].value == 0
