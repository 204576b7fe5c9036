"""Sends flags and decisions to an admin's URL, signed by the Standard Webhooks scheme."""

import base64
from datetime import UTC, datetime

import aiohttp
from pydantic_core import to_json
from standardwebhooks import Webhook

from flagpost.errors import FlagpostError
from flagpost_stream.messages.flag import Flag
from flagpost_stream.server.webhooks.http_client import (
    TransientError,
    describe_status,
    parse_retry_delay,
    send_request,
)
from flagpost_stream.server.webhooks.secret_files import read_secret_file
from flagpost_stream.store.webhooks import Delivery
from flagpost_stream.webhook_settings import WebhookSettings

MIN_SECRET_BYTES = 24
"""The minimum in the Standard Webhooks specification."""


class WebhookSender:
    """The sender for `settings`, the table at `index` in `[[webhooks]]`. `store_id` makes its ids unique."""

    def __init__(
        self, settings: WebhookSettings, index: int, store_id: str, session: aiohttp.ClientSession
    ) -> None:
        self._url = str(settings.url)
        self._store_id = store_id
        self._session = session
        setting_name = f"webhooks[{index}].secret_file"
        secret = read_secret_file(settings.secret_file, setting_name).removeprefix("whsec_")
        # The library would skip invalid characters, and sign with a key that other libraries do not derive.
        try:
            key = base64.b64decode(secret + "=" * (-len(secret) % 4), validate=True)
        except ValueError:
            key = b""
        if len(key) < MIN_SECRET_BYTES:
            raise FlagpostError(
                f"{setting_name}: {settings.secret_file} must hold at least {MIN_SECRET_BYTES} bytes in "
                "base64, such as the output of `openssl rand -base64 32`"
            )
        self._signer = Webhook(key)

    async def send_delivery(self, delivery: Delivery) -> None:
        """Post `delivery`, and raise `TransientError` unless the response has a 2xx status."""
        message, now = delivery.message, datetime.now(UTC)
        event_type, event_time = (
            ("flag", message.flagged_at) if isinstance(message, Flag) else ("decision", message.decided_at)
        )
        content = to_json({"type": event_type, "timestamp": event_time, "data": message})
        message_id = f"{event_type}_{self._store_id}_{delivery.source_id}"
        headers = {
            "Content-Type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(message_id, now, content),
        }
        async with send_request(self._session, "POST", self._url, data=content, headers=headers) as response:
            if not 200 <= response.status < 300:
                raise TransientError(describe_status(response.status), parse_retry_delay(response.headers))
