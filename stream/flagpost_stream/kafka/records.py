"""The sizes and headers of Kafka records."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

type Headers = Sequence[tuple[str, bytes | None]]

MAX_RECORD_BYTES = 900_000
"""Kafka's default limit less a margin for headers. A compressed record can exceed that limit."""

MAX_BATCH_BYTES = 8 << 20
FETCH_STEP_RECORDS = 128
"""Clients decompress records as they return them, so small steps bound the excess over a batch's size."""

VALUE_SCHEMA_HEADER = "__value_schema_id"
KEY_SCHEMA_HEADER = "__key_schema_id"

_MAX_HEADER_BYTES = 1024
_TRACE_HEADERS = frozenset(
    (
        *("traceparent", "tracestate", "baggage"),
        *("b3", "x-b3-traceid", "x-b3-spanid", "x-b3-parentspanid", "x-b3-sampled", "x-b3-flags"),
        *("x-datadog-trace-id", "x-datadog-parent-id", "x-datadog-sampling-priority"),
        *("uber-trace-id", "x-amzn-trace-id"),
    )
)
_REPLAY_HEADERS = _TRACE_HEADERS | {VALUE_SCHEMA_HEADER, KEY_SCHEMA_HEADER}


class OutgoingRecord(NamedTuple):
    key: bytes | None
    value: bytes | None
    headers: Headers = ()


def measure_records(records: Iterable[Any]) -> list[int]:
    """Return the approximate uncompressed size in bytes of each of `records`."""
    return [
        record.serialized_value_size
        + record.serialized_key_size
        + (sum(len(name) + len(value or b"") for name, value in record.headers) if record.headers else 2)
        for record in records
    ]


def select_trace_headers(headers: Headers) -> Headers:
    """Return those of `headers` that carry a trace context."""
    return _select_headers(headers, _TRACE_HEADERS) if headers else ()


def select_replay_headers(headers: Headers) -> Headers:
    """Return those of `headers` that a record needs when it is sent again."""
    return _select_headers(headers, _REPLAY_HEADERS)


def _select_headers(headers: Headers, names: frozenset[str]) -> Headers:
    # The number and size are bounded, so that no header can make a flag too large for the broker.
    selected_headers = {
        name.lower(): (name, value)
        for name, value in headers
        if name.lower() in names and value and len(value) <= _MAX_HEADER_BYTES
    }
    return list(selected_headers.values())
