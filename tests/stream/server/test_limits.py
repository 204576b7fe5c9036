"""Each limit of the HTTP API, at the limit and far beyond it."""

import asyncio
import json
import socket
import time
from contextlib import ExitStack, suppress

import pytest
import uvicorn
from fastapi import HTTPException, Request
from support.harness import HARMLESS, RunningServer, wait_until
from uvicorn.server import ServerState

from flagpost.names import MAX_TEXT_BYTES
from flagpost_stream.server.api.bodies import MAX_POSTS_PER_REQUEST
from flagpost_stream.server.api.policy import MAX_POLICY_BYTES
from flagpost_stream.server.http import limits
from flagpost_stream.server.http.limits import CAPACITIES, MAX_BODY_BYTES, MAX_UNRESERVED_BODY_BYTES
from flagpost_stream.worker.http_protocol import (
    HEADER_TIMEOUT_SECONDS,
    MAX_HEADER_BYTES,
    ConnectionLimiter,
    LimitedHttpProtocol,
)
from flagpost_stream.worker.http_server import open_listener

JSON_HEADERS = {"Content-Type": "application/json"}


def open_connection(server):
    return socket.create_connection(("127.0.0.1", int(server.url.rsplit(":", 1)[1])), timeout=60)


def send_request_headers(server, request_line, extra_header):
    """Return a connection on which a request's headers have been sent, but no body."""
    connection, token = open_connection(server), server.flagpost.get_token("admin")
    connection.sendall(
        f"{request_line} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n"
        f"Content-Type: application/json\r\n{extra_header}\r\n\r\n".encode()
    )
    return connection


def build_policy_body(size):
    """Return a body whose policy is under `size` bytes by less than 206: each term takes 103."""
    return {"policy": {"blocked": ["ab" * 50] * (size // 103 - 1)}}


@pytest.mark.parametrize(
    ("request_line", "build_body", "limit", "expected_prefix"),
    [
        (
            "POST /v1/classify",
            lambda size: {"texts": ["a"] * size},
            MAX_POSTS_PER_REQUEST,
            "texts: List should have at most",
        ),
        (
            "POST /v1/posts",
            lambda size: {"posts": [{"text": "a"}] * size},
            MAX_POSTS_PER_REQUEST,
            "posts: List should have",
        ),
        ("POST /v1/classify", lambda size: {"texts": ["a" * size]}, MAX_TEXT_BYTES, "texts[0]: "),
        ("POST /v1/posts", lambda size: {"posts": [{"text": "a" * size}]}, MAX_TEXT_BYTES, "posts[0].text: "),
        ("PUT /v1/policy", build_policy_body, MAX_POLICY_BYTES, "policy: "),
    ],
    ids=["texts", "posts", "text", "post", "policy"],
)
def test_field_is_accepted_up_to_its_limit(server, request_line, build_body, limit, expected_prefix):
    client = server.create_client()
    assert client.request(*request_line.split(), json=build_body(limit)).status_code == 200
    for size in (limit + 206 if build_body is build_policy_body else limit + 1, 15 * limit):
        response = client.request(*request_line.split(), json=build_body(size))
        assert (response.status_code, response.json()["error"][: len(expected_prefix)]) == (
            422,
            expected_prefix,
        )


def test_policy_whose_defaults_would_overflow_state_record_is_rejected(server):
    policy = {"communities": {f"c{index}": {} for index in range(10_000)}}
    assert len(json.dumps(policy)) < MAX_POLICY_BYTES
    response = server.create_client().put("/v1/policy", json={"policy": policy})
    assert response.status_code == 422
    assert response.json()["error"].startswith("policy")


def test_page_size_is_limited_to_one_thousand(server):
    client = server.create_client()
    responses = [client.get("/v1/flags", params={"limit": size}) for size in (1000, 1001, 10**30)]
    assert [response.status_code for response in responses] == [200, 422, 422]


def test_body_at_limit_is_accepted(server):
    content = json.dumps({"texts": [HARMLESS]}).ljust(MAX_BODY_BYTES)
    assert (
        server.create_client().post("/v1/classify", content=content, headers=JSON_HEADERS).status_code == 200
    )


@pytest.mark.parametrize("size", [MAX_BODY_BYTES + 1, 10**15])
def test_oversized_body_is_rejected_before_it_is_sent(server, size):
    with send_request_headers(server, "POST /v1/posts", f"Content-Length: {size}") as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_chunked_body_is_rejected_once_it_exceeds_limit(server):
    chunks = (b" " * 65_536 for _ in range(MAX_BODY_BYTES // 65_536 + 1))
    assert server.create_client().post("/v1/posts", content=chunks, headers=JSON_HEADERS).status_code == 413


def test_oversized_headers_close_connection(server):
    headers = {"X-Long": "a" * (MAX_HEADER_BYTES - 1000)}
    assert server.create_client().get("/v1/flags", headers=headers).status_code == 200
    sent_bytes = 0
    with open_connection(server) as connection, suppress(ConnectionError):
        connection.sendall(b"GET /healthz HTTP/1.1\r\nX-Long: ")
        while sent_bytes < 2000 * MAX_HEADER_BYTES:
            sent_bytes += connection.send(b"a" * MAX_HEADER_BYTES)
    assert sent_bytes < 1000 * MAX_HEADER_BYTES


@pytest.mark.parametrize(
    ("resource", "upload_count", "body_size"),
    [
        ("bytes", CAPACITIES["bytes"] // MAX_BODY_BYTES, MAX_BODY_BYTES),
        ("requests", CAPACITIES["requests"], 1),
    ],
)
def test_overload_returns_429_until_capacity_is_released(server, resource, upload_count, body_size):
    def classify_text(role="admin", size=MAX_UNRESERVED_BODY_BYTES + 1):
        content = json.dumps({"texts": [HARMLESS]}).ljust(size)
        return clients[role].post("/v1/classify", content=content, headers=JSON_HEADERS)

    def start_upload():
        """Return the status line: the server sends 100 once it has reserved capacity for the body."""
        header = f"Content-Length: {body_size}\r\nExpect: 100-continue"
        return uploads.enter_context(send_request_headers(server, "POST /v1/posts", header)).recv(12)

    clients = {role: server.create_client(role) for role in ("admin", "moderator")}
    with ExitStack() as uploads:
        assert {start_upload() for _ in range(upload_count - 1)} == {b"HTTP/1.1 100"}
        assert classify_text().status_code == 200
        assert [start_upload() for _ in range(20)] == [b"HTTP/1.1 100"] + [b"HTTP/1.1 429"] * 19
        rejection = classify_text()
        assert classify_text("moderator").status_code == 200
        assert classify_text(size=0).status_code == (200 if resource == "bytes" else 429)
        assert server.create_anonymous_client().get("/healthz").status_code == 200
    assert (rejection.status_code, rejection.headers["Retry-After"]) == (429, "1")
    assert resource in rejection.json()["error"]
    wait_until(lambda: classify_text().status_code == 200)


def test_accepted_connections_have_nagle_algorithm_disabled():
    with open_listener("127.0.0.1", 0) as listener, socket.create_connection(listener.getsockname()):
        connection, _ = listener.accept()
        with connection:
            assert connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_stalled_upload_gets_408(monkeypatch):
    monkeypatch.setattr(limits, "STALL_TIMEOUT_SECONDS", 0)
    request = Request({"type": "http", "headers": [(b"content-length", b"9")]}, asyncio.Event().wait)
    with pytest.raises(HTTPException, match="408: body: stalled"):
        asyncio.run(limits.read_body(request, MAX_BODY_BYTES))


def test_idle_connections_beyond_descriptor_limit_do_not_exclude_other_clients(flagpost):
    script = (
        "import resource, runpy; resource.setrlimit(resource.RLIMIT_NOFILE, (512, 512));"
        "runpy.run_module('flagpost_stream', run_name='__main__')"
    )
    server = RunningServer(flagpost, flagpost.start_process("serve", port=0, program=["-c", script]))
    client = server.create_client()
    with ExitStack() as connections:
        oldest_connection, *_ = [connections.enter_context(open_connection(server)) for _ in range(550)]
        assert client.get("/healthz").status_code == 200
        assert client.post("/v1/classify", json={"texts": [HARMLESS]}).status_code == 200
        assert oldest_connection.recv(1) == b""
    assert "ERROR" not in server.process.log


def test_connection_with_incomplete_headers_expires_but_request_in_progress_does_not():
    async def wait_for_disconnect(scope, receive, send):
        has_started.set()
        while (await receive())["type"] != "http.disconnect":
            pass

    async def connect_client(request_bytes):
        client_socket, server_socket = socket.socketpair()
        client_socket.sendall(request_bytes)
        protocol = LimitedHttpProtocol(limiter, config=config, server_state=ServerState(), app_state={})
        await asyncio.get_running_loop().connect_accepted_socket(lambda: protocol, server_socket)
        sockets.enter_context(client_socket)
        sockets.callback(protocol.transport.abort)
        return protocol.transport

    async def list_closing_states():
        with sockets:
            transports = [
                await connect_client(b"GET / HTTP/1.1\r\nHost: a" + end) for end in (b"", b"\r\n\r\n")
            ]
            await has_started.wait()
            limiter.abort_expired_connections(time.monotonic() + HEADER_TIMEOUT_SECONDS + 1)
            return [transport.is_closing() for transport in transports]

    limiter, sockets, has_started = ConnectionLimiter(), ExitStack(), asyncio.Event()
    config = uvicorn.Config(wait_for_disconnect, log_config=None, ws="none")
    assert asyncio.run(list_closing_states()) == [True, False]


def test_concurrent_event_streams_are_limited(server):
    def open_stream():
        connection = send_request_headers(server, "GET /v1/flags", "Accept: text/event-stream")
        return streams.enter_context(connection).recv(12)

    max_streams = CAPACITIES["streams"]
    with ExitStack() as streams:
        statuses = [open_stream() for _ in range(2 * max_streams)]
    assert statuses == [b"HTTP/1.1 200"] * max_streams + [b"HTTP/1.1 429"] * max_streams
    with ExitStack() as streams:
        wait_until(lambda: open_stream() == b"HTTP/1.1 200")
