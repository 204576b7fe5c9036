"""A rate-limited log of rejected credentials."""

import logging
import time
from collections.abc import Callable

from fastapi import Request

MAX_LINES_PER_INTERVAL = 20
INTERVAL_SECONDS = 60

log = logging.getLogger(__name__)


class RejectionLog:
    """Logs at most `MAX_LINES_PER_INTERVAL` rejections, because anonymous clients can cause any number."""

    def __init__(self, get_time: Callable[[], float] = time.monotonic) -> None:
        self._get_time = get_time
        self._interval_end = get_time()
        self._rejection_count = 0

    def log_rejection(self, request: Request, reason: str) -> None:
        """Log `reason` with the client's address and the route's template, which holds no user input."""
        if (now := self._get_time()) >= self._interval_end:
            if (omitted_count := self._rejection_count - MAX_LINES_PER_INTERVAL) > 0:
                log.warning("%d more rejected credentials were not logged", omitted_count)
            self._interval_end, self._rejection_count = now + INTERVAL_SECONDS, 0
        self._rejection_count += 1
        if self._rejection_count <= MAX_LINES_PER_INTERVAL:
            route, client = request.scope["route"].path, request.client.host if request.client else None
            log.warning(
                "rejected a credential for %s from %s: %s",
                *(route, client, reason),
                extra={"event": "credential_rejected", "route": route, "client": client},
            )
