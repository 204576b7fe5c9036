"""A client-side limit on the requests to a platform."""

import time
from collections import deque
from collections.abc import Callable


class RateLimiter:
    """Allows `max_requests` in any `period_seconds`, and none during a pause that the server requests."""

    def __init__(
        self, max_requests: int, period_seconds: float, get_time: Callable[[], float] = time.monotonic
    ) -> None:
        self._max_requests = max_requests
        self._period_seconds = period_seconds
        self._get_time = get_time
        self._request_times: deque[float] = deque(maxlen=max_requests)
        self._resume_time = 0.0

    def reserve_request(self, *, is_optional: bool = False) -> float:
        """Count a request and return 0, or return the seconds until one is allowed.

        Optional requests may fill only half of the limit, so that they cannot starve the others.
        """
        now, allowed_time = self._get_time(), self._resume_time
        max_requests = self._max_requests // 2 if is_optional else self._max_requests
        if len(self._request_times) >= max_requests:
            allowed_time = max(allowed_time, self._request_times[-max_requests] + self._period_seconds)
        if allowed_time > now:
            return allowed_time - now
        self._request_times.append(now)
        return 0

    def pause_requests(self, seconds: float) -> None:
        self._resume_time = max(self._resume_time, self._get_time() + seconds)
