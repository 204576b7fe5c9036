import json
import time
from datetime import UTC, datetime, timedelta

import pytest
from kafka import KafkaAdminClient
from kafka.errors import InvalidRecordError, PolicyViolationError
from support.harness import HARMLESS, INSULT, parse_json_lines
from support.kafka_fixture import build_insults

from flagpost import FlagpostError
from flagpost_stream.kafka.admin import ensure_topics
from flagpost_stream.kafka.offsets import (
    describe_topic,
    get_committed_offsets,
    get_group_positions,
    initialise_group_offsets,
)
from flagpost_stream.kafka.time_range import read_posts_in_range

TRACEPARENT = ("traceparent", b"00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01")


@pytest.fixture
def comments(kafka):
    """The fixture `kafka`, set up for another application's topic."""
    prefix = kafka.flagpost.settings["topic_prefix"]
    kafka.flagpost.settings |= {
        "posts_topic": f"shop-{prefix}comments",
        "consumer_group": f"shop-{prefix}group",
    }
    kafka.create_topics("posts")
    return kafka


def date_record(value, hours_ago):
    return value, {"timestamp_ms": int((time.time() - hours_ago * 3600) * 1000)}


def test_worker_reads_existing_topic_of_another_shape(comments):
    comments.send_records("posts", [{"key": "before-start", "body": INSULT}])
    fields = json.dumps({"id": "key", "text": "body", "community": "forum.name"})
    policy = json.dumps({"communities": {"gardening": {"blocked": ["weather"]}}})
    worker = comments.start_worker(
        "--start-from", "latest", fields=fields, policy=policy, publish_verdicts=True
    )
    source = {"ts_ms": 1700}
    comments.send_records(
        "posts",
        [
            ({"key": "traced", "body": INSULT}, {"headers": [TRACEPARENT, ("authorization", b"secret")]}),
            b"\xef\xbb\xbf" + json.dumps({"key": "marked", "body": INSULT}).encode(),
            {"key": "malformed", "body": INSULT, "lang": ["en"], "author": {"name": "ada"}, "site": []},
            {"key": "term", "body": HARMLESS, "forum": {"name": "gardening"}},
            {"key": "clean", "body": HARMLESS},
            (None, {"key": b"traced"}),
            {"op": "u", "source": source, "before": None, "after": {"key": "marked", "body": HARMLESS}},
            {"op": "d", "source": source, "before": {"key": "malformed"}, "after": None},
        ],
    )
    comments.wait_until_consumed()

    flags = {record.key.decode(): record for record in comments.read_records("flagged")}
    assert flags.keys() == {"traced", "marked", "malformed", "term"}
    assert (flags["traced"].headers, flags["marked"].headers) == ([TRACEPARENT], [])
    term_flag = json.loads(flags["term"].value)
    assert (term_flag["matched_terms"], term_flag["effort"]) == (["weather"], "fast")
    assert term_flag["thresholds"].keys() == term_flag["scores"].keys()
    events = comments.read_messages("review")
    assert {event["post_id"] for event in events if event["kind"] == "deletion"} == {"traced", "malformed"}
    (edit,) = (event for event in events if event["kind"] == "edit")
    assert (edit["post"]["id"], edit["post"]["revision"], edit["offset"]) == ("marked", 1700, 7)
    verdicts = comments.read_messages("verdicts")
    assert sorted(verdict["post_id"] for verdict in verdicts if not verdict["flagged"]) == ["clean", "marked"]
    assert len(verdicts) == 6
    assert not any(word in json.dumps(verdicts) for word in ("idiot", "weather"))
    assert comments.read_records("dead-letters") == []
    assert worker.get_metric("flagpost_flag_latency_seconds_count") == 4
    assert get_committed_offsets(comments.admin, comments.flagpost.settings["consumer_group"])


def test_start_time_applies_only_to_group_without_offsets(comments):
    comments.send_records("posts", [date_record(b"{}", hours_ago) for hours_ago in (5, 3, 1)])
    identity = describe_topic(comments.admin, comments.cluster.get_topic_name("posts"))
    group = comments.cluster.get_group_name("posts")
    for start in (datetime.now(UTC) - timedelta(hours=4), "latest"):
        initialise_group_offsets(comments.admin, group, identity, start)
        assert get_group_positions(comments.admin, group, identity) == dict(
            zip(identity.partitions, (1, 0), strict=True)
        )


def test_misspelt_posts_topic_is_refused_and_not_created(kafka):
    kafka.flagpost.settings["posts_topic"] = topic = kafka.cluster.qualify_name("coments")
    with pytest.raises(FlagpostError, match=f"posts_topic {topic} does not exist"):
        ensure_topics(kafka.cluster)
    assert not describe_topic(kafka.admin, topic)


def test_preview_shows_next_records_and_commits_nothing(comments):
    comments.send_records("posts", [{"id": 1, "body": HARMLESS}, {"id": 2}, {"id": 3, "body": HARMLESS}])
    output = comments.flagpost("preview", "--count", 2, "--field", "text=body", status=3).stdout
    assert parse_json_lines(output) == [
        {"partition": 0, "offset": 0, "posts": [{"id": "1", "text": HARMLESS}]},
        {"partition": 0, "offset": 1, "error": "text: Field required"},
    ]
    assert not get_committed_offsets(comments.admin, comments.cluster.get_group_name("posts"))
    assert not describe_topic(comments.admin, comments.cluster.get_topic_name("flagged"))


def test_time_range_follows_record_timestamps_and_commits_nothing(comments):
    values = [*build_insults("post", 4), b"not JSON"]
    comments.send_records("posts", list(map(date_record, values, (9, 5, 1, 4, 4), strict=True)))
    now, rejections = datetime.now(UTC), []
    batches = read_posts_in_range(
        comments.cluster, now - timedelta(hours=6), now - timedelta(hours=2), rejections.append
    )
    assert [post["id"] for posts in batches for post in posts] == ["post1", "post3"]
    (rejection,) = rejections
    assert rejection.startswith("partition 0, offset 4: Invalid JSON")
    assert not get_committed_offsets(comments.admin, comments.cluster.get_group_name("posts"))


def test_tail_reads_every_compression_codec(comments):
    codecs = ["gzip", "lz4", "snappy", "zstd"]
    for codec in codecs:
        comments.send_records("posts", [{"id": codec, "text": INSULT * 20}], compression_type=codec)
    assert [post["id"] for post in comments.flagpost.read_topic("posts")] == codecs


@pytest.mark.parametrize("min_values", [{"segment.bytes": 50 << 20}, {"max.compaction.lag.ms": 21_600_000}])
def test_topics_are_created_under_limits_of_managed_cluster(kafka, monkeypatch, min_values):
    create_topics = KafkaAdminClient.create_topics

    def create_topics_with_policy(admin, specs, **options):
        results = []
        for topic, spec in specs.items():
            if any(int(spec["configs"].get(name, limit)) < limit for name, limit in min_values.items()):
                results.append(
                    {"name": topic, "error_code": PolicyViolationError.errno, "error_message": "No"}
                )
            else:
                results += create_topics(admin, {topic: spec}, **options)["topics"]
        return {"topics": results}

    monkeypatch.setattr(KafkaAdminClient, "create_topics", create_topics_with_policy)
    kafka.create_topics("posts", "state")
    assert kafka.get_status("state").partition_count == 1
    with pytest.raises(InvalidRecordError):
        kafka.send_records("state", [(b"a compacted topic refuses a record without a key", {"key": None})])
