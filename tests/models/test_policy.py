import numpy as np
import pytest
from pydantic import ValidationError
from support.toy_bundle import CLEAN_POSTS, TRIGGER_WORDS, UNSUPPORTED_POST

from flagpost import Classifier, Policy, PolicyError
from flagpost.manifest import Category
from flagpost.names import ACTIONS
from flagpost.policy import apply_policy, resolve_policy

CATEGORIES = [
    Category(name="offensive"),
    Category(name="hate", implies_offensive=True),
    Category(name="insult", implies_offensive=True, follows_offensive_threshold=True),
    Category(name="profanity", implies_offensive=True, follows_offensive_threshold=True),
    Category(name="spam"),
]


@pytest.fixture(scope="module")
def manifest(toy_classifier):
    """A manifest with `CATEGORIES`, in which every threshold is 0.5."""
    toy_manifest = toy_classifier.bundle.manifest
    thresholds = {
        language: {category.name: 0.5 for category in CATEGORIES} for language in toy_manifest.languages
    }
    return toy_manifest.model_copy(update={"categories": CATEGORIES, "thresholds": thresholds})


def build_score_row(scores):
    return [scores.get(category.name, 0) for category in CATEGORIES]


def decide_post(manifest, policy, scores, language_index=0, **options):
    """Returns the label names and the action of one post, whose omitted `scores` are 0."""
    result = apply_policy(
        resolve_policy(policy, manifest), [build_score_row(scores)], [language_index], **options
    )
    labels = {name for name, is_set in zip(manifest.category_names, result.labels[0], strict=True) if is_set}
    assert result.flagged[0] == bool(labels)
    return labels, ACTIONS[result.actions[0]]


def classify_reasons(classifier, texts, **policy):
    return [verdict.reason for verdict in classifier.with_policy(Policy(**policy)).classify(texts)]


def test_blocked_terms_match_whole_normalised_words(classifier):
    texts = ["a PINEAPPLE!", "p1neapple", "#pineapple", "pineapples", "Grüße aus der città"]
    assert classify_reasons(classifier, texts, blocked=["Pineapple", "gr", "citt"]) == [
        "term",
        "term",
        "term",
        None,
        None,
    ]


def test_blocked_phrase_matches_within_one_post(classifier):
    texts = ["I like green", "tea is nice", "more green  tea", "#greentea", "#GreenTea"]
    assert classify_reasons(classifier, texts, blocked=["green tea"]) == [None, None, "term", "term", "term"]


def test_blocked_term_flags_a_post_in_any_language(classifier):
    verdict = classifier.with_policy(Policy(blocked=["театр"])).classify(["Сегодня вечером мы идём в театр"])[
        0
    ]
    assert (verdict.status, verdict.labels, verdict.reason) == (
        "unsupported_language",
        ("offensive",),
        "term",
    )


def test_allowed_term_is_masked_but_the_rest_is_scored(classifier):
    texts = ["We are playing Bullshit at the club tonight", "Bullshit, you stupid fucking moron"]
    assert classify_reasons(classifier, texts) == ["model", "model"]
    assert classify_reasons(classifier, texts, allowed=["bullshit"]) == [None, "model"]


def test_allowed_phrase_overrides_a_blocked_word_inside_it(classifier):
    assert classify_reasons(classifier, ["a sea bass", "a bass"], blocked=["bass"], allowed=["sea bass"]) == [
        None,
        "term",
    ]


def test_threshold_applies_to_its_language_only(classifier):
    texts = ["Have a nice weekend, everyone", "Ein schönes Wochenende euch allen"]
    assert classify_reasons(classifier, texts, thresholds={"en": {"offensive": 0}}) == ["model", None]
    assert classify_reasons(classifier, texts) == [None, None]


def test_threshold_of_zero_flags_nothing_that_was_not_scored(classifier):
    assert classify_reasons(
        classifier, ["", "Сегодня мы идём в театр"], thresholds={"en": {"offensive": 0}}
    ) == [
        None,
        None,
    ]


@pytest.mark.parametrize("term", ["", "\u200b", "@someone", "https://example.org", "5550123456"])
def test_term_that_would_match_nothing_or_everything_is_rejected(term):
    with pytest.raises(ValidationError, match="blocked"):
        Policy(blocked=[term])


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ({"offensive": 0.4999}, (set(), "allow")),
        ({"offensive": 0.5}, ({"offensive"}, "flag")),
        ({"hate": 0.6}, ({"offensive", "hate"}, "flag")),
        ({"spam": 0.6}, ({"spam"}, "flag")),
        ({"offensive": np.nan}, (set(), "allow")),
    ],
)
def test_labels_follow_thresholds_and_implications(manifest, scores, expected):
    assert decide_post(manifest, Policy(), scores) == expected


@pytest.mark.parametrize("threshold", [0.55, 0.46, 0.29, 0.1])
def test_score_equal_to_its_threshold_reaches_it_in_any_float_type(manifest, threshold):
    policy = Policy(thresholds={"en": {"spam": threshold}})
    for score in (threshold, np.float32(threshold)):
        assert decide_post(manifest, policy, {"spam": score}) == ({"spam"}, "flag")


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"offensive": 0.9}, [0.9, 0.5, 0.9, 0.9, 0.5]),
        ({"offensive": 0.9, "insult": 0.3}, [0.9, 0.5, 0.3, 0.9, 0.5]),
        ({"offensive": 0.2}, [0.2, 0.5, 0.5, 0.5, 0.5]),
    ],
)
def test_offensive_threshold_is_the_minimum_for_categories_that_follow_it(manifest, overrides, expected):
    thresholds = resolve_policy(Policy(thresholds={"de": overrides}), manifest).get_thresholds()
    assert list(thresholds["de"].values()) == expected
    assert thresholds["en"] == manifest.thresholds["en"]


@pytest.mark.parametrize(
    ("reached", "expected_labels"),
    [
        (["offensive", "profanity"], set()),
        (["offensive", "profanity", "spam"], set()),
        (["spam"], set()),
        (["offensive"], {"offensive"}),
        (["offensive", "profanity", "insult"], {"offensive", "profanity", "insult"}),
        (["offensive", "spam"], {"offensive", "spam"}),
    ],
)
def test_post_is_unflagged_only_if_ignored_categories_account_for_all_labels(
    manifest, reached, expected_labels
):
    policy = Policy(ignored_categories=["profanity", "spam"])
    assert decide_post(manifest, policy, dict.fromkeys(reached, 0.9))[0] == expected_labels


def test_blocked_term_flags_a_post_in_an_ignored_category(manifest):
    policy = Policy(ignored_categories=["profanity"])
    assert decide_post(manifest, policy, {"profanity": 0.9}, has_blocked_term=[True]) == (
        {"offensive"},
        "flag",
    )


def test_offensive_cannot_be_ignored():
    with pytest.raises(ValidationError, match="offensive cannot be ignored"):
        Policy(ignored_categories=["offensive"])


@pytest.mark.parametrize(
    ("corrected", "uncorrected", "expected_action"),
    [(0.95, 0.95, "hide"), (0.99, 0.9, "flag"), (0.9, 0.99, "flag"), (0.1, 0.99, "allow")],
)
def test_auto_hide_needs_the_corrected_and_the_uncorrected_score(
    manifest, corrected, uncorrected, expected_action
):
    policy = Policy(auto_hide_thresholds={"hate": 0.95})
    uncorrected_scores = [build_score_row({"hate": uncorrected})]
    assert (
        decide_post(manifest, policy, {"hate": corrected}, uncorrected_scores=uncorrected_scores)[1]
        == expected_action
    )


@pytest.mark.parametrize(
    ("policy_fields", "expected_action"),
    [
        ({}, "flag"),
        ({"auto_hide_thresholds": {"profanity": 0.9}}, "hide"),
        ({"auto_hide_thresholds": {"profanity": 0.9}, "ignored_categories": ["profanity"]}, "flag"),
        ({"auto_hide_thresholds": {"profanity": 0.9}, "thresholds": {"en": {"profanity": 1.0}}}, "flag"),
    ],
)
def test_auto_hide_needs_a_label_that_is_not_ignored(manifest, policy_fields, expected_action):
    scores = {"profanity": 0.99, "insult": 0.99}
    assert (
        decide_post(manifest, Policy(**policy_fields), scores, has_blocked_term=[True])[1] == expected_action
    )


def test_unsupported_language_gets_no_label_from_its_scores(manifest):
    assert decide_post(manifest, Policy(), {"offensive": 1}, language_index=-1) == (set(), "allow")
    policy = Policy(unsupported_language_action="review")
    assert decide_post(manifest, policy, {"offensive": 1}, language_index=-1) == (set(), "review")


def test_community_overrides_thresholds_one_by_one_and_replaces_lists():
    policy = Policy(
        thresholds={"en": {"offensive": 0.7, "spam": 0.2}, "de": {"spam": 0.3}},
        blocked=["apple"],
        allowed=["pear"],
        ignored_categories=["spam"],
        auto_hide_thresholds={"hate": 0.9},
        communities={
            "gaming": {
                "thresholds": {"en": {"spam": 0.8}},
                "blocked": ["plum"],
                "ignored_categories": [],
                "auto_hide_thresholds": {"spam": 0.99},
            }
        },
    )
    assert policy.get_effective_policy("gaming") == Policy(
        thresholds={"en": {"offensive": 0.7, "spam": 0.8}, "de": {"spam": 0.3}},
        blocked=["plum"],
        allowed=["pear"],
        auto_hide_thresholds={"hate": 0.9, "spam": 0.99},
    )
    assert policy.get_effective_policy("unlisted") == policy.get_effective_policy(None)
    assert Policy.model_validate_json(policy.model_dump_json()) == policy


def test_batch_result_equals_the_results_of_single_posts_and_inputs_are_unchanged(manifest):
    policy = Policy(
        auto_hide_thresholds={"hate": 0.6},
        communities={
            "gaming": {"ignored_categories": ["profanity"], "thresholds": {"es": {"offensive": 0.8}}},
            "news": {"unsupported_language_action": "review", "auto_hide_thresholds": {"spam": 0.5}},
        },
    )
    generator = np.random.default_rng(0)
    scores, uncorrected_scores = generator.random((2, 300, len(CATEGORIES)), np.float32) * 0.7
    scores.flags.writeable = uncorrected_scores.flags.writeable = False
    language_indices = generator.integers(-1, len(manifest.languages), len(scores))
    communities = generator.choice([None, "gaming", "news", "unlisted"], len(scores)).tolist()
    has_blocked_term = generator.random(len(scores)) < 0.1
    result = apply_policy(
        resolve_policy(policy, manifest),
        scores,
        language_indices,
        uncorrected_scores=uncorrected_scores,
        communities=communities,
        has_blocked_term=has_blocked_term,
    )
    assert set(result.actions.tolist()) == set(range(len(ACTIONS)))
    for index, community in enumerate(communities):
        expected = apply_policy(
            resolve_policy(policy.get_effective_policy(community), manifest),
            scores[[index]],
            language_indices[[index]],
            uncorrected_scores=uncorrected_scores[[index]],
            has_blocked_term=has_blocked_term[[index]],
        )
        assert (result.labels[index] == expected.labels[0]).all()
        assert result.actions[index] == expected.actions[0]


def test_apply_policy_accepts_no_posts_and_rejects_a_wrong_shape(manifest):
    policy = resolve_policy(Policy(ignored_categories=["spam"], communities={"news": {}}), manifest)
    assert apply_policy(policy, [], [], communities=[]).labels.shape == (0, len(CATEGORIES))
    with pytest.raises(ValueError, match=r"scores has shape \(5, 2\)"):
        apply_policy(policy, np.zeros((5, 2)), [0] * 5)


def test_classify_applies_the_policy_of_each_community(toy_classifier):
    spam, insult = TRIGGER_WORDS["spam"], TRIGGER_WORDS["offensive"]
    policy = Policy(
        blocked=["weather"],
        communities={
            "market": {"ignored_categories": ["spam"], "blocked": ["tiempo"], "allowed": [insult]},
            "school": {"auto_hide_thresholds": {"spam": 0.9}, "unsupported_language_action": "review"},
        },
    )
    texts = ["", spam, insult, CLEAN_POSTS["en"], CLEAN_POSTS["es"], UNSUPPORTED_POST]
    expected_actions = {
        None: ["allow", "flag", "flag", "flag", "allow", "allow"],
        "market": ["allow", "allow", "allow", "allow", "flag", "allow"],
        "school": ["allow", "hide", "flag", "flag", "allow", "review"],
    }
    classifier = toy_classifier.with_policy(policy)
    for community, expected in expected_actions.items():
        assert [
            ACTIONS[action] for action in classifier.classify(texts, community=community).actions
        ] == expected

    # Enough repeats for several chunks.
    repeat_count = 1200
    communities = [community for community in expected_actions for _ in texts] * repeat_count
    verdicts = classifier.classify(texts * len(expected_actions) * repeat_count, community=communities)
    expected = [action for actions in expected_actions.values() for action in actions] * repeat_count
    assert [ACTIONS[action] for action in verdicts.actions] == expected


@pytest.mark.parametrize(
    ("policy_fields", "message"),
    [
        ({"thresholds": {"fr": {"spam": 0.5}}}, "thresholds names the language 'fr'.* en, it, de, es"),
        ({"thresholds": {"es": {"threat": 0.5}}}, "thresholds.es names the category 'threat'.* spam"),
        ({"ignored_categories": ["threat"]}, "ignored_categories names the category 'threat'"),
        (
            {"communities": {"news": {"auto_hide_thresholds": {"threat": 0.5}}}},
            "'news'.*auto_hide_thresholds",
        ),
    ],
)
def test_unknown_names_raise_unless_they_are_ignored(toy_classifier, policy_fields, message):
    policy = Policy(blocked=["weather"], **policy_fields)
    with pytest.raises(PolicyError, match=message):
        toy_classifier.with_policy(policy)
    with pytest.raises(PolicyError, match=message):
        Classifier(toy_classifier.bundle.directory, policy=policy)
    classifier = toy_classifier.with_policy(policy, ignore_unknown=True)
    assert classifier.policy == policy
    assert classifier.classify([CLEAN_POSTS["en"]], community="news")[0].reason == "term"


def test_policy_json_of_the_previous_release_is_valid(classifier):
    policy = Policy.model_validate_json(
        '{"thresholds":{"de":{"offensive":0.7,"hate":0.6}},"blocked":["free crypto"],"allowed":[]}'
    )
    thresholds = classifier.with_policy(policy).thresholds["de"]
    assert (thresholds["offensive"], thresholds["hate"], policy.blocked) == (0.7, 0.6, ("free crypto",))
