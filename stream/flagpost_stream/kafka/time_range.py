"""Reading the posts of a time range without joining a group, committing an offset or creating a topic."""

from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

from flagpost.errors import FlagpostError
from flagpost_stream.kafka.clients import open_admin_client, open_consumer, poll_batches, seek_offsets
from flagpost_stream.kafka.cluster import Cluster
from flagpost_stream.kafka.decoding import RecordDecoder
from flagpost_stream.kafka.offsets import TopicIdentity, describe_topic, resolve_offsets
from flagpost_stream.messages.post import Post
from flagpost_stream.messages.topics import POSTS
from flagpost_stream.messages.transport import SourcedBatch


def require_posts_topic(admin: Any, cluster: Cluster) -> TopicIdentity:
    """Return the identity of the posts topic of `cluster`. Raises `FlagpostError` if it does not exist."""
    topic = cluster.get_topic_name(POSTS.name)
    if not (identity := describe_topic(admin, topic)):
        raise FlagpostError(f"the topic {topic} does not exist")
    return identity


def read_posts_in_range(
    cluster: Cluster, start: datetime | None, end: datetime | None, on_rejected: Callable[[str], None]
) -> Iterator[SourcedBatch[Post]]:
    """Yield batches of the posts and deletions whose record's timestamp is in [`start`, `end`).

    Records are decoded as a worker does it, and `on_rejected` is called with a line about each unusable
    one. Records that arrive after the first batch are left out.
    """
    decoder = RecordDecoder(POSTS, cluster.settings)
    with open_admin_client(cluster) as admin:
        partitions = require_posts_topic(admin, cluster).partitions
        start_offsets = resolve_offsets(admin, partitions, start or "earliest")
    start_ms = start.timestamp() * 1000 if start else float("-inf")
    end_ms = end.timestamp() * 1000 if end else float("inf")
    with open_consumer(cluster) as consumer:
        seek_offsets(consumer, start_offsets)
        # Producers set the timestamps, so a record of the range may follow one that is after `end`.
        for records in poll_batches(consumer, consumer.end_offsets(partitions)):
            posts, rejected_records = decoder.decode_records(
                record for record in records if start_ms <= record.timestamp < end_ms
            )
            for record, reason in rejected_records:
                on_rejected(f"partition {record.partition}, offset {record.offset}: {reason}")
            if posts:
                yield posts
