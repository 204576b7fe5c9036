"""Validation of the `Host` header, and the security headers of every response."""

from fnmatch import fnmatchcase
from ipaddress import ip_address

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from flagpost_stream.server.http.errors import build_error_response
from flagpost_stream.settings import Settings

_SECURITY_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        b"form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]
_PROBE_PATHS = ("/healthz", "/readyz")


class SecurityMiddleware:
    """Rejects a `Host` that `settings` does not name, and adds security headers to the responses of `app`."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        addresses = ["localhost", settings.host, *settings.allowed_hosts]
        self._https_host = None
        if settings.url and settings.url.host:
            addresses.append(settings.url.host)
            if settings.url.scheme == "https":
                self._https_host = parse_host_name(settings.url.host)
        self._allowed_hosts = set(map(parse_host_name, addresses))
        self._host_patterns = [host for host in self._allowed_hosts if "*" in host]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_SECURITY_HEADERS]
            await send(message)

        headers = Headers(scope=scope)
        host = parse_host_name(headers.get("host", ""))
        if host == self._https_host:
            # A proxy has terminated TLS, and a redirect must not downgrade the client to HTTP.
            scope["scheme"] = "https"
        if self._is_host_allowed(host, scope["path"], "authorization" in headers):
            await self._app(scope, receive, send_with_headers)
        else:
            message = "Host: not a name of this server; add it to FLAGPOST_ALLOWED_HOSTS"
            await build_error_response(400, message)(scope, receive, send_with_headers)

    def _is_host_allowed(self, host: str, path: str, has_token: bool) -> bool:
        """Prevent DNS rebinding: another site's name can resolve to this address, but `Host` reveals it.

        Rebinding needs a name and cannot supply a token, so an IP address and a scraper are admitted.
        """
        return (
            host in self._allowed_hosts
            or path in _PROBE_PATHS
            or (path == "/metrics" and has_token)
            or any(fnmatchcase(host, pattern) for pattern in self._host_patterns)
            or _is_ip_address(host)
        )


def _is_ip_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True


def parse_host_name(address: str) -> str:
    """Return the lowercase host of `address`, without its port.

    >>> [parse_host_name(address) for address in ("Example.org:8400", "[::1]:8400", "::1")]
    ['example.org', '::1', '::1']
    """
    if address.startswith("["):
        return address[1:].partition("]")[0].lower()
    return (address if address.count(":") > 1 else address.partition(":")[0]).lower()
