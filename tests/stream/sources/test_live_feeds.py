"""Live feeds, against servers on loopback that implement the platforms' formats."""

import asyncio
import json
import threading
from contextlib import suppress
from itertools import pairwise
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest
from support.harness import HARMLESS, INSULT, parse_json_lines, wait_until
from support.platform_records import (
    EPOCH,
    URI,
    build_commit_v1,
    build_commit_v2,
    build_status,
    build_stream_event,
)
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from flagpost.errors import FlagpostError
from flagpost_stream.errors import UnavailableError
from flagpost_stream.lifecycle import ProcessApp
from flagpost_stream.settings import Settings
from flagpost_stream.sources import is_live_feed, websocket
from flagpost_stream.sources.live import create_feed, prepare_relay

V2_PATH = "/xrpc/network.bsky.jetstream.subscribeEvents"
DISCONNECT = object()


class MockPlatform:
    """Each connection gets the next script: frames to send, or the (status, body) of a rejection."""

    def __init__(self, scripts, instance=None, timeline=()):
        self.timeline = list(timeline)
        self.scripts, self.instance, self.requests = list(scripts), instance, []
        self.server = serve(
            self._send_frames, "127.0.0.1", 0, process_request=self._handle_request, close_timeout=0.1
        )
        self.host = f"127.0.0.1:{self.server.socket.getsockname()[1]}"
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    @property
    def queries(self):
        return [parse_qs(urlsplit(request.path).query) for request in self.requests]

    def _handle_request(self, connection, request):
        self.requests.append(request)
        if request.path == "/api/v2/instance":
            instance = {"configuration": {"urls": {"streaming": self.instance}}}
            return connection.respond(200 if self.instance else 401, json.dumps(instance))
        if request.path.startswith("/api/v1/timelines/"):
            page = self.timeline.pop(0) if self.timeline else []
            return connection.respond(*page if isinstance(page, tuple) else (200, json.dumps(page)))
        connection.script = self.scripts.pop(0) if self.scripts else []
        return connection.respond(*connection.script) if isinstance(connection.script, tuple) else None

    def _send_frames(self, connection):
        with suppress(ConnectionClosed):
            for frame in connection.script:
                if frame is DISCONNECT:
                    return
                connection.send(json.dumps(frame) if isinstance(frame, dict) else frame)
            connection.recv()


@pytest.fixture
def start_platform(monkeypatch):
    monkeypatch.setattr(websocket, "MIN_BACKOFF_SECONDS", 0.001)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    platforms = []

    def start_mock_platform(*scripts, **options):
        platforms.append(MockPlatform(scripts, **options))
        return platforms[-1]

    yield start_mock_platform
    for platform in platforms:
        platform.server.shutdown()


class RecordingTransport:
    def __init__(self):
        self.posts = []

    async def send(self, topic, posts):
        self.posts += posts


@pytest.fixture
def relay_feed(tmp_path):
    def run_relay(source, stop_condition, transport=None, destination="test", resume=True, **settings):
        """Relay `source` until `stop_condition`, a post count or a predicate, and return its posts."""
        transport = transport or RecordingTransport()
        relay_factory = prepare_relay(source, Settings(data_dir=tmp_path, **settings), destination, resume)

        def should_stop():
            return stop_condition() if callable(stop_condition) else len(transport.posts) >= stop_condition

        async def configure_app(app):
            app.add_dependency(relay_factory(transport))

        async def run_until_stop_condition():
            async with ProcessApp(configure_app) as app, asyncio.timeout(90):
                while not (app.crashed or should_stop()):
                    await asyncio.sleep(0.01)
                await app.stop()
                if app.crash_reason:
                    raise app.crash_reason

        asyncio.run(run_until_stop_condition())
        return transport.posts

    return run_relay


def get_texts(posts):
    return [post.get("text") for post in posts]


@pytest.mark.parametrize(
    ("path", "build_commit", "offset", "filters"),
    [
        ("", build_commit_v1, EPOCH, {"wantedCollections": ["app.bsky.feed.post"]}),
        (
            V2_PATH,
            build_commit_v2,
            0,
            {"collections": ["app.bsky.feed.post"], "kinds": ["commit", "account"]},
        ),
    ],
    ids=["v1", "v2"],
)
def test_jetstream_resumes_after_disconnect_and_after_restart(
    start_platform, relay_feed, path, build_commit, offset, filters
):
    first, second, edit, deletion = (
        build_commit(1, "a"),
        build_commit(2, "b"),
        build_commit(3, "c", "update", 1),
        build_commit(4, None, "delete", 2),
    )
    server = start_platform(
        [first, "not json", b"\xff", second, DISCONNECT], (503, ""), [second, edit], [edit, deletion]
    )
    source = f"bluesky:ws://{server.host}{path}"
    posts = relay_feed(source, 3) + relay_feed(source, 1)
    assert [(post["id"].removeprefix(URI), post.get("text"), "revision" in post) for post in posts] == [
        ("1", "a", False),
        ("2", "b", False),
        ("1", "c", True),
        ("2", None, True),
    ]
    assert server.queries == [filters, *(filters | {"cursor": [str(offset + n)]} for n in (2, 2, 3))]
    assert urlsplit(server.requests[0].path).path == (path or "/subscribe")


def test_cursor_does_not_advance_past_undelivered_post(start_platform, relay_feed):
    class FailingTransport(RecordingTransport):
        async def send(self, topic, posts):
            if "b" in get_texts(posts):
                raise FlagpostError("refused")
            await super().send(topic, posts)

    server = start_platform([build_commit_v2(1, "a")], [build_commit_v2(2, "b")], [build_commit_v2(2, "b")])
    source = f"bluesky:ws://{server.host}{V2_PATH}"
    relay_feed(source, 1)
    with pytest.raises(FlagpostError, match="refused"):
        relay_feed(source, 1, FailingTransport())
    assert get_texts(relay_feed(source, 1)) == ["b"]
    assert server.queries[-1]["cursor"] == ["1"]


def test_queued_events_are_delivered_despite_outage_and_stop(start_platform, relay_feed):
    class UnavailableOnceTransport(RecordingTransport):
        has_failed = False

        async def send(self, topic, posts):
            if not self.has_failed:
                self.has_failed = True
                raise UnavailableError("unavailable")
            await super().send(topic, posts)

    server = start_platform([build_commit_v1(1, "a"), build_commit_v1(2, "b"), DISCONNECT])
    assert get_texts(
        relay_feed(
            f"bluesky:ws://{server.host}", lambda: len(server.requests) > 1, UnavailableOnceTransport()
        )
    ) == [
        "a",
        "b",
    ]


def test_cursor_is_per_destination_and_ignored_without_resume(start_platform, relay_feed):
    server = start_platform(*[[build_commit_v1(1, "a")]] * 3)
    source = f"bluesky:ws://{server.host}"
    relay_feed(source, 1)
    relay_feed(source, 1, destination="another")
    relay_feed(source, 1, resume=False)
    assert not any("cursor" in query for query in server.queries)


def test_unwritable_cursor_stops_feed(start_platform, relay_feed, tmp_path):
    (tmp_path / "cursors").write_text("not a directory")
    with pytest.raises(FlagpostError, match="choose another --data-dir"):
        relay_feed(f"bluesky:ws://{start_platform([build_commit_v1(1, 'a')]).host}", 2)


def test_expired_cursor_resumes_from_oldest_event(start_platform, relay_feed, caplog):
    server = start_platform((400, '{"error":"CursorTooOld"}'), [build_commit_v2(9, "a")])
    assert get_texts(relay_feed(f"bluesky:ws://{server.host}{V2_PATH}?cursor=5", 1)) == ["a"]
    assert [query["cursor"] for query in server.queries] == [["5"], [str(10**15)]]
    assert "no longer has the events" in caplog.text


def test_backoff_grows_while_connections_fail_immediately(start_platform, relay_feed, monkeypatch):
    delays = []

    async def record_delay(seconds):
        delays.append(seconds)

    monkeypatch.setattr(websocket, "MIN_BACKOFF_SECONDS", 8)
    monkeypatch.setattr(websocket, "asyncio", SimpleNamespace(sleep=record_delay))
    server = start_platform(
        (429, ""), [DISCONNECT], (403, ""), (502, ""), (502, ""), [build_commit_v1(1, "a")]
    )
    assert get_texts(relay_feed(f"bluesky:ws://{server.host}", 1)) == ["a"]
    assert all(before <= after for before, after in pairwise(delays[:3]))
    assert delays[0] <= 8 < 30 <= delays[4] <= websocket.MAX_BACKOFF_SECONDS


def test_mastodon_streams_from_advertised_host(start_platform, relay_feed):
    edited = build_status(1, "b", edited_at="2026-09-21T14:13:20Z", spoiler_text="warning")
    streaming = start_platform(
        [
            build_stream_event("update", build_status(1, "a")),
            {"stream": ["hashtag"], "event": "filters_changed"},
            DISCONNECT,
        ],
        [{"error": "Try later", "status": 503}],
        [build_stream_event("status.update", edited), build_stream_event("delete", "1")],
    )
    site = start_platform(instance=f"ws://{streaming.host}")
    posts = relay_feed(f"mastodon:http://{site.host}?stream=hashtag&tag=#bikes", 3, mastodon_token="secret")
    assert get_texts(posts) == ["a", "warning\nb", None]
    assert {request.path for request in streaming.requests} == {"/api/v1/streaming?stream=hashtag&tag=bikes"}
    assert {request.headers["Authorization"] for request in streaming.requests} == {"Bearer secret"}
    assert {request.path for request in site.requests if "Authorization" in request.headers} == {
        "/api/v1/timelines/tag/bikes?limit=40&min_id=1"
    }


def test_mastodon_backfills_after_disconnect_and_after_restart(start_platform, relay_feed):
    statuses = {number: build_status(number, str(number)) for number in range(1, 9)}
    updates = {number: build_stream_event("update", status) for number, status in statuses.items()}
    private_status = statuses[5] | {"visibility": "private"}
    site = start_platform(
        [updates[2], updates[1], DISCONNECT],
        [],
        [updates[6], updates[7]],
        timeline=[[statuses[4], statuses[3]], (429, ""), [statuses[6], private_status], [], [statuses[8]]],
    )
    source = f"mastodon:http://{site.host}?stream=public:remote"
    assert get_texts(relay_feed(source, 6) + relay_feed(source, 1)) == list("2134678")
    timeline_queries = [query for query in site.queries if "min_id" in query]
    assert [query["min_id"][0] for query in timeline_queries[:5]] == list("24467")
    assert all(query["remote"] == ["true"] for query in timeline_queries)


def test_mastodon_logs_omissions_and_unreadable_timeline(start_platform, relay_feed, caplog):
    caplog.set_level("INFO")
    first, second = (build_stream_event("update", build_status(number, "a")) for number in (1, 2))
    site = start_platform([first, DISCONNECT], [second], timeline=[(403, "")])
    assert len(relay_feed(f"mastodon:http://{site.host}", 2)) == 2
    assert caplog.text.count("omits replies, unlisted posts") == 1
    assert "are not screened: its timeline cannot be read" in caplog.text


@pytest.mark.parametrize("scheme", ["http", "ws"])
def test_mastodon_feed_of_configured_site_sets_site(start_platform, relay_feed, tmp_path, scheme):
    frames = [build_stream_event("update", build_status(1, "a")), build_stream_event("delete", "1")]
    server = start_platform(frames)
    sites = {
        "home": {"platform": "mastodon", "url": f"http://{server.host}", "secret_file": tmp_path / "key"}
    }
    posts = relay_feed(f"mastodon:{scheme}://{server.host}", 2, sites=sites)
    assert [(post["site"], post["id"], post.get("community")) for post in posts] == [
        ("home", "1", "example.org"),
        ("home", "1", None),
    ]


@pytest.mark.parametrize(("sequence", "is_gap"), [(2, False), (3600 * 10**6, True)])
def test_jetstream_v1_logs_gap_after_cursor(start_platform, relay_feed, caplog, sequence, is_gap):
    server = start_platform([build_commit_v1(sequence, "a")])
    relay_feed(f"bluesky:ws://{server.host}?cursor={EPOCH + 1}", 1)
    assert ("no longer has the events" in caplog.text) == is_gap


def test_serve_queues_recreated_record_and_withdraws_deleted_account(start_platform, flagpost):
    frames = [
        build_commit_v1(1, INSULT),
        build_commit_v1(2, None, "delete", 1),
        build_commit_v1(3, INSULT, key=1),
    ]
    frames[2]["commit"]["rev"] = "3l25zusnsgck2"
    other_account = {"did": "did:plc:other"}
    account_event = {
        "time_us": EPOCH + 5,
        "kind": "account",
        "account": {"active": False, "status": "deleted"},
    }
    server = start_platform(
        [*frames, build_commit_v1(4, f"{INSULT} Go away.") | other_account, account_event | other_account]
    )
    review_server = flagpost.start_server(source=f"bluesky:ws://{server.host}")
    other_id = "at://did:plc:other/app.bsky.feed.post/4"
    wait_until(lambda: review_server.get_outcomes().get(other_id) == "withdrawn")
    assert [flag["post"]["id"] for flag in review_server.read_feed("flags")] == [URI + "1"]


def test_mastodon_streams_from_site_if_no_host_is_advertised(start_platform, relay_feed):
    site = start_platform([build_stream_event("update", build_status(1, "a"))])
    assert get_texts(relay_feed(f"mastodon:http://{site.host}", 1)) == ["a"]
    assert site.requests[-1].path == "/api/v1/streaming?stream=public"


def test_rejected_token_raises_error_without_token(start_platform, relay_feed):
    server = start_platform((401, ""))
    with pytest.raises(FlagpostError, match=r"HTTP 401.*FLAGPOST_MASTODON_TOKEN") as raised:
        relay_feed(f"mastodon:ws://{server.host}", 1, mastodon_token="secret")
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [
        ("mastodon", "mastodon:ADDRESS"),
        ("wss://127.0.0.1/subscribe", "bluesky:ADDRESS"),
        ("bluesky:ftp://127.0.0.1", "a feed's address"),
        ("bluesky:127.0.0.1:port", "a feed's address"),
        ("bluesky:127.0.0.1?compress=true", "not supported"),
        ("mastodon:ada:secret@127.0.0.1", "a feed's address"),
        ("mastodon:127.0.0.1?access_token=secret", "FLAGPOST_MASTODON_TOKEN"),
        ("mastodon:127.0.0.1?stream=everything", "must be one of"),
        ("mastodon:127.0.0.1?stream=hashtag", "needs &tag="),
    ],
)
def test_invalid_source_is_rejected_before_connecting(source, expected_message):
    assert is_live_feed(source)
    with pytest.raises(FlagpostError, match=expected_message) as raised:
        create_feed(source, Settings())
    assert "secret" not in str(raised.value)


def test_demo_feed_has_new_ids_in_each_run(relay_feed):
    assert not {post["id"] for post in relay_feed("demo", 1)} & {post["id"] for post in relay_feed("demo", 1)}


def test_run_prints_feed_flags_until_stopped(start_platform, flagpost):
    server = start_platform(
        [build_commit_v1(1, HARMLESS), build_commit_v1(2, "", embed={"images": [{"alt": INSULT}]})]
    )
    with (flagpost.directory / "flags").open("wb") as flags:
        process = flagpost.start_process("run", f"bluesky:ws://{server.host}", stdout=flags)
    process.wait_for_log("following")
    (flag,) = wait_until(lambda: parse_json_lines((flagpost.directory / "flags").read_text()))
    assert process.stop() == 0
    assert flag["post"]["id"] == URI + "2"
    assert "2 posts in" in process.log
    (cursor,) = (flagpost.directory / "flagpost-data" / "cursors").iterdir()
    assert int(cursor.read_text()) == EPOCH + 2


def test_serve_queues_feed_flags_and_withdraws_deleted_posts(start_platform, flagpost):
    updates = [build_stream_event("update", build_status(number, INSULT)) for number in (1, 2)]
    server = start_platform([*updates, build_stream_event("delete", "1")])
    review_server = flagpost.start_server(source=f"mastodon:ws://{server.host}")
    assert wait_until(review_server.get_outcomes) == {"1": "withdrawn"}
    assert [flag["post"]["id"] for flag in wait_until(lambda: review_server.read_feed("flags"))] == ["2"]


def test_worker_scores_produced_feed_and_every_record_format(start_platform, on_kafka):
    server = start_platform([build_commit_v2(1, INSULT)])
    producer = on_kafka.start_process("produce", f"bluesky:ws://{server.host}{V2_PATH}")
    comments = [{"kind": "t1", "data": {"id": name, "body": INSULT}} for name in "ab"]
    on_kafka.send_records(
        "posts",
        [
            {"kind": "Listing", "data": {"children": comments}},
            {"errors": [{"title": "operational-disconnect"}]},
            {"event": {"key": 7, "comment": {"body": INSULT}}},
            {"id": "own", "text": INSULT},
            build_commit_v1(2, 5),
        ],
    )
    wait_until(lambda: list(on_kafka.directory.glob("flagpost-data/cursors/*")))
    assert producer.stop() == 0
    on_kafka.start_worker(fields=json.dumps({"id": "event.key", "text": "event.comment.body"}))
    on_kafka.wait_until_consumed()
    assert {flag["post"]["id"] for flag in on_kafka.read_topic("flagged")} == {
        URI + "1",
        "t1_a",
        "t1_b",
        "7",
        "own",
    }
    (letter,) = on_kafka.read_topic("dead-letters")
    assert "Bluesky" in letter["reason"]
