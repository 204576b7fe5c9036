import asyncio
import json
import signal
import time

from aiokafka import AIOKafkaProducer
from kafka import OffsetAndMetadata, TopicPartition
from support.harness import HARMLESS, INSULT, wait_until
from support.kafka_fixture import build_insults

from flagpost import Policy
from flagpost.bundle import Bundle
from flagpost_stream.kafka.metrics import TopicMonitor
from flagpost_stream.kafka.offsets import build_commit_metadata, describe_topic
from flagpost_stream.kafka.producer import open_kafka_transport
from flagpost_stream.kafka.state import StateTopicWatcher, read_latest_state
from flagpost_stream.messages.state import State


def build_state(number, term):
    return State(number=number, bundle=Bundle().digest, policy=Policy(blocked=[term])).model_dump(mode="json")


def test_worker_reads_recreated_topics_from_start_and_is_not_ready_without_posts(kafka):
    kafka.create_topics()
    kafka.send_records("state", [build_state(1, "garden")])
    kafka.send_records("posts", build_insults("old", 100))
    worker = kafka.start_worker()
    kafka.wait_until_consumed()

    worker.process.popen.send_signal(signal.SIGSTOP)
    for name in ("posts", "state"):
        kafka.delete_topic(name)
    kafka.create_topics()
    kafka.send_records("state", [build_state(2, "weather")])
    kafka.send_records("posts", new_posts := build_insults("new", 300))
    worker.process.popen.send_signal(signal.SIGCONT)
    worker.process.wait_for_log("posts was deleted").wait_for_log("following state 2")
    kafka.wait_until_consumed()
    assert kafka.read_flagged_ids() >= {post["id"] for post in new_posts}

    kafka.delete_topic("posts")
    worker.wait_for_parts("topic")
    kafka.create_topics("posts")
    kafka.send_records("posts", [{"id": "last", "text": HARMLESS}])
    kafka.wait_until_consumed()
    assert "last" in kafka.read_flagged_ids()
    assert worker.get_failing_parts() == []


def test_offsets_of_deleted_topic_are_ignored_and_removed_records_are_reported(kafka):
    kafka.create_topics()
    topic = kafka.cluster.get_topic_name("posts")
    stale_partition, truncated_partition = TopicPartition(topic, 0), TopicPartition(topic, 1)
    kafka.send_records("posts", build_insults("stale", 3))
    kafka.send_records("posts", [(post, {"partition": 1}) for post in build_insults("truncated", 10)])
    identity = describe_topic(kafka.admin, topic)
    commits = {
        stale_partition: (3, build_commit_metadata(kafka.admin, identity._replace(topic_id="deleted"))),
        truncated_partition: (2, build_commit_metadata(kafka.admin, identity)),
    }
    kafka.admin.alter_group_offsets(
        kafka.cluster.get_group_name("posts"),
        {partition: OffsetAndMetadata(*commit, -1) for partition, commit in commits.items()},
    )
    kafka.admin.delete_records({truncated_partition: 9})
    assert kafka.get_status().lag == 4

    worker = kafka.start_worker()
    kafka.wait_until_consumed()
    assert kafka.read_flagged_ids() == {"stale0", "stale1", "stale2", "truncated9"}
    assert worker.get_metric("flagpost_records_lost_total") == 7
    assert f"7 records of {topic} were removed before they were read: partition 1" in worker.process.log


def test_empty_state_topic_is_reported_so_that_state_is_sent_again(kafka):
    async def wait_for_report():
        is_reported = asyncio.Event()
        async with (
            open_kafka_transport(kafka.cluster) as transport,
            StateTopicWatcher(transport, is_reported.set),
        ):
            await asyncio.wait_for(is_reported.wait(), 60)

    assert read_latest_state(kafka.cluster) is None
    kafka.create_topics("state")
    kafka.send_records("state", [build_state(1, "garden"), b"not a state"])
    assert read_latest_state(kafka.cluster).number == 1
    kafka.send_records("state", [{"number": 2, "bundle": "released", "policy": {"blocked": ["a, b"]}}])
    assert read_latest_state(kafka.cluster).policy.blocked == ('"a, b"',)
    kafka.delete_topic("state")
    kafka.create_topics("state")
    asyncio.run(wait_for_report())


def test_aborted_transactions_at_end_leave_no_lag(kafka, broker):
    async def send_transactions():
        topic = kafka.cluster.get_topic_name("posts")
        async with AIOKafkaProducer(bootstrap_servers=broker, transactional_id=topic) as producer:
            for post_id in ("committed", "aborted"):
                await producer.begin_transaction()
                await producer.send_and_wait(
                    topic, json.dumps({"id": post_id, "text": INSULT}).encode(), partition=0
                )
                await (producer.abort_transaction if post_id == "aborted" else producer.commit_transaction)()

    kafka.create_topics()
    kafka.start_worker()
    asyncio.run(send_transactions())
    wait_until(lambda: kafka.get_status().record_count == 4)
    kafka.wait_until_consumed()
    assert kafka.read_flagged_ids() == {"committed"}
    assert [post["id"] for post in kafka.read_messages("posts")] == ["committed"]


def test_lag_in_seconds_is_age_of_oldest_unread_record(kafka):
    kafka.flagpost.settings["posts_topic"] = topic = kafka.cluster.qualify_name("comments")
    kafka.create_topics("posts", "labels")
    now_ms = int(time.time() * 1000)
    kafka.send_records(
        "posts", [(b"{}", {"timestamp_ms": now_ms - hours * 3_600_000}) for hours in (90, 20, 1)]
    )
    commit = {TopicPartition(topic, 0): OffsetAndMetadata(1, "", -1)}
    kafka.admin.alter_group_offsets(kafka.cluster.get_group_name("posts"), commit)

    metrics = {
        family.name: family for family in asyncio.run(TopicMonitor(kafka.cluster).get_collector()).collect()
    }
    hours = {
        sample.labels["topic"]: sample.value / 3600
        for sample in metrics["flagpost_topic_lag_seconds"].samples
    }
    assert hours["labels"] == 0
    assert 19.5 < hours["posts"] < 20.5
