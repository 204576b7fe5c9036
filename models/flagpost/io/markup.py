"""Converts the sanitised HTML of a post to plain text."""

import html
import re

# Platforms store only sanitised HTML, in which a `<` that starts no tag is an entity.
_LINE_BREAK_TAG = re.compile(r"<br\b[^<>]*>|</(?:p|li|blockquote|pre|div|h[1-6])>", re.IGNORECASE)
_TAG = re.compile(r"<[/a-zA-Z][^<>]*>")
_ENTITY = re.compile(r"&#?\w{1,32};")


def strip_html(content: str) -> str:
    """Return the plain text of the HTML `content`.

    >>> strip_html('<p>Tea &amp; <a href="/t">#<span>cake</span></a></p><p>&lt;b&gt;<br />Yes</p>')
    'Tea & #cake\\n<b>\\nYes'
    """
    text = _TAG.sub("", _LINE_BREAK_TAG.sub("\n", content))
    # `html.unescape` raises for a numeric entity of thousands of digits, so it gets only bounded matches.
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), text).strip()
