"""TLS, SASL and access control, on a broker of their own."""

import base64
import json
import shutil
import subprocess
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
from broker import find_free_port, find_missing_tools, run_local_broker
from kafka import KafkaAdminClient
from kafka.admin import (
    ACL,
    ACLOperation,
    ACLPermissionType,
    ResourcePattern,
    ResourceType,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from support.harness import INSULT, FlagpostCommand
from support.kafka_fixture import KafkaFixture
from support.mock_registry import JsonHandler, run_http_server

from flagpost import FlagpostError
from flagpost_stream.kafka.admin import ensure_topics
from flagpost_stream.kafka.cluster import Cluster
from flagpost_stream.settings import Settings

PLAIN_LOGIN = (
    "org.apache.kafka.common.security.plain.PlainLoginModule required"
    ' user_ada="right" user_client="right" user_worker="right";'
)
SCRAM_LOGIN = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
OAUTH_LOGIN = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required;"


def build_unsigned_token(subject):
    parts = [{"alg": "none"}, {"sub": subject, "iat": int(time.time()), "exp": int(time.time()) + 3600}]
    return "".join(
        base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts
    )


class TokenHandler(JsonHandler):
    def do_POST(self):
        is_valid = self.read_body() == b"grant_type=client_credentials&scope=kafka"
        if is_valid and self.headers["Authorization"] == f"Basic {base64.b64encode(b'ada:right').decode()}":
            self.send_json(200, {"access_token": build_unsigned_token("ada"), "expires_in": 3600})
        else:
            self.send_json(401, {"error": "invalid_client"})


def create_certificates(directory):
    """Write a CA without a key usage extension, as `openssl req -x509` does, and a certificate of it."""
    for arguments in (
        "-subj /CN=authority -keyout authority-key.pem -out authority.pem",
        "-subj /CN=test -keyout key.pem -out certificate.pem -CA authority.pem -CAkey authority-key.pem"
        " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    ):
        command = f"openssl req -x509 -newkey rsa:2048 -nodes {arguments}"
        subprocess.run(command.split(), cwd=directory, check=True, capture_output=True)


@pytest.fixture(scope="module")
def secured_settings(tmp_path_factory, require):
    require(find_missing_tools() + ([] if shutil.which("openssl") else ["openssl"]))
    directory = tmp_path_factory.mktemp("secured")
    key, certificate, keystore = (
        directory / "key.pem",
        directory / "certificate.pem",
        directory / "keystore.pem",
    )
    create_certificates(directory)
    authority = directory / "authority.pem"
    keystore.write_text(key.read_text() + certificate.read_text())
    ports = {"SSL": find_free_port(), "SASL_SSL": find_free_port()}
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": keystore,
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": authority,
        "ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512,OAUTHBEARER",
        "listener.name.sasl_ssl.oauthbearer.sasl.jaas.config": OAUTH_LOGIN,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:ada;User:CN=test",
        "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": SCRAM_LOGIN,
        "listener.name.sasl_ssl.plain.sasl.jaas.config": PLAIN_LOGIN,
    }
    with (
        run_local_broker(directory, plain_port := find_free_port(), ports, properties),
        run_http_server(TokenHandler) as token_server,
    ):
        with KafkaAdminClient(bootstrap_servers=f"127.0.0.1:{plain_port}") as admin:
            user = UserScramCredentialUpsertion("ada", ScramMechanism.SCRAM_SHA_512, "right")
            admin.alter_user_scram_credentials([user])
        tls, sasl = ({"kafka": f"127.0.0.1:{port}", "kafka_ca_file": authority} for port in ports.values())
        password = sasl | {"kafka_username": "ada", "kafka_password": "right"}
        yield SimpleNamespace(
            certificate=tls | {"kafka_cert_file": certificate, "kafka_key_file": key},
            password=password,
            scram=password | {"kafka_sasl_mechanism": "SCRAM-SHA-512"},
            oauth=password
            | {
                "kafka_sasl_mechanism": "OAUTHBEARER",
                "kafka_oauth_token_url": token_server.url,
                "kafka_oauth_scope": "kafka",
            },
        )


@pytest.mark.parametrize("login", ["certificate", "password", "scram", "oauth"])
def test_posts_are_flagged_over_tls(secured_settings, tmp_path, login):
    with closing(
        FlagpostCommand(tmp_path, topic_prefix=f"{login}.", **getattr(secured_settings, login))
    ) as flagpost:
        flagpost("produce", "-", input=INSULT)
        flagpost.start_worker()
        flagpost.wait_until_consumed()
        assert [flag["post"]["text"] for flag in flagpost.read_topic("flagged")] == [INSULT]


def test_wrong_password_or_unknown_certificate_fails_with_one_line(secured_settings, flagpost):
    line = flagpost.run_failing("topics", **secured_settings.password | {"kafka_password": "wrong"})
    assert "SASL" in line
    assert "wrong" not in line
    assert "certificate verify failed" in flagpost.run_failing(
        "topics", **secured_settings.password | {"kafka_ca_file": ""}
    )


def test_oauth_token_is_read_from_file_and_refused_client_is_reported(secured_settings, tmp_path):
    with pytest.raises(FlagpostError, match="cannot get an OAuth token: HTTP Error 401"):
        ensure_topics(Cluster(Settings(**secured_settings.oauth | {"kafka_password": "wrong"})))
    (token_file := tmp_path / "token").write_text(build_unsigned_token("ada") + "\n")
    settings = {
        name: secured_settings.oauth[name] for name in ("kafka", "kafka_ca_file", "kafka_sasl_mechanism")
    }
    ensure_topics(Cluster(Settings(**settings, kafka_oauth_token_file=token_file)), ["posts"])


RIGHTS = [
    ("client", "WRITE", "TOPIC", ["posts"]),
    ("client", "READ", "TOPIC", ["flagged"]),
    ("worker", "READ", "TOPIC", ["posts", "state"]),
    ("worker", "WRITE", "TOPIC", ["flagged", "review", "dead-letters"]),
    ("worker", "READ", "GROUP", ["workers"]),
]


def test_commands_need_rights_only_to_their_topics(secured_settings, tmp_path):
    settings = secured_settings.password | {"topic_prefix": "rights.", "effort": "fast"}
    with closing(FlagpostCommand(tmp_path, **settings)) as flagpost:
        kafka = KafkaFixture(flagpost)
        kafka.admin.create_acls(
            [
                ACL(
                    f"User:{user}",
                    "*",
                    ACLOperation[operation],
                    ACLPermissionType.ALLOW,
                    ResourcePattern(ResourceType[kind], f"rights.{name}"),
                )
                for user, operation, kind, names in RIGHTS
                for name in names
            ]
        )
        kafka.create_topics()
        flagpost("produce", "-", input=INSULT, kafka_username="client")
        flagpost.start_worker(kafka_username="worker", start_from="1h")
        kafka.wait_until_consumed()
        assert len(flagpost.read_topic("flagged", kafka_username="client")) == 1
        assert "rights.review" in flagpost.run_failing("tail", "review", kafka_username="client")
