"""`flagpost produce`."""

from typing import TYPE_CHECKING

from flagpost.errors import FlagpostError
from flagpost_stream.cli import options
from flagpost_stream.cli.terminal import exit_if_rejected, print_message
from flagpost_stream.sources import is_live_feed

if TYPE_CHECKING:
    from flagpost_stream.kafka.cluster import Cluster
    from flagpost_stream.sources.file import PostFile

BATCH_SIZE = 8192


@options.expand_option_groups
def produce_posts(
    source: options.SourceArgument,
    *,
    kafka_options: options.KafkaOptions,
    file_options: options.FileOptions,
    new: options.NewOption = False,
    data_dir: options.DataDirOption = None,
    config: options.ConfigOption = None,
) -> None:
    """Send the posts of a file or a live feed to the posts topic."""
    from flagpost_stream.kafka.cluster import Cluster
    from flagpost_stream.sources.file import PostFile

    settings = options.load_settings(
        config, **vars(kafka_options), data_dir=data_dir, fields=file_options.parse_field_paths()
    )
    cluster = Cluster(settings)
    if is_live_feed(source):
        _send_feed(source, cluster, resume=not new)
    else:
        _send_file(file_options.create_file(PostFile, source, settings), cluster)


def _send_file(file: PostFile, cluster: Cluster) -> None:
    from flagpost_stream.kafka.admin import ensure_topics
    from flagpost_stream.kafka.clients import deliver_records, open_producer
    from flagpost_stream.messages.post import get_post_key
    from flagpost_stream.messages.topics import POSTS

    ensure_topics(cluster, [POSTS.name])
    topic, serialise_post, sent_count = (
        cluster.get_topic_name(POSTS.name),
        POSTS.adapter.serializer.to_json,
        0,
    )
    try:
        with open_producer(cluster) as producer:
            for posts in file.read_posts(BATCH_SIZE):
                deliver_records(
                    producer,
                    [
                        (topic, get_post_key(post.get("site"), post["id"]).encode(), serialise_post(post))
                        for post in posts
                    ],
                )
                sent_count += len(posts)
    except FlagpostError as error:
        if sent_count:
            raise FlagpostError(f"{error} (after {sent_count:,} posts were sent)") from error
        raise
    print_message(f"sent {sent_count:,} posts to {topic}")
    exit_if_rejected(file.rejected_count)


def _send_feed(source: str, cluster: Cluster, resume: bool) -> None:
    """Relay the feed `source` until a signal, with the transport that retries while the broker is down."""
    from flagpost_stream.cli.logs import start_logging
    from flagpost_stream.kafka.admin import ensure_topics
    from flagpost_stream.kafka.producer import open_kafka_transport
    from flagpost_stream.lifecycle import ProcessApp, run_app
    from flagpost_stream.messages.topics import POSTS
    from flagpost_stream.sources.live import prepare_relay

    async def configure_app(app: ProcessApp) -> None:
        app.add_dependency(relay_factory(await app.add_async_context(open_kafka_transport(cluster))))

    destination = f"{cluster.address}/{cluster.get_topic_name(POSTS.name)}"
    relay_factory = prepare_relay(source, cluster.settings, destination, resume)
    ensure_topics(cluster, [POSTS.name])
    start_logging(cluster.settings)
    run_app(configure_app)
