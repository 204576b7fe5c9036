"""Adapter for Disqus's XML export."""

from flagpost.io.exports.xml_elements import Element
from flagpost.io.markup import strip_html
from flagpost.io.platforms.fields import MAX_URL_CHARS, Fields, build_parent_reference, build_post

_THREAD_PATH, _POST_PATH = "disqus/thread", "disqus/post"
_STATUS_BY_FLAG = {"isSpam": "spam", "isDeleted": "deleted"}

VALUE_PATHS = {
    _THREAD_PATH: {"@id", "link"},
    _POST_PATH: {"@id", "id", "message", "createdAt", "author/name", "author/username"}
    | {"thread/@id", "parent/@id", *_STATUS_BY_FLAG},
}

MAX_LINK_CHARS = 4 * 1024 * 1024
"""The total length of the threads' links in memory. The posts of further threads have no `url`."""


class DisqusAdapter:
    """Keeps the link of each thread, because all threads precede the posts."""

    def __init__(self) -> None:
        self._link_by_thread_id: dict[str | None, str] = {}
        self._link_chars = 0

    def convert_element(self, element: Element) -> Fields | None:
        """Return the post in `element`, or None. A deleted or spam post is read if it still has a text."""
        values = element.values
        if element.path == _THREAD_PATH:
            if (link := values.get("link", "")[:MAX_URL_CHARS]) and self._link_chars < MAX_LINK_CHARS:
                self._link_by_thread_id[values.get("@id")] = link
                self._link_chars += len(link) + len(values.get("@id", ""))
            return None
        post_id = values.get("@id") or values.get("id", "")
        link = self._link_by_thread_id.get(values.get("thread/@id"), "")
        status = next((name for flag, name in _STATUS_BY_FLAG.items() if values.get(flag) == "true"), None)
        return build_post(
            post_id,
            strip_html(values.get("message", "")),
            author=values.get("author/username") or values.get("author/name"),
            created_at=values.get("createdAt"),
            url=link and f"{link}#comment-{post_id}",
            parent_post=build_parent_reference(values.get("parent/@id")),
            meta={"status": status} if status else None,
        )
