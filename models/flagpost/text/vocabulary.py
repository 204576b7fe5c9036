"""The word lists that guide normalisation."""

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

STEM_LENGTH = 6
"""The letters by which inflections and compounds are matched with an abusive word."""

# The count per billion words that makes a word common. Short words match by chance, so they need more.
_MIN_COUNT_BY_LENGTH = {2: 1_000_000, 3: 30_000}
_MIN_COUNT = 100


@dataclass(eq=False, repr=False)
class Vocabulary:
    """The contents of a bundle's `vocabulary.json`, whose keys are the field names."""

    counts: dict[str, dict[str, int]]
    """Per language code, each word's occurrences per billion words."""
    abusive: list[str]
    """Words that people obfuscate, most frequent first. They guide normalisation and decide no verdict."""
    misspellings: dict[str, str]
    """Maps misspellings that are not words of any common language to the abusive words they stand for."""

    @cached_property
    def known(self) -> dict[str, int]:
        """Every word, with its highest count in any language."""
        known: dict[str, int] = {}
        for counts in self.counts.values():
            higher = {word: known[word] for word in known.keys() & counts if known[word] > counts[word]}
            known |= counts
            known |= higher
        return known

    @cached_property
    def abusive_set(self) -> frozenset[str]:
        return frozenset(self.abusive)

    @cached_property
    def abusive_by_length(self) -> dict[int, list[str]]:
        return {length: list(words) for length, words in groupby(sorted(self.abusive, key=len), len)}

    @cached_property
    def _abusive_stems(self) -> frozenset[str]:
        return frozenset(word[:STEM_LENGTH] for word in self.abusive)

    def has_abusive_stem(self, word: str) -> bool:
        """Returns whether `word` is abusive, or is unknown and starts like an abusive word."""
        return word in self.abusive_set or (
            word[:STEM_LENGTH] in self._abusive_stems and word not in self.known
        )

    def is_common_word(self, word: str) -> bool:
        """Returns whether `word` is frequent enough, for its length, not to match by chance."""
        return self.known.get(word, 0) >= _MIN_COUNT_BY_LENGTH.get(len(word), _MIN_COUNT)

    def segment_text(self, text: str, language: str | None = None) -> list[str]:
        """Splits the concatenated words of `text`, in `language` or else in the language that fits best."""
        from flagpost.text.segmenter import WordSegmenter  # ekphrasis is slow to import.

        count_tables = [self.counts[language]] if language else self.counts.values()
        segmentations = (WordSegmenter(counts).find_best_segmentation(text) for counts in count_tables)
        return max(segmentations, default=(0, [text]))[1]
