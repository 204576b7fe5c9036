import asyncio
import json

import pytest
from aiokafka import AIOKafkaProducer
from kafka import KafkaAdminClient
from kafka.admin import ConfigResource
from support.harness import HARMLESS, INSTRUMENTED_WORKER, INSULT, parse_json_lines, write_posts

from flagpost import Policy
from flagpost.bundle import Bundle
from flagpost_stream.messages.state import State
from flagpost_stream.sources.demo import load_demo_posts


def index_by_post_id(flags):
    return {flag["post"]["id"]: flag | {"flagged_at": None} for flag in flags}


def approximate_scores(flags):
    """Allow one unit in the fourth decimal, because floating-point results depend on the batch."""
    return [flag | {"scores": pytest.approx(flag["scores"], abs=1.01e-4)} for flag in flags]


def test_run_and_worker_produce_equal_flags(on_kafka, tmp_path):
    posts = load_demo_posts()
    source = write_posts(tmp_path / "posts.jsonl", [*posts, {"text": INSULT, "meta": {"no": "id"}}])
    expected_flags = parse_json_lines(on_kafka("run", source).stdout)
    on_kafka("produce", source)
    worker = on_kafka.start_worker()
    on_kafka.wait_until_consumed()
    assert worker.stop() == 0

    flags = on_kafka.read_topic("flagged")
    assert 10 < len(flags) == len(expected_flags) < len(posts) / 2
    assert index_by_post_id(flags) == index_by_post_id(approximate_scores(expected_flags))
    statistics = [event for event in on_kafka.read_topic("review") if event["kind"] == "tally"]
    assert sum(sum(event["posts"].values()) for event in statistics) == len(posts) + 1
    assert INSULT not in worker.log


def test_invalid_records_become_dead_letters_and_restart_replays_nothing(on_kafka):
    invalid_values = [
        b'{"text":',
        b"\xff\xfe",
        b'{"text":5}',
        b"",
        rb'{"text":"\ud800"}',
        {"text": "a" * 65_537},
    ]
    on_kafka.send_records(
        "posts", [{"id": "first", "text": INSULT}, *invalid_values, {"id": "last", "text": INSULT}]
    )
    worker = on_kafka.start_worker()
    on_kafka.wait_until_consumed()
    assert worker.stop() == 0
    on_kafka.start_worker()
    on_kafka.send_records("posts", [{"id": "later", "text": INSULT}])
    on_kafka.wait_until_consumed()

    assert sorted(flag["post"]["id"] for flag in on_kafka.read_topic("flagged")) == ["first", "last", "later"]
    dead_letters = on_kafka.read_topic("dead-letters")
    assert [letter["offset"] for letter in dead_letters] == ["1", "2", "3", "4", "5", "6"]
    assert [letter["value"] for letter in dead_letters[:4]] == ['{"text":', "\\xff\\xfe", '{"text":5}', ""]
    expected_reasons = [
        "Invalid JSON",
        "Invalid JSON",
        "text: Input should be",
        "empty",
        "Invalid JSON",
        "65,537 bytes",
    ]
    assert all(
        reason in letter["reason"] for reason, letter in zip(expected_reasons, dead_letters, strict=True)
    )


async def send_compressed_post(broker, topic, codec):
    async with AIOKafkaProducer(bootstrap_servers=broker, compression_type=codec) as producer:
        await producer.send_and_wait(topic, json.dumps({"id": codec, "text": INSULT * 20}).encode())


def test_worker_reads_every_compression_codec(on_kafka, broker):
    codecs = ["gzip", "lz4", "snappy", "zstd"]
    for codec in codecs:
        asyncio.run(send_compressed_post(broker, on_kafka.qualify_topic("posts"), codec))
    on_kafka.start_worker()
    on_kafka.wait_until_consumed()
    assert sorted(flag["post"]["id"] for flag in on_kafka.read_topic("flagged")) == codecs


def test_dead_letters_are_resent_once_unless_truncated(on_kafka):
    oversized_post = {"text": "a" * 5_000_000}
    on_kafka.send_records(
        "posts", [b"\xff\xfe", oversized_post], compression_type="gzip", max_request_size=10_000_000
    )
    worker = on_kafka.start_worker()
    on_kafka.wait_until_consumed()
    worker.stop()

    assert "sent 1 dead letters" in on_kafka("resend", status=3).stderr
    assert "sent 0 dead letters" in on_kafka("resend").stderr
    assert on_kafka.read_topic("posts").count("\\xff\\xfe") == 2


def test_offset_is_not_committed_until_flags_are_acknowledged(on_kafka, broker):
    def limit_flag_size(max_bytes):
        with KafkaAdminClient(bootstrap_servers=broker) as admin:
            admin.alter_configs(
                [ConfigResource("TOPIC", on_kafka.qualify_topic("flagged"), {"max.message.bytes": max_bytes})]
            )

    limit_flag_size("10")
    on_kafka.send_records("posts", [{"id": "kept", "text": INSULT}])
    assert "MessageSizeTooLarge" in on_kafka("worker", status=1).stderr.splitlines()[-1]
    assert on_kafka.get_lag() == 1

    limit_flag_size("1000000")
    on_kafka.start_worker()
    on_kafka.wait_until_consumed()
    assert [flag["post"]["id"] for flag in on_kafka.read_topic("flagged")] == ["kept"]


def test_worker_applies_latest_state_before_first_post_and_follows_changes(on_kafka):
    def build_state(number, term, bundle=None):
        return State(
            number=number, bundle=bundle or Bundle().digest, policy=Policy(blocked=[term])
        ).model_dump(mode="json")

    on_kafka.send_records("state", [build_state(1, "weather"), build_state(2, "garden"), b"not a state"])
    on_kafka.send_records(
        "posts", [{"id": "1", "text": HARMLESS}, {"id": "2", "text": "Our garden is in bloom"}]
    )
    worker = on_kafka.start_worker()
    on_kafka.wait_until_consumed()
    on_kafka.send_records("state", [build_state(3, "weather", bundle="other")])
    worker.wait_for_log("following state 3")
    on_kafka.send_records("posts", [{"id": "3", "text": HARMLESS}])
    on_kafka.wait_until_consumed()

    flags = sorted(
        (flag["post"]["id"], flag["reason"], flag["state"]) for flag in on_kafka.read_topic("flagged")
    )
    assert flags == [("2", "term", 2), ("3", "term", 3)]


def test_unexpected_agent_error_ends_process_with_offsets_uncommitted(on_kafka):
    worker = on_kafka.start_worker(program=INSTRUMENTED_WORKER)
    on_kafka.send_records("posts", [{"id": "before", "text": INSULT}])
    on_kafka.wait_until_consumed()
    on_kafka.send_records("posts", [{"id": "crash", "text": INSULT}, {"id": "after", "text": INSULT}])
    assert worker.popen.wait(60) == 1
    assert "ZeroDivisionError" in worker.log
    assert on_kafka.get_lag() == 2

    on_kafka.start_worker()
    on_kafka.wait_until_consumed()
    assert sorted(flag["post"]["id"] for flag in on_kafka.read_topic("flagged")) == [
        "after",
        "before",
        "crash",
    ]


def test_stop_commits_current_batch_and_flushes_statistics(on_kafka):
    worker = on_kafka.start_worker(program=INSTRUMENTED_WORKER)
    (on_kafka.directory / "slow").touch()
    on_kafka.send_records("posts", [{"id": "slow", "text": INSULT}])
    worker.wait_for_log("in a slow batch")
    worker.popen.terminate()
    (on_kafka.directory / "slow").unlink()
    assert worker.popen.wait(60) == 0
    assert on_kafka.get_lag() == 0
    flag, statistics = sorted(on_kafka.read_topic("review"), key=lambda event: event["kind"])
    assert flag["post"]["id"] == "slow"
    assert sum(statistics["posts"].values()) == len(statistics["samples"]) == 1
