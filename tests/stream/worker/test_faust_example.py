import json
from pathlib import Path

from kafka import KafkaAdminClient, KafkaConsumer
from kafka.admin import ConfigResource
from support.harness import HARMLESS, INSULT, wait_until

from flagpost_stream.kafka.admin import get_committed_offsets

EXAMPLE = Path(__file__).parents[3] / "docs" / "examples" / "faust_app.py"
COMMENTS = [{"id": "1", "text": INSULT}, b"not json", {"id": "2"}, {"id": "3", "text": HARMLESS}]


def test_example_app_skips_invalid_records_and_commits_only_delivered_flags(on_kafka, broker):
    comments_topic, flagged_topic = map(on_kafka.qualify_topic, ("comments", "flagged-comments"))

    def get_offsets():
        offsets = get_committed_offsets(admin, on_kafka.qualify_topic("comment-moderation"))
        return [committed.offset for committed in offsets.values() if committed.offset > 0]

    def limit_flag_size(max_bytes):
        admin.alter_configs([ConfigResource("TOPIC", flagged_topic, {"max.message.bytes": str(max_bytes)})])

    with KafkaAdminClient(bootstrap_servers=broker) as admin:
        topics = [comments_topic, flagged_topic]
        admin.create_topics({topic: {"num_partitions": 1, "replication_factor": 1} for topic in topics})
        admin.wait_for_topics(topics)
        limit_flag_size(10)
        on_kafka.send_records("comments", COMMENTS)
        process = on_kafka.start_process("worker", program=[EXAMPLE])
        assert process.popen.wait(120) != 0
        assert "MessageSizeTooLarge" in process.log
        assert get_offsets() == []

        limit_flag_size(1_000_000)
        process = on_kafka.start_process("worker", program=[EXAMPLE])
        wait_until(lambda: get_offsets() == [len(COMMENTS)] or process.popen.poll() is not None)
        assert get_offsets() == [len(COMMENTS)], process.log
    assert process.stop() == 0
    with KafkaConsumer(flagged_topic, bootstrap_servers=broker, auto_offset_reset="earliest") as consumer:
        (records,) = wait_until(lambda: consumer.poll(timeout_ms=500)).values()
    (flag,) = (json.loads(record.value) for record in records)
    assert flag["id"] == "1"
    assert "offensive" in flag["labels"]
