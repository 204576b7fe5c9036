"""Google's batch format: HTTP requests, or their responses, as the parts of one `multipart/mixed` body."""

import re
import secrets
from collections.abc import Iterable
from http import HTTPStatus
from typing import NamedTuple

from pydantic_core import to_json
from starlette.responses import Response

from flagpost_stream.server.perspective.errors import JsonObject, PerspectiveError

MAX_CALLS = 1000
"""The batch size limit of Google's client."""

_BOUNDARY = re.compile(r'^multipart/mixed\s*;.*?boundary="?([^";]{1,70})', re.IGNORECASE)
_BLANK_LINE = re.compile(rb"\r?\n\r?\n")
_CONTENT_ID = re.compile(
    rb"^content-id:\s{0,9}<?([^<>\r\n]{1,500}(?:\r?\n [^<>\r\n]{1,500}){0,2})", re.I | re.M
)
_REQUEST_LINE = re.compile(rb"POST (?:https?://[^/\s]+)?(/[^?\s]*)")


class BatchCall(NamedTuple):
    content_id: bytes
    path: str
    content: bytes


def parse_batch(content_type: str, body: bytes) -> list[BatchCall]:
    """Return the calls in `body`, whose boundary is given by `content_type`."""
    # The `email` package would parse parts nested to any depth before their count could be checked.
    if not (boundary := _BOUNDARY.match(content_type)):
        raise PerspectiveError("A batch's Content-Type must be multipart/mixed, with a boundary")
    _, *parts = (b"\n" + body).split(b"\n--" + boundary[1].encode("latin-1"), MAX_CALLS + 1)
    if len(parts) < 2 or not parts.pop().startswith(b"--"):
        raise PerspectiveError(f"A batch has 1 to {MAX_CALLS} parts, and ends with its closing boundary")
    return [_parse_call(part) for part in parts]


def _parse_call(part: bytes) -> BatchCall:
    part_headers, request_head, content = [*_BLANK_LINE.split(part, 2), b"", b""][:3]
    content_id, request_line = _CONTENT_ID.search(part_headers), _REQUEST_LINE.match(request_head)
    return BatchCall(
        content_id=b" ".join(content_id[1].split()) if content_id else b"",
        path=request_line[1].decode("latin-1") if request_line else "",
        content=content,
    )


def build_batch_response(results: Iterable[tuple[BatchCall, JsonObject]]) -> Response:
    """Return a multipart response with one part per call and response body in `results`."""
    boundary = f"batch_{secrets.token_hex(16)}"
    lines: list[bytes] = []
    for call, body in results:
        status = HTTPStatus(body["error"]["code"] if "error" in body else 200)
        lines += [
            f"--{boundary}".encode(),
            b"Content-Type: application/http",
            b"Content-ID: <response-%s>" % call.content_id,
            b"",
            f"HTTP/1.1 {status.value} {status.phrase}".encode(),
            b"Content-Type: application/json; charset=UTF-8",
            b"",
            to_json(body),
        ]
    content = b"\r\n".join([*lines, f"--{boundary}--".encode(), b""])
    return Response(content, media_type=f"multipart/mixed; boundary={boundary}")
