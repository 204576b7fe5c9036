import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from flagpost import Classifier, Policy
from flagpost.policy import describe_policy_error, migrate_policy
from flagpost.term_index import TermIndex, compute_source_offsets, fold_text
from flagpost.term_syntax import parse_term

CASES = {
    "free crypto": (
        [
            *("free-crypto", "free_crypto", "free crypt0", "FR33 CRYPTO", "@free @crypto", "freecrypto"),
            *("f r e e c r y p t o", "freeee cryptooo", "#FreeCrypto", "free <b>crypto</b>", "free\ncrypto"),
        ],
        ["carefree crypto", "free cryptography", "It is free. Crypto is not", "https://a.org/free-crypto"],
    ),
    "zorb": (
        ["z o r b", "z.o.r.b", "zo-rb", "zoooorb", "zorbb", "z0rb", "z0r8", "@zorb",
         "zоrb", "zo\u200brb", "ｚｏｒｂ"],
        ["zorba", "azorb", "zor b", "@zorb_fan", "www.zorb.org"],
    ),
    "zorb*": (["zorb", "Zorbs", "z0rbing", "#zorblat"], ["absorb", "azorb", "zor"]),
    "(((": (["(((they)))", "((((("], ["(an aside)", "((nested))"]),
    "!!!": (["now!!!"], ["now!", "now!!"]),
    '"two words"': (["two words", "Two-Words"], ["two", "two more words"]),
    "“yes, sir”": (["yes, sir", "yes sir"], ["yes", "sir"]),
    "spam.example": (
        ["spam.example", "https://spam.example/a", "https://www.SPAM.example", "bob@spam.example."],
        ["https://nospam.example", "https://spam.example.org", "https://ham.example", "spam. Example"],
    ),
    "chat.example/invite": (["https://chat.example/invite/abc"], ["https://chat.example/help"]),
    "c++": (["I write C++"], ["vitamin c", "c+"]),
    "🍆": (["🍆", "nice🍆🍆"], ["🍅"]),
    "käsefuß": (["KÄSEFUSS", "ka\u0308sefuß", "k ä s e f u ß"], ["käse"]),
    "god": (["g0d", "g o d"], ["good", "go d"]),
    "therapist": (["th3rapist"], ["the rapist"]),
    "may be": (["may-be"], ["maybe"]),
    "sos": (["s0s"], ["505", "S05"]),
}  # fmt: skip


@pytest.fixture(scope="module")
def fast_classifier():
    return Classifier(effort="fast")


@pytest.mark.parametrize("term", CASES)
def test_blocked_term_matches_its_spellings_and_nothing_else(fast_classifier, term):
    positive_texts, negative_texts = CASES[term]
    texts = positive_texts + negative_texts
    classifier = fast_classifier.with_policy(Policy(blocked=[term]))
    for template in ("{}", "Grüße 😀 and {} today"):
        verdicts = classifier.classify([template.format(text) for text in texts])
        assert [text for text, verdict in zip(texts, verdicts, strict=True) if verdict.matched_terms] == (
            positive_texts
        )
        assert verdicts[0].matched_terms == (term,)


def test_verdict_lists_each_matched_term_once_in_text_order(fast_classifier):
    policy = Policy(blocked=["plum*", "Apple"], communities={"orchard": {"blocked": ["pear"]}})
    texts = ["", "an apple, plums and an apple", "an apple and a pear", "a pear"]
    verdicts = fast_classifier.with_policy(policy).classify(texts, community=[None, None, "orchard", None])
    expected = [(), ("Apple", "plum*"), ("pear",), ()]
    assert [verdict.matched_terms for verdict in verdicts] == expected
    assert (verdicts[-2].matched_terms, verdicts[2:][0].matched_terms) == (("pear",), ("pear",))


def test_allowed_term_cancels_only_the_blocked_matches_within_it(fast_classifier):
    policy = Policy(
        blocked=["zorb*", "spam.example", "free crypto"], allowed=["Zorba", "docs.spam.example", "free"]
    )
    texts = ["Zorba", "https://docs.spam.example", "Zorba and zorbs", "https://spam.example", "free crypto"]
    verdicts = fast_classifier.with_policy(policy).classify(texts)
    assert verdicts.has_blocked_term.tolist() == [False, False, True, True, True]


def test_allowed_prefix_is_masked_after_repeated_symbols(classifier):
    texts = ["😀 😀 😀 We are playing Bullshit at the club tonight"]
    assert classifier.classify(texts)[0].flagged
    assert not classifier.with_policy(Policy(allowed=["bullsh*"])).classify(texts)[0].flagged


def test_span_of_a_term_points_into_the_original_text(fast_classifier):
    text = "Grüße 👍🏿 from the z\u200b0rb at https://spam.example/page"
    spans = fast_classifier.with_policy(Policy(blocked=["zorb", "spam.example"])).explain(text)
    assert [text[span.start : span.end] for span in spans] == ["z\u200b0rb", "spam.example"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"blocked": ["ok", "a, b"]}, "Blocked terms: 'a, b' has a comma: list each term separately"),
        ({"blocked": ["*zorb"]}, "Blocked terms: '*zorb' has a misplaced *"),
        ({"blocked": ['"one" "two"x']}, "has a double quote"),
        ({"allowed": ["https://a.org"]}, "Allowed terms: 'https://a.org' has a link: write only its domain"),
        ({"blocked": ["x" * 201]}, "has 201 characters, but the limit is 200."),
        ({"blocked": ["Two Words"], "allowed": ['"two  words"']}, "'Two Words' is both blocked and allowed"),
        ({"communities": {"news": {"blocked": ["a"], "allowed": ["a"]}}}, "Community news: 'a' is both"),
        ({"allowed": ["a"], "communities": {"news": {"blocked": ["a"]}}}, "which inherits it as allowed"),
        ({"thresholds": {"de": {"offensive": 2}}}, "Thresholds, de, offensive: Input should be less than"),
    ],
)
def test_term_that_cannot_match_as_written_is_rejected_with_a_readable_message(fields, message):
    with pytest.raises(ValidationError) as exception_info:
        Policy(**fields)
    assert message in describe_policy_error(exception_info.value)


def test_policy_stored_by_the_previous_release_is_migrated(fast_classifier):
    policy = migrate_policy(
        {
            "thresholds": {"de": {"offensive": 0.7}},
            "blocked": ["plum, pear", "f*ck", "zorb*", "both", "🏿", "x," * 100],
            "allowed": ["Both"],
        }
    )
    assert policy.blocked == ('"plum, pear"', '"f*ck"', "zorb*", f'"{"x," * 100}"')
    assert (policy.allowed, policy.thresholds) == (("Both",), {"de": {"offensive": 0.7}})
    assert Policy.model_validate_json(policy.model_dump_json()) == policy
    verdicts = fast_classifier.with_policy(policy).classify(["plum, pear", "plum", "fuck"])
    assert verdicts.has_blocked_term.tolist() == [True, False, True]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.text("ailsß14@$!| .-_\u0308\u200bаİ😀\n", max_size=12))
def test_index_finds_every_text_that_a_pattern_matches(text):
    terms = [parse_term(term) for term in ("ass", "ill", "a l", "li", "ä", "!!", "😀", "a1", "@ a", "sal*")]
    candidates = TermIndex(terms).find_candidates(["", text]).get(1, set())
    assert {index for index, term in enumerate(terms) if term.pattern.search(fold_text(text))} <= candidates
    assert len(compute_source_offsets(text)) == len(fold_text(text)) + 1
