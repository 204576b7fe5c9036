"""Reads columns of pandas, Arrow, Polars and NumPy without importing those libraries."""

from collections.abc import Iterable
from typing import Any


def read_column[Null](values: Iterable[Any], null: Null) -> list[Any | Null]:
    """Returns `values` as a list. If it is a column, its nulls are replaced by `null`."""
    column: Any = values
    if isinstance(values, list):
        return values
    if len(getattr(column, "shape", ())) > 1:
        raise TypeError(f"expected one column, not a table of shape {column.shape}")
    if hasattr(column, "isna"):
        items = zip(column.tolist(), column.isna().tolist(), strict=True)
        return [null if is_null else value for value, is_null in items]
    for method_name in ("to_pylist", "to_list", "tolist"):
        if hasattr(column, method_name):
            items = getattr(column, method_name)()
            # Only NaN differs from itself.
            return [null if value is None or value != value else value for value in items]
    return list(values)


def get_row_index(values: Iterable[Any]) -> Any:
    """Returns the index of `values` if it is a pandas Series, and otherwise None."""
    return getattr(values, "index", None) if hasattr(values, "iloc") else None
