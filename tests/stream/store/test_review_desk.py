"""What the console needs from the store: filters, claims, undo, figures and the policy history."""

import time

import pytest
from support.store_fixture import ADA, BO

from flagpost import Policy
from flagpost_stream.messages.decision import Severity
from flagpost_stream.messages.review import Deletion
from flagpost_stream.store import (
    activity_log,
    claims,
    dashboard,
    items,
    policies,
    queue,
    reviews,
    score_samples,
)
from flagpost_stream.store.errors import ConflictError, NotFoundError
from flagpost_stream.store.queue import QueueFilter

RAID_TEXT = "nobody in this town wants you here so go away"


@pytest.mark.parametrize(
    ("filter_fields", "expected_post_ids"),
    [
        ({}, ["a", "b", "c"]),
        ({"category": "threat"}, ["a"]),
        ({"category": "offensive", "language": "de"}, ["b"]),
        ({"category": "off"}, []),
        ({"community": "chess"}, ["a", "c"]),
        ({"community": "chess", "severity": "low"}, ["c"]),
        ({"search": "trollking"}, ["a", "b"]),
        ({"search": "@TrollKing", "language": "de"}, ["b"]),
    ],
)
def test_entries_and_totals_follow_filter(store, filter_fields, expected_post_ids):
    store.add_item("judged", category="threat", community="chess", author="TrollKing")
    store.record_label("judged", offensive=False)
    store.add_item("b", lang="de", author="TrollKing")
    store.add_item("c", category="spam", community="chess")
    store.add_item("a", category="threat", community="chess", author="@trollking")
    page = store.run_transaction(queue.get_queue_page, QueueFilter(**filter_fields), 10)
    assert [entry.item.post_id for entry in page.entries] == expected_post_ids
    assert sum(page.item_counts.values()) == len(expected_post_ids)
    assert store.run_transaction(queue.list_communities) == ["chess"]


def test_short_search_says_when_it_has_read_only_head_of_queue(store, monkeypatch):
    monkeypatch.setattr(queue, "MAX_SHORT_SEARCH_ITEMS", 2)
    for post_id, category in [("a", None), ("b", None), ("c", "hate"), ("qz", None)]:
        store.add_item(post_id, f"qz {post_id}", category=category)
    page = store.run_transaction(queue.get_queue_page, QueueFilter(search="qz"), 10)
    assert ([entry.item.post_id for entry in page.entries], page.is_count_capped) == (["c", "a", "qz"], True)


def test_filter_is_saved_per_moderator_without_search(store):
    store.run_transaction(queue.save_filter, "ada", QueueFilter(language="de", search="kim"))
    assert store.run_transaction(queue.get_saved_filter, "ada") == QueueFilter(language="de")
    assert store.run_transaction(queue.get_saved_filter, "bo") == QueueFilter()


def test_raid_claim_follows_filter_and_shows_reports_of_every_copy(store):
    for post_id, language in [("a", "de"), ("b", "de"), ("c", "en")]:
        store.add_item(post_id, RAID_TEXT, lang=language, category="hate")
    store.add_report("b", "kim", "doxxing", RAID_TEXT)
    claim = store.claim_item(language="de")
    assert (claim.size, claim.reports) == (2, {store.get_item("b").id: (1, ["doxxing"])})
    store.resolve_claim(claim, "hate")
    assert store.list_open_post_ids() == ["c"]


@pytest.mark.parametrize("excluded_post_id", ["a", "b"])
def test_excluded_variant_stays_excluded_after_undo(store, excluded_post_id):
    store.add_item("a", RAID_TEXT)
    store.add_item("b", f"{RAID_TEXT} not")
    text_hash = store.get_item(excluded_post_id).text_hash
    review_id = store.resolve_claim(store.claim_item(), "offensive", excluded_text_hashes=[text_hash])
    assert store.list_open_post_ids() == [excluded_post_id]
    assert store.claim_item().excluded_text_hashes == set()
    item_id = store.run_transaction(reviews.undo_review, review_id, "ada")
    claim = store.run_transaction(claims.claim_item, ADA, QueueFilter(), item_id, False)
    assert (claim.size, claim.excluded_text_hashes) == (2, {text_hash})


def test_each_tab_keeps_its_claim(store):
    store.add_item("a")
    store.add_item("b")
    for tab_id in ("first", "second"):
        store.run_transaction(claims.claim_item, ADA, QueueFilter(), None, False, tab_id)
    assert store.claim_item(BO) is None


def test_claim_of_unavailable_item_says_why_and_claims_nothing_else(store):
    store.add_item("a")
    store.add_item("b")
    claim = store.claim_item(BO)
    changes = [
        ("taken", "valid", lambda: None),
        ("decided", "decided", lambda: store.record_label("a", hate=True)),
        ("deleted", "removed", lambda: store.apply_events(Deletion(post_id="a"))),
    ]
    for expected_message, expected_status, apply_change in changes:
        apply_change()
        assert store.run_transaction(claims.get_claim_status, claim.token, claim.item.id) == expected_status
        with pytest.raises(ConflictError, match=expected_message):
            store.run_transaction(claims.claim_item, ADA, QueueFilter(), claim.item.id, False)


def test_repeated_resolution_records_one_decision(store):
    store.add_item("a")
    claim = store.claim_item()
    assert store.resolve_claim(claim, "fine", note="satire") == store.resolve_claim(
        claim, "fine", note="satire"
    )
    with pytest.raises(ConflictError):
        store.resolve_claim(claim, "hate")
    assert [(decision.outcome, decision.note) for decision in store.list_decisions()] == [("fine", "satire")]


def test_undo_or_change_that_would_change_nothing_is_refused(store):
    store.add_item("a", author="kim")
    review_id = store.resolve_claim(store.claim_item(), "fine")
    assert store.run_transaction(reviews.get_last_review, "ada").review_id == review_id
    later_id = store.run_transaction(reviews.change_review, review_id, {"hate": True}, store.categories, "bo")
    assert store.run_transaction(reviews.get_last_review, "ada") is None
    with pytest.raises(ConflictError, match="later decision"):
        store.run_transaction(reviews.undo_review, review_id, "ada")
    store.apply_events(Deletion(post_id="a"))
    with pytest.raises(ConflictError, match="edited or deleted"):
        store.run_transaction(reviews.change_review, later_id, {"threat": True}, store.categories, "bo")
    summary = store.run_transaction(reviews.get_last_review, "bo")
    assert (summary.author, summary.is_current) == ("kim", False)
    store.run_transaction(reviews.undo_review, later_id, "bo")
    with pytest.raises(ConflictError, match="already been undone"):
        store.run_transaction(reviews.undo_review, later_id, "bo")


def test_dashboard_gives_volume_and_precision_per_category(store):
    labels_by_post = {
        "a": {"threat": True},
        "b": {"offensive": True},
        "c": {"offensive": True, "threat": False},
    }
    for post_id in "abcdee":
        store.add_item(post_id, category="threat")
    for post_id, category_values in labels_by_post.items():
        store.record_label(post_id, categories=category_values)
    store.record_label("d", hate=True)
    store.record_label("d", offensive=False)
    metrics = store.run_transaction(dashboard.get_timeline, "day", time.time()).cumulative[-1]
    assert (metrics.get_category_volume("threat"), metrics.get_category_reviewed_count("threat")) == (5, 4)
    assert [metrics.get_category_precision(name) for name in ("threat", "offensive", "hate")] == [
        0.5,
        0.75,
        None,
    ]


def test_oldest_queued_time_is_reported_per_severity(store):
    for post_id, category in [("a", "threat"), ("b", "threat"), ("c", None)]:
        store.add_item(post_id, category=category)
    assert store.run_transaction(items.get_oldest_queued_times) == {
        Severity.THREAT: store.get_item("a").queued_at,
        Severity.LOW: store.get_item("c").queued_at,
    }


def test_labelled_scores_have_community_and_uncorrected_scores(store):
    insertion = store.build_insertion("a", community="chess", score=0.75)
    scored_post = insertion.scored_post.model_copy(update={"uncorrected_scores": {"offensive": 0.25}})
    store.apply_events(insertion._replace(scored_post=scored_post))
    store.record_label("a", offensive=False)
    matrix, true_labels = store.run_transaction(score_samples.get_labelled_scores, store.categories, ["en"])
    assert (matrix.scores[0, 0], matrix.uncorrected_scores[0, 0], true_labels[0, 0]) == (0.75, 0.25, 0)
    assert matrix.communities == ["chess"]


def test_policy_history_names_who_changed_what(store):
    first = store.run_transaction(policies.get_or_create_policy, Policy(blocked=["free crypto"]))
    policy = Policy(
        blocked=["cheap pills"],
        auto_hide_thresholds={"threat": 0.95},
        communities={"chess": {"ignored_categories": ["profanity"], "thresholds": {"de": {"hate": 0.6}}}},
    )
    for _ in range(2):
        store.run_transaction(policies.replace_policy, policy, first.number, "ada")
    with pytest.raises(ConflictError):
        store.run_transaction(policies.replace_policy, Policy(), first.number, "bo")
    newest, oldest = store.run_transaction(policies.list_policies, 100, 10)
    assert (newest.actor, oldest.actor) == ("ada", None)
    assert newest.changes == [
        "auto-hide threat from off to 0.95",
        'blocked terms: added "cheap pills", removed "free crypto"',
        "community chess added",
        "community chess: de hate from default to 0.6",
        'community chess: ignored categories: added "profanity"',
    ]
    assert store.run_transaction(activity_log.list_activity, 100, 1)[0].detail == "; ".join(newest.changes)
    assert store.run_transaction(policies.get_policy_version, first.number) == oldest
    with pytest.raises(NotFoundError):
        store.run_transaction(policies.get_policy_version, 99)
