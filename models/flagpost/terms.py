"""Finds a policy's blocked and allowed terms in a batch of posts.

A term is matched in two readings of a post. The normalised tokens see through markup and the obfuscation of
known words. The folded text keeps what the normaliser masks or cannot repair: domains, mentions, runs of
punctuation, and the obfuscation of words outside the vocabulary.
"""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from flagpost.arrays import Ints, Ragged
from flagpost.term_index import TermIndex, compute_source_offsets, fold_text
from flagpost.term_syntax import ParsedTerm, parse_term
from flagpost.text.normalise import Token, normalise_text
from flagpost.text.token_cache import TokenCache, hash_tokens
from flagpost.text.vocabulary import Vocabulary

_ADDRESS = re.compile(r"(?:https?://|www\.)\S*+|(?<!\w)@\w++")
_LETTER_SEPARATOR = re.compile(r"[ ._*/-]+")
# Numbers, quantities and model names, such as 455, 80s and A55.
_ALPHANUMERIC_CODE = re.compile(r"[\d\W]+|\d+[^\W\d]|[^\W\d]\d+")
_MIN_SPACED_LETTER_COUNT = 3


class TermMatch(NamedTuple):
    """An occurrence of `term`, as the policy spells it, from `start` to `end` of the original text."""

    start: int
    end: int
    term: str


type TermMatches = dict[int, list[TermMatch]]
"""By post index, in text order. Posts without a match have no entry."""


class TermMatcher:
    """Matches `terms` against whole words. Immutable."""

    def __init__(self, terms: Iterable[str], vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._terms = [(term, parse_term(term)) for term in terms]
        self._index = TermIndex([parsed for _, parsed in self._terms])
        self._term_by_phrase = {
            phrase: term for term, parsed in self._terms for phrase in parsed.list_phrases(vocabulary)
        }
        self._phrase_lengths = sorted({len(phrase) for phrase in self._term_by_phrase})
        self._first_token_hashes = hash_tokens([phrase[0] for phrase in self._term_by_phrase])

    def find_matches(self, texts: Sequence[str], posts: Ragged, token_cache: TokenCache) -> TermMatches:
        """Returns the matches in `texts`, whose token ids are `posts`."""
        matches = {
            post_index: self._match_patterns(texts[post_index], term_indices)
            for post_index, term_indices in self._index.find_candidates(texts).items()
        }
        for post_index, term_counts in self._count_phrases(posts, token_cache).items():
            found = matches.setdefault(post_index, [])
            # Token spans are slow to compute, and the patterns have usually found the same occurrences.
            if not term_counts <= Counter(match.term for match in found):
                found += self._match_tokens(texts[post_index])
        return {post_index: sorted(set(found)) for post_index, found in matches.items() if found}

    def _count_phrases(self, posts: Ragged, token_cache: TokenCache) -> dict[int, Counter[str]]:
        """Returns, by post index, how often each term occurs in the tokens of `posts`."""
        starts = np.flatnonzero(np.isin(token_cache.hashes[posts.values], self._first_token_hashes))
        post_indices = posts.find_row_indices(starts)
        max_length = max(self._phrase_lengths, default=0)
        ends = np.minimum((posts.starts + posts.lengths)[post_indices], starts + max_length)
        term_counts: dict[int, Counter[str]] = defaultdict(Counter)
        for post_index, start, end in zip(post_indices.tolist(), starts.tolist(), ends.tolist(), strict=True):
            for phrase in set(self._find_phrases(token_cache.decode(posts.values[start:end]), 0)):
                term_counts[post_index][self._term_by_phrase[phrase]] += 1
        return term_counts

    def _find_phrases(self, tokens: list[str], start: int) -> Iterator[tuple[str, ...]]:
        phrases = (tuple(tokens[start : start + length]) for length in self._phrase_lengths)
        return filter(self._term_by_phrase.__contains__, phrases)

    def _match_tokens(self, text: str) -> Iterator[TermMatch]:
        tokens = normalise_text(text, self._vocabulary)
        token_texts = [token.text for token in tokens]
        for start in range(len(tokens)):
            for phrase in self._find_phrases(token_texts, start):
                _, starts, ends = zip(*tokens[start : start + len(phrase)], strict=True)
                yield TermMatch(min(starts), max(ends), self._term_by_phrase[phrase])

    def _match_patterns(self, text: str, term_indices: Iterable[int]) -> list[TermMatch]:
        folded_text = fold_text(text)
        hits = [
            (term, parsed, match)
            for term, parsed in map(self._terms.__getitem__, term_indices)
            for match in parsed.pattern.finditer(folded_text)
            if parsed.is_domain or self._is_spelling_of(match, parsed)
        ]
        if not hits:
            return []
        # A word in a link's address, or a part of a handle, is not one of the post's words.
        addresses = _SpanSet(address.span() for address in _ADDRESS.finditer(folded_text))
        offsets = compute_source_offsets(text)
        return [
            TermMatch(offsets[match.start()], max(offsets[match.end()], offsets[match.end() - 1] + 1), term)
            for term, parsed, match in hits
            if parsed.is_domain or not addresses.covers_span(match.start(), match.end()) or _is_handle(match)
        ]

    def _is_spelling_of(self, match: re.Match[str], parsed: ParsedTerm) -> bool:
        """Returns whether `match` spells `parsed`, and not other words that have its letters."""
        for spelling, word in zip(match.groups(), parsed.words, strict=True):
            if spelling == word:
                continue
            if " " in spelling and not _is_spaced_letters(spelling):
                return False  # "the rapist" for "therapist"
            if _ALPHANUMERIC_CODE.fullmatch(spelling):
                return False
            if spelling.isalpha() and self._vocabulary.is_common_word(spelling):
                return False  # "good" for "god"
        # "therapist" for "the rapist"
        is_joined = len(parsed.words) > 1 and match[0].isalpha()
        return not (is_joined and self._vocabulary.is_common_word(match[0]))


class CommunityTermMatcher:
    """Matches each post against its community's terms. `term_lists` is indexed by community index."""

    def __init__(self, term_lists: Sequence[tuple[str, ...]], vocabulary: Vocabulary) -> None:
        # Communities that inherit a list share its matcher.
        index_by_terms = {terms: index for index, terms in enumerate(dict.fromkeys(term_lists))}
        self._matchers = {
            index: TermMatcher(terms, vocabulary) for terms, index in index_by_terms.items() if terms
        }
        self._matcher_indices = np.array([index_by_terms[terms] for terms in term_lists])

    def find_matches(
        self, texts: Sequence[str], posts: Ragged, token_cache: TokenCache, community_indices: int | Ints
    ) -> TermMatches:
        """Returns the matches in `texts`, whose token ids are `posts`."""
        if not self._matchers:
            return {}
        if isinstance(community_indices, int):
            matcher = self._matchers.get(self._matcher_indices.item(community_indices))
            return matcher.find_matches(texts, posts, token_cache) if matcher else {}
        matcher_indices = self._matcher_indices[community_indices]
        matches: TermMatches = {}
        for matcher_index in self._matchers.keys() & set(matcher_indices.tolist()):
            post_indices = np.flatnonzero(matcher_indices == matcher_index)
            selected_matches = self._matchers[matcher_index].find_matches(
                [texts[index] for index in post_indices.tolist()], posts.take(post_indices), token_cache
            )
            matches |= {post_indices.item(index): found for index, found in selected_matches.items()}
        return matches


def remove_covered_matches(blocked: TermMatches, allowed: TermMatches) -> TermMatches:
    """Returns `blocked` without the matches that lie within a match of `allowed`."""
    remaining = dict(blocked)
    for post_index in blocked.keys() & allowed:
        spans = _SpanSet((match.start, match.end) for match in allowed[post_index])
        remaining[post_index] = [match for match in blocked[post_index] if not spans.covers_span(*match[:2])]
    return {post_index: matches for post_index, matches in remaining.items() if matches}


def mask_matches(
    token_ids: Ints, tokens: Sequence[Token], matches: Sequence[TermMatch], token_cache: TokenCache
) -> None:
    """Replaces the `token_ids` of one post that lie within `matches` with the neutral id.

    `tokens` is the same post with spans. It also has the repeated symbols that `token_ids` may lack.
    """
    spans = _SpanSet((match.start, match.end) for match in matches)
    remaining_tokens = iter(tokens)
    for index, token_text in enumerate(token_cache.decode(token_ids)):
        token = next((token for token in remaining_tokens if token.text == token_text), None)
        # A hashtag's token starts with "#", one character before a match of its name.
        if token and spans.covers_span(min(token.start + 1, token.end - 1), token.end):
            token_ids[index] = token_cache.NEUTRAL_ID


def list_terms(matches: Iterable[TermMatch]) -> tuple[str, ...]:
    """Returns the distinct terms of `matches`, in order."""
    return tuple(dict.fromkeys(match.term for match in matches))


def _is_spaced_letters(spelling: str) -> bool:
    fragments = _LETTER_SEPARATOR.split(spelling)
    return len(fragments) >= _MIN_SPACED_LETTER_COUNT and all(len(set(part)) == 1 for part in fragments)


def _is_handle(match: re.Match[str]) -> bool:
    """Returns whether `match` is the whole name of a mention."""
    before, after = (
        match.string[match.start() - 1 : match.start()],
        match.string[match.end() : match.end() + 1],
    )
    return (before == "@" or match[0].startswith("@")) and after != "_"


class _SpanSet:
    """Tests containment in one of `spans`, which are sorted by start, in logarithmic time."""

    def __init__(self, spans: Iterable[tuple[int, int]]) -> None:
        span_list = list(spans)
        self._starts = [start for start, _ in span_list]
        self._max_ends = list(accumulate((end for _, end in span_list), max, initial=-1))

    def covers_span(self, start: int, end: int) -> bool:
        return end <= self._max_ends[bisect_right(self._starts, start)]
