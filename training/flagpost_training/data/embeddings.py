"""Trains fastText subword embeddings (Bojanowski et al. 2017) on one language's posts."""

import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import fasttext

from flagpost.arrays import Floats
from flagpost.text.ngrams import MAX_NGRAM_LENGTH, MIN_NGRAM_LENGTH
from flagpost_training.recipe import EmbeddingSettings


def train_embeddings(posts: Iterable[Sequence[str]], settings: EmbeddingSettings) -> tuple[list[str], Floats]:
    """Return the most frequent words, and a table of their rows followed by the n-gram buckets."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "posts.txt")
        path.write_text("".join(" ".join(words) + "\n" for words in posts), "utf-8")
        model = fasttext.train_unsupervised(
            str(path), "skipgram", dim=settings.dimensions, epoch=settings.epochs, bucket=settings.buckets,
            minn=MIN_NGRAM_LENGTH, maxn=MAX_NGRAM_LENGTH, minCount=3, ws=4,
            thread=settings.threads, verbose=0,
        )  # fmt: skip
    words, table = model.words[: settings.words], model.get_input_matrix()
    return words, table[[*range(len(words)), *range(len(model.words), len(table))]]
