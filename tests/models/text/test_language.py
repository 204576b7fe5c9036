import numpy as np
import pytest

from flagpost.text.language import LanguageIdentifier
from flagpost.text.ngrams import hash_ngrams
from flagpost.text.token_cache import TokenCache
from flagpost.text.vocabulary import Vocabulary

CHINESE = "今天天气很好，我们下午一起去公园散步。"
SPANISH = "mañana por la tarde vamos a pasear con los niños por el parque y después cenamos en casa"


@pytest.mark.parametrize("padding", [CHINESE, SPANISH], ids=["Chinese", "Spanish"])
@pytest.mark.parametrize("insult", ["asshole", "motherfucker", "stronzo", "vaffanculo", "Hurensohn"])
def test_insult_followed_by_foreign_words_is_screened(classifier, insult, padding):
    assert classifier.classify([f"{insult} {padding}"]).depths[0] > 0


@pytest.mark.parametrize(
    "text", [CHINESE, SPANISH, f"RT @ada: {CHINESE}", f"iPhone {CHINESE}", f"{SPANISH} con el gato negro"]
)
def test_ordinary_foreign_text_is_unsupported(classifier, text):
    (verdict,) = classifier.classify([text])
    assert (verdict.status, verdict.flagged) == ("unsupported_language", False)


def test_markup_does_not_change_the_language(classifier):
    text = '<blockquote class="reply"><span style="font-weight: bold">che bella giornata</span></blockquote>'
    assert classifier.classify([text])[0].language == "it"


def create_arrays(class_count):
    return {
        "logits": np.zeros((1 << 16, class_count), np.int8),
        "scale": np.array(1.0),
        "end_of_line": np.zeros(class_count, np.float32),
    }


def test_languages_and_classes_come_from_the_caller():
    words, arrays, vocabulary = (
        ["alpha", "bravo", "kilo", "delta", "echo"],
        create_arrays(5),
        Vocabulary({}, [], {}),
    )
    for index, word in enumerate(words):
        arrays["logits"][hash_ngrams([word]).values & 0xFFFF, index] = 20
    identifier = LanguageIdentifier(arrays, ["aa", "bb", "cc", "dd"], vocabulary)
    cache = TokenCache(
        vocabulary, lambda tokens, _: {"language": identifier.compute_evidence(tokens, hash_ngrams(tokens))}
    )
    posts = cache.encode([f"{word} {word} {word}" for word in words])
    detected = identifier.identify_languages(posts, cache.features["language"][posts.values], np.full(5, -1))
    assert detected.likeliest[:4].tolist() == [0, 1, 2, 3]
    assert detected.plausible.tolist() == np.eye(5, 4, dtype=bool).tolist()
    assert detected.foreign.tolist() == [False, False, False, False, True]


def test_classifier_without_a_class_for_other_languages_is_rejected():
    with pytest.raises(ValueError, match="has 2 classes, but needs at least 3"):
        LanguageIdentifier(create_arrays(2), ["aa", "bb"], Vocabulary({}, [], {}))
