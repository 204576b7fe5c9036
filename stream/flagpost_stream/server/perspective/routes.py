"""The routes, and the discovery document from which Google's clients build their methods."""

import asyncio
import zlib
from collections.abc import Awaitable, Callable
from itertools import batched
from typing import NamedTuple, override
from urllib.parse import unquote, urlencode

from fastapi import HTTPException, Response
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException as StarletteHTTPException

from flagpost_stream.server.http.authorization import RouteAuthorizer, RouteHandler, create_public_router
from flagpost_stream.server.http.limits import MAX_BODY_BYTES, MAX_UNRESERVED_BODY_BYTES
from flagpost_stream.server.http.request import ServiceRequest
from flagpost_stream.server.perspective import comments
from flagpost_stream.server.perspective.batch import BatchCall, build_batch_response, parse_batch
from flagpost_stream.server.perspective.errors import (
    EXPECTED_ERRORS,
    JsonObject,
    build_error_envelope,
    convert_error,
)
from flagpost_stream.store import access
from flagpost_stream.store.access import Caller
from flagpost_stream.store.roles import ROLES

API_VERSION = "v1alpha1"

_MAX_CONCURRENT_CALLS = 16
"""Enough calls of a batch to share classifier calls, and too few to exhaust the limit on posts."""


class _ApiKeyAuthorizer(RouteAuthorizer):
    """Accepts a token as a Google API key. It accepts no session, so it needs no cross-site check."""

    @override
    async def handle_request(self, request: ServiceRequest, handler: RouteHandler) -> Response:
        try:
            return await super().handle_request(request, handler)
        except EXPECTED_ERRORS as error:
            return _build_error_response(convert_error(error))

    @override
    async def handle_authorized_request(self, request: ServiceRequest, handler: RouteHandler) -> Response:
        """Decompress the body for `handler`. Google's Java client compresses every body."""
        encoding = request.headers.get("content-encoding", "identity").strip().lower()
        if encoding == "identity":
            return await super().handle_authorized_request(request, handler)
        if encoding not in ("gzip", "x-gzip"):
            raise HTTPException(415, "Content-Encoding: must be gzip or identity")

        async def decompress_and_handle(_: object) -> Response:
            request.content = _decompress_body(request.content)
            size = len(request.content)
            with request.limiter.reserve_capacity("bytes", size if size > MAX_UNRESERVED_BODY_BYTES else 0):
                return await handler(request)

        return await super().handle_authorized_request(request, decompress_and_handle)

    @override
    async def require_caller(self, request: ServiceRequest) -> Caller:
        if not (api_key := _get_api_key(request)):
            raise HTTPException(403, "This method needs an API key: pass a flagpost token as `key`.")
        if not (caller := await request.store.read(access.authenticate_caller, api_key, is_session=False)):
            self.log_rejection(request, "the API key is unknown or revoked")
            raise HTTPException(400, "API key not valid. Please pass a valid API key.")
        return caller

    @override
    def check_content_type(self, request: ServiceRequest) -> None:
        """Accept any type: many clients send JSON with another `Content-Type`, or with none."""


class _Method(NamedTuple):
    authorizer: RouteAuthorizer
    handler: Callable[[ServiceRequest, bytes], Awaitable[JsonObject]]


_any_role_authorizer = _ApiKeyAuthorizer(*ROLES)
_feedback_authorizer = _ApiKeyAuthorizer("moderator", "feedback")
_METHOD_BY_NAME = {
    "analyze": _Method(_any_role_authorizer, comments.analyze_comment),
    "suggestscore": _Method(_feedback_authorizer, comments.suggest_score),
}
_METHOD_BY_PATH = {f"/{API_VERSION}/comments:{name}": method for name, method in _METHOD_BY_NAME.items()}

any_role_router = _any_role_authorizer.create_router(include_in_schema=False)
feedback_router = _feedback_authorizer.create_router(include_in_schema=False)
public_router = create_public_router()
ROUTERS = (any_role_router, feedback_router, public_router)


@any_role_router.post(f"/{API_VERSION}/comments:analyze")
async def analyze_comment(request: ServiceRequest) -> Response:
    return JSONResponse(await comments.analyze_comment(request, request.content))


@feedback_router.post(f"/{API_VERSION}/comments:suggestscore")
async def suggest_score(request: ServiceRequest) -> Response:
    return JSONResponse(await comments.suggest_score(request, request.content))


@any_role_router.post("/batch")
async def execute_batch(request: ServiceRequest) -> Response:
    """Executes each call of a multipart batch. Each is authorized, and fails, independently."""

    async def execute_call(call: BatchCall) -> tuple[BatchCall, JsonObject]:
        try:
            if not (method := _METHOD_BY_PATH.get(unquote(call.path))):
                raise HTTPException(404, "There is no such method.")
            method.authorizer.check_role(request.caller)
            return call, await method.handler(request, call.content)
        except EXPECTED_ERRORS as error:
            return call, build_error_envelope(convert_error(error))

    calls = parse_batch(request.headers.get("content-type", ""), request.content)
    results = []
    for concurrent_calls in batched(calls, _MAX_CONCURRENT_CALLS, strict=False):
        results += await asyncio.gather(*map(execute_call, concurrent_calls))
    return build_batch_response(results)


@public_router.get("/$discovery/rest")
async def get_discovery_document(request: ServiceRequest, version: str = API_VERSION) -> Response:
    """Needs no key, because Google's Node client sends none. The document tells nothing about the store."""
    if version != API_VERSION:
        return _build_error_response(HTTPException(404, f"The only version is {API_VERSION}."))
    api_key = _get_api_key(request)
    settings, message_schema = request.settings, {"$ref": "Message"}
    methods = {
        name: {
            "id": f"commentanalyzer.comments.{name}",
            "path": f"{API_VERSION}/comments:{name}",
            "httpMethod": "POST",
            "request": message_schema,
            "response": message_schema,
        }
        for name in _METHOD_BY_NAME
    }
    ignored_parameters = {
        "alt": "string",
        "fields": "string",
        "prettyPrint": "boolean",
        "quotaUser": "string",
    }
    return JSONResponse(
        {
            "kind": "discovery#restDescription",
            "name": "commentanalyzer",
            "version": API_VERSION,
            "rootUrl": f"{settings.get_console_url()}/" if settings.url else str(request.base_url),
            "servicePath": "",
            # Clients put their key only inside a batch's parts, but authentication precedes reading the body.
            "batchPath": f"batch?{urlencode({'key': api_key})}" if api_key else "batch",
            "parameters": {
                name: {"type": type_name, "location": "query"}
                for name, type_name in ignored_parameters.items()
            },
            "schemas": {"Message": {"id": "Message", "type": "object"}},
            "resources": {"comments": {"methods": methods}},
        }
    )


def _build_error_response(error: StarletteHTTPException) -> Response:
    return JSONResponse(build_error_envelope(error), error.status_code, error.headers)


def _decompress_body(content: bytes) -> bytes:
    """Return the data in the gzip stream `content`, of which at most `MAX_BODY_BYTES` are decompressed."""
    decompressor = zlib.decompressobj(wbits=zlib.MAX_WBITS | 16)
    try:
        data = decompressor.decompress(content, MAX_BODY_BYTES + 1)
    except zlib.error as error:
        raise HTTPException(400, "body: not valid gzip") from error
    if len(data) > MAX_BODY_BYTES:
        raise HTTPException(413, f"body: over the limit of {MAX_BODY_BYTES:,} bytes when decompressed")
    if not decompressor.eof or decompressor.unused_data:
        raise HTTPException(400, "body: not one complete gzip stream")
    return data


def _get_api_key(request: ServiceRequest) -> str:
    return (request.query_params.get("key") or request.headers.get("x-goog-api-key", "")).strip()
