"""Display names of a bundle's languages."""

from babel import Locale, UnknownLocaleError


def get_language_name(language: str) -> str:
    """Returns the English name of the code `language`, or the code itself if it is not a known one.

    >>> get_language_name("fr"), get_language_name("xx")
    ('French', 'xx')
    """
    try:
        return Locale.parse(language).english_name or language
    except UnknownLocaleError, ValueError:
        return language
