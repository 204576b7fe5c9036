"""Reads the community of a file's row as the `posts` topic reads that of a post."""

from flagpost.io.platforms.fields import MAX_ID_CHARS


def parse_community(value: object) -> str | None:
    """Returns the name in the cell or field `value`, or None if that is empty or malformed.

    >>> parse_community("gaming"), parse_community(42), parse_community(""), parse_community(["a"])
    ('gaming', '42', None, None)
    """
    name = str(value) if type(value) in (str, int, float) else ""
    return name if 0 < len(name) <= MAX_ID_CHARS else None
