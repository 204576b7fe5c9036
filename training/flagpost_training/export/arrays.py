"""Arrays as a bundle stores them."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flagpost.arrays import Floats

type Arrays = dict[str, NDArray[Any]]


def quantize_table(
    table: Floats, axis: int, max_value: int = 127
) -> tuple[NDArray[np.int8], NDArray[np.float16]]:
    """Return int8 values and their scales. Values along `axis` share a scale."""
    scales = np.maximum(np.abs(table).max(axis, keepdims=True) / max_value, 1e-4).astype(np.float16)
    return (table / scales).round().clip(-max_value, max_value).astype(np.int8), scales


def serialize_arrays(arrays: Arrays) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()
