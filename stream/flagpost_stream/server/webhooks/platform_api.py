"""The client of a platform's REST API."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import aiohttp
from pydantic_core import from_json

from flagpost_stream.server.webhooks.http_client import (
    TransientError,
    describe_status,
    parse_retry_delay,
    send_request,
)
from flagpost_stream.server.webhooks.rate_limit import RateLimiter

MAX_RESPONSE_BYTES = 16 * 1024 * 1024
LOOKUP_TIMEOUT_SECONDS = 2
"""Well under the time for which the platforms wait for a webhook's response."""

_REFUSAL_STATUSES = (400, 403, 404, 409, 410, 422)


class ApiResponse(NamedTuple):
    status: int
    body: Any
    """The parsed JSON of a successful response, if it has any."""

    @property
    def is_success(self) -> bool:
        return self.status < 300


class PlatformApi:
    """Sends requests with `headers` to paths under `base_url`, within the limit of `rate_limiter`."""

    def __init__(
        self,
        session: aiohttp.ClientSession,
        base_url: str,
        headers: Mapping[str, str],
        rate_limiter: RateLimiter,
    ) -> None:
        self._session = session
        self._base_url = base_url
        self._headers = {"Accept": "application/json", **headers}
        self._rate_limiter = rate_limiter

    async def call_endpoint(self, method: str, path: str, **options: Any) -> ApiResponse:
        """Wait for the rate limit, and return a success or a refusal. Anything else is a `TransientError`."""
        while delay := self._rate_limiter.reserve_request():
            await asyncio.sleep(delay)
        return await self._send_request(method, path, **options)

    async def fetch_optional_object(self, path: str) -> Any:
        """Return the JSON at `path`, or None if it is not available at once."""
        if not self._rate_limiter.reserve_request(is_optional=True):
            with suppress(TransientError, TimeoutError):
                async with asyncio.timeout(LOOKUP_TIMEOUT_SECONDS):
                    return (await self._send_request("GET", path)).body
        return None

    async def _send_request(self, method: str, path: str, **options: Any) -> ApiResponse:
        url = self._base_url + path
        async with send_request(self._session, method, url, headers=self._headers, **options) as response:
            self._rate_limiter.pause_requests(delay := parse_retry_delay(response.headers))
            if response.status in _REFUSAL_STATUSES:
                return ApiResponse(response.status, None)
            if response.status >= 300:
                raise TransientError(describe_status(response.status), delay)
            content = bytearray()
            async for chunk in response.content.iter_any():
                content += chunk
                if len(content) > MAX_RESPONSE_BYTES:
                    raise TransientError(f"the response is over {MAX_RESPONSE_BYTES:,} bytes")
        try:
            return ApiResponse(response.status, from_json(content) if content.strip() else None)
        except ValueError as error:
            raise TransientError("the response is not JSON; check the site's url") from error
