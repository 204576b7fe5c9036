"""Converts text to normalised tokens, each with its span in the original text.

After rendering, tokenisation works on one word at a time and is independent of language, so its results can
be cached per word. Every repetition in the patterns is bounded or possessive, so time is linear in the text.
"""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from flagpost.text.characters import ACCENTS, compute_folded_offsets, fold_characters
from flagpost.text.html_markup import decode_reference
from flagpost.text.obfuscation import deobfuscate_word, join_letters
from flagpost.text.rendering import render_with_offsets
from flagpost.text.vocabulary import Vocabulary

USER, LINK, NUMBER = "<user>", "<url>", "<number>"
WHITESPACE = " \t\n\v\f\r"

_LETTER = rf"(?:[^\W_]|[{ACCENTS}])"
_MAX_RUN_LENGTH = 60
_LETTER_RUN = rf"{_LETTER}{{1,{_MAX_RUN_LENGTH}}}+"
# What public data sets substitute for a link.
_LINK_PLACEHOLDERS = ("URL", "http", "https")
_TOKEN = re.compile(
    rf"""
      (?P<link>(?i:https?://|www\.|pic\.twitter\.com/)[^ ]*
        |\b(?:{"|".join(_LINK_PLACEHOLDERS)})\b|\[URL\]|<url>)
    | (?P<user>\[USER\]|<user>)
    | (?P<blank>\|LBR\||\[linebreak\]|\\n|[_ ]+)
    | (?P<escape>&\#?\w{{1,8}};|<U\+[0-9A-F]{{4,8}}>)
    | (?P<mention>(?<!\w)@\w{{1,60}}+(?:(?:\.[a-z]{{2,30}}+\b|@\w{{1,60}}+)){{0,4}})
    | (?P<hashtag>\#(?:{_LETTER_RUN}))
    | (?P<spaced>{_LETTER}(?P<gap>[ ]{{1,3}}|[._*/-])
        (?:(?:{_LETTER}|[@$!])(?P=gap)){{1,200}}{_LETTER}(?!{_LETTER}|'\w))
    | (?P<word>\$?{_LETTER_RUN}(?:(?!\|LBR)[$@!*|€]{{1,8}}+{_LETTER_RUN}){{0,8}}+(?:\${{1,2}}|\*{{2,8}})?)
    | (?P<flag>[\U0001F1E6-\U0001F1FF]{{2}})
    | (?P<symbol>.)(?P=symbol)*
    """,
    re.VERBOSE,
)
_PUNCTUATION_TOKENS = {mark: fold_characters(mark)[0] for mark in ".,:;!?()\"'’“”…/-"}
# A prefix of a word that can be tokenised apart from the remainder with the same result.
_SEPARABLE_PREFIX = re.compile(
    r"""
      (?!(?i:www|http|pic))\#?[A-Za-zÄÖÜäöüßàèéìòù]{2,}+(?=[.,:?)"'’”…/-]|!+$)
    | @[A-Za-z0-9_]++(?=[,:?)])
    | [.,:("'’“…/\ufe0f-]++(?=[A-Za-z\#])
    """,
    re.VERBOSE,
)
_RUN_OR_SYMBOL = re.compile(rf"{_LETTER_RUN}|([^ _])\1*")
_CAMEL_CASE_PART = re.compile(r"[A-ZÄÖÜ]?[^\W\dA-ZÄÖÜ_]+|[A-ZÄÖÜ]+(?![^\W\dA-ZÄÖÜ_])|\d+")
_WORD = re.compile(rf"[^{WHITESPACE}]+")
# Three or more letters separated by whitespace, at least two of which are whole words.
_SPACED_LETTERS = re.compile(
    r"""(?<![\w'’])(?:(?<![^ \t-\r])|(?=\S\s{1,3}\S\s{1,3}\S(?![^ \t-\r])))
    [^\W_]([ \t-\r]{1,3})(?:(?:[^\W_]|[@$!])\1){1,200}[^\W_](?![\w'’])""",
    re.VERBOSE,
)
# U+001F folds to a space, but is not in WHITESPACE and so does not end a word.
_JOINING_TABLE = str.maketrans(WHITESPACE, "\x1f" * len(WHITESPACE))

type _SpannedToken = tuple[str, int, int]


class Token(NamedTuple):
    """A normalised token, which stands for the characters from `start` to `end` of the original text."""

    text: str
    start: int
    end: int


def normalise_text(text: str, vocabulary: Vocabulary) -> list[Token]:
    """Returns the lower-case tokens of `text`, with mentions and links masked and obfuscation reversed.

    Tokens are in reading order. That is the order of their spans, except in reversed or upside-down text
    and where a comment or attribute interrupts a word.
    """
    rendered = render_with_offsets(text, vocabulary)
    tokens = []
    for word in _WORD.finditer(join_spaced_letters(rendered.text)):
        offsets = compute_folded_offsets(word[0])
        for token, start, end in _tokenise_word(fold_characters(word[0]), vocabulary):
            first, last = word.start() + offsets[start], word.start() + offsets[end - 1]
            # In reversed text the first character has the higher offset.
            token_start = min(rendered.starts[first], rendered.starts[last])
            tokens.append(Token(token, token_start, max(rendered.ends[first], rendered.ends[last])))
    return tokens


def join_spaced_letters(text: str) -> str:
    """Joins each run of spaced-out letters in `text` into one word, without changing any offset."""
    return _SPACED_LETTERS.sub(lambda letters: letters[0].translate(_JOINING_TABLE), text)


def normalise_word(word: str, vocabulary: Vocabulary) -> list[str]:
    """Returns the tokens of one `word` of rendered text, with fast paths for the commonest forms."""
    if len(word) <= _MAX_RUN_LENGTH:
        if word.isascii():
            if word.isalpha():
                return [LINK if word in _LINK_PLACEHOLDERS else deobfuscate_word(word.lower(), vocabulary)]
            if word[0] == "#" and word[1:].isalnum():
                return _split_hashtag(word, vocabulary)[0]
            if word[0] == "@" and word[1:].replace("_", "").isalnum():
                return [_mask_mention(word, vocabulary)]
            if word.startswith(("http://", "https://")) and word.isprintable():
                return [LINK]
        if word[0] in _PUNCTUATION_TOKENS and not word.strip(word[0]):
            return [_PUNCTUATION_TOKENS[word[0]]]
        if prefix := _SEPARABLE_PREFIX.match(word):
            return normalise_word(prefix[0], vocabulary) + normalise_word(word[prefix.end() :], vocabulary)
    return [token for token, _, _ in _tokenise_word(fold_characters(word), vocabulary)]


def _tokenise_word(word: str, vocabulary: Vocabulary) -> Iterator[_SpannedToken]:
    for match in _TOKEN.finditer(word):
        kind, text, (start, end) = match.lastgroup, match[0], match.span()
        if kind == "word":
            token = _normalise_run(text, vocabulary)
            if token.isalnum() or token == NUMBER:
                yield token, start, end
            else:
                yield from _split_at_symbols(text, start, vocabulary)
        elif kind == "symbol":
            if text[0] not in ACCENTS:
                yield text[0], start, end
        elif kind == "mention":
            yield _mask_mention(text, vocabulary), start, end
        elif kind == "link":
            yield LINK, start, end
        elif kind == "user":
            yield USER, start, end
        elif kind == "hashtag":
            for token, part in zip(*_split_hashtag(text, vocabulary), strict=True):
                yield token, start, (start := start + len(part))
        elif kind == "spaced":
            yield from _tokenise_spaced_letters(text, start, 1 + len(match["gap"]), vocabulary)
        elif kind == "escape":
            for token, _, _ in _split_at_symbols(fold_characters(decode_reference(text)), 0, vocabulary):
                yield token, start, end
        elif kind == "flag":
            yield text, start, end


def _normalise_run(run: str, vocabulary: Vocabulary) -> str:
    if run.isdigit():
        return run if len(run) <= 4 else NUMBER
    lower_case = run.lower() if run.isascii() else unicodedata.normalize("NFC", run.casefold())
    return deobfuscate_word(lower_case, vocabulary)


def _split_at_symbols(text: str, start: int, vocabulary: Vocabulary) -> Iterator[_SpannedToken]:
    for part in _RUN_OR_SYMBOL.finditer(text):
        if token := part[1] or _normalise_run(part[0], vocabulary):
            yield token, start + part.start(), start + part.end()


def _mask_mention(mention: str, vocabulary: Vocabulary) -> str:
    """Returns `USER`, unless the "@" of `mention` stands for the "a" of an abusive word."""
    word = "a" + mention[1:].lower()
    return word if word in vocabulary.abusive_set else USER


def _split_hashtag(hashtag: str, vocabulary: Vocabulary) -> tuple[list[str], list[str]]:
    """Returns the tokens of `hashtag`, and the substring that each stands for.

    Only capitals and digits mark word boundaries here. `TokenExpander` segments the rest by language.
    """
    name, known = hashtag[1:], vocabulary.known
    whole_name = _normalise_run(name, vocabulary)
    if whole_name in known:
        return ["#", whole_name], ["#", name]
    parts = _CAMEL_CASE_PART.findall(name)
    if len(parts) == 1 and whole_name.isalpha():
        return ["#" + whole_name], [hashtag]
    tokens = ["#"]
    for part in parts:
        token = _normalise_run(part, vocabulary)
        tokens.append("#" + token if len(token) > 8 and token not in known and token.isalpha() else token)
    return tokens, ["#", *parts]


def _tokenise_spaced_letters(
    text: str, start: int, stride: int, vocabulary: Vocabulary
) -> Iterator[_SpannedToken]:
    words = join_letters(text[::stride].casefold(), vocabulary)
    if not words:
        yield from _split_at_symbols(text, start, vocabulary)
    text_end = start + len(text)
    for word_number, word in enumerate(words, 1):
        end = text_end if word_number == len(words) else min(start + stride * (len(word) - 1) + 1, text_end)
        yield word, min(start, text_end - 1), end
        start = end + stride - 1
