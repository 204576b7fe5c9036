"""Runs one Apache Kafka broker on loopback, for trials and tests. Requires Java 25 and Maven 3.10.

    python deploy/kafka/broker.py [--port 9092] [--data-dir DIR]

The broker has no authentication and no replicas, so it is not for production.
"""

import argparse
import base64
import hashlib
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

POM_PATH = Path(__file__).with_name("pom.xml")
COPY_DEPENDENCIES_GOAL = "org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies"
JVM_OPTIONS = (
    "-Xmx512m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "--enable-native-access=ALL-UNNAMED",  # The compression codecs are native libraries.
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
)
STARTUP_TIMEOUT_SECONDS = 120
SHUTDOWN_TIMEOUT_SECONDS = 20
POLL_INTERVAL_SECONDS = 0.1
MAX_ERROR_OUTPUT_LENGTH = 2000


class BrokerError(Exception):
    """The broker could not be downloaded, started or kept running."""


@dataclass(frozen=True)
class RequiredTool:
    """A program on the PATH whose `-version` output matches `version_pattern`."""

    name: str
    executable: str
    version_pattern: str
    min_version: str

    def read_version(self) -> str | None:
        """Returns the installed version, or None if `executable` is missing or prints none."""
        try:
            result = subprocess.run([self.executable, "-version"], capture_output=True, text=True)
        except OSError:
            return None
        version_match = re.search(self.version_pattern, result.stdout + result.stderr)
        return version_match[1] if version_match else None

    def describe_unmet_requirement(self) -> str | None:
        """Returns the requirement and the installed version, or None if that is `min_version` or later."""
        version = self.read_version()
        if version and _parse_version(version) >= _parse_version(self.min_version):
            return None
        installed = f"`{self.executable}` is {version}" if version else f"no `{self.executable}` on the PATH"
        return f"{self.name} {self.min_version} or later ({installed})"


JAVA = RequiredTool("Java", "java", r'version "(\d+(?:\.\d+)*)', "25")
MAVEN = RequiredTool("Maven", "mvn", r"Apache Maven (\d+(?:\.\d+)*)", "3.10")


def find_missing_tools() -> list[str]:
    """Describes each tool that is missing or too old. Maven is required only until the jars are cached."""
    tools = [JAVA] if _get_jar_directory().exists() else [JAVA, MAVEN]
    return [requirement for tool in tools if (requirement := tool.describe_unmet_requirement())]


def find_free_port() -> int:
    """Returns a loopback port on which nothing is listening."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def run_local_broker(
    data_directory: Path, port: int, listeners: Mapping[str, int] = {}, properties: Mapping[str, object] = {}
) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a broker on `port`, with its topics in `data_directory`, and yields its process.

    `listeners` maps additional security protocols to their ports. `properties` overrides the configuration.
    """
    if missing_tools := find_missing_tools():
        raise BrokerError(f"the local broker requires {' and '.join(missing_tools)}")
    java_command = ["java", *JVM_OPTIONS, "-cp", f"{_download_jars()}/*"]
    if _is_listening(port):
        raise BrokerError(f"port {port} is in use")
    data_directory.mkdir(parents=True, exist_ok=True)
    config_path, log_path = data_directory / "server.properties", data_directory / "broker.log"
    configuration = _build_configuration(data_directory, port, listeners) | dict(properties)
    config_path.write_text("".join(f"{name}={value}\n" for name, value in configuration.items()))
    if not (data_directory / "log" / "meta.properties").exists():
        _format_storage(java_command, config_path)
    with log_path.open("ab") as log_file:
        process = subprocess.Popen(
            [*java_command, "kafka.Kafka", str(config_path)], stdout=log_file, stderr=log_file
        )
    try:
        deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
        while not _is_listening(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise BrokerError(f"Kafka did not start:\n{log_path.read_text()[-MAX_ERROR_OUTPUT_LENGTH:]}")
            time.sleep(POLL_INTERVAL_SECONDS)
        yield process
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(SHUTDOWN_TIMEOUT_SECONDS)
        process.kill()
        process.wait()


def _parse_version(version: str) -> list[int]:
    return [int(component) for component in version.split(".")]


def _get_jar_directory() -> Path:
    cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache_directory / "flagpost" / f"kafka-{hashlib.sha256(POM_PATH.read_bytes()).hexdigest()[:12]}"


def _download_jars() -> Path:
    """Returns the cache directory of the jars that pom.xml declares, downloading them if it is missing."""
    jar_directory = _get_jar_directory()
    if jar_directory.exists():
        return jar_directory
    jar_directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=jar_directory.parent) as temporary_directory:
        output_directory = Path(temporary_directory) / "jars"
        arguments = ["-f", str(POM_PATH), COPY_DEPENDENCIES_GOAL, f"-DoutputDirectory={output_directory}"]
        _run_command(["mvn", "--quiet", "--batch-mode", *arguments], "download Kafka")
        try:
            output_directory.rename(jar_directory)
        except OSError:
            # A concurrent process may have finished the same download first.
            if not jar_directory.exists():
                raise
    return jar_directory


def _format_storage(java_command: list[str], config_path: Path) -> None:
    cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
    arguments = ["format", f"--cluster-id={cluster_id}", f"--config={config_path}"]
    _run_command([*java_command, "kafka.tools.StorageTool", *arguments], "format Kafka's storage")


def _run_command(command: list[str], purpose: str) -> None:
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode:
        raise BrokerError(f"could not {purpose}:\n{result.stdout[-MAX_ERROR_OUTPUT_LENGTH:]}")


def _build_configuration(data_directory: Path, port: int, listeners: Mapping[str, int]) -> dict[str, object]:
    controller_address = f"127.0.0.1:{find_free_port()}"
    ports = {"PLAINTEXT": port, **listeners}
    client_listeners = ",".join(f"{protocol}://127.0.0.1:{ports[protocol]}" for protocol in ports)
    return {
        "process.roles": "broker,controller",
        "node.id": 1,
        "controller.quorum.voters": f"1@{controller_address}",
        "controller.listener.names": "CONTROLLER",
        "listeners": f"{client_listeners},CONTROLLER://{controller_address}",
        "listener.security.protocol.map": ",".join(
            ["CONTROLLER:PLAINTEXT", *(f"{protocol}:{protocol}" for protocol in ports)]
        ),
        "advertised.listeners": client_listeners,
        "log.dirs": data_directory / "log",
        "auto.create.topics.enable": "false",
        "group.initial.rebalance.delay.ms": 0,
        "offsets.topic.num.partitions": 1,
        "offsets.topic.replication.factor": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
        "log.cleaner.dedupe.buffer.size": 8_000_000,
    }


def _is_listening(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--port", type=int, default=9092)
    parser.add_argument("--data-dir", type=Path, help="directory for topics (default: a temporary directory)")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory(prefix="flagpost-kafka-") as temporary_directory:
            data_directory = (arguments.data_dir or Path(temporary_directory)).resolve()
            with run_local_broker(data_directory, arguments.port) as process:
                print(f"Kafka is listening on 127.0.0.1:{arguments.port}. Ctrl-C stops it.", flush=True)
                raise BrokerError(f"Kafka exited with status {process.wait()}")
    except BrokerError as error:
        sys.exit(f"broker.py: {error}")
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()
