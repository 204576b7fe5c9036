"""Splits long posts into overlapping windows of tokens, so that no text is truncated."""

import numpy as np

from flagpost.arrays import Ints, Ragged, concatenate_ranges
from flagpost.text.token_cache import hash_tokens

WINDOW_SIZE = 64
WINDOW_STRIDE = 48

_SENTENCE_END_HASHES = hash_tokens([".", "!", "?"])
# A shorter sentence has too little context, and a longer one nearly fills a window already.
_MIN_SENTENCE_TOKENS, _MAX_SENTENCE_TOKENS = 4, 40


def cut_windows(posts: Ragged) -> tuple[Ragged, Ints]:
    """Returns the windows of all `posts`, in order, and the post index of each window."""
    if posts.lengths.max(initial=0) <= WINDOW_SIZE:
        return posts, np.arange(len(posts))
    max_offsets = np.maximum(posts.lengths - WINDOW_SIZE, 0)
    window_counts = 1 + -(-max_offsets // WINDOW_STRIDE)
    post_indices = np.arange(len(posts)).repeat(window_counts)
    window_indices = concatenate_ranges(np.zeros_like(window_counts), window_counts)
    # The last window is aligned with the end of its post, so that it is full too.
    offsets = np.minimum(window_indices * WINDOW_STRIDE, max_offsets[post_indices])
    lengths = np.minimum(posts.lengths, WINDOW_SIZE)[post_indices]
    return posts.take_slices(posts.starts[post_indices] + offsets, lengths), post_indices


def add_sentence_windows(
    posts: Ragged, windows: Ragged, post_indices: Ints, hashes: Ints
) -> tuple[Ragged, Ints]:
    """Returns the result of `cut_windows`, plus one for each sentence of a post with several windows.

    A window of harmless sentences dilutes a short abusive one. `hashes` has the hash of each token id.
    """
    if len(windows) == len(posts):
        return windows, post_indices
    long_indices = np.flatnonzero(posts.lengths > WINDOW_SIZE)
    long_posts = posts.take(long_indices)
    is_end = np.isin(hashes.take(long_posts.values), _SENTENCE_END_HASHES)
    is_end[long_posts.starts + long_posts.lengths - 1] = True
    ends = np.flatnonzero(is_end) + 1
    lengths = np.diff(ends, prepend=0)
    is_sentence = (lengths >= _MIN_SENTENCE_TOKENS) & (lengths <= _MAX_SENTENCE_TOKENS)
    starts, lengths = (ends - lengths)[is_sentence], lengths[is_sentence]
    combined = Ragged(
        np.concatenate([windows.values, long_posts.take_slices(starts, lengths).values]),
        np.concatenate([windows.lengths, lengths]),
    )
    post_indices = np.concatenate([post_indices, long_indices[long_posts.find_row_indices(starts)]])
    order = post_indices.argsort(kind="stable")
    return combined.take(order), post_indices[order]
