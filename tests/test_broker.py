"""The tool requirements of deploy/kafka/broker.py, checked against stub executables."""

import pytest
from broker import BrokerError, find_missing_tools, run_local_broker


@pytest.fixture
def install_stub(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def install_stub(executable, version_output):
        (tmp_path / executable).write_text(f"#!/bin/sh\necho '{version_output}' >&2\n")
        (tmp_path / executable).chmod(0o755)

    return install_stub


def test_minimum_versions_are_accepted(install_stub):
    install_stub("java", 'openjdk version "25" 2025-09-16')
    install_stub("mvn", "Apache Maven 3.10.0")
    assert find_missing_tools() == []


def test_missing_tools_are_named(install_stub):
    assert find_missing_tools() == [
        "Java 25 or later (no `java` on the PATH)",
        "Maven 3.10 or later (no `mvn` on the PATH)",
    ]


def test_error_names_the_required_and_the_installed_versions(install_stub, tmp_path):
    install_stub("java", 'openjdk version "17.0.9" 2023-10-17')
    install_stub("mvn", "Apache Maven 3.9.11")
    with pytest.raises(BrokerError) as error, run_local_broker(tmp_path / "data", port=0):
        pass
    assert str(error.value) == (
        "the local broker requires Java 25 or later (`java` is 17.0.9) "
        "and Maven 3.10 or later (`mvn` is 3.9.11)"
    )
