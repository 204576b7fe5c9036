"""uvicorn as a service of the process's Faust app."""

import asyncio
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, override

import uvicorn
from starlette.types import ASGIApp

from flagpost.errors import FlagpostError
from flagpost_stream.lifecycle import Service
from flagpost_stream.worker.http_protocol import ConnectionLimiter, LimitedHttpProtocol

GRACEFUL_SHUTDOWN_TIMEOUT_SECONDS = 5

_LISTEN_BACKLOG = 2048
_ACCEPT_BATCH_SIZE = 32
"""asyncio accepts this many sockets at once, before the `ConnectionLimiter` can close any."""
_TIMEOUT_CHECK_INTERVAL_SECONDS = 1


class _EmbeddedServer(uvicorn.Server):
    @override
    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        # asyncio uses one parameter for the accept batch and for the kernel's queue.
        for listener in sockets or ():
            listener.listen(_LISTEN_BACKLOG)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave the signal handlers to the app."""
        yield


def open_listener(host: str, port: int) -> socket.socket:
    """Return a socket that listens on `host` and `port`. Raises `FlagpostError` if it cannot bind."""
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise FlagpostError(f"cannot listen on {host}:{port}: {cause}") from error
    # Connections inherit this. asyncio omits it for this socket, and Nagle's algorithm would then delay the
    # body of each response on a persistent connection by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class HttpServer(Service):
    """Serves `asgi_app` on `listener`. To stop, it calls `on_stopping` and waits for requests in progress."""

    def __init__(
        self, asgi_app: ASGIApp, listener: socket.socket, on_stopping: Callable[[], None] = lambda: None
    ) -> None:
        super().__init__()
        self._listener = listener
        self._on_stopping = on_stopping
        self._serve_task: asyncio.Future[None] | None = None
        self._limiter = ConnectionLimiter()
        create_protocol: Any = partial(LimitedHttpProtocol, self._limiter)
        self._server = _EmbeddedServer(
            uvicorn.Config(
                asgi_app,
                http=create_protocol,
                backlog=_ACCEPT_BATCH_SIZE,
                lifespan="off",
                ws="none",
                log_config=None,
                # A URL may contain a search query or a Perspective key.
                access_log=False,
                proxy_headers=False,
                server_header=False,
                timeout_graceful_shutdown=GRACEFUL_SHUTDOWN_TIMEOUT_SECONDS,
            )
        )

    async def on_start(self) -> None:
        self._serve_task = self.add_future(self._server.serve([self._listener]))

    async def on_stop(self) -> None:
        self._server.should_exit = True
        self._on_stopping()
        if self._serve_task:
            await self._serve_task

    @Service.timer(_TIMEOUT_CHECK_INTERVAL_SECONDS)
    async def _abort_expired_connections(self) -> None:
        self._limiter.abort_expired_connections(time.monotonic())
