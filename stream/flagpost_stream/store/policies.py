"""The history of policies. The latest is in force."""

import time
from typing import NamedTuple

from pydantic import BaseModel, Field

from flagpost import Policy
from flagpost_stream.store.activity_log import log_activity
from flagpost_stream.store.database import Db
from flagpost_stream.store.errors import ConflictError, NotFoundError
from flagpost_stream.store.policy_changes import describe_changes

__all__ = [
    "NumberedPolicy",
    "PolicyVersion",
    "describe_changes",
    "get_or_create_policy",
    "get_policy_version",
    "list_policies",
    "replace_policy",
]


class NumberedPolicy(BaseModel):
    number: int = Field(description="A flag's `state` is this number.")
    policy: Policy


class PolicyVersion(NamedTuple):
    number: int
    policy: Policy
    actor: str | None
    """None for the policy from the settings, and for one that an earlier release saved."""
    created_at: float | None
    changes: list[str]
    """How it differs from the policy before it."""


def get_or_create_policy(db: Db, initial_policy: Policy) -> NumberedPolicy:
    """Returns the policy in force. A store that has none saves `initial_policy`."""
    row = db.execute("SELECT number, policy_json FROM policies ORDER BY number DESC LIMIT 1").fetchone()
    if row is None:
        return _insert_policy(db, initial_policy, None)
    return NumberedPolicy(number=row["number"], policy=Policy.model_validate_json(row["policy_json"]))


def replace_policy(db: Db, policy: Policy, expected_number: int | None, actor: str) -> NumberedPolicy:
    """Puts `policy` in force.

    Raises `ConflictError` if it differs from the current policy, and `expected_number` is another's number.
    """
    current = get_or_create_policy(db, Policy())
    if policy == current.policy:
        return current
    if expected_number not in (None, current.number):
        raise ConflictError(
            f"number: someone has changed the policy since; it is now number {current.number}"
        )
    log_activity(db, actor, "changed the policy", "; ".join(describe_changes(current.policy, policy)))
    return _insert_policy(db, policy, actor)


def list_policies(db: Db, before_number: int, limit: int) -> list[PolicyVersion]:
    """Returns up to `limit` policies with numbers below `before_number`, newest first."""
    rows = db.execute(
        "SELECT * FROM policies WHERE number < ? ORDER BY number DESC LIMIT ?", (before_number, limit + 1)
    ).fetchall()
    policies = [*(Policy.model_validate_json(row["policy_json"]) for row in rows), Policy()]
    return [
        PolicyVersion(
            row["number"], policy, row["actor"], row["created_at"], describe_changes(previous, policy)
        )
        for row, policy, previous in zip(rows[:limit], policies, policies[1:], strict=False)
    ]


def get_policy_version(db: Db, number: int) -> PolicyVersion:
    """Returns the policy `number`, or raises `NotFoundError`."""
    if not db.execute("SELECT 1 FROM policies WHERE number = ?", (number,)).fetchone():
        raise NotFoundError(f"number: there is no policy {number}")
    return list_policies(db, number + 1, 1)[0]


def _insert_policy(db: Db, policy: Policy, actor: str | None) -> NumberedPolicy:
    cursor = db.execute(
        "INSERT INTO policies (actor, created_at, policy_json) VALUES (?, ?, ?)",
        (actor, time.time(), policy.model_dump_json()),
    )
    return NumberedPolicy(number=cursor.lastrowid or 0, policy=policy)
