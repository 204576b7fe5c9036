import uuid
from contextlib import closing

import pytest
from support.harness import FlagpostCommand
from support.kafka_fixture import KafkaFixture


@pytest.fixture
def kafka(tmp_path, broker):
    """The topics of a prefix unique to the test, none of which exists yet."""
    settings = {
        "kafka": broker,
        "topic_prefix": f"test-{uuid.uuid4().hex[:8]}.",
        "partitions": 2,
        "effort": "fast",
    }
    with closing(FlagpostCommand(tmp_path, **settings)) as command:
        yield KafkaFixture(command)
