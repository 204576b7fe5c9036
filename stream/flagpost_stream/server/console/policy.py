"""The route that saves the policy form. It differs from `PUT /v1/policy` in the wording of its errors."""

from typing import Any

from fastapi import HTTPException
from pydantic import BaseModel, ValidationError

from flagpost.policy import describe_policy_error
from flagpost_stream.server.api.policy import PolicyChange
from flagpost_stream.server.http.authorization import create_console_router
from flagpost_stream.server.http.request import ServiceRequest
from flagpost_stream.store.policies import NumberedPolicy

router = create_console_router()
ROUTERS = (router,)


class PolicyForm(BaseModel):
    policy: dict[str, Any]
    number: int


@router.put("/console/policy")
async def save_policy(body: PolicyForm, request: ServiceRequest) -> NumberedPolicy:
    """Replaces the policy whose number is `body.number`. An error names the form's field, not a JSON path."""
    try:
        change = PolicyChange.model_validate(body.model_dump())
    except ValidationError as error:
        raise HTTPException(422, describe_policy_error(error)) from error
    return await request.serving_state.replace_policy(change.policy, change.number, request.caller.name)
