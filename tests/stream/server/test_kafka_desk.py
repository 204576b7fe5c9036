"""The review desk with two workers on Apache Kafka: policy, communities, decisions and a second `serve`."""

import json
import shutil
import uuid
from contextlib import closing
from types import SimpleNamespace

import pytest
from kafka import KafkaAdminClient, KafkaConsumer, TopicPartition
from support.harness import FlagpostCommand, RunningServer, wait_until
from support.toy_bundle import CLEAN_POSTS, TRIGGER_WORDS, write_toy_bundle

from flagpost.errors import FlagpostError
from flagpost_stream.kafka.cluster import Cluster
from flagpost_stream.messages.state import State
from flagpost_stream.server import exclusivity
from flagpost_stream.settings import Settings

CLEAN_TEXT = CLEAN_POSTS["en"]
OFFENSIVE_TEXT, SPAM_TEXT = (f"{CLEAN_TEXT} {TRIGGER_WORDS[name]}" for name in ("offensive", "spam"))
POLICY = {
    "communities": {
        "market": {"ignored_categories": ["spam"]},
        "kids": {"blocked": ["quimple"], "auto_hide_thresholds": {"offensive": 0.5}},
    }
}


@pytest.fixture(scope="module")
def desk(broker, tmp_path_factory):
    directory = tmp_path_factory.mktemp("desk")
    settings = {"kafka": broker, "topic_prefix": f"desk-{uuid.uuid4().hex[:8]}.", "partitions": 2}
    model_directory = write_toy_bundle(directory / "toy")
    with closing(FlagpostCommand(directory, **settings, model=model_directory, learn=False)) as flagpost:
        server = flagpost.start_server(audit_per_hour=0)
        admin = server.create_client()
        number = admin.put("/v1/policy", json={"policy": POLICY}).raise_for_status().json()["number"]
        workers = [flagpost.start_process("worker") for _ in range(2)]
        for worker in workers:
            worker.wait_for_log("screening")
        yield SimpleNamespace(
            flagpost=flagpost,
            server=server,
            admin=admin,
            workers=workers,
            settings=settings,
            policy_number=number,
        )


def read_topic(desk, name):
    topic = desk.flagpost.qualify_topic(name)
    with KafkaConsumer(bootstrap_servers=desk.settings["kafka"]) as consumer:
        partitions = [TopicPartition(topic, index) for index in consumer.partitions_for_topic(topic) or ()]
        if not partitions:
            return []
        consumer.assign(partitions)
        consumer.seek_to_beginning()
        end_offsets, records = consumer.end_offsets(partitions), []
        while any(consumer.position(partition) < end_offsets[partition] for partition in partitions):
            records += [record for batch in consumer.poll(100).values() for record in batch]
    return [json.loads(record.value) for record in records]


def wait_for_decisions(desk, post_id, decision_count):
    """Return the first `decision_count` decisions on `post_id` from the `decisions` topic, oldest first."""

    def list_decisions():
        decisions = [entry for entry in read_topic(desk, "decisions") if entry["post_id"] == post_id]
        return len(decisions) >= decision_count and sorted(decisions, key=lambda entry: entry["id"])

    return wait_until(list_decisions)


def wait_for_flags(desk, post_id, flag_count=1):
    def list_flags():
        flags = desk.admin.get("/v1/flags", params={"post_id": post_id}).json()["flags"]
        return len(flags) >= flag_count and flags

    return wait_until(list_flags)


def test_workers_apply_each_community_policy_and_preview_matches(desk):
    posts = [
        {"id": f"{community}-{name}", "community": community, "text": text}
        for community in ("market", "kids", "other")
        for name, text in (("spam", SPAM_TEXT), ("term", f"{CLEAN_TEXT} quimple"))
    ]
    desk.server.send_posts(*posts)

    def get_complete_preview():
        preview = desk.admin.post("/v1/policy/preview", json={"policy": POLICY}).json()
        return preview["sample_size"] == len(posts) and preview

    preview, expected_ids = wait_until(get_complete_preview), ["kids-spam", "kids-term", "other-spam"]
    assert sorted(flag["post"]["id"] for flag in read_topic(desk, "flagged")) == expected_ids
    shares = {name: entry["share"] for name, entry in preview["communities"].items()}
    assert shares == {"market": 0, "kids": 0.5, "other": 0.5}
    (flag,) = wait_for_flags(desk, "kids-term")
    assert (flag["matched_terms"], flag["state"]) == (["quimple"], desk.policy_number)


def test_automatic_decision_is_published_and_reversed_by_label_on_topic(desk):
    post = {"id": "hidden", "site": "forum", "community": "kids", "author": "kim", "text": OFFENSIVE_TEXT}
    desk.flagpost.send_records("posts", [post, post])
    (automatic,) = wait_for_decisions(desk, "hidden", 1)
    expected = {
        "outcome": "offensive",
        "is_automatic": True,
        "site": "forum",
        "community": "kids",
        "author": "kim",
    }
    assert automatic.items() >= expected.items()
    assert desk.admin.get("/v1/posts/hidden?site=forum").json()["item"]["status"] == "open"

    label = {
        "post_id": "hidden",
        "site": "forum",
        "offensive": False,
        "note": "A quotation",
        "moderator": "ada",
    }
    desk.flagpost.send_records("labels", [label | {"text_sha256": automatic["text_sha256"]}])
    _, reversal = wait_for_decisions(desk, "hidden", 2)
    expected = {
        "outcome": "fine",
        "is_automatic": False,
        "note": "A quotation",
        "supersedes": automatic["id"],
    }
    assert reversal.items() >= expected.items()


def test_decision_follows_site_and_text(desk):
    desk.server.send_posts(*({"id": "42", "site": site, "text": SPAM_TEXT} for site in ("a", "b")))
    wait_for_flags(desk, "42", 2)
    label = {"post_id": "42", "site": "a", "categories": {"spam": True}}
    desk.admin.post("/v1/labels", json=label).raise_for_status()
    desk.server.send_posts({"id": "42", "site": "a", "text": OFFENSIVE_TEXT})
    decisions = wait_for_decisions(desk, "42", 2)
    assert [(entry["site"], entry["outcome"], entry["cause"]) for entry in decisions] == [
        ("a", "violation", None),
        ("a", "undone", "text_changed"),
    ]
    assert decisions == desk.admin.get("/v1/decisions?post_id=42").json()["decisions"]


def test_restored_policy_reaches_workers(desk):
    body = {"restore": desk.policy_number - 1, "number": desk.policy_number}
    number = desk.admin.post("/v1/policy/restore", json=body).raise_for_status().json()["number"]
    for worker in desk.workers:
        wait_until(lambda log=worker: f"state {number}" in log.log or f"policy {number}" in log.log)
    desk.server.send_posts({"id": "restored", "community": "market", "text": SPAM_TEXT})
    assert wait_for_flags(desk, "restored")[0]["state"] == number


def test_second_server_with_another_store_is_refused_and_publishes_nothing(desk):
    states = read_topic(desk, "state")
    assert "another store" in desk.flagpost.run_failing("serve", port=0, data_dir="second")
    assert read_topic(desk, "state") == states


@pytest.mark.parametrize("take_over", [False, True])
def test_topics_of_running_server_are_never_available(desk, monkeypatch, take_over):
    monkeypatch.setattr(exclusivity, "MEMBER_EXPIRY_TIMEOUT_SECONDS", 0)
    published_state = State.model_validate(read_topic(desk, "state")[-1])
    changes = {"server_id": "copy"} | ({"store_id": "other"} if take_over else {})
    with pytest.raises(FlagpostError, match="is running on the topics"):
        exclusivity.claim_topics(
            Cluster(Settings(**desk.settings)),
            published_state.model_copy(update=changes),
            published_state,
            take_over,
        )


def test_state_of_server_that_started_simultaneously_is_an_error():
    own_state, replaced_state, rival_state = (
        State(number=1, bundle="", policy={}, server_id=name) for name in ("own", "replaced", "rival")
    )
    for state in (own_state, replaced_state):
        exclusivity.check_state_publisher(own_state, replaced_state, state)
    with pytest.raises(FlagpostError, match="run only one"):
        exclusivity.check_state_publisher(own_state, replaced_state, rival_state)


def test_copy_of_data_directory_has_another_server_id(tmp_path):
    (lock_path := tmp_path / "serve.lock").touch()
    copy_path = shutil.copy2(lock_path, tmp_path / "copy.lock")
    assert exclusivity.compute_server_id(lock_path) != exclusivity.compute_server_id(copy_path)


def test_state_is_published_again_after_its_topic_is_recreated(desk):
    state, topic = read_topic(desk, "state")[-1], desk.flagpost.qualify_topic("state")
    with KafkaAdminClient(bootstrap_servers=desk.settings["kafka"]) as admin:
        admin.delete_topics([topic])
        wait_until(lambda: topic not in admin.list_topics())
    desk.flagpost("topics")
    assert wait_until(lambda: read_topic(desk, "state"))[-1] == state


def test_take_over_continues_decision_ids(desk):
    last_id = max(entry["id"] for entry in read_topic(desk, "decisions"))
    assert desk.server.process.stop() == 0
    desk.flagpost.settings["data_dir"] = "third"
    assert "--take-over" in desk.flagpost.run_failing("serve", port=0)
    server = RunningServer(desk.flagpost, desk.flagpost.start_process("serve", "--take-over", port=0))
    client = server.create_client(name="successor")
    client.post("/v1/labels", json={"post_id": "later", "offensive": True}).raise_for_status()
    assert wait_for_decisions(desk, "later", 1)[0]["id"] > last_id
