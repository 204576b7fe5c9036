"""Limits on the size of a request body and on the work in progress."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

from fastapi import HTTPException, Request

from flagpost_stream.server.http.errors import RETRY_AFTER_HEADER

type Resource = Literal["requests", "bytes", "posts", "streams", "imports"]
type ResourceUsage = Counter[tuple[Resource, str | None]]
"""The units in use, by resource and token name. The name None has the total."""

MAX_BODY_BYTES = 4 * 1024 * 1024
MAX_ANONYMOUS_BODY_BYTES = 1024
MAX_UNRESERVED_BODY_BYTES = 32 * 1024
"""A body this small counts only against "requests", so that large uploads cannot exclude it."""
BODY_TIMEOUT_SECONDS = 30
STALL_TIMEOUT_SECONDS = 5
CAPACITIES: dict[Resource, int] = {
    "requests": 256,
    "bytes": 8 * MAX_BODY_BYTES,
    "posts": 8000,
    "streams": 64,
    "imports": 1,
}
"""Per token."""
TOTAL_CAPACITY_FACTOR = 2
"""All tokens together get this multiple of `CAPACITIES`, so that one token cannot exclude the others."""


class ConcurrencyLimiter(NamedTuple):
    """Counts the work in progress of the token `caller_name` in `usage`. Used only on the event loop."""

    usage: ResourceUsage
    caller_name: str

    @contextmanager
    def reserve_capacity(self, resource: Resource, amount: int = 1) -> Iterator[None]:
        """Hold `amount` units of `resource` during the block, or raise HTTP 429 if they are not free."""
        usage, capacity = self.usage, CAPACITIES[resource]
        caller_key, total_key = (resource, self.caller_name), (resource, None)
        total_capacity = TOTAL_CAPACITY_FACTOR * capacity
        if usage[caller_key] + amount > capacity or usage[total_key] + amount > total_capacity:
            limits = f"the limit is {capacity:,} per token and {total_capacity:,} in total"
            message = f"too many {resource} are in progress ({limits}); retry later"
            raise HTTPException(429, message, RETRY_AFTER_HEADER)
        usage[caller_key] += amount
        usage[total_key] += amount
        try:
            yield
        finally:
            usage[caller_key] -= amount
            usage[total_key] -= amount


async def read_body(
    request: Request, max_bytes: int, reserve_bytes: Callable[[int], object] | None = None
) -> bytes:
    """Return the body of `request`. Raise HTTP 413 beyond `max_bytes`, and HTTP 408 on a timeout.

    For a body over `MAX_UNRESERVED_BODY_BYTES`, `reserve_bytes` is called with the `Content-Length` before
    any byte is read or, if it is chunked, with each increase of the buffer.
    """
    reserved_size = 0

    def grow_reservation(required_size: int) -> None:
        nonlocal reserved_size
        if reserve_bytes and required_size > max(reserved_size, MAX_UNRESERVED_BODY_BYTES):
            new_size = min(max(required_size, 2 * reserved_size), max_bytes)
            reserve_bytes(new_size - reserved_size)
            reserved_size = new_size

    grow_reservation(_get_content_length(request, max_bytes))
    body = bytearray()
    async for chunk in stream_body(request, max_bytes, BODY_TIMEOUT_SECONDS):
        grow_reservation(len(body) + len(chunk))
        body += chunk
    return bytes(body)


async def stream_body(request: Request, max_bytes: int, timeout_seconds: float) -> AsyncIterator[bytes]:
    """Yield the chunks of the body of `request`. Raise HTTP 413 beyond `max_bytes`.

    Raise HTTP 408 after `timeout_seconds` in total, or after `STALL_TIMEOUT_SECONDS` without a chunk.
    """
    _get_content_length(request, max_bytes)
    get_time = asyncio.get_running_loop().time
    deadline, byte_count, chunks = get_time() + timeout_seconds, 0, request.stream()
    while True:
        try:
            async with asyncio.timeout_at(min(deadline, get_time() + STALL_TIMEOUT_SECONDS)):
                chunk = await anext(chunks, b"")
        except TimeoutError as error:
            message = (
                f"body: stalled for {STALL_TIMEOUT_SECONDS} s, or not complete after {timeout_seconds} s"
            )
            raise HTTPException(408, message, {"Connection": "close"}) from error
        if not chunk:
            return
        byte_count += len(chunk)
        _check_body_size(byte_count, max_bytes)
        yield chunk


def _get_content_length(request: Request, max_bytes: int) -> int:
    _check_body_size(content_length := int(request.headers.get("content-length", 0)), max_bytes)
    return content_length


def _check_body_size(byte_count: int, max_bytes: int) -> None:
    if byte_count > max_bytes:
        raise HTTPException(413, f"body: over the limit of {max_bytes:,} bytes")
