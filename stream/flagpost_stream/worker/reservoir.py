"""Uniform sampling of a stream that arrives in batches."""

from collections.abc import Callable

import numpy as np

from flagpost.arrays import Ints


class Reservoir[T]:
    """A uniform sample, without replacement, of at most `capacity` of the items offered. Not thread-safe.

    Each item gets a random key and the smallest keys are retained, so a batch needs only array operations.
    """

    def __init__(self, capacity: int, seed: int | None = None) -> None:
        self.items: list[T] = []
        self._capacity = capacity
        self._keys = np.empty(0)
        self._generator = np.random.default_rng(seed)

    def offer_batch(self, item_count: int, build_items: Callable[[Ints], list[T]]) -> None:
        """Offer `item_count` items. `build_items` is called with the indices of only those retained."""
        old_count = len(self.items)
        keys = np.concatenate([self._keys, self._generator.random(item_count)])
        if len(keys) > self._capacity:
            retained = np.sort(np.argpartition(keys, self._capacity)[: self._capacity])
        else:
            retained = np.arange(len(keys))
        is_new = retained >= old_count
        if is_new.any():
            old_items = [self.items[index] for index in retained[~is_new].tolist()]
            self.items = old_items + build_items(retained[is_new] - old_count)
            self._keys = keys[retained]
