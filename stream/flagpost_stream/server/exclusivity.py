"""Ensures that only one `serve` uses a set of topics.

A second one would take half of the `review` partitions, repeat decision ids and replace the policy.
"""

import hashlib
import time
from pathlib import Path

from flagpost.errors import FlagpostError
from flagpost_stream.kafka.admin import count_group_members
from flagpost_stream.kafka.cluster import Cluster
from flagpost_stream.messages.state import State
from flagpost_stream.messages.topics import REVIEW

MEMBER_EXPIRY_TIMEOUT_SECONDS = 15
"""Above the consumers' session timeout, after which Kafka removes a crashed member from its group."""

_POLL_INTERVAL_SECONDS = 0.5


def compute_server_id(lock_path: Path) -> str:
    """Return an id of the data directory that contains `lock_path`. A copy of it has another id."""
    status = lock_path.stat()
    return hashlib.sha256(f"{status.st_ino} {status.st_ctime_ns}".encode()).hexdigest()[:16]


def claim_topics(cluster: Cluster, own_state: State, published_state: State | None, take_over: bool) -> None:
    """Raise `FlagpostError` unless the publisher of `own_state` may replace `published_state`. Blocks.

    The topics of another store need `take_over`. Those of a running server are never available.
    """
    settings = cluster.settings
    if published_state and published_state.store_id not in (None, own_state.store_id) and not take_over:
        raise FlagpostError(
            f"the topics {settings.topic_prefix}* belong to a `flagpost serve` with another store than"
            f" {settings.data_dir}: use its data_dir or another topic_prefix; if that store is lost,"
            " restore a backup or pass --take-over"
        )
    if published_state and published_state.server_id == own_state.server_id:
        # The lock on the data directory excludes that server, so a restart after a crash need not wait.
        return
    deadline = time.monotonic() + MEMBER_EXPIRY_TIMEOUT_SECONDS
    while count_group_members(cluster, REVIEW.name):
        if time.monotonic() > deadline:
            raise FlagpostError(
                f"another `flagpost serve` is running on the topics {settings.topic_prefix}*: stop it first"
            )
        time.sleep(_POLL_INTERVAL_SECONDS)


def check_state_publisher(own_state: State, replaced_state: State | None, state: State) -> None:
    """Raise `FlagpostError` unless `state` comes from the publisher of `own_state` or of `replaced_state`.

    Two servers that start simultaneously can both pass `claim_topics`.
    """
    if state.server_id not in (None, own_state.server_id, replaced_state and replaced_state.server_id):
        raise FlagpostError("another `flagpost serve` has started on the same topics; run only one")
