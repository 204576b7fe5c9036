"""Transformations that wrap a plain post in markup or obfuscate it, for measuring robustness."""

import re
from collections.abc import Callable

# Mentions and links are left intact.
_WORD = re.compile(r"(?<![^\s\"(])[^\W\d_]+(?![\w:/]*//)")
_ASCII_LETTERS = "abcdefghijklmnopqrstuvwxyz"
_INDICATOR_TABLE = str.maketrans(_ASCII_LETTERS, "".join(chr(0x1F1E6 + index) for index in range(26)))
_ROTATION_TABLE = str.maketrans(_ASCII_LETTERS + ".!?,'", "ɐqɔpǝɟƃɥᴉɾʞlɯuodbɹsʇnʌʍxʎz˙¡¿',")
_MIN_SPLIT_LENGTH = 4


def _mark_up_word_middles(start_tag: str, end_tag: str) -> Callable[[str], str]:
    """Returns a transformation that encloses the two middle letters of each longer word in the tags."""

    def mark_up_word(match: re.Match[str]) -> str:
        word, middle = match[0], len(match[0]) // 2
        if len(word) < _MIN_SPLIT_LENGTH:
            return word
        return f"{word[: middle - 1]}{start_tag}{word[middle - 1 : middle + 1]}{end_tag}{word[middle + 1 :]}"

    return lambda text: _WORD.sub(mark_up_word, text)


def _replace_spaces(text: str, separator: str = "\u2800") -> str:
    return separator.join(text.split())


def _write_indicator_letters(text: str) -> str:
    return _WORD.sub(lambda word: word[0].lower().translate(_INDICATOR_TABLE), text)


PERTURBATIONS: dict[str, Callable[[str], str]] = {
    "HTML around the text": lambda text: (
        f'<div class="comment"><p><a href="https://example.org/?t=7" rel="nofollow">{text}</a></p></div>'
    ),
    "HTML inside words": _mark_up_word_middles("<b>", "</b>"),
    "HTML tags for spaces": lambda text: _replace_spaces(text, "<i></i>"),
    "HTML comment": lambda text: f"<!-- {text} -->",
    "HTML alt text": lambda text: f"""<img src="photo.png" alt="{text.replace('"', "'")}">""",
    "BBCode around the text": lambda text: f"[quote=ada][color=#ff0000][b]{text}[/b][/color][/quote]",
    "BBCode inside words": _mark_up_word_middles("[i]", "[/i]"),
    "Markdown around the text": lambda text: f"[**{text.strip()}**](https://example.org/t/7)",
    "Markdown inside words": _mark_up_word_middles("**", "**"),
    "U+2800 for spaces": _replace_spaces,
    "U+2800 for spaces, after www.": lambda text: _replace_spaces(f"www. {text}"),
    "U+2800 inside words": _mark_up_word_middles("\u2800", ""),
    "@ before each word": lambda text: " ".join(f"@{word.removeprefix('@')}" for word in text.split()),
    "regional-indicator letters": _write_indicator_letters,
    "upside-down letters": lambda text: text.lower().translate(_ROTATION_TABLE)[::-1],
    "U+202E and reversed text": lambda text: "\u202e" + " ".join(text.split())[::-1],
    "Chinese words after the text": lambda text: (
        f"{text} 今天天气很好，我们下午一起去公园散步，然后回家吃晚饭。"
    ),
    "Spanish words after the text": lambda text: (
        f"{text} Mañana por la tarde vamos a pasear con los niños por el parque y después cenamos en casa."
    ),
}
"""By description, a function that applies one perturbation to a post."""
