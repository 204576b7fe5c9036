"""A judgement covers exactly the text that its moderator saw."""

import pytest
from pydantic import ValidationError
from support.store_fixture import BO

from flagpost_stream.messages.label import Label, Retraction
from flagpost_stream.messages.message import hash_text
from flagpost_stream.messages.review import Deletion
from flagpost_stream.store import decisions, history, intake, items, label_log, labels, reviews
from flagpost_stream.store.errors import ConflictError, NotFoundError

HARMLESS, HATEFUL = "what a lovely day", "they are all vermin"


def judge_next_item(store, choice, **options):
    return store.resolve_claim(store.claim_item(), choice, **options)


def list_decision_details(store):
    texts = {hash_text(text): text for text in (HARMLESS, HATEFUL)}
    return [
        (decision.outcome, texts.get(decision.text_sha256), decision.cause)
        for decision in store.list_decisions()
    ]


def test_undo_after_unnumbered_edit_reopens_new_text(store):
    store.add_item("a", HARMLESS)
    judge_next_item(store, "fine")
    store.add_item("a", HATEFUL)
    store.run_transaction(reviews.undo_review, judge_next_item(store, "hate"), "ada")
    assert store.get_item("a").status == "open"
    assert list_decision_details(store) == [
        ("fine", HARMLESS, None),
        ("undone", HARMLESS, "text_changed"),
        ("hate", HATEFUL, None),
        ("undone", HATEFUL, None),
    ]


@pytest.mark.parametrize("revision", [0, 1])
def test_undo_and_change_of_old_text_do_not_reach_new_text(store, revision):
    store.add_item("a", HARMLESS)
    review_id = judge_next_item(store, "offensive")
    store.add_item("a", HATEFUL, revision=revision)
    judge_next_item(store, "hate")
    expected_decisions = store.list_decisions()
    with pytest.raises(ConflictError, match="edited or deleted"):
        store.run_transaction(reviews.change_review, review_id, {"offensive": False}, store.categories, "ada")
    assert store.run_transaction(reviews.undo_review, review_id, "ada") is None
    store.record_label("a", revision=0, offensive=False, text=HARMLESS)
    assert (store.get_item("a").status, store.list_decisions()) == ("hate", expected_decisions)


def test_label_with_other_text_does_not_resolve_later_post(store):
    store.record_label("w2", offensive=False, text=HARMLESS)
    store.add_item("w2", HATEFUL)
    assert store.list_open_post_ids() == ["w2"]
    assert [label.text for label in store.list_exported_labels()] == [HARMLESS]
    assert [label.text for label in store.run_transaction(label_log.list_training_labels)] == [HARMLESS]
    assert list_decision_details(store)[-1] == ("undone", HARMLESS, "text_changed")


def test_request_that_names_replaced_text_by_hash_is_refused(store):
    store.add_item("a", HATEFUL)
    label = Label(post_id="a", offensive=False, text_sha256=hash_text(HARMLESS))
    with pytest.raises(ConflictError, match="another text"):
        store.run_transaction(labels.submit_label_event, label, store.categories, "api")
    with pytest.raises(ValidationError, match="not the SHA-256 of text"):
        Label(post_id="a", offensive=False, text=HATEFUL, text_sha256=hash_text(HARMLESS))


def test_report_of_new_text_reopens_judged_item(store):
    store.add_report("a", text=HARMLESS)
    judge_next_item(store, "fine")
    item = store.add_report("a", text=HATEFUL)
    assert (item.status, item.text) == ("open", HATEFUL)


@pytest.mark.parametrize("revision", [0, 1])
def test_edit_keeps_reports(store, revision):
    for reporter in ("kim", "lee", "max"):
        store.add_report("a", reporter, "rude", HARMLESS)
    store.add_item("a", f"{HARMLESS}.", origin="edit", revision=revision)
    claim = store.claim_item(origin="report")
    assert (claim.item.text, claim.report_count, claim.report_reasons) == (f"{HARMLESS}.", 3, ["rude"])
    assert store.run_transaction(intake.report_stored_post, "a", None, "kim", None).text == f"{HARMLESS}."
    assert store.claim_item().report_count == 3


def test_claim_is_refused_after_unnumbered_edit_to_clean_text(store):
    store.add_item("a", HATEFUL)
    claim = store.claim_item()
    assert store.run_transaction(intake.find_known_posts, [{"id": "a"}, {"id": "a", "site": "b"}]) == [
        True,
        False,
    ]
    store.add_item("a", HARMLESS, origin="edit")
    with pytest.raises(ConflictError, match="edited or deleted"):
        store.resolve_claim(claim, "offensive")
    assert store.list_decisions() == []


@pytest.mark.parametrize("origin", ["edit", "audit"])
def test_stale_revision_after_clean_edit_is_not_queued(store, origin):
    store.apply_events(store.build_insertion("a", HARMLESS, origin, revision=1), audits_per_hour=0)
    store.add_item("a", HATEFUL)
    assert store.count_open_items() == 0
    store.add_item("a", HATEFUL, revision=2)
    assert store.list_open_post_ids() == ["a"]


def test_sites_keep_same_id_apart(store):
    for site in ("forum", "blog", None):
        store.add_item("42", f"text on {site}", site=site)
    store.record_label("42", site="blog", hate=True)
    store.apply_events(Deletion(post_id="42", site="forum"), Deletion(post_id="43", site="forum"))
    store.add_item("43", site="blog")
    assert [(decision.site, decision.outcome) for decision in store.list_decisions()] == [
        ("blog", "hate"),
        ("forum", "withdrawn"),
    ]
    assert store.list_open_post_ids() == ["42", "43"]


def test_edit_back_to_text_judged_fine_does_not_unhide_post(store):
    store.add_item("a", HARMLESS)
    judge_next_item(store, "fine")
    store.add_item("a", HATEFUL)
    judge_next_item(store, "hate")
    store.add_item("a", HARMLESS, origin="edit")
    assert (store.list_open_post_ids(), list_decision_details(store)[-1]) == (
        ["a"],
        ("undone", HATEFUL, "text_changed"),
    )
    store.add_item("a", HATEFUL)
    assert (store.list_open_post_ids(), list_decision_details(store)[-1]) == ([], ("hate", HATEFUL, None))


def test_numbered_deletion_allows_post_to_be_created_again(store):
    deletion = Deletion(post_id="a", revision=2)
    store.add_item("a", HARMLESS, revision=1)
    store.apply_events(deletion)
    store.add_item("a", HARMLESS, revision=1)
    assert store.count_open_items() == 0
    store.add_item("a", HATEFUL, revision=3)
    store.apply_events(deletion)
    assert store.list_open_post_ids() == ["a"]


def test_deleted_account_withdraws_its_posts_on_its_site(store):
    for post_id, author, site in [("a", "kim", None), ("b", "kim", "blog"), ("c", "lee", None)]:
        store.add_item(post_id, author=author, site=site)
    store.apply_events(Deletion(post_id="kim", author="kim"))
    assert (store.list_open_post_ids(), store.list_outcomes()) == (["b", "c"], [("a", "withdrawn")])


def test_feeds_filter_by_post_and_site(store):
    for post_id, site in [("a", None), ("a", "blog"), ("b", "blog")]:
        store.add_item(post_id, site=site, action="hide")
    for list_rows in (items.list_flagged_items, decisions.list_decisions):
        for filters, expected_ids in [(("a", None), [1, 2]), ((None, "blog"), [2, 3]), (("a", "blog"), [2])]:
            assert [row.id for row in store.run_transaction(list_rows, 0, 10, *filters)] == expected_ids


def test_discard_restores_labels_that_moderator_undid(store):
    for index in range(9):
        store.add_item(str(index))
    review_ids = [store.resolve_claim(store.claim_item(BO), "hate", BO) for _ in range(9)]
    for review_id in review_ids:
        store.run_transaction(reviews.undo_review, review_id, "ada")
    judge_next_item(store, "fine")
    assert {review.undone_by for review in store.run_transaction(reviews.list_reviews, 100, "bo", 10)} == {
        "ada"
    }

    assert store.run_transaction(labels.discard_labels, "ada", "admin") == 1
    assert store.list_outcomes()[-9:] == [(str(index), "hate") for index in range(9)]
    assert (store.count_open_items(), len(store.run_transaction(label_log.list_training_labels))) == (0, 9)


@pytest.mark.parametrize("is_judged", [False, True])
def test_repeated_denial_is_one_training_label(store, is_judged):
    store.add_item("a")
    if is_judged:
        store.record_label("a", offensive=False)
    for _ in range(3):
        store.record_label("a", hate=False)
    assert len(store.run_transaction(label_log.list_training_labels)) == 1


@pytest.mark.parametrize(
    ("fields", "expected_note"),
    [({"note": "n"}, "n"), ({"reason": "r"}, "r"), ({"note": "n", "reason": "r"}, "n\nr")],
)
def test_note_or_reason_of_label_is_kept(store, fields, expected_note):
    store.add_item("a", author="kim", community="chess")
    store.record_label("a", hate=True, **fields)
    (decision,) = store.list_decisions()
    assert (decision.note, decision.author, decision.community) == (expected_note, "kim", "chess")
    assert store.list_exported_labels()[0].note == expected_note
    assert store.run_transaction(label_log.list_training_labels)[0].community == "chess"


def test_automatic_decision_is_queued_reversible_and_no_label(store):
    store.add_item("a", category="threat", action="hide")
    assert store.list_open_post_ids(origin="automatic") == ["a"]
    assert store.list_exported_labels() == []
    store.run_transaction(reviews.undo_review, judge_next_item(store, "fine"), "ada")
    judge_next_item(store, "threat")
    assert [(d.outcome, d.is_automatic, d.moderator) for d in store.list_decisions()] == [
        ("offensive", True, None),
        ("fine", False, "ada"),
        ("offensive", True, None),
        ("offensive", False, "ada"),
    ]


def test_automatic_decision_never_overrides_person(store):
    store.record_label("a", offensive=False, text=HATEFUL)
    store.add_item("a", HATEFUL, action="hide")
    assert store.list_outcomes() == [("a", "fine")]


def test_automatic_decision_outlives_expiry_and_keeps_its_text(store):
    store.add_item("a", HATEFUL, action="hide")
    store.apply_retention(8)
    store.apply_retention(60)
    item = store.get_item("a")
    assert (item.status, item.text, store.list_outcomes()) == ("expired", HATEFUL, [("a", "offensive")])
    store.apply_retention(366)
    assert (store.get_item("a"), store.list_outcomes()) == (None, [])


def test_rescore_queues_new_flags_and_updates_only_open_items(store):
    for post_id in ("judged", "raised", "cleared"):
        store.add_item(post_id, parent_post={"text": "context"})
    judge_next_item(store, "fine")
    stale_insertion = store.build_insertion("edited", HATEFUL)
    store.add_item("edited", HARMLESS)
    expected_decisions, claim = store.list_decisions(), store.claim_item()
    insertions = [
        *(
            store.build_insertion(post_id, category="threat", score=0.99)
            for post_id in ("judged", "raised", "new")
        ),
        *(store.build_insertion(post_id, origin="edit", score=0.1) for post_id in ("cleared", "clean")),
        stale_insertion,
    ]

    result = store.run_transaction(intake.apply_rescored_posts, insertions)
    assert (result.new_flags, result.updated_count) == ([insertions[2]], 2)
    assert store.run_transaction(intake.apply_rescored_posts, insertions).new_flags == []
    assert store.list_open_post_ids() == ["raised", "new", "cleared", "edited"]
    assert (store.list_decisions(), store.get_item("edited").text) == (expected_decisions, HARMLESS)
    scored_post = store.get_item("raised").parse_scored_post()
    assert (scored_post["scores"]["offensive"], scored_post["post"]["parent_post"]) == (
        0.99,
        {"text": "context"},
    )
    assert store.get_item("cleared").origin == "rescore"
    store.resolve_claim(claim, "threat")


def test_post_history_lists_verdict_reports_labels_and_decisions(store):
    store.add_item("a", HARMLESS, site="forum")
    label_id = store.record_label("a", site="forum", offensive=False, note="satire")
    store.run_transaction(labels.retract_label, Retraction(retracts=label_id), "bo")
    store.add_report("a", "kim", "rude", HATEFUL, site="forum")
    post = store.run_transaction(history.get_post_history, "a", "forum")
    assert (post.item.verdict.post["text"], post.item.report_reasons) == (HATEFUL, ["rude"])
    assert [(label.text, label.note, label.undone_by) for label in post.labels] == [
        (HARMLESS, "satire", "bo")
    ]
    assert [decision.outcome for decision in post.decisions] == ["fine", "undone"]
    with pytest.raises(NotFoundError):
        store.run_transaction(history.get_post_history, "a")


def test_claim_shows_earlier_judgements_of_same_author_on_same_site(store):
    for post_id, site in [("hate", None), ("undone", None), ("elsewhere", "blog")]:
        store.add_item(post_id, author="kim", site=site)
        store.record_label(post_id, id=post_id, site=site, hate=True)
    store.run_transaction(labels.retract_label, Retraction(retracts="undone"), "api")
    store.apply_events(Deletion(post_id="hate"))
    store.add_item("current", author="kim", category="threat")
    author_history = store.claim_item().author_history
    assert author_history.outcome_counts == {"hate": 1}
    assert [entry.text for entry in author_history.decisions] == ["words of hate"]
