"""Transient errors, and one-line error descriptions that never quote the input (a post or a password)."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from pydantic import ValidationError

from flagpost.errors import FlagpostError

RETRY_INTERVAL_SECONDS = 1

log = logging.getLogger(__name__)


class UnavailableError(FlagpostError):
    """The broker or the store is temporarily unavailable. The operation is safe to retry."""


async def retry_while_unavailable[T](operation: Callable[[], Awaitable[T]]) -> T:
    """Return the result of `operation`, retrying without limit while it raises `UnavailableError`."""
    while True:
        try:
            return await operation()
        except UnavailableError as error:
            log.warning("%s; trying again", error)
            await asyncio.sleep(RETRY_INTERVAL_SECONDS)


def describe_error(error: BaseException) -> str:
    """Return the cause of `error` in one line. Only the first failure of a `ValidationError` is described."""
    if isinstance(error, ValidationError):
        return describe_validation_error(error.errors(include_input=False, include_url=False)[0])
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return str(error) or type(error).__name__


def describe_validation_error(details: Mapping[str, Any]) -> str:
    """Format `details`, one item of pydantic's `errors()`, as "field path: message"."""
    field_path = format_field_path(details["loc"])
    message = details["msg"].removeprefix("Value error, ")
    return f"{field_path}: {message}" if field_path else str(message)


def format_field_path(location: Sequence[str | int]) -> str:
    """Format pydantic's error `location` as a dotted path.

    >>> format_field_path(["posts", 2, "text"])
    'posts[2].text'
    """
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part[:60]}" for part in location).lstrip(".")
