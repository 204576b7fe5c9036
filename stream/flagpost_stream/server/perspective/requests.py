"""The request bodies. As in protobuf JSON, a field has two spellings, and null means that it is absent."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from flagpost_stream.messages.post import LanguageHint
from flagpost_stream.server.perspective.errors import PerspectiveError
from flagpost_stream.server.perspective.spans import MAX_SPANS

MAX_COMMENT_BYTES = 20_480
MAX_NAMES = 64


def _unwrap_float_value(number: object) -> object:
    return number.get("value", 0) if isinstance(number, dict) else number


def _wrap_string_in_list(languages: object) -> object:
    return [languages] if isinstance(languages, str) else languages


Name = Annotated[str, Field(max_length=100)]
OpaqueString = Annotated[str, Field(max_length=4096)]


class _ProtobufModel(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, populate_by_name=True, allow_inf_nan=False, hide_input_in_errors=True
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_null_fields(cls, fields: Any) -> Any:
        if isinstance(fields, dict):
            return {name: value for name, value in fields.items() if value is not None}
        return {} if fields is None else fields


class Comment(_ProtobufModel):
    text: str = ""
    type: Name = "PLAIN_TEXT"

    def get_plain_text(self) -> str:
        """Return `text`, or raise `PerspectiveError` if its type or size is unsupported."""
        if self.type == "HTML":
            raise PerspectiveError("Currently, only 'PLAIN_TEXT' comments are supported")
        if self.type not in ("PLAIN_TEXT", "TEXT_TYPE_UNSPECIFIED"):
            raise PerspectiveError("Unknown text type")
        if (size := len(self.text.encode())) > MAX_COMMENT_BYTES:
            raise PerspectiveError(
                f"Comment text was too many bytes. Value ({size}) exceeded limit ({MAX_COMMENT_BYTES}).",
                "COMMENT_TOO_LONG",
            )
        return self.text


class CommentRequest(_ProtobufModel):
    """The fields that both methods share."""

    comment: Comment = Comment()
    languages: Annotated[
        list[LanguageHint], Field(max_length=MAX_NAMES, fail_fast=True), BeforeValidator(_wrap_string_in_list)
    ] = []
    client_token: OpaqueString = ""
    community_id: OpaqueString = ""
    """Selects the policy's community of that name."""


class AttributeParameters(_ProtobufModel):
    score_type: Name = "PROBABILITY"
    score_threshold: Annotated[float, BeforeValidator(_unwrap_float_value)] = 0


class AnalyzeRequest(CommentRequest):
    """The body of `comments:analyze`. `doNotStore` has no field, because the method stores nothing."""

    requested_attributes: Annotated[dict[Name, AttributeParameters], Field(max_length=MAX_NAMES)] = {}
    span_annotations: bool = False
    drop_unsupported_attributes: bool = False


class Score(_ProtobufModel):
    value: Annotated[float, Field(ge=0, le=1)] = 0
    """Protobuf clients omit a value of zero."""
    type: Name = "PROBABILITY"


class SpanScore(_ProtobufModel):
    begin: Annotated[int, Field(ge=0)] = 0
    end: int
    score: Score


class AttributeScores(_ProtobufModel):
    summary_score: Score | None = None
    span_scores: Annotated[list[SpanScore], Field(max_length=MAX_SPANS, fail_fast=True)] = []


class SuggestScoreRequest(CommentRequest):
    """The body of `comments:suggestscore`."""

    attribute_scores: Annotated[dict[Name, AttributeScores], Field(max_length=MAX_NAMES)] = {}
    session_id: Annotated[str, Field(max_length=512)] = ""
