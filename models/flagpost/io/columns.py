"""Normalises column names and resolves dotted field paths."""

from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from typing import Any

from flagpost.errors import FlagpostError

FALLBACK_TEXT_COLUMNS = (
    "comment",
    "comment_text",
    "tweet",
    "tweet_text",
    "full_text",
    "message",
    "body",
    "content",
    "post",
    "testo",
    "commento",
    "kommentar",
)
"""Names accepted for the text column when no column is named `text`."""


def normalise_column_name(raw_name: str) -> str:
    """Return `raw_name` in lower snake case, with `language` shortened to `lang`.

    >>> normalise_column_name(" Created At ")
    'created_at'
    """
    name = "_".join(raw_name.lower().replace("-", " ").split())
    return "lang" if name == "language" else name


def find_text_column(names: Collection[str], requested_name: str | None) -> str | None:
    """Return the member of `names` that holds the text, or None. `requested_name` disables the fallbacks."""
    expected_name = normalise_column_name(requested_name or "text")
    if expected_name in names:
        return expected_name
    candidates = [] if requested_name else [name for name in FALLBACK_TEXT_COLUMNS if name in names]
    if len(candidates) > 1:
        raise FlagpostError(f"the text could be in {' or '.join(candidates)}; choose with --text-column")
    return candidates[0] if candidates else None


def check_unique_names(names: Iterable[str]) -> None:
    """Raise `FlagpostError` if `names` has a duplicate."""
    seen_names = set()
    for name in names:
        if name in seen_names:
            raise FlagpostError(f"two columns are called {name[:40]!r}; rename one")
        seen_names.add(name)


def get_field(fields: Mapping[str, Any], path: str) -> Any:
    """Return the value in `fields` of the column or dotted path `path`, or None.

    >>> get_field({"meta": {"Groups": ["women", "men"]}}, "meta.groups.0")
    'women'
    """
    if path in fields:
        return fields[path]
    column_name, segments = _parse_path(path)
    if column_name in fields:
        return fields[column_name]
    value: Any = fields
    for raw_segment, segment in segments:
        if isinstance(value, list):
            value = value[int(segment)] if segment.isdecimal() and int(segment) < len(value) else None
        elif not isinstance(value, dict):
            return None
        elif raw_segment in value:
            value = value[raw_segment]
        else:
            value = next((item for key, item in value.items() if normalise_column_name(key) == segment), None)
    return value


def select_fields(fields: Mapping[str, Any], paths: Mapping[Any, str]) -> dict[str, Any]:
    """Map each key of `paths` to the value at its path in `fields`, omitting missing values."""
    return {name: value for name, path in paths.items() if (value := get_field(fields, path)) is not None}


@lru_cache(maxsize=64)
def _parse_path(path: str) -> tuple[str, list[tuple[str, str]]]:
    """Return `path` as one column name, and as (raw, normalised) segments."""
    segments = [(segment, normalise_column_name(segment)) for segment in path.split(".")]
    return normalise_column_name(path), segments
