"""The message of the `state` topic, which the review service sends to workers."""

from pydantic import Field

from flagpost import Correction, Policy
from flagpost_stream.messages.message import Message


class State(Message):
    """The bundle, correction and policy in force. They share one record, so they are applied atomically."""

    number: int = Field(ge=0, description="The policy's number.")
    bundle: str = Field(description="The SHA-256 of the bundle that the review service scores with.")
    policy: Policy
    correction: Correction | None = Field(default=None, description="The learner's correction for `bundle`.")
    audit_rate: float = Field(default=0, ge=0, le=1, description="The share of unflagged posts to sample.")
    store_id: str | None = Field(
        default=None, description="Identifies the store of the `serve` that sent it."
    )
    server_id: str | None = Field(default=None, description="Identifies the process that sent it.")
