"""Connection options that both Kafka client libraries share."""

import re
import socket
import ssl
from typing import Any

from flagpost.errors import FlagpostError
from flagpost_stream.errors import describe_error
from flagpost_stream.kafka.oauth import AsyncTokenProvider, TokenProvider
from flagpost_stream.messages.topics import DEAD_LETTERS, LABELS, POSTS, REVIEW
from flagpost_stream.settings import Settings

CONNECT_TIMEOUT_SECONDS = 4
CLOSE_TIMEOUT_SECONDS = 3
CLIENT_ID = "flagpost"
CONSUMER_GROUPS = {
    POSTS.name: "workers",
    REVIEW.name: "desk-review",
    LABELS.name: "desk-labels",
    DEAD_LETTERS: "resend",
}
"""The consumer group that reads each topic."""

_ADDRESS_PATTERN = re.compile(r"(?:\[(?P<ipv6>.+)\]|(?P<host>[\w.-]+)):(?P<port>\d{1,5})")


class Cluster:
    """The Kafka cluster that `settings` names. Validates addresses and certificates without connecting."""

    def __init__(self, settings: Settings) -> None:
        if not settings.kafka:
            raise FlagpostError("name a broker with --kafka HOST:PORT or FLAGPOST_KAFKA")
        self.settings = settings
        self.address = settings.kafka
        self._brokers = [broker.strip() for broker in settings.kafka.split(",")]
        self._endpoints = [_parse_endpoint(broker) for broker in self._brokers]
        self._tls_context = _create_tls_context(settings)
        self._token_provider = (
            TokenProvider(settings) if settings.kafka_sasl_mechanism == "OAUTHBEARER" else None
        )

    def qualify_name(self, name: str) -> str:
        """Return the `name` of a topic or consumer group with `topic_prefix` prepended."""
        return self.settings.topic_prefix + name

    def get_topic_name(self, name: str) -> str:
        """Return the broker's name for flagpost's topic `name`."""
        return (name == POSTS.name and self.settings.posts_topic) or self.qualify_name(name)

    def get_group_name(self, topic_name: str) -> str:
        """Return the broker's name for the consumer group that reads flagpost's topic `topic_name`."""
        configured_group = topic_name == POSTS.name and self.settings.consumer_group
        return configured_group or self.qualify_name(CONSUMER_GROUPS[topic_name])

    def build_async_client_options(self) -> dict[str, Any]:
        """Return the constructor arguments that every aiokafka client needs."""
        options = self.build_client_options()
        if self._token_provider:
            options["sasl_oauth_token_provider"] = AsyncTokenProvider(self._token_provider)
        return options

    def build_client_options(self) -> dict[str, Any]:
        """Return the constructor arguments that every kafka-python client needs."""
        settings = self.settings
        options: dict[str, Any] = {
            "bootstrap_servers": self._brokers,
            "client_id": CLIENT_ID,
            "security_protocol": "SSL" if self._tls_context else "PLAINTEXT",
            "ssl_context": self._tls_context,
        }
        if self._token_provider:
            options["sasl_oauth_token_provider"] = self._token_provider
        elif settings.kafka_password:
            options["sasl_plain_username"] = settings.kafka_username
            options["sasl_plain_password"] = settings.kafka_password.get_secret_value()
        else:
            return options
        return options | {
            "security_protocol": f"SASL_{options['security_protocol']}",
            "sasl_mechanism": settings.kafka_sasl_mechanism,
        }

    def check_reachable(self) -> None:
        """Raise `FlagpostError` with the cause unless a token, if needed, and a broker are available.

        The clients retry a refused connection or an invalid certificate, and then report only a timeout.
        """
        if self._token_provider:
            try:
                self._token_provider.token()
            except ConnectionError as error:
                raise FlagpostError(str(error)) from error
        for host, port in self._endpoints:
            try:
                with socket.create_connection((host, port), timeout=CONNECT_TIMEOUT_SECONDS) as connection:
                    if self._tls_context:
                        self._tls_context.wrap_socket(connection, server_hostname=host).close()
                return
            except OSError as error:
                cause = describe_error(error)
        raise FlagpostError(f"cannot reach Kafka at {self.address}: {cause}")


def _parse_endpoint(broker: str) -> tuple[str, int]:
    match = _ADDRESS_PATTERN.fullmatch(broker)
    if not match or int(match["port"]) > 65_535:
        raise FlagpostError(f"a broker's address is HOST:PORT, not {broker!r}")
    return match["ipv6"] or match["host"], int(match["port"])


def _create_tls_context(settings: Settings) -> ssl.SSLContext | None:
    """Return None if TLS is off. A credential or a certificate enables it, unless `kafka_tls` is false."""
    is_implied = (
        settings.kafka_password
        or settings.kafka_oauth_token_file
        or settings.kafka_ca_file
        or settings.kafka_cert_file
    )
    if not (is_implied if settings.kafka_tls is None else settings.kafka_tls):
        return None
    try:
        context = ssl.create_default_context(cafile=settings.kafka_ca_file)
        # Strict mode, the default since Python 3.13, rejects a CA made by plain `openssl req -x509`.
        if settings.kafka_ca_file:
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if settings.kafka_cert_file:
            context.load_cert_chain(settings.kafka_cert_file, settings.kafka_key_file)
    except OSError as error:
        raise FlagpostError(f"cannot load the certificates for Kafka: {describe_error(error)}") from error
    return context
