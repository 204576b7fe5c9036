"""`flagpost resend`."""

from typing import Annotated

import typer

from flagpost_stream.cli import options
from flagpost_stream.cli.terminal import exit_if_rejected, print_message


@options.expand_option_groups
def resend_dead_letters(
    *,
    discard: Annotated[bool, typer.Option("--discard", help="Mark them as handled, and send none.")] = False,
    kafka_options: options.KafkaOptions,
    config: options.ConfigOption = None,
) -> None:
    """Send each dead letter back to its topic, once, or discard them."""
    from flagpost_stream.kafka import clients
    from flagpost_stream.kafka.admin import ensure_topics
    from flagpost_stream.kafka.cluster import Cluster
    from flagpost_stream.kafka.dead_letters import decode_headers, is_complete
    from flagpost_stream.kafka.records import select_replay_headers
    from flagpost_stream.messages.topics import DEAD_LETTERS, TOPICS

    cluster = Cluster(options.load_settings(config, **vars(kafka_options)))
    ensure_topics(cluster, [DEAD_LETTERS])
    known_topics = {cluster.get_topic_name(topic.name) for topic in TOPICS}
    sent_count = skipped_count = 0
    with (
        clients.open_consumer(cluster, cluster.get_group_name(DEAD_LETTERS)) as consumer,
        clients.open_producer(cluster) as producer,
    ):
        # Stopping at the current end offsets prevents an infinite loop when a record is rejected again.
        end_offsets = consumer.end_offsets(
            clients.assign_topic(consumer, cluster.get_topic_name(DEAD_LETTERS))
        )
        for letters in clients.poll_batches(consumer, end_offsets):
            records = []
            for letter in () if discard else letters:
                if (topic := decode_headers(letter).get("topic", "")) in known_topics and is_complete(letter):
                    records.append((topic, letter.key, letter.value, select_replay_headers(letter.headers)))
                else:
                    print_message(f"dead letter {letter.offset}: it is truncated, or is from another topic")
            clients.deliver_records(producer, records)
            clients.commit_records(consumer, letters)
            sent_count += len(records)
            skipped_count += len(letters) - len(records)
    if discard:
        print_message(f"discarded {skipped_count:,} dead letters")
        return
    print_message(f"sent {sent_count:,} dead letters again")
    exit_if_rejected(skipped_count)
