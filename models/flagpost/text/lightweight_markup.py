"""Reads BBCode and Markdown as a forum or chat shows them.

A CommonMark parser does not fit: it reports no offsets for inline markup, and it reads the masked words of
"f**k this s**t" as bold text.
"""

import re
from collections.abc import Iterator

from flagpost.text.obfuscation import deobfuscate_word, is_prose
from flagpost.text.segments import Edit, Segment, copy_segment, create_replacement
from flagpost.text.separators import MARKUP_GAP
from flagpost.text.vocabulary import Vocabulary

_INLINE_TAGS = (
    "b|i|u|s|strike|del|ins|em|strong|sub|sup|tt|color|colour|size|font|highlight|url|email|spoiler"
)
_BLOCK_TAGS = (
    r"quote|code|pre|list|ul|ol|li|\*|center|left|right|align|indent|table|tr|td|th|h[1-6r]|br|p|img"
)
BBCODE_TAG_START = re.compile(rf"\[/?(?:{_INLINE_TAGS}|{_BLOCK_TAGS})(?![a-z])", re.IGNORECASE)
_BBCODE_TAG = re.compile(
    rf"\[/?(?:{_INLINE_TAGS}|(?P<block>{_BLOCK_TAGS}))(?:(?:=| \w{{1,20}}=)(?P<argument>[^\[\]\n]*+))?\]",
    re.IGNORECASE,
)
_URL_END_TAG = re.compile(r"\[/url\]", re.IGNORECASE)

LINK_JOINT = "]("
_MARKDOWN_LINK = re.compile(
    r"""!?\[(?P<label>(?:[^\[\]]|\[[^\[\]]*+\])*+)\]
    \((?P<destination>(?:[^\s()]|\([^\s()]*+\))*+)(?:[ ]++"(?P<title>[^"\n]*+)")?\)""",
    re.VERBOSE,
)
_LINK_DESTINATION = re.compile(r"<?(?:[a-z]++:|www\.|[/#]|[\w-]++\.\w)|$", re.IGNORECASE)

EMPHASIS_DELIMITER = re.compile(r"\*++|~~++|`++|\|\|++|__++")
_DELIMITER_CHARACTERS = "*~`|_"
_DELIMITED_WORD = re.compile(r"(?<![\w*~`|@])[^\W_]*+[*~`|_][\w*~`|]*+")
_LETTER = re.compile(r"[^\W_]")
_WITHOUT_DELIMITERS = str.maketrans("", "", _DELIMITER_CHARACTERS)
_MAX_DELIMITER_LENGTH = 3
_MAX_WORD_LENGTH = 120


def find_bbcode_edits(text: str, vocabulary: Vocabulary) -> Iterator[Edit]:
    """Yields edits that replace the block tags of `text` with a space and inline ones with `MARKUP_GAP`."""
    if "[" not in text:
        return
    # Without an end tag, "[URL]" is a data set's placeholder for a link.
    last_url_end = max((tag.start() for tag in _URL_END_TAG.finditer(text)), default=-1)
    for tag in _BBCODE_TAG.finditer(text):
        if tag[0] == "[URL]" and tag.start() > last_url_end:
            continue
        if tag["argument"] and is_prose(tag["argument"], vocabulary):
            space = Segment(" ", range(tag.start(), tag.start() + 1))
            yield Edit(*tag.span(), (space, copy_segment(text, *tag.span("argument")), space))
        else:
            yield create_replacement(*tag.span(), " " if tag["block"] else MARKUP_GAP)


def find_link_edits(text: str, vocabulary: Vocabulary) -> Iterator[Edit]:
    """Yields edits that reduce each Markdown link or image in `text` to its label and title."""
    if LINK_JOINT not in text:
        return
    for link in _MARKDOWN_LINK.finditer(text):
        if _LINK_DESTINATION.match(link["destination"]) and link["label"] not in ("URL", "USER"):
            # The "!" of an image may equally end a sentence.
            yield create_replacement(
                link.start(), link.start("label"), " " if link[0][0] == "!" else MARKUP_GAP
            )
            if link["title"]:
                space = Segment(" ", range(link.end("label"), link.end("label") + 1))
                yield Edit(
                    link.end("label"), link.end(), (space, copy_segment(text, *link.span("title")), space)
                )
            else:
                yield create_replacement(link.end("label"), link.end(), MARKUP_GAP)


def find_emphasis_edits(text: str, vocabulary: Vocabulary) -> list[Edit]:
    """Returns edits that remove the paired delimiters of emphasis, code and spoilers from `text`."""
    if not EMPHASIS_DELIMITER.search(text):
        return []
    edits: list[Edit] = []
    openers: dict[str, re.Match[str]] = {}
    for word in _DELIMITED_WORD.finditer(text):
        delimiters = list(EMPHASIS_DELIMITER.finditer(text, *word.span()))
        stem = word[0].strip(_DELIMITER_CHARACTERS)
        stem_start = word.start() + word[0].index(stem)
        stem_end = stem_start + len(stem)
        if _is_masked_word(word[0], vocabulary):
            continue
        if inner_delimiters := [match for match in delimiters if stem_start < match.start() < stem_end]:
            paired = inner_delimiters if len(inner_delimiters) % 2 == 0 else delimiters
            if _is_inner_emphasis(stem, [match[0] for match in paired], vocabulary):
                edits += [Edit(*match.span()) for match in paired]
                delimiters = [match for match in delimiters if match not in paired]
        for delimiter in delimiters:
            start, end = delimiter.span()
            if len(delimiter[0]) > _MAX_DELIMITER_LENGTH:
                continue
            can_open = (not stem or end <= stem_start) and text[end : end + 1].strip()
            can_close = start >= stem_end and text[start - 1 : start].strip()
            if can_close and (opener := openers.pop(delimiter[0], None)):
                if _LETTER.search(text, opener.end(), start):  # Emoticons such as *-* enclose no letter.
                    edits += [Edit(*opener.span()), Edit(start, end)]
            elif can_open:
                openers[delimiter[0]] = delimiter
    return sorted(edits, key=lambda edit: edit.start)


def _is_masked_word(word: str, vocabulary: Vocabulary) -> bool:
    """Returns whether the asterisks at one end of `word` mask letters, as in "sh**" but not "idiot**"."""
    if (word[0] == "*") == (word[-1] == "*") or len(word) > _MAX_WORD_LENGTH:
        return False
    stem = deobfuscate_word(word.strip("*").casefold(), vocabulary)
    if stem in vocabulary.abusive_set or vocabulary.is_common_word(stem):
        return False
    return deobfuscate_word(word.casefold(), vocabulary) in vocabulary.abusive_set


def _is_inner_emphasis(stem: str, delimiters: list[str], vocabulary: Vocabulary) -> bool:
    """Returns whether `delimiters` style a part of `stem`, as in "id**io**t", and mask no letters."""
    if len(delimiters) % 2 or len(set(delimiters)) > 1 or len(stem) > _MAX_WORD_LENGTH:
        return False
    stem = stem.casefold()
    letters = deobfuscate_word(stem.translate(_WITHOUT_DELIMITERS), vocabulary)
    if deobfuscate_word(stem, vocabulary) in vocabulary.abusive_set and not vocabulary.is_common_word(
        letters
    ):
        return False
    # Single asterisks also mask vowels and mark gender, and underscores join identifiers.
    return delimiters[0] not in ("*", "__") or letters in vocabulary.known
