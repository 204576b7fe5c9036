import base64
import json
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pool, text_format, timestamp_pb2
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message_factory import GetMessageClass
from support.harness import INSULT
from support.mock_registry import run_mock_registry

from flagpost_stream.errors import UnavailableError
from flagpost_stream.kafka.decoding import RecordDecoder
from flagpost_stream.messages.topics import POSTS
from flagpost_stream.settings import Settings

FORMATS = ("avro", "protobuf", "json")
FIELD_PATHS = {"id": "comment_id", "text": "body", "author": "user.name"}
CREATED_AT = datetime(2027, 1, 2, tzinfo=UTC)
AVRO_SCHEMA = {
    "type": "record",
    "name": "Comment",
    "fields": [
        {"name": "comment_id", "type": "long"},
        {"name": "body", "type": ["null", "string"]},
        {
            "name": "user",
            "type": {"type": "record", "name": "User", "fields": [{"name": "name", "type": "string"}]},
        },
        {"name": "created_at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
    ],
}
PROTO_FILES = (
    """name: "user.proto" syntax: "proto3"
    message_type {name: "User" field {name: "name" number: 1 type: TYPE_STRING}}""",
    """name: "comment.proto" package: "shop" syntax: "proto3"
    dependency: "user.proto" dependency: "google/protobuf/timestamp.proto"
    message_type {name: "Unrelated"}
    message_type {name: "Events" nested_type {
        name: "Comment"
        field {name: "comment_id" number: 1 type: TYPE_INT64}
        field {name: "body" number: 2 type: TYPE_STRING}
        field {name: "user" number: 3 type_name: ".User"}
        field {name: "created_at" number: 4 type_name: ".google.protobuf.Timestamp"}
    }}""",
)


@pytest.fixture
def registry():
    with run_mock_registry() as server:
        yield server


def build_protobuf_class():
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    for definition in PROTO_FILES:
        pool.Add(text_format.Parse(definition, FileDescriptorProto()))
    return GetMessageClass(pool.FindMessageTypeByName("shop.Events.Comment"))


def serialise_comment(registry, schema_format, comment_id=7, has_id_in_header=False):
    """Return the value and the headers that Confluent's serialiser of `schema_format` writes."""
    client = SchemaRegistryClient({"url": registry.url})
    conf = {"schema.id.serializer": header_schema_id_serializer} if has_id_in_header else {}
    context = SerializationContext(f"comments-{schema_format}", MessageField.VALUE, [])
    comment = {"comment_id": comment_id, "body": INSULT, "user": {"name": "ada"}, "created_at": CREATED_AT}
    if schema_format == "avro":
        value = AvroSerializer(client, json.dumps(AVRO_SCHEMA), conf=conf)(comment, context)
    elif schema_format == "json":
        serialiser = JSONSerializer('{"title": "Comment", "type": "object"}', client, conf=conf)
        value = serialiser(comment | {"created_at": "2027-01-02T00:00:00Z"}, context)
    else:
        message_class = build_protobuf_class()
        message = message_class(**comment | {"created_at": {"seconds": int(CREATED_AT.timestamp())}})
        value = ProtobufSerializer(message_class, client, conf)(message, context)
    return value, context.headers


def create_decoder(registry, **settings):
    return RecordDecoder(POSTS, Settings(schema_registry_url=registry.url, fields=FIELD_PATHS, **settings))


def build_record(value, headers=(), key=None):
    return SimpleNamespace(topic="comments", partition=0, offset=0, key=key, value=value, headers=headers)


@pytest.mark.parametrize("has_id_in_header", [False, True])
@pytest.mark.parametrize("schema_format", FORMATS)
def test_record_of_confluent_serialiser_is_decoded(registry, schema_format, has_id_in_header):
    record = build_record(*serialise_comment(registry, schema_format, has_id_in_header=has_id_in_header))
    decoder = create_decoder(registry, schema_registry_username="key", schema_registry_password="secret")
    expected_post = {"id": "7", "text": INSULT, "author": "ada", "created_at": "2027-01-02T00:00:00Z"}
    assert decoder.decode_records([record]) == ([expected_post], [])
    assert f"Basic {base64.b64encode(b'key:secret').decode()}" in registry.authorizations
    registry.failure = 503
    assert decoder.decode_records([record]) == ([expected_post], [])


def test_tombstone_with_avro_key_is_deletion(registry):
    schema = json.dumps({"type": "record", "name": "Key", "fields": [{"name": "pk", "type": "long"}]})
    serialiser = AvroSerializer(SchemaRegistryClient({"url": registry.url}), schema)
    key = serialiser({"pk": 7}, SerializationContext("comments", MessageField.KEY))
    assert create_decoder(registry).decode_records([build_record(None, key=key)]) == (
        [{"id": "7", "deleted": True}],
        [],
    )


@pytest.mark.parametrize("failure", ["disconnect", 401, 404, 429, 500])
def test_registry_failure_rejects_no_record(registry, failure):
    record = build_record(*serialise_comment(registry, "avro"))
    decoder = create_decoder(registry)
    registry.failure = failure
    with pytest.raises(UnavailableError, match="Schema Registry"):
        decoder.decode_records([record])
    registry.failure = None
    assert len(decoder.decode_records([record])[0]) == 1


def test_damaged_record_is_rejected_without_quoting_it(registry):
    values = [serialise_comment(registry, schema_format)[0][:-25] for schema_format in FORMATS]
    records = list(map(build_record, [*values, b"\0\0\0\1\0{}", b"\0\0", b'{"body": "JSON is read too"}']))
    posts, rejected_records = create_decoder(registry).decode_records(records)
    assert [post["text"] for post in posts] == ["JSON is read too"]
    assert len(rejected_records) == 5
    assert "does not have the record's schema" in rejected_records[3].reason
    assert not any("stupid" in reason for _, reason in rejected_records)
    ((_, reason),) = RecordDecoder(POSTS, Settings()).decode_records(records[:1])[1]
    assert "set schema_registry_url" in reason


def test_worker_stalls_while_registry_is_down_and_then_scores_every_format(kafka, registry):
    kafka.create_topics()
    values = [serialise_comment(registry, name, index)[0] for index, name in enumerate(FORMATS, 1)]
    kafka.send_records("posts", values)
    registry.failure = "disconnect"
    worker = kafka.start_worker(schema_registry_url=registry.url, fields=json.dumps(FIELD_PATHS))
    worker.wait_for_parts("registry")
    assert kafka.get_status().lag == 3

    registry.failure = None
    kafka.wait_until_consumed()
    assert kafka.read_flagged_ids() == {"1", "2", "3"}
    assert kafka.read_records("dead-letters") == []
    assert worker.get_failing_parts() == []
