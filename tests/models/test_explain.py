import json

import numpy as np
import pytest
from support.toy_bundle import CLEAN_POSTS, TRIGGER_WORDS, UNSUPPORTED_POST

from flagpost import Correction, Policy
from flagpost.correction import LanguageWeights
from flagpost.explain import build_spans
from flagpost.text.normalise import Token


def extract_span_texts(classifier, text):
    return [text[span.start : span.end] for span in classifier.explain(text)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("😀 Nice try, but you are an a s s h o l e, my friend", ["a s s h o l e"]),
        ("Grüße an das Arsch\u200bloch von gestern", ["Arsch\u200bloch"]),
        ("One idiot wrote it and another asshole printed it", ["idiot", "asshole"]),
        ("The shop opens at ten. " * 50 + "Go away, dickhead.", ["dickhead"]),
        ("What a lovely morning", []),
        ("", []),
    ],
    ids=range(6),
)
def test_spans_mark_the_abuse_in_the_original_text(classifier, text, expected):
    assert extract_span_texts(classifier, text) == expected


def test_blocked_term_is_a_span(classifier):
    blocking_classifier = classifier.with_policy(Policy(blocked=["green tea"]))
    assert blocking_classifier.explain("More GREEN tea, please") == [(5, 14, 1.0)]


@pytest.mark.parametrize(("category", "word"), TRIGGER_WORDS.items())
def test_spans_explain_categories_that_do_not_imply_offensive(toy_classifier, category, word):
    text = f"{CLEAN_POSTS['es']} {word}"
    assert toy_classifier.classify([text])[0].labels == (category,)
    assert extract_span_texts(toy_classifier, text) == [word]


def test_spans_explain_the_highest_scoring_label(toy_classifier):
    insult, spam = TRIGGER_WORDS["offensive"], TRIGGER_WORDS["spam"]
    assert extract_span_texts(toy_classifier, f"{spam} the {insult} weather {spam}") == [spam, spam]


def test_spans_use_the_terms_of_the_community(toy_classifier):
    policy = Policy(communities={"garden": {"blocked": ["weather"]}})
    classifier = toy_classifier.with_policy(policy)
    assert classifier.explain(CLEAN_POSTS["en"]) == []
    assert classifier.explain(CLEAN_POSTS["en"], community="garden") == [(4, 11, 1.0)]


def test_spans_of_unordered_and_nested_tokens_are_sorted_and_merged():
    tokens = [Token("last", 11, 15), Token("outer", 0, 6), Token("inner", 2, 4)]
    assert build_spans("abcdef ghi jklm", tokens, np.array([0.7, 0.8, 0.9])) == [(0, 6, 0.9), (11, 15, 0.7)]


def test_explanation_has_the_words_the_stage_and_the_learners_share(toy_classifier):
    weights = LanguageWeights(bias=[0.0, -1.5, 0.0], entries="")
    correction = Correction(bundle=toy_classifier.digest, languages={"en": weights})
    policy = Policy(communities={"market": {"thresholds": {"en": {"spam": 1.0}}, "allowed": ["weather"]}})
    classifier = toy_classifier.with_policy(policy).with_correction(correction)
    text = f"{CLEAN_POSTS['en']} {TRIGGER_WORDS['spam']}"
    verdict = classifier.classify([text], community="market")[0]
    explanation = classifier.explain_verdict(text, community="market")
    assert (explanation.action, explanation.category, explanation.thresholds["spam"]) == ("allow", "spam", 1)
    assert [word.text for word in explanation.words] == [TRIGGER_WORDS["spam"]]
    assert (explanation.stage, explanation.depth, explanation.stage_count) == ("screen", 1, 1)
    assert explanation.allowed_terms == ["weather"]
    assert explanation.learner_share["spam"] < 0 == explanation.learner_share["offensive"]
    assert explanation.uncorrected_scores["spam"] + explanation.learner_share["spam"] == pytest.approx(
        verdict.scores["spam"]
    )


@pytest.mark.parametrize("text", ["", UNSUPPORTED_POST])
def test_explanation_of_an_unscored_post_is_empty(toy_classifier, text):
    fields = json.loads(json.dumps(toy_classifier.explain_verdict(text).as_dict()))
    assert (fields["category"], fields["words"], fields["learner_share"]) == (None, [], {})
