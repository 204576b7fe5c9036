"""Starting and stopping aiokafka's clients, and translating their errors."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

from aiokafka.errors import KafkaError, KafkaTimeoutError

from flagpost.errors import FlagpostError
from flagpost_stream.errors import UnavailableError
from flagpost_stream.kafka.cluster import CLOSE_TIMEOUT_SECONDS, Cluster


@asynccontextmanager
async def connect_client(client: Any, cluster: Cluster) -> AsyncIterator[None]:
    """Start the aiokafka `client` on entry and stop it on exit."""
    try:
        with translate_broker_errors(cluster):
            await client.start()
        yield
    finally:
        # No acknowledged record depends on `stop`, which never returns while the broker is down.
        with suppress(TimeoutError, KafkaError):
            await asyncio.wait_for(client.stop(), CLOSE_TIMEOUT_SECONDS)


@contextmanager
def translate_broker_errors(cluster: Cluster) -> Iterator[None]:
    """Raise timeouts and retriable Kafka errors as `UnavailableError`, and the others as `FlagpostError`."""
    try:
        yield
    except (TimeoutError, KafkaTimeoutError) as error:
        raise UnavailableError(f"Kafka at {cluster.address} does not answer") from error
    except KafkaError as error:
        error_class = UnavailableError if error.retriable else FlagpostError
        raise error_class(f"Kafka at {cluster.address}: {error}") from error
