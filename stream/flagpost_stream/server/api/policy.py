"""Reading, previewing, replacing and restoring the policy."""

from typing import Annotated

from fastapi import Query
from pydantic import BaseModel, Field, field_validator
from pydantic_core import to_json

from flagpost import Policy
from flagpost_stream.messages.post import MAX_REVISION, Id, Revision
from flagpost_stream.server import policy_preview
from flagpost_stream.server.api.bodies import RequestBody
from flagpost_stream.server.http.authorization import create_router
from flagpost_stream.server.http.request import ServiceRequest
from flagpost_stream.server.policy_preview import PolicyPreview
from flagpost_stream.store import policies
from flagpost_stream.store.policies import NumberedPolicy

MAX_POLICY_BYTES = 256 * 1024
MAX_SERIALIZED_POLICY_BYTES = 360_000
"""With all defaults written out. This much and the largest correction fit in one Kafka record."""

reader_router = create_router("worker", "moderator")
moderator_router = create_router("moderator")
admin_router = create_router()
ROUTERS = (reader_router, moderator_router, admin_router)


class PolicyRequest(RequestBody):
    policy: Policy

    @field_validator("policy", mode="before")
    @classmethod
    def _check_request_size(cls, policy: object) -> object:
        if (size := len(to_json(policy))) > MAX_POLICY_BYTES:
            raise ValueError(f"{size:,} bytes long, over the limit of {MAX_POLICY_BYTES:,}")
        return policy

    @field_validator("policy")
    @classmethod
    def _check_serialized_size(cls, policy: Policy) -> Policy:
        if (size := len(to_json(policy))) > MAX_SERIALIZED_POLICY_BYTES:
            raise ValueError(
                f"{size:,} bytes long with its defaults, over the limit of {MAX_SERIALIZED_POLICY_BYTES:,}"
            )
        return policy


class PolicyChange(PolicyRequest):
    number: int | None = Field(default=None, description="If given, it must be the live policy's number.")


class PreviewRequest(PolicyRequest):
    community: Id | None = Field(default=None, description="Restricts the preview to this community's posts.")


class RestoreRequest(RequestBody):
    restore: Revision = Field(description="The number of the earlier policy.")
    number: int | None = Field(default=None, description="If given, it must be the live policy's number.")


class PolicyHistoryEntry(NumberedPolicy):
    actor: str | None
    created_at: float | None = Field(description="In Unix seconds.")
    changes: list[str] = Field(description="How it differs from the policy before it.")


class PolicyHistory(BaseModel):
    policies: list[PolicyHistoryEntry]


@reader_router.get("/v1/policy")
async def get_policy(request: ServiceRequest) -> NumberedPolicy:
    """Returns the live policy and its number."""
    state = request.serving_state.state
    return NumberedPolicy(number=state.number, policy=state.policy)


@moderator_router.post("/v1/policy/preview")
async def preview_policy(body: PreviewRequest, request: ServiceRequest) -> PolicyPreview:
    """Applies `policy` to a sample of the last day's scores, and saves nothing. Terms are left out."""
    return await policy_preview.preview_policy(request.service, body.policy, body.community)


@admin_router.get("/v1/policy/history")
async def list_policies(
    request: ServiceRequest,
    before: Annotated[int, Query(ge=0, le=MAX_REVISION)] = MAX_REVISION,
    limit: Annotated[int, Query(ge=1, le=100)] = 20,
) -> PolicyHistory:
    """Returns the policies with a number below `before`, newest first."""
    versions = await request.store.read(policies.list_policies, before, limit)
    return PolicyHistory(policies=[PolicyHistoryEntry(**version._asdict()) for version in versions])


@admin_router.post("/v1/policy/restore")
async def restore_policy(body: RestoreRequest, request: ServiceRequest) -> NumberedPolicy:
    """Saves an earlier policy under a new number."""
    return await request.serving_state.restore_policy(body.restore, body.number, request.caller.name)


@admin_router.put("/v1/policy")
async def replace_policy(body: PolicyChange, request: ServiceRequest) -> NumberedPolicy:
    """Takes effect in `serve` before the response, and in workers within seconds."""
    return await request.serving_state.replace_policy(body.policy, body.number, request.caller.name)
