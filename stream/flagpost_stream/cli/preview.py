"""`flagpost preview`."""

import time
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

import typer

from flagpost_stream.cli import options
from flagpost_stream.cli.terminal import exit_if_rejected, print_json_lines, print_message
from flagpost_stream.cli.worker import PostsTopicOptions

if TYPE_CHECKING:
    from flagpost_stream.kafka.cluster import Cluster


@options.expand_option_groups
def preview_records(
    *,
    count: Annotated[int, typer.Option(min=1, help="The maximum number of records.")] = 10,
    timeout: Annotated[float, typer.Option(min=0, help="Seconds to wait if no record is unread.")] = 10,
    kafka_options: options.KafkaOptions,
    topic_options: PostsTopicOptions,
    config: options.ConfigOption = None,
) -> None:
    """Show how a worker would read the next records of the posts topic. Nothing is committed."""
    from pydantic_core import to_json

    from flagpost_stream.kafka.cluster import Cluster
    from flagpost_stream.kafka.decoding import RecordDecoder
    from flagpost_stream.messages.topics import POSTS

    cluster = Cluster(options.load_settings(config, **vars(kafka_options), **topic_options.build_flags()))
    decoder = RecordDecoder(POSTS, cluster.settings)
    offsets = _find_next_offsets(cluster, ignores_group=topic_options.start_from is not None)
    records = list(islice(_read_records(cluster, offsets, timeout), count))
    rejected_count = 0
    for record in records:
        posts, rejected_records = decoder.decode_records([record])
        result = {"error": rejected_records[0].reason} if rejected_records else {"posts": list(posts)}
        print_json_lines([to_json({"partition": record.partition, "offset": record.offset} | result)])
        rejected_count += len(rejected_records)
    if not records:
        print_message(
            "no record is unread; to see earlier ones, pass --start-from earliest or an age such as 1h"
        )
    exit_if_rejected(rejected_count)


def _find_next_offsets(cluster: Cluster, ignores_group: bool) -> dict[Any, int]:
    """Return the offsets at which the workers would continue, or those of `start_from` if `ignores_group`."""
    from flagpost_stream.kafka.clients import open_admin_client
    from flagpost_stream.kafka.offsets import get_group_positions, resolve_offsets
    from flagpost_stream.kafka.time_range import require_posts_topic
    from flagpost_stream.messages.topics import POSTS

    with open_admin_client(cluster) as admin:
        identity = require_posts_topic(admin, cluster)
        positions = (
            {} if ignores_group else get_group_positions(admin, cluster.get_group_name(POSTS.name), identity)
        )
        start = "earliest" if positions else cluster.settings.start_from
        return resolve_offsets(admin, identity.partitions, start) | positions


def _read_records(cluster: Cluster, offsets: dict[Any, int], timeout_seconds: float) -> Iterator[Any]:
    """Yield the records after `offsets`. Without any, yield the first that arrive in `timeout_seconds`."""
    from flagpost_stream.kafka.clients import open_consumer, poll_batches, seek_offsets

    with open_consumer(cluster) as consumer:
        seek_offsets(consumer, offsets)
        has_records = False
        for records in poll_batches(consumer, consumer.end_offsets(list(offsets))):
            has_records = has_records or bool(records)
            yield from records
        deadline, new_batches = time.monotonic() + timeout_seconds, poll_batches(consumer, None)
        while not has_records and time.monotonic() < deadline:
            records = next(new_batches)
            has_records = bool(records)
            yield from records
