"""Parses a policy's term into the pattern that matches it in a post's folded text."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from flagpost.text.characters import fold_characters, replace_homoglyphs
from flagpost.text.normalise import LINK, NUMBER, USER, normalise_text
from flagpost.text.vocabulary import Vocabulary

MAX_TERM_LENGTH = 200
LEET_BY_LETTER = {
    "a": "4@", "b": "8", "e": "3", "g": "9", "i": "1!|", "l": "1|", "o": "0", "s": "5$", "t": "7",
}  # fmt: skip

_MIN_PREFIX_LENGTH = 3
_DOMAIN = re.compile(r"(?:[^\W_][\w-]*+\.)+[^\W\d_]{2,}+(?:/\S*)?")
_PART = re.compile(r"(?P<word>[^\W_]+)|(?P<separator>(?:[\s_-]|,(?=\s))+)|(?P<symbol>.)")
_LETTER_GAP = r"[ ._*/-]{0,3}"
_WORD_GAP = r"(?:[\s_*/+~#@-]|\.(?!\s)|,(?=\s)){0,8}"
_WORD_START, _WORD_END = r"(?<![^\W_])", r"(?![^\W_])"
_EMPTY_VOCABULARY = Vocabulary({}, [], {})


def fold_case(text: str) -> str:
    """Returns `text` in lower case, with styled letters and homoglyphs replaced by plain Latin letters."""
    return replace_homoglyphs(unicodedata.normalize("NFC", fold_characters(text).casefold()))


@dataclass(frozen=True)
class ParsedTerm:
    """A term without its quotes and its wildcard. Create it with `parse_term`."""

    text: str
    is_prefix: bool

    @cached_property
    def folded_text(self) -> str:
        return " ".join(fold_case(self.text).split())

    @cached_property
    def is_domain(self) -> bool:
        return not self.is_prefix and bool(_DOMAIN.fullmatch(self.folded_text))

    @cached_property
    def words(self) -> list[str]:
        return [part[0] for part in _PART.finditer(self.folded_text) if part.lastgroup == "word"]

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        """Matches the term in the output of `fold_case`, with one group for each of `words`."""
        if self.is_domain:
            end = "" if self.folded_text.endswith("/") else r"(?![\w-]|\.\w)"
            return re.compile(rf"(?<![\w-]){re.escape(self.folded_text)}{end}")
        parts = list(_PART.finditer(self.folded_text))
        expressions = [_WORD_START] if parts[0].lastgroup == "word" else []
        for index, part in enumerate(parts):
            if part.lastgroup == "word":
                expressions.append(f"({_build_word_expression(part[0])})")
            elif part.lastgroup == "separator" and 0 < index < len(parts) - 1:
                expressions.append(_WORD_GAP)
            else:
                expressions.append(re.escape(part[0]))
        if self.is_prefix:
            expressions.append(r"[^\W_]*")
        elif parts[-1].lastgroup == "word":
            expressions.append(_WORD_END)
        return re.compile("".join(expressions))

    def list_phrases(self, vocabulary: Vocabulary) -> list[tuple[str, ...]]:
        """Returns the sequences of normalised tokens that stand for the term.

        There are none if normalising loses a part of it, as it loses the length of "(((".
        """
        if self.is_prefix or self.is_domain:
            return []
        tokens = normalise_text(self.text, vocabulary)
        if any(
            not token.text[-1].isalnum() and _is_run(self.text[token.start : token.end]) for token in tokens
        ):
            return []
        phrase = tuple(token.text for token in tokens)
        # The normaliser keeps a hashtag without mixed case as one token.
        return list({phrase, ("#" + "".join(phrase).lstrip("#"),)} - {(), ("#",)})


def parse_term(term: str) -> ParsedTerm:
    """Parses `term`. Raises `ValueError` with a message that quotes it, unless it can match as written."""
    is_quoted = len(term) >= 2 and fold_characters(term[0] + term[-1]) == '""'
    text = term[1:-1].strip() if is_quoted else term
    if len(text) > MAX_TERM_LENGTH:
        raise ValueError(f"{text[:30]!r}… has {len(text):,} characters, but the limit is {MAX_TERM_LENGTH}")
    is_prefix = not is_quoted and text.endswith("*") and text[-2:-1].isalnum()
    parsed = ParsedTerm(text[:-1] if is_prefix else text, is_prefix)
    tokens = {token.text for token in normalise_text(parsed.text, _EMPTY_VOCABULARY)}
    if not tokens or not parsed.folded_text:
        raise ValueError(f"{term!r} has no visible character")
    if LINK in tokens:
        raise ValueError(f"{term!r} has a link: write only its domain, such as example.org")
    if tokens & {USER, NUMBER} and not parsed.is_domain:
        raise ValueError(f"{term!r} has a mention or a number of over four digits, which terms cannot match")
    if not is_quoted:
        _validate_unquoted_term(term, parsed)
    return parsed


def _validate_unquoted_term(term: str, parsed: ParsedTerm) -> None:
    if not parsed.words:
        return
    if "," in parsed.text:
        raise ValueError(f"{term!r} has a comma: list each term separately, or put a phrase in double quotes")
    if '"' in parsed.folded_text:
        raise ValueError(f"{term!r} has a double quote: quotes must enclose one whole term")
    if "*" in parsed.text:
        raise ValueError(
            f"{term!r} has a misplaced *: a wildcard must follow the last letter."
            " Put the term in double quotes to match the asterisk itself"
        )
    if parsed.is_prefix and len("".join(parsed.words)) < _MIN_PREFIX_LENGTH:
        raise ValueError(f"{term!r} needs at least {_MIN_PREFIX_LENGTH} letters before its wildcard")


def _is_run(text: str) -> bool:
    folded_text = fold_characters(text)
    return len(folded_text) > 1 and len(set(folded_text)) == 1


def _build_word_expression(word: str) -> str:
    """Returns an expression for `word` whose letters may be in leetspeak, repeated or separated."""
    if not word.isalpha():
        return re.escape(word)
    expressions = []
    for letter, run in groupby(word):
        variants = f"[{letter}{re.escape(LEET_BY_LETTER.get(letter, ''))}]"
        # Only the letter itself repeats, so that no two repetitions can match the same character.
        expressions.append(_LETTER_GAP.join([variants] * len(list(run))) + f"{letter}{{0,100}}+")
    return _LETTER_GAP.join(expressions)
