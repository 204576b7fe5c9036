"""The `flagpost worker` process, which scores the `posts` topic under the latest state."""

import logging
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait

from flagpost.errors import FlagpostError
from flagpost_stream.kafka.cluster import Cluster
from flagpost_stream.kafka.consumer import TopicConsumer
from flagpost_stream.kafka.producer import KafkaTransport, open_kafka_transport
from flagpost_stream.kafka.state import StateConsumer
from flagpost_stream.lifecycle import ProcessApp, run_app
from flagpost_stream.messages.post import Post
from flagpost_stream.messages.topics import POSTS
from flagpost_stream.messages.transport import Rejections
from flagpost_stream.worker.agent import add_scoring_agent
from flagpost_stream.worker.health import create_health_app
from flagpost_stream.worker.http_server import HttpServer, open_listener
from flagpost_stream.worker.metrics import WorkerMetrics
from flagpost_stream.worker.scoring import ScoringService
from flagpost_stream.worker.startup import build_client_id
from flagpost_stream.worker.synchronizer import StateSynchronizer

_IDLE_TIMEOUT_SECONDS = 0.5

log = logging.getLogger(__name__)


def run_worker(cluster: Cluster, scoring_service: ScoringService) -> None:
    """Score the posts on `cluster` with `scoring_service` until a signal or an error."""
    executor = ThreadPoolExecutor(1, "scoring")
    run_app(lambda app: _WorkerProcess(cluster, scoring_service, executor).configure_app(app))
    # Inference cannot be interrupted, and the interpreter would wait for it. Every client is closed by now.
    if wait([executor.submit(int)], _IDLE_TIMEOUT_SECONDS).not_done:
        log.warning("abandoning an unfinished batch, which the next worker repeats")
        os._exit(0)


class _WorkerProcess:
    def __init__(
        self, cluster: Cluster, scoring_service: ScoringService, executor: ThreadPoolExecutor
    ) -> None:
        self._cluster = cluster
        self._scoring_service = scoring_service
        self._executor = executor
        self._synchronizer = StateSynchronizer(cluster.settings, scoring_service)
        self._metrics = WorkerMetrics(scoring_service, self._synchronizer)
        self._transport: KafkaTransport | None = None
        self._consumer: TopicConsumer[Post] | None = None

    async def configure_app(self, app: ProcessApp) -> None:
        cluster, settings = self._cluster, self._cluster.settings
        if settings.metrics_port is not None:
            listener = app.add_context(open_listener(settings.host, settings.metrics_port))
            log.info("health and metrics are on port %d", listener.getsockname()[1])
            health_app = create_health_app(self._find_failing_parts, self._metrics.render_exposition)
            # Started at once, so that probes are answered while the worker connects.
            await app.add_runtime_dependency(HttpServer(health_app, listener))
        self._transport = transport = await app.add_async_context(open_kafka_transport(cluster))
        self._metrics.consumer_metrics = transport.metrics
        submit_posts = add_scoring_agent(
            app,
            self._scoring_service,
            transport,
            on_flags_sent=self._metrics.observe_flag_latencies,
            executor=self._executor,
        )

        async def submit_timed_batch(posts: Sequence[Post]) -> Rejections:
            with self._metrics.batch_seconds.time():
                return await submit_posts(posts)

        def log_start() -> None:
            version = self._scoring_service.snapshot.classifier.version
            log.info("screening %s with model %s", cluster.get_topic_name(POSTS.name), version)

        client_id = build_client_id(self._scoring_service.snapshot.classifier)
        self._consumer = TopicConsumer(
            transport, POSTS, submit_timed_batch, settings.batch_size, log_start, client_id
        )
        # In this order, the latest state and its bundle are in use before the worker joins its group.
        app.add_dependency(StateConsumer(transport, self._synchronizer.receive_state))
        app.add_dependency(self._synchronizer)
        app.add_dependency(self._consumer)

    async def _find_failing_parts(self) -> list[str]:
        if self._synchronizer.fetch_error:
            return ["bundle"]
        if not (self._transport and self._consumer):
            return ["starting"]
        try:
            await self._transport.check_connection()
        except FlagpostError:
            return ["kafka"]
        return [part] if (part := self._consumer.failing_part) else []
