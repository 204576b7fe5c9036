"""Properties of the classifier that hold for any text."""

import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flagpost import Classifier, FlagpostError, Policy
from flagpost.classifier import MAX_CHARACTERS
from flagpost.text import embeddings, token_cache
from flagpost.text.subword_tokenizer import SubwordTokenizer

FRAGMENTS = [
    "you idiot", "stronzo", "Arschloch", "the weather is fine", "che bella giornata", "wir gehen heute",
    "f*ck", "m o r o n", "#gohomenow", "@ada", "https://example.org", "😀", "🖕", "\u200b", "\u0301",
    "\ud800", "ﬁ", " ", "\n", "<b>", "</b>", "<!-- x -->", "**", "[i]", "\u2800", "\u202e", "ʇoıpı", "🇮🇩🇮🇴🇹",
]  # fmt: skip
TEXTS = st.lists(st.sampled_from(FRAGMENTS) | st.text(st.characters(), max_size=8), max_size=6).map(" ".join)
EMOJI = [chr(code) for code in range(0x1F400, 0x1F446)]


def create_settings(example_count):
    return settings(max_examples=example_count, derandomize=True, deadline=None, database=None)


@pytest.fixture(scope="module")
def fast_classifier():
    return Classifier(effort="fast")


@create_settings(100)
@given(st.lists(TEXTS, max_size=4))
def test_any_text_gets_a_verdict_and_hate_implies_offensive(classifier, texts):
    for verdict in classifier.classify(texts):
        assert (verdict.status == "scored") == bool(verdict.scores)
        assert 0 <= verdict.scores.get("hate", 0) <= verdict.scores.get("offensive", 0) <= 1


@create_settings(25)
@given(texts=st.lists(TEXTS, min_size=2, max_size=5), random=st.randoms())
def test_a_verdict_does_not_depend_on_batch_order_or_cache(classifier, texts, random):
    individual_verdicts = [classifier.classify([text])[0] for text in texts]
    order = random.choices(range(len(texts)), k=6)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(token_cache, "_INDEX_BITS", 3)
        assert classifier.apart().classify([texts[row] for row in order]) == [
            individual_verdicts[row] for row in order
        ]


def test_embeddings_are_the_same_after_their_cache_is_cleared(classifier, monkeypatch):
    monkeypatch.setattr(embeddings, "_CACHE_SIZE", 4)
    ensemble = next(stage for stage in classifier.bundle.manifest.stages if stage.kind == "ensemble")
    arrays = classifier.bundle.load_arrays(ensemble.models[classifier.languages[0]].files["embeddings"])
    embed_words = embeddings.Embeddings(arrays).embed_words
    before = embed_words(["one", "idiot", "😀"])
    embed_words(["five", "other", "words", "at", "once"])
    np.testing.assert_array_equal(embed_words(["😀", "idiot"]), before[:0:-1])


@create_settings(25)
@given(TEXTS, TEXTS)
def test_a_flagged_post_has_ordered_spans_inside_it(fast_classifier, before, after):
    text = f"{before} you fucking idiot {after}"
    spans = fast_classifier.explain(text)
    bounds = [offset for span in spans for offset in span[:2]]
    assert bool(spans) == fast_classifier.classify([text])[0].flagged
    assert bounds == sorted(bounds)
    assert all(0 <= span.start < span.end <= len(text) and 0 <= span.weight <= 1 for span in spans)


def count_calls(classifier, text):
    """Returns the number of Python and C function calls that classifying `text` makes."""
    count = 0

    def record_event(frame, event, argument):
        nonlocal count
        count += event in ("call", "c_call")

    uncached_classifier = classifier.apart()
    sys.setprofile(record_event)
    try:
        uncached_classifier.classify([text], defer=True)
    finally:
        sys.setprofile(None)
    return count


@create_settings(20)
@given(TEXTS, st.sampled_from(["", " ", " {} ", "{}", "#", "."]))
def test_work_grows_no_faster_than_the_text(fast_classifier, unit, separator):
    def build_text(unit_count):
        return "".join(unit + separator.format(number) for number in range(unit_count))

    fast_classifier.classify([build_text(240)])  # Loads the models.
    # A longer text may reach another language or stage, which the constant term covers.
    assert (
        count_calls(fast_classifier, build_text(240))
        <= 10 * count_calls(fast_classifier, build_text(30)) + 5000
    )


@pytest.mark.parametrize(
    "unit",
    [
        "a",
        "ab",
        "7",
        "#ab",
        "x ",
        "a.",
        "a*",
        "@",
        "&",
        "e\u0301",
        "😀🎉",
        "ﷺ",
        "\ud800",
        "you idiot ",
        "<b>",
        "a\u2800",
        "[b]",
        "*a* ",
    ],
    ids=ascii,
)
def test_degenerate_text_gets_a_verdict_in_memory_linear_in_it(fast_classifier, unit):
    text = (unit * 20_000)[:20_000]
    fast_classifier.classify([text[:2000]])
    tracemalloc.start()
    try:
        assert len(fast_classifier.classify([text])) == 1
        assert tracemalloc.get_traced_memory()[1] < 8_000_000
    finally:
        tracemalloc.stop()


def test_the_limit_on_a_text_is_exact(fast_classifier):
    longest = ("see you tomorrow " * 50_000 + "green tea").rjust(MAX_CHARACTERS)
    assert fast_classifier.with_policy(Policy(blocked=["green tea"])).classify([longest])[0].reason == "term"
    for method in (
        lambda text: fast_classifier.classify([text]),
        fast_classifier.explain,
        fast_classifier.tokens,
        fast_classifier.extract_windows,
    ):
        with pytest.raises(FlagpostError, match="over the limit of 1,000,000 characters"):
            method(longest + "!")


def test_the_encoder_reads_the_highest_scoring_emoji_of_a_long_run(monkeypatch):
    inputs, encode = [], SubwordTokenizer.encode
    monkeypatch.setattr(
        SubwordTokenizer, "encode", lambda self, words: inputs.append(words) or encode(self, words)
    )
    Classifier(effort="thorough").classify(["this is for you " + "".join(EMOJI[:50]) + "🖕 my friend"])
    (words,) = inputs
    assert words.count(":") == 2 * 12
    assert {"middle", "finger", "friend"} <= set(words)
