"""`flagpost topics`."""

from typing import Annotated

import typer

from flagpost_stream.cli import options


@options.expand_option_groups
def show_topics(
    *,
    kafka_options: options.KafkaOptions,
    partitions: Annotated[
        int | None, typer.Option(help="For new topics; also the maximum number of workers.  [default: 6]")
    ] = None,
    replicas: Annotated[int | None, typer.Option(help="For new topics.  [default: the broker's]")] = None,
    config: options.ConfigOption = None,
) -> None:
    """Create the missing topics, and show each topic's size and lag."""
    from flagpost_stream.kafka.admin import ensure_topics, get_topic_statuses
    from flagpost_stream.kafka.cluster import Cluster

    settings = options.load_settings(config, **vars(kafka_options), partitions=partitions, replicas=replicas)
    cluster = Cluster(settings)
    ensure_topics(cluster, creates_posts_topic=True)
    statuses = get_topic_statuses(cluster)
    name_width = max(len(status.name) for status in statuses)
    print(f"{'topic':{name_width}}  partitions     records         lag")
    for name, partition_count, record_count, lag, _ in statuses:
        print(
            f"{name:{name_width}}  {partition_count:10}  {record_count:10}  {'-' if lag is None else lag:>10}"
        )
