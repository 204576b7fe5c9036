"""Assembly of the `serve` process, with Kafka or with a scoring agent of its own."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial

from flagpost import Policy
from flagpost_stream.kafka.admin import ensure_topics
from flagpost_stream.kafka.cluster import Cluster
from flagpost_stream.kafka.consumer import TopicConsumer
from flagpost_stream.kafka.producer import KafkaTransport, open_kafka_transport
from flagpost_stream.kafka.state import StateConsumer, StateTopicWatcher, read_latest_state
from flagpost_stream.learning.online_trainer import OnlineTrainer
from flagpost_stream.lifecycle import ProcessApp, run_app
from flagpost_stream.messages.post import Post
from flagpost_stream.messages.state import State
from flagpost_stream.messages.topics import DEAD_LETTERS, DECISIONS, FLAGGED, LABELS, POSTS, REVIEW, STATE
from flagpost_stream.messages.transport import MemoryTransport
from flagpost_stream.server import agents
from flagpost_stream.server.app import create_asgi_app
from flagpost_stream.server.exclusivity import check_state_publisher, claim_topics, compute_server_id
from flagpost_stream.server.review_service import ReviewService
from flagpost_stream.server.serving_state import ServingState
from flagpost_stream.server.webhooks.wiring import add_webhook_tasks
from flagpost_stream.settings import Settings
from flagpost_stream.sources.live import prepare_relay
from flagpost_stream.store import access, intake, metadata
from flagpost_stream.store.database import Store, acquire_server_lock
from flagpost_stream.worker.agent import add_scoring_agent
from flagpost_stream.worker.http_server import HttpServer, open_listener

_TOPIC_NAMES = (*(topic.name for topic in (POSTS, FLAGGED, REVIEW, LABELS, DECISIONS, STATE)), DEAD_LETTERS)
_CONSUMER_BATCH_SIZE = 250
"""Small, because a moderator's next claim waits for the transaction of the current batch."""


def run_server(
    settings: Settings, announce: Callable[[str, str | None], None], take_over: bool = False
) -> None:
    """Run `serve` until a signal or an error.

    `announce` is called with the console's URL and, on a store's first start, a login link's secret.
    With `take_over`, it accepts Kafka topics that another store has used.
    """
    relay_factory = prepare_relay(settings.source, settings, "serve") if settings.source else None

    async def configure_app(app: ProcessApp) -> None:
        if settings.kafka:
            kafka_transport = await app.add_async_context(open_kafka_transport(Cluster(settings)))
            service = ReviewService(settings, store, serving_state, trainer, kafka_transport)
            _connect_kafka_topics(app, service, kafka_transport, replaced_state)
        else:
            memory_transport = MemoryTransport()
            service = ReviewService(settings, store, serving_state, trainer, memory_transport)
            _connect_in_process(app, service, memory_transport)
        agents.add_learn_agent(app, service)
        agents.add_deployment_timer(app, service)
        agents.add_maintenance_timer(app, service)
        asgi_app = create_asgi_app(service, await add_webhook_tasks(app, service))
        app.add_dependency(HttpServer(asgi_app, listener, service.close_event_streams))
        if relay_factory:
            app.add_dependency(relay_factory(service.transport))
        url = settings.get_console_url(listener.getsockname()[1])
        await store.write(metadata.set_console_url, url)
        announce(url, await store.write(access.create_owner_link))

    with (
        closing(Store(settings.data_dir)) as store,
        acquire_server_lock(store),
        open_listener(settings.host, settings.port) as listener,
    ):
        base_classifier = settings.load_classifier().with_policy(Policy())
        trainer = OnlineTrainer(settings, store, base_classifier)
        server_id = compute_server_id(store.path.with_name("serve.lock"))
        serving_state = ServingState(settings, store, *trainer.served_model, server_id)
        replaced_state = (
            _prepare_topics(Cluster(settings), store, serving_state.state, take_over)
            if settings.kafka
            else None
        )
        run_app(configure_app)


def _prepare_topics(cluster: Cluster, store: Store, own_state: State, take_over: bool) -> State | None:
    """Create the missing topics and return their latest state. Raise if they belong to another `serve`."""
    ensure_topics(cluster, _TOPIC_NAMES)
    published_state = read_latest_state(cluster)
    claim_topics(cluster, own_state, published_state, take_over)
    if published_state and published_state.store_id not in (None, own_state.store_id):
        store.run_transaction(metadata.advance_sequences)
    return published_state


def _connect_in_process(app: ProcessApp, service: ReviewService, transport: MemoryTransport) -> None:
    transport.subscribe(REVIEW, app.add_batch_agent("enqueue", service.enqueue_events))
    scoring_service = service.serving_state.scoring_service

    async def find_known_posts(posts: Sequence[Post]) -> list[bool]:
        return await service.store.read(intake.find_known_posts, posts)

    transport.subscribe(
        POSTS, add_scoring_agent(app, scoring_service, transport, find_known_posts=find_known_posts)
    )


def _connect_kafka_topics(
    app: ProcessApp, service: ReviewService, transport: KafkaTransport, replaced_state: State | None
) -> None:
    submit_review_events = app.add_batch_agent("enqueue", service.enqueue_events)
    submit_label_events = agents.add_label_agent(app, service)
    app.add_dependency(TopicConsumer(transport, REVIEW, submit_review_events, _CONSUMER_BATCH_SIZE))
    app.add_dependency(TopicConsumer(transport, LABELS, submit_label_events, _CONSUMER_BATCH_SIZE))
    agents.add_publisher_tasks(app, service)
    agents.add_kafka_health_timer(app, service, transport)
    serving_state = service.serving_state
    app.add_dependency(StateTopicWatcher(transport, serving_state.request_publication))
    app.add_dependency(
        StateConsumer(transport, partial(check_state_publisher, serving_state.state, replaced_state))
    )
