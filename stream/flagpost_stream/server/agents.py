"""The agents, tasks and timers that `serve` registers with its Faust app."""

import asyncio
from collections.abc import Sequence

from flagpost_stream.errors import UnavailableError, retry_while_unavailable
from flagpost_stream.kafka.producer import KafkaTransport
from flagpost_stream.learning import bundle_deployer, online_trainer
from flagpost_stream.lifecycle import ProcessApp
from flagpost_stream.messages.label import LabelEvent
from flagpost_stream.messages.topics import DECISIONS, LABELS
from flagpost_stream.messages.transport import BatchHandler, Rejections
from flagpost_stream.server.review_service import ReviewService
from flagpost_stream.server.serving_state import UnknownNameError
from flagpost_stream.store import decisions, labels

MAINTENANCE_INTERVAL_SECONDS = 5

_OUTBOX_BATCH_SIZE = 2000
# Writes by other processes, such as the CLI, do not set `Store.next_change`, so waiting for it has a timeout.
_OUTBOX_POLL_INTERVAL_SECONDS = 0.5
_LABEL_LOG_POLL_INTERVAL_SECONDS = 5


def add_label_agent(app: ProcessApp, service: ReviewService) -> BatchHandler[LabelEvent]:
    """Register the agent that records the events of the `labels` topic, and return its submit function."""
    serving_state, source = service.serving_state, service.settings.topic_prefix + LABELS.name

    async def record_label_events(events: Sequence[LabelEvent]) -> Rejections:
        rejections, valid_indices = {}, []
        for index, event in enumerate(events):
            try:
                serving_state.check_label_event(event)
            except UnknownNameError as error:
                rejections[index] = str(error)
            else:
                valid_indices.append(index)
        store_rejections = await service.store.write(
            labels.apply_label_events,
            [events[index] for index in valid_indices],
            serving_state.categories,
            source,
        )
        return rejections | {valid_indices[index]: reason for index, reason in store_rejections.items()}

    return app.add_batch_agent("label", record_label_events)


def add_learn_agent(app: ProcessApp, service: ReviewService) -> None:
    """Register the agent that trains on the label log and passes the correction to `ServingState`."""

    async def update_correction(notifications: Sequence[None]) -> None:
        # The trainer reads the label log itself: a notification only says that the log may have changed.
        classifier, correction = await service.trainer.synchronize_with_store()
        await service.serving_state.set_model(classifier, correction)

    submit_notifications = app.add_batch_agent("learn", update_correction)

    async def notify_learn_agent() -> None:
        while not app.should_stop:
            next_change = service.store.next_change
            await retry_while_unavailable(lambda: submit_notifications([None]))
            # Labels within one interval share a correction, because every worker has to load each one.
            await asyncio.gather(
                next_change.wait(_LABEL_LOG_POLL_INTERVAL_SECONDS),
                app.sleep(online_trainer.SYNCHRONIZE_INTERVAL_SECONDS),
            )

    app.task(notify_learn_agent)


def add_deployment_timer(app: ProcessApp, service: ReviewService) -> None:
    """Register the timer that runs a due retrain and the gate, and passes the result to `ServingState`."""

    async def run_deployment_step() -> None:
        classifier, correction = await retry_while_unavailable(service.deployer.run_step)
        await service.serving_state.set_model(classifier, correction)

    app.timer(bundle_deployer.POLL_INTERVAL_SECONDS)(run_deployment_step)


def add_maintenance_timer(app: ProcessApp, service: ReviewService) -> None:
    """Register the store's maintenance, which runs at the start and then periodically."""
    app.task(service.run_maintenance)
    app.timer(MAINTENANCE_INTERVAL_SECONDS)(service.run_maintenance)


def add_publisher_tasks(app: ProcessApp, service: ReviewService) -> None:
    """Register the tasks that publish states and decisions. A crash may repeat one, but loses none."""
    store, transport = service.store, service.transport

    async def publish_states() -> None:
        while not app.should_stop:
            await service.serving_state.publish_next_state(transport)

    async def publish_decision_batch() -> None:
        next_change = store.next_change
        if batch := await store.read(decisions.list_unpublished_decisions, _OUTBOX_BATCH_SIZE):
            await transport.send(DECISIONS, batch)
            await store.write(decisions.mark_decisions_published, batch[-1].id)
        else:
            await next_change.wait(_OUTBOX_POLL_INTERVAL_SECONDS)

    async def publish_decisions() -> None:
        while not app.should_stop:
            await retry_while_unavailable(publish_decision_batch)

    app.task(publish_states)
    app.task(publish_decisions)


def add_kafka_health_timer(app: ProcessApp, service: ReviewService, transport: KafkaTransport) -> None:
    """Register the timer that records whether the brokers of `transport` respond."""

    async def check_kafka_health() -> None:
        try:
            await transport.check_connection()
        except UnavailableError as error:
            service.set_health_error("kafka", error)
        else:
            service.set_health_error("kafka", None)

    app.timer(MAINTENANCE_INTERVAL_SECONDS)(check_kafka_health)
