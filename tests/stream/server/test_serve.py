"""The `serve` process: crashes, Kafka, a full disk, and invalid stores."""

import re
import resource
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import count

import httpx
import pytest
from support.harness import HARMLESS, INSULT, RunningServer, limit_file_size, wait_until


def kill_server_under_load(server):
    """Return the ids of the posts, and of the labelled posts, that were acknowledged before the kill."""
    post_ids, labelled_ids = set(), set()

    def send_until_killed(client, id_prefix):
        with suppress(httpx.TransportError):
            for index in count():
                post_id = f"{id_prefix}-{index}"
                client.post("/v1/posts", json={"posts": [{"id": post_id, "text": INSULT}]}).raise_for_status()
                post_ids.add(post_id)
                client.post("/v1/labels", json={"post_id": post_id, "offensive": True}).raise_for_status()
                labelled_ids.add(post_id)

    with ThreadPoolExecutor(4) as executor:
        senders = [executor.submit(send_until_killed, server.create_client(), prefix) for prefix in "abcd"]
        wait_until(lambda: len(labelled_ids) > 100 or any(sender.done() for sender in senders))
        server.process.kill()
    for sender in senders:
        sender.result()
    return post_ids, labelled_ids


def test_killed_server_loses_nothing_acknowledged(flagpost):
    post_ids, labelled_ids = kill_server_under_load(flagpost.start_server())
    server = flagpost.start_server()
    assert {flag["post"]["id"] for flag in server.read_feed("flags")} >= post_ids
    assert {label["post_id"] for label in server.export_labels()} >= labelled_ids
    assert server.get_outcomes().keys() >= labelled_ids
    assert "/login#" not in server.process.log


def test_kafka_carries_posts_to_decisions_and_policy_to_worker(on_kafka):
    worker, server = on_kafka.start_worker(), on_kafka.start_server()
    on_kafka.send_records("posts", [{"id": "insult", "text": INSULT}])
    wait_until(lambda: server.read_feed("flags"))
    label = {"id": "1", "post_id": "insult", "hate": True, "moderator": "ada"}
    on_kafka.send_records("labels", [label, b"{", label | {"post_id": "other"}, {"retracts": "1"}, label])
    wait_until(lambda: len(on_kafka.read_topic("decisions")) == 2)
    assert on_kafka.read_topic("decisions") == server.read_feed("decisions")
    assert server.read_feed("decisions")[0].items() >= {"outcome": "hate", "moderator": "ada"}.items()
    assert server.get_outcomes() == {"insult": "undone"}
    on_kafka.wait_until_consumed("labels")
    assert sorted(letter["offset"] for letter in on_kafka.read_topic("dead-letters")) == ["1", "2"]

    response = server.create_client().put("/v1/policy", json={"policy": {"blocked": ["weather"]}})
    policy_number = response.json()["number"]
    worker.wait_for_log(f"following state {policy_number}")
    server.send_posts({"id": "harmless", "text": HARMLESS})
    (flag,) = wait_until(lambda: server.read_feed("flags")[1:])
    assert (flag["post"]["id"], flag["reason"], flag["state"]) == ("harmless", "term", policy_number)
    assert server.process.stop() == 0


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_full_disk_returns_507_and_loses_nothing(flagpost):
    def send_post(post_id):
        return client.post("/v1/posts", json={"posts": [{"id": post_id, "text": INSULT}]})

    server = flagpost.start_server()
    client = server.create_client()
    assert send_post("before").status_code == 200
    limit_file_size(server.process.popen, 4096)
    assert send_post("rejected").status_code == 507
    assert client.post("/v1/labels", json={"post_id": "before", "hate": True}).status_code == 507
    assert client.get("/queue").status_code == 200
    wait_until(lambda: client.get("/readyz").status_code == 503)

    limit_file_size(server.process.popen, resource.RLIM_INFINITY)
    assert send_post("after").status_code == 200
    assert [flag["post"]["id"] for flag in server.read_feed("flags")] == ["before", "after"]
    wait_until(lambda: client.get("/readyz").status_code == 200)


def test_second_server_on_same_store_or_port_is_rejected(server, flagpost):
    assert "another `flagpost serve`" in server.flagpost.run_failing("serve", "--port", 0)
    assert "Address already in use" in flagpost.run_failing("serve", "--port", server.url.rsplit(":", 1)[1])


def test_newer_or_corrupt_store_is_rejected(flagpost):
    flagpost.get_token("admin")
    path = flagpost.directory / "flagpost-data" / "flagpost.db"
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 999")
    assert "a newer release wrote it, in format 999" in flagpost.run_failing("serve", "--port", 0)
    path.write_text("not a database " * 100)
    assert "not a database" in flagpost.run_failing("serve", "--port", 0)


def test_erase_removes_text_and_author_from_disk(server):
    text = f"{INSULT}, Zebulon"
    server.send_posts(
        *(
            {"id": f"erased-{index}", "text": f"{text} {index}", "author": "quillfeather"}
            for index in range(200)
        )
    )
    server.send_posts({"id": "kept", "text": INSULT})
    server.create_client().post("/v1/labels", json={"post_id": "erased-1", "offensive": True})
    assert len(server.export_labels()) == 1
    settings = {"url": server.url, "token": server.flagpost.get_token("admin")}

    result = server.flagpost("erase", "--author", "quillfeather", **settings)
    assert result.stdout == "erased 200 items and 1 labels\n"
    assert [flag["post"]["id"] for flag in server.read_feed("flags")] == ["kept"]
    assert server.export_labels() == []
    for path in (server.flagpost.directory / "flagpost-data").iterdir():
        assert not re.search(b"Zebulon|quillfeather", path.read_bytes())
    error = server.flagpost.run_failing("erase", "--post", "kept", **settings | {"token": "fp_guess"})
    assert "valid token" in error


def test_signal_ends_open_event_stream_and_exits_cleanly(flagpost):
    server = flagpost.start_server()
    with server.create_client().stream("GET", "/v1/flags", headers={"Accept": "text/event-stream"}) as stream:
        assert server.process.stop() == 0
        stream.read()
    assert "ERROR" not in server.process.log


def test_demo_produces_flags_and_keeps_no_data(flagpost):
    demo = RunningServer(flagpost, flagpost.start_process("demo", "--port", 0, kafka="127.0.0.1:1"))
    browser = demo.create_anonymous_client(headers={"X-Flagpost-Console": "1"})
    browser.post("/login", json={"secret": re.search(r"#(\S+)", demo.process.log)[1]}).raise_for_status()
    first_cursor = wait_until(lambda: browser.get("/v1/flags").json()["next"])
    wait_until(lambda: browser.get("/v1/flags").json()["next"] > first_cursor)
    assert demo.process.stop() == 0
    assert not (flagpost.directory / "flagpost-data").exists()
