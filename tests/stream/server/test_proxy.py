"""Login and event streams behind nginx with TLS, configured as docs/operations.md shows."""

import re
import shutil
import socket
import ssl
import subprocess
from contextlib import closing
from pathlib import Path

import httpx
import pytest
from broker import find_free_port
from support.harness import INSULT, FlagpostCommand, wait_until

PUBLIC_HOST = "moderation.example.org"
CONSOLE_HEADERS = {"X-Flagpost-Console": "1", "Sec-Fetch-Site": "same-origin"}
OPERATIONS_PAGE = Path(__file__).parents[3] / "docs" / "operations.md"


def write_nginx_config(directory, proxy_port, server_port):
    """Write the documented server block, with this test's ports and paths, and return the file."""
    server_block = (
        re.search(r"```nginx\n(.*?)```", OPERATIONS_PAGE.read_text(), re.DOTALL)[1]
        .replace("listen 443", f"listen 127.0.0.1:{proxy_port}")
        .replace(":8400", f":{server_port}")
        .replace("/etc/ssl/flagpost", str(directory))
    )
    temporary_paths = "".join(
        f"{name}_temp_path {directory};" for name in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (path := directory / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {directory}/nginx.pid; events {{}}"
        f" http {{ access_log off; {temporary_paths} {server_block} }}"
    )
    return path


def is_listening(port):
    with socket.socket() as connection:
        return connection.connect_ex(("127.0.0.1", port)) == 0


class ProxiedServer:
    """`serve` behind nginx. Clients connect to loopback, and name `PUBLIC_HOST` in TLS and in `Host`."""

    def __init__(self, flagpost):
        directory, server_port = flagpost.directory, find_free_port()
        self.flagpost, self.port = flagpost, find_free_port()
        self.public_url = flagpost.settings["url"] = f"https://{PUBLIC_HOST}:{self.port}"
        certificate_options = f"-subj /CN={PUBLIC_HOST} -addext subjectAltName=DNS:{PUBLIC_HOST}"
        command = "openssl req -x509 -newkey ed25519 -nodes -keyout key.pem -out certificate.pem"
        subprocess.run(
            f"{command} {certificate_options}".split(), cwd=directory, check=True, capture_output=True
        )
        self.process = flagpost.start_process("serve", port=server_port).wait_for_log("serving")
        config_path = write_nginx_config(directory, self.port, server_port)
        nginx = flagpost.exit_stack.enter_context(
            subprocess.Popen(["nginx", "-e", "stderr", "-c", config_path])
        )
        flagpost.exit_stack.callback(nginx.terminate)
        wait_until(lambda: is_listening(self.port) or nginx.poll() is not None)

    def create_client(self, **headers):
        def set_server_name(request):
            request.extensions["sni_hostname"] = PUBLIC_HOST

        client = httpx.Client(
            base_url=f"https://127.0.0.1:{self.port}",
            verify=ssl.create_default_context(cafile=self.flagpost.directory / "certificate.pem"),
            headers={"Host": f"{PUBLIC_HOST}:{self.port}"} | headers,
            event_hooks={"request": [set_server_name]},
            timeout=180,
            trust_env=False,
        )
        return self.flagpost.exit_stack.enter_context(client)


@pytest.fixture(scope="module")
def proxy(tmp_path_factory, require):
    require([name for name in ("nginx", "openssl") if not shutil.which(name)])
    with closing(FlagpostCommand(tmp_path_factory.mktemp("proxy"))) as flagpost:
        yield ProxiedServer(flagpost)


def test_login_link_gives_secure_session_that_can_label_and_log_out(proxy):
    browser = proxy.create_client(Accept="text/html")
    assert browser.get("/queue?origin=flag").headers["Location"] == "/login?next=%2Fqueue%3Forigin%3Dflag"
    assert browser.get("/queue/").headers.get("Location", "/").startswith(("/", proxy.public_url))
    url, secret = proxy.flagpost("tokens", "link", "owner").stdout.strip().split("#")
    assert url == f"{proxy.public_url}/login"

    response = browser.post("/login", json={"secret": secret}, headers=CONSOLE_HEADERS)
    assert {"Secure", "HttpOnly"} <= set(response.headers["Set-Cookie"].split("; "))
    page = browser.get("/queue")
    assert page.status_code == 200
    assert "http://" not in re.sub(r'xmlns="[^"]*"', "", page.text)
    label = {"post_id": "a", "offensive": True}
    assert browser.post("/v1/labels", json=label, headers=CONSOLE_HEADERS).status_code == 200
    cross_site_headers = CONSOLE_HEADERS | {"Sec-Fetch-Site": "cross-site"}
    assert browser.post("/v1/labels", json=label, headers=cross_site_headers).status_code == 403

    assert browser.post("/logout", headers=CONSOLE_HEADERS).status_code == 204
    assert browser.get("/queue").status_code == 303
    assert browser.post("/login", json={"secret": secret}, headers=CONSOLE_HEADERS).status_code == 401
    assert "rejected a credential for /login" in proxy.process.log
    assert "fp_" not in proxy.process.log


def test_event_stream_and_largest_body_pass_through_proxy(proxy):
    client = proxy.create_client(Authorization=f"Bearer {proxy.flagpost.get_token('producer')}")
    with client.stream("GET", "/v1/flags", headers={"Accept": "text/event-stream"}) as stream:
        content = f'{{"id": "live", "text": "{INSULT}"}}'.ljust(4 * 1024 * 1024)
        client.post(
            "/v1/posts", content=content, headers={"Content-Type": "application/json"}
        ).raise_for_status()
        assert '"live"' in next(line for line in stream.iter_lines() if line.startswith("data: "))
