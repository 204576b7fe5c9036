"""Splits items into requests that stay within the API's limits."""

from collections.abc import Iterable, Iterator
from json import dumps

MAX_ITEMS_PER_REQUEST = 1000
_MAX_REQUEST_BYTES = 2_000_000


def split_into_requests[Item](items: Iterable[Item], max_item_count: int) -> Iterator[list[Item]]:
    """Yield `items`, which must be JSON values, in lists of at most `max_item_count` and about 2 MB.

    >>> list(split_into_requests("abc", 2))
    [['a', 'b'], ['c']]
    """
    batch: list[Item] = []
    byte_count = 0
    for item in items:
        item_bytes = len(dumps(item))
        if batch and (len(batch) == max_item_count or byte_count + item_bytes > _MAX_REQUEST_BYTES):
            yield batch
            batch, byte_count = [], 0
        batch.append(item)
        byte_count += item_bytes
    if batch:
        yield batch
