"""The base class of all messages."""

from datetime import UTC, datetime
from hashlib import sha256
from typing import Annotated

from pydantic import BaseModel, ConfigDict, StringConstraints

Sha256 = Annotated[str, StringConstraints(pattern="^[0-9a-fA-F]{64}$", to_lower=True)]


class Message(BaseModel):
    """An immutable message. Unknown fields are ignored, so releases can read each other's messages."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, hide_input_in_errors=True)


def get_utc_now() -> datetime:
    return datetime.now(UTC)


def hash_text(text: str) -> str:
    """Returns the `text_sha256` of `text`: the SHA-256 of its UTF-8 bytes, in hexadecimal."""
    return sha256(text.encode()).hexdigest()


def is_none(value: object) -> bool:
    """Returns whether `value` is None. As a field's `exclude_if`, it omits the field from JSON."""
    return value is None
