import sys
from itertools import count, groupby

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flagpost.text import token_cache
from flagpost.text.normalise import normalise_text
from flagpost.text.post_obfuscation import RIGHT_TO_LEFT_OVERRIDE, ROTATED_LETTERS
from flagpost.text.token_cache import TokenCache, hash_tokens
from flagpost.text.windows import WINDOW_SIZE, cut_windows

FRAGMENTS = [
    *"abiu013 \n#@$!*.,:'\"_-/&;|…😀ß", "\u200b", "\u0301", "о", "idiot", "Haus", "www", "http://",
    "URL", " a b ", "&amp;", "|LBR|",
]  # fmt: skip
RENDERED_FRAGMENTS = [
    *" \n<>[]()*`_@\"🇮🇹🇩🇪🏿\u2800\u3164\u202e\u202c\u2063\ud800ʇǝ", "id", "iot", "you", " @you", " @are",
    " @idiot", " @a", "<b>", "</b>", "<p>", "<x y>", "<!--", "-->", "<script>", "</script>", "ʇoıpı",
    "<img alt='a b'>", "<a title='&amp;'>", "<![", "&#105;", "&ouml;", "[b]", "[/url]", "[URL]", "](",
    "[quote=you are an idiot]", "](/a)", "**", "~~", "||", "__", "www.", "<U+1F3FF>", "<a alt=", "\x00", "\r",
]  # fmt: skip
REVERSING_CHARACTERS = {RIGHT_TO_LEFT_OVERRIDE, *ROTATED_LETTERS}
TEXTS = st.text() | st.lists(st.sampled_from(FRAGMENTS), max_size=14).map("".join)
RENDERED_TEXTS = st.lists(st.sampled_from(RENDERED_FRAGMENTS), max_size=14).map("".join)


def get_token_texts(text, vocabulary):
    return [token.text for token in normalise_text(text, vocabulary)]


def collapse_repeats(tokens):
    return [token for token, _ in groupby(tokens)]


@settings(max_examples=600, derandomize=True, deadline=None)
@given(TEXTS.filter(lambda text: not REVERSING_CHARACTERS.intersection(text)))
def test_spans_are_ordered_and_inside_the_text(vocabulary, text):
    tokens = normalise_text(text, vocabulary)
    assert all(token.text and 0 <= token.start < token.end <= len(text) for token in tokens)
    assert [token.start for token in tokens] == sorted(token.start for token in tokens)


@settings(max_examples=600, derandomize=True, deadline=None)
@given(RENDERED_TEXTS)
def test_spans_of_rendered_text_are_inside_the_original(vocabulary, text):
    assert all(
        token.text and 0 <= token.start < token.end <= len(text) for token in normalise_text(text, vocabulary)
    )


@settings(max_examples=1500, derandomize=True, deadline=None)
@given(TEXTS)
def test_cache_agrees_with_normalise(vocabulary, text):
    cache = TokenCache(vocabulary)
    cached_tokens = cache.decode(cache.encode(["a b", text, "c d"])[1])
    assert collapse_repeats(cached_tokens) == collapse_repeats(get_token_texts(text, vocabulary))


@pytest.fixture(scope="module")
def shared_cache(vocabulary):
    return TokenCache(vocabulary)


@settings(max_examples=600, derandomize=True, deadline=None)
@given(st.lists(RENDERED_TEXTS, max_size=5))
def test_cache_agrees_with_normalise_on_batches_with_markup(vocabulary, shared_cache, texts):
    posts = shared_cache.encode(texts)
    assert [collapse_repeats(shared_cache.decode(posts[row])) for row in range(len(posts))] == [
        collapse_repeats(get_token_texts(text, vocabulary)) for text in texts
    ]


def test_ordinary_posts_are_not_rendered(vocabulary, monkeypatch):
    monkeypatch.setattr(token_cache, "render_text", lambda text, vocabulary: pytest.fail(text))
    TokenCache(vocabulary).encode(
        [
            "I <3 you &amp; f*ck it 🇮🇹 👍🏿",
            "@ada__l @user @user a < b <user> <U+1F914> [USER] #tag https://a.b/c_d",
        ]
    )


def test_repeated_mentions_count_once_within_a_post(vocabulary):
    cache = TokenCache(vocabulary)
    posts = cache.encode(["@a @b @c no no @d", "@e"])
    assert [cache.decode(posts[row]) for row in (0, 1)] == [["<user>", "no", "no", "<user>"], ["<user>"]]


def test_long_run_of_emoji_keeps_each_distinct_emoji(vocabulary):
    cache = TokenCache(vocabulary)
    posts = cache.encode(["yes " + "😀🎉" * 500 + "🖕 no 😀🎉😀", "🎉😀"])
    assert ["".join(cache.decode(posts[row])) for row in (0, 1)] == ["yes😀🎉😀🖕no😀🎉😀", "🎉😀"]


def test_words_with_the_same_table_index_keep_their_tokens(vocabulary, monkeypatch):
    monkeypatch.setattr(token_cache, "_INDEX_BITS", 2)
    cache = TokenCache(vocabulary)
    text = " ".join(f"{'long' * (number % 9)}x{number}y" for number in range(200, 300))
    for _ in range(3):
        assert cache.decode(cache.encode([text])[0]) == get_token_texts(text, vocabulary)


def test_cache_size_is_bounded(vocabulary, monkeypatch):
    monkeypatch.setattr(token_cache, "_MAX_TOKENS", 400)
    cache = TokenCache(vocabulary)
    for batch_index in range(50):
        cache.encode([f"word{batch_index}x{number}" for number in range(100)])
        assert len(cache.tokens) < 600


def encode_with_interrupt(cache, texts, line_count):
    """Raises KeyboardInterrupt after `line_count` lines of the cache's module. Returns whether it did."""
    line_numbers = count()

    def trace_line(frame, event, argument):
        if event == "line" and next(line_numbers) == line_count:
            raise KeyboardInterrupt
        return trace_line if frame.f_code.co_filename == token_cache.__file__ else None

    previous_trace = sys.gettrace()
    sys.settrace(trace_line)
    try:
        cache.encode(texts)
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(previous_trace)
    return False


@pytest.mark.parametrize("max_tokens", [1, 1000], ids=["while clearing", "while adding"])
def test_cache_recovers_from_an_interrupt_at_any_line(vocabulary, monkeypatch, max_tokens):
    monkeypatch.setattr(token_cache, "_INDEX_BITS", 8)
    monkeypatch.setattr(token_cache, "_MAX_TOKENS", max_tokens)
    for line_count in count():
        cache = TokenCache(
            vocabulary, lambda tokens, hashes: {"length": np.array([*map(len, tokens)], float)}
        )
        cache.encode(["good morning"])
        if not encode_with_interrupt(cache, ["good evening", "<b>dear</b> friends"], line_count):
            break
        token_ids = cache.encode(["other words good evening dear friends"]).values
        tokens = cache.decode(token_ids)
        assert tokens == ["other", "words", "good", "evening", "dear", "friends"]
        assert cache.features["length"][token_ids].tolist() == [*map(len, tokens)]
        assert cache.hashes[token_ids].tolist() == hash_tokens(tokens).tolist()
    assert line_count > 50


@pytest.mark.parametrize("length", [1, WINDOW_SIZE, WINDOW_SIZE + 1, 500])
def test_windows_cover_every_pair_of_adjacent_tokens(length, vocabulary):
    text = " ".join(f"w{number}" for number in range(1000, 1000 + length))
    posts = TokenCache(vocabulary).encode(["first", text])
    windows, post_indices = cut_windows(posts)
    post_windows = [windows[row].tolist() for row in range(len(windows)) if post_indices[row] == 1]
    token_ids = posts[1].tolist()
    assert max(map(len, post_windows)) == min(length, WINDOW_SIZE)
    for index in range(length):
        assert any({*token_ids[index : index + 2]} <= {*window} for window in post_windows)
