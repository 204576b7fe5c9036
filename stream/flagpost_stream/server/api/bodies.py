"""Base classes of request bodies."""

from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, model_validator

MAX_POSTS_PER_REQUEST = 1000


class RequestBody(BaseModel):
    """Rejects an unknown field, so that a misspelt one is never ignored."""

    model_config = ConfigDict(extra="forbid")


def _add_one_of_constraint(schema: dict[str, Any], body_type: type[OneOfBody]) -> None:
    schema["oneOf"] = [
        {"required": [name], "properties": {name: {"not": {"type": "null"}}}} for name in body_type.ONE_OF
    ]


class OneOfBody(RequestBody):
    """Requires exactly one of the fields named in `ONE_OF`."""

    model_config = ConfigDict(json_schema_extra=_add_one_of_constraint)

    ONE_OF: ClassVar[tuple[str, ...]]

    @model_validator(mode="after")
    def _require_exactly_one(self) -> Self:
        if sum(getattr(self, name) is not None for name in self.ONE_OF) != 1:
            raise ValueError(f"{', '.join(self.ONE_OF)}: exactly one of these fields is required")
        return self
