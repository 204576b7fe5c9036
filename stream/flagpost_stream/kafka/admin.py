"""Topic creation, consumer lag and the members of consumer groups."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from kafka.errors import (
    GroupAuthorizationFailedError,
    InvalidConfigurationError,
    KafkaError,
    NoError,
    PolicyViolationError,
    TopicAlreadyExistsError,
    TopicAuthorizationFailedError,
    for_code,
)

from flagpost.errors import FlagpostError
from flagpost_stream.kafka.clients import open_admin_client
from flagpost_stream.kafka.cluster import CONSUMER_GROUPS, Cluster
from flagpost_stream.kafka.offsets import (
    TopicIdentity,
    describe_topic,
    get_committed_offsets,
    get_group_positions,
    measure_lag_seconds,
    resolve_offsets,
)
from flagpost_stream.messages.topics import DEAD_LETTERS, POSTS, STATE, TOPICS, VERDICTS

TOPIC_NAMES = (*(topic.name for topic in TOPICS), DEAD_LETTERS)

RETENTION_DAYS = 7

_DEFAULT_CONFIGS = {"retention.ms": str(RETENTION_DAYS * 86_400_000)}
_STATE_CONFIGS = {"cleanup.policy": "compact"}
# Kafka deletes and compacts only closed segments. Some providers forbid or limit these settings.
_DEFAULT_SEGMENT_CONFIGS = {"segment.ms": "86400000"}
_STATE_SEGMENT_CONFIGS = {"segment.bytes": str(50 << 20), "max.compaction.lag.ms": "3600000"}


class TopicStatus(NamedTuple):
    name: str
    partition_count: int
    record_count: int
    lag: int | None
    """None for a topic that no flagpost consumer group reads."""
    lag_seconds: float | None


def list_enabled_topics(cluster: Cluster) -> list[str]:
    """Return `TOPIC_NAMES` without those that the settings of `cluster` turn off."""
    return [name for name in TOPIC_NAMES if name != VERDICTS.name or cluster.settings.publish_verdicts]


def ensure_topics(
    cluster: Cluster, names: Iterable[str] | None = None, *, creates_posts_topic: bool = False
) -> None:
    """Create those of the topics `names`, by default all, that are missing. Others need no right to create.

    A missing `posts_topic` is probably misspelt, so it raises `FlagpostError` unless `creates_posts_topic`.
    """
    with open_admin_client(cluster) as admin:
        missing_names = [
            name
            for name in (list_enabled_topics(cluster) if names is None else names)
            if not describe_topic(admin, cluster.get_topic_name(name))
        ]
        if not missing_names:
            return
        if POSTS.name in missing_names and cluster.settings.posts_topic and not creates_posts_topic:
            raise FlagpostError(
                f"posts_topic {cluster.settings.posts_topic} does not exist; correct the name, or create "
                "the topic with `flagpost topics`"
            )
        if refused_names := _create_topics(admin, cluster, missing_names, sets_segments=True):
            _create_topics(admin, cluster, refused_names, sets_segments=False)
        admin.wait_for_topics(list(map(cluster.get_topic_name, missing_names)))
        # On a new cluster this initialises the group coordinator, without which consumers log errors.
        with suppress(KafkaError):
            get_committed_offsets(admin, cluster.get_group_name(POSTS.name))


def _create_topics(admin: Any, cluster: Cluster, names: list[str], sets_segments: bool) -> list[str]:
    """Create the topics `names`, and return those whose segment settings the broker may have refused."""
    names_by_topic = {cluster.get_topic_name(name): name for name in names}
    specs = {topic: _build_topic_spec(cluster, name, sets_segments) for topic, name in names_by_topic.items()}
    refused_names = []
    for result in admin.create_topics(specs, raise_errors=False)["topics"]:
        error_class = for_code(result["error_code"])
        if sets_segments and error_class in (PolicyViolationError, InvalidConfigurationError):
            refused_names.append(names_by_topic[result["name"]])
        elif error_class not in (NoError, TopicAlreadyExistsError):
            cause = result["error_message"] or error_class.__name__
            raise FlagpostError(f"cannot create the topic {result['name']}: {cause}")
    return refused_names


def _build_topic_spec(cluster: Cluster, name: str, sets_segments: bool) -> dict[str, Any]:
    is_state = name == STATE.name
    configs = _STATE_CONFIGS if is_state else _DEFAULT_CONFIGS
    segment_configs = _STATE_SEGMENT_CONFIGS if is_state else _DEFAULT_SEGMENT_CONFIGS
    return {
        "num_partitions": 1 if name in (STATE.name, DEAD_LETTERS) else cluster.settings.partitions,
        "replication_factor": cluster.settings.replicas or -1,
        "configs": configs | segment_configs if sets_segments else configs,
    }


def get_topic_statuses(cluster: Cluster) -> list[TopicStatus]:
    """Return the size and lag of each topic in `TOPIC_NAMES` that exists and that the client may describe."""
    statuses = []
    with open_admin_client(cluster) as admin:
        for name in TOPIC_NAMES:
            with suppress(TopicAuthorizationFailedError):
                if identity := describe_topic(admin, cluster.get_topic_name(name)):
                    group = cluster.get_group_name(name) if name in CONSUMER_GROUPS else None
                    statuses.append(_get_topic_status(admin, identity, group))
    return statuses


def _get_topic_status(admin: Any, identity: TopicIdentity, group: str | None) -> TopicStatus:
    committed_offsets = None
    with suppress(GroupAuthorizationFailedError):
        committed_offsets = get_group_positions(admin, group, identity) if group else None
    start_offsets = resolve_offsets(admin, identity.partitions, "earliest")
    end_offsets = resolve_offsets(admin, identity.partitions, "latest")
    record_count = sum(end_offsets.values()) - sum(start_offsets.values())
    if committed_offsets is None:
        return TopicStatus(identity.name, identity.partition_count, record_count, None, None)
    lagging_positions = {}
    for partition, start_offset in start_offsets.items():
        offset, end_offset = committed_offsets.get(partition, start_offset), end_offsets[partition]
        # A consumer whose offset is out of range continues at the start.
        if (position := offset if start_offset <= offset <= end_offset else start_offset) < end_offset:
            lagging_positions[partition] = position
    lag = sum(end_offsets[partition] - position for partition, position in lagging_positions.items())
    lag_seconds = measure_lag_seconds(admin, lagging_positions)
    return TopicStatus(identity.name, identity.partition_count, record_count, lag, lag_seconds)


def list_group_client_ids(cluster: Cluster, topic_name: str) -> list[str]:
    """Return the client id of each member of the group that reads the unprefixed `topic_name`."""
    group = cluster.get_group_name(topic_name)
    with open_admin_client(cluster) as admin:
        # This waits for the coordinator, and raises if the client has no right to the group.
        get_committed_offsets(admin, group)
        return [member["client_id"] for member in admin.describe_groups([group])[group]["members"]]


def count_group_members(cluster: Cluster, topic_name: str) -> int:
    return len(list_group_client_ids(cluster, topic_name))
