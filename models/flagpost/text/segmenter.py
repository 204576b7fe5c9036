"""ekphrasis's word segmenter (Baziotis et al. 2017), driven by a bundle's word counts."""

from inspect import unwrap
from itertools import accumulate

from ekphrasis.classes.segmenter import Segmenter

# The search is recursive, so longer input is first split into chunks of this length.
_MAX_CHUNK_LENGTH = 60
_MAX_WORD_LENGTH = 24
# The parent's cache is global, and would keep every instance and its input alive.
_find_segment_uncached = unwrap(Segmenter.find_segment)


class WordSegmenter(Segmenter):  # type: ignore[misc]
    """Splits concatenated words by a unigram model. `counts` are occurrences per billion words."""

    def __init__(self, counts: dict[str, int]) -> None:
        # The parent's constructor would download English statistics.
        self._counts = counts
        self._best_by_suffix: dict[str, tuple[float, list[str]]] = {}

    def find_best_segmentation(self, text: str) -> tuple[float, list[str]]:
        """Returns the log-probability and the words of the most probable segmentation of `text`."""
        log_probability, words = 0.0, []
        for start in range(0, len(text), _MAX_CHUNK_LENGTH):
            chunk_log_probability, chunk_words = self.find_segment(text[start : start + _MAX_CHUNK_LENGTH])
            log_probability += chunk_log_probability
            words += chunk_words
            self._best_by_suffix.clear()
        return log_probability, words

    # The remaining methods override ekphrasis's, which fixes their names.

    def find_segment(self, text: str, prev: str = "") -> tuple[float, list[str]]:
        # Without bigram counts `prev` has no effect, so each suffix is searched once.
        if text not in self._best_by_suffix:
            self._best_by_suffix[text] = _find_segment_uncached(self, text)
        return self._best_by_suffix[text]

    def splits(self, text: str) -> list[tuple[str, str]]:
        """Returns (prefix, remainder) pairs. A prefix is one letter, a known word or all of `text`."""
        known_prefixes = filter(self._counts.__contains__, accumulate(text[: _MAX_WORD_LENGTH - 1]))
        return [(prefix, text[len(prefix) :]) for prefix in {text[0], *known_prefixes, text}]

    def condProbWord(self, word: str, prev: str) -> float:
        count = self._counts.get(word)
        return count / 1e9 if count else float(self.unk_probability(word, 1e6))
