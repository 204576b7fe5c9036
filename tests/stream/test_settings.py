import pytest

from flagpost.errors import FlagpostError
from flagpost_stream.environment import describe_unknown_variables
from flagpost_stream.kafka.cluster import Cluster
from flagpost_stream.settings import Settings


def test_flags_override_variables_and_variables_override_file(tmp_path, monkeypatch):
    config = tmp_path / "flagpost.toml"
    config.write_text('effort = "thorough"\nthreads = 2\nport = 1\n[policy]\nblocked = ["spam"]\n')
    monkeypatch.setenv("FLAGPOST_THREADS", "3")
    monkeypatch.setenv("FLAGPOST_PORT", "2")
    monkeypatch.setenv("FLAGPOST_ALLOWED_HOSTS", "a.example, b.example")
    settings = Settings.from_sources(config, {"port": 3})
    assert (settings.effort, settings.threads, settings.port) == ("thorough", 3, 3)
    assert settings.policy.blocked == ("spam",)
    assert settings.allowed_hosts == ("a.example", "b.example")


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("treads = 2", "treads"),
        ("threads = 0", "threads"),
        ("fields.txet = 'body'", "fields.txet"),
        ("threads =", "line 1"),
        ("start_from = 'yesterday'", "start_from: 'yesterday' is neither a time"),
        ("kafka_sasl_mechanism = 'OAUTHBEARER'", "kafka_oauth_token_url"),
        ("_cli_prog_name = 1", "_cli"),
    ],
)
def test_error_names_invalid_setting(tmp_path, content, expected_message):
    config = tmp_path / "flagpost.toml"
    config.write_text(content + "\n")
    with pytest.raises(FlagpostError, match=expected_message):
        Settings.from_sources(config, {})


def test_password_enables_tls_unless_tls_is_disabled():
    login = {"kafka": "localhost:9092", "kafka_username": "ada", "kafka_password": "secret"}
    assert Cluster(Settings(**login)).build_client_options()["security_protocol"] == "SASL_SSL"
    assert (
        Cluster(Settings(**login, kafka_tls=False)).build_client_options()["security_protocol"]
        == "SASL_PLAINTEXT"
    )


def test_token_is_read_from_token_file(tmp_path, monkeypatch):
    (tmp_path / "token").write_text("from_file\n")
    monkeypatch.setenv("FLAGPOST_TOKEN_FILE", str(tmp_path / "token"))
    assert Settings.from_sources(None, {}).token.get_secret_value() == "from_file"
    assert Settings.from_sources(None, {"token": "from_flag"}).token.get_secret_value() == "from_flag"


def test_variables_of_kubernetes_services_are_ignored(monkeypatch):
    monkeypatch.delenv("FLAGPOST_TEST_KAFKA", raising=False)
    for service in ("FLAGPOST", "FLAGPOST_METRICS", "FLAGPOST_KAFKA"):
        for suffix in ("PORT", "PORT_8400_TCP"):
            monkeypatch.setenv(f"{service}_{suffix}", "tcp://10.0.0.7:8400")
        for suffix in ("SERVICE_HOST", "SERVICE_PORT", "SERVICE_PORT_HTTP", "PORT_8400_TCP_ADDR"):
            monkeypatch.setenv(f"{service}_{suffix}", "8400")
    settings = Settings.from_sources(None, {})
    assert (settings.port, settings.metrics_port) == (8400, None)
    assert describe_unknown_variables(Settings.model_fields) == []


def test_misspelt_variable_is_reported_with_nearest_name_and_without_value(flagpost):
    errors = flagpost("topics", status=1, kafka_brokers="broker:9092", kafka_pasword="hunter2").stderr
    assert (
        "FLAGPOST_KAFKA_BROKERS is not a setting, and is ignored; the nearest is FLAGPOST_KAFKA\n" in errors
    )
    assert "the nearest is FLAGPOST_KAFKA_PASSWORD" in errors
    assert "hunter2" not in errors


@pytest.mark.parametrize(
    ("name", "value", "expected_suffix"),
    [
        ("FLAGPOST_PORT", "http", "(FLAGPOST_PORT='http')"),
        ("FLAGPOST_SCHEMA_REGISTRY_URL", "ftp://ada:hunter2@registry", "(FLAGPOST_SCHEMA_REGISTRY_URL)"),
    ],
)
def test_error_names_variable_and_value_unless_it_may_be_secret(monkeypatch, name, value, expected_suffix):
    monkeypatch.setenv(name, value)
    with pytest.raises(FlagpostError) as raised:
        Settings.from_sources(None, {})
    assert str(raised.value).endswith(expected_suffix)


@pytest.mark.parametrize("value", ["2027-01-08", "2027-01-08T01:00:00+01:00", "'2027-01-08 00:00'"])
def test_start_time_is_utc_unless_it_has_zone(tmp_path, value):
    (config := tmp_path / "flagpost.toml").write_text(f"start_from = {value}\n")
    assert Settings.from_sources(config, {}).start_from.isoformat() == "2027-01-08T00:00:00+00:00"
