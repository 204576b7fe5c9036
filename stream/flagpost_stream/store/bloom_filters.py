"""Bloom filters that exclude most open items from a substring search without reading their text.

A filter holds the character trigrams of a case-folded text, and its non-ASCII characters. A text can contain
a query only if its filter contains the query's. Unlike SQLite's trigram index, the filters are scanned in the
queue's order, so a search stops at the end of the page, and they hold no fragment of a text.
"""

from collections.abc import Sequence

import numpy as np

from flagpost_stream.store.database import Db

BATCH_SIZE = 1000
"""Items per transaction, which bounds how long a moderator's write waits."""

_COLUMNS = [f"bits{index}" for index in range(8)]
_BIT_COUNT = 64 * len(_COLUMNS)
_MAX_TEXT_BYTES = 2000
"""A longer text would set nearly every bit, so its filter keeps all bits set."""


def build_match_condition(query: str) -> str | None:
    """Returns an SQL condition, with only integer literals, for the filters that may contain `query`.

    Returns None for a `query` of one or two ASCII characters, which sets no bit.
    """
    (masks,) = _compute_filters([query])
    tests = [f"{column} & {mask} = {mask}" for column, mask in zip(_COLUMNS, masks, strict=True) if mask]
    return " AND ".join(tests) or None


def build_pending_filters(db: Db) -> bool:
    """Builds one batch of filters, which intake defers for speed. Returns whether more may be pending."""
    rows = db.execute(
        f"""SELECT item_severity, item_position, item_id,
            iif(length(CAST(text AS BLOB)) <= {_MAX_TEXT_BYTES}, text, NULL) AS text
        FROM bloom_filters INDEXED BY bloom_filters_pending CROSS JOIN items ON id = item_id
        WHERE NOT is_built LIMIT {BATCH_SIZE}"""
    ).fetchall()
    filters = _compute_filters([row["text"] or "" for row in rows])
    db.executemany(
        f"""UPDATE bloom_filters SET is_built = 1, {", ".join(f"{column} = ?" for column in _COLUMNS)}
        WHERE (item_severity, item_position, item_id) = (?, ?, ?)""",
        [
            (*([-1] * len(masks) if row["text"] is None else masks), *row[:3])
            for row, masks in zip(rows, filters, strict=True)
        ],
    )
    return len(rows) == BATCH_SIZE


def _compute_filters(texts: Sequence[str]) -> list[list[int]]:
    """Returns each text's filter as signed 64-bit masks. They are stored, so a new hash needs a migration."""
    folded_texts = [text.casefold() for text in texts]
    text_indices = np.repeat(np.arange(len(texts)), [len(text) for text in folded_texts])
    code_points = np.frombuffer("".join(folded_texts).encode("utf-32-le"), "<u4").astype(np.uint64)
    starts_trigram, is_non_ascii = text_indices[:-2] == text_indices[2:], code_points > 127
    trigrams = code_points[:-2] << 42 | code_points[1:-1] << 21 | code_points[2:]
    hashes = np.concatenate([trigrams[starts_trigram], code_points[is_non_ascii]]) * np.uint64(
        0x9E3779B97F4A7C15
    )
    row_indices = np.concatenate([text_indices[:-2][starts_trigram], text_indices[is_non_ascii]])
    bits = np.zeros((len(texts), _BIT_COUNT), np.bool_)
    bits[row_indices, hashes // (2**64 // _BIT_COUNT)] = True
    masks: list[list[int]] = np.packbits(bits, axis=1).view("<i8").tolist()
    return masks
