"""Debezium's change events and Kafka Connect's envelope."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from flagpost.errors import FlagpostError
from flagpost.io.columns import select_fields

_UNCHANGED_VALUE = "__debezium_unavailable_value"
"""Stands for a long PostgreSQL value that an update did not change."""


def unwrap_connect_envelope(record: dict[str, Any]) -> Any:
    """Return the payload of `record` if Kafka Connect has wrapped it with its schema, or else `record`."""
    return record["payload"] if record.keys() == {"schema", "payload"} else record


def is_change_event(record: dict[str, Any]) -> bool:
    return isinstance(record.get("op"), str) and isinstance(record.get("source"), dict)


def extract_changed_fields(event: dict[str, Any], field_paths: Mapping[Any, str]) -> dict[str, Any] | None:
    """Return the fields of the post, edit or deletion in `event`, or None if it changes no post's text.

    >>> source = {"ts_ms": 1700}
    >>> extract_changed_fields({"op": "u", "after": {"id": 7, "text": "Hi"}, "source": source}, {})
    {'id': 7, 'text': 'Hi', 'revision': 1700}
    """
    if event["op"] == "d":
        fields = _map_row(event, "before", field_paths)
        return {"id": fields.get("id"), "site": fields.get("site"), "deleted": True}
    if event["op"] not in ("c", "r", "u"):
        return None
    fields = _map_row(event, "after", field_paths)
    if event["op"] != "u" or fields.get("deleted"):
        return fields
    previous_text = _map_row(event, "before", field_paths).get("text") if event.get("before") else None
    if (text := fields.get("text")) is not None and text in (previous_text, _UNCHANGED_VALUE):
        return None
    if fields.get("revision") is None:
        fields["revision"] = event["source"].get("ts_ms")
    return fields


def _map_row(event: dict[str, Any], row_name: str, field_paths: Mapping[Any, str]) -> dict[str, Any]:
    """Apply `field_paths`, which start at the row, the event or the envelope, to the row `row_name`."""
    row = event.get(row_name)
    # MongoDB's connector sends each document as a string.
    if isinstance(row, str):
        with suppress(ValueError):
            row = from_json(row)
    if not isinstance(row, dict):
        raise FlagpostError(f"it looks like a Debezium event, but has no object {row_name!r}")
    event = event | {"after": row}
    return row | select_fields(event | {"payload": event}, field_paths) | select_fields(row, field_paths)
