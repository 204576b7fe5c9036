import os
import uuid
from contextlib import closing

import pytest
from broker import find_free_port, find_missing_tools, run_local_broker
from support.harness import FlagpostCommand


@pytest.fixture
def flagpost(tmp_path):
    with closing(FlagpostCommand(tmp_path)) as command:
        yield command


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """One `serve` for all tests of a module, which must therefore use distinct post ids."""
    with closing(FlagpostCommand(tmp_path_factory.mktemp("server"))) as command:
        yield command.start_server()


@pytest.fixture(scope="session")
def broker(tmp_path_factory, require):
    """The address of the broker in `FLAGPOST_TEST_KAFKA`, or of a local one started for the session."""
    if address := os.environ.get("FLAGPOST_TEST_KAFKA"):
        yield address
        return
    require(find_missing_tools())
    port = find_free_port()
    with run_local_broker(tmp_path_factory.mktemp("kafka"), port):
        yield f"127.0.0.1:{port}"


@pytest.fixture
def on_kafka(tmp_path, broker):
    """The command, configured with a real broker and a topic prefix unique to the test."""
    prefix = f"test-{uuid.uuid4().hex[:8]}."
    with closing(FlagpostCommand(tmp_path, kafka=broker, topic_prefix=prefix, partitions=4)) as command:
        command("topics")
        yield command
