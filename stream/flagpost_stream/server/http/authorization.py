"""Authentication and authorization of routes, which both precede reading the request body."""

from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from typing import Any, override
from urllib.parse import urlencode

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.dependencies.utils import get_flat_params
from fastapi.params import Query
from fastapi.responses import RedirectResponse
from fastapi.routing import APIRoute

from flagpost_stream.server.http.errors import ERROR_RESPONSES
from flagpost_stream.server.http.limits import MAX_ANONYMOUS_BODY_BYTES, MAX_BODY_BYTES, read_body
from flagpost_stream.server.http.request import ServiceRequest
from flagpost_stream.store import access
from flagpost_stream.store.access import Caller
from flagpost_stream.store.errors import LoginError
from flagpost_stream.store.roles import Role

SESSION_COOKIE = "flagpost_session"
CONSOLE_HEADER = "X-Flagpost-Console"
API_ROLES: tuple[Role, ...] = ("producer", "worker", "moderator")
"""The roles that any `/v1` route may admit. A feedback key is only for the Perspective routes."""

type RouteHandler = Callable[[Request], Awaitable[Response]]


class RouteAuthorizer:
    """Admits admins and callers with one of `roles`, by token or by session, with a JSON body."""

    def __init__(self, *roles: Role) -> None:
        self.roles = {*roles, "admin"}

    def create_router(self, *, include_in_schema: bool) -> APIRouter:
        """Return a router whose requests all pass through `handle_request`."""
        authorizer = self

        class AuthorizedRoute(APIRoute):
            @override
            def get_route_handler(self) -> Callable[[Request], Any]:
                handler = authorizer.wrap_handler(self, super().get_route_handler())

                async def handle_request(request: Request) -> Response:
                    service_request = ServiceRequest(request.scope, request.receive)
                    return await authorizer.handle_request(service_request, handler)

                return handle_request

        return APIRouter(
            route_class=AuthorizedRoute, include_in_schema=include_in_schema, responses=ERROR_RESPONSES
        )

    def wrap_handler(self, route: APIRoute, handler: RouteHandler) -> RouteHandler:
        """Return the function that handles the authorized requests of `route`. By default, `handler`."""
        return handler

    async def handle_request(self, request: ServiceRequest, handler: RouteHandler) -> Response:
        """Authorize `request`, and then call `handle_authorized_request`."""
        request.caller = await self.require_caller(request)
        try:
            self.check_role(request.caller)
        except HTTPException:
            self.log_rejection(request, f"the token {request.caller.name!r} is a {request.caller.role}")
            raise
        return await self.handle_authorized_request(request, handler)

    async def handle_authorized_request(self, request: ServiceRequest, handler: RouteHandler) -> Response:
        """Read the body of `request` within the limits, and pass it to `handler`."""
        if request.is_read_only:
            return await handler(request)
        reserve_capacity = request.limiter.reserve_capacity
        with reserve_capacity("requests"), ExitStack() as reservations:
            request.content = await read_body(
                request,
                MAX_BODY_BYTES,
                lambda size: reservations.enter_context(reserve_capacity("bytes", size)),
            )
            self.check_content_type(request)
            return await handler(request)

    async def require_caller(self, request: ServiceRequest) -> Caller:
        """Return the authenticated caller of `request`, or raise `HTTPException`."""
        if not (caller := await authenticate_request(request)):
            if "authorization" in request.headers:
                self.log_rejection(request, "the token is unknown or revoked")
            raise HTTPException(401, "Authorization: a valid token is needed", {"WWW-Authenticate": "Bearer"})
        if not request.is_read_only and "authorization" not in request.headers:
            _reject_cross_site_request(request)
        return caller

    def log_rejection(self, request: ServiceRequest, reason: str) -> None:
        """Log that the credential of `request` was rejected. `reason` must not contain the credential."""
        request.app.state.rejection_log.log_rejection(request, reason)

    def check_role(self, caller: Caller) -> None:
        """Raise HTTP 403 unless the role of `caller` is in `roles`."""
        if caller.role not in self.roles:
            allowed_roles = " or ".join(sorted(self.roles))
            raise HTTPException(403, f"Authorization: the role must be {allowed_roles}, not {caller.role}")

    def check_content_type(self, request: ServiceRequest) -> None:
        """Raise HTTP 415 if `request` has a body that is not declared as JSON."""
        is_json = request.headers.get("content-type", "").lower().startswith("application/json")
        if request.content and not is_json:
            raise HTTPException(415, "Content-Type: must be application/json")


class _ApiAuthorizer(RouteAuthorizer):
    """Rejects a query parameter that the route does not declare, which FastAPI would ignore."""

    @override
    def wrap_handler(self, route: APIRoute, handler: RouteHandler) -> RouteHandler:
        names = [
            field.alias for field in get_flat_params(route.dependant) if isinstance(field.field_info, Query)
        ]

        async def check_query_and_handle(request: Request) -> Response:
            if request.scope["query_string"] and (unknown_names := request.query_params.keys() - names):
                message = f"unknown query parameter; this route takes {', '.join(names) or 'none'}"
                raise HTTPException(422, f"{min(unknown_names)[:60]}: {message}")
            return await handler(request)

        return check_query_and_handle


class _UploadAuthorizer(_ApiAuthorizer):
    """Leaves the body unread, for the route to stream."""

    @override
    async def handle_authorized_request(self, request: ServiceRequest, handler: RouteHandler) -> Response:
        return await handler(request)


class _ConsoleAuthorizer(RouteAuthorizer):
    """Redirects an unauthenticated browser to the login page."""

    @override
    async def handle_request(self, request: ServiceRequest, handler: RouteHandler) -> Response:
        try:
            return await super().handle_request(request, handler)
        except HTTPException as error:
            if error.status_code == 401 and "text/html" in request.headers.get("accept", ""):
                target = request.scope["raw_path"] + (
                    b"?" + query if (query := request.scope["query_string"]) else b""
                )
                login_url = "/login" if target == b"/" else f"/login?{urlencode({'next': target})}"
                return RedirectResponse(login_url, 303)
            raise


class _PublicAuthorizer(RouteAuthorizer):
    """Admits anonymous callers, with a small body."""

    @override
    async def handle_request(self, request: ServiceRequest, handler: RouteHandler) -> Response:
        if not request.is_read_only:
            _reject_cross_site_request(request)
            # Reserves nothing, so that anonymous callers cannot exhaust the capacity of authenticated ones.
            request.content = await read_body(request, MAX_ANONYMOUS_BODY_BYTES)
            self.check_content_type(request)
        try:
            return await handler(request)
        except LoginError:
            self.log_rejection(request, "the login secret is unknown, used or expired")
            raise


def create_router(*roles: Role) -> APIRouter:
    """Return a router for API routes that admins and `roles` may call."""
    return _ApiAuthorizer(*roles).create_router(include_in_schema=True)


def create_upload_router() -> APIRouter:
    """Return a router for admins' API routes that read their body with `stream_body`."""
    return _UploadAuthorizer().create_router(include_in_schema=True)


def create_console_router(*roles: Role) -> APIRouter:
    """Return a router for console routes that admins and `roles` may call."""
    return _ConsoleAuthorizer(*roles).create_router(include_in_schema=False)


def create_public_router() -> APIRouter:
    """Return a router for routes that need no authentication: the health checks and the login."""
    return _PublicAuthorizer().create_router(include_in_schema=False)


async def authenticate_request(request: ServiceRequest) -> Caller | None:
    """Return the owner of the bearer token of `request` or, without that header, of its session cookie."""
    if "authorization" in request.headers:
        scheme, _, token = request.headers["authorization"].partition(" ")
        secret, is_session = token.strip() if scheme.lower() == "bearer" else "", False
    else:
        secret, is_session = request.cookies.get(SESSION_COOKIE, ""), True
    if not secret:
        return None
    return await request.store.read(access.authenticate_caller, secret, is_session=is_session)


def _reject_cross_site_request(request: Request) -> None:
    # Another origin can set CONSOLE_HEADER only after a CORS preflight, which is never granted.
    is_same_origin = request.headers.get("sec-fetch-site", "same-origin") == "same-origin"
    if CONSOLE_HEADER not in request.headers or not is_same_origin:
        raise HTTPException(403, f"{CONSOLE_HEADER}: a session needs this header and a same-origin request")
