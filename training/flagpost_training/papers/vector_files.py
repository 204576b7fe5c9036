"""Reads published word vectors."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import fasttext
import numpy as np

from flagpost.arrays import Floats
from flagpost.errors import FlagpostError


def read_vector_file(path: Path, words: Sequence[str]) -> Floats:
    """Return a row for each of `words`, from fastText's .bin or .vec, or from GloVe's .txt."""
    if path.suffix != ".bin":
        return _read_text_vectors(path, words)
    model = _load_fasttext_model(path)
    return np.array([model.get_word_vector(word) for word in words])


@lru_cache(1)
def _load_fasttext_model(path: Path) -> Any:
    try:
        return fasttext.load_model(str(path))
    except ValueError as error:
        raise FlagpostError(f"{path} is not a fastText model") from error


def _read_text_vectors(path: Path, words: Sequence[str]) -> Floats:
    """Each line has a word and its components. A word without a line gets zeros."""
    word_rows, dimensions = {word: row for row, word in enumerate(words)}, 0
    vectors_by_row: dict[int, Floats] = {}
    try:
        with path.open(encoding="utf-8-sig") as lines:
            for line in filter(str.strip, lines):
                # A first line of two numbers is a header.
                dimensions = dimensions if dimensions > 1 else line.rstrip().count(" ")
                word, _, components = line.partition(" ")
                row = word_rows.get(word.lower())
                # The files are sorted by frequency, so a lower-case word gets its most frequent casing.
                if (
                    row is not None
                    and row not in vectors_by_row
                    and len(components.split()) == dimensions > 1
                ):
                    vectors_by_row[row] = np.array(components.split(), np.float32)
    except ValueError as error:
        raise FlagpostError(f"{path} is not UTF-8 lines of a word and its numbers") from error
    if not vectors_by_row:
        raise FlagpostError(
            f"{path} has a vector for none of the words: expected a word and its numbers on each line"
        )
    vectors = np.zeros((len(words), dimensions), np.float32)
    vectors[list(vectors_by_row)] = list(vectors_by_row.values())
    return vectors
