"""`flagpost tail`."""

from typing import Annotated, Any

import typer

from flagpost.errors import FlagpostError
from flagpost_stream.cli import options
from flagpost_stream.cli.terminal import print_json_lines


@options.expand_option_groups
def tail_topic(
    topic: Annotated[str, typer.Argument(help="flagged, decisions, dead-letters, posts, labels, ...")],
    *,
    follow: Annotated[bool, typer.Option(help="Wait for new records, or stop at the end.")] = True,
    new: Annotated[bool, typer.Option("--new", help="Skip the existing records.")] = False,
    kafka_options: options.KafkaOptions,
    config: options.ConfigOption = None,
) -> None:
    """Print a topic as JSON Lines, from its beginning."""
    from flagpost_stream.kafka.admin import TOPIC_NAMES, ensure_topics
    from flagpost_stream.kafka.clients import assign_topic, open_consumer, poll_batches
    from flagpost_stream.kafka.cluster import Cluster
    from flagpost_stream.messages.topics import DEAD_LETTERS

    cluster = Cluster(options.load_settings(config, **vars(kafka_options)))
    names_by_topic = {cluster.get_topic_name(name): name for name in TOPIC_NAMES}
    name = topic if topic in TOPIC_NAMES else names_by_topic.get(topic, "")
    if name not in TOPIC_NAMES:
        raise FlagpostError(f"there is no topic {topic!r}; choose one of {', '.join(TOPIC_NAMES)}")
    ensure_topics(cluster, [name])
    format_record = _format_dead_letter if name == DEAD_LETTERS else _format_record
    with open_consumer(cluster) as consumer:
        partitions = assign_topic(consumer, cluster.get_topic_name(name))
        if new:
            consumer.seek_to_end()
        for records in poll_batches(consumer, None if follow else consumer.end_offsets(partitions)):
            print_json_lines(map(format_record, records))


def _format_record(record: Any) -> bytes:
    """Return the value of `record` as one line of JSON. A value that is not JSON becomes a JSON string."""
    from pydantic_core import from_json, to_json

    try:
        return to_json(from_json(record.value or b"null", allow_inf_nan=False))
    except ValueError:
        return to_json(record.value.decode(errors="backslashreplace"))


def _format_dead_letter(record: Any) -> bytes:
    """Return the headers and the value of `record` as one JSON object."""
    from pydantic_core import to_json

    from flagpost_stream.kafka.dead_letters import decode_headers

    value = (record.value or b"").decode(errors="backslashreplace")
    return to_json(decode_headers(record) | {"value": value})
