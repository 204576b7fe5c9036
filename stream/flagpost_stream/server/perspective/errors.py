"""Google's error envelope. Clients match on the message and on the type, so both are Perspective's own."""

from typing import Any

from pydantic import ValidationError
from starlette.exceptions import HTTPException

from flagpost.errors import FlagpostError
from flagpost_stream.errors import describe_error
from flagpost_stream.server.http.errors import convert_to_http_exception

type JsonObject = dict[str, Any]

EXPECTED_ERRORS = (HTTPException, ValidationError, FlagpostError)

_DETAILS_TYPE = "type.googleapis.com/google.commentanalyzer.v1alpha1.Error"
_STATUS_NAMES = {
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    408: "DEADLINE_EXCEEDED",
    410: "FAILED_PRECONDITION",
    429: "RESOURCE_EXHAUSTED",
}


class PerspectiveError(HTTPException):
    """HTTP 400 with Perspective's `errorType` and further `details`."""

    def __init__(self, message: str, error_type: str = "INVALID_REQUEST", **details: object) -> None:
        super().__init__(400, message)
        self.details = {"@type": _DETAILS_TYPE, "errorType": error_type, **details}


class UnsupportedLanguageError(PerspectiveError):
    """`attribute` cannot be scored in `languages`, which the details list under `field_name`."""

    def __init__(self, attribute: str, languages: list[str], field_name: str) -> None:
        super().__init__(
            f"Attribute {attribute} does not support request languages: {', '.join(languages)}",
            "LANGUAGE_NOT_SUPPORTED_BY_ATTRIBUTE",
            languageNotSupportedByAttributeError={field_name: languages, "attribute": attribute},
        )


def convert_error(error: HTTPException | ValidationError | FlagpostError) -> HTTPException:
    """Return the HTTP equivalent of `error`."""
    if isinstance(error, ValidationError):
        return PerspectiveError(describe_error(error))
    return convert_to_http_exception(error) if isinstance(error, FlagpostError) else error


def build_error_envelope(error: HTTPException) -> JsonObject:
    """Return the response body for `error`."""
    code = error.status_code
    status = _STATUS_NAMES.get(code, "UNAVAILABLE" if code >= 500 else "INVALID_ARGUMENT")
    details = {"details": [error.details]} if isinstance(error, PerspectiveError) else {}
    return {"error": {"code": code, "message": error.detail, "status": status, **details}}
