"""Character-level normalisation: invisible characters, styled letters, homoglyphs and accents."""

import re
import unicodedata
from contextlib import suppress

# The combining accents of Western European languages, which some keyboards send as separate characters.
ACCENTS = "\u0300\u0301\u0302\u0303\u0308\u0327"
# Characters that are displayed as a blank but are not whitespace: Hangul fillers, the empty Braille
# pattern, the Mongolian vowel separator and the null notehead.
BLANK_LETTERS = "\u115f\u1160\u3164\uffa0\u2800\u180e\U0001d159"

_SKIN_TONES = "\U0001f3fb\U0001f3fc\U0001f3fd\U0001f3fe\U0001f3ff"
_IGNORED_CHARACTERS = BLANK_LETTERS + _SKIN_TONES + "\ufffc\ufffd"
_PUNCTUATION = {
    **dict.fromkeys("‘’‚‛`´ʼ", "'"),
    **dict.fromkeys("“”„‟«»", '"'),
    **dict.fromkeys("‐‑‒–—―", "-"),
}
# Unicode names of the styled letters that NFKC does not map to ASCII.
_STYLED_LETTER_NAME = re.compile(
    r"(?:NEGATIVE \w+ LATIN CAPITAL LETTER|LATIN LETTER SMALL CAPITAL|PARENTHESIZED LATIN \w+ LETTER) (\w)"
)
_ACCENTED_LETTER_NAME = re.compile(r"LATIN \w+ LETTER (?:DOTLESS |SCRIPT )?(\w)(?: WITH .*)?")
# Lower-case Cyrillic, Greek and Armenian letters, by the Latin letter that they or their capitals resemble.
_HOMOGLYPHS = {
    "a": "аαɑ", "b": "вьβ", "c": "сϲ", "d": "ԁ", "e": "еёєε", "g": "ԍց", "h": "һнհ", "i": "іїιίɩ",
    "j": "јϳ", "k": "кκ", "l": "ӏ", "m": "мμ", "n": "пηո", "o": "оοόσօ", "p": "рρ", "q": "ԛ", "r": "г",
    "s": "ѕ", "t": "тτ", "u": "υս", "v": "νѵ", "w": "ԝшω", "x": "хχ", "y": "уүγ", "z": "ζ",
}  # fmt: skip
_MAX_CACHED_CODE_POINT = 0x1FFFF
_MAX_FOLDED_LENGTH = 3


class _FoldingTable(dict[int, str]):
    """A lazily filled `str.translate` table for `fold_characters`."""

    def __missing__(self, code_point: int) -> str:
        character = chr(code_point)
        is_invisible = unicodedata.category(character) in ("Cc", "Cf", "Cs", "Me", "Mn")
        if character.isspace():
            folded = " "
        elif (is_invisible and character not in ACCENTS) or character in _IGNORED_CHARACTERS:
            folded = ""
        elif styled := _STYLED_LETTER_NAME.fullmatch(unicodedata.name(character, "")):
            folded = styled[1].lower()
        else:
            folded = _PUNCTUATION.get(character) or unicodedata.normalize("NFKC", character)
            if len(folded) > _MAX_FOLDED_LENGTH:  # U+FDFA expands to 18 characters, multiplying the work
                folded = character
        if code_point <= _MAX_CACHED_CODE_POINT:
            self[code_point] = folded
        return folded


class _AccentTable(dict[int, str]):
    """A lazily filled `str.translate` table for `strip_accents`."""

    def __missing__(self, code_point: int) -> str:
        letter = chr(code_point)
        with suppress(ValueError):
            if accented := _ACCENTED_LETTER_NAME.fullmatch(unicodedata.name(letter)):
                letter = accented[1].lower()
        if code_point <= _MAX_CACHED_CODE_POINT:
            self[code_point] = letter
        return letter


_FOLDING_TABLE = _FoldingTable()
_HOMOGLYPH_TABLE = {ord(glyph): letter for letter, glyphs in _HOMOGLYPHS.items() for glyph in glyphs}
_ACCENT_TABLE = _AccentTable(dict.fromkeys(map(ord, ACCENTS), ""))


def fold_characters(text: str) -> str:
    """Removes invisible characters and skin tones from `text`, and maps styled letters to plain ones."""
    return text if text.isascii() and text.isprintable() else text.translate(_FOLDING_TABLE)


def compute_folded_offsets(text: str) -> list[int]:
    """Returns the offset in `text` of each character of `fold_characters(text)`."""
    return [offset for offset, character in enumerate(text) for _ in _FOLDING_TABLE[ord(character)]]


def replace_homoglyphs(word: str) -> str:
    """Replaces the letters of other scripts in `word` with the Latin letters that they resemble."""
    return word.translate(_HOMOGLYPH_TABLE)


def strip_accents(word: str) -> str:
    """Replaces the accented Latin letters in `word` with their base letters."""
    return word.translate(_ACCENT_TABLE)


def is_latin(character: str) -> bool:
    """Returns whether `character` precedes the IPA block, as the letters of Latin alphabets do."""
    return character < "\u0250"
