"""Prometheus metrics of HTTP requests, by route template."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import product

from prometheus_client import Histogram, Metric
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

UNMATCHED_ROUTE = "other"

_INITIAL_STATUSES = (200, 401, 429, 500, 502, 503, 507)
"""These series start at zero, because Prometheus does not count a series' first sample as an increase."""


class RequestStatistics(Collector):
    """Counts responses by route and status, starting with `route_paths`."""

    def __init__(self, route_paths: Iterable[str]) -> None:
        self._latency = Histogram(
            "flagpost_http_request_seconds",
            "Request latency.",
            ["route"],
            registry=None,
            buckets=(0.002, 0.005, 0.02, 0.05, 0.2, 1, 5),
        )
        self._latency_by_route = {
            path: self._latency.labels(path) for path in (*route_paths, UNMATCHED_ROUTE)
        }
        self._counts = Counter(dict.fromkeys(product(self._latency_by_route, _INITIAL_STATUSES), 0))

    def record_response(self, scope: Scope, status: int, seconds: float) -> None:
        """Record that the request `scope` got `status` after `seconds`."""
        path = getattr(scope.get("route"), "path", UNMATCHED_ROUTE)
        self._latency_by_route[path].observe(seconds)
        self._counts[path, status] += 1

    def collect(self) -> Iterator[Metric]:
        yield from self._latency.collect()
        counter = CounterMetricFamily("flagpost_http_requests", "Responses.", labels=["route", "status"])
        for (path, status), count in self._counts.copy().items():
            counter.add_metric([path, str(status)], count)
        yield counter


class StatisticsMiddleware:
    """Records each response of `app` in `statistics` when its headers are sent."""

    def __init__(self, app: ASGIApp, statistics: RequestStatistics) -> None:
        self._app = app
        self._statistics = statistics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start_time = time.perf_counter()

        async def send_and_record(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._statistics.record_response(scope, message["status"], time.perf_counter() - start_time)
            await send(message)

        await self._app(scope, receive, send_and_record)
