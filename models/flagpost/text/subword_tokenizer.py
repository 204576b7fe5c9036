"""Converts normalised words to the subword ids that the transformer reads."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

from tokenizers import Tokenizer
from tokenizers.models import Unigram

from flagpost.text.normalise import LINK, NUMBER, USER

START_ID, PAD_ID, END_ID, UNKNOWN_ID = range(4)
WORD_PREFIX = "▁"

_MAX_SUBWORDS = 510
_MAX_SUBWORDS_PER_WORD = 8
_CACHE_SIZE = 1 << 16
_CLOSING_PUNCTUATION = frozenset(".,;:!?)'%")
_PLACEHOLDER_TEXTS = {USER: "@", LINK: "http", NUMBER: "10000"}


class SubwordTokenizer:
    """A unigram tokenizer over `scored_subwords`, which are (subword, log-probability) pairs in id order."""

    def __init__(self, scored_subwords: Sequence[tuple[str, float]]) -> None:
        model = Unigram([(subword, score) for subword, score in scored_subwords], UNKNOWN_ID, False)
        tokenizer: Any = Tokenizer(model)
        # tokenizers 1.0 has `encode` on the compiled tokenizer only. transformers still requires 0.23.
        tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        subwords = frozenset(subword for subword, _ in scored_subwords)
        # A cached bound method would form a reference cycle that keeps the tokenizer alive.
        self._encode_word = lru_cache(_CACHE_SIZE)(partial(_encode_word, tokenizer, subwords))

    def encode(self, words: Sequence[str]) -> list[int]:
        """Returns `START_ID`, the subword ids of `words` up to the encoder's length limit, and `END_ID`."""
        subword_ids: list[int] = []
        previous_word = ""
        for word in words:
            # A single string argument is its own cache key, which is faster than a tuple.
            subword_ids += self._encode_word(word, True) if previous_word == "'" else self._encode_word(word)
            previous_word = word
        return [START_ID, *subword_ids[:_MAX_SUBWORDS], END_ID]


def _encode_word(
    tokenizer: Any, subwords: frozenset[str], word: str, follows_apostrophe: bool = False
) -> list[int]:
    """Encodes `word` in lower case or capitalised, whichever needs fewer subwords: "house", "Haus"."""
    word = _PLACEHOLDER_TEXTS.get(word, word)
    prefix = "" if follows_apostrophe or word in _CLOSING_PUNCTUATION else WORD_PREFIX
    subword_ids: list[int] = tokenizer.encode(prefix + word).ids
    capitalised = prefix + word.capitalize()
    # A lower bound on its subword count saves most of the second calls.
    min_count = 2 if prefix and capitalised not in subwords else 1
    if len(subword_ids) > min_count and capitalised != prefix + word:
        subword_ids = min(subword_ids, tokenizer.encode(capitalised).ids, key=len)
    return subword_ids[:_MAX_SUBWORDS_PER_WORD]
