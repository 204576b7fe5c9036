"""Limits on HTTP connections that uvicorn lacks. They apply before any token is checked."""

import asyncio
import resource
import time
from collections import OrderedDict
from typing import Any, override

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEADER_BYTES = 64 * 1024
MAX_CONNECTIONS = 4096
HEADER_TIMEOUT_SECONDS = 10
WRITE_TIMEOUT_SECONDS = 30


class ConnectionLimiter:
    """Tracks the connections of one server, and closes those that only hold a file descriptor."""

    def __init__(self) -> None:
        descriptor_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        is_unlimited = descriptor_limit == resource.RLIM_INFINITY
        # The other half is for the store, Kafka, and accepted sockets that are not yet tracked.
        self.capacity = MAX_CONNECTIONS if is_unlimited else min(descriptor_limit // 2, MAX_CONNECTIONS)
        self.connections: OrderedDict[LimitedHttpProtocol, None] = OrderedDict()
        """From the least to the most recently active."""

    def add_connection(self, connection: LimitedHttpProtocol) -> None:
        """Track `connection`. Over `capacity`, abort the one that has waited longest for its client."""
        self.connections[connection] = None
        if len(self.connections) > self.capacity:
            self._abort_connection(next(other for other in self.connections if other.is_waiting_for_client))

    def abort_expired_connections(self, now: float) -> None:
        """Abort each connection whose `client_deadline` is before `now`, a value of `time.monotonic`."""
        for connection in list(self.connections):
            if connection.client_deadline is not None and connection.client_deadline < now:
                self._abort_connection(connection)

    def _abort_connection(self, connection: LimitedHttpProtocol) -> None:
        del self.connections[connection]
        connection.transport.abort()


class LimitedHttpProtocol(HttpToolsProtocol):
    """Limits the size of headers, and how long a client may take to send them or to read a response."""

    def __init__(self, limiter: ConnectionLimiter, **options: Any) -> None:
        super().__init__(**options)
        self.client_deadline: float | None = time.monotonic() + HEADER_TIMEOUT_SECONDS
        self._limiter = limiter
        self._buffered_byte_count = 0

    @property
    def is_waiting_for_client(self) -> bool:
        return self.client_deadline is not None or self.cycle.more_body

    @override
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._limiter.add_connection(self)

    @override
    def connection_lost(self, exc: Exception | None) -> None:
        self._limiter.connections.pop(self, None)
        super().connection_lost(exc)

    @override
    def data_received(self, data: bytes | memoryview) -> None:
        self._limiter.connections.move_to_end(self)
        self._buffered_byte_count += len(data)
        super().data_received(data)
        if self._buffered_byte_count > MAX_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The headers are over the limit of {MAX_HEADER_BYTES:,} bytes.")

    @override
    def on_headers_complete(self) -> None:
        self._buffered_byte_count = 0
        super().on_headers_complete()
        if not self.flow.write_paused:
            self.client_deadline = None

    @override
    def on_body(self, body: bytes) -> None:
        self._buffered_byte_count = 0
        super().on_body(body)

    @override
    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._reset_deadline()

    @override
    def pause_writing(self) -> None:
        super().pause_writing()
        self._reset_deadline()

    @override
    def resume_writing(self) -> None:
        super().resume_writing()
        self._reset_deadline()

    def _reset_deadline(self) -> None:
        if self.flow.write_paused:
            self.client_deadline = time.monotonic() + WRITE_TIMEOUT_SECONDS
        elif not self.cycle or self.cycle.response_complete:
            self.client_deadline = time.monotonic() + HEADER_TIMEOUT_SECONDS
        else:
            self.client_deadline = None
