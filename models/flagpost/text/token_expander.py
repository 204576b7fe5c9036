"""The language-dependent part of normalisation: hashtags are segmented and emoji replaced by their names."""

import re
from collections.abc import Iterable
from functools import lru_cache, partial

from flagpost.text.vocabulary import Vocabulary

_CACHE_SIZE = 1 << 15
_NAME_WORD = re.compile(r"[^\W_]+")


class TokenExpander:
    """Expands hashtags and emoji into words of `language`. Threads may share an instance."""

    def __init__(self, vocabulary: Vocabulary, language: str) -> None:
        self.language = language
        # A cached bound method would form a reference cycle that keeps the vocabulary alive.
        self.expand_token = lru_cache(_CACHE_SIZE)(partial(_expand_token, vocabulary, language))

    def expand_tokens(self, tokens: Iterable[str]) -> list[str]:
        """Returns `tokens` with each hashtag and emoji replaced by its words."""
        return [word for token in tokens for word in self.expand_token(token)]


def _expand_token(vocabulary: Vocabulary, language: str, token: str) -> tuple[str, ...]:
    if token[0] == "#" and len(token) > 1:
        return ("#", *vocabulary.segment_text(token[1:], language))
    if is_emoji(token) and (name := _get_emoji_name(token, language)):
        return (":", *name, ":")
    return (token,)


def is_emoji(token: str) -> bool:
    """Returns whether `token` starts with a symbol from the arrows block (U+2190) or a later one."""
    return token[0] >= "\u2190" and not token[0].isalnum()


def _get_emoji_name(token: str, language: str) -> list[str]:
    """Returns the words of the emoji's name in `language`, or in English if the package lacks that."""
    import emoji  # Slow to import, and many runs of the command meet no emoji.

    name = emoji.demojize(token, language=language) if language in emoji.LANGUAGES else emoji.demojize(token)
    return _NAME_WORD.findall(name.casefold())
