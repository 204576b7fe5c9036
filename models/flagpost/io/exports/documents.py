"""Selects the adapter for a JSON export.

An adapter may be given a fragment of a large document: the members that precede a list of posts, with a slice
of that list. So it must not depend on members that follow the list.
"""

from flagpost.io.exports import meta, telegram, x_items, yt_dlp
from flagpost.io.platforms import youtube
from flagpost.io.platforms.fields import Fields

_MODULES = (telegram, meta, yt_dlp, x_items, youtube)

MARKER_KEYS = frozenset[str]().union(*(module.MARKER_KEYS for module in _MODULES))
"""Every export has one of these keys, so a caller can skip `adapt_export` for other records."""

_TEXT_KEYS = ("text", "content", "comment", "post", "textoriginal", "textdisplay")


def adapt_export(record: Fields) -> list[Fields] | None:
    """Return the posts in `record`, or None if it is not part of an export."""
    for module in _MODULES:
        if not module.MARKER_KEYS.isdisjoint(record):
            posts: list[Fields] | None = module.adapt_record(record)
            if posts is not None:
                return posts
    return None


def selects_export_text(text_path: str) -> bool:
    """Return whether `text_path` names an export's own text, of which a path alone would lose parts."""
    return text_path.rpartition(".")[2].lower() in _TEXT_KEYS
