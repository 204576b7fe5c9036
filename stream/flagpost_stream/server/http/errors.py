"""Conversion of exceptions to responses of the form `{"error": "field: message"}`."""

import logging
from collections.abc import Mapping
from typing import Any

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from flagpost.errors import FlagpostError
from flagpost_stream.errors import UnavailableError, describe_validation_error
from flagpost_stream.server.bundle_import import InvalidArchiveError
from flagpost_stream.server.serving_state import UnknownNameError
from flagpost_stream.store.errors import ConflictError, ErasedError, LoginError, NotFoundError, StoreError

RETRY_AFTER_HEADER = {"Retry-After": "1"}

_STATUS_BY_ERROR_TYPE: dict[type[FlagpostError], int] = {
    LoginError: 401,
    NotFoundError: 404,
    ConflictError: 409,
    ErasedError: 410,
    UnknownNameError: 422,
    InvalidArchiveError: 422,
    UnavailableError: 503,
    StoreError: 507,
}

log = logging.getLogger(__name__)


class Failure(BaseModel):
    error: str = Field(description="Starts with the name of the invalid field or header, if there is one.")


ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {"4XX": {"model": Failure}, "5XX": {"model": Failure}}


def build_error_response(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    """Return a JSON response with `status` whose `error` is `message`."""
    return JSONResponse({"error": message}, status, headers)


def convert_to_http_exception(error: FlagpostError) -> HTTPException:
    """Return the HTTP equivalent of `error`. A 5xx error is logged and gets `Retry-After`."""
    status = _STATUS_BY_ERROR_TYPE.get(type(error), 502)
    if status < 500:
        return HTTPException(status, str(error))
    log.warning("%s", error)
    return HTTPException(status, str(error), RETRY_AFTER_HEADER)


async def _handle_http_exception(request: Request, error: HTTPException) -> Response:
    return build_error_response(error.status_code, error.detail, error.headers)


async def _handle_validation_error(request: Request, error: RequestValidationError) -> Response:
    details = error.errors()[0]
    request_part, *field_path = details["loc"]
    # The tag of a discriminated union is not a field of the body.
    if field_path[:1] in (["label"], ["retraction"]):
        field_path = field_path[1:]
    if not field_path and details["type"] != "value_error":
        field_path = [request_part]
    return build_error_response(422, describe_validation_error({**details, "loc": field_path}))


async def _handle_flagpost_error(request: Request, error: FlagpostError) -> Response:
    return await _handle_http_exception(request, convert_to_http_exception(error))


async def _handle_client_disconnect(request: Request, error: ClientDisconnect) -> Response:
    return build_error_response(400, "body: the client disconnected before it was complete")


EXCEPTION_HANDLERS: dict[Any, Any] = {
    HTTPException: _handle_http_exception,
    RequestValidationError: _handle_validation_error,
    FlagpostError: _handle_flagpost_error,
    ClientDisconnect: _handle_client_disconnect,
}
