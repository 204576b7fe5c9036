"""The HTTP client with which commands and workers call `serve`."""

import json
import os
import re
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any, BinaryIO
from urllib.parse import urlsplit

from flagpost.errors import FlagpostError
from flagpost_stream.errors import describe_error
from flagpost_stream.settings import Settings

CONNECT_TIMEOUT_SECONDS = 5
RESPONSE_TIMEOUT_SECONDS = 300


def call_api(settings: Settings, method: str, path: str, body: object) -> Any:
    """Send `body` as JSON to the route `path`, and return the parsed response."""
    return json.loads(_send_request(settings, method, path, json.dumps(body), "application/json"))


def download_file(settings: Settings, path: str) -> bytes:
    """Return the binary response of the route `path`."""
    return _send_request(settings, "GET", path, None, "application/octet-stream")


def upload_file(settings: Settings, path: str, file: BinaryIO, content_type: str) -> Any:
    """Put the whole of `file` to the route `path`, and return the parsed response."""
    headers = {"Content-Type": content_type, "Content-Length": str(file.seek(0, os.SEEK_END))}
    file.seek(0)
    return json.loads(_send_request(settings, "PUT", path, file, "application/json", headers))


def _send_request(
    settings: Settings,
    method: str,
    path: str,
    body: str | BinaryIO | None,
    expected_content_type: str,
    body_headers: dict[str, str] | None = None,
) -> bytes:
    """Return the response body. No redirect or proxy is followed, so only `serve` receives the token."""
    token = settings.token.get_secret_value().strip() if settings.token else ""
    if not re.fullmatch("[!-~]+", token):
        raise FlagpostError("put a token from `flagpost tokens create` in FLAGPOST_TOKEN")
    url = settings.get_console_url()
    url_parts = urlsplit(url)
    connection_class = HTTPSConnection if url_parts.scheme == "https" else HTTPConnection
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"} | (body_headers or {})
    try:
        with closing(connection_class(url_parts.netloc, timeout=CONNECT_TIMEOUT_SECONDS)) as connection:
            connection.connect()
            connection.sock.settimeout(RESPONSE_TIMEOUT_SECONDS)
            # `serve` may refuse a request, and close the connection, before it has read a large body.
            with suppress(BrokenPipeError, ConnectionResetError):
                connection.request(method, path, body, headers)
            response = connection.getresponse()
            content = response.read()
    except (OSError, HTTPException) as error:
        raise FlagpostError(f"cannot reach serve at {url}: {describe_error(error)}") from error
    if response.status == 200 and response.getheader("Content-Type") == expected_content_type:
        return content
    try:
        reason = json.loads(content)["error"]
    except (ValueError, KeyError, TypeError) as error:
        raise FlagpostError(f"{url} answered {response.status} with a non-flagpost response") from error
    raise FlagpostError(f"serve refused: {reason}")
