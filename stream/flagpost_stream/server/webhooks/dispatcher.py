"""Empties one receiver's outbox: in order, at least once, and with exponential backoff."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable

from flagpost_stream.errors import retry_while_unavailable
from flagpost_stream.server.webhooks.http_client import RejectionError, TransientError
from flagpost_stream.store import webhooks
from flagpost_stream.store.database import Operation, Store
from flagpost_stream.store.webhooks import Delivery

type DeliveryHandler = Callable[[Delivery], Awaitable[None]]

MAX_BACKOFF_SECONDS = 300

# Writes by other processes, such as the CLI, do not set `Store.next_change`, so waiting for it has a timeout.
_POLL_INTERVAL_SECONDS = 1
_MIN_POLL_INTERVAL_SECONDS = 0.05

log = logging.getLogger(__name__)


def compute_backoff(failure_count: int) -> float:
    """Return the longest delay in seconds after `failure_count` consecutive failures.

    >>> [compute_backoff(count) for count in (1, 2, 3, 9, 10, 5000)]
    [1, 2, 4, 256, 300, 300]
    """
    return min(1 << min(failure_count - 1, 16), MAX_BACKOFF_SECONDS)


class Dispatcher:
    """Passes the deliveries of `receiver_id` to `handle_delivery`. Each receiver has a task of its own."""

    def __init__(self, store: Store, receiver_id: int, name: str, handle_delivery: DeliveryHandler) -> None:
        self._store = store
        self._receiver_id = receiver_id
        self._name = name
        self._handle_delivery = handle_delivery
        self._failure_count = 0

    async def dispatch_deliveries(self) -> None:
        """Run until the task is cancelled."""
        while True:
            next_change = self._store.next_change
            delay = await retry_while_unavailable(self.attempt_delivery)
            if delay is None:
                await asyncio.sleep(_MIN_POLL_INTERVAL_SECONDS)
                await next_change.wait(_POLL_INTERVAL_SECONDS)
            else:
                await asyncio.sleep(delay)

    async def attempt_delivery(self) -> float | None:
        """Try the oldest delivery. Return the seconds until the next attempt, or None if none is pending."""
        # Read again for every attempt, so that an erasure takes effect between two of them.
        if not (delivery := await self._store.read(webhooks.get_next_delivery, self._receiver_id)):
            return None
        rejection = None
        try:
            await self._handle_delivery(delivery)
        except TransientError as error:
            self._failure_count += 1
            backoff = compute_backoff(self._failure_count) * random.uniform(0.8, 1)
            delay = max(backoff, error.retry_after_seconds)
            log.warning("%s: %s; trying again in %.0f s", self._name, error, delay)
            await self._write_result(webhooks.record_failure, self._receiver_id, str(error))
            return delay
        except RejectionError as error:
            rejection = f"decision {delivery.source_id}: {error}"
            log.warning("%s: %s", self._name, rejection)
        self._failure_count = 0
        await self._write_result(webhooks.complete_delivery, self._receiver_id, delivery.id, rejection)
        return 0

    async def _write_result[**P](
        self, operation: Operation[P, None], *args: P.args, **kwargs: P.kwargs
    ) -> None:
        """Retry only the write while the store is unavailable, so that the receiver gets no repeats."""
        await retry_while_unavailable(lambda: self._store.write(operation, *args, **kwargs))
