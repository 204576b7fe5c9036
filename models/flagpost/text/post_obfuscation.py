"""Reverses obfuscation that spans words: flag letters, rotated or reversed text, and fake mentions."""

import re
from collections.abc import Iterator

from flagpost.text.characters import fold_characters
from flagpost.text.segments import Edit, Segment, copy_segment, create_replacement
from flagpost.text.vocabulary import Vocabulary

RIGHT_TO_LEFT_OVERRIDE = "\u202e"
# An override lasts until POP DIRECTIONAL FORMATTING, the next override or the end of the paragraph.
_OVERRIDDEN_TEXT = re.compile(r"\u202e([^\u202c-\u202e\n\r\u2029]++)")
_CONTEXT_LENGTH = 30

_INDICATOR_RUN = re.compile("[🇦-🇿]+")
INDICATOR_SHORTCODE = re.compile(":regional_indicator_([a-z]):")
_INDICATOR_TABLE = str.maketrans({chr(ord("🇦") + index): chr(ord("a") + index) for index in range(26)})

# By upright character, the characters that generators of upside-down text substitute for it.
_ROTATED_CHARACTERS = {
    "a": "ɐ∀Ɐꓯ", "b": "qᗺ𐐒ꓭ", "c": "ɔƆↃꓛ", "d": "pᗡ◖ꓷ", "e": "ǝəƎꓱ", "f": "ɟℲꓞ", "g": "ƃɓᵷ⅁פꓨ", "h": "ɥ",
    "i": "ᴉı", "j": "ɾſꓩ", "k": "ʞ⋊ꓘ", "l": "ʃןꞁ˥⅂ꓶ", "m": "ɯW", "n": "u", "p": "dԀꓒ", "q": "bΌꝹ", "r": "ɹᴚꓤ",
    "t": "ʇ⊥┴ꓕ", "u": "n∩Ոꓵ", "v": "ʌΛꓥ", "w": "ʍM", "y": "ʎ⅄", ".": "˙", "!": "¡", "?": "¿", ",": "'‘",
    "'": ",", "_": "‾",
}  # fmt: skip
_ROTATION_TABLE = {ord(glyph): upright for upright, glyphs in _ROTATED_CHARACTERS.items() for glyph in glyphs}
# The rotated letters that no common orthography uses.
ROTATED_LETTERS = "ɐɔǝɟƃɥᴉɾʞɯɹʇʌʍʎ∀ⱯƆƎℲ⅁⅂˥Ԁᴚ⊥┴∩⅄ꓯꓭꓛꓷꓱꓞꓨꓘꓶꓒꓤꓕꓵꓥ"
_ROTATED_LETTER = re.compile(f"[{ROTATED_LETTERS}]")
# A phrase with fewer of them is turned only if that yields known words.
_MIN_ROTATED_COUNT = 3
_ROTATED_WORD = r"[^\sacefghjkmrtvwy]++(?!\S)"
_ROTATED_PHRASE = re.compile(rf"(?<!\S){_ROTATED_WORD}(?:\s++{_ROTATED_WORD})*+")

_MENTION_RUN = re.compile(r"@(?<!\S@)\S*+(?:\s++(?:[^\w\s@]++\s++)*+@\S*+)*+")
# Digits, underscores and a domain mark a real handle.
_PLAIN_MENTION = re.compile(r"""@(?<!\S@)["“„(]?([^\W\d_]++)(?![\w@]|\.\w)""")
_ANONYMISED_NAME = "user"
_MIN_SENTENCE_LENGTH = 3
_MIN_KNOWN_SHARE = 0.6
# The count per billion words that pronouns, articles and auxiliaries reach, and first names do not.
_MIN_FUNCTION_WORD_COUNT = 500_000

_LETTER_RUN = re.compile(r"[^\W\d_]+")


def find_override_edits(text: str, vocabulary: Vocabulary) -> Iterator[Edit]:
    """Yields edits that put the text after each `RIGHT_TO_LEFT_OVERRIDE` in its displayed order.

    Some platforms ignore the override, so the stored order is kept too if it is readable.
    """
    for match in _OVERRIDDEN_TEXT.finditer(text):
        start, end = match.span(1)
        stored = copy_segment(text, start, end)
        displayed = Segment(stored.text[::-1], stored.offsets[::-1])
        before, after = text[max(start - _CONTEXT_LENGTH, 0) : start], text[end : end + _CONTEXT_LENGTH]
        stored_score, displayed_score = (
            _count_known_letters(before + segment.text + after, vocabulary) for segment in (stored, displayed)
        )
        first, second = (displayed, stored) if displayed_score >= stored_score else (stored, displayed)
        if vocabulary.abusive_set.isdisjoint(_extract_words(second.text)):
            yield Edit(match.start(), end, (first,))
        else:
            yield Edit(match.start(), end, (first, Segment(" ", range(start, start + 1)), second))


def find_rotation_edits(text: str, vocabulary: Vocabulary) -> Iterator[Edit]:
    """Yields edits that turn the upside-down phrases of `text` upright."""
    if text.isascii() or not _ROTATED_LETTER.search(text):
        return
    for phrase in _ROTATED_PHRASE.finditer(text):
        if rotated_count := len(_ROTATED_LETTER.findall(phrase[0])):
            upright = Segment(phrase[0].translate(_ROTATION_TABLE), range(*phrase.span()))
            # Most generators also reverse the order of the letters. The first candidate wins a tie.
            candidates = [Segment(upright.text[::-1], upright.offsets[::-1]), upright]
            if rotated_count < _MIN_ROTATED_COUNT:
                candidates.insert(0, copy_segment(text, *phrase.span()))
            best = max(candidates, key=lambda segment: _count_known_letters(segment.text, vocabulary))
            yield Edit(*phrase.span(), (best,))


def find_indicator_edits(text: str, vocabulary: Vocabulary) -> Iterator[Edit]:
    """Yields edits that replace the regional indicators of `text` with letters, unless they are flags."""
    runs = [(run, _is_flag_sequence(run[0], vocabulary)) for run in _INDICATOR_RUN.finditer(text)]
    # In a sentence of indicators, short words such as IT and ES happen to be flags.
    is_sentence = sum(-len(run[0]) if is_flag else len(run[0]) for run, is_flag in runs) > 0
    for run, is_flag in runs:
        letters = run[0].translate(_INDICATOR_TABLE)
        if not is_flag or (is_sentence and letters in vocabulary.known):
            yield create_replacement(*run.span(), letters)


def find_shortcode_edits(text: str, vocabulary: Vocabulary) -> Iterator[Edit]:
    """Yields edits that replace each of Discord's regional-indicator shortcodes in `text` with its letter."""
    for shortcode in INDICATOR_SHORTCODE.finditer(text):
        start, end = shortcode.span()
        yield Edit(start, end, (Segment(shortcode[1], range(start, start + 1), end - start),))


def has_indicator_letters(text: str, vocabulary: Vocabulary) -> bool:
    """Returns whether `text` has regional indicators that are not flags."""
    return not all(_is_flag_sequence(run, vocabulary) for run in _INDICATOR_RUN.findall(text))


def _is_flag_sequence(indicators: str, vocabulary: Vocabulary) -> bool:
    import emoji  # Slow to import, and many runs of the command meet no flag.

    letters = indicators.translate(_INDICATOR_TABLE)
    # An odd indicator can also be the remainder of a truncated flag.
    if len(letters) == 1 or letters in (vocabulary.known if len(letters) % 2 else vocabulary.abusive_set):
        return False
    return all(emoji.is_emoji(indicators[index : index + 2]) for index in range(0, len(indicators) - 1, 2))


def find_mention_edits(text: str, vocabulary: Vocabulary) -> Iterator[Edit]:
    """Yields edits that remove each "@" from a run of mentions whose names form a sentence."""
    for run in _MENTION_RUN.finditer(text):
        is_most_of_post = 2 * len(run[0]) >= len(text)
        if not is_most_of_post and run[0].count("@") < _MIN_SENTENCE_LENGTH:
            continue
        mentions = list(_PLAIN_MENTION.finditer(text, *run.span()))
        names = {mention[1].casefold() for mention in mentions} - {_ANONYMISED_NAME}
        is_whole_post = is_most_of_post and not _LETTER_RUN.search(text[: run.start()] + text[run.end() :])
        if _is_sentence({name for name in names if len(name) > 1}, is_whole_post, vocabulary):
            for mention in mentions:
                name = mention[1].casefold()
                # In "@sshole" it is a letter.
                if name in names and "a" + name not in vocabulary.abusive_set:
                    yield Edit(mention.start(), mention.start() + 1)


def compute_mention_weight(word: str, vocabulary: Vocabulary) -> int:
    """Returns 2 if `word` mentions an abusive word, 1 if another known one, and otherwise 0.

    `find_mention_edits` edits only text whose weights add up to 2 or more.
    """
    if not (mention := _PLAIN_MENTION.match(word)) or (name := mention[1].casefold()) == _ANONYMISED_NAME:
        return 0
    return 2 if vocabulary.has_abusive_stem(name) else int(name in vocabulary.known)


def _is_sentence(names: set[str], is_whole_post: bool, vocabulary: Vocabulary) -> bool:
    counts = [
        vocabulary.known.get(name, 0)
        for name in names
        if name in vocabulary.known or vocabulary.has_abusive_stem(name)
    ]
    abusive_count = sum(map(vocabulary.has_abusive_stem, names))
    if is_whole_post and abusive_count:
        return len(counts) >= _MIN_KNOWN_SHARE * len(names)
    if len(counts) < max(2 if is_whole_post else _MIN_SENTENCE_LENGTH, _MIN_KNOWN_SHARE * len(names)):
        return False
    return max(counts) >= _MIN_FUNCTION_WORD_COUNT or abusive_count >= 2


def _extract_words(text: str) -> list[str]:
    return _LETTER_RUN.findall(fold_characters(text).casefold())


def _count_known_letters(text: str, vocabulary: Vocabulary) -> int:
    """Returns the total length of the common or abusive words of `text` with two letters or more."""
    return sum(
        len(word)
        for word in _extract_words(text)
        if len(word) > 1 and (vocabulary.is_common_word(word) or word in vocabulary.abusive_set)
    )
