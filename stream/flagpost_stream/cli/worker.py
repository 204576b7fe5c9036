"""`flagpost worker`."""

from dataclasses import dataclass
from typing import Annotated

import typer

from flagpost_stream.cli import options


@dataclass
class PostsTopicOptions:
    """Options that say which topic holds the posts, and how to read it."""

    posts_topic: Annotated[str | None, typer.Option(help="An existing topic to read posts from.")] = None
    consumer_group: Annotated[str | None, typer.Option(help="The workers' consumer group.")] = None
    start_from: Annotated[
        str | None,
        typer.Option(
            help="Where a new group starts: earliest, latest, a time or an age.  [default: earliest]"
        ),
    ] = None
    schema_registry_url: Annotated[
        str | None, typer.Option(help="The Schema Registry of Avro, Protobuf or JSON Schema records.")
    ] = None
    field: Annotated[
        list[str] | None,
        typer.Option("--field", metavar="NAME=PATH", help="Path of a field, such as text=comment.body."),
    ] = None

    def build_flags(self) -> dict[str, object]:
        """Return these options as settings."""
        flags = dict(vars(self))
        field_paths = options.parse_assignments(
            flags.pop("field"), "--field takes NAME=PATH, such as text=body"
        )
        return flags | {"fields": field_paths or None}


@options.expand_option_groups
def start_worker(
    *,
    kafka_options: options.KafkaOptions,
    topic_options: PostsTopicOptions,
    model_options: options.ModelOptions,
    url: options.UrlOption = None,
    data_dir: options.DataDirOption = None,
    metrics_port: Annotated[
        int | None, typer.Option(help="Serve /healthz, /readyz and /metrics on this port.")
    ] = None,
    config: options.ConfigOption = None,
) -> None:
    """Screen the posts topic. Start more workers for more throughput."""
    from flagpost_stream.cli.logs import start_logging
    from flagpost_stream.kafka.cluster import Cluster
    from flagpost_stream.worker.app import run_worker
    from flagpost_stream.worker.scoring import ScoringService
    from flagpost_stream.worker.startup import prepare_cluster

    flags = vars(kafka_options) | topic_options.build_flags() | vars(model_options)
    settings = options.load_settings(config, **flags, url=url, data_dir=data_dir, metrics_port=metrics_port)
    cluster = Cluster(settings)
    classifier = settings.load_classifier()
    prepare_cluster(cluster, classifier)
    start_logging(settings)
    run_worker(cluster, ScoringService(classifier, emits_verdicts=settings.publish_verdicts))
