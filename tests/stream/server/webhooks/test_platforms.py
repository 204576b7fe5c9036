"""Incoming webhooks and actions, between `serve` without Kafka and mocks of Mastodon and Discourse."""

import json
from contextlib import closing

import pytest
from support.harness import FlagpostCommand, limit_file_size, wait_until
from support.mock_platforms import SITE_SECRET, SITE_TOKEN, format_now, sign_content
from support.platform_fixture import CLEAN_TEXT, OFFENSIVE_TEXT, PlatformFixture

from flagpost.io.platforms.mastodon import adapt_record


@pytest.fixture(scope="module")
def platforms(tmp_path_factory):
    with closing(FlagpostCommand(tmp_path_factory.mktemp("platforms"))) as flagpost:
        yield PlatformFixture(flagpost)


def send_status(platforms, text=OFFENSIVE_TEXT, **fields):
    platforms.send_webhook(
        "social", "status.created", status := platforms.mastodon.create_status(text, **fields)
    )
    return status


def send_post(platforms, text=OFFENSIVE_TEXT, site="forum", **fields):
    platforms.send_webhook(site, "post_created", post := platforms.discourse.create_post(text, **fields))
    return post


def get_queued_post(platforms, site, post):
    return platforms.get_item(site, post)["verdict"]["post"]


def read_data_directory(platforms):
    paths = (platforms.server.flagpost.directory / "flagpost-data").glob("flagpost.db*")
    return b"".join(path.read_bytes() for path in paths).decode("latin-1") + platforms.server.process.log


def test_status_is_queued_with_site_community_and_parent(platforms):
    parent = platforms.mastodon.create_status("Good morning", "cy@remote.example")
    status = send_status(platforms, in_reply_to_id=parent["id"])
    post = get_queued_post(platforms, "social", status)
    assert (post["text"], post["site"], post["community"]) == (OFFENSIVE_TEXT, "social", "local")
    assert post["parent_post"] == {"id": parent["id"], "text": "Good morning", "author": "cy@remote.example"}


def test_forum_post_is_queued_with_site_community_and_parent(platforms):
    first_post = send_post(platforms, "Good morning", topic_title="A topic")
    earlier_post = platforms.discourse.create_post(
        "Good evening", topic_id=first_post["topic_id"], post_number=2
    )
    replies = [
        send_post(
            platforms, topic_id=first_post["topic_id"], post_number=3 + index, reply_to_post_number=number
        )
        for index, number in enumerate((None, 2))
    ]
    posts = [get_queued_post(platforms, "forum", reply) for reply in replies]
    assert [(post["site"], post["community"], post["author"]) for post in posts] == [
        ("forum", "general", "bo")
    ] * 2
    assert [(post["parent_post"]["id"], post["parent_post"]["text"]) for post in posts] == [
        (str(first_post["id"]), "A topic\nGood morning"),
        (str(earlier_post["id"]), "Good evening"),
    ]


def test_reply_is_queued_when_its_parent_cannot_be_fetched(platforms):
    platforms.mastodon.queued_responses.append((500, {}))
    assert "parent_post" not in get_queued_post(
        platforms, "social", send_status(platforms, in_reply_to_id="5")
    )


@pytest.mark.parametrize("site", ["social", "forum", "unknown"])
@pytest.mark.parametrize("signature", [None, "", "sha256=00", sign_content(b"{}"), "sha256=è"])
def test_webhook_with_bad_signature_is_refused(platforms, site, signature):
    mock = platforms.mastodon if site == "social" else platforms.discourse
    post = mock.create_status(OFFENSIVE_TEXT) if site == "social" else mock.create_post(OFFENSIVE_TEXT)
    request = mock.build_webhook("status.created" if site == "social" else "post_created", post)
    name = next(name for name in request["headers"] if "Signature" in name)
    del request["headers"][name]
    if signature is not None:
        request["headers"][name] = signature.encode("latin-1")
    # An admin's token does not replace the signature.
    assert platforms.admin.post(f"/v1/webhooks/{site}", **request).status_code == 401
    assert platforms.get_history(site, post) is None


@pytest.mark.parametrize(
    ("site", "event", "content", "expected_status"),
    [
        ("social", "", b"payload=1", 400),
        ("social", "", b"[]", 422),
        ("social", "", b'{"text": "from a template"}', 422),
        ("social", "", b'{"event": "status.created", "object": {"id": "1"}}', 422),
        ("social", "", b'{"event": "status.created", "object": {"id": "", "content": "a"}}', 422),
        ("social", "", b'{"event": "account.created", "object": {}}', 200),
        ("forum", "ping", b'{"ping": "OK"}', 200),
        ("forum", "user_created", b'{"user": {}}', 200),
        ("forum", "post_created", b'{"post": {"id": 1}}', 422),
        ("forum", "post_created", b'{"post": 1}', 422),
        ("forum", "reviewable_created", b'{"reviewable": {"type": "ReviewableUser"}}', 200),
    ],
)
def test_signed_body_is_refused_only_if_malformed(platforms, site, event, content, expected_status):
    headers = dict.fromkeys(("X-Hub-Signature", "X-Discourse-Event-Signature"), sign_content(content))
    response = platforms.anonymous_client.post(
        f"/v1/webhooks/{site}", content=content, headers=headers | {"X-Discourse-Event": event}
    )
    assert response.status_code == expected_status


def test_post_over_text_limit_is_truncated_and_scored(platforms):
    assert platforms.get_item("forum", send_post(platforms, f"{OFFENSIVE_TEXT} {'é ' * 30_000}"))


def test_private_messages_are_not_stored(platforms):
    text = f"{OFFENSIVE_TEXT} Zebedee"
    statuses = [send_status(platforms, text, visibility=name) for name in ("direct", "private")]
    whisper = send_post(platforms, text, post_type=4, post_number=2)
    posts = [whisper, send_post(platforms, text, topic_archetype="private_message")]
    replies = [
        ("social", send_status(platforms, in_reply_to_id=statuses[1]["id"])),
        ("forum", send_post(platforms, topic_id=whisper["topic_id"], post_number=3, reply_to_post_number=2)),
    ]
    assert not any(platforms.get_history("social", status) for status in statuses)
    assert not any(platforms.get_history("forum", post) for post in posts)
    assert all(platforms.get_item(*reply) for reply in replies)
    assert "Zebedee" not in read_data_directory(platforms)


def test_reported_direct_message_is_queued_once_and_follows_edits(platforms):
    status = send_status(platforms, CLEAN_TEXT, visibility="direct")
    for _ in range(2):
        platforms.send_webhook(
            "social", "report.created", platforms.mastodon.build_report([status], "Creepy")
        )
    item = platforms.get_item("social", status)
    assert (item["origin"], item["report_count"], item["report_reasons"]) == ("report", 1, ["Creepy"])
    platforms.send_webhook(
        "social", "status.updated", status | {"content": "Sorry", "edited_at": format_now()}
    )
    assert get_queued_post(platforms, "social", status)["text"] == "Sorry"


def test_flagged_personal_message_is_queued_with_its_author(platforms):
    post = send_post(platforms, CLEAN_TEXT, topic_archetype="private_message")
    platforms.send_webhook("forum", "reviewable_created", platforms.discourse.build_reviewable(post))
    item = platforms.get_item("forum", post)
    assert (item["report_count"], item["verdict"]["post"]["author"]) == (1, "bo")


def test_flag_on_judged_first_post_does_not_reopen_it(platforms):
    post = send_post(platforms, topic_title="A topic")
    platforms.judge_post("forum", post, offensive=False)
    platforms.send_webhook("forum", "reviewable_created", platforms.discourse.build_reviewable(post))
    assert platforms.get_item("forum", post)["status"] == "fine"


def test_status_from_stream_and_webhook_is_one_item(platforms):
    status = send_status(platforms)
    platforms.judge_post("social", status, offensive=False)
    (post,) = adapt_record({"stream": ["public"], "event": "update", "payload": json.dumps(status)})
    platforms.server.send_posts(post | {"site": "social"})
    platforms.send_webhook("social", "status.created", status)
    flags = [flag for flag in platforms.server.read_feed("flags") if flag["post"]["id"] == status["id"]]
    assert (len(flags), platforms.get_item("social", status)["status"]) == (1, "fine")


def test_forum_edit_deletion_and_recovery_reach_the_queue(platforms):
    post = send_post(platforms, CLEAN_TEXT)
    original_post = dict(post)
    platforms.discourse.edit_post(post, OFFENSIVE_TEXT)
    platforms.send_webhook("forum", "post_edited", post)
    platforms.send_webhook("forum", "post_created", original_post)
    assert get_queued_post(platforms, "forum", post)["text"] == OFFENSIVE_TEXT
    for _ in range(2):
        platforms.send_webhook("forum", "post_destroyed", post | {"deleted_at": format_now()})
        assert platforms.get_item("forum", post) is None
        platforms.send_webhook("forum", "post_recovered", post)
        assert platforms.get_item("forum", post)["status"] == "open"


def test_mastodon_report_is_not_forwarded_not_ingested_and_resolved_by_undo(platforms):
    status = send_status(platforms, acct="cy@remote.example")
    label_id = platforms.judge_post("social", status, offensive=True)
    (report,) = platforms.mastodon.find_reports(status)
    assert (report["statuses"], report["forwarded"]) == ([status], False)
    platforms.undo_label(label_id)
    assert report["action_taken"]
    platforms.send_webhook("social", "report.created", report)
    assert platforms.get_item("social", status)["report_count"] == 0


def test_mastodon_edit_neither_resolves_nor_repeats_the_report(platforms):
    status = send_status(platforms)
    platforms.judge_post("social", status, offensive=True)
    platforms.send_webhook("social", "status.updated", status | {"content": f"{OFFENSIVE_TEXT} too"})
    assert platforms.get_history("social", status)["decisions"][-1]["cause"] == "text_changed"
    platforms.judge_post("social", status, offensive=True)
    assert [report["action_taken"] for report in platforms.mastodon.find_reports(status)] == [False]


def test_status_that_the_token_cannot_see_is_reported_by_its_author(platforms):
    status = send_status(platforms)
    del platforms.mastodon.statuses[status["id"]]
    platforms.judge_post("social", status, offensive=True)
    assert [report["statuses"] for report in platforms.mastodon.find_reports(status)] == [[]]


def test_action_whose_response_is_lost_is_taken_once_and_can_be_undone(platforms):
    status, post = send_status(platforms), send_post(platforms)
    platforms.mastodon.lost_response_paths.add("/api/v1/reports")
    platforms.discourse.lost_response_paths.add("/post_actions.json")
    label_ids = [
        platforms.judge_post(*target, offensive=True) for target in (("social", status), ("forum", post))
    ]
    (report,) = platforms.mastodon.find_reports(status)
    assert post["hidden"]
    for label_id in label_ids:
        platforms.undo_label(label_id)
    assert (report["action_taken"], post["hidden"]) == (True, False)


def test_refused_reversal_is_counted_and_delays_no_later_action(platforms, monkeypatch):
    monkeypatch.setattr(platforms.mastodon, "may_manage_reports", False)
    rejected_count = platforms.get_metrics("flagpost_webhook_rejected_total")["social"]
    platforms.undo_label(platforms.judge_post("social", send_status(platforms), offensive=True))
    assert platforms.get_metrics("flagpost_webhook_rejected_total")["social"] == rejected_count + 1
    assert "admin:write:reports" in platforms.admin.get("/dashboard").text
    platforms.judge_post("social", status := send_status(platforms), offensive=True)
    assert platforms.mastodon.find_reports(status)


def test_forum_post_is_hidden_unhidden_and_hidden_again(platforms):
    post = send_post(platforms)
    label_id = platforms.judge_post("forum", post, offensive=True)
    assert post["hidden"]
    platforms.undo_label(label_id)
    assert not post["hidden"]
    reviewable = platforms.discourse.build_reviewable(post, platforms.discourse.OWN_USER_ID)
    platforms.send_webhook("forum", "reviewable_created", reviewable)
    assert platforms.get_item("forum", post)["report_count"] == 0
    platforms.judge_post("forum", post, offensive=True)
    assert post["hidden"]
    platforms.judge_post("forum", post, offensive=False)
    assert not post["hidden"]


def test_post_that_its_author_unhides_by_editing_is_hidden_again(platforms):
    post = send_post(platforms)
    platforms.judge_post("forum", post, offensive=True)
    platforms.discourse.edit_post(post, CLEAN_TEXT)
    platforms.send_webhook("forum", "post_edited", post)
    platforms.wait_until_delivered()
    assert (post["hidden"], platforms.get_item("forum", post)["status"]) == (True, "open")


def test_forum_staff_are_not_overruled(platforms):
    hidden_post, unhidden_post = send_post(platforms, hidden=True), send_post(platforms)
    platforms.undo_label(platforms.judge_post("forum", hidden_post, offensive=True))
    platforms.judge_post("forum", unhidden_post, offensive=True)
    unhidden_post["hidden"] = False
    platforms.discourse.edit_post(unhidden_post, CLEAN_TEXT)
    platforms.send_webhook("forum", "post_edited", unhidden_post)
    platforms.wait_until_delivered()
    assert (hidden_post["hidden"], unhidden_post["hidden"]) == (True, False)


def test_each_category_has_its_own_action_and_none_by_default(platforms):
    spam_post, other_post, passive_post = (
        send_post(platforms),
        send_post(platforms),
        send_post(platforms, site="passive"),
    )
    label_id = platforms.judge_post("forum", spam_post, spam=True)
    platforms.judge_post("forum", other_post, self_harm=True)
    platforms.judge_post("passive", passive_post, offensive=True)
    flags = platforms.discourse.flags
    assert [(post["id"] in flags, post["hidden"]) for post in (spam_post, other_post, passive_post)] == [
        (True, False),
        (False, False),
        (False, False),
    ]
    platforms.undo_label(label_id)
    assert spam_post["id"] not in flags


def test_action_is_repeated_until_the_forum_accepts_the_key(platforms):
    post = send_post(platforms)
    platforms.discourse.queued_responses += [(403, {}), (403, {})]
    platforms.judge_post("forum", post, offensive=True)
    assert post["hidden"]


def test_report_is_repeated_until_the_token_has_its_scopes(platforms):
    status = send_status(platforms)
    platforms.mastodon.queued_responses += [(403, {}), (403, {})]
    platforms.judge_post("social", status, offensive=True)
    assert [report["statuses"] for report in platforms.mastodon.find_reports(status)] == [[status]]


def test_post_id_cannot_select_another_endpoint(platforms):
    request_count = len(platforms.discourse.requests)
    platforms.send_label_event(
        {"post_id": "../admin/users", "site": "forum", "offensive": True, "text": "Hi"}
    )
    assert len(platforms.discourse.requests) == request_count


def test_receiver_gets_flag_then_decision_although_another_is_dead(platforms):
    post = send_post(platforms, site="passive")
    platforms.judge_post("passive", post, offensive=True)
    flag, decision = platforms.receiver.events[-2:]
    assert (flag["type"], flag["data"]["post"]["id"]) == ("flag", str(post["id"]))
    assert (decision["type"], decision["data"]) == ("decision", platforms.server.read_feed("decisions")[-1])
    wait_until(lambda: platforms.get_metrics("flagpost_webhook_failures")["webhook 2 (127.0.0.1)"])
    assert "Connection refused" in platforms.admin.get("/dashboard").text


def test_credentials_are_not_stored_or_shown(platforms):
    pages = platforms.admin.get("/dashboard").text + platforms.admin.get("/metrics").text
    text = pages + read_data_directory(platforms)
    assert not any(secret in text for secret in ("path-credential", SITE_SECRET, SITE_TOKEN))


def test_webhook_is_not_acknowledged_while_the_store_cannot_be_written(platforms):
    status, popen = platforms.mastodon.create_status(OFFENSIVE_TEXT), platforms.server.process.popen
    limit_file_size(popen, 1)
    try:
        request = platforms.mastodon.build_webhook("status.created", status)
        assert platforms.anonymous_client.post("/v1/webhooks/social", **request).status_code >= 500
    finally:
        limit_file_size(popen, -1)
    platforms.send_webhook("social", "status.created", status)
    assert platforms.get_item("social", status)
