"""Outgoing HTTP requests. They follow no redirect, and their errors quote no URL, which may hold a secret."""

import math
import os
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from importlib.metadata import version
from typing import Any

import aiohttp

from flagpost_stream.errors import UnavailableError

REQUEST_TIMEOUT_SECONDS = 15
MAX_RETRY_AFTER_SECONDS = 24 * 3600
"""The longest period of a platform's rate limit: that of Mastodon's reports."""


class TransientError(UnavailableError):
    """A request has failed, and may be repeated after at least `retry_after_seconds`."""

    def __init__(self, message: str, retry_after_seconds: float = 0) -> None:
        super().__init__(message)
        self.retry_after_seconds = retry_after_seconds


class RejectionError(Exception):
    """A platform has refused an action, and would refuse it again."""


def open_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        # Without a shared connection limit, no receiver can use up another's connections.
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"User-Agent": f"flagpost/{version('flagpost')}"},
        timeout=aiohttp.ClientTimeout(total=REQUEST_TIMEOUT_SECONDS),
    )


@asynccontextmanager
async def send_request(
    session: aiohttp.ClientSession, method: str, url: str, **options: Any
) -> AsyncIterator[aiohttp.ClientResponse]:
    """Yield the response to a request with aiohttp's `options`. A network failure is a `TransientError`."""
    try:
        async with session.request(method, url, allow_redirects=False, **options) as response:
            yield response
    except TimeoutError as error:
        raise TransientError(f"no response within {REQUEST_TIMEOUT_SECONDS} s") from error
    except aiohttp.ClientError as error:
        has_errno = isinstance(error, OSError) and not isinstance(error, aiohttp.ClientSSLError)
        errno = (getattr(error, "errno", 0) or 0) if has_errno else 0
        cause = os.strerror(errno) if errno > 0 else type(error).__name__
        raise TransientError(f"the connection failed: {cause}") from error


def describe_status(status: int) -> str:
    return f"HTTP {status}{': redirects are not followed' if 300 <= status < 400 else ''}"


def parse_retry_delay(headers: Mapping[str, str]) -> float:
    """Return the seconds to wait according to `Retry-After` or Mastodon's rate limit `headers`, or 0.

    >>> [parse_retry_delay({"Retry-After": value}) for value in ("7", "soon", "nan", "1e99")]
    [7.0, 0, 0, 86400]
    """
    delay = math.nan
    with suppress(ValueError, OverflowError):
        if retry_after := headers.get("Retry-After"):
            is_date = "," in retry_after
            delay = (
                parsedate_to_datetime(retry_after).timestamp() - time.time()
                if is_date
                else float(retry_after)
            )
        elif headers.get("X-RateLimit-Remaining") == "0":
            delay = datetime.fromisoformat(headers.get("X-RateLimit-Reset", "")).timestamp() - time.time()
    return min(delay, MAX_RETRY_AFTER_SECONDS) if delay > 0 else 0
