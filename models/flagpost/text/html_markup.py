"""Reads HTML as a browser shows it, without losing words that a platform showing raw text would display.

Only what the parser recognises is edited, so the text after an unclosed "<" stays. Comments, scripts and
readable attributes are kept, and are moved behind the word that they interrupt.
"""

import html
import re
from collections.abc import Iterator
from html.parser import HTMLParser
from typing import NamedTuple, override

from flagpost.text.characters import fold_characters
from flagpost.text.obfuscation import is_prose
from flagpost.text.segments import Edit, Segment, copy_segment, create_replacement
from flagpost.text.separators import MARKUP_GAP
from flagpost.text.vocabulary import Vocabulary

TAG_START = re.compile(r"<(?!U\+|user>|url>)(?:/?[A-Za-z]|!)")
# The tokeniser decodes references to symbols per word. The last alternative is a skin tone in R's notation.
CHARACTER_REFERENCE = re.compile(r"&(?!(?:amp|lt|gt|quot|apos);)#?\w{1,24};|<U\+0*+1F3F[B-F]>")

_INLINE_ELEMENTS = {
    "a", "abbr", "acronym", "b", "bdi", "bdo", "big", "blink", "cite", "code", "data", "del", "dfn", "em",
    "font", "i", "ins", "kbd", "label", "mark", "nobr", "q", "rp", "rt", "ruby", "s", "samp", "script",
    "small", "span", "strike", "strong", "style", "sub", "sup", "time", "tt", "u", "var", "wbr",
}  # fmt: skip
_BLOCK_ELEMENTS = {
    "address", "article", "aside", "audio", "blockquote", "body", "br", "button", "caption", "center", "col",
    "colgroup", "dd", "details", "div", "dl", "dt", "embed", "fieldset", "figcaption", "figure", "footer",
    "form", "h1", "h2", "h3", "h4", "h5", "h6", "head", "header", "hr", "html", "iframe", "img", "input",
    "legend", "li", "link", "main", "marquee", "meta", "nav", "noscript", "object", "ol", "option", "p",
    "picture", "pre", "section", "select", "source", "summary", "svg", "table", "tbody", "td", "textarea",
    "tfoot", "th", "thead", "title", "tr", "ul", "video",
}  # fmt: skip
_SCRIPT_ELEMENTS = {"script", "style"}
_TEXT_ATTRIBUTES = {"alt", "aria-label", "label", "placeholder", "title", "value"}
_BOOLEAN_ATTRIBUTES = {
    "allowfullscreen", "alt", "async", "autoplay", "checked", "controls", "defer", "disabled", "download",
    "hidden", "loop", "muted", "open",
}  # fmt: skip
_TECHNICAL_ATTRIBUTES = {
    "align", "border", "cite", "class", "color", "content", "dir", "face", "height", "href", "id", "lang",
    "name", "rel", "role", "size", "src", "style", "target", "title", "translate", "type", "width",
}  # fmt: skip
_PLACEHOLDERS = {"user", "url"}
_ELEMENT_NAME = re.compile(r"[a-z][a-z0-9:-]*")
_WHITESPACE = re.compile(r"\s")


class _Markup(NamedTuple):
    """A tag, comment or script body, with the spans inside it that must still be read."""

    start: int
    end: int
    is_block: bool = False
    hidden_spans: tuple[tuple[int, int], ...] = ()


class _MarkupLocator(HTMLParser):
    """Collects the markup of `text`, in order. The overridden methods are the parser's callbacks."""

    def __init__(self, text: str, vocabulary: Vocabulary) -> None:
        super().__init__()
        self._text, self._vocabulary = text, vocabulary
        self._line_starts = [0, *(newline.end() for newline in re.finditer("\n", text))]
        self._is_in_script = False
        self.markup: list[_Markup] = []

    def _get_source_offset(self) -> int:
        line_number, column = self.getpos()
        return self._line_starts[line_number - 1] + column

    @override
    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.handle_startendtag(tag, attrs)
        self._is_in_script = tag in _SCRIPT_ELEMENTS

    @override
    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        start = self._get_source_offset()
        self._add_tag(tag, attrs, start, start + len(self.get_starttag_text() or ""))

    @override
    def handle_endtag(self, tag: str) -> None:
        self._is_in_script = False
        start = self._get_source_offset()
        end = self._text.index(">", start) + 1
        # The parser discards what follows the name in an end tag.
        words = self._text[start + 2 + len(tag) : end - 1].split()
        self._add_tag(tag, [(word, None) for word in words], start, end)

    @override
    def handle_comment(self, data: str) -> None:
        start = self._get_source_offset()
        if self._text.startswith(f"<!--{data}-->", start):
            data_end = start + len("<!--") + len(data)
            self.markup.append(
                _Markup(start, data_end + len("-->"), False, ((data_end - len(data), data_end),))
            )

    @override
    def handle_decl(self, decl: str) -> None:
        if decl.lower() == "doctype html":
            start = self._get_source_offset()
            self.markup.append(_Markup(start, start + len("<!>") + len(decl), True))

    @override
    def handle_data(self, data: str) -> None:
        if self._is_in_script:
            start = self._get_source_offset()
            self.markup.append(_Markup(start, start + len(data), False, ((start, start + len(data)),)))

    def _add_tag(self, name: str, attributes: list[tuple[str, str | None]], start: int, end: int) -> None:
        is_block = name in _BLOCK_ELEMENTS
        is_known = is_block or name in _INLINE_ELEMENTS
        spans = self._find_readable_values(attributes, start, end) if is_known else None
        if spans is not None:
            self.markup.append(_Markup(start, end, is_block, spans))
        elif self._is_inside_word(start, end) and _ELEMENT_NAME.fullmatch(name) and name not in _PLACEHOLDERS:
            # Outside a word, an unknown tag such as "<you idiot>" stays as it is.
            self.markup.append(_Markup(start, end, is_block, ((start + 1, end - 1),)))

    def _is_inside_word(self, start: int, end: int) -> bool:
        return self._text[start - 1 : start].isalpha() and self._text[end : end + 1].isalpha()

    def _find_readable_values(
        self, attributes: list[tuple[str, str | None]], start: int, end: int
    ) -> tuple[tuple[int, int], ...] | None:
        """Returns the spans of the attribute values that are text, or None if the whole tag may be text."""
        spans: list[tuple[int, int]] = []
        other_words = []
        for name, value in attributes:
            if value is None:
                if name not in _BOOLEAN_ATTRIBUTES:
                    return None
            elif value and (name in _TEXT_ATTRIBUTES or is_prose(value, self._vocabulary)):
                value_start = self._text.index(value, spans[-1][1] if spans else start, end)
                spans.append((value_start, value_start + len(value)))
            elif name not in _TECHNICAL_ATTRIBUTES:
                other_words += [name, value]
        return None if is_prose(" ".join(other_words), self._vocabulary) else tuple(spans)


def find_html_edits(text: str, vocabulary: Vocabulary) -> Iterator[Edit]:
    """Yields edits that replace the block tags of `text` with a space and inline ones with `MARKUP_GAP`."""
    if not TAG_START.search(text):
        return
    # Without "&" the parser decodes no references, so the values that it reports are substrings of its input.
    parser_input = text.replace("&", "+")
    locator = _MarkupLocator(parser_input, vocabulary)
    locator.feed(parser_input)
    locator.close()
    next_starts = [*(markup.start for markup in locator.markup), len(text)][1:]
    deferred: list[Segment] = []
    for markup, next_start in zip(locator.markup, next_starts, strict=True):
        space = Segment(" ", range(markup.start, markup.start + 1))
        for span in markup.hidden_spans:
            deferred += [space, copy_segment(text, *span), space]
        yield create_replacement(markup.start, markup.end, " " if markup.is_block else MARKUP_GAP)
        if not deferred:
            continue
        if markup.is_block or not text[markup.start - 1 : markup.start].strip():
            word_end = markup.end
        elif whitespace := _WHITESPACE.search(text, markup.end, next_start):
            word_end = whitespace.start()
        elif next_start == len(text):
            word_end = next_start
        else:
            continue
        yield Edit(word_end, word_end, tuple(deferred))
        deferred = []


def find_reference_edits(text: str, vocabulary: Vocabulary) -> Iterator[Edit]:
    """Yields edits that decode the character references of `text` that can be part of a word, or a space."""
    for reference in CHARACTER_REFERENCE.finditer(text):
        character = decode_reference(reference[0])
        if len(character) == 1:
            folded = fold_characters(character).strip()
            if not folded or folded.isalnum() or "🇦" <= character <= "🇿":
                segment = Segment(
                    character, range(reference.start(), reference.start() + 1), len(reference[0])
                )
                yield Edit(*reference.span(), (segment,))


def decode_reference(reference: str) -> str:
    """Decodes an HTML character `reference`, or R's notation `<U+1F914>`."""
    return html.unescape(f"&#x{reference[3:-1]};" if reference.startswith("<") else reference)
