"""The input of a stage."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from flagpost.arrays import Floats, Ints, Ragged
from flagpost.text.token_cache import TokenCache


class WindowBatch(NamedTuple):
    """Windows of token ids to score in one language. No window is empty."""

    token_cache: TokenCache
    windows: Ragged
    post_indices: Ints
    """For each window, the index of its post in `texts`. Sorted in ascending order."""
    texts: Sequence[str]

    def take(self, window_indices: Ints) -> WindowBatch:
        """Returns the windows at `window_indices`, which must be distinct and ascending."""
        if len(window_indices) == len(self.post_indices):
            return self
        return self._replace(
            windows=self.windows.take(window_indices), post_indices=self.post_indices[window_indices]
        )

    def decode_tokens(self) -> list[list[str]]:
        """Returns each window's tokens as strings."""
        tokens = self.token_cache.decode(self.windows.values)
        bounds = zip(self.windows.starts.tolist(), self.windows.lengths.tolist(), strict=True)
        return [tokens[start : start + length] for start, length in bounds]


class BatchNetwork(Protocol):
    """A network that scores a whole batch in one call: the screen or an ensemble."""

    def __call__(self, batch: WindowBatch, previous_logits: Floats) -> Floats:
        """Returns a row per window: the categories' logits, then any target and continuation logits."""
