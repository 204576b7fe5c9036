"""The outbox, the dispatcher and the platforms' client, in process."""

import asyncio
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from pydantic import ValidationError
from support.mock_platforms import RECEIVER_SECRET, MockReceiver
from support.store_fixture import StoreFixture

from flagpost.errors import FlagpostError
from flagpost_stream.server.webhooks.actions import compute_categories_in_force
from flagpost_stream.server.webhooks.dispatcher import Dispatcher
from flagpost_stream.server.webhooks.http_client import TransientError, open_session
from flagpost_stream.server.webhooks.outgoing import WebhookSender
from flagpost_stream.server.webhooks.platform_api import PlatformApi
from flagpost_stream.server.webhooks.rate_limit import RateLimiter
from flagpost_stream.server.webhooks.wiring import check_action_categories
from flagpost_stream.settings import Settings
from flagpost_stream.store import erasure, webhooks
from flagpost_stream.store.database import Store
from flagpost_stream.store.webhooks import Receiver
from flagpost_stream.webhook_settings import SiteSettings, WebhookSettings

RECEIVER = Receiver("first", "webhook 1", receives_flags=True, receives_decisions=True)


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path / "data")) as database:
        database.run_transaction(webhooks.register_receivers, [RECEIVER])
        yield StoreFixture(database)


@pytest.fixture
def receiver():
    with closing(MockReceiver()) as mock:
        yield mock


def attempt_deliveries(store, receiver, attempt_count):
    """Return the delay after each of `attempt_count` attempts of a new dispatcher."""
    secret_path = store.store.path.with_name("secret")
    secret_path.write_text(RECEIVER_SECRET)

    async def run_attempts():
        async with open_session() as session:
            sender = WebhookSender(
                WebhookSettings(url=receiver.url, secret_file=secret_path), 0, "s", session
            )
            dispatcher = Dispatcher(store.store, 1, RECEIVER.name, sender.send_delivery)
            return [await dispatcher.attempt_delivery() for _ in range(attempt_count)]

    return asyncio.run(run_attempts())


def get_status(store):
    (status,) = store.run_transaction(webhooks.list_receivers)
    return status


def test_failed_delivery_backs_off_and_keeps_its_order_and_id(store, receiver):
    for post_id in "ab":
        store.add_item(post_id)
        store.record_label(post_id, offensive=True)
    receiver.queued_responses += [(500, {}), (404, {}), (410, {}), (429, {"Retry-After": 120})]
    delays = attempt_deliveries(store, receiver, 4)
    assert all(0.8 * limit <= delay <= limit for delay, limit in zip(delays, (1, 2, 4, 120), strict=True))
    status = get_status(store)
    assert (status.pending_count, status.failure_count, status.last_error) == (4, 4, "HTTP 429")
    assert attempt_deliveries(store, receiver, 5) == [0, 0, 0, 0, None]
    assert [event["id"] for event in receiver.events] == [
        "flag_s_1",
        "decision_s_1",
        "flag_s_2",
        "decision_s_2",
    ]
    assert {request.headers["webhook-id"] for request in receiver.requests[:5]} == {"flag_s_1"}
    status = get_status(store)
    assert (status.pending_count, status.delivered_count, status.failure_count) == (0, 4, 0)


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_redirect_is_a_failure(store, receiver, status):
    store.add_item("a")
    receiver.queued_responses.append((status, {"Location": f"{receiver.url}/elsewhere"}))
    attempt_deliveries(store, receiver, 1)
    assert (len(receiver.requests), get_status(store).pending_count) == (1, 1)
    assert get_status(store).last_error == f"HTTP {status}: redirects are not followed"


def test_erasure_reaches_pending_deliveries(store, receiver):
    store.add_item("a", "words of Zebedee", author="zebedee")
    store.record_label("a", offensive=True, note="Zebedee again")
    store.add_item("b", parent_post={"id": "a", "text": "words of Zebedee", "author": "zebedee"})
    store.run_transaction(erasure.erase_posts, None, "zebedee", "admin")
    attempt_deliveries(store, receiver, 3)
    assert [event["type"] for event in receiver.events] == ["decision", "flag"]
    assert "zebedee" not in f"{receiver.events}{store.dump_rows()}".lower()


def test_retention_keeps_decision_until_it_is_delivered(store, receiver):
    store.add_item("a")
    store.record_label("a", offensive=False)
    store.apply_retention(elapsed_days=400)
    attempt_deliveries(store, receiver, 2)
    assert [event["data"]["outcome"] for event in receiver.events] == ["fine"]
    store.apply_retention(elapsed_days=400)
    assert not store.list_decisions()


def test_pending_deliveries_survive_corrected_url_and_start_without_settings(store):
    store.add_item("a")
    store.run_transaction(
        webhooks.register_receivers, [corrected_receiver := RECEIVER._replace(key="corrected")]
    )
    store.run_transaction(webhooks.register_receivers, [])
    assert not store.run_transaction(webhooks.list_receivers)
    store.add_item("b")
    store.run_transaction(
        webhooks.register_receivers, [corrected_receiver, RECEIVER._replace(key="new", name="x")]
    )
    assert [status.pending_count for status in store.run_transaction(webhooks.list_receivers)] == [2, 0]
    store.run_transaction(webhooks.register_receivers, [])
    store.apply_retention(elapsed_days=8)
    assert (store.count_rows("receivers"), store.count_rows("deliveries")) == (0, 0)


def test_receiver_gets_only_its_events_and_site(store):
    store.add_item("a")
    receivers = [RECEIVER._replace(receives_flags=False), Receiver("site x", "x", False, True, "x")]
    store.run_transaction(webhooks.register_receivers, receivers)
    for site in ("x", "y", None):
        store.add_item("b", site=site)
        store.record_label("b", site=site, offensive=True)
    assert [status.pending_count for status in store.run_transaction(webhooks.list_receivers)] == [3, 1]


def test_only_a_person_removes_a_category_in_force(store):
    store.add_item("a", category="threat", action="hide")
    store.add_item("a", "another text", category="insult", action="hide")
    assert compute_categories_in_force(store.list_decisions()) == {"offensive", "threat", "insult"}
    store.record_label("a", categories={"offensive": True, "threat": False})
    assert compute_categories_in_force(store.list_decisions()) == {"offensive", "insult"}
    store.record_label("a", offensive=False)
    assert not compute_categories_in_force(store.list_decisions())


def test_rate_limiter_reserves_half_of_its_window_for_actions():
    now = 0
    limiter = RateLimiter(4, 60, lambda: now)
    assert [limiter.reserve_request(is_optional=True) for _ in range(3)] == [0, 0, 60]
    now = 10
    assert [limiter.reserve_request() for _ in range(3)] == [0, 0, 50]
    now = 60
    assert [limiter.reserve_request() for _ in range(3)] == [0, 0, 10]


@pytest.mark.parametrize("platform", ["mastodon", "discourse"])
def test_no_request_is_sent_while_the_platform_asks_for_a_pause(receiver, platform):
    reset_time = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
    mastodon_headers = {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": reset_time}
    receiver.queued_responses.append(
        (429, mastodon_headers if platform == "mastodon" else {"Retry-After": 3600})
    )
    limiter = RateLimiter(50, 60)

    async def send_requests():
        async with open_session() as session:
            api = PlatformApi(session, receiver.url, {}, limiter)
            with pytest.raises(TransientError, match="HTTP 429"):
                await api.call_endpoint("GET", "/")
            assert await api.fetch_optional_object("/") is None

    asyncio.run(send_requests())
    assert (len(receiver.requests), 3000 < limiter.reserve_request() <= 3600) == (1, True)


@pytest.mark.parametrize(
    "secret", [None, "", "c2hvcnQ=", "a passphrase that is not in base64 at all!", "a\nb"]
)
def test_unusable_signing_secret_is_refused(tmp_path, secret):
    if secret is not None:
        (tmp_path / "secret").write_text(secret)
    with pytest.raises(FlagpostError, match=r"^webhooks\[0\]\.secret_file: "):
        WebhookSender(WebhookSettings(url="http://127.0.0.1", secret_file=tmp_path / "secret"), 0, "s", None)


@pytest.mark.parametrize(
    "fields",
    [
        {"sites": {"a": {"platform": "mastodon", "url": "http://127.0.0.1", "actions": {"spam": "report"}}}},
        {"sites": {"a/b": {"platform": "mastodon", "url": "http://127.0.0.1"}}},
        {"sites": {"a": {"platform": "mastodon", "url": "http://127.0.0.1", "secret": "x"}}},
        {"webhooks": [{"url": "http://127.0.0.1", "secret_file": "s", "events": []}]},
        {"webhooks": [{"url": "file:///tmp/x", "secret_file": "s"}]},
        {"webhooks": [{"url": "http://127.0.0.1", "secret_file": "s"}] * 2},
    ],
)
def test_invalid_table_is_refused(fields):
    with pytest.raises(ValidationError):
        Settings(**fields)


def test_action_for_unknown_category_is_refused():
    site = SiteSettings(platform="mastodon", url="http://127.0.0.1", token_file="t", actions={"spma": "hide"})
    with pytest.raises(FlagpostError, match=r"sites\.social\.actions: there is no category 'spma'"):
        check_action_categories("social", site, ("offensive", "spam"))
