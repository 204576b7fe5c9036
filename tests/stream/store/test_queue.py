import pytest
from support.store_fixture import ADA, BO

from flagpost_stream.messages.review import Deletion
from flagpost_stream.store import claims, items, reviews
from flagpost_stream.store.errors import ConflictError

RAID_TEXT = "nobody in this town wants you here so go away"


def test_queue_is_ordered_by_severity_and_then_age(store):
    store.add_item("sample", origin="audit")
    store.add_item("mild")
    store.add_item("confident", score=0.95)
    store.add_item("mild-later")
    store.add_item("hate", category="hate")
    assert store.list_open_post_ids() == ["hate", "confident", "mild", "mild-later", "sample"]
    assert store.claim_item(prefer_audit=True).item.post_id == "sample"


def test_threats_precede_hate_and_other_categories_get_default_severity(store):
    for category in ("spam", "profanity", "hate", "threat"):
        store.add_item(category, category=category)
    store.add_item("insult", category="insult", score=0.95)
    insertion = store.build_insertion("both")
    scored_post = insertion.scored_post.model_copy(update={"labels": ("offensive", "hate", "threat")})
    store.apply_events(insertion._replace(scored_post=scored_post))

    assert store.list_open_post_ids() == ["threat", "both", "hate", "insult", "spam", "profanity"]
    assert store.list_open_post_ids(severity="threat") == ["threat", "both"]
    item_counts = store.run_transaction(items.count_open_items)
    assert [(severity.name.lower(), count) for severity, count in item_counts.items()] == [
        ("threat", 2),
        ("hate", 1),
        ("high", 1),
        ("low", 2),
        ("audit", 0),
    ]


def test_filters_and_search_narrow_queue(store):
    store.add_item("a", "GRÜSSE an alle", lang="de", author="kim")
    store.add_item("b", "100% wrong", category="hate")
    store.add_item("c", "vete", lang="es")
    assert store.list_open_post_ids(search="grüße") == store.list_open_post_ids(search="kim") == ["a"]
    assert store.list_open_post_ids(language="de") == ["a"]
    assert store.list_open_post_ids(language="es") == ["c"]
    assert store.list_open_post_ids(search="%") == store.list_open_post_ids(severity="hate") == ["b"]
    assert store.list_open_post_ids(search="' OR 1 --") == store.list_open_post_ids(origin="report") == []


def test_replayed_flag_changes_nothing(store):
    store.add_item("a")
    store.resolve_claim(store.claim_item(), "fine")
    expected_item = store.get_item("a")
    store.add_item("a")
    assert store.get_item("a") == expected_item
    assert (store.count_open_items(), store.list_outcomes()) == (0, [("a", "fine")])


def test_edit_replaces_and_reopens_item_and_older_revision_does_not(store):
    store.add_item("a", "first")
    store.resolve_claim(store.claim_item(), "offensive")
    store.add_item("a", "second", origin="edit", revision=1)
    store.add_item("a", "first")
    store.add_item("never-queued", origin="edit", revision=1)
    assert (store.list_open_post_ids(), store.get_item("a").text) == (["a"], "second")
    store.resolve_claim(store.claim_item(), "fine")
    first_decision, second_decision = store.list_decisions()
    assert (second_decision.revision, second_decision.supersedes) == (1, first_decision.id)


def test_new_text_under_same_revision_reopens_item(store):
    first_insertion = store.build_insertion("a", "first")
    store.apply_events(first_insertion)
    store.resolve_claim(store.claim_item(), "fine")
    store.apply_events(store.build_insertion("a", "second"), first_insertion)
    assert (store.list_open_post_ids(), store.get_item("a").text) == (["a"], "second")


def test_edit_does_not_lower_queue_position(store):
    store.add_item("a", category="hate")
    store.add_item("b", category="hate")
    store.add_item("a", origin="edit", revision=1)
    assert store.list_open_post_ids() == ["a", "b"]


def test_deletion_withdraws_item_permanently(store):
    store.add_item("a")
    store.apply_events(Deletion(post_id="a"), Deletion(post_id="a"), Deletion(post_id="out-of-order"))
    store.add_item("a")
    store.add_item("out-of-order")
    assert (store.count_open_items(), store.list_outcomes()) == (0, [("a", "withdrawn")])


def test_deletion_of_judged_post_keeps_decision_and_label(store):
    store.add_item("a", "abuse")
    store.resolve_claim(store.claim_item(), "hate")
    store.apply_events(Deletion(post_id="a"))
    assert store.get_item("a") is None
    assert store.list_outcomes() == [("a", "hate")]
    assert [label.text for label in store.list_exported_labels()] == ["abuse"]


def test_two_sessions_never_claim_same_item(store):
    store.add_item("a")
    store.add_item("b")
    assert store.claim_item(ADA).item.post_id == "a"
    assert store.claim_item(BO).item.post_id == "b"
    assert store.claim_item(ADA._replace(session_hash=b"another session of the same token")) is None
    assert store.claim_item(ADA).item.post_id == "a"


def test_expired_claim_cannot_be_resolved_after_reassignment(store, monkeypatch):
    store.add_item("a")
    with monkeypatch.context() as patch:
        patch.setattr(claims, "CLAIM_SECONDS", -1)
        expired_claim = store.claim_item(ADA)
    assert store.claim_item(BO).item.post_id == "a"
    with pytest.raises(ConflictError):
        store.resolve_claim(expired_claim, "fine")


def test_claim_cannot_be_resolved_after_edit(store):
    store.add_item("a", "mild")
    claim = store.claim_item()
    store.add_item("a", "far worse", revision=1)
    with pytest.raises(ConflictError):
        store.resolve_claim(claim, "fine")
    assert store.list_open_post_ids() == ["a"]


def test_skipped_item_is_available_to_other_moderators_only(store):
    store.add_item("a")
    store.run_transaction(claims.skip_claim, ADA, store.claim_item(ADA).token)
    assert store.claim_item(ADA) is None
    assert store.claim_item(BO).item.post_id == "a"


def test_review_resolves_only_claimed_and_included_raid_items(store):
    for post_id, text in enumerate([RAID_TEXT, RAID_TEXT.upper(), f"hey {RAID_TEXT}", f"{RAID_TEXT} not"], 1):
        store.add_item(str(post_id), text)
    store.add_item("unrelated", "nobody in this town can fix a bicycle properly")
    claim = store.claim_item()
    store.add_item("late", RAID_TEXT)
    assert [[item.post_id for item in variant] for variant in claim.variants] == [["1", "2"], ["3"], ["4"]]

    review_id = store.resolve_claim(claim, "offensive", excluded_text_hashes=[store.get_item("4").text_hash])
    assert sorted(store.list_outcomes()) == [(post_id, "offensive") for post_id in "123"]
    assert {label.review for label in store.list_exported_labels()} == {review_id}
    assert store.count_open_items() == 3
    store.run_transaction(reviews.undo_review, review_id, "ada")
    assert store.count_open_items() == 6


def test_report_raises_severity_but_does_not_reopen_judged_item(store):
    store.add_item("flag")
    for _ in range(2):
        store.add_report("reported", "kim", "rude")
    claim = store.claim_item()
    assert (claim.item.post_id, claim.report_count, claim.report_reasons) == ("reported", 1, ["rude"])
    store.resolve_claim(claim, "fine")
    assert store.add_report("reported", "lee").status == "fine"
    assert store.list_open_post_ids() == ["flag"]


def test_excess_over_queue_limit_expires_least_severe_and_oldest_first(store):
    store.add_item("sample", origin="audit")
    store.add_item("hate", category="hate")
    for post_id in ("mild-1", "mild-2", "mild-3"):
        store.add_item(post_id)
    store.apply_retention(queue_limit=2)
    store.add_item("mild-1")
    assert store.list_open_post_ids() == ["hate", "mild-3", "sample"]
    assert store.list_outcomes() == [("mild-1", "expired"), ("mild-2", "expired")]


def test_threats_expire_last(store):
    for category in ("threat", "hate", "insult"):
        store.add_item(category, category=category)
    store.apply_retention(queue_limit=1)
    assert store.list_open_post_ids() == ["threat"]


def test_retention_expires_items_and_then_deletes_posts_and_labels(store):
    store.add_item("judged")
    store.resolve_claim(store.claim_item(), "hate")
    store.add_item("ignored")
    store.apply_retention(6)
    assert store.list_open_post_ids() == ["ignored"]
    store.apply_retention(8)
    assert store.get_item("ignored").status == "expired"
    store.apply_retention(31)
    assert (store.get_item("judged"), store.get_item("ignored")) == (None, None)
    assert store.list_outcomes() == [("judged", "hate")]
    assert len(store.list_exported_labels()) == 1
    store.apply_retention(366)
    assert store.list_exported_labels() == store.list_decisions() == []


def test_retention_keeps_decisions_that_kafka_has_not_acknowledged(store):
    store.record_label("a", hate=True)
    store.apply_retention(31, kafka="localhost:9092")
    assert store.list_outcomes() == [("a", "hate")]
