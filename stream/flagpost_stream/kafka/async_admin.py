"""kafka-python's admin client for the event loop. aiokafka cannot read a topic's id."""

import asyncio
import logging
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from typing import Any, Concatenate

from kafka.errors import KafkaError

from flagpost.errors import FlagpostError
from flagpost_stream.errors import UnavailableError, describe_error, retry_while_unavailable
from flagpost_stream.kafka.clients import open_admin_client
from flagpost_stream.kafka.cluster import CLOSE_TIMEOUT_SECONDS, Cluster
from flagpost_stream.kafka.offsets import TopicIdentity, describe_topic

POLL_INTERVAL_SECONDS = 2

log = logging.getLogger(__name__)


def run_in_daemon_thread[T](function: Callable[[], T]) -> asyncio.Future[T]:
    """Call `function` in a thread that does not delay the exit, as those of an executor would."""
    result: Future[T] = Future()

    def store_result() -> None:
        if result.set_running_or_notify_cancel():
            try:
                result.set_result(function())
            except Exception as error:
                result.set_exception(error)

    threading.Thread(target=store_result, daemon=True).start()
    return asyncio.wrap_future(result)


class AsyncAdmin:
    """One connection to `cluster`, which is opened on first use and again after an error."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._lock = threading.Lock()
        self._exit_stack = ExitStack()
        self._client: Any = None

    async def run_query[**P, T](
        self, query: Callable[Concatenate[Any, P], T], *arguments: P.args, **keywords: P.kwargs
    ) -> T:
        """Return `query(admin_client, ...)`. Any error of Kafka is raised as `UnavailableError`."""

        def run_with_client() -> T:
            with self._lock:
                try:
                    if self._client is None:
                        self._client = self._exit_stack.enter_context(open_admin_client(self._cluster))
                    return query(self._client, *arguments, **keywords)
                except FlagpostError as error:
                    raise UnavailableError(str(error)) from error
                except (KafkaError, OSError) as error:
                    self._close_client()
                    cause = describe_error(error)
                    raise UnavailableError(f"Kafka at {self._cluster.address}: {cause}") from error

        return await run_in_daemon_thread(run_with_client)

    async def aclose(self) -> None:
        # A query that holds the lock may be waiting for an unresponsive broker.
        if self._lock.acquire(blocking=False):
            with suppress(TimeoutError):
                await asyncio.wait_for(run_in_daemon_thread(self._close_client), CLOSE_TIMEOUT_SECONDS)

    async def follow_topic(
        self, topic: str, consume: Callable[[TopicIdentity], Coroutine[Any, Any, None]]
    ) -> None:
        """Run `consume` while `topic` exists, and cancel and restart it whenever the identity changes.

        A consumer would otherwise keep its offsets in a topic that was created again, and skip its records.
        """

        async def require_topic() -> TopicIdentity:
            if identity := await self.run_query(describe_topic, topic):
                return identity
            raise UnavailableError(f"the topic {topic} does not exist")

        while True:
            identity = await retry_while_unavailable(require_topic)
            consume_task = asyncio.create_task(consume(identity))
            watch_task = asyncio.create_task(self._wait_for_change(identity))
            try:
                finished_tasks, _ = await asyncio.wait(
                    [consume_task, watch_task], return_when="FIRST_COMPLETED"
                )
            finally:
                consume_task.cancel()
                watch_task.cancel()
                await asyncio.wait([consume_task, watch_task])
            try:
                for task in finished_tasks:
                    task.result()
            except UnavailableError as error:
                log.warning("%s; trying again", error)
                await asyncio.sleep(POLL_INTERVAL_SECONDS)

    async def _wait_for_change(self, identity: TopicIdentity) -> None:
        current: TopicIdentity | None = identity
        while current == identity:
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
            with suppress(UnavailableError):
                current = await self.run_query(describe_topic, identity.name)
        if current and current.topic_id == identity.topic_id:
            log.info("the topic %s now has %d partitions", identity.name, current.partition_count)
        else:
            log.warning(
                "the topic %s was deleted, with any unread records; its replacement is read from the start",
                identity.name,
            )

    def _close_client(self) -> None:
        self._client = None
        with suppress(FlagpostError):
            self._exit_stack.close()
