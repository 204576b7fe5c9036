"""A topic's identity, and the offsets of its consumer group. Each function blocks on an admin client."""

import time
from datetime import datetime
from typing import Any, Literal, NamedTuple

from kafka import OffsetAndMetadata, TopicPartition
from kafka.admin import OffsetSpec
from kafka.errors import KafkaError, NoError, UnknownMemberIdError, UnknownTopicOrPartitionError, for_code

from flagpost_stream.kafka.cluster import CONNECT_TIMEOUT_SECONDS

type StartPosition = Literal["earliest", "latest"] | datetime


class TopicIdentity(NamedTuple):
    """Changes when a topic is deleted and created again, or gains partitions."""

    name: str
    topic_id: str
    partition_count: int

    @property
    def partitions(self) -> list[Any]:
        return [TopicPartition(self.name, index) for index in range(self.partition_count)]


def describe_topic(admin: Any, topic: str) -> TopicIdentity | None:
    """Return the identity of `topic`, or None if it does not exist."""
    (description,) = admin.describe_topics([topic])
    error_class = for_code(description["error_code"])
    if error_class is UnknownTopicOrPartitionError:
        return None
    if error_class is not NoError:
        raise error_class(topic)
    return TopicIdentity(topic, str(description.get("topic_id") or ""), len(description["partitions"]))


def build_commit_metadata(admin: Any, identity: TopicIdentity) -> str:
    """Return the metadata that ties a committed offset to one incarnation of a topic."""
    return f"{admin.describe_cluster().get('cluster_id')}/{identity.topic_id}"


def is_stale_commit(committed_metadata: str | None, current_metadata: str) -> bool:
    """Return whether an offset was committed for an earlier topic of the same name.

    An offset that a tool has set, or has translated from another cluster, is trusted.

    >>> [is_stale_commit(metadata, "cluster/new") for metadata in ("cluster/old", "other/old", "")]
    [True, False, False]
    """
    cluster_id, _, topic_id = (committed_metadata or "").rpartition("/")
    current_cluster_id, _, current_topic_id = current_metadata.rpartition("/")
    return cluster_id == current_cluster_id and topic_id != current_topic_id


def get_committed_offsets(admin: Any, group: str) -> Any:
    """Return the offsets of `group` by partition, retrying while a new cluster starts its coordinator."""
    deadline = time.monotonic() + 2 * CONNECT_TIMEOUT_SECONDS
    while True:
        try:
            return admin.list_group_offsets(group)[group]
        except KafkaError as error:
            if not error.retriable or time.monotonic() > deadline:
                raise
            time.sleep(0.2)


def get_group_positions(admin: Any, group: str, identity: TopicIdentity) -> dict[Any, int]:
    """Return the offsets of `group` in the topic `identity`. One for an earlier topic of that name is 0."""
    current_metadata = build_commit_metadata(admin, identity)
    return {
        partition: 0 if is_stale_commit(commit.metadata, current_metadata) else commit.offset
        for partition, commit in get_committed_offsets(admin, group).items()
        if partition.topic == identity.name and commit.offset >= 0
    }


def resolve_offsets(admin: Any, partitions: list[Any], position: StartPosition) -> dict[Any, int]:
    """Return the offset of `position` in each of `partitions`. A time after the last record is the end."""
    if not isinstance(position, datetime):
        spec = OffsetSpec.EARLIEST if position == "earliest" else OffsetSpec.LATEST
        return _list_offsets(admin, partitions, spec)
    # The ends are read first, so that a record that arrives between the requests is not skipped.
    end_offsets = _list_offsets(admin, partitions, OffsetSpec.LATEST)
    offsets = _list_offsets(admin, partitions, max(0, int(position.timestamp() * 1000)))
    return {
        partition: end_offsets[partition] if offset < 0 else offset for partition, offset in offsets.items()
    }


def _list_offsets(admin: Any, partitions: list[Any], spec: Any) -> dict[Any, int]:
    results = admin.list_partition_offsets(dict.fromkeys(partitions, spec))
    return {partition: result.offset for partition, result in results.items()}


def initialise_group_offsets(admin: Any, group: str, identity: TopicIdentity, start: StartPosition) -> None:
    """Commit the offsets of `start` for `group`, unless it has any in the topic `identity`.

    After that, a partition without an offset is a new one, and is read from its beginning.
    """
    if start == "earliest" or get_group_positions(admin, group, identity):
        return
    metadata = build_commit_metadata(admin, identity)
    commits = {
        partition: OffsetAndMetadata(offset, metadata, -1)
        for partition, offset in resolve_offsets(admin, identity.partitions, start).items()
    }
    for error_class in admin.alter_group_offsets(group, commits).values():
        # A group with members refuses the commit: a worker that started at the same time has made it.
        if error_class not in (NoError, UnknownMemberIdError):
            raise error_class(group)


def measure_lag_seconds(admin: Any, positions: dict[Any, int]) -> float:
    """Return the age, to 2%, of the oldest unread record. `positions` has only partitions that have one.

    It bisects on the broker's time index, so it fetches no record and needs no right to read the topic.
    """
    now = time.time()

    def has_older_unread_record(age_seconds: float) -> bool:
        offsets = _list_offsets(admin, list(positions), int((now - age_seconds) * 1000))
        return any(offset < 0 or offset > positions[partition] for partition, offset in offsets.items())

    min_age, max_age = 0.5, 1e8
    if not positions or not has_older_unread_record(min_age):
        return 0
    while max_age > 1.02 * min_age:
        age = (min_age * max_age) ** 0.5
        min_age, max_age = (age, max_age) if has_older_unread_record(age) else (min_age, age)
    return round(min_age, 1)
