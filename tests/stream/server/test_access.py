"""Authentication, roles, sessions and the protections against other origins."""

import asyncio
import os
import stat
from functools import partial
from types import SimpleNamespace

import httpx
import pytest
from fastapi import Request, Response
from support.harness import RunningServer

from flagpost_stream.server.app import ROUTERS
from flagpost_stream.server.http.middleware import SecurityMiddleware
from flagpost_stream.server.http.rejection_log import INTERVAL_SECONDS, MAX_LINES_PER_INTERVAL, RejectionLog
from flagpost_stream.settings import Settings

CONSOLE_HEADERS = {"X-Flagpost-Console": "1"}
PUBLIC_PATHS = {"/$discovery/rest", "/healthz", "/readyz", "/login", "/static/{name}"}
API_KEY_PATHS = {
    "/v1alpha1/comments:analyze",
    "/v1alpha1/comments:suggestscore",
    "/batch",
}
ROUTES = [(method, route.path) for router in ROUTERS for route in router.routes for method in route.methods]


def create_session_client(server, secret):
    browser = server.create_anonymous_client()
    assert browser.post("/login", json={"secret": secret}, headers=CONSOLE_HEADERS).status_code == 204
    return browser


@pytest.mark.parametrize(
    "headers", [{}, {"Authorization": "Bearer fp_guess"}, {"Cookie": "flagpost_session=x"}]
)
def test_every_route_except_probes_and_login_requires_token(server, headers):
    client = server.create_anonymous_client(headers=headers | CONSOLE_HEADERS)
    statuses = {
        path: client.request(method, path).status_code for method, path in ROUTES if path not in PUBLIC_PATHS
    }
    other_statuses = {path: status for path, status in statuses.items() if status != 401}
    assert other_statuses == dict.fromkeys(API_KEY_PATHS, 403)
    assert [client.get(path).status_code for path in ("/healthz", "/readyz", "/docs")] == [200, 200, 404]


def test_unauthenticated_browser_is_redirected_to_login(server):
    response = server.create_anonymous_client().get("/queue", headers={"Accept": "text/html"})
    assert (response.status_code, response.headers["Location"]) == (303, "/login?next=%2Fqueue")


@pytest.mark.parametrize(
    ("route", "expected_roles"),
    [
        ("POST /v1/classify", "producer worker moderator admin"),
        ("POST /v1/posts", "producer admin"),
        ("GET /v1/flags", "producer moderator admin"),
        ("POST /v1/labels", "moderator admin"),
        ("GET /v1/labels", "admin"),
        ("GET /v1/policy", "worker moderator admin"),
        ("POST /v1/policy/preview", "moderator admin"),
        ("PUT /v1/policy", "admin"),
        ("POST /v1/erasures", "admin"),
        ("POST /console/claims", "moderator admin"),
        ("GET /activity", "admin"),
    ],
)
def test_route_admits_only_its_roles(server, route, expected_roles):
    admitted_roles = [
        role
        for role in ("producer", "worker", "moderator", "admin")
        if server.create_client(role).request(*route.split()).status_code != 403
    ]
    assert admitted_roles == expected_roles.split()


def test_first_start_prints_no_credential_to_log(server):
    assert "fp_" not in server.process.log
    assert "flagpost tokens link owner" in server.process.log


def test_first_start_on_terminal_prints_single_use_login_link(flagpost):
    controller, terminal = os.openpty()
    process = flagpost.start_process("serve", port=0, stdout=terminal)
    os.close(terminal)
    output = flagpost.exit_stack.enter_context(os.fdopen(controller))
    url, secret = next(line for line in output if "/login#" in line).strip().split("/login#")
    server = SimpleNamespace(url=url, flagpost=flagpost)
    server.create_anonymous_client = partial(RunningServer.create_anonymous_client, server)
    assert secret not in process.log
    client = server.create_anonymous_client()
    assert client.get("/v1/flags", headers={"Authorization": f"Bearer {secret}"}).status_code == 401
    assert create_session_client(server, secret).get("/activity").status_code == 200
    assert client.post("/login", json={"secret": secret}, headers=CONSOLE_HEADERS).status_code == 401


def test_revoking_token_ends_its_sessions_and_streams(server):
    client = server.create_client("moderator", "ada")
    browser = create_session_client(server, server.flagpost("tokens", "link", "ada").stdout.split("#")[1])
    with client.stream("GET", "/v1/flags", headers={"Accept": "text/event-stream"}) as stream:
        assert stream.status_code == browser.get("/queue").status_code == 200
        server.flagpost("tokens", "revoke", "ada")
        stream.read()
    assert client.get("/v1/flags").status_code == browser.get("/queue").status_code == 401
    assert "ada" not in server.flagpost("tokens", "list").stdout


def test_logout_invalidates_session_on_server(server):
    browser = create_session_client(server, server.flagpost.get_token("moderator"))
    copied_session = server.create_anonymous_client(cookies=dict(browser.cookies))
    assert copied_session.get("/queue").status_code == 200
    browser.post("/logout", headers=CONSOLE_HEADERS)
    assert copied_session.get("/queue").status_code == 401


def test_producer_cannot_log_in(server):
    body = {"secret": server.flagpost.get_token("producer")}
    assert (
        server.create_anonymous_client().post("/login", json=body, headers=CONSOLE_HEADERS).status_code == 401
    )


def test_session_rejects_cross_site_requests(server):
    browser = create_session_client(server, server.flagpost.get_token("moderator"))

    def submit_label(headers):
        return browser.post("/v1/labels", json={"post_id": "a", "hate": True}, headers=headers).status_code

    assert submit_label({}) == submit_label(CONSOLE_HEADERS | {"Sec-Fetch-Site": "same-site"}) == 403
    assert submit_label(CONSOLE_HEADERS | {"Sec-Fetch-Site": "same-origin"}) == 200
    preflight = browser.options("/v1/labels", headers={"Origin": "https://other.example"})
    assert "access-control-allow-origin" not in preflight.headers


@pytest.mark.parametrize(
    ("host", "expected_status"),
    [("localhost:1", 200), ("[::1]", 200), ("192.0.2.7:8400", 200), ("other.example", 400), ("", 400)],
)
def test_unknown_host_header_is_rejected(server, host, expected_status):
    assert server.create_client().get("/v1/flags", headers={"Host": host}).status_code == expected_status


def test_metrics_need_token_but_no_known_host(server):
    headers = {"Host": "pod-7.cluster.example"}
    assert server.create_client("worker").get("/metrics", headers=headers).status_code == 200
    assert server.create_anonymous_client().get("/metrics", headers=headers).status_code == 400
    assert server.create_anonymous_client().get("/metrics", headers={"Host": "192.0.2.7"}).status_code == 401


@pytest.mark.parametrize(("pattern", "expected_statuses"), [("*", [200, 200]), ("*.example.org", [200, 400])])
def test_allowed_hosts_may_have_wildcards(pattern, expected_statuses):
    async def get_statuses():
        transport = httpx.ASGITransport(SecurityMiddleware(Response(), Settings(allowed_hosts=pattern)))
        async with httpx.AsyncClient(transport=transport, trust_env=False) as client:
            return [
                (await client.get(f"http://{host}/")).status_code
                for host in ("a.example.org", "other.example")
            ]

    assert asyncio.run(get_statuses()) == expected_statuses


def test_log_of_rejected_credentials_is_rate_limited(caplog):
    now = 0
    rejection_log = RejectionLog(lambda: now)
    request = Request(
        {"type": "http", "route": SimpleNamespace(path="/v1/flags"), "client": ("127.0.0.1", 1)}
    )
    for _ in range(MAX_LINES_PER_INTERVAL + 7):
        rejection_log.log_rejection(request, "unknown")
    assert len(caplog.messages) == MAX_LINES_PER_INTERVAL
    now += INTERVAL_SECONDS
    rejection_log.log_rejection(request, "unknown")
    assert caplog.messages[-2] == "7 more rejected credentials were not logged"


def test_content_security_policy_allows_only_own_scripts(server):
    header = server.create_anonymous_client().get("/login").headers["Content-Security-Policy"]
    assert "default-src 'none'; script-src 'self';" in header
    assert "unsafe" not in header


def test_store_files_are_private_and_contain_no_secret(server):
    token = server.flagpost.get_token("moderator")
    session = create_session_client(server, token).cookies["flagpost_session"]
    for path in (server.flagpost.directory / "flagpost-data").iterdir():
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        assert not any(secret.encode() in path.read_bytes() for secret in (token, session))
