import sqlite3
import time

import pytest

from flagpost_stream.messages.label import Label, Retraction
from flagpost_stream.store import label_log, labels, reviews
from flagpost_stream.store.erasure import erase_posts
from flagpost_stream.store.errors import ConflictError, ErasedError


def retract_label(store, label_id):
    store.run_transaction(labels.retract_label, Retraction(retracts=label_id), "api")


def apply_topic_events(store, *events):
    return store.run_transaction(labels.apply_label_events, events, store.categories, "topic")


def test_retraction_restores_previous_label_and_then_reopens_item(store):
    store.add_item("a")
    first_id, second_id = store.record_label("a", offensive=False), store.record_label("a", hate=True)
    assert [(label.offensive, label.hate) for label in store.list_exported_labels()] == [(True, True)]
    retract_label(store, second_id)
    assert store.get_item("a").status == "fine"
    for _ in range(2):
        retract_label(store, first_id)

    decisions = store.list_decisions()
    assert [decision.outcome for decision in decisions] == ["fine", "hate", "fine", "undone"]
    assert [decision.supersedes for decision in decisions] == [None, *(d.id for d in decisions[:-1])]
    assert (decisions[2].categories, decisions[3].categories) == (decisions[0].categories, {})
    assert (store.list_open_post_ids(), store.list_exported_labels()) == (["a"], [])


def test_duplicate_label_changes_nothing_and_reused_id_is_rejected(store):
    store.record_label("a", id="1", hate=True, text="abuse")
    store.record_label("a", id="2", offensive=False)
    store.record_label("a", id="1", hate=True, text="abuse")
    assert store.list_outcomes() == [("a", "hate"), ("a", "fine")]
    with pytest.raises(ConflictError):
        store.record_label("b", id="1", hate=True)
    with pytest.raises(ConflictError):
        store.record_label("a", id="1", hate=True, categories={"threat": True})


@pytest.mark.parametrize(
    ("category_values", "expected_outcome", "expected_offensive"),
    [
        ({"threat": True}, "offensive", True),
        ({"hate": True, "threat": True}, "hate", True),
        ({"spam": True}, "violation", None),
        ({"spam": True, "offensive": False}, "violation", False),
        ({"spam": True, "insult": True}, "offensive", True),
        ({"not_in_bundle": True}, "violation", None),
        ({"offensive": False}, "fine", False),
    ],
)
def test_outcome_follows_confirmed_categories(store, category_values, expected_outcome, expected_offensive):
    store.add_item("a")
    store.record_label("a", categories=category_values)
    (decision,) = store.list_decisions()
    assert decision.outcome == store.get_item("a").status == expected_outcome
    assert decision.categories.items() >= category_values.items()
    assert decision.categories.get("offensive") is expected_offensive


def test_changed_category_is_new_decision_despite_same_outcome(store):
    for category_values in ({"insult": True}, {"insult": True, "sexual": False}, {"threat": True}):
        store.record_label("a", categories=category_values)
    assert [decision.categories for decision in store.list_decisions()] == [
        {"offensive": True, "insult": True},
        {"offensive": True, "threat": True},
    ]


def test_label_that_denies_implied_offensive_is_rejected(store):
    label = Label(post_id="a", offensive=False, categories={"threat": True})
    assert apply_topic_events(store, label) == {0: "offensive: cannot be false when threat is true"}
    assert store.count_rows("labels") == 0


def test_training_labels_hold_given_and_implied_values(store):
    store.record_label("a", text="first", offensive=False)
    store.record_label("b", text="second", categories={"threat": True})
    training_labels = store.run_transaction(label_log.list_training_labels)
    assert [label.category_values for label in training_labels] == [
        {category.name: False for category in store.categories if category.name != "spam"},
        {"offensive": True, "threat": True},
    ]
    assert len(set(training_labels)) == 2


def test_label_without_text_waits_for_its_post(store):
    store.record_label("a", offensive=True)
    assert store.list_exported_labels() == []
    store.add_item("a", "abuse")
    assert store.list_open_post_ids() == []
    assert [(label.text, label.origin) for label in store.list_exported_labels()] == [("abuse", "flag")]


def test_retraction_that_precedes_its_label_cancels_it(store):
    store.add_item("a")
    apply_topic_events(store, Retraction(retracts="1"), Label(id="1", post_id="a", hate=True))
    assert (store.list_open_post_ids(), store.list_outcomes()) == (["a"], [])


def test_label_for_older_revision_does_not_resolve_edit(store):
    store.add_item("a", "edited", revision=1)
    store.record_label("a", revision=0, offensive=False)
    assert (store.list_open_post_ids(), store.list_exported_labels()) == (["a"], [])


@pytest.mark.parametrize("label_fields", [{"hate": False}, {"categories": {"hate": False, "spam": False}}])
def test_denying_only_other_categories_resolves_nothing(store, label_fields):
    store.add_item("a")
    store.record_label("a", **label_fields)
    assert (store.list_open_post_ids(), store.list_outcomes()) == (["a"], [])
    assert [(label.offensive, label.hate) for label in store.list_exported_labels()] == [(None, False)]


def test_history_shows_status_of_each_review(store):
    store.add_item("a")
    store.add_item("b")
    review_id = store.resolve_claim(store.claim_item(), "fine")
    store.run_transaction(reviews.change_review, review_id, {"hate": True}, store.categories, "bo")
    store.run_transaction(reviews.undo_review, store.resolve_claim(store.claim_item(), "offensive"), "ada")
    history = store.run_transaction(reviews.list_reviews, 100, None, 10)
    assert [(review.post_id, review.judgement, review.status) for review in history] == [
        ("b", "offensive", "undone"),
        ("a", "hate", "effective"),
        ("a", "fine", "changed"),
    ]
    assert history[0].category_values == {"offensive": True, "hate": False}
    assert [review.judgement for review in store.run_transaction(reviews.list_reviews, 100, "bo", 10)] == [
        "hate"
    ]


def test_label_log_rejects_updates(store):
    store.record_label("a", hate=True)
    with pytest.raises(sqlite3.IntegrityError, match="append-only"):
        store.run_transaction(lambda db: db.execute("UPDATE labels SET categories_json = '{}'"))


def test_author_erasure_deletes_items_and_labels_and_blocks_replay(store):
    in_flight_insertion = store.build_insertion("in-flight", author="kim")
    for post_id, author in [("judged", "kim"), ("open", "kim"), ("other", "lee")]:
        store.add_item(post_id, author=author)
    label = Label(id="1", post_id="judged", hate=True, text="words of judged")
    apply_topic_events(store, label)
    store.record_label("never-queued", offensive=True, text="more words", author="kim")

    result = store.run_transaction(erase_posts, None, "kim", "admin")
    store.apply_events(in_flight_insertion, store.build_insertion("judged", author="kim"))
    assert apply_topic_events(store, label) == {}
    assert (result.items, result.labels) == (2, 2)
    assert (store.list_open_post_ids(), store.list_exported_labels()) == (["other"], [])
    with pytest.raises(ErasedError):
        store.record_label("judged", hate=True, text="words of judged")


def test_erasure_does_not_exempt_later_posts_or_edits_from_review(store):
    store.add_item("a", author="kim")
    store.run_transaction(erase_posts, None, "kim", "admin")
    store.add_item("a", author="kim", revision=1, scored_at=time.time() + 1)
    store.add_item("b", author="kim", scored_at=time.time() + 1)
    assert store.list_open_post_ids() == ["a", "b"]
