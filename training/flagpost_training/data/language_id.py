"""Trains the fastText classifier that identifies the language of a single word."""

import random
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import fasttext
import numpy as np

from flagpost.text.ngrams import MAX_NGRAM_LENGTH, MIN_NGRAM_LENGTH
from flagpost_training.data.vocabulary import OTHER_LANGUAGES, load_word_counts
from flagpost_training.export.arrays import Arrays, quantize_table
from flagpost_training.recipe import LanguageIdSettings

_CATCH_ALL_CLASS = "other"
_CATCH_ALL_LANGUAGES = (
    "ca", "cs", "da", "fi", "fil", "hu", "id", "is",
    "lt", "lv", "nb", "pl", "ro", "sh", "sk", "sl", "sv", "tr", "vi",
)  # fmt: skip
_WORD_LIST_SIZE = 100_000
_FRACTION_FROM_POSTS = 0.25


def list_language_classes(languages: Sequence[str]) -> list[str]:
    return list(dict.fromkeys([*languages, *OTHER_LANGUAGES, _CATCH_ALL_CLASS]))


def train_language_id(
    post_words: Mapping[str, Sequence[str]], settings: LanguageIdSettings, seed: int
) -> Arrays:
    """`post_words` holds, for each supported language, the words of its posts with repetitions.

    Words are drawn by frequency and equally for each class, so the output is a word's likelihood ratio.
    """
    rng, classes, lines = random.Random(seed), list_language_classes(list(post_words)), []
    for name in classes:
        post_word_count = (
            int(_FRACTION_FROM_POSTS * settings.words_per_language) if post_words.get(name) else 0
        )
        words = rng.choices(post_words.get(name, ()), k=post_word_count)
        languages = (
            [code for code in _CATCH_ALL_LANGUAGES if code not in classes]
            if name == _CATCH_ALL_CLASS
            else [name]
        )
        for language in languages:
            counts = load_word_counts(language, _WORD_LIST_SIZE)
            word_count = (settings.words_per_language - post_word_count) // len(languages)
            words += rng.choices(list(counts), list(counts.values()), k=word_count)
        lines += [f"__label__{name} {word}\n" for word in words]
    rng.shuffle(lines)

    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "words.txt")
        path.write_text("".join(lines), "utf-8")
        # Only the end-of-line token reaches minCount, so every word is represented by its n-grams alone.
        model = fasttext.train_supervised(
            str(path), dim=16, epoch=2, lr=0.3, minn=MIN_NGRAM_LENGTH, maxn=MAX_NGRAM_LENGTH,
            bucket=settings.buckets, minCount=len(lines), thread=1, seed=seed, verbose=0,
        )  # fmt: skip
    output_matrix = model.get_output_matrix()[[model.labels.index(f"__label__{name}") for name in classes]]
    logits = model.get_input_matrix() @ output_matrix.T
    logits -= logits.mean(1, keepdims=True)
    table, scale = quantize_table(logits[1:], axis=1)
    return {"logits": table, "scale": scale, "end_of_line": logits[0].astype(np.float32)}
