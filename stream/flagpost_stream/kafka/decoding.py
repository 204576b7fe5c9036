"""Turning Kafka records into a topic's messages."""

from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import ValidationError
from pydantic_core import from_json

from flagpost.errors import FlagpostError
from flagpost_stream.errors import UnavailableError, describe_error
from flagpost_stream.kafka.records import KEY_SCHEMA_HEADER, MAX_RECORD_BYTES, VALUE_SCHEMA_HEADER, Headers
from flagpost_stream.messages.parsing import extract_deletion, extract_posts
from flagpost_stream.messages.topics import POSTS, Topic, create_record_parser
from flagpost_stream.messages.transport import SourcedBatch
from flagpost_stream.settings import Settings

if TYPE_CHECKING:
    from flagpost_stream.kafka.schema_registry import RegistryDeserialiser

_MAX_MAGIC_BYTE = 1
"""Confluent's framing starts with 0 for a schema's id, or 1 for its GUID. JSON starts with neither."""


class RejectedRecord(NamedTuple):
    record: Any
    reason: str


class RecordDecoder[T]:
    """Decodes the records of `topic`. On `posts` these may be tombstones, or use a Schema Registry."""

    def __init__(self, topic: Topic[T], settings: Settings) -> None:
        self._topic = topic
        self._holds_posts = topic.name == POSTS.name
        self._field_paths = settings.fields
        self._parse_json = create_record_parser(topic, settings.fields)
        self._registry = _create_deserialiser(settings) if self._holds_posts else None

    @property
    def uses_registry(self) -> bool:
        """Whether `decode_records` may block on the network."""
        return self._registry is not None

    def decode_records(self, records: Iterable[Any]) -> tuple[SourcedBatch[T], list[RejectedRecord]]:
        """Return the messages in `records`, each with an id, and the unusable records.

        Raises `UnavailableError` if the Schema Registry is needed and does not answer.
        """
        topic, get_key, parse_json = self._topic, self._topic.get_key, self._parse_json
        holds_posts, messages, rejected_records = self._holds_posts, list[T](), []
        source_records = []
        for record in records:
            value = record.value
            try:
                if (
                    value
                    and value[0] > _MAX_MAGIC_BYTE
                    and len(value) <= MAX_RECORD_BYTES
                    and not record.headers
                ):
                    record_messages = parse_json(value)
                else:
                    record_messages = self._decode_record(record)
            except UnavailableError:
                raise
            except (ValidationError, FlagpostError) as error:
                rejected_records.append(RejectedRecord(record, describe_error(error)))
                continue
            for message in record_messages:
                if ("id" not in message) if holds_posts else (get_key(message) is None):
                    message = topic.assign_id(message, f"{record.topic}/{record.partition}/{record.offset}")
                messages.append(message)
                source_records.append(record)
        return SourcedBatch(messages, source_records), rejected_records

    def _decode_record(self, record: Any) -> list[Any]:
        value = record.value
        if value is None and record.key and self._holds_posts:
            return [extract_deletion(self._decode_key(record), self._field_paths)]
        if not value or len(value) > MAX_RECORD_BYTES:
            raise FlagpostError(f"the record is {f'over {MAX_RECORD_BYTES:,} bytes' if value else 'empty'}")
        if not self._holds_posts or not (framed := _get_framed(value, record.headers, VALUE_SCHEMA_HEADER)):
            return self._parse_json(value)
        if not isinstance(fields := self._deserialise_payload(framed), dict):
            raise FlagpostError("Input should be an object")
        return extract_posts(fields, self._field_paths)

    def _decode_key(self, record: Any) -> object:
        if framed := _get_framed(record.key, record.headers, KEY_SCHEMA_HEADER):
            return self._deserialise_payload(framed)
        if record.key.startswith((b"{", b'"')):
            with suppress(ValueError):
                return from_json(record.key)
        try:
            return record.key.decode()
        except UnicodeDecodeError as error:
            raise FlagpostError("the key of the tombstone is not UTF-8") from error

    def _deserialise_payload(self, framed_payload: bytes) -> object:
        if not self._registry:
            raise FlagpostError(
                "the record is not JSON; if it uses a Schema Registry, set schema_registry_url"
            )
        return self._registry.deserialise_payload(framed_payload)


def _get_framed(payload: bytes, headers: Headers, schema_header: str) -> bytes | None:
    """Return `payload` preceded by its schema's id, which may be in a header, or None if it has none."""
    for name, schema_id in headers:
        if name == schema_header and schema_id:
            return schema_id + payload
    return payload if payload[0] <= _MAX_MAGIC_BYTE else None


def _create_deserialiser(settings: Settings) -> RegistryDeserialiser | None:
    if not settings.schema_registry_url:
        return None
    try:
        from flagpost_stream.kafka.schema_registry import RegistryDeserialiser
    except ImportError as error:
        raise FlagpostError(
            "schema_registry_url needs flagpost's extra `registry`: install '.[registry]' from its checkout"
        ) from error
    return RegistryDeserialiser(settings)
