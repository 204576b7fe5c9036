"""Each paper's preprocessing and tokenization."""

import html
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import contractions
import emoji
from stop_words import get_stop_words
from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

from flagpost.arrays import Ragged
from flagpost.bundle import Bundle
from flagpost.text.normalise import USER
from flagpost.text.token_cache import TokenCache
from flagpost.text.token_expander import TokenExpander, is_emoji
from flagpost.text.vocabulary import Vocabulary
from flagpost_training.papers.recipe import Settings
from flagpost_training.papers.resources import load_emoji_transcriptions

MAX_WORDS = 100

_MAX_CHARACTERS = 280
_LINK = re.compile(r"https?://\S+|www\.\S+|\bURL\b")
_MENTION = re.compile(r"@\w+")
_HASHTAG = re.compile(r"#(\w+)")
_CODE_POINT_ESCAPE = re.compile(r"<U\+([0-9A-F]{4,8})>")
_EMOTICONS = {"happy": r"[:;=]-?[)D]+", "sad": r"[:=]'?-?\(+", "playful": r"[:;]-?[pP]", "love": "<3"}
_TOKEN = re.compile(rf"(?:{'|'.join(_EMOTICONS.values())})(?!\w)|@?\w+|[^\s\u200d\ufe0f]")
_POSITIVE_SENTIMENT_THRESHOLD = 0.25


@cache
def load_vocabulary() -> Vocabulary:
    """Return the default bundle's vocabulary, whose counts come from wordfreq and from no labelled post."""
    return Bundle().load_vocabulary()


def tokenize_text(text: str) -> list[str]:
    return _TOKEN.findall(text)


def index_words(posts: Sequence[Sequence[str]]) -> tuple[list[str], Ragged]:
    """Return the distinct words in order of first occurrence, and `posts` as indices into them."""
    word_ids: dict[str, int] = {}
    rows = [[word_ids.setdefault(word, len(word_ids)) for word in words] for words in posts]
    return list(word_ids), Ragged.from_rows(rows)


def preprocess_texts(
    texts: Sequence[str], language: str, settings: Settings, data_directory: Path
) -> list[list[str]]:
    """Return a non-empty list of words, or of characters, for each of `texts`."""
    if settings.reading == "flagpost":
        expander = TokenExpander(load_vocabulary(), language)
        return [expander.expand_tokens(tokens) for tokens in normalize_texts(texts)]
    names = load_emoji_transcriptions(data_directory, language) if settings.emoji == "transcribed" else {}
    stop_words = set(get_stop_words(language)) if settings.reading == "fagni" else set()
    posts = []
    for text in texts:
        text = _replace_hashtags(_clean_text(_unescape_text(text), settings), language, settings)
        if names:
            text = emoji.replace_emoji(
                text, lambda sequence, _: f" {names.get(sequence) or names.get(sequence[0], sequence)} "
            )
        words = tokenize_text(text.lower())
        if settings.emoji == "dropped":
            words = [word for word in words if not is_emoji(word)]
        if settings.reading == "fagni":
            words = [word for word in words if word not in stop_words and not _is_minor_punctuation(word)]
        if settings.reading == "characters":
            posts.append(list(" ".join(words)[:_MAX_CHARACTERS]) or ["."])
        else:
            posts.append(words[:MAX_WORDS] or ["."])
    return posts


def normalize_texts(texts: Sequence[str]) -> list[list[str]]:
    """Return a non-empty list of tokens for each of `texts`, from the same normalizer as in serving."""
    token_cache = TokenCache(load_vocabulary())
    token_ids = token_cache.encode(texts)
    return [token_cache.decode(token_ids[index]) or [USER] for index in range(len(token_ids))]


def append_sentiment_hint(texts: Sequence[str], hint: tuple[str, str]) -> list[str]:
    """Append `hint[0]` if VADER (Hutto and Gilbert 2014) scores a text as positive, else `hint[1]`."""
    analyzer = SentimentIntensityAnalyzer()
    return [
        f"{text} {hint[analyzer.polarity_scores(text)['compound'] <= _POSITIVE_SENTIMENT_THRESHOLD]}"
        for text in texts
    ]


def _unescape_text(text: str) -> str:
    return html.unescape(_CODE_POINT_ESCAPE.sub(r"&#x\1;", text)).replace("|LBR|", " ")


def _clean_text(text: str, settings: Settings) -> str:
    if settings.reading == "fagni":
        return _LINK.sub(" ", text)
    if settings.reading == "ghosh":
        text = emoji.demojize(_LINK.sub(" ", text), (" ", " ")).replace("_", " ").replace("’", "'")
        for meaning, pattern in _EMOTICONS.items():
            text = re.sub(rf"{pattern}(?!\w)", f" {meaning} ", text)
        expanded_text: str = contractions.fix(text.encode("ascii", "ignore").decode(), slang=False)
        return expanded_text
    return _MENTION.sub(" username ", _LINK.sub(" url ", text))


def _replace_hashtags(text: str, language: str, settings: Settings) -> str:
    if settings.hashtags == "split":
        return _HASHTAG.sub(lambda match: f" {_segment_hashtag(match[1].lower(), language)} ", text)
    return _HASHTAG.sub(r" \1 " if settings.hashtags == "whole" else " ", text)


@cache
def _segment_hashtag(hashtag: str, language: str) -> str:
    parts = re.findall(r"[^\W\d_]+|\d+", hashtag)
    return " ".join(word for part in parts for word in load_vocabulary().segment_text(part, language))


def _is_minor_punctuation(word: str) -> bool:
    """Fagni et al. keep `!`, `?`, emoticons and emoji."""
    return len(word) == 1 and not (word.isalnum() or word in "!?" or is_emoji(word))
