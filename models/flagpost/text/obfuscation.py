"""Reverses the obfuscation of a word: leetspeak, masking, homoglyphs, elongation and misspelling.

A repair is accepted only if it yields a known word. Repairs that would often change an ordinary spelling
are accepted only if they yield an abusive word.
"""

import re
from itertools import product

from flagpost.text.characters import fold_characters, is_latin, replace_homoglyphs, strip_accents
from flagpost.text.vocabulary import Vocabulary

# "1" and "|" stand for either "i" or "l".
_LEET_TABLES = [str.maketrans("0345789@$!€+1|", "oeastbgasiet" + letter * 2) for letter in "il"]
_ELONGATION = re.compile(r"(.)\1\1+")
_REPETITION = re.compile(r"(\w)\1+")
# Quantities and model names: 4th, 10am, 80s, A55, mp3, covid19.
_ALPHANUMERIC_CODE = re.compile(
    r"\$?\d+(?:[^\W\d]|st|nd|rd|th|[ap]m|[ckm]m|k[gb]|[gmt]b|ers?|ten?|min|hrs?|uhr)?|[^\W\d]\d+"
)
_WORD_WITH_NUMBER = re.compile(r"([^\W\d]+)\d+")
_INNER_DIGIT = re.compile(r"[^\W\d][013457]{1,2}[^\W\d]")
_ENCLOSING_PUNCTUATION = ".,!?()\"'"
_MAX_WORD_LENGTH = 60
_MIN_PROSE_WORD_COUNT = 3
_MAX_ENUMERATED_ELONGATIONS = 4


def deobfuscate_word(word: str, vocabulary: Vocabulary) -> str:
    """Returns the word that the lower-case `word` stands for, which is usually `word` itself."""
    if word.isascii() and word.isalpha() and not _ELONGATION.search(word):
        return vocabulary.misspellings.get(word, word)
    if word in vocabulary.known:
        return word
    if "*" in word:
        return _unmask_word(word, vocabulary)
    if not word.isascii():
        word = _restore_letters(word, vocabulary)
    if not word.isalpha():
        word = _decode_leetspeak(word, vocabulary)
    if _ELONGATION.search(word) and word.isalpha():
        word = _remove_elongation(word, vocabulary)
    return vocabulary.misspellings.get(word, word)


def join_letters(letters: str, vocabulary: Vocabulary) -> list[str]:
    """Returns the words that the spaced-out `letters` spell, or an empty list if they spell none."""
    word = deobfuscate_word(letters, vocabulary)
    if word in vocabulary.abusive_set:
        return [word]
    if 2 * sum(map(str.isalpha, letters)) < len(letters):
        return []
    if vocabulary.is_common_word(word):
        return [word]
    if len(word) < 5 or not word.isalpha() or not is_latin(word[0]):
        return []
    words = vocabulary.segment_text(word)
    return words if len(word) >= 2.5 * len(words) else []


def is_prose(text: str, vocabulary: Vocabulary) -> bool:
    """Returns whether `text`, such as an attribute value, has an abusive word or several common ones."""
    words = [
        deobfuscate_word(word.strip(_ENCLOSING_PUNCTUATION), vocabulary)
        for word in fold_characters(text).casefold().split()
        if len(word) <= _MAX_WORD_LENGTH and not word.endswith((":", ";"))  # Those are CSS declarations.
    ]
    common_count = sum(map(vocabulary.is_common_word, words))
    return common_count >= _MIN_PROSE_WORD_COUNT or not vocabulary.abusive_set.isdisjoint(words)


def _select_most_frequent(words: list[str], vocabulary: Vocabulary) -> str:
    return max(words, key=lambda word: (vocabulary.known.get(word, 0), word in vocabulary.abusive_set))


def _unmask_word(word: str, vocabulary: Vocabulary) -> str:
    visible_letters = [(index, letter) for index, letter in enumerate(word) if letter != "*"]
    for candidate in vocabulary.abusive_by_length.get(len(word), ()):
        if all(candidate[index] == letter for index, letter in visible_letters):
            return candidate
    if word.count("*") == 1 and len(word) > 3:
        candidate = _select_most_frequent([word.replace("*", vowel) for vowel in "aeiouäöü"], vocabulary)
        # The asterisk of the gender-inclusive "Lehrer*in" masks no letter.
        if vocabulary.is_common_word(candidate) and not word.endswith(("*in", "*innen")):
            return candidate
    return word


def _restore_letters(word: str, vocabulary: Vocabulary) -> str:
    latin_word = replace_homoglyphs(word)
    if latin_word != word:
        mixes_scripts = any(is_latin(character) and character.isalpha() for character in word)
        if not (mixes_scripts or latin_word in vocabulary.abusive_set):
            return word
    if latin_word in vocabulary.known:
        return latin_word
    unaccented = strip_accents(latin_word)
    replaced_count = sum(map(str.__ne__, latin_word, unaccented, strict=False))
    change_count = len(latin_word) - len(unaccented) + replaced_count
    if unaccented in vocabulary.abusive_set or (change_count > 1 and vocabulary.is_common_word(unaccented)):
        return unaccented
    return latin_word


def _decode_leetspeak(word: str, vocabulary: Vocabulary) -> str:
    if word.isdigit() or _ALPHANUMERIC_CODE.fullmatch(word):
        return word
    candidates = [word.translate(table) for table in _LEET_TABLES]
    if not candidates[0].isalpha():
        return word
    decoded = _select_most_frequent(
        [_remove_elongation(candidate, vocabulary) for candidate in candidates], vocabulary
    )
    if decoded in vocabulary.abusive_set:
        return decoded
    if (match := _WORD_WITH_NUMBER.fullmatch(word)) and len(word) > 4 and match[1] in vocabulary.known:
        return word
    # The vocabulary lacks compounds and rare inflections, but a long word with an inner digit is no code.
    is_long_word = sum(map(str.isalpha, word)) >= 5 and _INNER_DIGIT.search(word)
    return decoded if is_long_word or vocabulary.is_common_word(decoded) else word


def _remove_elongation(word: str, vocabulary: Vocabulary) -> str:
    parts = _ELONGATION.split(word)
    if len(parts) == 1:
        return word
    letters = parts[1::2]
    candidates = [_ELONGATION.sub(r"\1\1", word), _ELONGATION.sub(r"\1", word), _REPETITION.sub(r"\1", word)]
    if len(letters) <= _MAX_ENUMERATED_ELONGATIONS:
        for counts in product((1, 2), repeat=len(letters)):
            parts[1::2] = [letter * count for letter, count in zip(letters, counts, strict=True)]
            candidates.append("".join(parts))
    # "asss" stands for the abusive word, although "as" is more frequent.
    if candidates[0] in vocabulary.abusive_set:
        return candidates[0]
    # Double letters are elongated most often, so longer candidates weigh more: "cooool" is not "col".
    return max(candidates, key=lambda candidate: vocabulary.known.get(candidate, 0) * 10 ** len(candidate))
