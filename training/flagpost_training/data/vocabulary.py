"""Builds the normalizer's vocabulary from wordfreq's lists (Speer 2022)."""

import re
from collections.abc import Iterator, Sequence

import wordfreq

from flagpost.text.characters import is_latin
from flagpost.text.vocabulary import Vocabulary
from flagpost_training.data.templates import TemplateGenerator

OTHER_LANGUAGES = ("es", "pt", "fr", "nl")
"""The common languages that are most easily mistaken for the default bundle's."""

_MIN_COUNT = 100
_MIN_LENGTH_FOR_DELETION = 6
_REPEATED_LETTER = re.compile(r"(\w)\1{2,}")


def load_word_counts(language: str, size: int) -> dict[str, int]:
    """Return the `size` most frequent words in Latin script, with their counts per billion words."""
    counts: dict[str, int] = {}
    for word, frequency in wordfreq.get_frequency_dict(language).items():
        if word.isalpha() and all(map(is_latin, word)):
            counts[word] = round(frequency * 1e9)
            if len(counts) == size:
                break
    return counts


def build_vocabulary(languages: Sequence[str], size: int) -> Vocabulary:
    counts = {language: load_word_counts(language, size) for language in languages}
    abusive_counts: dict[str, int] = {}
    for language, word_counts in counts.items():
        for word in [word for word in word_counts if _is_stretched(word, word_counts)]:
            del word_counts[word]
        for word in sorted(filter(str.isalpha, TemplateGenerator(language).abusive_words)):
            word_counts[word] = max(word_counts.get(word, 0), _MIN_COUNT)
            abusive_counts[word] = max(abusive_counts.get(word, 0), word_counts[word])
    abusive = sorted(abusive_counts, key=lambda word: -abusive_counts[word])

    real_words = {
        word for language in (*languages, *OTHER_LANGUAGES) for word in load_word_counts(language, 5 * size)
    }
    real_words.update(abusive)
    # A typo is attributed to the most frequent word that produces it.
    typo_sources: dict[str, tuple[int, str]] = {}
    for word_counts in counts.values():
        for word, count in word_counts.items():
            for typo in _generate_typos(word) if count >= _MIN_COUNT else ():
                typo_sources[typo] = max(typo_sources.get(typo, (0, "")), (count, word))
    misspellings = {
        typo: word
        for typo, (_, word) in typo_sources.items()
        if word in abusive_counts and typo not in real_words
    }
    return Vocabulary(counts, abusive, misspellings)


def _is_stretched(word: str, counts: dict[str, int]) -> bool:
    """True for "soooo", which wordfreq lists, and false for "Schifffahrt" and "www"."""
    shortened_count = max(counts.get(_REPEATED_LETTER.sub(letters, word), 0) for letters in (r"\1", r"\1\1"))
    return len(set(word)) > 1 and shortened_count > 5 * counts[word]


def _generate_typos(word: str) -> Iterator[str]:
    """Yield each transposition of two inner letters and, for a long word, each deletion of one."""
    for index in range(1, len(word) - 2):
        yield word[:index] + word[index + 1] + word[index] + word[index + 2 :]
    if len(word) >= _MIN_LENGTH_FOR_DELETION:
        for index in range(1, len(word) - 1):
            yield word[:index] + word[index + 1 :]
