"""Avro, Protobuf and JSON Schema payloads, read with Confluent's deserialisers (the extra `registry`)."""

import base64
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from confluent_kafka.schema_registry import SchemaRegistryClient, SchemaRegistryError
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
from confluent_kafka.schema_registry.serde import SchemaId
from google.protobuf import descriptor_pool
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.json_format import MessageToDict
from google.protobuf.message_factory import GetMessageClass
from pydantic_core import to_jsonable_python

from flagpost.errors import FlagpostError
from flagpost_stream.errors import UnavailableError, describe_error
from flagpost_stream.settings import Settings

REQUEST_TIMEOUT_SECONDS = 5

_SCHEMA_NOT_FOUND_CODE = 40403


@contextmanager
def _translate_registry_errors() -> Iterator[None]:
    """Only an unknown schema is the record's fault. After any other error, the record must be retried."""
    try:
        yield
    except SchemaRegistryError as error:
        if error.error_code == _SCHEMA_NOT_FOUND_CODE:
            raise FlagpostError("the Schema Registry does not have the record's schema") from error
        raise UnavailableError(f"the Schema Registry answered {error.http_status_code}") from error
    except Exception as error:
        raise UnavailableError(f"cannot reach the Schema Registry: {describe_error(error)}") from error


class _RegistryClient(SchemaRegistryClient):
    """Translates the errors of the requests that the deserialisers make."""

    def get_schema(self, *arguments: Any, **keywords: Any) -> Any:
        with _translate_registry_errors():
            return super().get_schema(*arguments, **keywords)

    def get_schema_by_guid(self, *arguments: Any, **keywords: Any) -> Any:
        with _translate_registry_errors():
            return super().get_schema_by_guid(*arguments, **keywords)

    def get_version(self, *arguments: Any, **keywords: Any) -> Any:
        with _translate_registry_errors():
            return super().get_version(*arguments, **keywords)


class RegistryDeserialiser:
    """Reads each payload with the schema that it was written with. Schemas are fetched once."""

    def __init__(self, settings: Settings) -> None:
        config: dict[str, Any] = {
            "url": str(settings.schema_registry_url),
            "timeout": REQUEST_TIMEOUT_SECONDS,
            "max.retries": 0,
        }
        if password := settings.schema_registry_password:
            config["basic.auth.user.info"] = (
                f"{settings.schema_registry_username}:{password.get_secret_value()}"
            )
        if settings.schema_registry_ca_file:
            config["ssl.ca.location"] = str(settings.schema_registry_ca_file)
        try:
            self._client = _RegistryClient(config)
        except (ValueError, OSError) as error:
            raise FlagpostError(f"bad setting for the Schema Registry: {describe_error(error)}") from error
        self._deserialisers: dict[str, Callable[..., Any]] = {
            "AVRO": AvroDeserializer(self._client),
            # A post that violates its schema is still scored, and the schema is found by id, not by subject.
            "JSON": JSONDeserializer(
                None,
                schema_registry_client=self._client,
                conf={"validate": False, "subject.name.strategy": lambda *_: None},
            ),
        }
        self._protobuf_deserialisers: dict[tuple[object, ...], Callable[..., Any]] = {}

    def deserialise_payload(self, framed_payload: bytes) -> object:
        """Return the JSON-compatible value in `framed_payload`.

        Raises `UnavailableError` if the registry cannot be used, and `FlagpostError` for a bad payload.
        """
        try:
            schema_type = self._get_schema(_parse_schema_id(framed_payload)).schema_type or "AVRO"
            if schema_type == "PROTOBUF":
                return self._deserialise_protobuf(framed_payload)
            value = self._deserialisers[schema_type](framed_payload, None)
            return to_jsonable_python(value, bytes_mode="base64", inf_nan_mode="null", fallback=str)
        except FlagpostError:
            raise
        except Exception as error:
            # The message is omitted because it may quote the post.
            raise FlagpostError(f"the record does not match its schema: {type(error).__name__}") from error

    def _get_schema(self, schema_id: SchemaId, schema_format: str | None = None) -> Any:
        if schema_id.guid:
            return self._client.get_schema_by_guid(str(schema_id.guid), schema_format)
        return self._client.get_schema(schema_id.id, None, schema_format)

    def _deserialise_protobuf(self, framed_payload: bytes) -> object:
        schema_id = _parse_schema_id(framed_payload, "PROTOBUF")
        first_index, *nested_indices = schema_id.message_indexes or [0]
        cache_key = (schema_id.id, schema_id.guid, first_index, *nested_indices)
        if cache_key not in self._protobuf_deserialisers:
            # Confluent's deserialiser needs a generated class, so one is built from the registered schema.
            pool = descriptor_pool.DescriptorPool()
            file = self._add_registered_file(
                pool, "flagpost-record.proto", self._get_schema(schema_id, "serialized")
            )
            descriptor = pool.FindFileByName(file.name).message_types_by_name[
                file.message_type[first_index].name
            ]
            for index in nested_indices:
                descriptor = descriptor.nested_types[index]
            self._protobuf_deserialisers[cache_key] = ProtobufDeserializer(GetMessageClass(descriptor))
        message = self._protobuf_deserialisers[cache_key](framed_payload, None)
        return MessageToDict(
            message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
        )

    def _add_registered_file(self, pool: Any, name: str, schema: Any) -> Any:
        """Add `schema` to `pool` as the file `name`, after the files that it imports."""
        file = FileDescriptorProto.FromString(base64.b64decode(schema.schema_str))
        file.name = name
        references = {reference.name: reference for reference in schema.references or ()}
        for dependency in file.dependency:
            if _has_file(pool, dependency):
                continue
            if _has_file(descriptor_pool.Default(), dependency):
                _add_built_in_file(pool, descriptor_pool.Default().FindFileByName(dependency))
            else:
                reference = references[dependency]
                version = self._client.get_version(reference.subject, reference.version, True, "serialized")
                self._add_registered_file(pool, dependency, version.schema)
        pool.Add(file)
        return file


def _parse_schema_id(framed_payload: bytes, schema_type: str = "AVRO") -> SchemaId:
    schema_id = SchemaId(schema_type)
    schema_id.from_bytes(io.BytesIO(framed_payload))
    return schema_id


def _has_file(pool: Any, name: str) -> bool:
    try:
        pool.FindFileByName(name)
    except KeyError:
        return False
    return True


def _add_built_in_file(pool: Any, file: Any) -> None:
    """Copy one of Google's or Confluent's well-known files, which a registry does not list, to `pool`."""
    for dependency in file.dependencies:
        _add_built_in_file(pool, dependency)
    pool.AddSerializedFile(file.serialized_pb)
