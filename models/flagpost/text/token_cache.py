"""Converts a batch of texts to token ids, normalising each distinct word only once."""

import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flagpost.arrays import Bools, Floats, Ints, Ragged, concatenate_ranges
from flagpost.text.normalise import USER, normalise_word
from flagpost.text.rendering import MIN_RENDERING_WEIGHT, compute_rendering_weights, render_text
from flagpost.text.vocabulary import Vocabulary
from flagpost.text.word_index import WordIndex

type FeatureFunction = Callable[[list[str], Ints], Mapping[str, Floats]]

# The word table is direct-mapped: a word has one possible index, and evicts the entry there.
_INDEX_BITS = 21
# The cache is cleared when it exceeds either limit. A token takes about 300 bytes.
_MAX_TOKENS = 200_000
_MAX_POOL_SIZE = 4_000_000
_LONG_SYMBOL_RUN = 16
_WEIGHT_BITS = MIN_RENDERING_WEIGHT.bit_length()


class _TokenIds(dict[str, int]):
    """Assigns consecutive ids to tokens in order of first lookup."""

    def __init__(self) -> None:
        self.tokens: list[str] = []

    def __missing__(self, token: str) -> int:
        token_id = self[token] = len(self)
        self.tokens.append(token)
        return token_id


class TokenCache:
    """Caches the token ids of each word, and per-token arrays indexed by id. Not thread-safe.

    Ids are valid until the next call of `encode` or `encode_tokens`. `compute_features` receives new tokens
    and their hashes, and returns their rows for each array of `features`.
    """

    NEUTRAL_ID = 0
    """The id of a token that can replace any word without adding meaning."""

    def __init__(
        self, vocabulary: Vocabulary, compute_features: FeatureFunction = lambda tokens, hashes: {}
    ) -> None:
        self._vocabulary = vocabulary
        self._compute_features = compute_features
        self._is_updating = False
        self._clear_entries()

    def _clear_entries(self) -> None:
        self._token_ids = _TokenIds()
        self._token_ids[USER]
        # Per entry: a word's fingerprint, then two int32 fields: the start of its ids in `_pool`, and
        # their count packed with its rendering weight.
        self._word_table = np.zeros((1 << _INDEX_BITS, 2), np.uint64)
        self._pool: Ints = np.empty(0, np.int32)
        self._pool_size = self._feature_row_count = 0
        self.tokens = self._token_ids.tokens
        self.is_symbol: Bools = np.empty(0, np.bool_)
        self.hashes: Ints = np.empty(0, np.uint32)
        self.features: dict[str, Floats] = {}

    def encode(self, texts: Sequence[str]) -> Ragged:
        """Returns one row of token ids for each of `texts`."""
        self._begin_update()
        words = WordIndex(texts)
        starts, lengths, weights = self._look_up_words(words)
        word_bounds = np.concatenate([words.first_words, [len(lengths)]])
        if rendered_texts := self._render_texts(texts, words.first_words, weights):
            rendered_words = WordIndex(list(rendered_texts.values()))
            rendered_starts, rendered_lengths, _ = self._look_up_words(rendered_words)
            # Each rendered post takes its words from behind those of the batch.
            first_words, word_counts = word_bounds[:-1], np.diff(word_bounds)
            first_words[list(rendered_texts)] = len(lengths) + rendered_words.first_words
            word_counts[list(rendered_texts)] = np.diff(
                rendered_words.first_words, append=len(rendered_lengths)
            )
            word_indices = concatenate_ranges(first_words, word_counts)
            starts = np.concatenate([starts, rendered_starts]).take(word_indices)
            lengths = np.concatenate([lengths, rendered_lengths]).take(word_indices)
            word_bounds = np.concatenate([[0], word_counts.cumsum()])
        self._is_updating = False
        token_ids = self._pool.take(concatenate_ranges(starts, lengths)).astype(np.intp)
        bounds = np.concatenate([[0], lengths.cumsum()]).take(word_bounds)
        return self._drop_repeated_symbols(Ragged(token_ids, bounds[1:] - bounds[:-1]))

    def encode_tokens(self, posts: Sequence[Sequence[str]]) -> Ragged:
        """Returns one row of token ids for each of `posts`, which are already normalised."""
        self._begin_update()
        token_ids = self._assign_ids(posts)
        self._is_updating = False
        return token_ids

    def decode(self, token_ids: Ints) -> list[str]:
        """Returns the token for each of `token_ids`."""
        return list(map(self.tokens.__getitem__, token_ids.tolist()))

    def _begin_update(self) -> None:
        """Clears the cache if it is full, or if an exception such as KeyboardInterrupt ended an update."""
        was_interrupted, self._is_updating = self._is_updating, True
        if was_interrupted or len(self.tokens) > _MAX_TOKENS or self._pool_size > _MAX_POOL_SIZE:
            self._clear_entries()

    def _render_texts(self, texts: Sequence[str], first_words: Ints, weights: Ints) -> dict[int, str]:
        """Returns, by index, the rendering of each of `texts` that it changes. `weights` are per word."""
        if not len(word_indices := np.flatnonzero(weights)):
            return {}
        post_weights = np.bincount(first_words.searchsorted(word_indices, "right") - 1, weights[word_indices])
        return {
            index: rendered_text
            for index in np.flatnonzero(post_weights >= MIN_RENDERING_WEIGHT).tolist()
            if (rendered_text := render_text(texts[index], self._vocabulary)) != texts[index]
        }

    def _look_up_words(self, words: WordIndex) -> tuple[Ints, Ints, Ints]:
        """Returns the start and length in `_pool` of each word's token ids, and its rendering weight.

        Missing words are added. Unlike dictionary lookups, an array lookup overlaps its CPU cache misses.
        """
        fingerprints = words.compute_fingerprints()
        table_indices = (fingerprints >> np.uint64(64 - _INDEX_BITS)).astype(np.intp)
        entries = self._word_table.take(table_indices, 0)
        fields = entries.view(np.int32)[:, 2:]
        if len(misses := np.flatnonzero(entries[:, 0] != fingerprints)):
            _, first_misses, inverse = np.unique(fingerprints[misses], return_index=True, return_inverse=True)
            new_indices = misses[first_misses]
            fields[misses] = self._add_words(words.decode_words(new_indices))[inverse]
            entries[new_indices, 0] = fingerprints[new_indices]
            self._word_table[table_indices[new_indices]] = entries[new_indices]
        packed = fields[:, 1].astype(np.intp)
        return fields[:, 0].astype(np.intp), packed >> _WEIGHT_BITS, packed & ((1 << _WEIGHT_BITS) - 1)

    def _add_words(self, words: list[str]) -> Ints:
        """Appends the token ids of `words` to `_pool`, and returns their two fields of `_word_table`."""
        rows = self._assign_ids(map(normalise_word, words, repeat(self._vocabulary)))
        weights = compute_rendering_weights(words, self._vocabulary)
        fields = np.column_stack([self._pool_size + rows.starts, rows.lengths << _WEIGHT_BITS | weights])
        self._pool = _append_rows(self._pool, self._pool_size, rows.values)
        self._pool_size += len(rows.values)
        return fields

    def _assign_ids(self, rows: Iterable[Sequence[str]]) -> Ragged:
        tokens: list[str] = []
        lengths = []
        for row in rows:
            tokens += row
            lengths.append(len(row))
        token_ids = np.fromiter(map(self._token_ids.__getitem__, tokens), np.intp, len(tokens))
        if new_tokens := self.tokens[self._feature_row_count :]:
            self._append_features(new_tokens)
        return Ragged(token_ids, np.array(lengths, np.intp))

    def _append_features(self, tokens: list[str]) -> None:
        row_count, hashes = self._feature_row_count, hash_tokens(tokens)
        is_symbol = ~np.array([token[-1].isalnum() for token in tokens])
        self.hashes = _append_rows(self.hashes, row_count, hashes)
        self.is_symbol = _append_rows(self.is_symbol, row_count, is_symbol)
        for name, rows in self._compute_features(tokens, hashes).items():
            self.features[name] = _append_rows(self.features.get(name, rows[:0]), row_count, rows)
        self._feature_row_count = len(self.tokens)

    def _drop_repeated_symbols(self, posts: Ragged) -> Ragged:
        """Drops each symbol that repeats its predecessor or, in a long run of symbols, any earlier one.

        Repeated mentions or emoji add no information, and would push words out of a window.
        """
        token_ids = posts.values
        is_symbol = self.is_symbol.take(token_ids)
        # The symbols that follow another symbol of the same post.
        indices = np.flatnonzero(is_symbol[1:] & is_symbol[:-1]) + 1
        indices = indices[posts.starts[posts.find_row_indices(indices)] != indices]
        if not len(indices):
            return posts
        is_repeat = token_ids[indices] == token_ids[indices - 1]
        run_ids = indices - np.arange(len(indices))
        if (run_ids[_LONG_SYMBOL_RUN - 1 :] == run_ids[: 1 - _LONG_SYMBOL_RUN]).any():
            in_long_run = np.flatnonzero(np.bincount(run_ids)[run_ids] >= _LONG_SYMBOL_RUN)
            keys = run_ids[in_long_run] * len(self.tokens) + token_ids[indices[in_long_run]]
            _, first_occurrences = np.unique(keys, return_index=True)
            is_repeat[np.delete(in_long_run, first_occurrences)] = True
        dropped_counts = np.bincount(posts.find_row_indices(indices[is_repeat]), minlength=len(posts))
        return Ragged(np.delete(token_ids, indices[is_repeat]), posts.lengths - dropped_counts)


def hash_tokens(tokens: Sequence[str]) -> Ints:
    """Returns the CRC-32 of each of `tokens`."""
    return np.fromiter(map(zlib.crc32, map(str.encode, tokens)), np.uint32, len(tokens))


def _append_rows(array: NDArray[Any], row_count: int, rows: NDArray[Any]) -> NDArray[Any]:
    """Writes `rows` after the first `row_count` rows of `array`, or of a larger copy, and returns that."""
    if row_count + len(rows) > len(array):
        larger_array = np.empty((2 * (row_count + len(rows)), *rows.shape[1:]), array.dtype)
        larger_array[:row_count] = array[:row_count]
        array = larger_array
    array[row_count : row_count + len(rows)] = rows
    return array
