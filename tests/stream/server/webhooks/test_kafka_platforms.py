"""From a signed webhook, through Kafka, a worker and a moderator in the console, to the platform."""

import uuid
from contextlib import closing

import pytest
from support.harness import FlagpostCommand, wait_until
from support.platform_fixture import OFFENSIVE_TEXT, PlatformFixture


@pytest.fixture(scope="module")
def platforms(broker, tmp_path_factory):
    settings = {"kafka": broker, "topic_prefix": f"sites-{uuid.uuid4().hex[:8]}.", "partitions": 1}
    with closing(FlagpostCommand(tmp_path_factory.mktemp("sites"), **settings)) as flagpost:
        fixture = PlatformFixture(flagpost)
        flagpost.start_process("worker")
        yield fixture


def test_mastodon_webhook_becomes_report_after_review(platforms):
    status = platforms.mastodon.create_status(OFFENSIVE_TEXT)
    platforms.send_webhook("social", "status.created", status)
    wait_until(lambda: platforms.get_item("social", status))
    assert not platforms.mastodon.reports
    review_id = platforms.review_next_item("offensive")
    (report,) = platforms.mastodon.reports
    assert (report["statuses"], report["forwarded"], report["action_taken"]) == ([status], False, False)
    platforms.admin.post(f"/console/reviews/{review_id}/change", json={"choice": "fine"}).raise_for_status()
    wait_until(lambda: report["action_taken"])


def test_discourse_webhook_becomes_hidden_post_after_review(platforms):
    post = platforms.discourse.create_post(OFFENSIVE_TEXT)
    platforms.send_webhook("forum", "post_created", post)
    wait_until(lambda: platforms.get_item("forum", post))
    assert not post["hidden"]
    review_id = platforms.review_next_item("offensive")
    assert post["hidden"]
    platforms.admin.post(f"/console/reviews/{review_id}/undo").raise_for_status()
    wait_until(lambda: not post["hidden"])
