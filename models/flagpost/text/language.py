"""Language identification.

A fastText classifier (Joulin et al. 2017) scores each distinct token once, and a post's evidence is the sum
of its tokens' log-probabilities. The classifier is linear, so it is stored as one table of n-gram logits.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flagpost.arrays import Bools, Floats, Ints, Ragged, concatenate_ranges
from flagpost.text.characters import is_latin
from flagpost.text.vocabulary import STEM_LENGTH, Vocabulary

_RETWEET_MARKER = "rt"
# The probability that a word is a name or a loanword, which bounds the evidence of one word.
_LOANWORD_PROBABILITY = 0.01
# The remaining constants are differences of log-probability.
_UNSUPPORTED_PRIOR = -2.5
_HINT_BONUS = 2.0
_PLAUSIBLE_MARGIN = 3.0
_FOREIGN_MARGIN = 4.0
_MIN_FRAGMENT_EVIDENCE = 8.0
_MIN_OWN_WORD_EVIDENCE = -1.0
_ROUNDING_MARGIN = 0.01


class DetectedLanguages(NamedTuple):
    """The result of language identification, with one row per post."""

    likeliest: Ints
    """The index of the supported language that fits the post best."""
    plausible: Bools
    """Per supported language, whether to score the post in it."""
    foreign: Bools
    """Whether the post is confidently in an unsupported language. A fragment may still be plausible."""


class LanguageIdentifier:
    """Identifies the languages of posts. Immutable, so threads may share an instance.

    `arrays` holds the classifier: int8 `logits`, their `scale`, and the `end_of_line` logits. Its classes
    are the supported `languages`, then any number of others. The last class is "any other language".
    """

    def __init__(
        self, arrays: Mapping[str, NDArray[Any]], languages: Sequence[str], vocabulary: Vocabulary
    ) -> None:
        self._ngram_logits: Floats = arrays["logits"] * arrays["scale"].astype(np.float32)
        self._end_of_line_logits: Floats = arrays["end_of_line"]
        self._language_count = len(languages)
        self._class_count = self._ngram_logits.shape[1]
        word_counts = [vocabulary.counts.get(language, {}) for language in languages]
        # The most frequent word comes last, so it decides the language of a shared stem.
        self._language_by_abusive_stem = {
            word[:STEM_LENGTH]: int(np.argmax([counts.get(word, 0) for counts in word_counts]))
            for word in reversed(vocabulary.abusive)
        }
        if self._class_count <= self._language_count:
            raise ValueError(
                f"the language classifier has {self._class_count} classes, but needs at least "
                f"{self._language_count + 1}: {', '.join(languages)} and one for other languages"
            )

    def compute_evidence(self, tokens: Sequence[str], ngrams: Ragged) -> Floats:
        """Returns each token's log-probabilities relative to its best class. `ngrams` are their hashes.

        The retweet marker and tokens that are not alphabetic have no evidence for any class.
        """
        buckets = ngrams.values & (len(self._ngram_logits) - 1)
        logits = ngrams.sum_rows(self._ngram_logits.take(buckets, 0)) + self._end_of_line_logits
        logits = np.ascontiguousarray(logits.T) / (ngrams.lengths + 1).astype(np.float32)
        evidence: Floats = np.log(np.exp(logits - logits.max(0)) + np.float32(_LOANWORD_PROBABILITY)).T
        evidence[~np.fromiter(map(str.isalpha, tokens), np.bool_, len(tokens))] = 0
        evidence[np.fromiter(map(_RETWEET_MARKER.__eq__, tokens), np.bool_, len(tokens))] = 0
        for row in np.flatnonzero(~np.fromiter(map(str.isascii, tokens), np.bool_, len(tokens))).tolist():
            if (token := tokens[row]).isalpha() and not is_latin(token[0]):
                # Most scripts from Thai (U+0E00) on are written without spaces, so a token is many words.
                word_count = len(token) / 2 if token[0] >= "\u0e00" else 1
                evidence[row, :-1] = np.log(_LOANWORD_PROBABILITY) * word_count
                evidence[row, -1] = 0
        self._mark_abusive_fragments(tokens, evidence)
        return evidence

    def _mark_abusive_fragments(self, tokens: Sequence[str], evidence: Floats) -> None:
        """Makes each abusive token a fragment of its language in unsupported text, by editing `evidence`.

        A class keeps its evidence if the token may be one of its own words, as "negro" is in Spanish.
        """
        for row, token in enumerate(tokens):
            if token[:STEM_LENGTH] in self._language_by_abusive_stem:
                own_evidence = evidence[row, self._language_by_abusive_stem[token[:STEM_LENGTH]]]
                other_evidence = evidence[row, self._language_count :]
                is_foreign_word = other_evidence < _MIN_OWN_WORD_EVIDENCE
                # The last class covers so many languages that it claims most rare words.
                is_foreign_word[-1] |= len(token) >= STEM_LENGTH
                other_evidence[is_foreign_word] = own_evidence - _MIN_FRAGMENT_EVIDENCE - _ROUNDING_MARGIN

    def identify_languages(self, posts: Ragged, evidence: Floats, hints: Ints) -> DetectedLanguages:
        """Identifies the languages of `posts`, none of which may be empty.

        `evidence` has the row of `compute_evidence` for each of `posts.values`. `hints` has the index of
        a supported language, or -1, for each post.
        """
        language_count = self._language_count
        totals = np.ascontiguousarray(posts.sum_rows(evidence).T)
        totals[language_count:] += _UNSUPPORTED_PRIOR
        totals[:language_count] += _HINT_BONUS * (hints == np.arange(language_count)[:, None])
        supported_totals = totals[:language_count]
        best_supported = supported_totals.max(0)
        foreign = best_supported < totals.max(0) - _FOREIGN_MARGIN
        plausible = (supported_totals >= best_supported - _PLAUSIBLE_MARGIN) & ~foreign

        # Words that fit a language far better than the post's main one are a fragment in that language.
        main_classes = totals.argmax(0).repeat(posts.lengths)
        row_offsets = np.arange(0, evidence.size, evidence.shape[1])
        main_evidence = evidence.reshape(-1).take(row_offsets + main_classes)
        for language in range(language_count):
            fragment_evidence = posts.sum_rows(np.maximum(evidence[:, language] - main_evidence, 0))
            plausible[language] |= fragment_evidence >= _MIN_FRAGMENT_EVIDENCE
        if foreign.any():
            self._add_latin_fragments(posts, evidence, foreign, plausible)
        likeliest = np.where(plausible, supported_totals, -np.inf).argmax(0)
        return DetectedLanguages(likeliest, plausible.T, foreign)

    def _add_latin_fragments(self, posts: Ragged, evidence: Floats, foreign: Bools, plausible: Bools) -> None:
        """Marks in `plausible` the languages of the Latin words of `foreign` posts in another script."""
        post_indices = np.flatnonzero(foreign)
        lengths = posts.lengths[post_indices]
        rows = evidence.take(concatenate_ranges(posts.starts[post_indices], lengths), 0)
        starts = lengths.cumsum() - lengths
        # Symbols have 0 in every class, other scripts in the last class only, and Latin words in none.
        has_other_script = np.logical_or.reduceat((rows[:, -1] == 0) & (rows[:, 0] < 0), starts)
        supported_rows = rows[:, : self._language_count]
        has_word = np.logical_or.reduceat(
            (supported_rows != 0) & (supported_rows > _MIN_OWN_WORD_EVIDENCE), starts
        )
        plausible[:, post_indices] |= has_word.T & has_other_script
