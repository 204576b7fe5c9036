"""The ASGI application."""

from collections import Counter
from collections.abc import Callable, Coroutine, Mapping
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from pydantic_core import from_json
from starlette.routing import Route
from starlette.types import ASGIApp

from flagpost_stream.server import console
from flagpost_stream.server.api import (
    classification,
    erasures,
    feeds,
    health,
    labels,
    models,
    openapi,
    policy,
    posts,
)
from flagpost_stream.server.http.errors import EXCEPTION_HANDLERS, build_error_response
from flagpost_stream.server.http.middleware import SecurityMiddleware
from flagpost_stream.server.http.rejection_log import RejectionLog
from flagpost_stream.server.http.statistics import RequestStatistics, StatisticsMiddleware
from flagpost_stream.server.perspective import routes as perspective
from flagpost_stream.server.review_service import ReviewService
from flagpost_stream.server.webhooks import routes as webhooks
from flagpost_stream.server.webhooks.site import Site

type ExceptionHandler = Callable[[Request, Any], Coroutine[Any, Any, Response]]

ROUTERS = (
    *classification.ROUTERS,
    *posts.ROUTERS,
    *labels.ROUTERS,
    *feeds.ROUTERS,
    *policy.ROUTERS,
    *erasures.ROUTERS,
    *models.ROUTERS,
    *perspective.ROUTERS,
    *webhooks.ROUTERS,
    *health.ROUTERS,
    *openapi.ROUTERS,
    *console.ROUTERS,
)

_API_PATH_PREFIXES = ("/v1", "/metrics", "/openapi.json")


def create_asgi_app(service: ReviewService, sites: Mapping[str, Site]) -> ASGIApp:
    """Return the application that serves `ROUTERS` for `service`, with the webhooks of `sites`."""
    exception_handlers = EXCEPTION_HANDLERS | {405: _handle_method_not_allowed}
    app = FastAPI(
        title="flagpost",
        version=version("flagpost"),
        # FastAPI's own documentation pages need no authentication and load scripts from a CDN.
        openapi_url=None,
        exception_handlers={key: _add_error_page(handler) for key, handler in exception_handlers.items()},
    )
    app.state.service = service
    app.state.sites = sites
    app.state.resource_usage = Counter()
    app.state.rejection_log = RejectionLog()
    app.state.request_statistics = statistics = RequestStatistics(route.path for route in _list_routes())
    for router in ROUTERS:
        app.include_router(router)
    return StatisticsMiddleware(SecurityMiddleware(app, service.settings), statistics)


def _list_routes() -> list[Route]:
    return [route for router in ROUTERS for route in router.routes if isinstance(route, Route)]


def _add_error_page(handle_exception: ExceptionHandler) -> ExceptionHandler:
    """Return a handler that gives a browser's navigation the error of `handle_exception` as a page."""

    async def handle_with_page(request: Request, error: Exception) -> Response:
        response = await handle_exception(request, error)
        is_navigation = request.method == "GET" and "text/html" in request.headers.get("accept", "")
        if not is_navigation or request.scope["path"].startswith(_API_PATH_PREFIXES):
            return response
        return console.render_error_page(
            request, response.status_code, from_json(bytes(response.body))["error"]
        )

    return handle_with_page


async def _handle_method_not_allowed(request: Request, error: Exception) -> Response:
    # Starlette's `Allow` lists only the methods of the first route that matches the path.
    allowed_methods = {
        method
        for route in _list_routes()
        if route.path_regex.match(request.scope["path"])
        for method in route.methods or ()
    }
    return build_error_response(405, "Method Not Allowed", {"Allow": ", ".join(sorted(allowed_methods))})
