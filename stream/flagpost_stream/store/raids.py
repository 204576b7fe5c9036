"""Clusters near-duplicate posts into raids, so that one review can resolve them."""

import heapq
import threading
from collections import OrderedDict
from collections.abc import Sequence
from hashlib import blake2b
from itertools import pairwise
from typing import NamedTuple

from flagpost.text.normalise import LINK, NUMBER, USER

MIN_JACCARD_SIMILARITY = 0.7
MAX_CHANGED_WORDS = 6
"""An absolute limit, so that a long near-duplicate cannot conceal a different message."""

_COMPARED_WORD_COUNTS = range(4, 101)
_KEYS_PER_POST = 4
_MAX_CACHED_KEYS = 80_000


class DuplicateKeys(NamedTuple):
    raid_id: int | None = None
    text_hash: int | None = None


class _ClusterRepresentative(NamedTuple):
    text_hash: int
    word_hashes: tuple[int, ...]


class RaidDetector:
    """Keeps a MinHash index of recent posts in memory. Posts with equal words match even after a restart."""

    def __init__(self) -> None:
        self._representatives: OrderedDict[int, _ClusterRepresentative] = OrderedDict()
        self._lock = threading.Lock()

    def assign_keys(self, tokens: Sequence[str]) -> DuplicateKeys:
        """Returns the keys of the post with the normalised `tokens`, and indexes it.

        >>> detector = RaidDetector()
        >>> raid_id = detector.assign_keys("<user> nobody here wants you , so go away".split()).raid_id
        >>> detector.assign_keys("nobody here wants you so just go away !".split()).raid_id == raid_id
        True
        >>> detector.assign_keys("nobody here wants rain at the weekend".split()).raid_id == raid_id
        False
        """
        words = [token for token in tokens if _is_word(token)]
        if not words:
            return DuplicateKeys()
        text_hash = int.from_bytes(blake2b(" ".join(words).encode(), digest_size=8).digest(), signed=True)
        if len(words) not in _COMPARED_WORD_COUNTS:
            return DuplicateKeys(text_hash, text_hash)
        # Posts that share most of their bigrams almost surely share one of their lowest bigram hashes.
        keys = heapq.nsmallest(_KEYS_PER_POST, set(map(hash, pairwise(words))))
        word_hashes = set(map(hash, words))
        with self._lock:
            candidates = filter(None, map(self._representatives.get, keys))
            matches = (
                candidate for candidate in candidates if _is_similar(word_hashes, candidate.word_hashes)
            )
            representative = next(matches, None) or _ClusterRepresentative(text_hash, tuple(word_hashes))
            for key in keys:
                self._representatives[key] = representative
                self._representatives.move_to_end(key)
            while len(self._representatives) > _MAX_CACHED_KEYS:
                self._representatives.popitem(last=False)
        return DuplicateKeys(representative.text_hash, text_hash)


def _is_word(token: str) -> bool:
    # Emoji count as words, because they can carry the abuse.
    return token not in (USER, LINK, NUMBER) and (not token.isascii() or any(map(str.isalnum, token)))


def _is_similar(word_hashes: set[int], other_hashes: tuple[int, ...]) -> bool:
    shared_count = len(word_hashes.intersection(other_hashes))
    union_count = len(word_hashes) + len(other_hashes) - shared_count
    return (
        shared_count >= MIN_JACCARD_SIMILARITY * union_count
        and union_count - shared_count <= MAX_CHANGED_WORDS
    )
