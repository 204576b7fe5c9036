"""Access tokens for SASL/OAUTHBEARER, from a file or from an OAuth client credentials grant."""

import asyncio
import base64
import json
import threading
import time
from http.client import HTTPException
from urllib.parse import quote_plus, urlencode
from urllib.request import Request, urlopen

from aiokafka.abc import AbstractTokenProvider as AbstractAsyncTokenProvider
from kafka.net.sasl.oauth import AbstractTokenProvider

from flagpost_stream.errors import describe_error
from flagpost_stream.settings import Settings

REQUEST_TIMEOUT_SECONDS = 4
_DEFAULT_LIFETIME_SECONDS = 60
_REFRESH_FRACTION = 0.8


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """kafka-python's provider. Its errors are `ConnectionError`s, which both clients retry."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._token = ""
        self._refresh_at = float("-inf")

    def token(self) -> str:
        try:
            # The file is read for each connection, because the platform rotates it.
            if path := self._settings.kafka_oauth_token_file:
                return path.read_text(encoding="utf-8").strip()
            with self._lock:
                if time.monotonic() >= self._refresh_at:
                    self._request_token()
                return self._token
        except (OSError, HTTPException) as error:
            raise ConnectionError(f"cannot get an OAuth token: {describe_error(error)}") from error
        except (ValueError, KeyError, TypeError) as error:
            raise ConnectionError("cannot get an OAuth token: the content is not an access token") from error

    def extensions(self) -> dict[str, str]:
        return self._settings.kafka_oauth_extensions

    def _request_token(self) -> None:
        settings = self._settings
        form = {"grant_type": "client_credentials"}
        if settings.kafka_oauth_scope:
            form["scope"] = settings.kafka_oauth_scope
        secret = settings.kafka_password.get_secret_value() if settings.kafka_password else ""
        credentials = f"{quote_plus(settings.kafka_username or '')}:{quote_plus(secret)}"
        request = Request(str(settings.kafka_oauth_token_url), urlencode(form).encode())
        request.add_unredirected_header(
            "Authorization", f"Basic {base64.b64encode(credentials.encode()).decode()}"
        )
        with urlopen(request, timeout=REQUEST_TIMEOUT_SECONDS) as response:
            grant = json.load(response)
        self._token = grant["access_token"]
        lifetime_seconds = float(grant.get("expires_in", _DEFAULT_LIFETIME_SECONDS))
        self._refresh_at = time.monotonic() + _REFRESH_FRACTION * lifetime_seconds


class AsyncTokenProvider(AbstractAsyncTokenProvider):  # type: ignore[misc]
    """aiokafka's provider, which shares the token of `provider`."""

    def __init__(self, provider: TokenProvider) -> None:
        self._provider = provider

    async def token(self) -> str:
        return await asyncio.to_thread(self._provider.token)

    def extensions(self) -> dict[str, str]:
        return self._provider.extensions()
