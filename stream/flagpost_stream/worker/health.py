"""A worker's health and metrics routes. They need no token, and expose only counts."""

from collections.abc import Awaitable, Callable, Iterable

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route


def build_health_response(failing_parts: Iterable[str] = ()) -> Response:
    """Return a 503 that lists `failing_parts`, or a 200 if there are none."""
    if parts := sorted(failing_parts):
        return JSONResponse({"status": "failing", "parts": parts}, 503)
    return JSONResponse({"status": "ok"})


def create_health_app(
    find_failing_parts: Callable[[], Awaitable[list[str]]], render_metrics: Callable[[], bytes]
) -> Starlette:
    """Return the ASGI app of `/healthz`, `/readyz` and `/metrics`."""

    async def get_liveness(request: Request) -> Response:
        return build_health_response()

    async def get_readiness(request: Request) -> Response:
        return build_health_response(await find_failing_parts())

    async def get_metrics(request: Request) -> Response:
        return Response(render_metrics(), media_type=CONTENT_TYPE_LATEST)

    return Starlette(
        routes=[
            Route("/healthz", get_liveness),
            Route("/readyz", get_readiness),
            Route("/metrics", get_metrics),
        ]
    )
