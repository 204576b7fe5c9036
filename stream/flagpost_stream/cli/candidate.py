"""Builds the candidate of `flagpost compare` from the live classifier."""

import json
import tomllib
from pathlib import Path

from pydantic import ValidationError

from flagpost import Classifier, FlagpostError, Policy
from flagpost.names import Effort
from flagpost.policy import describe_policy_error
from flagpost_stream.errors import describe_error


def read_policy_file(path: Path) -> Policy:
    """Read the policy in `path`, a .json or TOML file: its top level, or its key `policy` if it has one."""
    try:
        content = path.read_text("utf-8-sig")
        fields = json.loads(content) if path.suffix.lower() == ".json" else tomllib.loads(content)
        return Policy.model_validate(fields.get("policy", fields) if isinstance(fields, dict) else fields)
    except ValidationError as error:
        raise FlagpostError(f"{path}: {describe_policy_error(error)}") from error
    except (OSError, ValueError) as error:
        raise FlagpostError(f"cannot read the policy in {path}: {describe_error(error)}") from error


def build_candidate(
    live: Classifier, model: Path | None, policy: Policy | None, effort: Effort | None
) -> Classifier:
    """Return `live` with each of `model`, `policy` and `effort` that is given.

    The correction is kept only with the live bundle, because it is valid for no other.
    """
    candidate = Classifier(model, effort or live.effort, live.bundle.threads) if model else live.apart()
    candidate.effort = effort or live.effort
    if candidate.digest == live.digest:
        candidate = candidate.with_correction(live.correction)
    return (
        candidate.with_policy(policy) if policy else candidate.with_policy(live.policy, ignore_unknown=True)
    )
